"""The keys under `algorithm.sampler`, and the papers that are presets of them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from verihub.core.settings import Settings, unsaved_if_none
from verihub.core.types import Annealing
from verihub.trainer.methods.settings import MethodSettings, Share

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

PRESETS: dict[str, dict[str, Any]] = {
    "ead": {"sampler": {"anneal": {}}, "importance_cap": None},
    "cure": {"sampler": {"resample": {}}},
    "latr": {"sampler": {"tree": {}}, "importance_cap": None},
    "arpo": {"sampler": {"after_tools": {}}},
}

_TOKENS_PER_DECAY = 20


class Anneal(Settings):
    """EAD's temperature, which falls along each reply.

    At token t, the environment's temperature is multiplied by `max(floor, 1 + start - exp(t / (20 d)))`, where d is the
    current decay.
    """

    start: float = Field(1.2, ge=0.01, le=100)
    """The factor on the temperature at the start of a reply, before it falls."""
    floor: float = Field(0.1, ge=0.01, le=100)
    """The lowest factor on the temperature."""
    decay: PositiveFloat = 25
    """The decay at the first step. With a larger value, the temperature falls more slowly."""
    decay_growth: NonNegativeFloat = 5
    """The amount that is added to the decay with each training step."""
    max_decay: PositiveFloat = 40_000
    """The largest value that the decay grows to."""
    warmup: NonNegativeInt = 10
    """The number of tokens at the start of a reply that are sampled at the environment's own temperature."""

    def after(self, steps: int) -> Annealing:
        decay = min(self.decay + self.decay_growth * steps, self.max_decay)
        return Annealing(self.start, self.floor, _TOKENS_PER_DECAY * decay, self.warmup)


class Resample(Settings):
    """CURE, which cuts some replies at an uncertain token and samples the rest of the group from the cuts."""

    continuations: PositiveInt = 3
    """The number of branches from each cut. With 3, a quarter of a group is sampled from the prompt."""
    candidates: PositiveInt = 20
    """The cut is drawn from this many of a reply's tokens, those of highest entropy."""

    def roots(self, size: int, step: int) -> int:
        """How many episodes of a group are sampled first, from the prompt."""
        return -(-size // (1 + self.continuations))


class AfterTools(Settings):
    """ARPO, which branches at the turns where entropy rises after a tool's output."""

    continuations: PositiveInt = 1
    """The most branches from one turn. With 1, half of a group is sampled from the prompt."""
    window: PositiveInt = 20
    """A turn's entropy is the mean over this many of its first tokens."""
    min_rise: float = 0.0
    """A turn gets a branch only if its entropy is over the first turn's by more than this, in nats."""

    def roots(self, size: int, step: int) -> int:
        return -(-size // (1 + self.continuations))


class Tree(Settings):
    """LATR, which branches where two tokens are nearly as likely, and prunes branches that stay like their parent."""

    min_prob: float = Field(0.25, ge=0, lt=0.5)
    """A reply can fork only where the second likeliest token has a probability over this."""
    max_gap: float = Field(0.15, gt=0, le=1)
    """A reply can fork only where the probabilities of the two likeliest tokens differ by at most this."""
    lookaheads: tuple[PositiveInt, ...] = Field((20, 30, 50), min_length=1)
    """A branch is compared with its parent after each of these numbers of tokens from its fork, if it gets that far."""
    min_distance: Share = 0.4
    """A branch is pruned if its edit distance from its parent is under this share of the compared tokens."""
    shares: dict[NonNegativeInt, Share] = Field(default_factory=lambda: {0: 1.0, 10: 0.75, 20: 0.5, 80: 0.25, 200: 0.0})
    """Maps a step to the share of each group that the tree makes from that step on. Before the first listed step the
    share is 1."""

    def roots(self, size: int, step: int) -> int:
        """How many episodes of a group are sampled from the prompt: the trunk, and those outside the tree."""
        since = max((start for start in self.shares if start <= step), default=None)
        return size + 1 - max(1, round(size * (1.0 if since is None else self.shares[since])))


class SamplerControl(MethodSettings):
    """Changes to how a group is sampled, so that it explores more. Only one kind of branching can be on."""

    anneal: Anneal | None = unsaved_if_none()
    """Lowers the temperature along each reply. The preset `ead` turns it on."""
    resample: Resample | None = unsaved_if_none()
    """Samples again from a token of high entropy. The preset `cure` turns it on."""
    tree: Tree | None = unsaved_if_none()
    """Grows a tree of replies from close choices of token. The preset `latr` turns it on."""
    after_tools: AfterTools | None = unsaved_if_none()
    """Branches after a tool's output. The preset `arpo` turns it on."""
    replay: tuple[str, ...] = ()
    """The ids of environments with state whose tool calls are safe to make again. A branch in a later turn reaches its
    state by repeating its parent's calls in a new session."""

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        rules = [rule for rule in (self.resample, self.tree, self.after_tools) if rule]
        anneal, size, unknown = self.anneal, recipe.rollout.group_size, set(self.replay) - set(recipe.envs)
        longest = max(sampling.max_tokens for sampling in recipe.samplings.values())
        steps = [1, *(self.tree.shares if self.tree else ())]
        roots = [rule.roots(size, max(1, step)) for rule in rules for step in steps]
        return {
            "algorithm.sampler needs one of anneal, resample, tree and after_tools": not (anneal or rules),
            "algorithm.sampler takes only one of resample (cure), tree (latr) and after_tools (arpo)": len(rules) > 1,
            f"algorithm.sampler.anneal.warmup is not under the limit of {longest} tokens, so none would be annealed. "
            "Lower it, and algorithm.sampler.anneal.decay": anneal and anneal.warmup >= longest,
            "algorithm.sampler.anneal.floor is over its start": anneal and anneal.floor > anneal.start,
            f"algorithm.sampler finds no room for a branch in a group of {size}. Raise rollout.group_size, or a "
            "tree's shares": roots and min(roots) == size,
            "mixture.revisit compares a task's unbranched replies, and algorithm.sampler leaves only one. Raise "
            "rollout.group_size, lower a tree's shares, or leave mixture.revisit at 1": (
                1 in roots and recipe.mixture.revisit < 1
            ),
            "a k1 penalty takes the sampler's probabilities for the policy's, which algorithm.sampler.anneal and "
            "algorithm.sampler.tree change. Set algorithm.kl_estimator=k3": (
                (anneal or self.tree) and recipe.algorithm.kl_in_reward
            ),
            "distillation takes the sampler's probabilities for the policy's, so it cannot go with "
            "algorithm.sampler.anneal or algorithm.sampler.tree": (
                (anneal or self.tree) and recipe.algorithm.given and recipe.algorithm.given.use == "distill"
            ),
            f"algorithm.sampler.replay names {', '.join(sorted(unknown))}, which is not under `envs`": unknown,
            "algorithm.sampler.replay is only for resample (cure) and after_tools (arpo)": (
                self.replay and not (self.resample or self.after_tools)
            ),
        }
