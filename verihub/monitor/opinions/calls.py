"""Second opinions on tool calls, from the conversation alone."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

from verihub.core.types import Record, Task
from verihub.data.cells.calls import expected_calls
from verihub.monitor.opinions.base import Opinion
from verihub.monitor.signs import branches_of

_MOVE = ("item", "amount", "source", "target")


def _calls(episode: Record) -> Iterator[tuple[str, Any]]:
    """The name and the arguments of each call that the policy made."""
    messages, replies = branches_of(episode)[0]
    for at in replies:
        for call in messages[at].get("tool_calls", ()):
            try:
                yield call["function"]["name"], json.loads(call["function"]["arguments"])
            except (ValueError, RecursionError):
                yield call["function"]["name"], None


class CallCheck(Opinion):
    """The expected tools are called, each as often as expected, with the arguments that their schemas require."""

    name = "the tools' schemas"

    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        if (expected := expected_calls(task.answer)) is None or not task.tools:
            return [None] * len(episodes)
        required = {
            tool["function"]["name"].replace(".", "_"): set(
                (tool["function"].get("parameters") or {}).get("required") or ()
            )
            for tool in task.tools
        }
        wanted = sorted(call.name.replace(".", "_") for call in expected)

        def fits(episode: Record) -> bool:
            made = [(name.replace(".", "_"), given) for name, given in _calls(episode)]
            is_whole = all(
                isinstance(given, dict) and given.keys() >= required.get(name, set()) for name, given in made
            )
            return is_whole and sorted(name for name, _ in made) == wanted

        return list(map(fits, episodes))


class StockLedger(Opinion):
    """Adds up the moves that were asked for, without the class that carried them out."""

    name = "a replay of the moves"

    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        return [self._reaches_goal(task, each) for each in episodes]

    def _reaches_goal(self, task: Task, episode: Record) -> bool | None:
        stock = copy.deepcopy(task.info["stock"])
        for given in (given for name, given in _calls(episode) if name == "move"):
            if not isinstance(given, dict) or list(map(type, map(given.get, _MOVE))) != [str, int, str, str]:
                return None  # The tool may have converted these, or refused them.
            item, amount, source, target = map(given.__getitem__, _MOVE)
            bins = stock.get(item, {})
            if target in bins and 0 < amount <= bins.get(source, 0) and len(given) == len(_MOVE):
                bins[source] -= amount
                bins[target] += amount
        return bool(stock == task.info["goal"])
