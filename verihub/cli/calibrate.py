"""`verihub calibrate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from verihub.cli.console import out, plain, print_table, progress_bar, with_interval
from verihub.cli.options import VERIFIER, ErrorRateOption, JsonOption, JudgeOption, RegistryOption, verifier_entry
from verihub.core.errors import MAX_ERROR_RATE, VerifierError

_COLUMNS = {"agreement": ".2f", "position_bias": "+.2f", "length_bias": "+.2f"}


def calibrate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files of labelled pairs, such as LLMBar's.")],
    judge: JudgeOption = None,
    verifier: Annotated[str, VERIFIER] = "pairwise",
    count: Annotated[
        int | None, typer.Option("-n", min=1, help="The number of pairs to take from each file. The default is all.")
    ] = None,
    repeats: Annotated[
        int, typer.Option(min=0, help="The number of pairs to judge a second time, to measure self-consistency.")
    ] = 30,
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure how well a judge agrees with labelled pairs.

    Each pair has two replies and a label that says which is better. The report also gives the judge's position bias,
    length bias and self-consistency. Any other verifier can be measured in the same way.

    \b
    Example:
      verihub calibrate pairs.jsonl --judge Qwen/Qwen3-0.6B
    """
    from verihub.evaluation import calibration

    entry = verifier_entry(verifier, judge, registry)
    with progress_bar("pairs") as on_progress:
        report = calibration.calibrate(files, entry, count, repeats, on_progress)
    print(json.dumps(report)) if as_json else _print(report)
    for name, figures in report["files"].items():
        if figures["errors"] > max_error_rate * figures["pairs"]:
            raise VerifierError(f"{name}: {_missing(figures)}. That is over --max-error-rate {max_error_rate}.")


def _missing(figures: dict[str, Any]) -> str:
    return f"the verifier failed on {figures['errors']} of {figures['pairs']} pairs ({figures['first_error']})"


def _print(report: dict[str, Any]) -> None:
    table = Table("", "pairs", *(name.replace("_", " ") for name in _COLUMNS), box=box.SIMPLE_HEAD, show_edge=False)
    rows = {plain(Path(name).name): figures for name, figures in report["files"].items()}
    for name, figures in [*rows.items(), *([("all", report)] if len(report["files"]) > 1 else [])]:
        cells = [with_interval(figures[column], form) if figures[column] else "-" for column, form in _COLUMNS.items()]
        table.add_row(name, str(figures["pairs"]), *cells)
    print_table(table)
    for name, meaning in [
        ("ties", "It prefers neither reply, which counts a half"),
        ("order_consistency", "The same verdict in both orders"),
        ("self_consistency", "The same verdict when asked again"),
    ]:
        if report[name]:
            out.print(f"{meaning}: {with_interval(report[name])} of {report[name]['n']} pairs.", soft_wrap=True)
    if report["errors"]:
        out.print(f"Ranges allow for any outcome where {_missing(report)}.", style="yellow", soft_wrap=True)
    out.print("Intervals are 95%. Chance agrees 0.50, and a bias is above 0 for the first or the longer reply.")
