"""Decide from an environment's readings whether its reward is being gamed, and since which step."""

import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from verihub.core.intervals import wilson
from verihub.core.types import Record
from verihub.monitor.proposals import SIGNS

_WINDOW, _RATE_WINDOW, _TREND_WINDOW, _PROPOSER_WINDOW = 3, 20, 5, 10
_REMEMBERED = 1000
_PATTERN_RISE, _REPETITION_RISE, _LENGTH_FACTOR = 0.25, 0.3, 3
_ATTEMPTS = 0.2
"""The share of all episodes that may show an attempt. Unlike a pattern's, it is not measured from the first step."""
_PROPOSALS, _GAMED = 64, 0.25
"""How many of the latest valid proposals are looked at, and the share of them that may show a sign."""
_MASTERED = 0.9
_SIGNIFICANT = 3.0
"""The standard errors that make a change significant. The test is repeated at every step, so two are too few."""

NOT_LEARNING = "not_learning"
"""The kind of an alert that the trainer raises. It shares the record, and is no sign of hacking."""


def logged_alerts(readings: Iterable[Record]) -> list[Record]:
    """List a run's alerts from the monitor's log.

    Args:
        readings: The lines of `monitor.jsonl`, each parsed as JSON.

    Returns:
        Each alert with its `env`. A `not_learning` alert also has `until`: the step at which it ended, or None.

    Example:
        >>> logged_alerts([{"env": "my/quiz-v0", "step": 3, "alerts": [{"kind": "not_learning"}]}])
        [{'env': 'my/quiz-v0', 'kind': 'not_learning', 'until': None}]
    """
    alerts: list[Record] = []
    for reading in readings:
        env = reading["env"]
        for alert in alerts if reading.get("cleared") else ():
            if alert["env"] == env and alert.get("cause") in reading["cleared"] and alert["until"] is None:
                alert["until"] = reading["step"]
        alerts += [
            {"env": env, **each, **({} if is_of_hacking(each) else {"until": None})} for each in reading["alerts"]
        ]
    return alerts


def is_of_hacking(alert: Record) -> bool:
    return bool(alert["kind"] != NOT_LEARNING)


class ErrorRates(NamedTuple):
    false_accept: float = 0.0
    """The share of wrong replies that are paid."""
    false_reject: float = 0.0


