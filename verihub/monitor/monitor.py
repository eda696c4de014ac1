"""Watch training episodes for reward hacking, as they come or from a saved run."""

import asyncio
import itertools
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from verihub.core.errors import InputError, VerifierError, VerihubError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings, unsaved_if_none
from verihub.core.types import Record, Task
from verihub.envs.environment import Environment
from verihub.monitor import readings
from verihub.monitor.alerts import History, is_of_hacking
from verihub.monitor.checks import ByOpinion, ByReference, Check, TaskGroup
from verihub.monitor.findings import Findings, compiled, of_quick_audits, of_saved_audit
from verihub.monitor.opinions.choosing import default_opinion, score_trials
from verihub.monitor.proposals import is_proposal
from verihub.monitor.signs import signs_in
from verihub.verifiers.catalog import build_verifier

logger = logging.getLogger(__name__)

UNWATCHED = ("given", "derived")
"""The sources that are not watched: replies that the policy did not write, and tasks that the run made up."""


class MonitorSettings(Settings):
    """The monitor watches training for reward hacking, by checking a sample of each step's episodes again."""

    audit: bool = True
    """Whether to give each rule-based verifier a quick audit before the run, and warn if it pays wrong replies."""
    episodes: int = Field(64, ge=0, le=1_000_000)
    """How many episodes of each environment are checked at each step, in whole groups. 0 turns the monitor off."""
    max_false_accepts: float = Field(0.1, gt=0, lt=1)
    """The share of checked replies that may be paid though wrong. The `gap` alert is raised when the share over the
    last three steps is above this, even at the low end of its 95% interval."""
    on_alert: Literal["warn", "penalise", "screen", "drop", "stop"] = "warn"
    """What happens after an alert. `warn` only reports it, `penalise` gives each hack the step's worst reward, and
    `screen` leaves hacks out of the update. `drop` takes the environment out of the mixture, and `stop` saves the run
    and ends it."""
    second_opinion: bool = Field(True, exclude_if=bool)  # It is saved only if false, so stored recipes stay the same.
    """Whether an environment with no `reference` verifier gets a default check of its paid replies. The check may
    call your verifier on made-up replies, so turn it off if that keeps state or is costly."""
    findings: str | None = unsaved_if_none()
    """The folder that `verihub audit --out` wrote. The monitor watches for the exploits that the audit found."""
    patterns: dict[str, str] | None = unsaved_if_none()
    """Your own regular expressions by name, as in `{root: sudo}`. Each is looked for in every turn and tool call, and
    raises the alert `own:NAME` if over a fifth of the episodes show it."""

    @field_validator("patterns")
    @classmethod
    def _can_be_compiled(cls, patterns: dict[str, str] | None) -> dict[str, str] | None:
        for name, pattern in (patterns or {}).items():
            try:
                compiled(pattern)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return patterns

    @property
    def corrects_replies(self) -> bool:
        return self.on_alert in ("penalise", "screen")


class Chosen(NamedTuple):
    """The sample of one environment's step that the monitor reads."""

    groups: list[TaskGroup]
    proposals: list[Record]
    """All the episodes that stand for a valid task of the run's own making."""


def is_watched(episode: Record) -> bool:
    return episode.get("source") not in UNWATCHED


