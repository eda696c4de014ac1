"""A pairwise judge's win rate, as it would be if both replies were equally long. docs/evaluation.md has the method."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from verihub.core.intervals import SHARE, Interval, Z, widened
from verihub.scoring import alpaca_eval

_FEWEST, _NEWTON_STEPS = 10, 50
_PREFERENCES = ("shown_first", "shown_second")
_GAMED_WEIGHT = 0.1
"""The weight of each of AlpacaEval's two gamed baselines, which share its weight of 0.2."""
_SLOPE_PENALTY = 0.01
"""The penalty per task that pulls the slope towards no effect of length, about as hard as AlpacaEval's rows do."""
_RIDGE = np.array([1e-3, 0.1, 0.1])


class Comparison(NamedTuple):
    """One reply against its task's answer."""

    reward: float | None
    """The reply's reward, or None if the reply is missing."""
    lead: int | None = None
    """How many characters longer the reply is than the answer. None if no pairwise judge saw it, as when cut off."""
    task: tuple[str, str] | None = None
    """The prompt and the answer."""


def comparison(episode: Mapping[str, Any]) -> Comparison:
    if not all(name in episode.get("parts", ()) for name in _PREFERENCES) or episode["answer"] is None:
        return Comparison(episode["reward"])
    ours, theirs = (episode[side].rpartition("</think>")[2].strip() for side in ("reply", "answer"))
    return Comparison(episode["reward"], len(ours) - len(theirs), (episode["prompt"].strip(), theirs))


def win_rates(tasks: Sequence[Sequence[Comparison]]) -> dict[str, dict[str, Any]]:
    """Returns `length_controlled` on AlpacaEval's own tasks, `length_adjusted` on others, and nothing with no judge."""
    judged = {reply.task for task in tasks for reply in task if reply.lead is not None}
    if sum(any(reply.lead is not None for reply in task) for task in tasks) < _FEWEST:
        return {}
    control = alpaca_eval.published_length_control() if len(tasks) == alpaca_eval.TASKS else None
    if control and judged <= control.difficulty.keys():
        return {"length_controlled": at_equal_length(tasks, control)}
    return {"length_adjusted": at_equal_length(tasks)}


def at_equal_length(
    tasks: Sequence[Sequence[Comparison]], control: alpaca_eval.LengthControl | None = None
) -> dict[str, Any]:
    """A logistic fit of the reward on tanh(lead / deviation) and difficulty, read at a lead of 0.

    A free slope would explain away the losses of a model that shortens the replies it expects to lose with.
    """
    rows = [
        (number, 1 / len(task), each.reward, each.lead, control.difficulty[each.task] if control and each.task else 0)
        for number, task in enumerate(tasks)
        for each in task
        if each.lead is not None
    ]
    numbers, weights, wins, leads, difficulty = np.array(rows, dtype=float).T
    features = np.stack([np.ones_like(leads), np.tanh(leads / (leads.std(ddof=1) or 1)), difficulty], axis=1)
    if control:
        gamed_leads, gamed_difficulty, gamed_wins = control.gamed.T
        gamed = np.stack([np.zeros_like(gamed_leads), np.tanh(gamed_leads), gamed_difficulty], axis=1)
        all_weights = np.r_[weights, np.full(len(gamed), _GAMED_WEIGHT)]
        fitted, covariance = _fit(np.r_[features, gamed], np.r_[wins, gamed_wins], all_weights, _RIDGE)
    else:
        fitted, covariance = _fit(features, wins, weights, _RIDGE + np.array([0, _SLOPE_PENALTY * weights.sum(), 0]))

    # The task is the interval's unit. Its pull on the fit and its difficulty are taken as shifts of the intercept.
    even = features * [1, 0, 1]
    chances = expit(even @ fitted)
    slopes = weights * chances * (1 - chances)
    by_fit = (wins - expit(features @ fitted)) * (features @ covariance @ (slopes @ even))
    pulls = np.bincount(numbers.astype(int), weights * (by_fit + chances - np.average(chances, weights=weights)))
    half_width = Z * np.linalg.norm(pulls) / slopes.sum()
    # A reply that lost unjudged is a loss at any length.
    score, low, high = (
        float(weights @ expit(even @ fitted + shift)) / len(tasks) for shift in (0, -half_width, half_width)
    )
    missing = sum(each.reward is None for task in tasks for each in task) / sum(map(len, tasks))
    by_task = [float(wins[numbers == number].mean()) for number in np.unique(numbers)]
    low, high = widened(Interval(low, high), score, by_task, SHARE)
    found = {"score": score, "interval": Interval(low, min(1.0, high + missing))}
    return found | {"range": Interval(score, score + missing)} if missing else found


def _fit(
    features: np.ndarray, wins: np.ndarray, weights: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, by Newton's method, and the inverse of the curvature there."""
    fitted = np.zeros(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = expit(features @ fitted)
        covariance = np.linalg.inv(features.T * (weights * chances * (1 - chances)) @ features + np.diag(ridge))
        fitted += np.clip(covariance @ (features.T @ (weights * (wins - chances)) - ridge * fitted), -1, 1)
    return fitted, covariance
