"""The HTTP server that agents call. It listens on loopback, and each episode has a secret path of its own."""

import asyncio
import json
import os
import resource
import secrets
import socket
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from verihub.core.types import Record
from verihub.rollout.agents.apis.anthropic import MESSAGES
from verihub.rollout.agents.apis.chat import CHAT_COMPLETIONS, MODEL, Api, Refusal, read_chat
from verihub.rollout.agents.apis.responses import RESPONSES
from verihub.rollout.agents.calls import Attempt

if TYPE_CHECKING:
    from verihub.rollout.agents.episode import AgentEpisode

_HOST = "127.0.0.1"
_BACKLOG, _OPEN_FILES, _MAX_BODY = 4096, 65_536, 32 << 20
# Agents seldom close their clients, and a connection that idles may be dropped just as it is used again.
_HEADERS = {"Connection": "close"}
_MODEL = {"id": MODEL, "object": "model", "created": 0, "owned_by": "verihub"}
_APIS = {"/chat/completions": CHAT_COMPLETIONS, "/responses": RESPONSES, "/messages": MESSAGES}


class AgentServer:
    """Serves agents from its own thread, so it notices a client that gives up even while the engine's loop is busy."""

    def __init__(self) -> None:
        _bypass_proxies()
        _allow_open_files()
        self._episodes: dict[str, AgentEpisode] = {}
        self._listener = socket.create_server((_HOST, 0), backlog=_BACKLOG)
        self._address = f"http://{_HOST}:{self._listener.getsockname()[1]}"
        app = Starlette(routes=[Route("/{secret}/{path:path}", self._respond, methods=["GET", "POST"])])
        config = uvicorn.Config(
            app, log_config=None, lifespan="off", ws="none", backlog=_BACKLOG, timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._serve, name="verihub-agents", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with self._listener:
            asyncio.run(self._server.serve([self._listener]))

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    @contextmanager
    def url_of(self, episode: "AgentEpisode") -> Iterator[str]:
        self._episodes[secret := secrets.token_hex(16)] = episode
        try:
            yield f"{self._address}/{secret}/v1"
        finally:
            del self._episodes[secret]

    async def _respond(self, request: Request) -> Response:
        episode, path = self._episodes.get(request.path_params["secret"]), request.url.path.rstrip("/")
        try:
            if episode is None:
                raise Refusal("no open episode has this URL. Use the `base_url` that this call was given.", 404)
            for ending, api in _APIS.items():
                if request.method == "POST" and path.endswith(ending):
                    return await _chat(episode, request, api)
            if request.method == "GET" and path.endswith("/models"):
                return _json({"object": "list", "data": [_MODEL]})
            if request.method == "GET" and "/models/" in path:
                return _json(_MODEL | {"id": path.partition("/models/")[2]})
            raise Refusal(f"verihub answers only GET /models, and POST {', '.join(_APIS)}", 404)
        except Refusal as refusal:
            if episode:
                episode.note_refusal(refusal)
            return _json(refusal.body, refusal.status)
        except ClientDisconnect:
            return Response(status_code=400)


async def _chat(episode: "AgentEpisode", request: Request, api: Api) -> Response:
    content = bytearray()
    async for piece in request.stream():
        content += piece
        if len(content) > _MAX_BODY:
            raise Refusal(f"a request may have at most {_MAX_BODY >> 20} MiB", 413)
    chat = read_chat(bytes(content), api)
    attempt = Attempt(is_retry=request.headers.get("x-stainless-retry-count", "0") != "0")
    # With the body read, the only message left to receive is that the client has gone.
    gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    asking = asyncio.wrap_future(episode.ask(chat, attempt))
    try:
        with episode.clock.paused():
            await asyncio.wait([asking, gone], return_when=asyncio.FIRST_COMPLETED)
        if gone.done():
            attempt.is_gone = True
            raise ClientDisconnect
        answer = asking.result()
    finally:
        gone.cancel()
        asking.cancel()
    attempt.answered()
    if chat.stream:
        return Response("".join(api.events(chat, answer)), headers=_HEADERS, media_type="text/event-stream")
    return _json(api.whole(chat, answer))


def _json(body: Record, status: int = 200) -> Response:
    return Response(json.dumps(body), status, _HEADERS, "application/json")


def _bypass_proxies() -> None:
    """Clients send even a request for loopback to the environment's proxy, unless they are told not to."""
    proxies = urllib.request.getproxies_environment()
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if proxies and _HOST not in exempt and exempt != ["*"]:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join([*exempt, _HOST])


def _allow_open_files() -> None:
    """Raise the limit on open files. An episode needs up to five, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
