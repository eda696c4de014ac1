"""The arguments that a checker takes: verihub's, TRL's or verl's. The sandbox imports this too."""

import copy
import json
import math
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Signature
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, Literal, NoReturn, Self

from verihub.core.errors import VerifierError
from verihub.core.types import Message, Reply, Task

_OF_A_REPLY = ("messages", "content")
_OF_TRL = ("prompts", "completions", "completion_ids", "environments", "trainer_state", "log_metric", "log_extra")
_OF_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
_OF_A_VERL_BATCH = tuple(f"{name}s" for name in _OF_VERL)
_GOLD_COLUMNS = ("answer", "solution", "ground_truth")


@dataclass
class Notes:
    """What a TRL reward function did during a call, besides returning."""

    metrics: dict[str, float] = field(default_factory=dict)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    wants_messages: bool = False

    def log_metric(self, name: str, value: Any) -> None:
        if isinstance(number := scalar(value), numbers.Real) and math.isfinite(number):
            self.metrics[str(name)] = float(number)

    def log_extra(self, column: str, values: Sequence[Any]) -> None:
        self.columns[str(column)] = list(values)


def scalar(value: Any) -> Any:
    """Convert a numpy or torch scalar to a Python number."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


@dataclass(frozen=True)
class Convention:
    kind: Literal["positional", "named", "trl", "verl", "verl_batch"] = "positional"
    names: tuple[str, ...] = ()
    """The parameters that it is given by keyword. For `named`, that of the task and that of the reply come first."""
    required: tuple[str, ...] = ()
    """The columns that a TRL function cannot do without."""
    takes_any: bool = False
    conversational: bool | None = None
    """Whether a TRL function's prompts and completions are lists of messages. None until something shows it."""

    @classmethod
    def of(cls, signature: Signature, options: Collection[str]) -> Self:
        every = signature.parameters.values()
        takes_any = any(each.kind is each.VAR_KEYWORD for each in every)
        free = [each for each in every if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        free = [each for each in free if each.name not in options]
        names = tuple(each.name for each in free)
        required = [each.name for each in free if each.default is each.empty]
        # An optional `prompts` after a task and a reply is an option of that checker's own.
        telling = {*required, *names[:2]}
        if "solution_str" in telling and set(required) <= set(_OF_VERL):
            return cls("verl", names, takes_any=takes_any)
        if "solution_strs" in telling and set(required) <= set(_OF_A_VERL_BATCH):
            return cls("verl_batch", names, takes_any=takes_any)
        is_trls = not telling.isdisjoint(_OF_TRL[:4]) and (takes_any or names[0] != "task")
        if is_trls or (takes_any and len(every) == 1):
            return cls("trl", names, tuple(name for name in required if name not in _OF_TRL), takes_any)
        if wanted := [name for name in names if name in _OF_A_REPLY]:
            others = iter(name for name in required if name not in (*wanted, "task", "reply"))
            task, reply = (name if name in names else next(others, "") for name in ("task", "reply"))
            return cls("named", (task, reply, *wanted))
        return cls()

    @property
    def is_batched(self) -> bool:
        return self.kind in ("trl", "verl_batch")

    @property
    def is_foreign(self) -> bool:
        return self.kind in ("trl", "verl", "verl_batch")

    def task_problem(self, task: Task) -> str | None:
        if missing := [name for name in self.required if name not in self._columns(task)]:
            return (
                f"the reward function takes the column '{missing[0]}', which this task lacks. Add it (null will do), "
                f"or name the column that stands for it, as in `columns: {{{missing[0]}: COLUMN}}` under the tasks"
            )
        return None

    def _columns(self, task: Task) -> dict[str, Any]:
        golds = [name for name in _GOLD_COLUMNS if name in ("answer", *self.required) and task.answer is not None]
        row = {name: value for name, value in task.info.items() if name not in ("prompt", "completion", *_OF_TRL)}
        return dict.fromkeys(golds, task.answer) | {str(name): value for name, value in row.items()}

    def keywords(self, task: Task, replies: Sequence[Reply], notes: Notes) -> dict[str, Any]:
        """Build the keyword arguments of a call that is not `positional`. Only a batched call has several replies."""
        if self.kind == "named":
            [reply], (of_task, of_reply, *wanted) = replies, self.names
            parts = {"messages": copy.deepcopy(list(reply.messages)), "content": reply.message["content"]}
            given = {of_task: task, of_reply: str(reply), **{name: parts[name] for name in wanted}}
            return {name: value for name, value in given.items() if name}
        if self.kind == "trl":
            offered = self._for_trl(task, replies, notes)
        else:
            rows = [_for_verl(reply.task or task, reply) for reply in replies]
            offered = {f"{name}s": [row[name] for row in rows] for name in _OF_VERL} if self.is_batched else rows[0]
        return {name: value for name, value in offered.items() if self.takes_any or name in self.names}

    def _for_trl(self, task: Task, replies: Sequence[Reply], notes: Notes) -> dict[str, Any]:
        tasks = [reply.task or task for reply in replies]
        if problem := next(filter(None, map(self.task_problem, tasks)), None):
            raise VerifierError(problem)
        halves = list(map(_halves, replies))
        prompts: list[Any] = [opening for opening, _ in halves]
        completions: list[Any] = [rest for _, rest in halves]
        has_turns = any(len(rest) > 1 or "tool_calls" in rest[0] for rest in completions)
        is_shown = has_turns or bool(task.tools) or isinstance(task.info.get("prompt"), list)
        if not (is_shown if self.conversational is None else self.conversational):
            text: Callable[[str], str] = str if self.conversational is False else lambda each: _Watched.of(each, notes)
            prompts = [text("\n\n".join(each["content"] for each in opening)) for opening in prompts]
            completions = [text(_whole_text(reply)) for reply in replies]
        states = [reply.state for reply in replies]
        if "environments" in self.names and None in states:
            raise VerifierError("it takes `environments`, and this reply was not played with an interaction's class")
        environments = [SimpleNamespace(**copy.deepcopy(each)) for each in states if each is not None]
        step, steps = replies[0].progress
        rows = list(map(self._columns, tasks))
        return {
            **{name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))},
            **({"environments": environments} if environments else {}),
            "prompts": prompts,
            "completions": completions,
            "completion_ids": [list(reply.tokens) if reply.tokens or not reply else _NoTokens() for reply in replies],
            "trainer_state": SimpleNamespace(
                global_step=step, max_steps=steps, is_world_process_zero=True, is_local_process_zero=True
            ),
            "log_metric": notes.log_metric,
            "log_extra": notes.log_extra,
        }


