"""`verihub difficulty`."""

import inspect
import itertools
import json
import math
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from verihub.cli.console import err, out, progress_bar
from verihub.cli.evaluating import evaluate, model_options, resumable
from verihub.cli.options import JsonOption, RegistryOption, entry_changes, named_judge
from verihub.core.types import Record

_ONLY_OF_EVAL = ("env_ids", "cot_judge", "cot_votes", "against")
_OF_EVAL = {name: each for name, each in inspect.signature(evaluate).parameters.items() if name not in _ONLY_OF_EVAL}
_MOST_BARS, _BINS, _BAR_WIDTH = 16, 10, 40
_WORTH_A_WARNING = 0.1


def _with_options_of_eval(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `eval` that it does not declare itself, so that the two cannot drift apart."""
    own = {name: each for name, each in inspect.signature(command).parameters.items() if name != "options"}
    parameters = [*own.values(), *(each for name, each in _OF_EVAL.items() if name not in own)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


@_with_options_of_eval
def difficulty(
    source: Annotated[
        str,
        typer.Argument(
            metavar="ID|FILE|FOLDER", help="An environment, a task file, or the folder of an earlier measurement."
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(help="A Hugging Face id, a folder, a run, or with --base-url the server's name for the model."),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option("--samples", "-k", help="The number of replies to sample for each task. The default is 8."),
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option(
            metavar="LOW:HIGH",
            help="The band's lowest and highest pass rate, as in 0.1:0.9. The default is every rate but 0 and 1.",
        ),
    ] = None,
    band_id: Annotated[str | None, typer.Option("--as", metavar="ID", help="Register the band under this id.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the entry if that id has one.")] = False,
    pass_reward: Annotated[
        float | None,
        typer.Option(
            metavar="R", help="The reward at which a reply counts as a pass. By default a reply passes if it is right."
        ),
    ] = None,
    env_id: Annotated[
        str | None, typer.Option("--env", metavar="ID", help="The environment to take, if the folder has several.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The tasks to measure: train (the default), test or all.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Measure each training task's pass rate under a model.

    With --as, the tasks whose pass rate lies in a band become a new environment, with the same held-out tasks. Given
    the folder of an earlier measurement, it samples nothing.

    \b
    Example:
      verihub difficulty my/quiz-v0 --model Qwen/Qwen3-0.6B --out evals/rates
      verihub difficulty evals/rates --keep 0.1:0.9 --as my/band-v0
    """
    from verihub.api.measuring import Measurement

    given = {name: value for name, value in options.items() if value != _OF_EVAL[name].default}
    given |= {"model": model, "samples": samples, "split": split}
    others = entry_changes(given.get("tasks_file"), given.get("verifier"))
    others |= {"judge": named_judge(given.get("judge")), "difficulty": given.get("difficulty")}
    folder: Path | None = given.get("out")
    with redirect_stdout(sys.stderr):
        job = Measurement(source, model_options(given) | others, folder, registry and registry.expanduser(), env_id)
        job.choose(keep, pass_reward, band_id, replace)
        with resumable(job.folder) as again, progress_bar("tasks") as on_progress:
            job.sample(on_progress)
    result = None
    try:
        with redirect_stdout(sys.stderr), job.rated() as result:
            job.finish(result, f"To ask again for what is missing, {again}")
    finally:
        if result:  # The distribution is what shows why a band is empty.
            _report(result.summary, as_json)
    if registered := result.summary["registered"]:
        err.print(f"Added {band_id} to {registered['registry']}. Its held-out tasks are unchanged.", soft_wrap=True)
    else:
        err.print(f"To keep a band, with no new sampling: {job.another_band()}", soft_wrap=True)


def _report(summary: Record, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
    for env_id, own in summary["envs"].items():
        for line in () if as_json else _lines(env_id, own, summary):
            out.print(line, soft_wrap=True)
        for remark in _remarks(own, summary):
            err.print(f"{env_id}: {remark}", style="yellow", soft_wrap=True)
    err.print(f"Each task's rate is in {shlex.quote(summary['table'])}.", soft_wrap=True)


def _lines(env_id: str, own: Record, summary: Record) -> Iterator[str]:
    kind = {"train": "training tasks", "test": "held-out tasks", "all": "tasks"}[own["split"]]
    of = f" of its {own['of']:,}" * (own["tasks"] < own["of"])
    yield f"{env_id}: {own['tasks']:,}{of} {kind}, with {summary['samples']} replies to each"
    bars = _bars(own["histogram"])
    width, tallest = max(len("passes"), *map(len, bars)), max(1, *bars.values())
    yield f"  {'passes':>{width}}    tasks"
    for label, count in bars.items():
        yield f"  {label:>{width}}  {count:>7,}  {'#' * math.ceil(_BAR_WIDTH * count / tallest)}".rstrip()
    unknown = f" Unknown: {own['unknown']:,}." * bool(own["unknown"])
    yield f"Never solved: {own['never']:,}. Sometimes: {own['sometimes']:,}. Always: {own['always']:,}.{unknown}"
    if own["cut_off"] is not None:
        cut, blank = own["cut_off"], own["no_answer"]
        yield f"Of the replies, {cut:.0%} failed by being cut off, and {blank:.0%} had no answer to grade."
    if own["by_reward"]:
        least = 1 if summary["pass_reward"] is None else summary["pass_reward"]
        yield f"A reply passes with a reward of {least:g} or more."
    if summary["keep"]:
        low, high = summary["keep"]
        yield f"In the band from {low:.3g} to {high:.3g}: {own['kept']:,}."


def _bars(histogram: Sequence[int]) -> dict[str, int]:
    """Group the histogram into bars. The tasks that are never solved, and always solved, keep bars of their own."""
    if (samples := len(histogram) - 1) <= _MOST_BARS:
        return {str(passes): count for passes, count in enumerate(histogram)}
    starts = [0, *(1 + (samples - 1) * each // _BINS for each in range(_BINS + 1)), samples + 1]
    return {f"{a}-{b - 1}" if b - a > 1 else str(a): sum(histogram[a:b]) for a, b in itertools.pairwise(starts)}


def _remarks(own: Record, summary: Record) -> Iterator[str]:
    if count := own["never_answered"]:
        yield f"on {count:,} of the tasks that were never solved, no reply gave an answer, so they may not be hard."
    if (own["cut_off"] or 0) > _WORTH_A_WARNING:
        yield "a reply that is cut off does not pass. Set --max-tokens to what training will allow."
    if (own["no_answer"] or 0) > _WORTH_A_WARNING:
        yield "a reply in which the verifier finds no answer does not pass. Check the answer format that it asks for."
    if (count := own["partial_credit"]) and summary["pass_reward"] is None:
        yield f"{count:,} replies got some reward and did not pass. --pass-reward sets how much is enough."
    if count := own["unknown"]:
        yield (
            f"{count:,} tasks have a reply with no verdict, and are in a band only if any verdict would put them "
            f"there. To ask them again, repeat the measurement with --out {shlex.quote(summary['folder'])}"
        )
    if count := own["too_long"]:
        yield f"{count:,} tasks are too long to ask, and are in no band."
