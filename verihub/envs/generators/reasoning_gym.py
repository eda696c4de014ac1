"""Tasks of reasoning-gym, drawn in its sandbox."""

import json
import random
from collections.abc import Mapping
from typing import Any

from verihub.core.aio import run_sync
from verihub.core.errors import InputError, VerifierError
from verihub.core.types import Task
from verihub.envs.generators.reasoning_gym_screens import SETTINGS, flaw_of, mended
from verihub.sandbox.base import SandboxError
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.reasoning_gym import bridge

_CPU_SECONDS = 120
_ATTEMPTS = 5
_DRAWS = 400
# Where a data set with many right answers keeps one of them.
_EXAMPLES = ("possible_answer", "example_correct_answer", "example_answer")


def reasoning_gym(
    rng: random.Random,
    dataset: str,
    config: Mapping[str, Any] | None = None,
    repair: bool = False,
    sandbox: Any = None,
) -> Task:
    """Generate a task of one of reasoning-gym's data sets.

    Args:
        dataset: The name of the data set in reasoning-gym, such as `syllogism`.
        config: The data set's own settings, such as `{max_value: 50}`. They set its difficulty.
        repair: Correct wrong golds, and draw again when a task is flawed. The built-in entries set it where it matters.
        sandbox: Where reasoning-gym's code runs. By default it is the verifier's sandbox.
    """
    settings = SandboxSettings.parse(sandbox or {}, "sandbox")
    if not repair:
        return _drawn(rng, dataset, dict(config or {}), settings)
    for _ in range(_DRAWS):
        task = _drawn(rng, dataset, {**SETTINGS.get(dataset, {}), **(config or {})}, settings)
        if not (flaw := flaw_of(task)):
            return mended(task)
    raise InputError(f"{_DRAWS} tasks of {dataset} in a row were left out, the last since {flaw}. Change tasks.config.")


def _drawn(rng: random.Random, dataset: str, config: dict[str, Any], settings: SandboxSettings) -> Task:
    for _ in range(_ATTEMPTS):  # Some generators give up on a few seeds.
        job = {"dataset": dataset, "config": config, "seed": rng.randrange(2**31)}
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
