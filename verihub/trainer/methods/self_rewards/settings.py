"""The keys under `algorithm.self_reward`, and the papers that are presets of them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from verihub.trainer.methods.settings import MethodSettings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

PRESETS: dict[str, dict[str, Any]] = {
    "co_reward": {"kl_coef": 0.005, "self_reward": {"paraphrase": "paraphrase"}},
    "ttrl": {"self_reward": {}},
}


class SelfReward(MethodSettings):
    """A reward that needs no gold: a reply earns 1 if its answer is the commonest in a vote."""

    paraphrase: str | None = Field(None, min_length=1)
    """The column that holds each task in other words. The replies to the two wordings then vote on each other, as in
    Co-Reward. Without it, a group's own replies vote."""

    def most_replies(self, group_size: int) -> int:
        return 2 * group_size if self.paraphrase else group_size

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        algorithm, key = recipe.algorithm, "algorithm.self_reward"
        return {
            f"{key} takes a vote, so rollout.group_size must be 2 or more": recipe.rollout.group_size < 2,
            f"{key} cannot go with hints or given replies, which would carry the gold into the vote": (
                algorithm.guidance or algorithm.given
            ),
            f"{key} replaces the verifier's rewards, so algorithm.correction and rollout.random_rewards must be off": (
                algorithm.correction or recipe.rollout.random_rewards
            ),
            f"{key}.paraphrase cannot go with step_credit or derived, which miss a paraphrase's group": (
                self.paraphrase and (algorithm.step_credit or algorithm.derived)
            ),
        }
