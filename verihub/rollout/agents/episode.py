"""One episode that an agent plays. To the entry's interaction, the agent stands where the policy otherwise does."""

import asyncio
import copy
import functools
import math
import ssl
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from verihub.core.aio import to_the_end
from verihub.core.containment import shown
from verihub.core.errors import VerifierError
from verihub.core.messages import joined, tool_call
from verihub.core.types import Message, Verdict
from verihub.envs.agent import Agent
from verihub.envs.episode import LiveEpisode
from verihub.rollout.agents.apis.chat import MODEL, Answer, Chat, Refusal
from verihub.rollout.agents.calls import AgentCalls, Attempt
from verihub.rollout.agents.failures import AgentEnding, crash
from verihub.rollout.agents.running import AgentResult, AgentThread, Clock
from verihub.verifiers.own.attempt import MAX_REWARD, is_in_bounds
from verihub.verifiers.own.conventions import scalar

if TYPE_CHECKING:
    from verihub.rollout.agents.server import AgentServer

_SECONDS_TO_STOP = 1.0
"""How long an agent may clean up after its episode has ended."""
_API_KEY = "unused"
_OVER = "Error: the episode is over."


class AgentEpisode:
    def __init__(self, agent: Agent, live: LiveEpisode, calls: AgentCalls, warn: Callable[[str], None]) -> None:
        self._agent, self._live, self._calls, self._warn = agent, live, calls, warn
        self._loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()
        self._steps: set[asyncio.Task[Any]] = set()
        self._refusal: Refusal | None = None
        self.clock = Clock()

    def ask(self, chat: Chat, attempt: Attempt) -> Future[Answer]:
        """Pass a request from the server's thread to the engine's loop."""
        for name in chat.ignored:
            self._warn(f"the agent's `{name}` has no effect, since replies are sampled as the run's own settings say")
        return asyncio.run_coroutine_threadsafe(self._calls.answer(chat, attempt), self._loop)

    def note_refusal(self, refusal: Refusal) -> None:
        """An agent may catch the error, and its owner must still hear of it."""
        if not self._calls.ended.done():
            self._refusal = refusal
            self._warn(f"a request of the agent was refused: {refusal}")

    async def run(self, server: "AgentServer") -> AgentEnding:
        """Run the agent to its end. The interaction is left open, to be scored."""
        await to_the_end(self._live.open())
        if isinstance(lost := self._live.outcome, Verdict):
            return AgentEnding("error", lost.reason)
        with server.url_of(self) as url:
            call = functools.partial(self._agent.call, self._offered(url))
            self.clock = Clock()
            thread = AgentThread(call)
            result = asyncio.wrap_future(thread.result)
            try:
                ending = await self._waited_for(thread, result)
                await self._calls.close()
                async with self._turn:  # A tool that is still at work may change what is scored.
                    pass
            finally:
                await to_the_end(self._stop(thread, result))
        return self._blamed(ending)

    async def _waited_for(self, thread: AgentThread, result: asyncio.Future[AgentResult]) -> AgentEnding:
        ended, timeout = self._calls.ended, self._agent.settings.timeout
        while not (ended.done() or thread.result.done()):
            if (left := timeout - self.clock.seconds) <= 0:
                return AgentEnding("stopped", f"the agent did not finish in timeout={timeout:g} s")
            either: list[asyncio.Future[Any]] = [result, ended]
            await asyncio.wait(either, timeout=max(left, 0.05), return_when=asyncio.FIRST_COMPLETED)
        if ended.done():
            return AgentEnding("stopped", ended.result())
        value, error = thread.result.result()
        if error is None:
            return self._returned(value)
        ending = crash(error, self._agent.function)
        return replace(ending, kind="error") if type(error) is VerifierError else ending

    async def _stop(self, thread: AgentThread, result: asyncio.Future[AgentResult]) -> None:
        await self._calls.close()
        for step in self._steps:
            step.cancel()
        await asyncio.gather(*self._steps, return_exceptions=True)
        if not thread.result.done():
            thread.cancel()
            await asyncio.wait([result], timeout=_SECONDS_TO_STOP)
            thread.abandon()
        result.cancel()

    def _returned(self, value: Any) -> AgentEnding:
        value = scalar(value)
        is_score = isinstance(value, int | float | Verdict)
        if is_score != self._agent.scores:
            advice = (
                "and the entry's reward comes from elsewhere. Return an answer as a text, or for a score leave the "
                "`verifier` out"
                if is_score
                else "and the entry has no `verifier`. Give it one, or return a bool, a number or a Verdict"
            )
            return AgentEnding("crashed", f"the agent returned {shown(value)}, {advice}", reached=(math.inf,))
        if not is_score:
            return AgentEnding(
                "returned", text=value.encode(errors="replace").decode() if isinstance(value, str) else None
            )
        if isinstance(value, bool):
            value = Verdict.right() if value else Verdict.wrong()
        elif not isinstance(value, Verdict) and abs(value) <= MAX_REWARD:
            value = Verdict(reward=value)
        if isinstance(value, Verdict) and is_in_bounds(value):
            return AgentEnding("returned", verdict=value)
        return AgentEnding(
            "crashed", f"the agent returned {shown(value)}, which is no finite score", reached=(math.inf,)
        )

    def _blamed(self, ending: AgentEnding) -> AgentEnding:
        """Turn an ending into an `error` if the policy cannot have caused it, as when the agent saw no reply."""
        if self._calls.failure:
            return AgentEnding("error", f"the agent got no reply: {self._calls.failure}")
        if isinstance(lost := self._live.outcome, Verdict) and lost.status == "error":
            return AgentEnding("error", lost.reason)
        if self._calls.seen:
            return ending
        reason = "the agent returned" if ending.kind == "returned" else ending.reason
        is_untold = self._refusal and str(self._refusal)[:40] not in reason
        refused = f". Its last request was refused: {self._refusal}" if is_untold else ""
        return AgentEnding("error", f"{reason}, before it had a reply from `base_url`{refused}")

    def _offered(self, url: str) -> dict[str, Any]:
        live = self._live
        return {
            "base_url": url,
            "client": _client(url, self._agent.is_async) if "client" in self._agent.wanted else None,
            "api_key": _API_KEY,
            "model": MODEL,
            "task": copy.deepcopy(live.task),
            "prompt": live.messages[-1]["content"],
            "messages": copy.deepcopy(live.messages),
            "seed": self._calls.seed % 2**31,
            "tools": copy.deepcopy(list(live.tools)),
            "call_tool": self._for_the_agent(self._call_tool),
            "respond": self._for_the_agent(self._respond),
        }

    def _for_the_agent(self, method: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        """Wrap a method so that the agent can call it from its own thread, and await it if the agent is async."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            future = asyncio.run_coroutine_threadsafe(method(*arguments, **keywords), self._loop)
            # A step that was cancelled halfway would leave the interaction in an unknown state.
            return asyncio.shield(asyncio.wrap_future(future)) if self._agent.is_async else future.result()

        return call

    async def _call_tool(self, name: str, arguments: str | Mapping[str, Any] = "{}") -> str:
        call = tool_call(len(self._live.replies), str(name), arguments)
        return await self._step(Message(role="assistant", content="", tool_calls=[call]), _OVER) or ""

    async def _respond(self, text: str) -> str | None:
        return await self._step(Message(role="assistant", content=str(text or "")), None)

    async def _step(self, said: Message, instead: str | None) -> str | None:
        async with self._turn:
            if self._live.is_over or self._calls.ended.done():
                return instead
            # With a text, the message is taken as it is, and no call is read from its content.
            text = None if said.get("tool_calls") else said["content"]
            self._steps.add(step := asyncio.create_task(self._live.step(said, text)))
            try:
                told, _ = await step
            except Exception as error:  # It is a fault of the interaction, which the agent must not hide.
                self._calls.fail(error)
                return instead
            finally:
                self._steps.discard(step)
            if isinstance(self._live.outcome, Verdict):
                self._calls.end(self._live.outcome.reason)
            return joined(told) if told else instead


def _client(url: str, is_async: bool) -> Any:
    """Make a client that loads no certificates. They are nearly all of its cost, and plain HTTP needs none."""
    import openai

    plain: dict[str, Any] = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False}
    shared: dict[str, Any] = {"base_url": url, "api_key": _API_KEY, "timeout": None}
    if is_async:
        return openai.AsyncOpenAI(http_client=openai.DefaultAsyncHttpxClient(**plain), **shared)
    return openai.OpenAI(http_client=openai.DefaultHttpxClient(**plain), **shared)
