"""`verihub strengthen`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from verihub.cli.console import err, out
from verihub.cli.options import (
    JsonOption,
    RegistryOption,
    SetOption,
    TasksOption,
    VerifierOption,
    file_options,
    named_entry,
)
from verihub.core.types import Record


def strengthen(
    source: Annotated[str, typer.Argument(metavar="ID|FILE", help="An environment, or a file of programming tasks.")],
    file: Annotated[Path, typer.Option("--out", metavar="FILE", help="The .jsonl file to write.")],
    tasks: TasksOption = None,
    settings: SetOption = None,
    verifier: VerifierOption = None,
    count: Annotated[
        int | None, typer.Option("-n", min=1, help="Strengthen only this many tasks, from the first on.")
    ] = None,
    mutants: Annotated[
        int,
        typer.Option(
            min=1, help="The largest number of mutants of each solution, besides constant and look-up programs."
        ),
    ] = 40,
    seed: Annotated[int, typer.Option(help="The seed that chooses the mutants and the inputs.")] = 0,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add tests to programming tasks.

    Each task's solution is changed in small ways, and tests are added until the wrong ones among these mutants fail.

    \b
    Example:
      verihub strengthen tasks.jsonl --out strong.jsonl
    """
    from verihub.api import strengthening

    report = strengthening.strengthen(
        source,
        out=file,
        tasks=tasks,
        options=file_options(None, None, None, settings),
        verifier=verifier and named_entry(verifier),
        n=count,
        mutants=mutants,
        seed=seed,
        registry=registry,
        progress=err.is_terminal,
    )
    print(json.dumps(report)) if as_json else _print(report)


def _print(report: Record) -> None:
    lines = [
        f"Strengthened {report['strengthened']} of {report['tasks']} tasks. Tests added: {report['tests_added']}.",
        f"Of {report['mutants']} mutants, {report['survived_before']} passed the tests before, "
        f"and {report['survived_after']} still do.",
    ]
    if count := report["possibly_equivalent"]:
        lines.append(f"For {count} the search found no input that fails them, so they may be right. --json lists them.")
    for reason, count in report["passed_over"].items():
        first = next(row["place"] for row in report["rows"] if row["passed_over"] == reason)
        lines.append(f"Passed over {count}: {reason} (first: {first}).")
    for line in (*lines, f"Wrote {report['out']}."):
        out.print(line, soft_wrap=True)
