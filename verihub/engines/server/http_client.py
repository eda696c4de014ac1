"""The connection that the `openai` package sends each attempt through."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import httpx

from verihub.engines.server.keys import Key, is_local


class HttpClient(httpx.AsyncClient):
    """A client that sends only the address and the body of each request that the `openai` package prepares.

    The package's headers are dropped, since they would give OpenAI's key, organisation and project to any server.
    """

    def __init__(self, url: str, key: Key, seconds: float, before_request: Callable[[], Awaitable[None]]) -> None:
        super().__init__(
            auth=key,
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=None),
            trust_env=not is_local(url),  # No proxy to here.
        )
        self._seconds, self._before_request = seconds, before_request

    async def send(self, request: httpx.Request, **_: Any) -> httpx.Response:
        await self._before_request()
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        bare = self.build_request(request.method, request.url, content=request.content, headers=headers)
        try:
            async with asyncio.timeout(self._seconds):  # httpx's own never ends a slow trickle.
                return await super().send(bare, follow_redirects=False)  # The key and prompts are for this address.
        except TimeoutError:
            raise httpx.ReadTimeout("the time is up", request=bare) from None
