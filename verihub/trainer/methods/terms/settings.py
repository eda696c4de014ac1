"""The keys of the methods that change an advantage or add a term to the loss, and the papers that are presets."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from verihub.core.settings import refuse_conflicts
from verihub.trainer.methods.settings import MethodSettings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

_CANON = {"advantage": "canon", "normaliser": "constant", "clip_high": 0.28}
PRESETS: dict[str, dict[str, Any]] = {
    "canon": {**_CANON, "canon": {"by": "entropy"}},
    "canon_length": {**_CANON, "canon": {"by": "length"}},
    "pacs": {"advantage": "balanced", "loss": "pacs", "normaliser": "sum"},
    "laser": {"length_bonus": {}},
    "laser_d": {"length_bonus": {"adaptive": True}},
    "laser_verify": {"self_score": {}},
    "lp_reg": {"normaliser": "token", "clip_low": 1.0, "clip_high": 9.0, "rare_tokens": {}},
    "siren": {"entropy_coef": 0.0, "entropy_anchor": {}},
    "ulorl": {"mastered_tokens": {}},
}


class Canon(MethodSettings):
    """CANON's advantage, which sorts a group into two halves and compares each reply with the other half."""

    by: Literal["entropy", "length"] = "entropy"
    """What a group is sorted by: each reply's mean `entropy` under the learner, which costs a forward pass, or its
    `length`."""
    across: float = Field(1.0, ge=0, le=1)
    """The weight of the other half's mean in a reply's baseline. Its own half's mean has the rest of the weight."""
    upper_weight: PositiveFloat = 1.0
    """A factor on the upper half's rewards where the halves are compared. Under 1, it favours short replies, or those
    of low entropy."""


class LengthBonus(MethodSettings):
    """LASER's bonus for a right reply that is no longer than a target."""

    reward: PositiveFloat = 0.5
    """The size of the bonus. It is added after `signed_rewards` and any reward scale."""
    target: PositiveInt | None = None
    """The most tokens that earn the bonus, over all turns. The default is a quarter of the environment's `max_tokens`.
    With `adaptive` it is the lowest target, and there is no default."""
    adaptive: bool = False
    """Whether each step sets separate targets for hard, medium and easy tasks from the lengths of their replies, as in
    LASER-D."""

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        limit = max(sampling.max_tokens for sampling in recipe.samplings.values()) if recipe.envs else math.inf
        message = (
            f"algorithm.length_bonus.target must be under the {limit} tokens of max_tokens, or no reply is over it"
        )
        return {message: self.target and self.target >= limit}


class SelfScore(MethodSettings):
    """LaSeR's self-score, which predicts a reply's verdict from the probability of an unused token after it."""

    token: NonNegativeInt | str | None = None
    """The unused token, as its id or its text. The default is the last special token that is not in the chat template,
    and neither opens a text nor ends a reply."""
    offset: float | None = None
    """The token's log-probability that stands for a score of 0. By default it is the mean after the first step's
    replies, lowered to `-1/scale - 2` if it is higher, so that a score of 1 can be reached."""
    scale: PositiveFloat = 0.1
    """The self-score is this factor times the token's log-probability less `offset`."""
    coef: PositiveFloat = 0.1
    """The weight of the squared error between self-scores and verdicts in the loss."""
    after: NonNegativeInt = 200
    """The number of steps for which the self-scores are only trained. After that they also enter the advantages."""
    share: float = Field(0.1, ge=0, le=1)
    """The share of an advantage that then comes from the self-scores, clipped to between 0 and 1 and standardised in
    their group. A group whose scores have a deviation of at most 0.1 keeps its advantages."""

    @model_validator(mode="after")
    def _can_reach_one(self) -> Self:
        message = f"offset must be under {-1 / self.scale:g}, or a score of 1 would need a probability of 1 or more"
        refuse_conflicts({message: self.offset is not None and self.offset >= -1 / self.scale})
        return self


class RareTokens(MethodSettings):
    """Lp-Reg, which keeps rare but plausible tokens of bad replies from being driven out."""

    share: float = Field(0.01, gt=0, le=1)
    """The least probable tokens with a negative advantage are protected, up to this share of them in an update. None is
    protected if that makes fewer than two."""
    min_p: float = Field(0.02, gt=0, lt=1)
    """A token counts as noise, and is not protected, if its probability is under this share of the likeliest
    token's."""
    coef: PositiveFloat = 1.0
    """The weight of the KL term that protects a token."""


class EntropyAnchor(MethodSettings):
    """SIREN, which holds the entropy of each reply's most uncertain tokens near its value at the first step."""

    coef: PositiveFloat = 0.005
    """The weight of the squared distance from the starting entropy in the loss."""
    top_p: float = Field(0.8, gt=0, le=1)
    """Entropy is measured among the likeliest tokens that together have this probability, and at most 10,000 of
    them."""
    share: float = Field(0.2, gt=0, le=1)
    """The share of a reply's tokens, those of highest entropy, that are held. At least one token is."""

    def peak_count(self, tokens: int) -> int:
        return max(1, round(self.share * tokens))

    def peaks(self, entropies: Sequence[float]) -> list[float]:
        return sorted(entropies)[-self.peak_count(len(entropies)) :]


class MasteredTokens(MethodSettings):
    """UloRL's mask, which stops reinforcing the tokens that the policy has mastered."""

    probability: float = Field(0.99, gt=0, lt=1)
    """A token of a right reply loses its advantage if its probability is at least this. It still counts in the
    normaliser."""
    below_entropy: PositiveFloat | None = None
    """If it is set, tokens are masked only in replies whose mean entropy is under this value."""