def _own_places(reply: Reply) -> dict[int, str]:
    """The whole text of each message that the policy wrote, by its place. Worked examples come before these."""
    places = [at for at, message in enumerate(reply.messages) if message["role"] == "assistant"]
    return dict(reversed(list(zip(reversed(places), reversed(reply.replies), strict=False))))


def _halves(reply: Reply) -> tuple[list[Any], list[Any]]:
    """TRL's prompt and completion."""
    own = _own_places(reply)
    messages = [_as_trl_has_it(message, own.get(at)) for at, message in enumerate(reply.messages)]
    return messages[: min(own)], messages[min(own) :]


def _as_trl_has_it(message: Message, text: str | None) -> Any:
    """Reasoning stays in the content, where TRL's own functions look for it. A call's arguments are a dict."""
    if text is not None and "tool_calls" not in message:
        return {"role": "assistant", "content": text}
    own: Any = copy.deepcopy(message)
    for call in own.get("tool_calls", ()):
        with suppress(ValueError, RecursionError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return own


def _whole_text(reply: Reply) -> str:
    """All that follows the prompt, with what the policy was told between its turns."""
    own = _own_places(reply)
    return "\n".join(own.get(at, reply.messages[at]["content"]) for at in range(min(own), max(own) + 1))


def _for_verl(task: Task, reply: Reply) -> dict[str, Any]:
    row = task.info
    holder = row["reward_model"] if isinstance(row.get("reward_model"), Mapping) else row
    extra = row["extra_info"] if isinstance(row.get("extra_info"), Mapping) else row
    return {
        "data_source": row.get("data_source", ""),
        "solution_str": _whole_text(reply),
        "ground_truth": holder.get("ground_truth", task.answer),
        "extra_info": {**extra, "num_turns": 2 * len(reply.replies), "rollout_reward_scores": {}},
    }


class _NoTokens(Sequence[int]):
    """Many functions name `completion_ids` and never read it, so only reading it fails."""

    def __len__(self, *_: object) -> NoReturn:
        raise VerifierError("it reads `completion_ids`, and this reply came as text, without its tokens")

    __getitem__ = __len__


class _Watched(str):
    """A text that notices `completion[0]["content"]`, even where the function catches the error that follows."""

    notes: Notes

    @classmethod
    def of(cls, text: str, notes: Notes) -> Self:
        watched = cls(text)
        watched.notes = notes
        return watched

    def __getitem__(self, key: Any) -> str:
        self.notes.wants_messages |= isinstance(key, str)
        if isinstance(key, slice):
            return super().__getitem__(key)
        return self.of(super().__getitem__(key) if self else "", self.notes)

    def __iter__(self) -> Iterator[str]:
        return chain([self[0]] if self else [], islice(super().__iter__(), 1, None))

    def __getattr__(self, name: str) -> NoReturn:
        self.notes.wants_messages |= hasattr(dict, name)
        raise AttributeError(f"'str' object has no attribute '{name}'")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (str(self),)
