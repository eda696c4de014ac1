"""How a task becomes the tokens of a prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from verihub.core.errors import InputError
from verihub.core.types import Message, Task, Tokens
from verihub.envs.environment import Environment

TemplateName = Literal["chat", "r1", "qwen-math", "none"]

_R1_PREAMBLE = (
    "The Assistant solves what the User asks. It first reasons between <think> and </think>, then gives its "
    "result between <answer> and </answer>, like this: <think> reasoning </think> <answer> result </answer>."
)
_QWEN_SYSTEM = r"Reason step by step, and put your final answer in \boxed{}."
_CHATML_END = "<|im_end|>"
_OPEN_THINK = re.compile(r"<think>\s*\Z")


class TextCodec(Protocol):
    name: str

    @property
    def has_chat_template(self) -> bool: ...

    def render_chat(self, messages: Sequence[Message]) -> str: ...

    def encode(self, text: str, *, add_start: bool) -> Tokens: ...


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: Tokens
    opening: str
    """A think tag that the template wrote. The verifier sees it as the start of the reply."""
    stop: tuple[str, ...]

    def reply(self, sampled: str) -> str:
        """The text that is graded."""
        return self.opening + sampled.removesuffix(_CHATML_END)


class Template:
    def __init__(self, name: TemplateName, codec: TextCodec) -> None:
        if name == "chat" and not codec.has_chat_template:
            raise InputError(f"'{codec.name}' has no chat template. Set template to r1, qwen-math or none.")
        self._name, self._codec = name, codec

    def prompt(self, env: Environment, task: Task) -> Prompt:
        text = self._text(env, task)
        opening = _OPEN_THINK.search(text)
        stop = {"r1": ("</answer>",), "qwen-math": (_CHATML_END,)}.get(self._name, ())
        # A chat template writes its own start token.
        tokens = self._codec.encode(text, add_start=self._name != "chat")
        return Prompt(tokens, opening[0] if opening else "", stop)

    def _text(self, env: Environment, task: Task) -> str:
        # The other templates set the answer format themselves, so they leave the verifier's words out.
        instructed = self._name == "chat" or env.spec.instruction is not None
        question = env.question(task) if instructed else task.prompt
        messages = [*task.context, Message(role="user", content=question)]
        match self._name:
            case "chat":
                return self._codec.render_chat(messages)
            case "r1":
                turns = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
                return "\n".join([_R1_PREAMBLE, *turns, "Assistant: <think>"])
            case "qwen-math":
                if messages[0]["role"] != "system":
                    messages.insert(0, Message(role="system", content=_QWEN_SYSTEM))
                turns = [f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>" for message in messages]
                return "\n".join([*turns, "<|im_start|>assistant\n"])
            case "none":
                return "\n\n".join(message["content"] for message in messages)

    def format_fault(self, reply: str) -> str | None:
        """Why a reply breaks the form that the template asked for."""
        if self._name == "r1" and not ("</think> <answer>" in reply and reply.endswith("</answer>")):
            return "the r1 template needs '</think> <answer>', then '</answer>'"
        return None
