"""An episode's conversation and task as a log's line holds them, in every format. See docs/run-folder.md.

A resumed folder has lines of both formats, so each line is read by what it holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from verihub.core.messages import read_message
from verihub.core.types import Message, Record, Reply, Task, Verdict
from verihub.core.wire import from_wire, to_wire


def transcript_fields(line: Mapping[str, Any], messages: Sequence[Message]) -> Record:
    """Return the fields that a log's line needs to hold its conversation, without repeating its prompt or reply."""
    if len(messages) > 1 and not line["earlier_turns"]:
        *context, asked, _ = messages
        short: Record = {"context": context} if context else {}
        short["instruction"] = asked["content"][len(line["prompt"]) :]
        if messages_of({**line, **short}) == list(messages):
            return short
    return {"messages": list(messages)} if messages else {}


def messages_of(line: Mapping[str, Any], context: Sequence[Message] = ()) -> list[Message]:
    """The whole conversation. Format 1 did not log what came before the prompt, so there `context` stands for that."""
    if "messages" in line:
        return list(line["messages"])
    before = line.get("context", ()) if "instruction" in line else context
    messages = [*before, Message(role="user", content=line["prompt"] + line.get("instruction", ""))]
    for turn in line.get("earlier_turns", ()):
        messages += [read_message(turn["reply"]), Message(role="user", content=turn["observation"] or "")]
    return [*messages, read_message(line["reply"], with_tools=bool(line.get("tools")))]


def with_transcript(line: Mapping[str, Any]) -> Record:
    """Give a line of `episodes.jsonl` its whole conversation, whichever release wrote it.

    Args:
        line: One line of the log, parsed as JSON.

    Returns:
        A copy of the line that has `messages`, `tools` and `turn_rewards`.

    Example:
        >>> from verihub.core.transcripts import with_transcript
        >>> with_transcript({"prompt": "1 + 1?", "reply": "2"})["messages"]
        [{'role': 'user', 'content': '1 + 1?'}, {'role': 'assistant', 'content': '2'}]
    """
    unpaid = [0.0] * (len(line.get("earlier_turns", ())) + 1)
    return {"tools": [], "turn_rewards": unpaid, **line, "messages": messages_of(line)}


def reply_of(line: Mapping[str, Any], task: Task) -> Reply:
    """Rebuild the reply that the verifier was given. Only its tokens and the run's progress are not logged."""
    own = line.get("interaction_verdict")
    messages, verdict = tuple(messages_of(line, task.context)), Verdict(**own) if own else None
    return Reply(line["reply"], messages, (), verdict, tuple(turn["reply"] for turn in line.get("earlier_turns", ())))


def task_fields(task: Task) -> Record:
    """Return the fields that store a task. There are none if JSON would change the task, whose id then finds it."""
    given = {each.name: getattr(task, each.name) for each in fields(task) if each.name != "prompt"}
    stored = {name: to_wire(value) for name, value in given.items() if value or name == "answer"}
    is_whole = all(repr(from_wire(value)) == repr(given[name]) for name, value in stored.items())
    return {"task": stored} if is_whole else {}


def stored_task(line: Mapping[str, Any]) -> Task | None:
    if "task" not in line:
        return None
    return Task(line["prompt"], **{name: from_wire(value) for name, value in line["task"].items()})
