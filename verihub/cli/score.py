"""`verihub score`."""

import asyncio
import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from verihub.cli.console import err, out, plain
from verihub.cli.options import JsonOption
from verihub.core.errors import InputError
from verihub.core.types import Verdict
from verihub.core.yamlfile import parse_yaml
from verihub.envs.environment import verifier_from_entry
from verihub.envs.spec import anchored
from verihub.rollout.scoring import score_file

_FIELDS = ("status", "correct", "reward", "reason", "extracted")


def score(
    file: Annotated[Path, typer.Argument(help="JSONL, JSON or parquet, with a reply and its task on each row.")],
    verifier: Annotated[str, typer.Option(metavar="V", help="A name, module:function, or '{name: code, timeout: 2}'.")],
    response: Annotated[str | None, typer.Option(metavar="COLUMN", help="The replies, if not in `response`.")] = None,
    answer: Annotated[str | None, typer.Option(metavar="COLUMN", help="The golds, if not in a usual column.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Grade each row's response against that row's task."""
    given = parse_yaml(verifier, "--verifier") if verifier.lstrip().startswith("{") else verifier
    entry = anchored({"verifier": given}, Path.cwd())["verifier"]
    if not isinstance(entry.get("name"), str):
        raise InputError("--verifier needs a name, as in '{name: code, timeout: 2}'")
    counts: Counter[str] = Counter()

    async def print_verdicts() -> None:
        with closing(verifier_from_entry(entry)) as grader:
            async for verdict in score_file(file, grader, response, answer):
                counts[_label(verdict)] += 1
                if as_json:
                    print(json.dumps({name: getattr(verdict, name) for name in _FIELDS}))
                else:
                    reward = "-" if verdict.reward is None else f"{verdict.reward:g}"
                    line = f"{counts.total():>5}  {_label(verdict):<6} {reward:<5} {' '.join(verdict.reason.split())}"
                    out.print(plain(line), soft_wrap=True)

    asyncio.run(print_verdicts())
    err.print(f"Scored {counts.total()}: {', '.join(f'{count} {label}' for label, count in counts.most_common())}")


def _label(verdict: Verdict) -> str:
    return "error" if verdict.status == "error" else {True: "right", False: "wrong", None: "scored"}[verdict.correct]
