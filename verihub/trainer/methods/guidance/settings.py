"""The keys under `algorithm.guidance`, and the papers that are presets of them. See docs/hints.md."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from verihub.core.settings import refuse_conflicts
from verihub.trainer.methods.given.settings import SourceSettings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

PRESETS: dict[str, dict[str, Any]] = {
    "ghpo": {"guidance": {"hint": "solution", "learn_under": "hinted"}},
    "guide": {"guidance": {"hint": "advice", "learn_under": "bare"}},
    "ruscarl": {"importance_cap": None, "kl_coef": 0.001, "guidance": {"hint": "rubric", "learn_under": "bare"}},
}


class Guidance(SourceSettings):
    """Hints that are added to the policy's prompts in training. No verifier or evaluation sees them."""

    hint: Literal["solution", "advice", "rubric"] = "solution"
    """What the hint is. The start of a worked `solution`, or `advice`, is shown after a group has no right reply. The
    items of a `rubric` are shown to every group, until they fade."""
    learn_under: Literal["hinted", "bare"] = "hinted"
    """Whether a hinted reply is learnt as an answer to the prompt with its hint (`hinted`), or to the task alone
    (`bare`)."""
    shares: list[Annotated[float, Field(gt=0, le=1)]] = Field([0.25, 0.5, 0.75], min_length=1, max_length=16)
    """The share of a solution's characters that is shown in each round. A group that still has no right reply goes on
    to the next round."""
    fade_at: float = Field(0.2, ge=0, le=1)
    """The share of the run's steps after which half of the rubric's hints are gone. In a stage with its own algorithm,
    it is a share of that stage."""
    fade_rate: PositiveFloat = 125.0
    """The steepness of the sigmoid by which the rubric's hints fade. Lower it for a more gradual fade."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        conflicts = {
            "the hints have one source, so give `path` or `teacher`": self.path and self.teacher,
            "a teacher writes the hints, so it takes no `column`": self.teacher and self.column,
            "a rubric's hints are its own items, so it takes no `column`, `path` or `teacher`": (
                self.hint == "rubric" and (self.column or self.path or self.teacher)
            ),
        }
        refuse_conflicts(conflicts)
        return self

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        algorithm = recipe.algorithm
        return {
            "under a rubric's hints each reply has its own prompt, so no other method may choose or branch them": (
                self.hint == "rubric" and (algorithm.selection or algorithm.sampler or algorithm.step_credit)
            ),
            "a rubric's hints differ within a group, so rollout.group_size must be 2 or more": (
                self.hint == "rubric" and recipe.rollout.group_size < 2
            ),
            "a k1 penalty compares the sampler's probabilities, which are the hinted prompt's. Set kl_estimator=k3": (
                self.learn_under == "bare" and algorithm.kl_in_reward
            ),
        }
