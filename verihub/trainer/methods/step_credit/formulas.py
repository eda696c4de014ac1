"""From the scores of steps to each token's advantage, and to the replies that are kept."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

_EPSILON = 1e-6


def token_penalties(scores: Sequence[float], of_tokens: Sequence[int], threshold: float) -> np.ndarray:
    """Each is min(its step's score - threshold, 0), so no step can add to a reply's reward.

    That is Clip. Delta pays a step its clipped score less the next step's, and from any step on those sum to this.
    """
    # A token of no step has the index -1, and so the last entry.
    return np.asarray(np.minimum(np.array([*scores, threshold]) - threshold, 0.0)[list(of_tokens)])


def normalised(rewards: Sequence[np.ndarray], *, standardise: bool) -> list[np.ndarray]:
    """Centre the rewards, or standardise them, over all the tokens of a group's replies."""
    pooled = np.concatenate(rewards)
    if pooled.min() == pooled.max():
        return [np.zeros_like(own) for own in rewards]
    mean, scale = pooled.mean(), pooled.std(ddof=1) + _EPSILON if standardise else 1.0
    return [(own - mean) / scale for own in rewards]


def consistent(right: Sequence[bool], scores: Sequence[Sequence[float] | None], count: int) -> list[int]:
    """PROF: the places of `count` replies, as nearly half of them right as can be.

    The right ones with the highest mean score stay, and the wrong ones with the lowest. A reply without scores stands
    at the mean of the others of its kind, and one without steps at 0.
    """
    means = {at: fmean(own or [0.0]) for at, own in enumerate(scores) if own is not None}

    def best_first(kind: bool) -> list[int]:
        places = [at for at, each in enumerate(right) if each == kind]
        usual = fmean([means[at] for at in places if at in means] or [0.0])
        return sorted(places, key=lambda at: means.get(at, usual), reverse=kind)

    rights, wrongs = best_first(True), best_first(False)
    kept = min(len(rights), max((count + 1) // 2, count - len(wrongs)))
    return sorted(rights[:kept] + wrongs[: count - kept])
