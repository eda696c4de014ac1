"""PACS: the cross-entropy of each reply's verdict, on its score less the mean of the others' in its group.

A score is the sum of a reply's log-ratios, so it is 0 until the weights move. The loss's slope at 0 is the advantage
`balanced`, and the learner adds how the slope has changed since.
"""

from collections.abc import Sequence

import numpy as np


def _less_the_others(values: np.ndarray) -> np.ndarray:
    """This map is symmetric, so it also carries a gradient back through itself."""
    return np.asarray((values - values.mean()) * len(values) / max(len(values) - 1, 1))


def cross_entropy(scores: Sequence[float], verdicts: Sequence[bool]) -> tuple[float, np.ndarray]:
    """One group's summed loss, and its slope for each score. Right and wrong replies weigh the same in total."""
    labels, logits = np.array(verdicts, dtype=float), _less_the_others(np.array(scores, dtype=float))
    weights = len(labels) / len(set(verdicts)) / np.where(verdicts, labels.sum(), len(labels) - labels.sum())
    losses, predicted = np.logaddexp(0, logits) - labels * logits, (1 + np.tanh(logits / 2)) / 2
    return float(weights @ losses), _less_the_others(weights * (predicted - labels))


def balanced_advantages(verdicts: Sequence[bool]) -> list[float]:
    return [float(0.0 - slope) for slope in cross_entropy([0.0] * len(verdicts), verdicts)[1]]
