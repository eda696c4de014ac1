"""What the server takes and gives. No request has a field for a verifier, a file or a module."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from verihub.core.errors import InputError
from verihub.core.messages import assistant_message, checked_message, tool_call
from verihub.core.types import Message, Reply, Split, Verdict
from verihub.core.wire import from_wire

MAX_REPLIES = 4096


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ChatMessage(_Request):
    role: str
    content: str
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    name: str | None = None


class OwnTask(_Request):
    prompt: str = ""
    answer: str | None = Field(None, coerce_numbers_to_str=True)
    info: Annotated[dict[str, Any], AfterValidator(from_wire)] = Field(default_factory=dict)
    context: list[ChatMessage] = Field(default_factory=list)
    tools: list[dict[str, Any]] = Field(default_factory=list)


class Transcript(_Request):
    """A reply with its conversation."""

    texts: list[str] = Field(min_length=1, description="The whole text of each message that the policy wrote.")
    messages: list[dict[str, Any]]
    tokens: list[int] = Field(default_factory=list)
    progress: tuple[NonNegativeInt, PositiveInt] = (0, 1)
    verdict: dict[str, Any] | None = Field(None, description="The interaction's verdict, if it gives one.")

    def reply(self) -> Reply:
        messages = tuple(map(checked_message, self.messages))
        if not any(each["role"] == "assistant" for each in messages):
            raise ValueError("none of the messages is the assistant's")
        verdict = Verdict(**self.verdict) if self.verdict else None
        reply = Reply(self.texts[-1], messages, tuple(self.tokens), verdict, tuple(self.texts[:-1]))
        reply.progress = self.progress
        return reply

    @model_validator(mode="after")
    def _is_a_reply(self) -> Self:
        try:
            self.reply()
        except (InputError, TypeError, AttributeError) as error:
            raise ValueError(str(error)) from None
        return self


class ScoreItem(_Request):
    env: str
    split: Split | None = Field(None, description="By default `train`, or `test` where all tasks are held out.")
    index: NonNegativeInt | None = None
    task: OwnTask | None = Field(None, description="A task of your own to grade, instead of an `index`.")
    replies: list[str | Transcript] = Field(max_length=MAX_REPLIES)
    ranked: bool = Field(False, description="Let a pairwise judge compare the replies with each other.")

    @model_validator(mode="after")
    def _has_one_task(self) -> Self:
        if (self.index is None) == (self.task is None):
            raise ValueError("give either `index` or `task`")
        return self


class ScoreRequest(_Request):
    items: list[ScoreItem] = Field(max_length=MAX_REPLIES)

    @model_validator(mode="after")
    def _is_not_too_large(self) -> Self:
        if sum(len(item.replies) for item in self.items) > MAX_REPLIES:
            raise ValueError(f"a request may have {MAX_REPLIES:,} replies")
        return self


class VerdictBody(BaseModel):
    status: Literal["ok", "error"]
    reward: float | None
    correct: bool | None
    extracted: str | None
    reason: str = Field(description="Empty for the server's own tasks, since it could give the gold away.")
    parts: dict[str, float]
    graded: bool = Field(True, description="False for a reply that broke its checker. It has the worst reward so far.")


class ScoreResult(BaseModel):
    verdicts: list[VerdictBody]
    lowest_reward: float


class ScoreResponse(BaseModel):
    results: list[ScoreResult]


class Reset(_Request):
    env: str | None = Field(None, description="The environment's id. It is optional if only one is served.")
    split: Split | None = None
    index: NonNegativeInt | None = None
    seed: NonNegativeInt | None = None
    episode_id: str | None = Field(None, max_length=255)


class Action(_Request):
    """A text, an assistant's message, or one of OpenEnv's two steps for tools."""

    reply: str | dict[str, Any] | None = Field(
        None,
        validation_alias=AliasChoices("reply", "message", "text"),
        description="A text, or an assistant's message.",
    )
    type: Literal["list_tools", "call_tool"] | None = None
    tool_name: str | None = Field(None, min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict, description="OpenEnv sends this, and it is ignored.")

    @model_validator(mode="before")
    @classmethod
    def _may_be_the_message(cls, given: Any) -> Any:
        is_message = isinstance(given, dict) and not given.keys().isdisjoint({"role", "content", "tool_calls"})
        return {"reply": given} if is_message and given.keys().isdisjoint({"reply", "message", "text"}) else given

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.reply is None) == (self.type is None):
            raise ValueError("give either a `reply` or a `type`")
        if (self.type == "call_tool") != (self.tool_name is not None):
            raise ValueError("a `tool_name` and the type `call_tool` go together")
        if isinstance(self.reply, dict):
            if self.reply.keys().isdisjoint({"content", "tool_calls"}):
                raise ValueError("a message needs `content` or `tool_calls`")
            assistant_message(self.reply)
        return self

    @property
    def said(self) -> str | Message:
        if self.tool_name:
            return Message(role="assistant", content="", tool_calls=[tool_call(0, self.tool_name, self.arguments)])
        return assistant_message(self.reply) if isinstance(self.reply, dict) else self.reply or ""


class Step(BaseModel):
    action: Action
    episode_id: str | None = Field(None, description="The id from the reset. It is optional if one episode is open.")
    request_id: str | None = Field(
        None, min_length=1, max_length=255, description="An id for the step, which makes it safe to send again."
    )


class Observation(BaseModel):
    text: str = Field("", description="What `messages` say, as one text.")
    messages: list[dict[str, Any]] = Field(
        [], description="The prompt, the tools' results, or the user's next message."
    )
    episode_id: str | None = None
    correct: bool | None = None
    tools: list[dict[str, Any]] | None = Field(
        None, description="The tools, in OpenAI's form after a reset, and otherwise in MCP's."
    )
    tool_name: str | None = Field(None, description="The tool that a `call_tool` action called.")
    result: str | None = None
    error: dict[str, str] | None = None


class StepResponse(BaseModel):
    observation: Observation
    reward: float | None = None
    done: bool = False

    def body(self) -> dict[str, Any]:
        """The response without the keys that do not apply, by which OpenEnv's clients tell observations apart."""
        return {**self.model_dump(), "observation": self.observation.model_dump(exclude_unset=True)}


class State(BaseModel):
    episode_id: str | None = None
    step_count: int = 0
    env: str | None = None
    split: Split | None = None
    index: int | None = None


def explained(problems: Sequence[Mapping[str, Any]]) -> str:
    """Describe validation errors without quoting the input, which may be huge."""
    return "; ".join(f"{'.'.join(map(str, each['loc'])):.200}: {each['msg']}" for each in problems[:5])
