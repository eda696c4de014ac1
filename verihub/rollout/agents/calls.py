"""The calls that an agent makes in one episode: the tokens of each prompt, and which replies the agent saw."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed, digest
from verihub.core.messages import arguments_of, assistant_message, read_message, text_of
from verihub.core.types import Message, Request, Sampling, Turn
from verihub.rollout.agents.apis.chat import Answer, Chat, Refusal
from verihub.rollout.templates import Prompt, ServerTemplate, Template

Sampler = Callable[[Request], Awaitable[Turn]]
OUT_OF_TOKENS = "the episode's replies were cut off at the token limit"


@dataclass
class Attempt:
    """One HTTP request for a call. The server's thread writes how it ended."""

    is_retry: bool = False
    """Whether the client says that it has sent this request before."""
    is_gone: bool = False
    answered_at: float | None = None

    def answered(self) -> None:
        self.answered_at = time.monotonic()


@dataclass(frozen=True, eq=False)
class Choice:
    """One reply, with the conversation that it ends."""

    prompt: Prompt
    turn: Turn
    messages: tuple[Message, ...]
    replies: tuple[str, ...]
    """The whole text of each of the assistant's messages, from the first that is known to be the policy's."""
    keys: tuple[str, ...]
    """A hash of the tools, followed by a hash of each message."""
    parent: "Choice | None"
    stop_string: str | None

    @property
    def finish_reason(self) -> str:
        is_call = self.turn.stop_reason == "stop" and self.messages[-1].get("tool_calls")
        return "tool_calls" if is_call else self.turn.stop_reason


@dataclass(eq=False)
class _Call:
    chat: Chat
    parent: Choice | None
    sampling: asyncio.Task[list[Choice]]
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def answered_at(self) -> float | None:
        return max(filter(None, (attempt.answered_at for attempt in self.attempts)), default=None)