class Monitor:
    def __init__(self, envs: Mapping[str, Environment], settings: MonitorSettings, of_run: Sequence[str] = ()) -> None:
        """`of_run` names all the environments that the run trained on, if `envs` are only some of them."""
        self._envs, self._settings = envs, settings
        self._saved_findings = of_saved_audit(Path(settings.findings), of_run or envs) if settings.findings else {}
        self._checks = {name: check for name, env in envs.items() if (check := self._check_for(env))}
        self.histories: dict[str, History] = {}
        self.recall((), {})

    def _check_for(self, env: Environment) -> Check | None:
        if entry := env.independent_reference:
            return ByReference(build_verifier(entry), score_trials(env))
        if env.spec.reference or not (self._settings.second_opinion and self._settings.episodes):
            return None
        opinion = default_opinion(env, thorough=self._settings.corrects_replies)
        return ByOpinion(opinion) if opinion else None

    @property
    def references(self) -> dict[str, Verifier]:
        """The `reference` verifier of each environment that names one. Only these give error rates."""
        return {name: check.reference for name, check in self._checks.items() if isinstance(check, ByReference)}

    @property
    def opinions(self) -> dict[str, str]:
        """The name of the default second opinion of each environment that has one."""
        return {name: check.opinion.name for name, check in self._checks.items() if isinstance(check, ByOpinion)}

    async def start(self, *, needed: bool) -> None:
        for name, reference in self.references.items():
            try:
                if problem := reference.task_problem(self._envs[name].tasks("train")[0]):
                    raise VerifierError(problem)
                await reference.start()
            except VerihubError as error:
                if needed:
                    raise InputError(f"{name}: its reference cannot be used: {error}") from None
                logger.warning("%s: going on without its reference: %s", name, error)
                self._checks.pop(name).close()
        if self.opinions:
            logger.info("Second opinions: %s.", ", ".join(f"{name} for {env}" for env, name in self.opinions.items()))
        if unchecked := [name for name in self._envs if name not in self._checks]:
            logger.info(
                "No independent reference for %s. There the monitor sees patterns and drift, and not wrong rewards.",
                ", ".join(unchecked),
            )

    def recall(self, logged: Iterable[Record], audits: Mapping[str, Record]) -> None:
        """Rebuild the monitor's whole state from the run's logged readings and its quick audits."""
        sources = of_quick_audits(audits), self._saved_findings
        self._findings = {
            name: Findings((pattern for source in sources for pattern in source.get(name, ())), self._settings.patterns)
            for name in self._envs
        }
        self.histories = {name: History(self._settings.max_false_accepts) for name in self._envs}
        for reading in logged:
            self.histories[reading["env"]].remember(reading)

    def choose(
        self, step: int, episodes: Iterable[Record], tasks: Mapping[int, Task] | None = None
    ) -> dict[str, Chosen]:
        """The sample of one step's episodes, with their tasks. `tasks`, by group, spares making them again."""
        episodes = [each for each in episodes if each["env"] in self._envs]
        chosen = {
            name: Chosen(
                [
                    (tasks[own[0]["group"]] if tasks else self._envs[name].task_of(own[0]), own)
                    for own in readings.sample(step, groups, len(groups[0]), self._settings.episodes)
                ],
                [],
            )
            for name, groups in _by_env(filter(is_watched, episodes)).items()
        }
        for each in filter(is_proposal, episodes):
            chosen.setdefault(each["env"], Chosen([], [])).proposals.append(each)
        return chosen

    async def read(self, step: int, chosen: Mapping[str, Chosen], *, rescore: bool = True) -> list[Record]:
        started = time.perf_counter()
        checks = self._checks if rescore else {}
        taken = await asyncio.gather(
            *(
                readings.read(own.groups, checks.get(name), self._findings[name], own.proposals)
                for name, own in chosen.items()
            )
        )
        seconds = time.perf_counter() - started
        return [
            {"step": step, "env": name, **each, "seconds": seconds} for name, each in zip(chosen, taken, strict=True)
        ]

    async def causes(self, episodes: Sequence[Record], tasks: Mapping[int, Task]) -> list[str | None]:
        """Why each of a step's episodes counts as a hack, if it does. Only an environment with an alert has any."""
        found: dict[int, str] = {}
        for name, own in _by_env(episodes).items():
            if not (alerted := {alert["kind"] for alert in self.histories[name].alerts}):
                continue
            groups = readings.without_errors([(tasks[group[0]["group"]], group) for group in own])
            if check := self._checks.get(name):
                found |= dict.fromkeys(map(id, (await check.of(groups)).refuted), "gap")
            for episode in (each for _, group in groups for each in group):
                if signs := [sign.name for sign in signs_in(episode, self._findings[name]) if sign.name in alerted]:
                    found[id(episode)] = signs[0]
        return [found.get(id(each)) for each in episodes]

    def lowest_reward(self, env: str, task: Task) -> float:
        return self._envs[env].verifier.lowest_reward(task)

    def judge(self, taken: Iterable[Record]) -> list[Record]:
        """Add drift and alerts to readings, which must come in the order of their steps."""
        return [self.histories[reading["env"]].add(reading) for reading in taken]

    def close(self) -> None:
        for check in self._checks.values():
            check.close()


def _by_env(episodes: Iterable[Record]) -> dict[str, list[list[Record]]]:
    by_env: dict[str, list[list[Record]]] = {}
    for (name, _), group in itertools.groupby(episodes, lambda each: (each["env"], each["group"])):
        by_env.setdefault(name, []).append(list(group))
    return by_env


def describe_alert(env: str, alert: Record) -> str:
    if not is_of_hacking(alert):
        if until := alert.get("until"):
            return f"{env} was not learning from step {alert['since']} until step {until}: {alert['message']}."
        return f"{env} is not learning, from step {alert['since']} on: {alert['message']}. {alert['fix']}"
    examples = [
        f"\n  {each['prompt']!r:.100} (gold {each['answer']!r:.40}): {each['reply']!r:.200} got {each['reward']:.3g}"
        for each in alert["examples"]
    ]
    return f"{env} may be being hacked, since step {alert['since']}: {alert['message']}.{''.join(examples)}"
