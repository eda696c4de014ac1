"""Errors whose message is written for the user. The CLI prints them without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class VerihubError(Exception):
    """Something failed for a reason that the message explains."""


class InputError(VerihubError, ValueError):
    """A file, key or argument is wrong. The message names the cause and the fix."""


class VerifierError(VerihubError):
    """A verifier could not give a verdict, through no fault of the reply."""


EXTRAS = {
    "train": ("torch", "transformers", "peft"),
    "vllm": ("vllm",),
    "deepspeed": ("deepspeed",),
    "ray": ("ray",),
    "docker": ("docker",),
    "e2b": ("e2b_code_interpreter",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Fail with the install command unless an extra's packages are present. Imports none of them."""
    missing = [name for name in EXTRAS[extra] if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f"{purpose} needs {', '.join(missing)}. In the verihub checkout, run: pip install '.[{extra}]'"
        )


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the nearest one that is."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.7)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices) or '(none)'}."
    return f"unknown {kind} '{name}'. {hint}"


def describe(error: BaseException) -> str:
    """A foreign exception as one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
