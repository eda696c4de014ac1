"""Check each request's token and size, and limit how many are in progress."""

import asyncio
import ipaddress
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from verihub.core.signatures import VALID_SECONDS, body_hash, signed_body
from verihub.interop.server.messages import Refusal

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")
BODY_SECONDS = 60


@dataclass
class RequestLimits:
    body_bytes: int
    concurrency: int
    episodes: int
    idle_seconds: float
    busy: int = 0

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self.busy >= self.concurrency:
            raise Refusal(429, f"{self.concurrency} requests are in progress, which is the limit. Try again later.")
        self.busy += 1
        try:
            yield
        finally:
            self.busy -= 1


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def refusal_response(refusal: Refusal) -> JSONResponse:
    headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(refusal.status)
    return JSONResponse({"detail": str(refusal).encode(errors="replace").decode()}, refusal.status, headers)


class RequestGuard:
    def __init__(self, app: ASGIApp, limits: RequestLimits, token: str | None) -> None:
        self._app, self._limits, self._token = app, limits, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope.get("method") == "GET" and scope["path"] in _OPEN_PATHS):
            return await self._app(scope, receive, send)
        try:
            promised = self._admit(scope, headers := Headers(scope=scope))
            if scope["type"] == "websocket":
                return await self._app(scope, receive, send)
            with self._limits.slot():
                unread = [await self._body(headers, receive)]
                if promised and promised != body_hash(unread[0]["body"]):
                    raise Refusal(401, "the body is not the one that was signed")

                async def replay() -> Message:
                    return unread.pop() if unread else await receive()

                return await self._app(scope, replay, send)
        except Refusal as refusal:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await refusal_response(refusal)(scope, receive, send)

    def _admit(self, scope: Scope, headers: Headers) -> str | None:
        """Returns the hash that the body of a signed request must have."""
        if self._token:
            given = headers.get("authorization", "")
            if secrets.compare_digest(given.encode(), f"Bearer {self._token}".encode()):
                return None
            request = scope.get("method", ""), scope["path"], scope["query_string"]
            if scope["type"] == "http" and (promised := signed_body(given, self._token, *request)):
                return promised
            raise Refusal(
                401,
                "send the server's token, as `Authorization: Bearer TOKEN`. The remote verifier signs with it "
                f"instead, and needs a clock within {VALID_SECONDS} s of the server's.",
            )
        # A web page in the user's browser can reach loopback too, under its own name or with its own origin.
        host, origin = headers.get("host", ""), headers.get("origin")
        with suppress(ValueError):
            if is_loopback(urlsplit(f"//{host}").hostname or "") and (not origin or urlsplit(origin).netloc == host):
                return None
        raise Refusal(403, "without a token, the server answers only to a loopback name, and to no other site's page")

    async def _body(self, headers: Headers, receive: Receive) -> Message:
        limit, body, more = self._limits.body_bytes, bytearray(), True
        declared = int(headers.get("content-length", 0))
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more and max(declared, len(body)) <= limit:
                    message = await receive()
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(408, f"the request's body took over {BODY_SECONDS} s to arrive") from None
        if max(declared, len(body)) > limit:
            raise Refusal(413, f"the request is over {limit:,} bytes. Send fewer replies in each.")
        return {"type": "http.request", "body": bytes(body)}
