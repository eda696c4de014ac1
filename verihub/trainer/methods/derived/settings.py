"""The keys under `algorithm.derived`, and the papers that are presets of them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt

from verihub.core.settings import Settings
from verihub.judges.settings import JudgeSettings
from verihub.trainer.methods.settings import MethodSettings, Share

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

PRESETS: dict[str, dict[str, Any]] = {
    "absolute_zero": {"advantage": "reward", "normaliser": "token", "derived": {"self_play": {}}},
    "clpo": {"kl_coef": 0.001, "derived": {"rewriting": {}}},
    "sws": {"derived": {"synthesis": {}}},
    "rise": {"advantage": "gae", "normaliser": "token", "derived": {"grading": {}}},
}

Count = Annotated[int, Field(ge=1, le=4096)]


class SelfPlaySettings(Settings):
    """Absolute Zero, in which the policy proposes tasks about Python functions and solves them."""

    examples: int = Field(6, ge=0, le=100)
    """The number of tasks from the pool that a proposer of deduction or abduction is shown, if they fit in its
    prompt."""
    inputs: int = Field(10, ge=2, le=100)
    """The number of different inputs that an induction task needs. The solver is shown half of them."""
    seeds: Count = 16
    """The number of the environment's own tasks that the pool begins with."""


class RewritingSettings(Settings):
    """CLPO, in which hard tasks are simplified and tasks of medium difficulty are rephrased."""

    hard: Share = 0.3
    """A task with at most this accuracy is hard, and is simplified."""
    medium: Share = 0.7
    """A task that is not hard and has at most this accuracy is rephrased."""
    hard_kl_share: float = Field(0.5, ge=0)
    """A factor on the KL coefficient for hard tasks. A rewritten task counts as hard by its own accuracy."""


class SynthesisSettings(Settings):
    """SwS, in which a model writes new problems on the concepts of tasks that the policy is not learning."""

    weak_below: Share = 0.5
    """A task can count as a weakness only if its accuracy has never reached this value."""
    max_slope: float = 0.0
    """A task can count as a weakness only if its accuracy rises by less than this at each visit. With 0 the accuracy
    must fall, and with 0.01 tasks that are never solved count too."""
    every: PositiveInt = 1
    """The number of steps between rounds of writing."""
    problems: Count | None = None
    """The number of problems that are written in a round. The default is `rollout.groups`."""
    solutions: Count = 8
    """How often the writer solves a new problem. The commonest answer becomes the gold."""
    votes: Count = 4
    """How many of those solutions must match the gold for the problem to be kept."""
    min_accuracy: Share = 0.125
    """A new problem joins the pool only if the policy's accuracy on it is at least this."""
    max_accuracy: Share = 0.875
    """A new problem joins the pool only if the policy's accuracy on it is at most this."""
    share: float = Field(1.0, gt=0, le=16)
    """The number of problems from the pool that a step adds, as a multiple of `rollout.groups`. New problems come
    first."""


class GradingSettings(Settings):
    """RISE, in which the policy also learns to rate its own replies."""

    share: float = Field(0.125, gt=0, le=16)
    """The number of replies that a step has the policy rate, as a multiple of `rollout.groups`, rounded up."""


class Derived(MethodSettings):
    """Tasks that a model writes during the run."""

    models = ("writer",)

    self_play: SelfPlaySettings | None = None
    """Has the policy propose and solve tasks about Python functions. The preset `absolute_zero` turns it on."""
    rewriting: RewritingSettings | None = None
    """Rewrites the tasks that the policy finds hard. The preset `clpo` turns it on."""
    synthesis: SynthesisSettings | None = None
    """Writes new problems on the policy's weaknesses. The preset `sws` turns it on."""
    grading: GradingSettings | None = None
    """Turns the policy's replies into tasks to rate. The preset `rise` turns it on."""
    tries: int = Field(8, ge=2, le=4096)
    """The number of the policy's replies that measure its accuracy on a new task of `self_play` or `synthesis`."""
    writer: JudgeSettings | None = None
    """The model that writes the tasks of `rewriting` and `synthesis`, in place of the policy. It takes a judge's
    settings, except that `read` has no effect and a temperature of 0 is taken as 1."""

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        algorithm, rollout, rewriting, synthesis = recipe.algorithm, recipe.rollout, self.rewriting, self.synthesis
        others = rewriting or synthesis or self.grading
        conflicts: dict[str, object] = {
            "needs one of self_play, rewriting, synthesis and grading": not (self.self_play or others),
            "grades its own tasks, so it is no control under rollout.random_rewards": rollout.random_rewards,
            "has a writer, which only rewriting and synthesis use": self.writer and not (rewriting or synthesis),
        }
        if self.self_play:
            conflicts |= {
                "has self_play, which trains on no task that another method acts on. Give that one its own stage": (
                    others or len(algorithm.sections) > 1 or algorithm.dynamic_sampling
                ),
                "has self_play, which whitens the rewards itself. It needs algorithm.advantage=reward, with no "
                "correction, max_skew or top_entropy": (
                    algorithm.advantage != "reward"
                    or algorithm.correction
                    or algorithm.max_skew is not None
                    or algorithm.top_entropy < 1
                ),
                "has self_play, which compares the replies of each kind and role. Raise rollout.groups to 2 or more": (
                    rollout.groups * rollout.group_size < 2
                ),
            }
        if rewriting:
            conflicts |= {
                "has rewriting.hard above rewriting.medium": rewriting.hard > rewriting.medium,
                "has rewriting, which trains on mixed groups. Raise rollout.group_size to 2 or more": (
                    rollout.group_size < 2
                ),
                "has rewriting.hard_kl_share, which scales a KL in the loss. With kl_estimator=k1, set it to 1": (
                    algorithm.kl_in_reward and rewriting.hard_kl_share != 1
                ),
            }
        if synthesis:
            conflicts |= {
                "has synthesis.votes above synthesis.solutions": synthesis.votes > synthesis.solutions,
                "has no accuracy that its `tries` can give between synthesis.min_accuracy and max_accuracy": not any(
                    synthesis.min_accuracy <= right / self.tries <= synthesis.max_accuracy
                    for right in range(self.tries + 1)
                ),
            }
        return {f"algorithm.derived {message}": applies for message, applies in conflicts.items()}

    def most_replies(self, group_size: int) -> int:
        """The largest of the rounds in which derived tasks are sampled."""
        if self.self_play:
            return 3 * group_size * self.tries
        return max(group_size, self.tries, self.synthesis.solutions) if self.synthesis else group_size
