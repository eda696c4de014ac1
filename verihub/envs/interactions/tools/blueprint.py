"""What a user's class, or one plain function, offers an episode. It is read without making an instance."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.types import Message, Task
from verihub.core.usercode import source_file, source_hash
from verihub.envs.interactions.tools.tool import Tool

_WITH_MESSAGES = ("respond", "score", "score_turn")


class Blueprint:
    def __init__(self, target: Callable[..., Any], options: Mapping[str, Any], limits: Mapping[str, Any]) -> None:
        """`limits` are verihub's keys of the entry. A constructor gets one of them only by naming it."""
        self.target, self.options = target, dict(options)
        self.hooks: set[str] = set()
        """The methods that verihub calls, and the policy cannot."""
        bases = getattr(target, "__mro__", ())[1:]
        parts = [target, *(each for each in bases if each.__module__ not in ("builtins", "abc", "typing"))]
        self.files = list(dict.fromkeys(map(source_file, parts)))
        self.revision = digest(list(map(source_hash, parts)))
        if not inspect.isclass(target):
            name = getattr(target, "__name__", "")
            if not name.isidentifier():
                raise InputError(f"a tool needs a name, and {target!r:.80} has none. Define it with `def`.")
            self.tools = {name: Tool(name, target)}
            return
        self._read_constructor(limits)
        methods = _public_methods(target)
        is_trls = "reset" in methods and not self._takes_task
        self.tools = {}
        for name, has_self in methods.items():
            signature = inspect.signature(method := getattr(target, name))
            fits = _binds(signature, has_self + (name in _WITH_MESSAGES))
            if is_trls and name in (*_WITH_MESSAGES, "close"):  # To TRL these are tools like any other.
                is_hook = fits and (name == "close" or "messages" in signature.parameters)
            else:
                is_hook = name in (*_WITH_MESSAGES, "close", "get_reward") or (is_trls and name == "reset")
            if not is_hook:
                self.tools[name] = Tool(name, method, has_self=has_self)
            elif fits or name == "reset":
                self.hooks.add(name)
            else:
                wanted = "self, messages" if name in _WITH_MESSAGES else "self"
                raise InputError(f"{target.__name__}.{name} is called by verihub, so it must take ({wanted})")
        if {"score", "get_reward"} <= self.hooks:
            raise InputError(f"{target.__name__} has both `score` and `get_reward`. Keep one of them.")
        if not (self.tools or self.hooks - {"close"}):
            raise InputError(f"{target.__name__} has no public method: no tool, no `respond` and no `score`")

    def _read_constructor(self, limits: Mapping[str, Any]) -> None:
        signature = inspect.signature(self.target)
        self.options |= {key: value for key, value in limits.items() if key in signature.parameters}
        first = next(iter(signature.parameters.values()), None)
        self._takes_task = first is not None and (
            first.name == "task"
            or (
                first.default is first.empty
                and first.kind <= first.POSITIONAL_OR_KEYWORD
                and first.name not in self.options
            )
        )
        given = ["task"] * self._takes_task
        try:
            signature.bind(*given, **self.options)
        except TypeError as error:
            arguments = ", ".join([*given, *(f"{key}=..." for key in self.options)])
            raise InputError(f"{self.target.__name__} cannot be made with ({arguments}): {error}") from None

    def arguments(self, task: Task) -> list[Task]:
        return [task] * self._takes_task


def row_of(task: Task) -> dict[str, Any]:
    """Return a task as the row that TRL hands to `reset`."""
    prompt = [*task.context, Message(role="user", content=task.prompt)]
    return {**({} if task.answer is None else {"answer": task.answer}), **task.info, "prompt": prompt}


def _public_methods(kind: type) -> dict[str, bool]:
    """Map each public method to whether its signature shows `self`, in the order of definition."""
    members = {name: member for each in reversed(kind.__mro__) for name, member in vars(each).items()}
    return {
        name: not isinstance(member, staticmethod | classmethod)
        for name, member in members.items()
        if not name.startswith("_") and inspect.isroutine(member) and callable(getattr(kind, name))
    }


def _binds(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
