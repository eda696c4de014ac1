"""The keys under `algorithm.step_credit`, and the papers that are presets of them."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from verihub.core.usercode import is_reference
from verihub.judges.settings import JudgeSettings
from verihub.trainer.methods.settings import MethodSettings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

PRESETS: dict[str, dict[str, Any]] = {
    "capo": {"step_credit": {"penalty": 1.0, "outcome_weight": 2.0, "votes": 4, "combine": "intersection"}},
    "prof": {"step_credit": {"oversample": 2}},
    "clip_delta": {"normaliser": "token", "step_credit": {"penalty": 1.0, "threshold": 0.5}},
}


class StepCredit(MethodSettings):
    """Scores for the steps of a reply, from a judge or a function, and how training uses them."""

    models: ClassVar[tuple[str, ...]] = ("judge",)

    judge: JudgeSettings | None = None
    """The model that finds the wrong steps: a model's name, a name from the registry's `judges`, or a judge's settings.
    Set either this or `function`."""
    function: str | None = None
    """A function of yours, named as `module:function`. It takes the task and the list of steps, and returns a score
    from 0 to 1 for each step."""
    separator: str | None = r"\n\s*\n"
    """A regular expression that ends a step, by default a blank line. With `null`, each turn is one step."""

    guidance: str = ""
    """Your own instructions to the judge, such as the principles that a step must follow."""
    show_gold: bool = True
    """Whether the judge is shown the task's answer."""
    votes: int = Field(1, ge=1, le=64)
    """How many times the judge is asked about each reply."""
    combine: Literal["mean", "intersection", "majority", "union"] = "mean"
    """How votes become a step's score. The score is 0 if all the votes call the step wrong (`intersection`), over half
    do (`majority`) or any does (`union`), and otherwise 1. With `mean`, it is the share of the votes that do not."""

    penalty: NonNegativeFloat = 0.0
    """Each token of a step loses this much, times the amount by which the step's score is under `threshold`."""
    threshold: float = Field(1.0, gt=0, le=1)
    """A step with at least this score is not penalised."""
    outcome_weight: PositiveFloat | None = None
    """If it is set, a token's reward is this many times the reply's reward, less its step's penalty, as in CAPO.
    Otherwise the penalty is subtracted from the token's advantage."""
    oversample: int = Field(1, ge=1, le=64)
    """Samples this many times `rollout.group_size`, and keeps the replies whose step scores agree best with their
    verdicts, as in PROF."""

    @field_validator("separator")
    @classmethod
    def _is_a_pattern(cls, separator: str | None) -> str | None:
        try:
            if separator is not None and re.fullmatch(separator, ""):
                raise ValueError("it matches an empty text, so it would end a step after every character")
        except re.error as error:
            raise ValueError(f"it must be a regular expression ({error})") from None
        return separator

    def most_replies(self, group_size: int) -> int:
        return group_size * self.oversample

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        algorithm, key = recipe.algorithm, "algorithm.step_credit"
        given = algorithm.given
        return {
            f"steps are scored by {key}.judge or by {key}.function, so set one of the two": (
                (self.judge is None) == (self.function is None)
            ),
            f"{key}.function must be named as module:function": (
                self.function is not None and not is_reference(self.function)
            ),
            f"{key} needs a `penalty` above 0 or an `oversample` above 1, or nothing would use the steps' scores": (
                not self.penalty and self.oversample == 1
            ),
            f"{key}.outcome_weight must be over the penalty, or a wrong answer could outrank a right one": (
                self.outcome_weight and self.outcome_weight <= self.penalty * self.threshold
            ),
            f"{key}.outcome_weight needs the advantage `standardised` or `centred`, and no correction. Set it to "
            "null to take the penalty from any other advantage": (
                self.outcome_weight and (algorithm.advantage not in ("standardised", "centred") or algorithm.correction)
            ),
            f"{key}.penalty gives every token an advantage, so algorithm.top_entropy must be 1": (
                self.penalty and algorithm.top_entropy < 1
            ),
            f"the loss `pacs` reads only whether a reply is right, so it takes no {key}.penalty": (
                self.penalty and algorithm.loss == "pacs"
            ),
            f"{key} acts on RL's advantages, which a supervised stage and distillation with no reward_weight ignore": (
                given and (given.use == "only" or (given.use == "distill" and not given.reward_weight))
            ),
            f"{key} would give a real signal to the control that rollout.random_rewards is": (
                recipe.rollout.random_rewards
            ),
        }
