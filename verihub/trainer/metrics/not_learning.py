"""Notice an environment that is not learning, and when it is again. It works from the steps' metrics."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from verihub.core.types import Record
from verihub.monitor.alerts import NOT_LEARNING, logged_alerts
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.metrics.causes import Explanation, Stretch, drowned, not_drawn, why_silent

_STEPS, _GROUPS, _MOST_GROUPS = 3, 16, 64
"""How long an environment may go without a signal. A healthy one may have a signal in only a third of its groups."""
_PLAIN_STEPS, _PLAIN_GROUPS = 2, 6
"""The shorter limits for when nearly all replies show the cause, so that it cannot be bad luck."""
_CHANCE, _MOST_PATIENCE = 0.001, 16
_RECENT_STEPS, _REMEMBERED = 5, 256
_DROWNED, _AFLOAT, _GROUPS_TO_COMPARE = 10, 5, 4
"""Ratios of the advantages' sizes, at which the alert is raised and cleared."""


@dataclass
class _Course:
    """One environment's latest steps, of those that it was in."""

    steps: deque[Record] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    silent_since: int | None = None
    has_taught: bool = False
    alerts: list[Record] = field(default_factory=list)

    def remember(self, step: int, own: Record) -> None:
        self.steps.append({"step": step, **own})
        self.silent_since = None if own["signal"]["groups"] else self.silent_since or step
        self.has_taught |= self.silent_since is None

    def latest(self, count: int) -> list[Record]:
        return list(self.steps)[-count:]

    def holding(self, *, drowning: bool) -> list[Record]:
        return [each for each in self.alerts if each["until"] is None and (each["cause"] == "drowned") == drowning]

    def silence(self) -> Stretch:
        return Stretch([each for each in self.steps if each["step"] >= (self.silent_since or math.inf)])

    def groups_needed(self) -> int:
        """How many silent groups in a row chance would seldom give, at the earlier rate of signals."""
        before = [each for each in self.steps if each["step"] < (self.silent_since or 0)][-4 * _RECENT_STEPS :]
        rate = sum(each["signal"]["groups"] for each in before) / (Stretch(before).groups + 2)
        return min(max(math.ceil(math.log(_CHANCE) / math.log1p(-rate)), _GROUPS), _MOST_GROUPS) if rate else _GROUPS

    def recent_signals(self) -> list[Record]:
        return [each for each in self.latest(_RECENT_STEPS) if each["signal"]["groups"]]


class Diagnosis:
    """Finds environments that are not learning.

    Its state comes from the logs, so a resumed run neither repeats an alert nor loses one.
    """

    def __init__(self, recipe: Recipe, steps: Iterable[Record], readings: Iterable[Record]) -> None:
        self._recipe, self._courses = recipe, {env: _Course() for env in recipe.envs}
        self._drawn: set[str] = set()
        for metrics in steps:
            self._remember(metrics["step"], metrics["envs"])
        for alert in logged_alerts(readings):
            if alert["kind"] == NOT_LEARNING:
                self._courses[alert["env"]].alerts.append(alert)

    def _remember(self, step: int, envs: Mapping[str, Record]) -> None:
        self._drawn |= envs.keys()
        for env, own in envs.items():
            # Groups that were only not needed say nothing, and an older run's steps lack the figures.
            if "signal" in own and own["groups"].keys() != {"surplus"}:
                self._courses[env].remember(step, own)

    def add(self, step: int, metrics: Record, *, is_last: bool) -> dict[str, Record]:
        """For each environment with news: its new `alerts`, and the causes that have `cleared`."""
        self._remember(step, metrics["envs"])
        news = {}
        for env, course in self._courses.items():
            found: list[Explanation | None] = []
            ended: list[Record] = []
            if course.steps and (env in metrics["envs"] or is_last):
                silent = self._silent(env, step, is_last)
                found += [silent, self._drowned(env, is_last)]
                ended += course.holding(drowning=False) if silent or _has_recovered(course) else []
                ended += course.holding(drowning=True) if self._is_afloat(env) else []
            elif is_last and step > 1 and env not in self._drawn and metrics["shares"].get(env, {}).get("requested"):
                found += [] if course.alerts else [not_drawn(self._recipe, env)]
            alerts = [{"kind": NOT_LEARNING, "step": step, **each._asdict()} for each in found if each]
            for alert in ended:
                alert["until"] = step
            course.alerts += [{**alert, "until": None} for alert in alerts]
            if alerts or ended:
                news[env] = {"alerts": alerts, "cleared": [alert["cause"] for alert in ended]}
        return news

    def _silent(self, env: str, step: int, is_last: bool) -> Explanation | None:
        course = self._courses[env]
        if course.silent_since is None:
            return None
        whole = course.silence()
        # One that keeps coming back needs twice as much each time.
        relapses = sum((each["until"] or math.inf) < course.silent_since for each in course.alerts)
        patience = min(2**relapses, _MOST_PATIENCE)
        # The cause is that of the latest steps, since it may change, as when a stage raises the limit.
        latest = whole.last(_STEPS * patience, course.groups_needed() * patience)
        is_plain = whole.last(_PLAIN_STEPS * patience, _PLAIN_GROUPS * patience) and whole.is_plain
        if not (latest or is_plain or (is_last and self._was_for_nothing(course))):
            return None
        finding = why_silent(self._recipe, env, step, latest or whole)
        said = [each["cause"] for each in course.alerts if (each["until"] or math.inf) >= course.silent_since]
        if finding.cause in said:
            return None
        return finding if said else finding._replace(since=course.silent_since)

    def _was_for_nothing(self, course: _Course) -> bool:
        """Whether to report, at the run's end, an environment that never gave a signal. One unlucky step is excused."""
        whole, others = course.silence(), any(each.has_taught for each in self._courses.values())
        is_telling = len(whole.steps) > 1 or whole.is_plain or whole.groups >= _GROUPS or not others
        return is_telling and not course.has_taught

    def _drowned(self, env: str, is_last: bool) -> Explanation | None:
        course = self._courses[env]
        steps, groups = (1, 2) if is_last else (_PLAIN_STEPS, _GROUPS_TO_COMPARE)
        sizes = self._sizes(env, steps, groups)
        if course.holding(drowning=True) or env not in sizes or max(sizes.values()) < _DROWNED * sizes[env]:
            return None
        return drowned(self._recipe, env, course.recent_signals()[0]["step"], sizes)

    def _is_afloat(self, env: str) -> bool:
        sizes = self._sizes(env, 1, 1)
        return env in sizes and max(sizes.values()) < _AFLOAT * sizes[env]

    def _sizes(self, env: str, steps: int, groups: int) -> dict[str, float]:
        """The size of the advantages in each environment that lately had so many steps and groups with a signal."""
        since, sizes = self._courses[env].latest(_RECENT_STEPS)[0]["step"], {}
        for name, course in self._courses.items():
            signals = [each["signal"] for each in course.recent_signals() if each["step"] >= since]
            counts = [each["groups"] for each in signals]
            if len(signals) >= steps and sum(counts) >= groups:
                sizes[name] = fmean([each["advantage"] for each in signals], counts)
        return sizes


def _has_recovered(course: _Course) -> bool:
    """Whether the signal is back. One lucky group is not enough, unless the alert was that no task had been drawn."""
    was_undrawn = any(each["cause"] == "not_drawn" for each in course.holding(drowning=False))
    signals = sum(each["signal"]["groups"] for each in course.latest(_STEPS))
    return course.silent_since is None and (signals > 1 or was_undrawn)
