"""`verihub overlap`."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import typer

from verihub.cli.console import err, out
from verihub.cli.options import JsonOption, RegistryOption, file_options
from verihub.core.types import Record

_SHOWN, _WIDTH = 5, 200


def overlap(
    train: Annotated[
        str, typer.Argument(help="The training data: a task file, a folder of them, or an id for its training tasks.")
    ],
    held_out: Annotated[
        str,
        typer.Argument(
            metavar="EVAL", help="The benchmark: a task file, a folder of them, or an id for its held-out tasks."
        ),
    ],
    cleaned: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="Write a copy of TRAIN without the rows that were found to this new file."
        ),
    ] = None,
    prompt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="The column that holds the questions, in each file that has it. You can repeat it."
        ),
    ] = None,
    train_settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A key that says how to read TRAIN, such as sheet=Quiz. You can repeat it.",
        ),
    ] = None,
    eval_settings: Annotated[
        list[str] | None,
        typer.Option("--eval-set", metavar="KEY=VALUE", help="A key that says how to read EVAL. You can repeat it."),
    ] = None,
    generated: Annotated[
        int, typer.Option(metavar="N", help="The largest number of tasks to take from a generator.")
    ] = 100_000,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find a benchmark's tasks in training data.

    A task is found even if its case, its spacing or the words around it have changed, or it was lightly edited.

    \b
    Example:
      verihub overlap train.parquet math/gsm8k-v0 --out clean.parquet
    """
    from verihub.api import overlapping

    found = overlapping.overlap(
        train,
        held_out,
        out=cleaned,
        prompt=prompt or (),
        train_options=file_options(None, None, None, train_settings),
        eval_options=file_options(None, None, None, eval_settings),
        generated=generated,
        registry=registry,
        progress=err.is_terminal,
    )
    summary = found.summary
    if as_json:  # One pair at a time, since there may be millions.
        print(f'{json.dumps(summary)[:-1]}, "pairs": [', end="")
        for number, pair in enumerate(found.pairs()):
            print(", " * bool(number), json.dumps(pair), sep="", end="")
        print("]}")
        return
    out.print(
        f"{summary['matches']:,} of {summary['eval_tasks']:,} tasks of {held_out} are in {train}, "
        f"in {summary['train_matches']:,} of its {summary['train_tasks']:,} tasks.",
        soft_wrap=True,
    )
    pairs = found.pairs()
    for pair in itertools.islice(pairs, _SHOWN):
        out.print(f"\nsimilarity {pair['similarity']:.2f}")
        for side in ("train", "eval"):
            text = " ".join(pair[side]["text"].split())
            shown = text if len(text) <= _WIDTH else f"{text[: _WIDTH // 2]} ... {text[-_WIDTH // 2 :]}"
            out.print(f"  {side:<5} {_place(pair[side])}: {shown}", soft_wrap=True)
    if next(pairs, None):
        out.print(f"\nThese are the first {_SHOWN} pairs. --json lists them all.")
    if cleaned:
        out.print(f"Wrote {cleaned}, without those {summary['train_matches']:,} rows.", soft_wrap=True)
    elif found.matches:
        out.print("--out FILE writes the training data without these rows.")


def _place(task: Record) -> str:
    where = f"task {task['index']}" if task["row"] is None else f"row {task['row']}"
    named = "" if task["id"] is None else f" (id {task['id']})"
    return " ".join(filter(None, [task.get("env"), task.get("file"), where + named]))
