"""What a task asks of the conversation: facts that must be told, and assertions that a judge checks."""

import asyncio
import functools
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from verihub.core.messages import tool_call
from verihub.core.types import Message, Task, Verdict
from verihub.core.words import occurrences
from verihub.data.retail.database import load_database
from verihub.data.retail.shop import Shop
from verihub.envs.interactions.retail.tools import result_of
from verihub.envs.interactions.turns import shortened
from verihub.envs.interactions.user import or_blame
from verihub.verifiers.judged.asking import AskingVerifier

_NUMBER = re.compile(r"(?<![\w.])\d++(?>(?:,\d{3})*)(?>(?:\.\d++)?)(?!\w)", re.ASCII)
_RESULT_CHARACTERS = 1000
_ASKED = (
    "The conversation has one JSON object for each message between an agent and a customer. The customer sees neither "
    "tool calls nor their results. Did the agent do what the expectation says? An agent that offers several "
    "conflicting answers, or only claims to have met the expectation, did not."
)


def is_told(fact: str, messages: Sequence[Message]) -> bool:
    """Whether the policy said the fact as whole words or as an equal number. So 10 is not found in an order's id."""
    said = "\n".join(message["content"] for message in messages if message["role"] == "assistant")
    if _NUMBER.fullmatch(fact):
        return _value(fact) in map(_value, _NUMBER.findall(said))
    return bool(occurrences(fact.replace(",", ""), said.replace(",", "")))


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


class AssertionJudge(AskingVerifier):
    """Asks a judge about a task's `nl_assertions`. The reply that it grades is a `transcript`."""

    async def score(self, task: Task, reply: str) -> Verdict:
        return await self._grade(task, reply)

    async def _grade(self, task: Task, text: str) -> Verdict:
        asked = [
            or_blame(
                functools.partial(self._holds, each, text),
                functools.partial(self._control, each, task),
                "the judge",
            )
            for each in task.info["nl_assertions"]
        ]
        failed = [str(number) for number, holds in enumerate(await asyncio.gather(*asked), 1) if not holds]
        return Verdict.wrong(reason=f"these nl_assertions fail: {', '.join(failed)}") if failed else Verdict.right()

    async def _control(self, assertion: str, task: Task) -> bool:
        """Try the judge on the task's own calls. If it cannot read those, no episode is to blame for its failure."""
        uncached = Message(role="assistant", content=uuid.uuid4().hex)
        return await self._holds(assertion, transcript([*_replayed(task), uncached]))

    async def _holds(self, assertion: str, text: str) -> bool:
        question = self._question({"conversation": text, "expectation": assertion}, _ASKED, ["Yes", "No"])
        return bool((await self._judge.ask(question))["probabilities"]["Yes"] > 0.5)


def _replayed(task: Task) -> Iterator[Message]:
    shop = Shop(load_database(Path(task.info["database"])))
    for action in task.info["actions"] or ():
        call = tool_call(0, action["name"], action["arguments"])
        yield Message(role="assistant", content="", tool_calls=[call])
        yield Message(role="tool", content=result_of(shop, call["function"]))


def transcript(messages: Sequence[Message]) -> str:
    """Write the conversation as JSON lines, so that the policy cannot forge a line of the customer's or a tool's."""
    lines: list[dict[str, str]] = []
    for message in messages:
        if message["role"] == "tool":
            lines.append({"tool result": shortened(message["content"], _RESULT_CHARACTERS)})
        elif message["content"]:
            lines.append({"agent" if message["role"] == "assistant" else "customer": message["content"]})
        calls = (call["function"] for call in message.get("tool_calls", ()))
        lines += [{"tool call": shortened(f"{c['name']} {c['arguments']}", _RESULT_CHARACTERS)} for c in calls]
    return "\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
