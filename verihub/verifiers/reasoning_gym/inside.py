"""Runs in the sandbox, which imports it once and forks for each job. It imports nothing of verihub."""

import ast
import base64
import builtins
import contextlib
import json
import pickle
import random
import re
import sys
from typing import Any

import numpy
import reasoning_gym
from sympy.parsing import sympy_parser

_FUNCTIONS = "exp|log|ln|sqrt|cbrt|root|Abs|pi|Rational|a?(?:sin|cos|tan|cot|sec|csc)h?"
_ALGEBRA = re.compile(rf"(?:\b(?:{_FUNCTIONS}|[A-Za-z])\b|\d*\.\d+|\d+|[\s+*/^(),-])*+")


def main() -> None:
    job = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):
        random.seed(job["seed"])  # Some generators draw from the global streams.
        numpy.random.seed(job["seed"])
        dataset = reasoning_gym.create_dataset(job["dataset"], **{**job["config"], "size": 1, "seed": job["seed"]})
    print("ready", flush=True)
    with contextlib.redirect_stdout(sys.stderr):
        result = _score(dataset, job) if "answer" in job else _draw(dataset)
    print(json.dumps(result, default=str))


def _draw(dataset: Any) -> dict[str, Any]:
    entry = dataset[0]
    # JSON would turn tuples into lists, which some scorers then find unequal. Only the sandbox unpickles it.
    return {**entry, "packed": base64.b64encode(pickle.dumps(entry)).decode()}


def _score(dataset: Any, job: dict[str, Any]) -> dict[str, Any]:
    entry = pickle.loads(base64.b64decode(job["packed"]))
    if job["guarded"]:
        _keep_from_running(job["answer"])
    try:
        return {"score": float(dataset.score_answer(job["answer"], entry))}
    except Exception as error:
        return {"raised": f"{type(error).__name__}: {error}"[:200]}


def _keep_from_running(answer: str) -> None:
    """A reply that ran could print a verdict, or have sympy do the work. So it is read only as data or algebra."""
    stringify = sympy_parser.stringify_expr

    def only_algebra(text: str, *args: Any) -> Any:
        if text.strip() == answer and not _ALGEBRA.fullmatch(text):
            raise ValueError("the answer is not plain algebra")
        return stringify(text, *args)

    def only_data(text: Any, *args: Any) -> Any:
        return ast.literal_eval(answer) if str(text).strip() == answer else builtins.eval(text, *args)

    sympy_parser.stringify_expr = only_algebra
    for name, module in list(sys.modules.items()):
        if name.startswith("reasoning_gym."):
            vars(module)["eval"] = only_data
