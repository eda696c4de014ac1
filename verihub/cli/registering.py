"""`verihub add`, `verihub new` and `verihub schema`."""

import asyncio
import json
import logging
import os
import shlex
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer

from verihub.api.entries import judged_by
from verihub.auditing.quick import warn_if_hackable
from verihub.cli.console import out, plain
from verihub.cli.environments import print_task
from verihub.cli.options import (
    AnswerOption,
    DecimalOption,
    JudgeOption,
    PromptOption,
    RegistryOption,
    SetOption,
    VerifierOption,
    file_options,
    named_entry,
    named_judge,
)
from verihub.cli.workspace_tasks import Skip, without_unplayable, without_unsound
from verihub.core.errors import InputError, VerifierError
from verihub.core.types import Task, Verdict
from verihub.core.usercode import is_reference
from verihub.data.files import FileTasks
from verihub.data.folders import files_in
from verihub.data.schemas import Plain
from verihub.data.split_names import is_test_file
from verihub.data.task_file import skip_name
from verihub.data.usage import UNUSED
from verihub.envs.environment import Environment
from verihub.envs.interactions import may_score
from verihub.envs.interactions.workspace.interaction import GradedWorkspace
from verihub.envs.registry.adding import (
    IN_WORKSPACE,
    Entry,
    in_asked_format,
    in_sandbox,
    lacking_packages,
    paid_only_as_written,
    propose,
    quietly,
    reading_found,
    surely_broken,
    try_golds,
    uses_found,
)
from verihub.envs.registry.editing import check_free, put_entry
from verihub.envs.registry.json_schema import registry_schema
from verihub.envs.registry.registry import Registry
from verihub.envs.scaffold import scaffold, scaffold_package
from verihub.envs.spec import OWN_SCORE, REQUIRED, EnvSpec, anchored, check_id
from verihub.verifiers.entries import lacks_judge, with_parts

logger = logging.getLogger(__name__)

_SHOWN_TASKS, _SHOWN_CHARACTERS = 2, 400
# For these, a gold is put in the very form that they read, so one that fails is a fault of the entry.
_KNOW_THEIR_FORMAT = ("math", "code", "sql", "choice", "exact", "puzzle", "verilog")
# For these, a solution that fails shows a broken task, so all of a small file's are tried.
_RUN_THEIR_GOLDS = ("code", "sql", "verilog")
_GOLDS_TRIED, _SMALL_FILE = 20, 1000
_MARKS = {"hashes": "####", "answer_line": '"Answer:"'}

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The new environment's id, such as my/quiz-v0.")]


