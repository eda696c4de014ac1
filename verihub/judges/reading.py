"""Read a verdict from a model's response. Nothing is guessed: what is not clearly one verdict is unreadable."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from verihub.engines.server.client import UnreadableResponse, completion
from verihub.judges.verdict_text import find_numbers, find_ruling

_MIN_LABEL_MASS = 0.5


def label_of(token: str, labels: Sequence[str]) -> str | None:
    return next((label for label in labels if label.casefold() == token.strip().casefold()), None)


def verdict_schema(labels: Sequence[str], key: str) -> dict[str, Any]:
    """The reason comes first, so that the verdict can follow from it. With no labels, the verdict lists numbers."""
    verdict = {"type": "string", "enum": list(labels)} if labels else {"type": "array", "items": {"type": "integer"}}
    fields = {"reason": {"type": "string"}, key: verdict}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}


def _whole_text(body: Any) -> str:
    if (said := completion(body)).cut_off:
        raise UnreadableResponse("a verdict that is cut off. Raise the judge's max_tokens")
    return said.text


def read_list(body: Any, key: str, highest: int, excerpt: Callable[[str], str]) -> dict[str, Any]:
    numbers = find_numbers(text := _whole_text(body), key)
    if numbers is None or not all(1 <= number <= highest for number in numbers):
        raise UnreadableResponse(f"no list of numbers from 1 to {highest} ({excerpt(text) or 'an empty text'})")
    return {"listed": numbers}


def read_structured(
    body: Any, labels: Sequence[str], key: str, prompt: str, excerpt: Callable[[str], str]
) -> dict[str, Any]:
    ruling = find_ruling(text := _whole_text(body), key, prompt)
    if ruling is None or (label := label_of(ruling.label, labels)) is None:
        raise UnreadableResponse(f"no readable verdict of its own ({excerpt(text) or 'an empty text'})")
    return {"probabilities": {each: float(each == label) for each in labels}, "reason": excerpt(ruling.reason)}


def read_probabilities(body: Any, labels: Sequence[str], excerpt: Callable[[str], str]) -> dict[str, Any]:
    tokens = (body["choices"][0].get("logprobs") or {}).get("content")
    if not tokens:
        raise UnreadableResponse("no token probabilities. Use `read: structured`")
    mass = dict.fromkeys(labels, 0.0)
    for candidate in tokens[0]["top_logprobs"]:
        if label := label_of(candidate["token"], labels):
            mass[label] += math.exp(candidate["logprob"])
    if not _MIN_LABEL_MASS <= (total := sum(mass.values())) < math.inf:
        began = excerpt(tokens[0]["token"])
        raise UnreadableResponse(
            f"'{began}', and gave a verdict a probability of only {total:.2f}. Use `read: structured`"
        )
    return {"probabilities": {label: share / total for label, share in mass.items()}, "reason": ""}


def log_odds(logits: Sequence[float], label: int) -> float:
    """Returns a model's only output as it is, or else the log-odds of the label against all the other outputs."""
    others = [logit for index, logit in enumerate(logits) if index != label]
    return float(logits[label] - (np.logaddexp.reduce(others) if others else 0))
