"""Errors whose message is written for the user. The CLI prints them without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_ERROR_RATE = 0.25
"""The default share of verdicts that may be errors before a command fails."""


class VerihubError(Exception):
    """The base class of verihub's errors. The message explains the cause, and is written to be shown to a user.

    Example:
        >>> try:
        ...     verihub.load("nowhere")
        ... except verihub.VerihubError as error:
        ...     print(error)
        nowhere does not exist
    """


class InputError(VerihubError, ValueError):
    """A file, key or argument is wrong. The message names the cause and the fix.

    It is a `ValueError` too. The command line exits with 2 on it.

    Example:
        >>> try:
        ...     verihub.make("math/arithmetic-v0", split="tests")
        ... except verihub.InputError as error:
        ...     print(error)
        unknown split 'tests'. Did you mean 'test'?
    """

    key: tuple[object, ...] = ()
    """The setting at fault, as a tuple of keys from the outermost one in. It is empty if no setting is."""


class VerifierError(VerihubError):
    """A verifier could not give a verdict, through no fault of the reply.

    Raise it in a checker of your own when something that the checker needs is down. The reply then gets no reward,
    instead of a reward of 0.

    Example:
        >>> def check(task, reply):
        ...     raise verihub.VerifierError("the database is down")
        >>> [verdict] = verihub.score([{"answer": "2", "response": "2"}], check)
        >>> verdict.status, verdict.reward
        ('error', None)
    """


class ReplyFault(VerifierError):
    """A reply broke the interaction that was to answer it, so its episode counts as wrong."""


EXTRAS = {
    "train": ("torch", "transformers", "peft"),
    "vllm": ("vllm",),
    "deepspeed": ("deepspeed",),
    "ray": ("ray",),
    "docker": ("docker",),
    "e2b": ("e2b_code_interpreter",),
    "reasoning-gym": ("reasoning_gym",),
    "mcp": ("mcp",),
    "serve": ("fastapi", "uvicorn", "websockets"),
    "trl": ("trl", "datasets"),
    "tensorboard": ("tensorboard",),
    "wandb": ("wandb",),
}


@contextmanager
def under(*key: object) -> Iterator[None]:
    """Mark bad input inside the block as being under this key."""
    try:
        yield
    except InputError as error:
        error.key = (*key, *error.key)
        raise


def missing_packages(extra: str) -> list[str]:
    """List an extra's packages that are not installed. A plain folder of that name does not count as one."""
    return [name for name in EXTRAS[extra] if not getattr(importlib.util.find_spec(name), "origin", None)]


def has_extra(extra: str) -> bool:
    return not missing_packages(extra)


def require_extra(extra: str, purpose: str) -> None:
    """Fail with the install command unless an extra's packages are present. Imports none of them."""
    if missing := missing_packages(extra):
        raise InputError(
            f"{purpose} needs {', '.join(missing)}. In the verihub checkout, run: pip install '.[{extra}]'"
        )


def unknown_name(kind: str, name: str, known: Iterable[str], listed: int = 40) -> str:
    """Word the error for an unknown name. It suggests the nearest known name, or else lists the first `listed`."""
    choices = sorted(known)
    if nearest := [each for each in choices if each.lower() == name.lower()] or difflib.get_close_matches(
        name, choices, n=1, cutoff=0.7
    ):
        return f"unknown {kind} '{name}'. Did you mean '{nearest[0]}'?"
    listing = ", ".join(choices[:listed]) + (", ..." if len(choices) > listed else "")
    return f"unknown {kind} '{name}'." + (f" Choose from: {listing or '(none)'}." if listed else "")


def describe(error: BaseException) -> str:
    """Describe any exception in one line."""
    try:
        message = " ".join(str(error)[:2000].split())
    except Exception:  # Its `__str__` may be a user's too.
        message = ""
    return f"{type(error).__name__[:100]}: {message}"
