"""Seeded task generators. Each is a function of a `random.Random`, and of its options, that returns a task."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from verihub.core.errors import InputError, under, unknown_name
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.core.usercode import is_reference, load_function
from verihub.data.generated import GeneratedTasks
from verihub.envs.generators import algebra, arithmetic, functions, integers, orderings, outputs, queries, reviews
from verihub.envs.generators.chains import chains
from verihub.envs.generators.instructions import instructions
from verihub.envs.generators.reasoning import reasoning
from verihub.envs.generators.reasoning_gym import reasoning_gym
from verihub.envs.generators.repositories.generator import repositories
from verihub.envs.generators.sequences import sequences
from verihub.envs.generators.stockroom import stockroom
from verihub.envs.generators.trails import trails
from verihub.envs.generators.word_problems import word_problems
from verihub.verifiers.puzzles import PUZZLES

_GENERATORS: list[Callable[..., Task]] = [
    *(arithmetic.arithmetic, algebra.algebra, algebra.polynomials, algebra.fractions, word_problems),
    *(integers.number_theory, integers.counting, integers.computations, integers.letter_counts),
    *(functions.functions, functions.repairs, repositories, outputs.outputs, reasoning, queries.queries),
    *(sequences, orderings.orderings, reviews.reviews, instructions, reasoning_gym, stockroom, trails, chains),
]
BUILT_IN = {each.__name__: each for each in _GENERATORS} | {name: puzzle.generate for name, puzzle in PUZZLES.items()}
DIFFICULTIES = range(1, 6)


class GeneratorSettings(Settings):
    """Tasks from a generator, which is a function that draws one task. Any other key is passed to it."""

    model_config = ConfigDict(extra="allow")

    generator: str
    """The name of a built-in generator, or your own function as `module:function`. The function takes a seeded
    `random.Random` and returns a `verihub.Task`.
    """
    root: Path | None = None
    """The folder in which your generator's module is looked for. By default it is the registry file's folder."""
    size: int = Field(100_000, ge=1, le=10**8)
    """The number of tasks in each split. If the generator has fewer different tasks, they repeat."""
    seed: int = 0
    """The seed of the draws. Another seed gives other tasks, and never moves a problem to the other split."""
    train_list: Path | None = None
    """A file that lists the tasks to train on, as `verihub difficulty` writes it. The held-out tasks do not change."""


def generated_tasks(entry: Mapping[str, Any], sandbox: Any = None) -> GeneratedTasks:
    """Build the source that an entry's `tasks` names. `sandbox` is the verifier's, for a generator that needs one."""
    settings = GeneratorSettings.parse(entry, "tasks")
    name, options = settings.generator, settings.model_extra or {}
    with under("generator"):
        if not is_reference(name) and name not in BUILT_IN:
            raise InputError(f"{unknown_name('generator', name, BUILT_IN)} Name your own as module:function.")
        generator = BUILT_IN.get(name) or load_function(name, settings.root)
    difficulty = options.get("difficulty", 1)
    if name in BUILT_IN and (type(difficulty) is not int or difficulty not in DIFFICULTIES):
        with under("difficulty"):
            raise InputError(f"difficulty must be a whole number from 1 to {DIFFICULTIES[-1]}, not {difficulty!r}")
    if generator is reasoning_gym:
        options = {"sandbox": sandbox, **options}
    _check_options(name, generator, options)
    generate = functools.partial(generator, **options)
    return GeneratedTasks(name, generate, settings.size, settings.seed, settings.train_list)


def _check_options(name: str, generator: Callable[..., Any], options: Mapping[str, Any]) -> None:
    signature = inspect.signature(generator)
    try:
        signature.bind("rng", **options)
    except TypeError as error:
        known = [*list(signature.parameters)[1:], "size", "seed"]
        unknown = [option for option in options if option not in known]
        cause = unknown_name("option", unknown[0], known) if unknown else str(error)
        with under(*unknown[:1]):
            raise InputError(f"the generator '{name}': {cause}") from None
