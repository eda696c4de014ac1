"""An environment's tools over MCP, with one episode for each session.

The route speaks streamable HTTP, and also the plainer JSON-RPC of OpenEnv's clients, which have no handshake and name
their session in each request. The SDK's own server refuses those, so it is not used here.
"""

import json
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import Request, Response
from pydantic import BaseModel, Field, StrictInt, ValidationError

from verihub import __version__
from verihub.core.types import Record
from verihub.interop.server.episodes import OpenEpisodes, Work
from verihub.interop.server.hub import Hub
from verihub.interop.server.messages import Action, Refusal, Reset, Step, StepResponse, explained
from verihub.interop.server.served_episode import ServedEpisode, listed

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_SESSION_HEADER = "Mcp-Session-Id"
_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_INTERNAL_ERROR = -32603
_PROMPT = {"name": "task", "description": "The task of this episode."}


class _RpcMessage(BaseModel):
    jsonrpc: Literal["2.0"]
    method: str
    params: dict[str, Any] | None = None
    id: StrictInt | str | None = None


class _CallParams(BaseModel):
    name: str = Field(min_length=1)
    arguments: dict[str, Any] | None = None


@dataclass
class _Exchange:
    """One request, with what its address and its headers say."""

    params: Record
    asked: Reset
    """The task that the address chooses, or the episode that it names."""
    session_id: str | None
    new_session_id: str | None = None

    @property
    def episode_id(self) -> str | None:
        return self.asked.episode_id or self.session_id or str(self.params.get("session_id") or "") or None