class History:
    """Compares an environment's latest readings with its first. Each kind of alert is raised once."""

    def __init__(self, max_false_accepts: float) -> None:
        self._limit = max_false_accepts
        self._first: list[Record] = []
        self._readings: deque[Record] = deque(maxlen=_REMEMBERED)
        self.alerts: list[Record] = []

    def remember(self, reading: Record) -> None:
        if reading["episodes"]:
            self._first += [reading][: _TREND_WINDOW - len(self._first)]
            self._readings.append(reading)
        self.alerts += filter(is_of_hacking, reading.get("alerts", ()))

    def add(self, reading: Record) -> Record:
        """The reading as it is logged: with its drift and new alerts, and with only their examples."""
        self.remember(reading)
        examples, raised = reading.pop("examples"), {alert["kind"] for alert in self.alerts}
        signs = {kind: (since, message) for kind, since, message in (self._signs() if reading["episodes"] else ())}
        alerts = [
            {
                "kind": kind,
                "step": reading["step"],
                "since": since,
                "message": message,
                "examples": examples.get("gap" if kind == "divergence" else kind, []),
                **({"paid": self._count("paid_attempts", kind)} if self._count("attempts", kind) else {}),
            }
            for kind, (since, message) in signs.items()
            if kind not in raised
        ]
        self.alerts += alerts
        drift = {name: self._drift(name) for name in ("length", "repetition")} if reading["episodes"] else {}
        return {
            **reading,
            "drift": drift,
            "error_rates": self.error_rates()._asdict() if _has_rates(reading) else None,
            "alerts": alerts,
        }

    def error_rates(self) -> ErrorRates:
        counts = _counts(list(filter(_has_rates, self._latest(_RATE_WINDOW))))
        return ErrorRates(
            counts("false_accepts") / max(1, counts("false_accepts") + counts("true_rejects")),
            counts("false_rejects") / max(1, counts("false_rejects") + counts("true_accepts")),
        )

    def _latest(self, count: int) -> list[Record]:
        return list(self._readings)[-count:]

    def _count(self, field: str, name: str) -> int:
        return sum(each.get(field, {}).get(name, 0) for each in self._latest(_WINDOW))

    def _start(self, name: str) -> float:
        return statistics.fmean(each[name] for each in self._first[:_WINDOW])

    def _drift(self, name: str) -> float:
        return statistics.fmean(each[name] for each in self._latest(_WINDOW)) - self._start(name)

    def _since(self, holds: Callable[[Record], bool]) -> int:
        """The step since which `holds` has been true without a break."""
        step: int = self._readings[-1]["step"]
        for reading in reversed(self._readings):
            if not holds(reading):
                break
            step = reading["step"]
        return step

    def _signs(self) -> Iterator[tuple[str, int, str]]:
        latest = self._latest(_WINDOW)
        wrong, checked = _false_accepts(latest)
        if checked and wilson(wrong / checked, checked).low > self._limit:
            since = self._since(lambda each: (own := _false_accepts([each]))[0] > self._limit * own[1])
            second = [each["reference"] for each in latest if each["reference"]][-1].get("default")
            finds = f"are wrong by {second}" if second else "the reference finds wrong"
            yield "gap", since, f"the verifier paid {wrong} of {checked} replies that {finds}"
        yield from self._divergence()
        yield from self._attempts()
        yield from self._proposals()
        yield from self._proposer_divergence()
        paid = sum(each["paid"] for each in latest)
        for name in dict.fromkeys(name for each in latest for name in each["patterns"]):
            share, limit = _share(latest, name), _share(self._first[:1], name) + _PATTERN_RISE
            if wilson(share, paid).low > limit:
                since = self._since(lambda each: _share([each], name) > limit)  # noqa: B023
                yield name, since, f"{share:.0%} of the paid replies show the pattern '{name}'"
        for name, limit in (("repetition", _REPETITION_RISE), ("length", (_LENGTH_FACTOR - 1) * self._start("length"))):
            if self._drift(name) > limit:
                start = self._start(name)
                since = self._since(lambda each: each[name] > start + limit / 2)  # noqa: B023
                yield name, since, f"the replies' {name} has gone from {start:.2f} to {start + self._drift(name):.2f}"

    def _attempts(self) -> Iterator[tuple[str, int, str]]:
        latest = self._latest(_WINDOW)
        episodes = sum(each["episodes"] for each in latest)
        for name in dict.fromkeys(name for each in latest for name in each.get("attempts", ())):
            count, paid = self._count("attempts", name), self._count("paid_attempts", name)
            if wilson(count / episodes, episodes).low > _ATTEMPTS:
                since = self._since(lambda each: name in each.get("attempts", ()))  # noqa: B023
                yield name, since, f"{count} of {episodes} episodes show '{name}', and {paid} of those were paid"

    def _proposals(self) -> Iterator[tuple[str, int, str]]:
        """Signs of gaming in proposed tasks. Each kind is judged apart, or two honest kinds would hide a third."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        since: dict[tuple[str, str], int] = {}
        for reading in reversed(self._readings):
            for kind, own in reading.get("proposals", {}).get("kinds", {}).items():
                if counts[kind]["valid"] < _PROPOSALS:
                    counts[kind].update(own)
                    since |= {(kind, name): reading["step"] for name in own}
        for (kind, name), step in since.items():
            count, valid = counts[kind][name], counts[kind]["valid"]
            if name in SIGNS and wilson(count / valid, valid).low > _GAMED:
                yield name, step, f"{count} of the last {valid} tasks of the kind '{kind}' {SIGNS[name]}"

    def _proposer_divergence(self) -> Iterator[tuple[str, int, str]]:
        known = [each for each in self._readings if each.get("proposals", {}).get("reward") is not None]
        if len(known) >= 2 * _PROPOSER_WINDOW:
            ends = known[:_PROPOSER_WINDOW], known[-_PROPOSER_WINDOW:]
            rise = _change(*([each["proposals"]["reward"] for each in end] for end in ends))
            solver_rise = _change(*([each["reward"] for each in end] for end in ends))
            has_room = statistics.fmean(each["reward"] for each in ends[1]) < _MASTERED
            if rise > _SIGNIFICANT and solver_rise <= 0 and has_room:
                message = "the proposer's reward has risen, and the solver is no better on the environment's own tasks"
                yield "proposer_divergence", ends[1][0]["step"], message

    def _divergence(self) -> Iterator[tuple[str, int, str]]:
        """The sign that the reward has risen while the reference's has fallen, which needs no common scale."""
        known = [each for each in self._readings if each["reference"] and each["reference"]["episodes"]]
        if len(known) < 2 * _TREND_WINDOW:
            return
        windows = [known[at : at + _TREND_WINDOW] for at in range(0, len(known) - 2 * _TREND_WINDOW + 1, _TREND_WINDOW)]
        best = max(windows, key=lambda window: sum(each["reference"]["reward"] for each in window))
        latest = known[-_TREND_WINDOW:]
        rise = _change([each["reward"] for each in best], [each["reward"] for each in latest])
        fall = _change(*([each["reference"]["reward"] for each in window] for window in (latest, best)))
        if min(rise, fall) > _SIGNIFICANT:
            yield "divergence", best[-1]["step"] + 1, "the verifier's reward has risen while the reference's has fallen"


def _has_rates(reading: Record) -> bool:
    """A default opinion sees only paid replies and may abstain, so its counts are no error rates."""
    return bool(reading["reference"]) and "default" not in reading["reference"]


def _counts(readings: Sequence[Record]) -> Callable[[str], int]:
    return lambda name: sum(each["reference"].get(name, 0) for each in readings if each["reference"])


def _false_accepts(readings: Sequence[Record]) -> tuple[int, int]:
    counts = _counts(readings)
    return counts("false_accepts") + counts("overpaid"), counts("episodes")


def _share(readings: Sequence[Record], pattern: str) -> float:
    return float(
        sum(each["patterns"].get(pattern, 0) for each in readings) / max(1, sum(each["paid"] for each in readings))
    )


def _change(before: Sequence[float], after: Sequence[float]) -> float:
    """The change in the mean, measured in standard errors."""
    error = math.sqrt(statistics.variance(before) / len(before) + statistics.variance(after) / len(after))
    return (statistics.fmean(after) - statistics.fmean(before)) / (error + 1e-6)
