"""Where an MCP server is, and how to reach it. An entry holds no secret, but names the variable that does."""

import os
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import model_validator

from verihub.core.errors import InputError
from verihub.core.settings import Settings, refuse_conflicts
from verihub.engines.server.keys import Key, is_private_channel

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_OF_A_CREDENTIAL = re.compile(r"auth|cookie|key|password|secret|token", re.IGNORECASE)
_SECONDS_OF_SILENCE = 7 * 86_400


class McpAddress(Settings):
    """How to start or reach an MCP server. In `env`, `url` and `headers`, `${NAME}` reads an environment variable."""

    command: str | None = None
    """The program that starts the server. Give either this or `url`."""
    args: list[str] = []  # noqa: RUF012
    """The arguments of `command`."""
    env: dict[str, str] = {}  # noqa: RUF012
    """The environment variables to set for `command`."""
    url: str | None = None
    """The address of a server that is already running."""
    headers: dict[str, str] = {}  # noqa: RUF012
    """The HTTP headers to send to `url`, such as `{Authorization: "Bearer ${MY_TOKEN}"}`.

    A secret must come from a variable, and is refused if it would cross the network without TLS.
    """
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    """The transport. By default a `url` uses streamable HTTP, or SSE if its path ends in `/sse`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_mismatched = self.type and (self.type == "stdio") == bool(self.url)
        refuse_conflicts(
            {
                "`headers` need a `url`": self.headers and not self.url,
                "the type `stdio` goes with a `command`, and the others with a `url`": is_mismatched,
            }
        )
        for name, value in self.headers.items():
            if _OF_A_CREDENTIAL.search(name) and not _VARIABLE.search(value):
                raise ValueError(
                    f"the header {name} would be saved with each run. Put its secret in an environment variable, "
                    "and name that, as in 'Bearer ${MY_TOKEN}'"
                )
        return self

    def _keys(self) -> dict[str, Key]:
        return {name: Key(name) for name in _variables(self.url or "", *self.headers.values(), *self.env.values())}

    def check_variables(self) -> None:
        if unset := [name for name in self._keys() if not os.environ.get(name, "").strip()]:
            raise InputError(f"an MCP server's entry names ${unset[0]}, which is not set")
        if (sent := _variables(*self.headers.values())) and not is_private_channel(_expanded(self.url or "")):
            raise InputError(
                f"the key in ${sent[0]} would cross the network unencrypted to {self.url}. Use an https address or "
                "an SSH tunnel to localhost."
            )

    def scrubbed(self, text: str) -> str:
        """Hide any key that a server repeats in a result or an error, since those are logged. Paths are left alone."""
        for name, key in self._keys().items():
            text = text if os.environ.get(name, "").startswith("/") else key.scrubbed_reply(text)
        return text

    async def streams(self, stack: AsyncExitStack, root: Path | None) -> tuple[Any, Any]:
        """Open the streams that read from the server and write to it. They last until `stack` closes."""
        from mcp import StdioServerParameters, stdio_client
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client
        from mcp.shared._httpx_utils import create_mcp_http_client

        url, headers = _expanded(self.url or ""), {name: _expanded(value) for name, value in self.headers.items()}
        transport: Any
        if self.command:
            env = {name: _expanded(value) for name, value in self.env.items()}
            process = StdioServerParameters(command=self.command, args=self.args, env=env, cwd=root)
            # A notebook's stderr has no descriptor that a process could be given.
            transport = stdio_client(process, sys.__stderr__ or sys.stderr)
        elif self.type == "sse" or (self.type is None and urlsplit(url).path.rstrip("/").endswith("/sse")):
            transport = sse_client(url, headers, sse_read_timeout=_SECONDS_OF_SILENCE)
        else:
            client = await stack.enter_async_context(create_mcp_http_client(headers))
            client.timeout = None  # Each request has a limit of ours, and only that one makes a slow call a result.
            transport = streamable_http_client(url, http_client=client)
        read, write, *_ = await stack.enter_async_context(transport)
        return read, write


def _variables(*texts: str) -> list[str]:
    return [name for text in texts for name in _VARIABLE.findall(text)]


def _expanded(text: str) -> str:
    return _VARIABLE.sub(lambda found: os.environ.get(found[1], "").strip(), text)
