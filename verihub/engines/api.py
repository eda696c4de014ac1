"""A client of an OpenAI-compatible server, with bounded concurrency and retries."""

import asyncio
import email.utils
import os
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
from pydantic import Field, PositiveFloat, field_validator

from verihub.core.aio import in_background, run_sync
from verihub.core.errors import VerihubError, describe
from verihub.core.settings import Settings

_PASSING_FAULTS = {408, 409, 425, 429, 500, 502, 503, 504, 529}
_LONGEST_WAIT = 120.0
# Servers differ in these, and say so by refusing the parameter by name.
_RENAMED = {"max_tokens": "max_completion_tokens", "seed": None}


class ServerError(VerihubError):
    """The server gave no usable answer."""


class ServerSettings(Settings):
    base_url: str
    api_key_env: str = "OPENAI_API_KEY"
    """The name of the variable that holds the key, so that the key itself is in no setting."""
    concurrency: int = Field(16, ge=1, le=4096)
    retries: int = Field(5, ge=0, le=100)
    timeout: PositiveFloat = 600

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, given: str) -> str:
        with suppress(httpx.InvalidURL):
            url = httpx.URL(given)
            if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query):
                return given.rstrip("/").removesuffix("/chat/completions")
        raise ValueError("give an address such as http://localhost:8000/v1, with no password or query in it")


class Completion(NamedTuple):
    text: str
    cut_off: bool
    tokens: int


class Server:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._key = settings, os.environ.get(settings.api_key_env, "").strip()
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(settings.timeout, connect=10),
            limits=httpx.Limits(max_connections=None),
            trust_env=httpx.URL(settings.base_url).host not in ("localhost", "127.0.0.1", "::1"),  # No proxy to here.
        )
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._refused: set[str] = set()

    async def chat(self, request: Mapping[str, Any]) -> Completion:
        """It may be called from any event loop."""
        return await in_background(self._chat(request))

    async def _chat(self, request: Mapping[str, Any]) -> Completion:
        async with self._slots:
            for attempt in range(self._settings.retries + 1):
                wait = min(30, 0.5 * 2**attempt) * random.uniform(0.5, 1)
                try:
                    response = await self._post(request)
                except httpx.HTTPError as error:
                    cause = f"did not answer ({describe(error)})"
                else:
                    if response.is_success and (completion := _completion(response)):
                        return completion
                    cause = self._explain(response)
                    wait = max(wait, _retry_after(response))
                    if not (response.is_success or response.status_code in _PASSING_FAULTS) or wait > _LONGEST_WAIT:
                        break
                if attempt < self._settings.retries:
                    await asyncio.sleep(wait)
        raise ServerError(f"{self._settings.base_url} {self._scrubbed(cause)}")

    async def _post(self, request: Mapping[str, Any]) -> httpx.Response:
        while True:
            names = {name: _RENAMED[name] if name in self._refused else name for name in request}
            body = {new: request[name] for name, new in names.items() if new}
            response = await self._client.post(f"{self._settings.base_url}/chat/completions", json=body)
            refusal = response.text if response.status_code in (400, 422) else ""
            refused = {name for name, other in _RENAMED.items() if name in body and (other or name) in refusal}
            if not refused:
                return response
            self._refused |= refused

    def _explain(self, response: httpx.Response) -> str:
        key_advice = f" Check the key in ${self._settings.api_key_env}."
        advice = {401: key_advice, 403: key_advice, 404: " Check the model's name, and that the address ends in /v1."}
        status = "no chat completion" if response.is_success else response.status_code
        said = " ".join(self._scrubbed(response.text).split())
        return f"answered with {status} ({said:.300}).{advice.get(response.status_code, '')}"

    def _scrubbed(self, text: str) -> str:
        """Some servers repeat a key that they refuse."""
        return text.replace(self._key, "[key]") if self._key else text

    def close(self) -> None:
        run_sync(self._client.aclose())


def _completion(response: httpx.Response) -> Completion | None:
    try:
        body = response.json()
        choice = body["choices"][0]
        text, tokens = choice["message"].get("content") or "", (body.get("usage") or {}).get("completion_tokens") or 0
        return Completion(text, choice.get("finish_reason") == "length", int(tokens)) if isinstance(text, str) else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _retry_after(response: httpx.Response) -> float:
    header = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return email.utils.parsedate_to_datetime(header).timestamp() - time.time()
    return 0.0
