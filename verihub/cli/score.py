"""`verihub score`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from verihub.cli.console import err, out, plain
from verihub.cli.options import (
    AnswerOption,
    DecimalOption,
    ErrorRateOption,
    JsonOption,
    JudgeOption,
    RegistryOption,
    SetOption,
    VerifierOption,
    file_options,
    named_entry,
    named_judge,
)
from verihub.core.errors import MAX_ERROR_RATE, VerifierError
from verihub.core.types import Origin, Verdict
from verihub.rollout.records import logged_verdict, origin_record


def score(
    file: Annotated[Path, typer.Argument(help="A task file with a reply in each row.")],
    verifier: VerifierOption = None,
    env_id: Annotated[
        str | None,
        typer.Option(
            "--env", metavar="ID", help="Use this environment's or mixture's verifier, instead of --verifier."
        ),
    ] = None,
    response: Annotated[
        str, typer.Option(metavar="COLUMN", help="The column that holds the replies, if it is not detected.")
    ] = "",
    answer: AnswerOption = None,
    decimal: DecimalOption = None,
    settings: SetOption = None,
    judge: JudgeOption = None,
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Grade the replies in a file.

    Each row holds a task and one reply to it. To check the verdicts against a column of labels, or against other
    verifiers, use `verihub compare`.

    \b
    Example:
      verihub score replies.jsonl --verifier math
    """
    from verihub.api.scoring import grade_file

    options = file_options(None, answer, decimal, settings)
    counts: Counter[str] = Counter()
    by_part: dict[str, Counter[str]] = {}

    def report(verdict: Verdict, origin: Origin, part: str | None) -> None:
        counts[_label(verdict)] += 1
        if part:
            by_part.setdefault(part, Counter())[_label(verdict)] += 1
        if as_json:
            print(json.dumps({**logged_verdict(verdict), **origin_record(origin), **({"env": part} if part else {})}))
        else:
            reward = "-" if verdict.reward is None else f"{verdict.reward:g}"
            line = f"{counts.total():>5}  {_label(verdict):<6} {reward:<5} {' '.join(verdict.reason.split())}"
            out.print(plain(line), soft_wrap=True)

    entry = None if verifier is None else named_entry(verifier)
    grade_file(file, entry, env_id, response, named_judge(judge), registry, options, report)
    for part, own in by_part.items():
        err.print(plain(f"{part}: {_listed(own)}"), soft_wrap=True)
    total, errors = counts.total(), counts["error"]
    err.print(f"Scored {total}: {_listed(counts)}")
    if errors and not counts["scored"]:
        low, high = (count / total for count in (counts["right"], counts["right"] + errors))
        err.print(f"{errors} of {total} rows have no verdict, so the share that is right is {low:.2f} to {high:.2f}.")
    if errors > max_error_rate * total:
        raise VerifierError(
            f"the verifier failed on {errors} of {total} rows, which is over --max-error-rate {max_error_rate}"
        )


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.most_common())


def _label(verdict: Verdict) -> str:
    return "error" if verdict.status == "error" else {True: "right", False: "wrong", None: "scored"}[verdict.correct]