def add(
    env_id: IdArgument,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A task file, a folder of task files or of Harbor tasks, or hub:OWNER/NAME[@REVISION]."
        ),
    ],
    verifier: VerifierOption = None,
    judge: JudgeOption = None,
    interaction: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:CLASS",
            help="A built-in interaction, or your class with tools and state as module:Class. A class with a `score` "
            "method needs no verifier.",
        ),
    ] = None,
    sandbox: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where the model's code runs: local, docker or e2b.")
    ] = None,
    domain: Annotated[
        str | None,
        typer.Option(help="The domain that scores are grouped under, such as math. The default follows the verifier."),
    ] = None,
    prompt: PromptOption = None,
    answer: AnswerOption = None,
    decimal: DecimalOption = None,
    test: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A file of held-out tasks. Without it, a tenth of FILE is usually held out."),
    ] = None,
    settings: SetOption = None,
    description: Annotated[
        str | None, typer.Option(help="A line about the environment, which `verihub envs` shows.")
    ] = None,
    golds: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="How many of the file's own answers to try with the verifier. The default is 20, or all in a small "
            "file of programs or queries.",
        ),
    ] = None,
    audit: Annotated[bool, typer.Option(help="Run a quick audit of the verifier.")] = True,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the entry if ID has one.")] = False,
    registry: RegistryOption = None,
) -> None:
    """Register a task file as an environment.

    It checks the file, chooses a verifier, tries the file's own answers, and writes an entry to ./registry.yaml. With
    the id of a built-in environment, the file replaces that environment's download.

    \b
    Example:
      verihub add my/quiz-v0 examples/quiz.csv --verifier '{name: math, format: last_number}'
    """
    check_id(env_id, "verihub add")
    target = (registry or Path("registry.yaml")).expanduser()
    folder, known = target.absolute().parent, Registry(target if target.exists() else None)
    tasks = _source(file, folder) | ({"test_path": _seen_from(folder, test)} if test else {})
    tasks |= (asked := file_options(prompt, answer, decimal, settings))
    given = {"verifier": named_entry(verifier) if verifier else None, "domain": domain, "description": description}
    built_in = known.beneath_own_file(env_id)
    if interaction and not (verifier or built_in) and may_score(named_entry(interaction)):
        given["verifier"], domain = OWN_SCORE, domain or "tools"
    entry: Entry = {"tasks": tasks} | {key: value for key, value in given.items() if value}
    if built_in and built_in.tasks.get("test_fraction", 1) < 1 and _is_named_a_test_set(tasks, folder):
        entry["tasks"]["test_fraction"] = 1  # The download's own share is for its training rows.
    entries = {env_id: entry} if built_in else propose(env_id, tasks, given["verifier"], domain, folder)
    for each in entries.values() if interaction else ():
        each["interaction"] = named_entry(interaction or "")
    is_mixed, described = env_id not in entries, {"description": description} if description else {}
    judged = [each for each in entries.values() if not is_mixed or lacks_judge(anchored(each, folder)["verifier"])]
    for each in (judged or entries.values()) if judge else ():
        each["verifier"] = judged_by(each.get("verifier") or (built_in and built_in.verifier), named_judge(judge))
    for each in entries.values() if sandbox else ():
        each |= in_sandbox((built_in.model_dump() if built_in else {}) | each, named_entry(sandbox or "", "--sandbox"))

    def environment(own_id: str, own: Entry) -> Environment:
        whole, is_partial = anchored(own, folder), not own.keys() >= REQUIRED
        spec = built_in.changed(whole, own_id) if built_in and is_partial else EnvSpec.parse(whole, own_id)
        return Environment(own_id, spec.with_judges(known.judges))

    added, weights = [], {}
    for own_id, own in entries.items():
        with ExitStack() as opened:

            def reopened(own_id: str = own_id, own: Entry = own, opened: ExitStack = opened) -> Environment:
                return opened.enter_context(closing(environment(own_id, own)))

            final = env = reopened()
            own |= {} if is_mixed else described
            if asked_for := in_asked_format(env):
                own["verifier"] = asked_for
                final = reopened()
                final.source = env.source  # Reading a large file again would take as long, and repeat its warnings.
            own["tasks"] = own["tasks"] | reading_found(env) | _files(env).found
            if not replace:
                check_free(target, own_id, own)

            def skip(broken: list[Task], own: Entry = own) -> Environment:
                own["tasks"]["skip"] = list(dict.fromkeys([*own["tasks"].get("skip", ()), *map(skip_name, broken)]))
                with quietly():
                    (again := reopened()).size("all")
                return again

            _show(final := without_unplayable(final, skip), own, asked, asked_for)
            env = _check(final, golds, audit, None if built_in else skip)
            weights[own_id] = env.trainable
            counts = f"{env.trainable:,} tasks to train on and {env.size('test'):,} held out"
            counts = "1 task, to train and evaluate on" if _files(env).is_lone else counts
            grader = "its tests" if isinstance(env.interaction, GradedWorkspace) else env.spec.verifier["name"]
            added.append(f"Added {own_id} to {target}: {counts}, graded by {grader}.{_other_rows(env)}")
    if is_mixed:
        weights = weights if any(weights.values()) else dict.fromkeys(weights, 1)
        entries[env_id] = {"mixture": weights, **described}
        added.append(f"The file mixes domains, so {env_id} is a mixture of these {len(weights)}, weighted by size.")
        if not replace:
            check_free(target, env_id, entries[env_id])
    for own_id, own in entries.items():
        put_entry(target, own_id, own, replace=replace)
    _say("\n".join(added))


def _say(text: str) -> None:
    out.print(plain(text), soft_wrap=True)


def _files(env: Environment) -> FileTasks:
    assert isinstance(env.source, FileTasks)
    return env.source


def _other_rows(env: Environment) -> str:
    """Accounts for the rows that are neither trained on nor held out."""
    rows = sum(len(each.table) for each in _files(env).readings)
    counts = {
        "kept but never trained on": env.size("train") - env.trainable,
        "left out": rows - env.size("all"),
    }
    said = " and ".join(f"{count:,} {fate}" for fate, count in counts.items() if count)
    return f" The rest of its {rows:,} {_files(env).readings[0].table.noun}s: {said}." if said else ""


