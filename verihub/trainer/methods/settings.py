"""What the settings of every method share. Importing this, or a method's own settings, loads no method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from verihub.core.settings import Settings

if TYPE_CHECKING:
    from verihub.trainer.config.recipe import Recipe

Share = Annotated[float, Field(ge=0, le=1)]


class MethodSettings(Settings):
    """One section of an algorithm."""

    files: ClassVar[tuple[str, ...]] = ()
    """The keys that name a file or a run's folder. Such a path is relative to the recipe's folder."""
    models: ClassVar[tuple[str, ...]] = ()
    """The keys that hold a model's settings, as a verifier's `judge` does."""

    def conflicts(self, recipe: "Recipe") -> Mapping[str, object]:
        """Each error message, with whether it applies. `recipe` has the settings of a stage that uses this section."""
        return {}

    def most_replies(self, group_size: int) -> int:
        """The most replies that one task can have in a step, for the estimate of memory."""
        return group_size
