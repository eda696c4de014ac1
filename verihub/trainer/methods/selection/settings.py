"""The keys under `algorithm.selection`, and the papers that are presets of them. See docs/selection.md."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveInt

from verihub.trainer.methods.settings import MethodSettings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

Schedule = Literal["equal", "hardness"]
Ranking = Literal["hardest", "aligned", "varied"]

PRESETS: dict[str, dict[str, Any]] = {
    "dars": {"advantage": "centred", "selection": {"more_replies": "equal", "max_group_size": 32}},
    "dars_hw": {"advantage": "centred", "selection": {"more_replies": "hardness", "max_group_size": 64}},
    "self": {"selection": {"skip_solved": True}},
    "rstar2_agent": {"normaliser": "token", "clip_high": 0.28, "selection": {"keep": "clean"}},
    "limr": {"selection": {"rank": "aligned", "min_score": 0.6}},
    "drive": {"selection": {"rank": "hardest", "top_share": 0.25}},
    "one_shot_rlvr": {"entropy_coef": 0.001, "selection": {"rank": "varied", "top_tasks": 1}},
}
# Beside the first, these are what the `python` interaction and a workspace say of a program that did not end well.
_ERROR_WORDS = ("error", "program failed", "ran out of", "wrote too much", "printed too much", "exit status:")


class Selection(MethodSettings):
    """Which tasks are sampled, how many replies they get, and which of the replies are learnt from."""

    files = ("pilot",)

    more_replies: Schedule | None = None
    """Gives a task more replies when under half of its group is right, as in DARS. `equal` lifts each hard task's total
    advantage to that of a half-solved one, and `hardness` lifts harder tasks further."""
    max_group_size: int = Field(32, ge=3, le=4096)
    """The most replies that `more_replies` gives a task in all. `keep` and PROF multiply this number before they choose
    among the replies."""

    skip_solved: bool = False
    """Whether each task first gets one greedy reply, and is skipped if that reply is right."""

    keep: Literal["clean", "concise"] | None = None
    """Samples a larger group and learns from a part of it. `clean` keeps the right replies with the fewest tool
    failures, and wrong ones at random. `concise` keeps the shortest right replies and the longest wrong ones."""
    oversample: int = Field(2, ge=2, le=64)
    """Under `keep`, a task gets this many times `rollout.group_size` replies."""
    error_words: tuple[Annotated[str, Field(min_length=1)], ...] = Field(_ERROR_WORDS, min_length=1)
    """Under `keep: clean`, a tool's result counts as a failure if it contains one of these texts, in any case."""

    rank: Ranking | None = None
    """Trains only on the tasks that score highest by their past accuracy. `hardest` prefers a low latest accuracy,
    `aligned` an accuracy that follows the mean of all tasks, and `varied` one with a high variance."""
    pilot: str | None = Field(None, min_length=1)
    """The folder of an earlier run on the same tasks, which gives `rank` their history. Without it, `rank: hardest`
    reads this run's earlier stages."""
    min_score: float | None = Field(None, le=1)
    """The least score under `rank` that a task needs to be kept."""
    top_share: float | None = Field(None, gt=0, lt=1)
    """The share of each environment's ranked tasks that is kept, rounded up."""
    top_tasks: PositiveInt | None = None
    """The number of each environment's ranked tasks that is kept. It wins over `top_share`."""

    def most_replies(self, group_size: int) -> int:
        return (self.max_group_size if self.more_replies else group_size) * (self.oversample if self.keep else 1)

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        key, size = "algorithm.selection", recipe.rollout.group_size
        reads_verdicts = self.more_replies or self.skip_solved or self.keep
        limits = (self.min_score, self.top_share, self.top_tasks)
        return {
            f"{key} does nothing without one of more_replies, skip_solved, keep and rank": (
                not (reads_verdicts or self.rank)
            ),
            f"{key}.more_replies and keep compare a task's replies, so rollout.group_size must be 2 or more": (
                (self.more_replies or self.keep) and size < 2
            ),
            f"{key}.max_group_size is {self.max_group_size}, which leaves no room beyond a group of {size}. Raise it": (
                self.more_replies and self.max_group_size <= size
            ),
            f"{key} chooses by the verifier's verdicts, which random_rewards and self_reward must not learn from": (
                reads_verdicts and (recipe.rollout.random_rewards or recipe.algorithm.self_reward)
            ),
            f"under {key}.skip_solved only one reply to a task measures the policy, so mixture.revisit must be 1": (
                self.skip_solved and recipe.mixture.revisit < 1
            ),
            f"{key}.rank needs one of min_score, top_share and top_tasks": self.rank and limits == (None,) * 3,
            f"{key}.pilot, min_score, top_share and top_tasks need {key}.rank": (
                not self.rank and (self.pilot or limits != (None,) * 3)
            ),
            f"the rank `{self.rank}` reads a pilot run. Train one, and name its folder as {key}.pilot": (
                self.rank in ("aligned", "varied") and not self.pilot
            ),
        }
