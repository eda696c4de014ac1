"""The routes, and the server that runs them."""

import asyncio
import json
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Query, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer

from verihub import __version__
from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.types import Split
from verihub.interop.server import messages
from verihub.interop.server.deadlines import TimedProtocol
from verihub.interop.server.episodes import OpenEpisodes
from verihub.interop.server.guard import RequestGuard, RequestLimits, is_loopback, refusal_response
from verihub.interop.server.hub import Hub
from verihub.interop.server.mcp_endpoint import McpEndpoint
from verihub.interop.server.messages import Refusal, StepResponse
from verihub.interop.server.sockets import Connection
from verihub.verifiers.entries import essentials

logger = logging.getLogger(__name__)

_DESCRIPTION = "RL environments and verifiers for language models. OpenEnv connects to `/ws`, and MCP to `/mcp`."
_SHORTEST_TOKEN = 16


def make_app(hub: Hub, limits: RequestLimits, token: str | None) -> FastAPI:
    episodes = OpenEpisodes(hub, limits.episodes, limits.idle_seconds)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(hub):
            async with episodes.serving():
                yield

    app = FastAPI(title="verihub", version=__version__, description=_DESCRIPTION, lifespan=lifespan, redoc_url=None)
    app.add_middleware(RequestGuard, limits=limits, token=token)

    @app.websocket("/ws")
    async def play(websocket: WebSocket) -> None:
        await Connection(websocket, hub, episodes, limits).run()

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> Response:
        return refusal_response(refusal)

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> Response:
        return refusal_response(Refusal(422, messages.explained(error.errors())))

    if token:  # The guard checks it. This gives /docs a field for it.
        app.router.dependencies.append(Depends(HTTPBearer(auto_error=False)))
    _add_scoring(app, hub)
    _add_openenv(app, episodes)
    mcp = McpEndpoint(hub, episodes)
    app.post("/mcp", tags=["MCP"])(mcp.answer)
    app.delete("/mcp", tags=["MCP"], status_code=204)(mcp.end_session)
    return app


def _add_scoring(app: FastAPI, hub: Hub) -> None:
    @app.get("/envs", tags=["scoring"])
    async def environments() -> list[dict[str, Any]]:
        return [
            {
                "id": env_id,
                "verifier": spec.verifier["name"],
                **spec.model_dump(include={"domain", "description", "caveat"}),
            }
            for env_id, spec in hub.specs.items()
        ]

    @app.get("/env", tags=["scoring"])
    async def environment(id: str) -> dict[str, Any]:
        """An environment's instruction, and a hash that changes when its verdicts could."""
        env = await hub.env(id)
        revision = digest(essentials(env.spec.verifier), env.verifier.revision)
        return {"id": id, "instruction": env.instruction, "ranks_group": env.verifier.ranks_group, "revision": revision}

    @app.get("/tasks", tags=["scoring"])
    async def prompts(
        env: str,
        split: Split | None = None,
        start: Annotated[int, Query(ge=0)] = 0,
        count: Annotated[int, Query(ge=1, le=1000)] = 10,
    ) -> Response:
        """Prompts as a policy sees them, with no golds."""
        found = await hub.env(env)
        split, tasks = await hub.tasks(found, split)
        page = {index: await hub.task(found, tasks, index) for index in range(start, min(start + count, len(tasks)))}
        listed = [
            {"index": index, "prompt": found.observation(task), **({"tools": task.tools} if task.tools else {})}
            for index, task in page.items()
        ]
        return _json({"split": split, "size": len(tasks), "tasks": listed})

    @app.post("/score", tags=["scoring"], response_model=messages.ScoreResponse)
    async def score(request: messages.ScoreRequest) -> Response:
        """A verdict for each reply, in order. A verifier's failure has the status `error`, and no reward."""
        found = [(item, *await hub.resolved(item)) for item in request.items]
        return _json({"results": await asyncio.gather(*(hub.score(*each) for each in found))})


def _add_openenv(app: FastAPI, episodes: OpenEpisodes) -> None:
    @app.post("/reset", tags=["OpenEnv"], response_model=StepResponse)
    async def reset(request: messages.Reset | None = None) -> Response:
        return _json((await episodes.reset(request or messages.Reset())).body())

    @app.post("/step", tags=["OpenEnv"], response_model=StepResponse)
    async def step(request: messages.Step, caller: Request) -> Response:
        return _json((await episodes.step(request, caller.is_disconnected)).body())

    @app.get("/state", tags=["OpenEnv"])
    async def state(episode_id: str | None = None) -> messages.State:
        return episodes.state(episode_id)

    @app.get("/schema", tags=["OpenEnv"])
    async def schema() -> dict[str, Any]:
        models: Any = {"action": messages.Action, "observation": messages.Observation, "state": messages.State}
        return {name: model.model_json_schema() for name, model in models.items()}

    @app.get("/metadata", tags=["OpenEnv"])
    async def metadata() -> dict[str, str]:
        return {"name": "verihub", "description": _DESCRIPTION, "version": __version__}

    @app.get("/health", tags=["OpenEnv"])
    async def health() -> dict[str, str]:
        return {"status": "healthy"}


def _json(body: object) -> Response:
    """The JSON is written in ASCII, since a reply may hold half of a surrogate pair."""
    return Response(json.dumps(body), media_type="application/json")


def serve(hub: Hub, host: str, port: int, limits: RequestLimits, token: str | None, token_env: str) -> None:
    if not token and not is_loopback(host):
        raise InputError(f"'{host}' can be reached from other machines, so it needs a token in ${token_env}")
    if token and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise InputError(f"the token in ${token_env} must have {_SHORTEST_TOKEN} or more printable ASCII characters")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    logger.info("Serving %d environments at %s, with the API at /docs.", len(hub.specs), address)
    config = uvicorn.Config(
        make_app(hub, limits, token),
        http=TimedProtocol,
        log_level="warning",
        ws_max_size=limits.body_bytes,
        timeout_keep_alive=75,  # Longer than clients keep an idle connection, so none is closed as it is reused.
        timeout_graceful_shutdown=10,
    )
    uvicorn.Server(config).run([listener])
