"""Plain records: what is asked, what the model wrote, and how it was judged."""

import itertools
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict

from verihub.core.errors import ReplyFault, VerifierError

Split = Literal["train", "test", "all"]
StopReason = Literal["stop", "length"]
Source = Literal["policy", "extra", "hinted", "given", "derived"]
"""How an episode came about. Only `policy` is a fair sample of the policy on the environment's tasks.

`extra` is any other reply of the policy's to such a task, `hinted` one that saw a hint, `given` one that the policy
did not write, and `derived` one to a task that the run made.
"""
Tokens = tuple[int, ...]
Record = dict[str, Any]
"""One object of a JSON file or log."""

MAX_REASON, MAX_EXTRACTED = 1000, 4000
_MAX_EXPONENT = 700


ToolSchema = Mapping[str, Any]
"""In OpenAI's form: `{"type": "function", "function": {"name", "description", "parameters"}}`."""


class FunctionCall(TypedDict):
    name: str
    """The tool's name. It is empty if the model began a call that cannot be read."""
    arguments: str
    """The arguments as the model wrote them, which should be a JSON object."""


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(TypedDict):
    """A chat message in OpenAI's form."""

    role: str
    content: str
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    """In a tool's result, the name of the tool."""


class Conversation(NamedTuple):
    """An episode so far."""

    messages: tuple[Message, ...]
    replies: tuple[str, ...]
    """The whole text of each message that the policy wrote, with its reasoning and its calls."""


@dataclass(frozen=True, slots=True)
class Task:
    """One problem. A generator returns it, and a checker is given it.

    The model sees only `context`, `prompt` and `tools`.

    Example:
        >>> task = verihub.Task("What is 2 + 3?", "5", {"level": 1})
        >>> task.answer, task.info["level"]
        ('5', 1)
    """

    prompt: str
    """The user's message that asks the question."""
    answer: str | None = None
    """The right answer, which is also called the gold. It is None if the verifier needs none."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """Anything else that the verifier needs. For a task from a file, it holds the row's other columns."""
    context: tuple[Message, ...] = field(default=(), kw_only=True)
    """Chat messages that come before the prompt, in OpenAI's form."""
    key: str = field(default="", kw_only=True)
    """A name for the problem behind the wording. Tasks with one key, such as 2+3 and 3+2, share a split."""
    tools: tuple[ToolSchema, ...] = field(default=(), kw_only=True)
    """The schemas of tools that a reply may call. Nothing runs these calls: the verifier grades them."""

    @property
    def question(self) -> str:
        """The context and the prompt as one text, without any system message."""
        return "\n".join([*(m["content"] for m in self.context if m["role"] != "system"), self.prompt])

    @property
    def identity(self) -> str:
        """The `key`, or else the normalised question. Tasks with one identity always fall in the same split."""
        return self.key or text_identity(self.question)

    @property
    def variant(self) -> tuple[str, ...]:
        """The identity together with the system messages and the tools, to tell apart tasks that differ in those."""
        systems = (text_identity(message["content"]) for message in self.context if message["role"] == "system")
        return (self.identity, *systems, *map(repr, self.tools))