class McpEndpoint:
    def __init__(self, hub: Hub, episodes: OpenEpisodes) -> None:
        self._hub, self._episodes = hub, episodes
        self._methods: dict[str, Callable[[_Exchange], Awaitable[Record]]] = {
            "initialize": self._initialize,
            "ping": self._ping,
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            "prompts/list": self._list_prompts,
            "prompts/get": self._get_prompt,
            "verihub/step": self._step,
            "openenv/session/create": self._create_session,
            "openenv/session/close": self._close_session,
        }

    async def answer(self, request: Request) -> Response:
        """One JSON-RPC 2.0 message. The query takes what `/reset` does, but its `episode_id` names an open episode."""
        try:
            message = _RpcMessage.model_validate(json.loads(await request.body()))
        except ValidationError as error:
            return _failure(None, _INVALID_REQUEST, f"send one JSON-RPC 2.0 request. {explained(error.errors())}")
        except (ValueError, RecursionError):
            return _failure(None, _PARSE_ERROR, "the body is not JSON")
        if message.id is None and message.method.startswith("notifications/"):
            return Response(status_code=202)
        if not (method := self._methods.get(message.method)):
            return _failure(message.id, _METHOD_NOT_FOUND, f"there is no method '{message.method:.80}'")
        session_id = None if message.method == "initialize" else request.headers.get(_SESSION_HEADER)
        try:
            exchange = _Exchange(message.params or {}, Reset.model_validate(dict(request.query_params)), session_id)
            response = _response(message.id, result=await method(exchange))
        except ValidationError as error:
            return _failure(message.id, _INVALID_PARAMS, explained(error.errors()))
        except Refusal as refusal:
            if refusal.status == 429:
                raise
            code = _INTERNAL_ERROR if refusal.status >= 500 else _INVALID_PARAMS
            # A client learns from the status that its session is gone. OpenEnv's reads an error only under 200.
            return _failure(message.id, code, str(refusal), 404 if session_id and refusal.status == 404 else 200)
        if exchange.new_session_id:
            response.headers[_SESSION_HEADER] = exchange.new_session_id
        return response

    async def end_session(self, request: Request) -> None:
        """Closes the episode of the session that the header `Mcp-Session-Id` names, without grading it."""
        if not (session_id := request.headers.get(_SESSION_HEADER)):
            raise Refusal(400, f"name the session in the header {_SESSION_HEADER}")
        await self._episodes.end(session_id)

    async def _initialize(self, exchange: _Exchange) -> Record:
        # An episode that the address names gets no session, so a client that leaves or returns cannot end or renew it.
        if exchange.asked.episode_id:
            self._episodes.episode(exchange.asked.episode_id)
        else:
            exchange.new_session_id = await self._episodes.begin(exchange.asked)
        version = exchange.params.get("protocolVersion")
        return {
            "protocolVersion": version if version in _VERSIONS else _VERSIONS[0],
            "capabilities": {"tools": {}, "prompts": {}},
            "serverInfo": {"name": "verihub", "version": __version__},
        }

    async def _create_session(self, exchange: _Exchange) -> Record:
        asked = Reset.model_validate(exchange.asked.model_dump() | exchange.params)
        if asked.env is None and len(self._hub.specs) > 1:  # A reset over its socket will give it an episode.
            return {"session_id": secrets.token_urlsafe(16)}
        return {"session_id": await self._episodes.begin(asked)}

    async def _close_session(self, exchange: _Exchange) -> Record:
        if not (session_id := exchange.params.get("session_id")):
            raise Refusal(422, "give the `session_id`")
        await self._episodes.end(str(session_id))
        return {"session_id": session_id, "closed": True}

    async def _ping(self, exchange: _Exchange) -> Record:
        if exchange.episode_id:
            self._episodes.episode(exchange.episode_id)
        return {}

    async def _list_tools(self, exchange: _Exchange) -> Record:
        if exchange.episode_id:
            episode = self._episodes.episode(exchange.episode_id)
        else:
            episode = await ServedEpisode.draw(self._hub, exchange.asked)
        return {"tools": listed(episode.runnable_tools, "inputSchema")}

    async def _call_tool(self, exchange: _Exchange) -> Record:
        call = _CallParams.model_validate(exchange.params)
        told = (await self._in_episode(exchange, lambda each: each.call(call.name, call.arguments or {}))).observation
        text = told.result or ""
        if told.error:
            raise Refusal(422, text.removeprefix("Error: "))
        result = {"content": [{"type": "text", "text": text}], "isError": text.startswith("Error: ")}
        return result if exchange.session_id or exchange.asked.episode_id else result | {"data": text}  # For OpenEnv.

    async def _list_prompts(self, _: _Exchange) -> Record:
        return {"prompts": [_PROMPT]}

    async def _get_prompt(self, exchange: _Exchange) -> Record:
        if exchange.params.get("name") != _PROMPT["name"]:
            raise Refusal(422, f"the only prompt is named '{_PROMPT['name']}'")
        opening = await self._in_episode(exchange, ServedEpisode.open)
        messages = [  # A prompt of MCP's has no role for a system message.
            {
                "role": "assistant" if each["role"] == "assistant" else "user",
                "content": {"type": "text", "text": each["content"]},
            }
            for each in opening.observation.messages
        ]
        return {"description": _PROMPT["description"], "messages": messages}

    async def _step(self, exchange: _Exchange) -> Record:
        """Take a step. This is a method and not a tool, so that a host never offers it to its model."""
        if not exchange.episode_id:
            raise Refusal(422, "a step needs a session. Send `initialize` first.")
        given = {key: value for key, value in exchange.params.items() if key not in ("session_id", "_meta")}
        step = Step(action=Action.model_validate(given), episode_id=exchange.episode_id)
        return (await self._episodes.step(step)).body()

    async def _in_episode(self, exchange: _Exchange, work: Work) -> StepResponse:
        """A request without a session has an episode to itself, as on OpenEnv's own servers."""
        if exchange.episode_id:
            return await self._episodes.in_turn(exchange.episode_id, work)
        episode_id = await self._episodes.begin(exchange.asked)
        try:
            return await self._episodes.in_turn(episode_id, work)
        finally:
            await self._episodes.end(episode_id)


def _response(request_id: int | str | None, status: int = 200, **fields: Record) -> Response:
    return Response(json.dumps({"jsonrpc": "2.0", "id": request_id, **fields}), status, media_type="application/json")


def _failure(request_id: int | str | None, code: int, message: str, status: int = 200) -> Response:
    return _response(request_id, status, error={"code": code, "message": message})
