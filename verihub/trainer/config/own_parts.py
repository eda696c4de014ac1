"""A user's own advantage or loss, which a recipe names as `module:function`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from verihub.core.containment import call_user
from verihub.core.errors import InputError, VerihubError
from verihub.core.usercode import is_reference, load_function, reference_to, source_hash
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.config.recipe import Recipe

# The arguments that each must take, and the keywords that it may.
_ARGUMENTS = {
    "advantage": (("rewards",), ("lengths", "correct", "entropies")),
    "loss": (("logprobs", "old_logprobs", "advantages"), ("lengths",)),
}


def beside(reference: Any, folder: Path) -> Any:
    """Add the module's whole path to a reference, if the module is in `folder`.

    A saved recipe then finds the function from any working directory.
    """
    if callable(reference):
        name, root = reference_to(reference)
        return f"{root}/{name}" if root else name
    if not is_reference(reference):
        return reference
    module, _, function = reference.rpartition(":")
    path = folder / f"{module.removesuffix('.py')}.py"
    return f"{path.resolve()}:{function}" if path.is_file() else reference


@functools.cache
def load_own(reference: str) -> Callable[..., Any]:
    module, _, function = reference.rpartition(":")
    name = f"{Path(module).name.removesuffix('.py')}:{function}"
    return load_function(name, Path(module).parent if "/" in module else None)


def takes(reference: str, keyword: str) -> bool:
    return keyword in inspect.signature(load_own(reference)).parameters


def call_own(reference: str, *arguments: Any, **optional: Any) -> Any:
    function = load_own(reference)
    wanted = inspect.signature(function).parameters
    call = functools.partial(function, *arguments, **{name: each for name, each in optional.items() if name in wanted})
    return call_user(f"'{reference}'", call, error_type=VerihubError)


def own_hashes(recipe: Recipe) -> dict[str, str]:
    """A hash of the source of each part that is the user's, in any stage."""
    hashes = _checked_hashes(recipe.algorithm)
    for number, stage in enumerate(recipe.stages):
        own = _checked_hashes(stage.algorithm) if stage.algorithm else {}
        hashes |= {f"stages.{number}.{part}": found for part, found in own.items()}
    return hashes


def _checked_hashes(algorithm: Algorithm) -> dict[str, str]:
    hashes = {}
    for part, (required, optional) in _ARGUMENTS.items():
        if is_reference(reference := getattr(algorithm, part)):
            signature = inspect.signature(function := load_own(reference))
            try:
                signature.bind(*required, **{name: None for name in optional if name in signature.parameters})
            except TypeError as error:
                raise InputError(
                    f"algorithm.{part}: '{reference}' must take ({', '.join(required)}): {error}"
                ) from None
            hashes[part] = source_hash(function)
    return hashes