def text_identity(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _cut(text: str, limit: int) -> str:
    """Shorten a text in the middle. A verdict is logged with each episode, so it must stay short."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """A verifier's decision on one reply. A checker may return one, instead of a bool or a number, to say more.

    Example:
        >>> def check(task, reply):
        ...     said = reply.split()[-1]
        ...     return verihub.Verdict(reward=float(said == task.answer), extracted=said, reason="read the last word")
        >>> [verdict] = verihub.score([{"answer": "2", "response": "It is 3"}], check)
        >>> verdict.reward, verdict.extracted
        (0.0, '3')
    """

    reward: float | None
    """The reward, which must be a finite number. It is None only if `status` is `"error"`."""
    correct: bool | None = None
    """Whether the answer is right, apart from any shaping of the reward. It is None if that has no meaning."""
    extracted: str | None = None
    """The answer that was found in the reply. It is None if there was none to grade."""
    reason: str = ""
    """A short explanation of the reward."""
    status: Literal["ok", "error"] = "ok"
    """`"ok"`, or `"error"` if the verifier itself failed and gives no reward."""
    parts: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The terms that the reward was made from, by name. Each is logged separately."""
    graded: bool = True
    """False if the reply was cut off or broke its checker. Such a reply never outranks one that was graded."""
    detail: str = field(default="", repr=False, compare=False)
    """Text for the logs alone, such as a hidden test's values. Unlike `reason`, it can never reach the model."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", _cut(str(self.reason or ""), MAX_REASON))
        object.__setattr__(self, "detail", _cut(str(self.detail or ""), MAX_EXTRACTED))
        if self.extracted is not None:
            object.__setattr__(self, "extracted", _cut(str(self.extracted), MAX_EXTRACTED))
        if self.status == "error":
            if self.reward is not None or self.correct is not None:
                raise ValueError("an error verdict has neither reward nor correctness")
        elif self.status != "ok":
            raise ValueError(f"a verdict's status is 'ok' or 'error', not {self.status!r}")
        elif self.reward is None or not math.isfinite(self.reward):
            raise ValueError(f"a verdict's reward must be a finite number, not {self.reward!r}")
        else:
            # Users' checks often return numpy scalars, which JSON cannot hold.
            object.__setattr__(self, "reward", float(self.reward))
            object.__setattr__(self, "correct", None if self.correct is None else bool(self.correct))
            if self.parts:
                if not all(map(math.isfinite, self.parts.values())):
                    raise ValueError(f"a verdict's parts must be finite numbers, not {self.parts!r}")
                object.__setattr__(self, "parts", {str(name): float(part) for name, part in self.parts.items()})

    @property
    def is_right(self) -> bool:
        """The value of `correct`. If that is None, a reward of 1 or more counts as right."""
        return (self.reward or 0) >= 1 if self.correct is None else self.correct

    @classmethod
    def right(cls, extracted: str | None = None, reason: str = "") -> Self:
        """Make the verdict for a right answer, with a reward of 1."""
        return cls(reward=1.0, correct=True, extracted=extracted, reason=reason)

    @classmethod
    def wrong(cls, extracted: str | None = None, reason: str = "") -> Self:
        """Make the verdict for a wrong answer, with a reward of 0."""
        return cls(reward=0.0, correct=False, extracted=extracted, reason=reason)

    @classmethod
    def ungradable(cls, reason: str) -> Self:
        """Make the verdict for a reply that cannot be graded. It gets 0, or the worst reward if that is negative."""
        return cls(reward=0.0, correct=False, reason=reason, graded=False)

    @classmethod
    def error(cls, reason: str) -> Self:
        """Make the verdict for a failure of the verifier itself. The reply gets no reward."""
        return cls(reward=None, status="error", reason=reason)

    @classmethod
    def of_failure(cls, error: VerifierError) -> Self:
        """Turn an exception into a verdict: `ungradable` if the reply caused it, and else `error`."""
        return cls.ungradable(str(error)) if isinstance(error, ReplyFault) else cls.error(str(error))


class Reply(str):
    """The whole text of an episode's last reply. It carries the episode along, for verifiers that need more."""

    messages: tuple[Message, ...]
    """The whole conversation, from its system message to this reply and the results of its calls."""
    tokens: Tokens
    """All the tokens that the policy sampled in the episode, if the engine gave tokens."""
    verdict: Verdict | None
    """The interaction's own verdict, if it scores its episodes."""
    replies: tuple[str, ...]
    """The whole text of each message that the policy wrote. This reply is the last."""
    state: Mapping[str, Any] | None = None
    """The attributes of the interaction's class as the episode ended, for a verifier that reads them."""
    progress: tuple[int, int] = (0, 1)
    """In training, the number of steps done when the reply was sampled, and the run's total."""
    task: Task | None = None
    """In a scored file, the task of this reply's own row. A group's rows may differ in their other columns."""

    def __new__(
        cls,
        text: str,
        messages: tuple[Message, ...] = (),
        tokens: Tokens = (),
        verdict: Verdict | None = None,
        earlier: tuple[str, ...] = (),
    ) -> Self:
        reply = super().__new__(cls, text)
        reply.messages, reply.tokens, reply.verdict = messages, tokens, verdict
        reply.replies = (*earlier, str(text))
        return reply

    @property
    def message(self) -> Message:
        return next(each for each in reversed(self.messages) if each["role"] == "assistant")


@dataclass(frozen=True, slots=True)
class TaskId:
    env: str
    split: Split
    index: int
    difficulty: int | None = None
    """The difficulty that a curriculum chose. It is None if the entry's own is used."""


class Origin(NamedTuple):
    """Where a task is in its owner's files. A generated task has none of these."""

    row: int | None = None
    """The row's number, as error messages give it."""
    id: str | int | float | None = None
    file: str | None = None
    """The file's name, if the environment has several files."""


class Annealing(NamedTuple):
    """A factor on the temperature, which falls along a reply."""

    start: float
    floor: float
    span: float
    """The number of tokens after which the factor has fallen by e - 1."""
    warmup: int
    """The number of tokens at the start of a reply whose factor is 1."""

    def factor(self, position: int) -> float:
        """Return the factor for a reply's token, counted from 0."""
        if position < self.warmup:
            return 1.0
        return max(self.floor, 1 + self.start - math.exp(min(position / self.span, _MAX_EXPONENT)))


class TokenStats(NamedTuple):
    """The distribution that a token was sampled from: its entropy, and its two likeliest tokens."""

    entropy: float
    first: int
    second: int
    first_prob: float
    second_prob: float


@dataclass(frozen=True, slots=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    """A reply ends at the first of these strings, and keeps it."""
    # These two are not in the repr, since a stored study has a hash of that.
    annealing: Annealing | None = field(default=None, repr=False)
    with_stats: bool = field(default=False, repr=False)
    """Whether the engine fills in `Turn.stats`."""


class EpisodeKey(NamedTuple):
    """Names an open episode to an engine."""

    batch: int
    """A number that differs for each set of episodes that are begun together."""
    place: int
    """The episode's position in that set. It stays the same when a step is taken again."""


@dataclass(frozen=True, slots=True)
class Request:
    """Asks an engine for `n` replies to one prompt."""

    prompt: Tokens
    n: int
    sampling: Sampling
    seed: int
    urgent: bool = False
    """Whether it goes before requests that are sampled ahead of need."""
    messages: tuple[Message, ...] = ()
    """The prompt, for a server that takes no tokens."""
    tools: tuple[ToolSchema, ...] = ()
    episodes: tuple[EpisodeKey, ...] = ()
    """The episode of each reply, if the episodes may have more turns."""
    is_later_turn: bool = False
    """Whether it continues one episode. Such a request arrives whenever that episode's tools have answered."""
    must_call: bool = False
    """Whether a server must make the reply call one of the tools."""
    prefix: "Turn | None" = None
    """The start of each reply, which counts towards `max_tokens`. The turns that come back include it."""


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply, with the exact tokens that went in and came out."""

    prompt: Tokens
    tokens: Tokens
    """Sampled tokens, end-of-sequence included."""
    logprobs: Sequence[float]
    """Each token's log-probability, after temperature and annealing, and before top-p. A forced token has 0."""
    text: str
    stop_reason: StopReason
    policy_version: int
    """The version of the weights that sampled the first token."""
    observation: str | None = None
    """What the environment answered, if the episode went on."""
    reported_length: int = 0
    """The length that a server reported, since a server gives no tokens."""
    failure: str | None = None
    """Why there is no reply, where a server filtered, aborted or refused the request."""
    message: Message | None = None
    """The reply as a message, where a server has read it."""
    reward: float = 0.0
    """The reward for this turn alone. The episode's verdict includes it."""
    updates: tuple[tuple[int, int], ...] = ()
    """For each weight update during sampling, the number of tokens before it and the new version."""
    steered_from: int | None = None
    """The index of the first annealed or forced token. Before it, `logprobs` are what the learner computes."""
    stats: tuple[TokenStats, ...] = ()
    """Each token's statistics, if the request asked for them."""

    @property
    def length(self) -> int:
        return len(self.tokens) or self.reported_length

    @property
    def version_runs(self) -> list[tuple[int, int]]:
        """Each version of the weights that sampled part of the turn, in order, with its number of tokens."""
        starts = [(0, self.policy_version), *self.updates, (self.length, 0)]
        return [(version, end - start) for (start, version), (end, _) in itertools.pairwise(starts)]


class AgentLog(NamedTuple):
    """The parts of an episode that its turns do not show, when a user's agent played it."""

    replies: tuple[str, ...]
    """The whole text of each reply in the episode's `messages`. The last is the one to grade."""
    branches: tuple[tuple[Message, ...], ...]
    """The agent's other conversations with the policy."""


@dataclass(frozen=True, slots=True)
class Episode:
    turns: tuple[Turn, ...]
    verdict: Verdict
    graded: bool = True
    """False where the verifier was not asked: the reply was cut off, or broke its template's form."""
    messages: tuple[Message, ...] = ()
    """The whole conversation."""
    tools: tuple[ToolSchema, ...] = ()
    interaction_verdict: Verdict | None = None
    """What `Reply.verdict` was. It came from state that is gone, so grading again needs it."""
    instead: Verdict | None = None
    """A verdict that the monitor gives the learner instead of `verdict`. An error leaves the episode out."""
    agent: AgentLog | None = None
    source: Source = "policy"
    notes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What the training methods found or changed in this episode, as JSON for the log."""
    self_reward: Verdict | None = None
    """A verdict from a majority vote. The learner takes it instead of `verdict`, unless `instead` is set."""
    cost: int | None = None
    """The number of tokens that were sampled for it, if that is not its length. A branch shares its prefix."""
    masked: int = 0
    """The number of tokens at its start that get no advantage."""

    @property
    def reply(self) -> str:
        """The text that is graded."""
        return self.agent.replies[-1] if self.agent else self.turns[-1].text

    @property
    def length(self) -> int:
        return sum(turn.length for turn in self.turns)

    @property
    def sampled_tokens(self) -> int:
        return self.length if self.cost is None else self.cost

    @property
    def version_runs(self) -> list[tuple[int, int]]:
        runs = itertools.groupby((run for turn in self.turns for run in turn.version_runs), key=lambda run: run[0])
        return [(version, sum(count for _, count in alike)) for version, alike in runs]

    @property
    def truncated(self) -> bool:
        return self.turns[-1].stop_reason == "length"


@dataclass(frozen=True, slots=True)
class Group:
    """The episodes of one task. It is the unit of scoring, filtering and baselines."""

    id: TaskId
    task: Task
    episodes: tuple[Episode, ...]
    verify_seconds: float = 0.0
    draw: int = 0
    """The task's position among all that the run has drawn."""
    task_to_store: Task | None = None
    """The task as it was drawn, if its id may not give the same task again."""
    origin: Origin = field(default_factory=Origin)
    set_aside: tuple[Episode, ...] = ()
    """Episodes that a method has replaced or not chosen. They are logged and counted, and not learnt from."""
    is_dropped: bool = False
    """Whether a training method has decided not to train on the group."""

    @property
    def unaided(self) -> tuple[Episode, ...]:
        """The episodes that measure the policy, whether or not they are learnt from."""
        return tuple(each for each in (*self.episodes, *self.set_aside) if each.source == "policy")

    @property
    def accuracy(self) -> float | None:
        """The share of its graded episodes that are right. None if the verifier failed on all."""
        verdicts = [episode.verdict for episode in self.episodes if episode.verdict.status == "ok"]
        return sum(each.is_right for each in verdicts) / len(verdicts) if verdicts else None

    @property
    def policy_version(self) -> int:
        """The version of the oldest weights that sampled any part of the group."""
        return min(turn.policy_version for episode in self.episodes for turn in episode.turns)

    @property
    def has_mixed_outcomes(self) -> bool:
        """Whether the episodes differ in correctness or, if that is not known, in reward."""
        verdicts = [episode.verdict for episode in self.episodes if episode.verdict.status == "ok"]
        if all(verdict.correct is not None for verdict in verdicts):
            return len({verdict.correct for verdict in verdicts}) > 1
        return len({verdict.reward for verdict in verdicts}) > 1
