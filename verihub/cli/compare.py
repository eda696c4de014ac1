"""`verihub compare`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

from verihub.cli.console import err, out, print_table, progress_bar
from verihub.cli.options import (
    AnswerOption,
    DecimalOption,
    ErrorRateOption,
    JsonOption,
    JudgeOption,
    RegistryOption,
    SetOption,
    StepOption,
    file_options,
    named_entry,
    named_judge,
)
from verihub.core.errors import MAX_ERROR_RATE, VerifierError
from verihub.core.types import Record

_SHOWN_CHARACTERS = 200
_DECISIONS = {True: "accepted", False: "rejected", None: "error"}


def compare(
    source: Annotated[
        Path, typer.Argument(help="A file of replies, or the folder of an evaluation or a training run.")
    ],
    verifiers: Annotated[
        list[str],
        typer.Option(
            "--verifier",
            metavar="V",
            help="A verifier: a built-in name, module:function or '{name: math, ...}'. Repeat it for each one.",
        ),
    ],
    response: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of the replies. A dot reaches into an object, as in a.text. You can repeat it.",
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="The column that says whether a reply is right. Give one for each --response."
        ),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="V", help="A verifier whose verdicts count as the truth, instead of labels.")
    ] = None,
    at_least: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            help="The lowest reward that counts as accepted. By default a reward must be over 0.5, and over half of "
            "the verifier's highest.",
        ),
    ] = None,
    env_ids: Annotated[
        list[str] | None,
        typer.Option(
            "--env",
            metavar="ID",
            help="With a folder, an environment to keep. With a file, the one whose reference to use.",
        ),
    ] = None,
    step: StepOption = None,
    answer: AnswerOption = None,
    decimal: DecimalOption = None,
    settings: SetOption = None,
    judge: JudgeOption = None,
    show: Annotated[int, typer.Option(min=0, metavar="N", help="The number of disagreements to print.")] = 3,
    folder: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="A folder to save the table, every disagreement and a figure in."),
    ] = None,
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Grade the same replies with several verifiers.

    It counts the wrong replies that each verifier accepts and the right ones that it rejects, and shows where the
    verifiers disagree. The truth comes from a column of labels, or from a reference verifier.

    \b
    Example:
      verihub compare replies.csv --verifier math --verifier weak_substring
    """
    from verihub.api import comparing
    from verihub.data.schemas import SchemaSettings

    options = file_options(None, answer, decimal, settings)
    SchemaSettings.parse(options, "--set")  # Or a key could be taken for another of the call's keywords.
    with redirect_stdout(sys.stderr), progress_bar("verdicts") as on_progress:
        result = comparing.compare(
            source,
            list(map(named_entry, verifiers)),
            response=response or (),
            label=label or (),
            reference=None if reference is None else named_entry(reference, "--reference"),
            at_least=at_least,
            env=env_ids or (),
            step=step,
            judge=named_judge(judge),
            registry=registry,
            out=folder,
            on_progress=on_progress,
            progress=False,
            **options,
        )
    summary = result.summary
    for note in summary["notes"]:
        err.print(note, soft_wrap=True)
    if as_json:
        print(json.dumps({**summary, "first_disagreements": result.disagreements[:show]}))
    else:
        _print_figures(summary)
        for number, each in enumerate(result.disagreements[:show], 1):
            _print_disagreement(f"Disagreement {number} of {len(result.disagreements):,}", each, summary["truth"])
    if folder:
        err.print(f"\nThe table, the disagreements and the figure are in {folder}.", soft_wrap=True)
    elif len(result.disagreements) > show:
        err.print("\nTo keep every disagreement, with the table and a figure, pass --out DIR.", soft_wrap=True)
    failures = {name: own["errors"] for name, own in summary["verifiers"].items()}
    for name, errors in (failures | {"the reference": summary["reference_errors"]}).items():
        if errors > max_error_rate * summary["replies"]:
            raise VerifierError(
                f"{name} failed on {errors} of {summary['replies']} replies, which is over --max-error-rate "
                f"{max_error_rate}"
            )


def _print_figures(summary: Record) -> None:
    figures = summary["verifiers"]
    if summary["truth"]:
        headers = [f"false accepts\nof {summary['wrong']:,} wrong", f"false rejects\nof {summary['right']:,} right"]
        rows = {name: [_share(own["false_accepts"]), _share(own["false_rejects"])] for name, own in figures.items()}
    else:
        headers = [f"accepted\nof {summary['replies']:,}", *(f"differs\nfrom {n}" for n in range(1, len(figures) + 1))]
        rows = {
            f"{number}. {name}": [
                _share(own["accepted"]),
                *(str(own["differs_from"].get(each, "-")) for each in figures),
            ]
            for number, (name, own) in enumerate(figures.items(), 1)
        }
    columns = (Column(header, justify="right", overflow="fold") for header in (*headers, "errors", "time"))
    table = Table(Column("verifier", overflow="fold"), *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for (name, cells), own in zip(rows.items(), figures.values(), strict=True):
        table.add_row(name, *cells, f"{own['errors']:,}", f"{own['seconds']:.1f} s")
    print_table(table)
    out.print(f"\nBrackets hold 95% intervals, with the task as the unit (n = {summary['tasks']:,}).", soft_wrap=True)
    for finding in summary["findings"]:
        out.print(finding, soft_wrap=True)


def _share(share: Record | None) -> str:
    if share is None:
        return "-"
    value = " to ".join(f"{100 * end:.1f}" for end in share.get("range") or [share["score"]])
    low, high = share["interval"]
    return f"{share['count']:,} ({value}%) [{100 * low:.1f},{100 * high:.1f}]"


def _print_disagreement(title: str, found: Record, truth: str | None) -> None:
    by = "labelled" if truth == "labels" else "by the reference"
    label = {True: f"{by} right", False: f"{by} wrong", None: "unlabelled"}[found["label"]]
    out.print(f"\n{title}: {found['where']}, {label}", style="bold", soft_wrap=True)
    for name, text in (("prompt", found["prompt"]), ("gold", found["answer"]), ("reply", found["reply"])):
        if text or name == "reply":
            out.print(f"  {name:<8}  {_one_line(text)}", soft_wrap=True)
    for name, verdict in found["verdicts"].items():
        reward = "" if verdict["reward"] in (None, verdict["accepted"]) else f"reward {verdict['reward']:g}"
        why = ", ".join(filter(None, [reward, _one_line(verdict["reason"])]))
        out.print(f"  {_DECISIONS[verdict['accepted']]:<8}  {name}{why and ': '}{why}", soft_wrap=True)


def _one_line(text: str) -> str:
    """Return the text's end, which has the question or the answer. On one line it cannot pass for our output."""
    line = text.replace("\n", "\\n")
    return line if len(line) <= _SHOWN_CHARACTERS else f"...{line[-_SHOWN_CHARACTERS:]}"
