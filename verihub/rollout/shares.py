"""How much of a step each environment gets. See docs/mixtures.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import Field, model_validator

from verihub.core.settings import Settings

_DEFAULT_TEMPERATURES = {"size": 1.0, "reward": 0.3}
_UNDER_THE_FLOORS = 0.2
"""The share of a step that is divided evenly, unless a floor is given."""


class MixtureSettings(Settings):
    """How a step's tasks are divided among the environments, and how their rewards are put on one scale."""

    strategy: Literal["fixed", "size", "reward", "progress"] = "fixed"
    """What multiplies each environment's weight to give its share.

    `fixed` uses the weights alone, `size` favours environments with more tasks, `reward` those with a low mean reward
    (as RuleReasoner does), and `progress` those whose reward is changing.
    """
    temperature: float | None = Field(None, ge=0.01)
    """How evenly `size` and `reward` divide the shares: higher is more even. It is 1 and 0.3 for them by default."""
    smoothing: float = Field(0.5, ge=0, lt=1)
    """The part of an environment's moving mean reward that each step keeps. Higher values make shares adapt slower."""
    floor: float | None = Field(None, ge=0, le=1)
    """The least share of each environment.

    By default it is a fifth of an even share under `reward` and `progress`, and 0 otherwise.
    """
    reward_scale: Literal["wide", "all", "none"] = "wide"
    """Which environments have their rewards rescaled to a mean and a deviation of 0.5, so that none drowns the others.

    `wide` rescales those that have given a reward outside -2 to 2, in a run that trains on several.
    """
    revisit: float = Field(1.0, ge=0.01, le=1)
    """The chance that a task is drawn in its turn if its latest group was all right or all wrong."""
    easier_below: float = Field(0.3, ge=0, le=1)
    """The success rate under which an environment with a `max_difficulty` goes down one difficulty."""
    harder_above: float = Field(0.7, ge=0, le=1)
    """The success rate over which an environment with a `max_difficulty` goes up one difficulty."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.easier_below >= self.harder_above:
            raise ValueError("easier_below must be under harder_above")
        if self.temperature and self.strategy not in _DEFAULT_TEMPERATURES:
            raise ValueError(f"the strategy `{self.strategy}` has no temperature. Choose `size` or `reward`")
        return self


@dataclass
class Trend:
    """An environment's mean reward. It stands still while the environment is in no batch."""

    level: float = 0.0
    """RuleReasoner's average, which starts from 0."""
    fast: float = 0.0
    slow: float = 0.0
    steps: int = 0

    def add(self, reward: float, smoothing: float) -> None:
        self.steps += 1
        self.level += (1 - smoothing) * (reward - self.level)
        self.fast += (1 - smoothing if self.steps > 1 else 1) * (reward - self.fast)
        self.slow += ((1 - smoothing) / 4 if self.steps > 1 else 1) * (reward - self.slow)

    @property
    def progress(self) -> float | None:
        """A fall counts too, since what is being forgotten needs practice."""
        return abs(self.fast - self.slow) if self.steps > 1 else None


def shares_of(
    weights: Mapping[str, float], sizes: Mapping[str, int], trends: Mapping[str, Trend], settings: MixtureSettings
) -> dict[str, float]:
    if not weights:
        return {}
    factors = _factors({env: sizes[env] for env in weights}, {env: trends[env] for env in weights}, settings)
    scores = {env: weight * factors[env] for env, weight in weights.items()}
    adapts = settings.strategy in ("reward", "progress")
    floor = adapts * _UNDER_THE_FLOORS / len(scores) if settings.floor is None else settings.floor
    return {env: floor + (1 - floor * len(scores)) * score / sum(scores.values()) for env, score in scores.items()}


def _factors(sizes: Mapping[str, int], trends: Mapping[str, Trend], settings: MixtureSettings) -> dict[str, float]:
    if settings.strategy == "fixed":
        return dict.fromkeys(sizes, 1.0)
    if settings.strategy == "progress":
        most = max(trend.progress or 0.0 for trend in trends.values())  # One that is not yet known is tried.
        return {env: 1e-9 + (most if trend.progress is None else trend.progress) for env, trend in trends.items()}
    by_size = settings.strategy == "size"
    logits = {env: math.log(sizes[env]) if by_size else max(0.0, 1 - trends[env].level) for env in sizes}
    temperature, top = settings.temperature or _DEFAULT_TEMPERATURES[settings.strategy], max(logits.values())
    return {env: math.exp((logit - top) / temperature) for env, logit in logits.items()}


@dataclass
class Apportioner:
    """Gives each turn to the environment that is furthest behind its share, so even a small batch has the mix."""

    given: dict[str, int] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    earned: dict[str, float] = field(default_factory=dict)
    """The turns that were due when the shares last changed."""
    changed_at: int = 0

    def reshare(self, shares: Mapping[str, float]) -> None:
        if shares != self.shares:
            total = sum(self.given.values())
            if self.shares:
                self.earned |= {env: self._due(env, total) for env in self.shares}
                self.changed_at = total
            self.shares = dict(shares)

    def _due(self, env: str, total: int) -> float:
        return self.earned.get(env, 0.0) + self.shares[env] * (total - self.changed_at)

    def next(self) -> str:
        total = sum(self.given.values()) + 1
        env = max(self.shares, key=lambda name: self._due(name, total) - self.given.get(name, 0))
        self.given[env] = self.given.get(env, 0) + 1
        return env
