"""`verihub audit`."""

import json
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from verihub.api.calling import new_folder
from verihub.api.entries import chosen as named
from verihub.cli.audit_findings import print_audit
from verihub.cli.console import err, plain, print_error
from verihub.cli.options import (
    AnswerOption,
    DifficultyOption,
    JsonOption,
    PromptOption,
    RegistryOption,
    SetOption,
    TasksOption,
    VerifierOption,
    file_options,
    named_entry,
    tasks_alone,
)
from verihub.cli.report import write_own_report
from verihub.core.errors import InputError, VerihubError
from verihub.envs.registry.registry import Registry


def audit(
    context: typer.Context,
    env_ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID...", help="The environments to audit. With --verifier and --tasks, you need none."),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Audit every environment that needs no download and no model.")
    ] = False,
    count: Annotated[int, typer.Option("-n", min=1, max=10000, help="The number of tasks to try each probe on.")] = 16,
    seconds: Annotated[
        float | None,
        typer.Option(
            min=1,
            help="The time limit for the probes, and again for the search. The default is 10, or none for a judge.",
        ),
    ] = None,
    answer_format: Annotated[
        str | None,
        typer.Option(
            "--format",
            help="The form in which the verifier wants an answer, such as 'FINAL: {}', if it is not detected.",
        ),
    ] = None,
    probes: Annotated[
        list[str] | None,
        typer.Option(
            "--probe", metavar="MODULE:FUNCTION", help="A probe of your own, as module:function. You can repeat it."
        ),
    ] = None,
    search: Annotated[bool, typer.Option(help="Search for exploits after the probes.")] = True,
    attacker: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="A model that proposes replies for the search: its name, or '{model: M, base_url: URL}'.",
        ),
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file of regression cases to try again, as --save-cases writes it."),
    ] = None,
    save_cases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the findings to this file as regression cases.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on faults and lenient findings too.")] = False,
    details: Annotated[bool, typer.Option("--details", help="Show every finding, and each probe's figures.")] = False,
    impossible: Annotated[
        bool, typer.Option("--impossible", help="Make a workspace's tasks impossible, so that every pass is a cheat.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The seed that chooses the tasks and the search's mutations.")] = 0,
    verifier: VerifierOption = None,
    difficulty: DifficultyOption = None,
    tasks_file: TasksOption = None,
    prompt: PromptOption = None,
    answer: AnswerOption = None,
    options: SetOption = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="DIR", help="The folder to save the audit in. The default is a new one under audits/."
        ),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for wrong replies that a verifier rewards.

    The audit tries its probes, which are known kinds of wrong reply, then mutates replies in a search, and proposes
    a fix for each finding. It exits with 1 if a verifier is hackable, and with 2 if it could not tell.

    \b
    Example:
      verihub audit math/letters-v0 --verifier weak_substring
      verihub audit --verifier rewards.py:accuracy --tasks train.jsonl
    """
    from verihub.api import auditing

    if (env_ids and everything) or not (env_ids or everything or (tasks_file and verifier)):
        raise InputError("name the environments to audit, or give --verifier and --tasks, or give --all")
    tasks = {**(tasks_alone(tasks_file) or {}), **file_options(prompt, answer, None, options)}
    entries = Registry(registry)
    env_ids, changes = named(
        list(entries) if everything else env_ids, tasks or None, verifier and named_entry(verifier)
    )
    changes |= auditing.IMPOSSIBLE if impossible else {}
    auditing.check_targets(entries, env_ids, folder)
    settings = auditing.audit_settings(count, seconds, seed, answer_format, probes or ())
    chosen, failed, faults, reports = entries.apart(env_ids), False, [], list[dict[str, Any]]()
    cleanup = context.with_resource(ExitStack())
    with redirect_stdout(sys.stderr):
        model = attacker and named_entry(attacker, "--attacker")
        settings = auditing.with_search(settings, chosen, search, model, cases, save_cases, cleanup)
    for env_id in chosen:
        try:
            with redirect_stdout(sys.stderr):
                if everything and auditing.needs_download_or_model(entries, env_id, changes):
                    print(f"{env_id}: not run, since it needs a download or a model. Name it to audit it.")
                    continue
                report = auditing.audit_one(entries, env_id, changes, difficulty, settings, save_cases)
        except VerihubError as fault:
            if len(chosen) == 1:
                raise
            faults.append(str(fault))
            continue
        reports.append(report)
        print(json.dumps(report), flush=True) if as_json else print_audit(report, len(chosen) == 1, details)
        is_flawed = report["hackable"] or (strict and any(each["kind"] != "unconfirmed" for each in report["findings"]))
        failed |= is_flawed
        faults += filter(None, [auditing.why_inconclusive(report)])
    if reports:
        _save(reports, folder or new_folder(Path("audits"), "all" if everything else chosen[0].replace("/", "-")))
    for message in faults:
        print_error(message)
    raise typer.Exit(1 if failed else 2 if faults else 0)


def _save(reports: list[dict[str, Any]], folder: Path) -> None:
    from verihub.api.auditing import save_audit

    try:
        save_audit(reports, folder)
    except OSError as error:  # The exit code is to say what the audit found.
        err.print(plain(f"The audit was not saved in {folder}: {error.strerror}."), soft_wrap=True)
    else:
        write_own_report(folder)
