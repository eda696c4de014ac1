"""The monitor's place in a run: it reads a step while the learner takes it, and its alerts have effects."""

import asyncio
import logging
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace

from verihub.core.aio import in_background, start_in_background
from verihub.core.errors import VerihubError
from verihub.core.runfolder import RunFolder, read_record
from verihub.core.types import Episode, Record, Task, Verdict
from verihub.monitor import readings
from verihub.monitor.alerts import ErrorRates
from verihub.monitor.monitor import UNWATCHED, Monitor, describe_alert, is_watched
from verihub.rollout.mixture import Mixture
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.metrics.not_learning import Diagnosis
from verihub.trainer.metrics.step import episode_records

logger = logging.getLogger(__name__)

_MAX_BEHIND = 2
"""If the reference verifier falls this many steps behind, it is skipped until it has caught up."""


class MonitorHook:
    def __init__(
        self, recipe: Recipe, monitor: Monitor, folder: RunFolder, mixture: Mixture, callback: Callback
    ) -> None:
        self._recipe, self._callback = recipe, callback
        self._settings, self._monitor, self._folder, self._mixture = recipe.monitor, monitor, folder, mixture
        # What changes the run must not depend on how fast the reference is.
        self._waits = recipe.acts_on_monitor
        self._open: deque[tuple[Future[list[Record]], bool]] = deque()
        self._stopped_by: list[str] = []
        self._news: deque[tuple[int, dict[str, Record]]] = deque()
        """The changes in `not_learning` alerts, for each step whose reading is still open."""

    def restore(self) -> None:
        self._monitor.recall(self._folder.read("monitor"), read_record(self._folder.manifest).get("audits", {}))
        self._diagnosis = Diagnosis(self._recipe, self._folder.read("metrics"), self._folder.read("monitor"))
        self._drop_alerted()

    def error_rates(self) -> dict[str, ErrorRates]:
        return {env: history.error_rates() for env, history in self._monitor.histories.items()}

    async def respond(self, step: int, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        """The batch with its hacks penalised or screened. Their original verdicts stay, for the log."""
        if not (self._settings.corrects_replies and any(each.alerts for each in self._monitor.histories.values())):
            return batch
        episodes = list(filter(is_watched, episode_records(step, batch)))
        causes = iter(await in_background(self._monitor.causes(episodes, _tasks(batch))))
        answered = []
        for scored in batch:
            group = scored.group
            rewards = (each["reward"] for each in episodes if each["env"] == group.id.env and each["status"] == "ok")
            worst = min([self._monitor.lowest_reward(group.id.env, group.task), *rewards])
            own = tuple(
                self._answer_proposal(group.id.env, each)
                if each.source in UNWATCHED
                else replace(each, instead=self._instead(next(causes), worst))
                for each in group.episodes
            )
            answered.append(replace(scored, group=replace(group, episodes=own)))
        return answered

    def _answer_proposal(self, env: str, episode: Episode) -> Episode:
        """Penalise a hacked proposal as an invalid one. Replies to a hacked rewrite are blameless, and are left out."""
        alerted = {alert["kind"] for alert in self._monitor.histories[env].alerts}
        cause = next((sign for sign in episode.notes.get("signs", ()) if sign in alerted), None)
        if cause is None:
            return episode
        return replace(
            episode, instead=self._instead(cause, -1.0) if "accuracy" in episode.notes else Verdict.error(cause)
        )

    def _instead(self, cause: str | None, worst: float) -> Verdict | None:
        if cause is None:
            return None
        if self._settings.on_alert == "screen":
            return Verdict.error(cause)
        return Verdict(reward=worst, correct=False, reason=cause)

    def begin(self, step: int, batch: Sequence[ScoredGroup]) -> None:
        if self._settings.episodes:
            chosen = self._monitor.choose(step, episode_records(step, batch), _tasks(batch))
            rescore = sum(rescoring for _, rescoring in self._open) < _MAX_BEHIND
            self._open.append((start_in_background(self._monitor.read(step, chosen, rescore=rescore)), rescore))

    def diagnose(self, step: int, batch: Sequence[ScoredGroup], metrics: Record, *, is_last: bool) -> None:
        """Warn of environments that are not learning. This is logged, and has no effect on the run."""
        news = self._diagnosis.add(step, metrics, is_last=is_last)
        for env, own in news.items():
            for alert in own["alerts"]:
                alert["examples"] = readings.examples(
                    episode_records(step, [s for s in batch if s.group.id.env == env])
                )
                logger.warning(describe_alert(env, alert))
            if not own["alerts"]:
                logger.warning("%s is learning again, at step %d.", env, step)
        if self._settings.episodes:
            self._news.append((step, news))
        elif news:
            self._folder.append("monitor", _with_news([], step, news))

    async def collect(self, *, everything: bool = False) -> None:
        while self._open and (everything or self._waits or self._open[0][0].done()):
            logged = self._monitor.judge(await asyncio.wrap_future(self._open.popleft()[0]))
            self._folder.append("monitor", _with_news(logged, *self._news.popleft()))
            for reading in logged:
                self._callback.monitored(reading)
                for alert in reading["alerts"]:
                    logger.warning(describe_alert(reading["env"], alert))
                    if self._settings.corrects_replies:
                        logger.warning("From the next step, the monitor will %s such replies.", self._settings.on_alert)
                    self._stopped_by += [reading["env"]] if self._settings.on_alert == "stop" else []
        self._drop_alerted()

    def _drop_alerted(self) -> None:
        for env, history in self._monitor.histories.items():
            if self._settings.on_alert == "drop" and history.alerts and env not in self._mixture.dropped:
                logger.warning("Taking %s out of the mixture.", env)
                self._mixture.drop(env)

    def check(self) -> None:
        """Stop the run before a step if the monitor's alerts require that."""
        if self._stopped_by or not self._mixture.shares:
            cause = f"an alert in {self._stopped_by[0]}" if self._stopped_by else "alerts in every environment"
            raise VerihubError(
                f"the monitor stopped the run after {cause}. To go on, resume with monitor.on_alert=warn."
            )

    def abandon(self) -> None:
        while self._open:
            self._open.pop()[0].cancel()


def _with_news(logged: Sequence[Record], step: int, news: Mapping[str, Record]) -> list[Record]:
    lines = {reading["env"]: reading for reading in logged}
    for env, own in news.items():
        line = lines.get(env) or readings.unread(step, env)
        lines[env] = {**line, **own, "alerts": line["alerts"] + own["alerts"]}
    return list(lines.values())


def _tasks(batch: Sequence[ScoredGroup]) -> dict[int, Task]:
    return {each.group.draw: each.group.task for each in batch}