def _show(env: Environment, entry: Entry, asked: Entry, asked_for: Entry | None) -> None:
    for index, task in enumerate(env.tasks("all")[:_SHOWN_TASKS]):
        print_task(env, index, task, _SHOWN_CHARACTERS)
    source = _files(env)
    schema, encoding = source.readings[0].schema, entry["tasks"].get("encoding")
    _say(f"Read as {schema.name}{f', in {encoding}' if encoding else ''}.")
    uses = {} if source.are_folders else uses_found(env)
    is_own = any(is_reference(each.get("name")) for each in with_parts(env.spec.verifier))
    has_own_class = bool(env.spec.interaction and is_reference(env.spec.interaction.get("name")))
    is_own |= has_own_class
    for use, columns in uses.items():
        _say(f"  {'only in task.info, for your function' if is_own and use == UNUSED else use}: {', '.join(columns)}")
    for note in dict.fromkeys(note for rows in source.readings for note in rows.schema.notes):
        _say(note)
    used = uses.get(IN_WORKSPACE, ())
    may_lack = schema.doubtful if isinstance(schema, Plain) and not has_own_class else []  # A tool may show them.
    if isinstance(schema, Plain) and (doubtful := [column for column in may_lack if column not in used]):
        # Nothing tells a passage from a worked solution here, so no column is proposed.
        logger.warning(
            "the policy is not shown %s. If a task cannot be done without one, put it in the prompt, as in --prompt "
            "%s. Read it first: a column that holds the solution or its steps would leak the answer.",
            *(", ".join(map(repr, doubtful)), shlex.quote(f"{{COLUMN}} {{{schema.prompt}}}")),
        )
    is_found = source.found or (entry["tasks"].get("test_fraction") == 1 and "test_fraction" not in asked)
    if is_found and not source.is_unfit:
        _say(_split_found(entry["tasks"]))
    if asked_for:
        form = asked_for["format"]
        _say(f"The prompts ask for the answer after {_MARKS[form]}, so the verifier reads it there (format: {form}).")


def _check(env: Environment, golds: int | None, audit: bool, skip: Skip | None) -> Environment:
    """Try the verifier. `skip` drops tasks, and is None for a published benchmark, which must stay whole."""
    if lacks_judge(env.spec.verifier):
        logger.warning(
            "no judge is named, so it cannot be graded yet. Add it again with --judge J --replace, or set "
            "`verifier.judge` in its entry. docs/judges.md names good ones."
        )
        return env
    if isinstance(env.interaction, GradedWorkspace):
        env = without_unsound(env, golds, skip)
    if skip and (lacking := lacking_packages(env)):
        logger.warning(
            "leaving %d of %d tasks out (tasks.skip), since their tests need %s. To keep them, install that beside "
            "verihub, and add the file again with --replace.",
            *(len(lacking), env.size("all"), ", ".join(sorted({name for _, names in lacking for name in names}))),
        )
        env = skip([task for task, _ in lacking])
    runs_golds = env.spec.verifier["name"] in _RUN_THEIR_GOLDS
    if golds is None:
        golds = _SMALL_FILE if skip and runs_golds and env.size("all") <= _SMALL_FILE else _GOLDS_TRIED
    if (failed := _report_golds(env, golds)) and skip and runs_golds:
        untried = "" if golds >= env.size("all") else f" To try every task, pass --golds {env.size('all')}."
        broken = asyncio.run(surely_broken(env, failed))
        if kept := len(failed) - len(broken):
            logger.warning("keeping %d of those tasks, which only ran out of time or passed when run alone.", kept)
        if broken:
            logger.warning("leaving %d of those tasks out (tasks.skip).%s", len(broken), untried)
            env = skip(broken)
    if audit:
        warn_if_hackable(env)
    return env


def _is_named_a_test_set(tasks: dict[str, Any], folder: Path) -> bool:
    if "path" not in tasks or tasks.keys() & {"test_path", "test_fraction", "split_column"}:
        return False
    path = folder / tasks["path"]
    return all(is_test_file(file, path) for file in files_in(path))


def _split_found(tasks: dict[str, Any]) -> str:
    if column := tasks.get("split_column"):
        found = f"The column '{column}' says which rows are held out (split_column: {column})."
    else:
        found = "This is a test set, by its name or its `split` column, so all of it is held out (test_fraction: 1)."
    return f"{found} To split it for training instead, add it with --set test_fraction=0.1."