@dataclass
class AgentCalls:
    """The calls that an agent has made in one episode. It lives on the engine's event loop."""

    template: Template | ServerTemplate
    sample: Sampler
    sampling: Sampling
    seed: int
    max_turns: int
    room: int
    """How many tokens a prompt may have, beside those that the episode has sampled."""
    is_cut: bool = False
    """Whether a reply ran into the episode's limit on tokens, or a call came when none were left."""
    failure: str | None = None
    """Why a served model gave no reply."""
    ended: asyncio.Future[str] = field(default_factory=asyncio.Future)
    """Why no more calls are taken. It has the exception if the engine failed."""
    _calls: list[_Call] = field(default_factory=list)
    _repeats: Counter[str] = field(default_factory=Counter)
    _spent: int = 0

    @property
    def seen(self) -> list[Choice]:
        """The replies that reached the agent, in order. If a call had several, its first comes last."""
        calls = sorted((call for call in self._calls if call.answered_at), key=lambda call: call.answered_at or 0)
        return [choice for call in calls for choice in reversed(call.sampling.result())]

    async def answer(self, chat: Chat, attempt: Attempt) -> Answer:
        if self.ended.done():
            raise Refusal("the episode is over", 410)
        call = self._repeated(chat, attempt) or self._begun(chat)
        call.attempts.append(attempt)
        await asyncio.wait([call.sampling])
        if call.sampling.cancelled() or call.sampling.exception() or self.failure:
            raise Refusal(self.failure or "the episode is over", 410)
        choices = call.sampling.result()
        written = sum(choice.turn.length for choice in choices)
        said = [(each.messages[-1], each.finish_reason) for each in choices]
        return Answer(said, len(choices[0].prompt.tokens), written, choices[0].stop_string)

    def end(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)

    def fail(self, error: BaseException) -> None:
        if not self.ended.done():
            self.ended.set_exception(error)

    async def close(self) -> None:
        """Cancel all calls, and wait until the engine has stopped work on them."""
        self.end("the episode is over")
        for call in self._calls:
            call.sampling.cancel()
        await asyncio.gather(*(call.sampling for call in self._calls), return_exceptions=True)

    def _repeated(self, chat: Chat, attempt: Attempt) -> _Call | None:
        """A retry gets the reply that was sampled for the first try, so that none is left that the agent never saw."""
        alike = [call for call in self._calls if call.chat == chat]
        left = (call for call in alike if all(each.is_gone for each in call.attempts))
        return next(left, alike[-1] if alike and attempt.is_retry else None)

    def _begun(self, chat: Chat) -> _Call:
        left = self.sampling.max_tokens - self._spent
        if left <= 0 or len(self._calls) >= self.max_turns:
            is_last = len(self._calls) >= self.max_turns
            self.is_cut |= not is_last
            self.end(f"the agent went past max_turns={self.max_turns}" if is_last else OUT_OF_TOKENS)
            raise Refusal(self.ended.result(), code="episode_limit")
        keys = (digest(chat.tools), *map(_key, chat.messages))
        parent = self._extended(chat, keys)
        prompt = self._prompt(chat, parent)
        if len(prompt.tokens) - self._spent > self.room:
            raise Refusal(
                f"the prompt is over the maximum context length that max_prompt_tokens={self.room} allows",
                code="context_length_exceeded",
            )
        # A seed follows from what is asked, so it does not depend on which of an agent's threads asks first.
        self._repeats[asked := digest(keys, chat.must_call, chat.stop, chat.max_tokens, chat.n)] += 1
        seed = derive_seed(self.seed, asked, self._repeats[asked])
        sampling = asyncio.create_task(self._sampled(chat, keys, parent, prompt, seed, left))
        sampling.add_done_callback(self._note_exception)
        self._calls.append(call := _Call(chat, parent, sampling))
        return call

    def _note_exception(self, sampling: asyncio.Task[list[Choice]]) -> None:
        if not sampling.cancelled() and (error := sampling.exception()):
            self.fail(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)

    def _extended(self, chat: Chat, keys: tuple[str, ...]) -> Choice | None:
        """Find the latest reply that this request echoes, together with the very messages that it answered."""
        taken = {call.parent for call in self._calls}

        def fit(choice: Choice) -> tuple[int, bool, bool]:
            is_intact = chat.messages[len(choice.messages) - 1] == choice.messages[-1]
            return len(choice.keys), is_intact, choice not in taken

        earlier = (each for each in reversed(self.seen) if keys[:-1][: len(each.keys)] == each.keys)
        return max(earlier, key=fit, default=None)

    def _prompt(self, chat: Chat, parent: Choice | None) -> Prompt:
        template, prompt = self.template, None
        if parent and isinstance(template, Template):
            with suppress(InputError):  # The template may still take the conversation as a whole.
                prompt = template.follow(parent.prompt, parent.turn, chat.messages[len(parent.messages) :])
        try:
            prompt = prompt or template.opened(chat.messages, chat.tools, quoted=True)
        except InputError as error:
            raise Refusal(str(error)) from None
        return prompt if chat.must_call is None else template.calling(prompt, chat.must_call)

    async def _sampled(
        self, chat: Chat, keys: tuple[str, ...], parent: Choice | None, prompt: Prompt, seed: int, left: int
    ) -> list[Choice]:
        own_limit = chat.max_tokens if chat.max_tokens and chat.max_tokens <= left else None
        sampling = replace(self.sampling, max_tokens=own_limit or left, stop=(*prompt.stop, *chat.stop))
        request = Request(
            prompt.tokens, 1, sampling, seed, messages=prompt.messages, tools=prompt.tools, must_call=prompt.must_call
        )

        async def choice(number: int) -> Choice:
            turn = await self.sample(replace(request, seed=derive_seed(seed, number)))
            self._spent += turn.length
            self.is_cut |= (turn.stop_reason == "length" and not own_limit) or self._spent > self.sampling.max_tokens
            if turn.failure:
                self.failure = turn.failure
                self.end(turn.failure)
            stop = min((each for each in chat.stop if each in turn.text), key=turn.text.index, default=None)
            turn = replace(turn, text=prompt.reply(turn.text.partition(stop)[0] if stop else turn.text))
            message = self._message(chat, prompt, turn, digest(seed, number))
            before, replies = (parent.messages, parent.replies) if parent else ((), ())
            told = chat.messages[len(before) :]
            inserted = (text_of(each) for each in told if parent and each["role"] == "assistant")
            messages, texts = (*before, *told, message), (*replies, *inserted, turn.text)
            return Choice(prompt, turn, messages, texts, (*keys, _key(assistant_message(message))), parent, stop)

        async with asyncio.TaskGroup() as tasks:
            choices = [tasks.create_task(choice(number)) for number in range(chat.n)]
        return [each.result() for each in choices]

    def _message(self, chat: Chat, prompt: Prompt, turn: Turn, name: str) -> Message:
        message = self.template.read(prompt, turn).copy()
        if not (calls := message.get("tool_calls")):
            return message
        if not all(call["function"]["name"] for call in calls):  # Servers leave such a call in the text.
            return read_message(turn.text)
        # Clients need ids that differ throughout an episode, and Mistral's templates need nine characters.
        calls = calls[:1] if chat.one_call else calls
        message["tool_calls"] = [call | {"id": digest(name, at)[:9]} for at, call in enumerate(calls)]
        return message


def _key(message: Message) -> str:
    """Hash a message without what clients change as they echo it: reasoning, outer spaces, ids and JSON's layout."""
    content = message["content"].strip() if message["role"] == "assistant" else message["content"]
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [(each["name"], each["arguments"] if (read := arguments_of(each)) is None else read) for each in functions]
    return digest(json.dumps([message["role"], content, calls], sort_keys=True))
