"""`verihub.compare`."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from verihub.api.calling import PathName, as_path, blocking_call, require_callable
from verihub.api.entries import JudgeChoice, VerifierChoice, whole_verifier
from verihub.api.progress import progress_line
from verihub.api.results import CompareResult, EvalResult, TrainResult
from verihub.api.scoring import gold_options
from verihub.core.errors import InputError
from verihub.core.runfolder import FORMAT_VERSION
from verihub.data.given_rows import Rows, is_rows, rows_file
from verihub.data.labelled import LabelledReplies
from verihub.data.schemas import SchemaSettings
from verihub.envs.flags import with_flags
from verihub.envs.registry.registry import Registry
from verihub.evaluation.comparing.comparison import Reference, compared, given_reference, own_references
from verihub.evaluation.comparing.grading import Contender
from verihub.evaluation.comparing.sources import FileSource, SavedSource, Source
from verihub.report.comparison import require_unused, write_comparison
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import lacks_judge, with_named_judges

Names = str | Sequence[str]


def compare(
    source: PathName | Rows | TrainResult | EvalResult,
    verifiers: Sequence[VerifierChoice] | VerifierChoice,
    *,
    response: Names = (),
    label: Names = (),
    reference: VerifierChoice | None = None,
    at_least: float | None = None,
    env: Names = (),
    step: int | None = None,
    judge: JudgeChoice | None = None,
    registry: PathName | None = None,
    out: PathName | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    progress: bool = True,
    **options: Any,
) -> CompareResult:
    r"""Grade the same replies with several verifiers, and count each one's mistakes.

    A false accept is a wrong reply that a verifier accepts, and a false reject is a right reply that it refuses. The
    truth comes from labels or from a reference verifier. Without either, only disagreements are counted. See
    docs/comparing.md.

    Args:
        source: A file of replies, rows in memory, an evaluation, or a run. A run stands for its held-out replies.
        verifiers: The verifiers to compare. Each is a name, a function or a dict of options. A dict may also have a
            `label` to name it in the results, and an `at_least` of its own.
        response: The column that holds the replies, or a list of columns. A dot reaches into an object, as in
            `"a.text"`. By default the columns are detected.
        label: For each `response` column, the column that says whether the reply is right. By default it is detected.
        reference: A verifier whose verdicts count as the truth, instead of `label`. The default is the environment's
            own reference.
        at_least: The lowest reward that counts as accepted, for a verifier that gives only a number. By default a
            reward must be over 0.5, and over half of that verifier's highest reward.
        env: With a run or an evaluation, the environments to keep. With a file, the environment that supplies the
            reference and the way to read the answers.
        step: With a run, the step whose evaluation is used. The default is the last one.
        judge: A model's name or a dict of its settings, for the verifiers that need a judge.
        registry: A registry file to read instead of `./registry.yaml`.
        out: A new folder for the table, the disagreements and a figure. By default nothing is written.
        on_progress: A function that is called with the number of verdicts so far and the total.
        progress: Whether to show a line of progress on stderr.
        **options: Keys of a registry entry's `tasks` that say how to read the rows, such as `answer="gold"`.

    Returns:
        Each verifier's figures, and the replies on which the verifiers disagree.

    Example:
        >>> rows = [{"answer": "2", "response": r"\boxed{12}", "is_correct": False}]
        >>> found = verihub.compare(rows, ["math", "weak_substring"])
        >>> found.summary["verifiers"]["weak_substring"]["false_accepts"]["count"]
        1
    """
    require_callable(on_progress=on_progress)
    path, folder, own_registry = _path_of(source), as_path("out", out), as_path("registry", registry)
    responses, labels, env_ids = _names("response", response), _names("label", label), _names("env", env)
    at_least = _number("at_least", at_least)
    if labels and reference is not None:
        raise InputError("the truth is either --label or --reference. Keep one, or pass the reference as a --verifier.")
    if folder:
        require_unused(folder := folder.absolute())
    choices = list(verifiers) if isinstance(verifiers, list | tuple) else [verifiers]
    if not choices:
        raise InputError("name the verifiers to compare, each with --verifier")

    with blocking_call(), ExitStack() as cleanup, progress_line("verdict", progress) as show:
        named = _contenders([*choices, *([] if reference is None else [reference])], judge, own_registry)
        contenders, truth = _told_apart(named[: len(choices)]), next(iter(named[len(choices) :]), None)
        replies: Source
        if path.is_dir():
            if given := [*["response"] * bool(responses), *["label"] * bool(labels), *options]:
                raise InputError(f"`{given[0]}` says how to read a file, and {path} is a folder")
            replies = saved = SavedSource(path, env_ids, step, cleanup)
            references = [given_reference(saved, truth)] if truth else list(own_references(saved))
        elif step is not None:
            raise InputError(f"--step is for a training run, and {path} is no folder")
        else:
            own, options = _of_environment(env_ids, own_registry, options)
            settings = SchemaSettings.parse(options, "--set")
            table = LabelledReplies(path, settings, responses, None if truth else labels)
            replies, references = _of_file(table, settings, contenders[0], truth, own)
        if len(contenders) < 2 and not references and all(case.label is None for case in replies.cases):
            unused = "".join(f" {note}" for note in replies.notes[1:])
            raise InputError(
                f"there is nothing to compare with. Pass --label, --reference or another --verifier.{unused}"
            )

        def report(done: int, total: int) -> None:
            show(done, total, "")
            if on_progress:
                on_progress(done, total)

        summary, disagreements = compared(replies, contenders, references, at_least, report)
        summary = json.loads(json.dumps({"format_version": FORMAT_VERSION, **summary}))  # As `load` will give it.
        if folder:
            write_comparison(folder, summary, disagreements)
    return CompareResult(summary, disagreements, folder)


def _path_of(source: Any) -> Path:
    if isinstance(source, TrainResult | EvalResult):
        return source.path
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    if not is_rows(source):
        raise InputError(f"the source must be a file, rows in memory, a run or an evaluation, not {source!r:.60}")
    return rows_file(source)


def _names(option: str, given: Any) -> list[str]:
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, str) for each in names):
        raise InputError(f"{option} must be a name or a list of names, not {given!r:.60}")
    return names


def _number(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r:.60}")
    return value


def _contenders(choices: Sequence[Any], judge: JudgeChoice | None, registry: Path | None) -> list[Contender]:
    """Name the verifiers, and build each once, so that a bad one is refused before any grading starts."""
    found, is_judge_used = [], False
    for choice in choices:
        own = dict(choice) if isinstance(choice, Mapping) else {}
        label, at_least = own.pop("label", None), _number("at_least", own.pop("at_least", None))
        entry = whole_verifier(choice := own if isinstance(choice, Mapping) else choice, None, registry)
        if judge is not None and lacks_judge(entry):
            entry, is_judge_used = whole_verifier(entry, judge, registry), True
        build_verifier(entry).close()
        found.append(Contender(_name_of(choice) if label is None else str(label), entry, at_least))
    if judge is not None and not is_judge_used:
        raise InputError("none of the verifiers has a place for --judge")
    return found


def _name_of(choice: Any) -> str:
    if isinstance(choice, list):
        return " + ".join(map(_name_of, choice))
    if isinstance(choice, Mapping):
        options = ", ".join(f"{key}: {_name_of(value)}" for key, value in choice.items() if key != "name")
        return " ".join(filter(None, [_name_of(choice.get("name", "")), options and f"({options})"]))
    return str(getattr(choice, "__name__", type(choice).__name__) if callable(choice) else choice)


def _told_apart(contenders: Sequence[Contender]) -> list[Contender]:
    """Number repeated names. The same verifier may be given twice, to see whether it agrees with itself."""
    found: dict[str, Contender] = {}
    for each in contenders:
        names = (each.name, *(f"{each.name} #{number}" for number in range(2, len(contenders) + 1)))
        name = next(name for name in names if name not in found)
        found[name] = each._replace(name=name)
    return list(found.values())


def _of_environment(
    env_ids: Sequence[str], registry: Path | None, options: dict[str, Any]
) -> tuple[Contender | None, dict[str, Any]]:
    """Return the environment's reference verifier, and the options with its way of reading answers added."""
    if not env_ids:
        return None, options
    entries = Registry(registry)
    if len(env_ids) > 1 or entries.mixture(env_ids[0]):
        raise InputError("a file's replies are to one environment. Name one with --env, and no mixture.")
    spec = with_flags(entries.spec(env_ids[0]))
    entry = spec.reference and with_named_judges(spec.reference, entries.judges)
    return Contender(f"{entry['name']} of {env_ids[0]}", entry) if entry else None, {**gold_options(spec), **options}


def _of_file(
    table: LabelledReplies, settings: SchemaSettings, first: Contender, given: Contender | None, own: Contender | None
) -> tuple[FileSource, list[Reference]]:
    """Choose the truth: a reference that was asked for, else the file's labels, else the environment's reference."""
    with closing(build_verifier(first.entry)) as reader:
        source = FileSource(table, settings, reader)
    columns = ", ".join(repr(pair.label) for pair in table.pairs if pair.label)
    has_labels = any(label is not None for label in table.labels)
    if truth := given or (None if has_labels else own):
        return source, [given_reference(source, truth)]
    if columns:
        source.notes.append(f"The labels are in {columns}{'' if has_labels else ', and are all blank'}.")
    elif table.unused:
        source.notes.append(f"If {' or '.join(map(repr, table.unused))} says which are right, name it with --label.")
    return source, []