def _source(file: str, folder: Path) -> dict[str, Any]:
    if not file.startswith("hub:"):
        return {"path": _seen_from(folder, Path(file))}
    name, _, revision = file.removeprefix("hub:").partition("@")
    return {"hub": name} | ({"revision": revision} if revision else {})


def _seen_from(folder: Path, path: Path) -> str:
    """Return the path relative to `folder` where possible, so that the project can be moved."""
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"{path}: No such file. For a data set on Hugging Face, write hub:OWNER/NAME.")
    if path.is_absolute() and not path.is_relative_to(folder):
        return str(path)
    return os.path.relpath(path.parent.resolve() / path.name, folder.resolve())


def _report_golds(env: Environment, count: int) -> list[tuple[Task, Verdict]]:
    """Returns the tasks whose own answer is not paid."""
    tried = asyncio.run(try_golds(env, count))
    if count and not tried and env.spec.verifier["name"] == "code":
        # With no solution to run, nothing else would look for the packages and compilers that the tests need.
        try:
            asyncio.run(env.verifier.start())
        except VerifierError as error:
            logger.warning("it cannot be graded on this machine yet: %s", error)
    failed = [(task, verdict) for task, verdict in tried if verdict.status == "error" or verdict.correct is False]
    if failed:
        task, verdict = failed[0]
        if env.spec.verifier["name"] in _KNOW_THEIR_FORMAT and len(failed) > len(tried) / 2:
            raise InputError(
                f"{len(failed)} of {len(tried)} of the file's own answers are not paid, so right replies would not "
                f"be. The first is to {task.prompt!r:.80}: {verdict.reason:.300}\nCheck --verifier and --answer. "
                "If it is the answers that are wrong, and the verifier does not need them, pass --golds 0."
            )
        how = " when they are the whole reply" if is_reference(env.spec.verifier["name"]) else ""
        logger.warning(
            "%d of %d of the file's own answers are not paid%s. The first is to %.80r: %s",
            *(len(failed), len(tried), how, task.prompt, verdict.reason),
        )
    elif unread := asyncio.run(paid_only_as_written(env, [task for task, _ in tried])):
        logger.warning(
            "%d of %d of the file's own answers are paid only as they are written, so an equal answer in another form "
            "would be refused. The first is %.80r. Correct such golds, or add an `equivalence` judge (docs/judges.md).",
            *(len(unread), len(tried), unread[0].answer),
        )
    elif tried and all(verdict.correct for _, verdict in tried):
        out.print(f"Tried {len(tried)} of the file's own answers, and all are paid.")
    return failed


def new(
    env_id: IdArgument,
    domain: Annotated[str, typer.Option(help="The domain that scores are grouped under.")] = "puzzle",
    registry: RegistryOption = None,
    package: Annotated[
        bool, typer.Option("--package", help="Write a package that pip can install, with its own registry.")
    ] = False,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="DIR", help="With --package, the folder to write. The default is the package's name."
        ),
    ] = None,
) -> None:
    """Write the files for a new environment of your own.

    It writes a module with a task generator and a checker, a test for them, and the registry entry.

    \b
    Example:
      verihub new my/sorting-v0
    """
    if registry if package else folder:
        raise InputError("a package has its own registry, so --out goes with --package, and --registry without it")
    if package:
        name = str(scaffold_package(env_id, domain, folder and folder.expanduser()))
        name = shlex.quote(name if name.startswith(("/", ".")) else f"./{name}")  # Or pip would look on its index.
        out.print(f"Wrote a package with {env_id} in {name}.", soft_wrap=True)
        out.print(f"Install it, and run its test: pip install --editable {name} && pytest {name}", soft_wrap=True)
        return
    target = (registry or Path("registry.yaml")).expanduser()
    module, test = scaffold(env_id, domain, target)
    out.print(plain(f"Wrote {module} and {test}, and added {env_id} to {target}."), soft_wrap=True)
    out.print(plain(f"Edit the first, then run: pytest {shlex.quote(str(test))}"), soft_wrap=True)


def schema() -> None:
    """Print the JSON Schema of a registry file, for your editor.

    \b
    Example:
      verihub schema
    """
    print(json.dumps(registry_schema(), indent=2))
