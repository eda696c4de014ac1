"""Tasks of reasoning-gym, drawn in its sandbox."""

import json
import random
from collections.abc import Mapping
from typing import Any

from verihub.core.aio import run_sync
from verihub.core.errors import InputError, VerifierError
from verihub.core.types import Task
from verihub.sandbox.base import SandboxError
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.reasoning_gym import bridge

_CPU_SECONDS = 120
_ATTEMPTS = 5
# Where a data set with many right answers keeps one of them.
_EXAMPLES = ("possible_answer", "example_correct_answer", "example_answer")


def reasoning_gym(
    rng: random.Random, dataset: str, config: Mapping[str, Any] | None = None, sandbox: Any = None
) -> Task:
    """`config` holds the data set's own settings, which set its difficulty."""
    settings = SandboxSettings.parse(sandbox or {}, "sandbox")
    for _ in range(_ATTEMPTS):  # Some generators give up on a few seeds.
        job = {"dataset": dataset, "config": dict(config or {}), "seed": rng.randrange(2**31)}
        try:
            entry = run_sync(bridge.call(settings, job, _CPU_SECONDS))
        except bridge.JobFailed as failure:
            cause = str(failure)
            continue
        except SandboxError:
            raise
        except VerifierError as error:
            raise InputError(f"{error}. Check tasks.dataset and tasks.config.") from None
        gold, facts = None if entry["answer"] is None else str(entry["answer"]), entry["metadata"]
        example = next((facts[name] for name in _EXAMPLES if facts.get(name)), None)
        answer = gold or (json.dumps(example) if isinstance(example, dict) else example)
        return Task(
            entry["question"].strip(), answer, {**job, "packed": entry["packed"], "gold": gold, "metadata": facts}
        )
    raise InputError(f"{cause}, on {_ATTEMPTS} seeds in a row")
