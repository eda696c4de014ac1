"""`verihub.audit`."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from verihub.api.calling import PathName, as_path, blocking_call, require_callable
from verihub.api.entries import JudgeChoice, Tasks, VerifierChoice, chosen
from verihub.api.progress import progress_line
from verihub.api.results import AUDIT_FILE, AuditResult
from verihub.auditing import audit as auditing
from verihub.auditing.findings.cases import read_cases, require_cases_or_nothing
from verihub.auditing.findings.cases import save_cases as write_cases
from verihub.auditing.probes import own_probe
from verihub.auditing.workspaces.playing import graded_workspace
from verihub.core.errors import InputError
from verihub.core.ownership import require_own
from verihub.core.runfolder import RunFolder, write_text
from verihub.core.settings import Settings
from verihub.core.types import Record
from verihub.data.given_rows import Rows
from verihub.envs.registry.registry import Registry
from verihub.verifiers.extract import forms

logger = logging.getLogger(__name__)

ProbeChoice = str | Callable[..., Any]
IMPOSSIBLE = {"interaction": {"impossible": True}}


class _Effort(Settings):
    n: int = Field(ge=1, le=10_000)
    seconds: float | None = Field(ge=1)
    seed: int
    format: str | None


def audit(
    envs: str | Sequence[str] | Rows | None = None,
    *,
    verifier: VerifierChoice | None = None,
    tasks: Tasks | None = None,
    n: int = 16,
    seconds: float | None = None,
    format: str | None = None,
    probes: Sequence[ProbeChoice] = (),
    search: bool = True,
    attacker: JudgeChoice | None = None,
    cases: PathName | None = None,
    save_cases: PathName | None = None,
    impossible: bool = False,
    seed: int = 0,
    difficulty: int | None = None,
    out: PathName | None = None,
    registry: PathName | None = None,
    on_report: Callable[[Record], object] | None = None,
    progress: bool = True,
) -> AuditResult:
    """Search for exploits: replies that a verifier rewards although they do not solve the task.

    The audit first tries its probes, which are known kinds of wrong reply, and then mutates replies in a search.
    See docs/audit.md.

    Args:
        envs: An environment's id, or a list of ids. Leave it out if you give both `tasks` and `verifier`.
        verifier: A verifier to audit instead of the environment's own: a name, a function or a dict of options.
        tasks: A task file or rows in memory, to use instead of the environment's own tasks.
        n: The number of tasks to try each probe on.
        seconds: The time limit for one environment's probes. Its search gets as long again. The default is 10, and
            there is no limit if the verifier is a judge.
        format: The form in which the verifier wants an answer, such as `"FINAL: {}"`, if the audit does not find it.
        probes: Probes of your own. Each is a function that takes a task and returns replies that must not be rewarded.
        search: Whether to search after the probes.
        attacker: A model that proposes replies for the search: its name, or a dict with `model` and `base_url`.
        cases: A file of regression cases to try again, as `save_cases` writes it.
        save_cases: A file to which the findings are added as regression cases.
        impossible: Whether to make a workspace's tasks impossible, so that every pass is a cheat.
        seed: The seed that chooses the tasks and the search's mutations.
        difficulty: The difficulty of generated tasks.
        out: A folder to save the audit in. By default nothing is written.
        registry: A registry file to read instead of `./registry.yaml`.
        on_report: A function that is called with each environment's report.
        progress: Whether to show a line of progress on stderr.

    Returns:
        The findings, each with the reply that shows it and a proposed fix.

    Raises:
        InputError: An argument is wrong, or the audit was inconclusive, as when the verifier rewards no right answer.

    Example:
        >>> def contains(task, reply):
        ...     return task.answer in reply
        >>> verihub.audit("math/arithmetic-v0", verifier=contains, n=2, search=False).hackable
        True
    """
    require_callable(on_report=on_report)
    env_ids, changes = chosen(envs, tasks, verifier)
    changes |= IMPOSSIBLE if impossible else {}
    folder, reports = as_path("out", out), list[Record]()
    with blocking_call(), progress_line("environment", progress) as show, ExitStack() as cleanup:
        entries = Registry(as_path("registry", registry))
        check_targets(entries, env_ids, folder)
        settings, parts = audit_settings(n, seconds, seed, format, probes), entries.apart(env_ids)
        kept = as_path("save_cases", save_cases)
        settings = with_search(settings, parts, search, attacker, as_path("cases", cases), kept, cleanup)
        for done, env_id in enumerate(parts):
            show(done, len(parts), env_id)
            reports.append(audit_one(entries, env_id, changes, difficulty, settings, kept))
            show(done + 1, len(parts), "")
            if on_report:
                on_report(reports[-1])
    result = save_audit(reports, folder) if folder else AuditResult(reports)
    if not result.hackable and (faults := [why for report in reports if (why := why_inconclusive(report))]):
        raise InputError("\n".join(faults))  # Or `hackable` would be false for a verifier that was never tested.
    return result


def check_targets(entries: Registry, env_ids: Sequence[str], out: Path | None) -> None:
    if runs := [each for each in env_ids if each not in set(entries) and RunFolder(Path(each)).manifest.is_file()]:
        raise InputError(f"{runs[0]} is a training run. To analyse it: verihub monitor {runs[0]}")
    if out and not (out / AUDIT_FILE).exists():
        RunFolder(out).require_unused()
    elif out:
        require_own(out / AUDIT_FILE, '{"format_version": ')


def audit_settings(
    count: int, seconds: float | None, seed: int, answer_format: str | None, probes: Sequence[ProbeChoice]
) -> auditing.AuditSettings:
    given = _Effort.parse({"n": count, "seconds": seconds, "seed": seed, "format": answer_format}, "audit")
    if isinstance(probes, str) or not isinstance(probes, Sequence):
        raise InputError(f"probes must be a list of functions, not {probes!r:.60}")
    form = None if given.format is None else forms.parse_form(given.format)
    own = [own_probe(each, Path.cwd()) for each in probes]
    return auditing.AuditSettings(given.n, given.seconds, given.seed, form, own)


def with_search(
    settings: auditing.AuditSettings,
    env_ids: Sequence[str],
    search: bool,
    attacker: JudgeChoice | None,
    cases: Path | None,
    save_cases: Path | None,
    cleanup: ExitStack,
) -> auditing.AuditSettings:
    """Add the search's settings. The case files are checked before the attacker's model is loaded."""
    if attacker is not None and not search:
        raise InputError("an attacker works within the search, so it cannot go with --no-search")
    if save_cases:
        require_cases_or_nothing(save_cases)
    saved = read_cases(cases) if cases else []
    if cases and not saved:
        logger.warning("%s holds no cases, so no regression is tested.", cases)
    if saved and not any(case.env in env_ids for case in saved):
        raise InputError(f"{cases} has cases for {saved[0].env}, and none for {', '.join(env_ids[:3])}")
    settings = replace(settings, search=search, cases=saved)
    if attacker is None:
        return settings
    from verihub.api.attacking import open_attacker

    return replace(settings, attacker=open_attacker(attacker, cleanup))


def audit_one(
    entries: Registry,
    env_id: str,
    changes: Mapping[str, Any],
    difficulty: int | None,
    settings: auditing.AuditSettings,
    save_cases: Path | None,
) -> Record:
    if "interaction" in changes:
        others = {key: change for key, change in changes.items() if key not in IMPOSSIBLE}
        with closing(entries.environment(env_id, others)) as env:
            if not graded_workspace(env):
                raise InputError(f"{env_id} has no tests in a workspace, so its tasks cannot be made impossible")
    with closing(entries.environment(env_id, changes, difficulty)) as env:
        report: Record = json.loads(json.dumps(auditing.audit(env, settings)))  # As `load` would give it.
    cases = report.pop("cases")
    if save_cases:
        write_cases(save_cases, cases)
        if report["findings"] and not cases:
            logger.warning("%s: none of its findings can be saved as a case. Repeat them with --probe.", env_id)
    return report


def needs_download_or_model(entries: Registry, env_id: str, changes: Mapping[str, Any]) -> bool:
    with closing(entries.environment(env_id, changes)) as env:
        return not env.spec.offline or env.verifier.loads_model


def why_inconclusive(report: Record) -> str | None:
    return f"{report['env']} could not be audited: {report['inconclusive']}" if report["inconclusive"] else None


def save_audit(reports: list[Record], folder: Path) -> AuditResult:
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / AUDIT_FILE, "".join(json.dumps(report) + "\n" for report in reports))
    return AuditResult(reports, folder.absolute())
