"""The tools of an MCP server. Connections live on the lasting loop, since they outlive a caller's."""

import asyncio
import shlex
from collections.abc import Awaitable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from verihub.core.aio import in_background, start_in_background
from verihub.core.containment import IMPORT_SECONDS, allowed_seconds
from verihub.core.errors import InputError, VerifierError, describe, require_extra, unknown_name
from verihub.core.hashing import digest
from verihub.core.protocols import Interaction, Session
from verihub.core.settings import refuse_conflicts
from verihub.core.types import FunctionCall, Task
from verihub.core.usercode import file_hash
from verihub.envs.interactions.tools.hosted import ToolLimits, timed_out
from verihub.envs.interactions.tools.mcp_address import McpAddress
from verihub.envs.interactions.tools.mcp_content import chat_names, chat_schema, shown_result
from verihub.envs.interactions.tools.tool import BadCall, checked_arguments, tool_schema
from verihub.envs.interactions.turns import shortened
from verihub.sandbox.pool import available_cores

_SECONDS_TO_CLOSE = 10
_MAX_PAGES = 1000


class McpSettings(ToolLimits):
    """The settings of an item of `tools` that is an MCP server."""

    mcp: McpAddress
    """The server: a command line such as `python server.py`, a list of its words, a URL, or these settings."""
    root: Path | None = None
    """The folder in which the command starts. By default it is the folder of the registry or the recipe."""
    only: list[str] | None = Field(None, min_length=1)
    """The names of the server's tools to offer the policy. By default it gets all of them."""
    shared: bool = False
    """Whether all episodes use one connection instead of one each. Set it only for a server without state."""

    @field_validator("mcp", mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        if isinstance(given, str) and given.startswith(("http://", "https://")):
            return {"url": given}
        words = shlex.split(given) if isinstance(given, str) else given
        if isinstance(words, list | tuple):
            given = {"command": str(words[0]), "args": list(map(str, words[1:]))} if words else {}
        if isinstance(given, Mapping):
            refuse_conflicts({"give a `command` or a `url`": bool(given.get("command")) == bool(given.get("url"))})
        return given


class _Connection:
    """A connection to a server. One asyncio task holds it from start to end, as the SDK requires."""

    def __init__(self, server: "McpServer") -> None:
        self._server, self._stop = server, asyncio.Event()
        self._client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        from mcp import ClientSession

        settings, cause = self._server.settings, "it was stopped"
        try:
            async with AsyncExitStack() as stack:
                async with self._server.starting:
                    read, write = await settings.mcp.streams(stack, settings.root)
                    client = await stack.enter_async_context(ClientSession(read, write))
                    await asyncio.wait_for(client.initialize(), allowed_seconds(IMPORT_SECONDS))
                self._client.set_result(client)
                await self._stop.wait()
        except Exception as error:
            cause = settings.mcp.scrubbed(describe(_innermost(error)))
        finally:
            if not self._client.done():
                self._client.set_result(cause)

    async def client(self) -> Any:
        if isinstance(client := await asyncio.shield(self._client), str):
            raise VerifierError(f"the MCP server {self._server.name} did not start: {client}")
        return client

    async def call(self, name: str, arguments: dict[str, Any], seconds: float) -> str:
        client = await self.client()
        if (request := await self._settled(client.call_tool(name, arguments), seconds)) is None:
            return timed_out(seconds)
        if not (failure := request.exception()):
            return shown_result(request.result().model_dump(by_alias=True, mode="json"))
        # The SDK reports a lost connection with codes that servers also give a bad call, so the server is asked again.
        check = await self._settled(client.list_tools(), allowed_seconds(IMPORT_SECONDS))
        if check is None or check.exception():
            raise self._lost()
        refusal = getattr(failure, "error", None)  # Without one, it is the SDK's check of a result against its schema.
        return f"Error: {refusal.message}" if refusal else "Error: the tool gave a result that cannot be read."

    async def _settled(self, asking: Awaitable[Any], seconds: float) -> asyncio.Future[Any] | None:
        """Wait for a request, and return its finished future, or None if the time ran out."""
        request = asyncio.ensure_future(asking)
        try:
            done, _ = await asyncio.wait([request, self.holder], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            request.cancel()
        if done and request not in done:
            raise self._lost()
        return request if done else None

    def _lost(self) -> VerifierError:
        self._stop.set()
        return VerifierError(f"the connection to the MCP server {self._server.name} was lost")

    @property
    def is_over(self) -> bool:
        return self._stop.is_set() or self.holder.done()

    async def close(self) -> None:
        self._stop.set()
        if not self._client.done():
            self.holder.cancel()
        await asyncio.wait([self.holder], timeout=_SECONDS_TO_CLOSE)


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class McpServer(Interaction):
    def __init__(self, settings: McpSettings) -> None:
        require_extra("mcp", "an MCP server")
        self.settings, self.max_turns, address = settings, settings.max_turns, settings.mcp
        self.name = repr(address.url or shlex.join([address.command or "", *address.args]))
        named = (Path(settings.root or "", each) for each in address.args if each.endswith(".py"))
        self.files = [file for file in named if file.is_file()]
        self.starting = asyncio.Semaphore(available_cores())
        self._listing, self._connections = asyncio.Lock(), set[_Connection]()
        self._shared: _Connection | None = None
        self.own_names: dict[str, str] = {}
        """The server's name for each tool, by the name that the policy knows."""

    def connect(self) -> _Connection:
        if self._shared and not self._shared.is_over:
            return self._shared
        connection = _Connection(self)
        self._connections.add(connection)
        connection.holder.add_done_callback(lambda _: self._connections.discard(connection))
        self._shared = connection if self.settings.shared else None
        return connection

    async def start(self) -> None:
        if not self.tools:
            await in_background(self._list_tools())

    async def _list_tools(self) -> None:
        async with self._listing:
            if self.tools:
                return
            self.settings.mcp.check_variables()
            connection = self.connect()
            try:
                listed = await asyncio.wait_for(_listed(await connection.client()), allowed_seconds(IMPORT_SECONDS))
            except VerifierError:
                raise
            except Exception as error:
                cause = self.settings.mcp.scrubbed(describe(error))
                raise VerifierError(f"the MCP server {self.name} did not list its tools: {cause}") from None
            finally:
                if not self.settings.shared:
                    await connection.close()
            self._offer({each["name"]: each for each in listed})

    def _offer(self, listed: Mapping[str, Mapping[str, Any]]) -> None:
        names, only = chat_names(list(listed)), self.settings.only
        if absent := set(only or ()) - {*names, *names.values()}:
            raise InputError(f"the MCP server {self.name}: {unknown_name('tool', min(absent), list(names))}")
        if not listed:
            raise InputError(f"the MCP server {self.name} has no tools")
        self.own_names = {name: own for name, own in names.items() if not only or name in only or own in only}
        chosen = [listed[own] for own in self.own_names.values()]
        as_listed = [tool_schema(each["name"], each["description"] or "", each["inputSchema"]) for each in chosen]
        self.revision = digest(as_listed, list(map(file_hash, self.files)))
        self.tools = list(map(chat_schema, self.own_names, chosen))

    async def open(self, task: Task) -> Session:
        await self.start()
        return _McpSession(self)

    def close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(each.close() for each in list(self._connections)))

        if self._connections:
            with suppress(TimeoutError):
                start_in_background(close_all()).result(_SECONDS_TO_CLOSE)


async def _listed(client: Any) -> list[dict[str, Any]]:
    from mcp.types import PaginatedRequestParams

    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = (await client.list_tools(params=PaginatedRequestParams(cursor=cursor))).model_dump(by_alias=True)
        tools += page["tools"]
        if not (cursor := page.get("nextCursor")):
            return tools
    raise ValueError(f"it has over {_MAX_PAGES} pages of them")


class _McpSession(Session):
    """An episode's use of a server. It connects at its first call, so an episode that makes none starts no server."""

    def __init__(self, server: McpServer) -> None:
        self._server, self.tools = server, server.tools
        self._connection: _Connection | None = None

    async def call(self, function: FunctionCall) -> str:
        try:
            arguments = checked_arguments(function)
        except BadCall as mistake:
            return f"Error: {mistake}"
        settings = self._server.settings
        result = await in_background(self._call(self._server.own_names[function["name"]], arguments))
        return shortened(settings.mcp.scrubbed(result), settings.max_output)

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        self._connection = self._connection or self._server.connect()
        return await self._connection.call(name, arguments, self._server.settings.timeout)

    async def close(self) -> None:
        if self._connection and not self._server.settings.shared:
            await in_background(self._connection.close())
