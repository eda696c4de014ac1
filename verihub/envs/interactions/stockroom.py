"""The `stockroom` interaction: goods are moved between bins, and the bins must end as the task orders."""

from collections.abc import Sequence

from verihub.core.types import Message, Task, Verdict
from verihub.envs.interactions.tools.hosted import Hosted, ToolLimits
from verihub.envs.interactions.tools.stateful import ClassInteraction
from verihub.envs.interactions.turns import MaxTurns

_REVISION = "764a9c978034b302d244b86962f0a7fc"
"""Change it with the tools or the score. With a hash of this file, even a new comment would stop runs from resuming."""


class Bins:
    def __init__(self, task: Task) -> None:
        self._stock: dict[str, dict[str, int]] = task.info["stock"]
        self._goal = task.info["goal"]

    def count(self, item: str) -> dict[str, int]:
        """Say how many of an item are in each bin."""
        if item not in self._stock:
            raise ValueError(f"the items are {', '.join(self._stock)}")
        return self._stock[item]

    def move(self, item: str, amount: int, source: str, target: str) -> str:
        """Move an amount of an item from one bin to another. A bin is named by its letter."""
        bins = self.count(item)
        if source == target or not {source, target} <= bins.keys():
            raise ValueError(f"give two different bins of {', '.join(bins)}")
        if not 0 < amount <= bins[source]:
            raise ValueError(f"the amount must be at least 1, and no more than bin {source} holds")
        bins[source] -= amount
        bins[target] += amount
        return f"Moved {amount}."

    def score(self, messages: Sequence[Message]) -> Verdict:
        wrong = [item for item, bins in self._stock.items() if bins != self._goal[item]]
        return Verdict.wrong(reason=f"not as ordered: {', '.join(wrong)}") if wrong else Verdict.right()


class StockroomSettings(ToolLimits):
    """The settings of the `stockroom` interaction."""

    max_turns: MaxTurns = 16
    """The most messages that the policy may send. The bins are then scored as they stand."""


class Stockroom(ClassInteraction):
    """Gives the policy the tools `count` and `move`, and pays 1 if the bins end as a `stockroom` task orders."""

    Settings = StockroomSettings
    scores = True
    instruction = "Use the tools, and move nothing else. When you have finished, say so."

    def __init__(self, settings: StockroomSettings) -> None:
        super().__init__(Hosted("stockroom", None, settings, {}, given=Bins))
        self.files, self.revision = (), _REVISION

    def task_problem(self, task: Task) -> str | None:
        return None if task.info.keys() >= {"stock", "goal"} else "it takes tasks of the generator stockroom"
