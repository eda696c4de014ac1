"""The options of the `harbor` interaction."""

from typing import Self

from pydantic import model_validator

from verihub.core.settings import refuse_conflicts
from verihub.envs.interactions.workspace.interaction import GradedSettings


class HarborSettings(GradedSettings):
    """The settings of the `harbor` interaction.

    Unless you set `memory_mb` or `disk_mb`, each task's own limits hold. `max_turns` counts all steps together.
    """

    pass_env: tuple[str, ...] = ()
    """The environment variables of this machine that a `task.toml` may read with `${NAME}`.

    Any other takes the default that the task gives, or stays unset.
    """
    reward_range: tuple[float, float] = (0.0, 1.0)
    """The lowest and the highest number that a grader writes, such as `[0, 100]`. They are scaled to 0 and 1."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        refuse_conflicts({"reward_range must rise, as in [0, 100]": self.reward_range[0] >= self.reward_range[1]})
        return self
