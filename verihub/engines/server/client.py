"""A client of an OpenAI-compatible server. The `openai` package sends and retries, and this judges the answers."""

import asyncio
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import httpx
from pydantic import Field, PositiveFloat, field_validator

from verihub.core.aio import in_background, run_sync
from verihub.core.errors import VerihubError, describe
from verihub.core.messages import tool_call
from verihub.core.settings import Settings
from verihub.core.types import ToolCall
from verihub.engines.server.http_client import HttpClient
from verihub.engines.server.keys import Key, is_openai
from verihub.engines.server.truncation import tokens_read_for

if TYPE_CHECKING:
    from openai import RetryEvent

_REJECTIONS = {400, 413, 422, 451}
_OF_ONE_REQUEST = {403, 408, 500, 504}
"""A prompt can cause these every time, by being flagged, slow, or beyond the server."""
_QUOTA_SECONDS, _QUOTA_RETRIES = 90.0, 5
"""Quotas run by the minute, so a 429 is waited out for longer than that."""
_FINISHED = {"", "stop", "eos", "eos_token", "stop_sequence", "end_turn", "complete", "tool_calls", "function_call"}
_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "repetition"}
_BROKEN_OFF = {"error", "abort", "aborted", "cancelled", "insufficient_system_resource"}
_OVERFLOW = re.compile(
    r"context.(length|window|size)|maximum (model|input|context) length|max_model_len|too many tokens"
    r"|(prompt|input) is too (long|large)|token count.{0,40}exceeds",
    re.IGNORECASE,
)

T = TypeVar("T")


class ServerError(VerihubError):
    """The server gave no usable answer."""


class NoReply(ServerError):
    """This request got no reply, though others may."""


class Rejected(NoReply):
    """The server would not take what the request holds."""


class ContextOverflow(Rejected):
    """The request is longer than the server's model can read."""


class UnreadableResponse(Exception):
    """A successful response lacks what was asked for. The message says what it has instead."""


class Withheld(UnreadableResponse):
    """The server held the reply back, as a filter does. Asking until one passes would bias the sample."""


class ClientSettings(Settings):
    """How to reach a model that may be behind an OpenAI-compatible server."""

    base_url: str | None = None
    """The server's address, such as `http://localhost:8000/v1`. Without it, the model is loaded on this machine."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the server's key. By default, OpenAI is sent `OPENAI_API_KEY`,
    the `remote` verifier signs with `VERIHUB_TOKEN`, and any other server is sent no key."""
    concurrency: int = Field(16, ge=1, le=4096)
    """The most requests that are in progress at once."""
    retries: int = Field(5, ge=0, le=100)
    """How many more times a request is sent after an outage, a rate limit or an unreadable answer."""
    timeout: PositiveFloat = 600
    """The seconds to wait for the answer to each attempt at a request."""

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, given: str | None) -> str | None:
        if given is None:
            return None
        with suppress(httpx.InvalidURL):
            url = httpx.URL(given)
            if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query):
                return given.rstrip("/").removesuffix("/chat/completions")
        raise ValueError("give an address such as http://localhost:8000/v1, with no password or query in it")

    @field_validator("api_key_env")
    @classmethod
    def _is_no_key(cls, given: str | None) -> str | None:
        """Settings are saved with a run, and errors name the variable."""
        if given is None or given in os.environ or re.fullmatch(r"[A-Z_][A-Z0-9_]*", given):
            return given
        raise ValueError("give the name of the variable that holds the key, such as OPENAI_API_KEY, not the key")


class ServerSettings(ClientSettings):
    """How to reach a server."""

    base_url: str
    """The server's address, with `http://` or `https://`. An OpenAI-compatible server's usually ends in `/v1`."""


