"""Seeded task generators. Each is a function of a `random.Random`, and of its options, that returns a task."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from verihub.core.errors import InputError, unknown_name
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.core.usercode import is_reference, load_function
from verihub.data.generated import GeneratedTasks
from verihub.envs.generators.arithmetic import arithmetic
from verihub.envs.generators.functions import functions
from verihub.envs.generators.reviews import reviews
from verihub.envs.generators.sequences import sequences

BUILT_IN: dict[str, Callable[..., Task]] = {
    generator.__name__: generator for generator in (arithmetic, functions, reviews, sequences)
}
DIFFICULTIES = range(1, 6)


class GeneratorSettings(Settings):
    """Any other key is passed to the generator."""

    model_config = ConfigDict(extra="allow")

    generator: str
    root: Path | None = None
    size: int = Field(100_000, ge=1, le=10**8)
    """Tasks in each split. Where a generator has fewer different ones, they repeat."""
    seed: int = 0


def generated_tasks(entry: Mapping[str, Any]) -> GeneratedTasks:
    settings = GeneratorSettings.parse(entry, "tasks")
    name, options = settings.generator, settings.model_extra or {}
    if is_reference(name):
        generator = load_function(name, settings.root)
    elif name in BUILT_IN:
        generator = BUILT_IN[name]
        difficulty = options.get("difficulty", 1)
        if type(difficulty) is not int or difficulty not in DIFFICULTIES:
            raise InputError(f"difficulty must be a whole number from 1 to {DIFFICULTIES[-1]}, not {difficulty!r}")
    else:
        raise InputError(f"{unknown_name('generator', name, BUILT_IN)} Name your own as module:function.")
    _check_options(name, generator, options)
    return GeneratedTasks(name, functools.partial(generator, **options), settings.size, settings.seed)


def _check_options(name: str, generator: Callable[..., Any], options: Mapping[str, Any]) -> None:
    signature = inspect.signature(generator)
    try:
        signature.bind("rng", **options)
    except TypeError as error:
        known = [*list(signature.parameters)[1:], "size", "seed"]
        unknown = [option for option in options if option not in known]
        cause = unknown_name("option", unknown[0], known) if unknown else str(error)
        raise InputError(f"the generator '{name}': {cause}") from None
