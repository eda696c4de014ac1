"""How an episode's messages become prompts: through a model's renderer, or as they are for a server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

from pydantic import JsonValue

from verihub.core.messages import read_message
from verihub.core.types import Message, Task, Tokens, ToolSchema, Turn
from verihub.envs.environment import Environment
from verihub.models.renderers.renderer import Rendered, Renderer
from verihub.models.renderers.templates import CHATML_END, PROMPT_DATE, TemplateName

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: Tokens
    opening: str
    """A think tag that the template wrote. The verifier sees it as the start of the reply."""
    stop: tuple[str, ...]
    messages: tuple[Message, ...] = ()
    """The prompt as messages instead of tokens, for a server that applies its own template."""
    tools: tuple[ToolSchema, ...] = ()
    separator: str = ""
    ends: tuple[str, ...] = ()
    """What the template writes before a reply and after it. Neither is a part of the reply."""
    must_call: bool = False

    def reply(self, sampled: str) -> str:
        """Turn a sampled text into the text that is graded."""
        end = next((each for each in (*self.ends, CHATML_END) if sampled.endswith(each)), "")
        return self.opening + sampled.removeprefix(self.separator).removesuffix(end)


class ServerTemplate:
    """The template for a served model. Prompts stay chat messages, which the server renders."""

    def with_format(self, env: Environment) -> bool:
        return True

    def opened(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), *, quoted: bool = False) -> Prompt:
        return Prompt((), "", (), tuple(messages), tuple(tools))

    def calling(self, prompt: Prompt, name: str) -> Prompt:
        tools = tuple(tool for tool in prompt.tools if name in ("", tool["function"]["name"]))
        return replace(prompt, tools=tools, must_call=True)

    def read(self, prompt: Prompt, turn: Turn) -> Message:
        return turn.message or read_message(turn.text, with_tools=bool(prompt.tools))

    def follow(self, prompt: Prompt, turn: Turn, told: Sequence[Message]) -> Prompt:
        """Only a turn with calls keeps its reasoning, which servers want back there and may refuse elsewhere."""
        read = self.read(prompt, turn)
        said = read if told[0]["role"] == "tool" else Message(role="assistant", content=turn.text)
        return self.opened([*prompt.messages, said, *told], prompt.tools)

    def format_fault(self, reply: str) -> str | None:
        return None


class Template:
    def __init__(
        self,
        name: TemplateName,
        tokenizer: "Tokenizer",
        arguments: Mapping[str, JsonValue] | None = None,
        today: date = PROMPT_DATE,
    ) -> None:
        self._tokenizer, self._renderer = tokenizer, Renderer(name, tokenizer, arguments, today)

    def with_format(self, env: Environment) -> bool:
        """The templates other than `chat` set the answer format themselves, so they leave the verifier's words out."""
        return self._renderer.name == "chat" or env.spec.instruction is not None

    def prompt(self, env: Environment, task: Task) -> Prompt:
        return self.opened(env.opening(task, with_format=self.with_format(env)), task.tools)

    def opened(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = (), *, quoted: bool = False) -> Prompt:
        """With `quoted`, control tokens in the messages stay text."""
        return self._prompt((), self._renderer.prompt(messages, tools, quoted=quoted), tools)

    def calling(self, prompt: Prompt, name: str) -> Prompt:
        """Extend a prompt with the start of a tool call, and with the tool's name unless that is empty."""
        begun = self._renderer.call_opening(name)
        if prompt.opening.startswith("<think>") and "</think>" not in begun:
            begun = f"</think>\n\n{begun}"
        tokens = prompt.tokens + self._tokenizer.encode_following(begun)
        return replace(prompt, tokens=tokens, opening=prompt.opening + begun, separator="")

    def read(self, prompt: Prompt, turn: Turn) -> Message:
        return self._renderer.read(turn.text, prompt.tools)

    def follow(self, prompt: Prompt, turn: Turn, told: Sequence[Message]) -> Prompt:
        """The next prompt extends the sampled tokens exactly."""
        added = self._renderer.following(turn.tokens, told, prompt.tools)
        return self._prompt(prompt.tokens + turn.tokens, added, prompt.tools)

    def _prompt(self, earlier: Tokens, added: Rendered, tools: Sequence[ToolSchema]) -> Prompt:
        stop, ends = self._renderer.stop_with(tools), self._renderer.ends
        return Prompt(earlier + added.tokens, added.opening, stop, (), tuple(tools), added.separator, ends)

    def continued(self, env: Environment, task: Task, opening: str) -> Tokens:
        """Return the prompt and the start of a reply. A think tag that the template opened is closed if unused."""
        prompt = self.prompt(env, task)
        closes = prompt.opening.startswith("<think>") and not opening.startswith(prompt.opening)
        written = f"</think> {opening}" if closes else opening.removeprefix(prompt.opening)
        return prompt.tokens + self._tokenizer.encode_following(prompt.separator + written)

    def written(self, prompt: Prompt, reply: Message) -> tuple[Tokens, str]:
        """Return the tokens and the text that an engine would give for this reply. The tokens include its end."""
        text, end = self._renderer.written(reply, prompt.tools)
        text = text.removesuffix(self._tokenizer.decode(end))  # A file may have it already.
        if prompt.opening and text.startswith(prompt.opening.strip()):
            text = text.removeprefix(prompt.opening if text.startswith(prompt.opening) else prompt.opening.strip())
        elif prompt.opening.startswith("<think>") and "</think>" not in text:
            text = f"</think>\n\n{text}"
        return self._tokenizer.encode_following(prompt.separator + text) + end, prompt.separator + text

    def format_fault(self, reply: str) -> str | None:
        """Why a reply breaks the form that the template asked for."""
        if self._renderer.name == "r1" and not ("</think> <answer>" in reply and reply.endswith("</answer>")):
            return "the r1 template needs '</think> <answer>', then '</answer>'"
        return None