class ChatServerSettings(ServerSettings):
    """How to reach a chat model behind an OpenAI-compatible server."""

    extra: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request, such as `reasoning_effort: low`. Set a field to null to leave it out."""


class Completion(NamedTuple):
    text: str
    cut_off: bool
    tokens: int
    tokens_read: int
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


class Server:
    def __init__(
        self, settings: ClientSettings, before_request: Callable[[], None] = lambda: None, key: Key | None = None
    ) -> None:
        """`before_request` is called before every attempt, and may raise to stop it."""
        import openai  # Here, since it would slow the start of every command.

        self._settings, self._before_request, url = settings, before_request, settings.base_url or ""
        self._key = key or Key.for_server(url, settings.api_key_env)
        http: Any = HttpClient(url, self._key, settings.timeout, self._take_turn)
        self._client = openai.AsyncOpenAI(base_url=url, api_key="never sent", http_client=http)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._paused_until = 0.0
        self._answered = 0

    async def chat(self, request: Mapping[str, Any], extra: Mapping[str, Any] | None = None) -> Completion:
        return await self.post(self.chat_url, self.chat_fields(request, extra or {}), completion)

    @property
    def chat_url(self) -> str:
        return f"{self._settings.base_url}/chat/completions"

    def chat_fields(self, request: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
        """OpenAI's newer models refuse `max_tokens`, and some other servers ignore the name that replaced it."""
        fields = dict(request)
        if "max_tokens" in fields and (is_openai(self.chat_url) or "max_completion_tokens" in extra):
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        return {name: value for name, value in (fields | dict(extra)).items() if value is not None}

    async def post(self, url: str, request: Mapping[str, Any], read: Callable[[Any], T]) -> T:
        """Send a request from any event loop. `read` gets the JSON, and the request is repeated if `read` fails."""
        return await in_background(self._until_readable(url, request, read))

    async def _until_readable(self, url: str, request: Mapping[str, Any], read: Callable[[Any], T]) -> T:
        async with self._slots:
            asked_again = 0
            while True:
                try:
                    return self._read(await self._send(url, request), read)
                except UnreadableResponse as fault:
                    if isinstance(fault, Withheld) or asked_again == self._settings.retries:
                        raise self._error(NoReply, f"answered with {fault}.") from None
                asked_again += 1
                await asyncio.sleep(0.5 * asked_again)

    async def _send(self, url: str, request: Mapping[str, Any]) -> httpx.Response:
        import openai

        waits: list[float] = []
        retries, answered, began = self._settings.retries, self._answered, time.monotonic()

        def on_retry(event: "RetryEvent") -> None:
            waits.append(event.planned_delay)
            if event.status_code == 429 or event.server_delay:
                self._pause(event.planned_delay)

        while True:
            client, earlier = self._client.with_options(max_retries=retries, on_retry=on_retry), len(waits)
            try:
                response = await client.post(url, body=dict(request), cast_to=httpx.Response)
            except openai.APIStatusError as error:
                is_limited = error.status_code == 429
                if is_limited and len(waits) > earlier and time.monotonic() - began < _QUOTA_SECONDS:
                    retries = _QUOTA_RETRIES
                    self._pause(waits[-1])
                    continue
                # A limit that let other requests by is one that this request alone is too large for.
                is_own = is_limited and bool(waits) and self._answered > answered
                raise self._refusal(url, error.status_code, error.response.text, is_own) from None
            except openai.APIConnectionError as error:
                if isinstance(error.__cause__, httpx.ReadTimeout):
                    raise self._error(NoReply, f"did not answer in {self._settings.timeout:g} s") from None
                raise self._error(ServerError, f"did not answer ({describe(error.__cause__ or error)})") from None
            self._answered += 1
            return response

    def _pause(self, seconds: float) -> None:
        """A rate limit is on the key, so every request waits."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def _take_turn(self) -> None:
        while (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        self._before_request()

    def _read(self, response: httpx.Response, read: Callable[[Any], T]) -> T:
        try:
            return read(json.loads(self._key.scrubbed_reply(response.text)))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            wanted = "chat completion" if response.url.path.endswith("/completions") else "result"
            raise UnreadableResponse(f"no {wanted} ({self.excerpt(response.text)})") from None

    def _refusal(self, url: str, status: int, text: str, is_own: bool) -> ServerError:
        is_too_long = status == 413 or _OVERFLOW.search(text)
        of_a_field = (400, 422) if url == self.chat_url and not is_too_long else ()
        advice = {
            **dict.fromkeys((401, 403), self._key.advice),
            **dict.fromkeys(range(300, 400), "A redirect is not followed. Give the address that it leads to."),
            **dict.fromkeys(of_a_field, "If it refuses a field, set that to null in `extra`."),
            404: "Check the model's name, and that the address ends in /v1.",
        }
        cause = f"answered with {status} ({self.excerpt(text)}). {advice.get(status, '')}".strip()
        if status in _REJECTIONS:
            return self._error(ContextOverflow if is_too_long else Rejected, cause)
        return self._error(NoReply if is_own or status in _OF_ONE_REQUEST else ServerError, cause)

    def _error(self, kind: type[ServerError], cause: str) -> ServerError:
        return kind(f"{self._settings.base_url} {self._key.scrubbed(cause)}")

    def excerpt(self, text: str) -> str:
        return " ".join(self._key.scrubbed(text).split())[:300]

    def close(self) -> None:
        run_sync(self._client.close())


def completion(body: Any) -> Completion:
    """Read a chat completion. It is refused unless the model ended the reply or reached a length limit."""
    choice = body["choices"][0]
    ending = str(choice.get("finish_reason") or "").lower()
    if ending not in _FINISHED | _CUT_OFF:
        raise (UnreadableResponse if ending in _BROKEN_OFF else Withheld)(
            f"a reply whose finish_reason is '{ending:.40}'"
        )
    text = choice["message"].get("content") or choice["message"].get("refusal") or ""
    if not isinstance(text, str):
        raise TypeError
    tokens = int((body.get("usage") or {}).get("completion_tokens") or 0)
    reasoning = choice["message"].get("reasoning_content") or choice["message"].get("reasoning") or ""
    calls = tuple(map(_call, itertools.count(), choice["message"].get("tool_calls") or ()))
    return Completion(text, ending in _CUT_OFF, tokens, tokens_read_for(body), str(reasoning), calls)


def _call(number: int, given: Any) -> ToolCall:
    call = tool_call(number, str(given["function"].get("name") or ""), given["function"].get("arguments") or {})
    call["id"] = str(given.get("id") or call["id"])
    return call
