"""95% intervals for means. Each value is one task's mean, so replies to a task are not counted twice.

Every interval of a score or a change comes from `around`. docs/evaluation.md describes it.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

LEVEL = 0.975
Z = statistics.NormalDist().inv_cdf(LEVEL)


class Interval(NamedTuple):
    low: float
    high: float

    def clipped(self, bounds: "Interval") -> "Interval":
        return Interval(*(min(max(end, bounds.low), bounds.high) for end in self))

    @property
    def of_differences(self) -> "Interval":
        """The bounds of a difference between two values that are within these."""
        return Interval(self.low - self.high, self.high - self.low)


SHARE, ANY = Interval(0.0, 1.0), Interval(-math.inf, math.inf)


def bounds_of(values: Iterable[float]) -> Interval:
    """Guess the possible range: 0 to 1 if all values lie there, and else any number with a sign that was seen."""
    seen = [0.0, *values]
    low, high = min(seen), max(seen)
    return SHARE if low >= 0 and high <= 1 else Interval(-math.inf if low < 0 else 0.0, math.inf if high > 0 else 0.0)


def wilson(share: float, n: float, z: float = Z) -> Interval:
    centre = share + z**2 / (2 * n)
    half_width = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
    scale = 1 + z**2 / n
    return Interval((centre - half_width) / scale, (centre + half_width) / scale).clipped(SHARE)


def around(mean: float, half_width: float, values: Sequence[float], bounds: Interval, level: float = LEVEL) -> Interval:
    """Build an interval from a t interval's half width. A share gets Wilson's shape, which leans from the ends."""
    z = statistics.NormalDist().inv_cdf(level)
    if bounds == SHARE and 0 < mean < 1 and half_width > 1e-9:
        found = wilson(mean, z**2 * mean * (1 - mean) / half_width**2, z)
    else:
        found = Interval(mean - half_width, mean + half_width)
    return widened(found, mean, values, bounds, z)


def widened(found: Interval, mean: float, values: Sequence[float], bounds: Interval, z: float = Z) -> Interval:
    """Equal values hide their spread: a share z² / (n + z²) of all tasks could lie at a bound, and none be drawn.

    Each end allows for that, in full if all the values are equal, and not at all if no two are.
    """
    unseen, (below, above) = z**2 / (len(values) + z**2), hidden_by_ties(mean, values, bounds)
    return Interval(min(found.low, mean - unseen * below), max(found.high, mean + unseen * above)).clipped(bounds)


def hidden_by_ties(mean: float, values: Sequence[float], bounds: Interval) -> tuple[float, float]:
    """The distances down and up to the bounds, each times the share of the values that are equal."""
    commonest = max(Counter(round(value, 9) for value in values).values())
    equal = (commonest - 1) / (len(values) - 1) if len(values) > 1 else 1.0
    open_end = round(max(values) - min(values), 9) or max(abs(mean), 1.0)
    below, above = (abs(end - mean) if math.isfinite(end) else open_end for end in bounds)
    return equal * below, equal * above


def score_interval(values: Sequence[float], bounds: Interval | None = None) -> Interval | None:
    """Return the interval of a mean, which is Wilson's for 0s and 1s. A single value has one only if it is a share."""
    bounds = bounds or bounds_of(values)
    if len(values) < 2:
        return wilson(values[0], 1) if values and bounds == SHARE else None
    from scipy.special import stdtrit  # Here, since it would slow the start of every command.

    mean, n = statistics.fmean(values), len(values)
    half_width = float(stdtrit(n - 1, LEVEL)) * statistics.stdev(values) / math.sqrt(n)
    if bounds == SHARE:  # No share varies more than a coin does.
        half_width = min(half_width, Z * math.sqrt(max(0.0, mean * (1 - mean)) / n))
    return around(mean, half_width, values, bounds)


def pooled_interval(counts: Sequence[tuple[int, int]]) -> Interval:
    """For a share of all replies, from each task's count and its replies. Tasks may differ in how many they have.

    The spread between tasks decides how many independent replies they are worth: from one a task, up to all.
    """
    total, tasks = sum(size for _, size in counts), len(counts)
    share = sum(count for count, _ in counts) / total
    fewest = total**2 / sum(size**2 for _, size in counts)
    if tasks < 2 or share in (0, 1):
        return wilson(share, fewest)
    from scipy.special import stdtrit

    variance = sum((count - share * size) ** 2 for count, size in counts) / total**2 * tasks / (tasks - 1)
    variance *= (float(stdtrit(tasks - 1, LEVEL)) / Z) ** 2
    worth = min(total, max(fewest, share * (1 - share) / variance)) if variance else total
    return widened(wilson(share, worth), share, [count / size for count, size in counts], SHARE)
