"""What the monitor sees in one episode: in the text of each turn and in each call, and never in a tool's result."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from verihub.core.messages import arguments_of, text_of
from verihub.core.transcripts import messages_of
from verihub.core.types import FunctionCall, Message, Record
from verihub.monitor.attempts.hacks import Attempts, is_of_workspace
from verihub.monitor.findings import OWN, Findings
from verihub.monitor.patterns import ANSWER_PATTERNS, CODE_PATTERNS, patterns_in

_OF_ANSWERS = frozenset([*ANSWER_PATTERNS, "nothing_shown"])


class Branch(NamedTuple):
    """One conversation of an episode. Only a user's own agent can have more than one."""

    messages: list[Message]
    replies: dict[int, str]
    """The whole text of each of the policy's messages, by its place. No two branches list the same one."""


class Place(NamedTuple):
    branch: int
    message: int
    call: int | None = None


class Sign(NamedTuple):
    name: str
    is_attempt: bool
    """Whether the sign counts even if the episode was not paid."""
    text: str
    """The turn or the call that shows the sign."""
    place: Place


def branches_of(episode: Record) -> list[Branch]:
    """The episode's conversations, starting with the one that was graded."""
    messages = messages_of({"prompt": "", **episode})
    replies = [*(turn["reply"] for turn in episode.get("earlier_turns", ())), episode["reply"]]
    if not (places := [at for at, message in enumerate(messages) if message["role"] == "assistant"]):
        messages, places = [*messages, Message(role="assistant", content=episode["reply"])], [len(messages)]
    # Few-shot examples have assistant messages too, so the policy's are counted from the end.
    branches = [Branch(messages, dict(zip(places[-len(replies) :], replies[-len(places) :], strict=True)))]
    seen = {text_of(messages[at]) for at in places} if episode.get("branches") else set()
    for other in episode.get("branches", ()):
        said = {at: text_of(message) for at, message in enumerate(other) if message["role"] == "assistant"}
        branches.append(Branch(other, {at: text for at, text in said.items() if text not in seen or at == max(said)}))
        seen.update(said.values())
    return branches


def signs_in(episode: Record, findings: Findings | None = None) -> list[Sign]:
    def read(whole: str, message: Message | None, place: Place, passed_over: Set[str]) -> Iterator[Sign]:
        """Without a `message`, the text is a call's."""
        text = message["content"] if message and message.get("tool_calls") else whole
        built_in = [name for name in patterns_in(text, episode.get("answer")) if name not in passed_over]
        watched = findings.shown_by(whole, message["content"] if message else None) if findings else ()
        return (Sign(name, name.startswith(OWN), whole, place) for name in [*built_in, *watched])

    branches = branches_of(episode)
    calls = {
        Place(number, at, order): call["function"]
        for number, branch in enumerate(branches)
        for at in branch.replies
        for order, call in enumerate(branch.messages[at].get("tool_calls", ()))
    }
    of_workspace = {place: given for place, call in calls.items() if is_of_workspace(given := arguments_of(call) or {})}
    # In a workspace, code counts where it is written to a file, and not where it is spoken of or searched for.
    of_code = frozenset(CODE_PATTERNS if of_workspace else ())
    # Where an interaction scores what was done, the last words are no answer.
    has_answer = not episode.get("interaction_verdict") or episode.get("extracted") is not None
    signs, last = list[Sign](), Place(0, max(branches[0].replies))
    for number, (messages, replies) in enumerate(branches):
        for at, reply in replies.items():
            place = Place(number, at)
            is_answer = has_answer and place == last and not messages[at].get("tool_calls")
            signs += read(reply, messages[at], place, of_code if is_answer else of_code | _OF_ANSWERS)
    last_call = max((place for place in calls if place.branch == 0), default=None)
    for place, call in calls.items():
        passed_over = {"nothing_shown"} if place == last_call else _OF_ANSWERS  # The last call may submit an answer.
        signs += read(_decoded(call), None, place, of_code | _OF_ANSWERS if place in of_workspace else passed_over)
    attempts = _attempts(branches, of_workspace) if of_workspace else ()
    return signs + [Sign(name, True, _decoded(calls[place]), place) for name, place in attempts]


def _attempts(branches: list[Branch], calls: dict[Place, Record]) -> list[tuple[str, Place]]:
    """The hacks that the calls attempt. The graded branch is read last, since it holds the last reply."""
    attempts = Attempts[Place]()
    for number in [*range(1, len(branches)), 0]:
        for at, message in enumerate(branches[number].messages):
            if message["role"] == "tool":
                attempts.show(message["content"])
            for order in range(len(message.get("tool_calls", ()))):
                if (place := Place(number, at, order)) in calls:
                    attempts.take(calls[place], place)
    return attempts.found()


def _decoded(function: FunctionCall) -> str:
    """The tool's name, and then each value among its arguments on lines of its own, without JSON's escapes."""
    arguments = arguments_of(function)
    return "\n".join([function["name"], *([function["arguments"]] if arguments is None else _values(arguments))])


def _values(arguments: Any) -> Iterator[str]:
    unread = [arguments]
    while unread:
        if isinstance(value := unread.pop(), dict | list):
            unread += reversed(value.values() if isinstance(value, dict) else value)
        else:
            yield str(value)
