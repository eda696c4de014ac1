"""The policy's tools in a workspace: a shell and a file editor."""

import shlex
from typing import Literal

from verihub.envs.interactions.tools.hosted import ToolLimits
from verihub.envs.interactions.tools.tool import BadCall, Tool
from verihub.sandbox.workspaces.base import Ran, Workspace

MAX_EDITED_BYTES = 4 << 20

_BROKEN_LIMITS = {
    "memory_limit": "The workspace ran out of memory, and the command was stopped.",
    "disk_limit": "The workspace's disk is full.",
    "output_limit": "The command printed too much, and was stopped.",
}


class WorkspaceTools:
    """The editor works by commands too, so it can do nothing that the shell cannot."""

    def __init__(self, workspace: Workspace, limits: ToolLimits) -> None:
        self._workspace, self._limits = workspace, limits

    async def bash(self, command: str) -> str:
        """Run a command in a new shell. Files last from one command to the next."""
        if "\0" in command:
            raise BadCall("a command cannot hold a null character.")
        ran = await self._workspace.run(command, timeout=self._limits.timeout, max_output=self._limits.max_output)
        return "\n".join(filter(None, [_printed(ran), self._ending(ran)])) or "(no output)"

    def _ending(self, ran: Ran) -> str:
        if ran.outcome == "timeout":
            return f"The command was stopped after {self._limits.timeout:g} s."
        return _BROKEN_LIMITS.get(ran.outcome) or (f"Exit status: {ran.exit_code}" if ran.exit_code else "")

    async def edit(
        self,
        command: Literal["view", "create", "str_replace", "insert"],
        path: str,
        file_text: str | None = None,
        old_str: str | None = None,
        new_str: str | None = None,
        insert_line: int | None = None,
        view_range: tuple[int, int] | None = None,
    ) -> str:
        """View, create or change a text file.

        Args:
            file_text: For create: all of the file.
            old_str: For str_replace: a text that the file has exactly once.
            new_str: For str_replace and insert: the new text.
            insert_line: For insert: the line to insert after, or 0 for the top.
            view_range: For view: the first and last line, or -1 for the end.
        """
        if not path or "\0" in path:
            raise BadCall("that is no path.")
        if command == "create":
            return await self._save(path, _needed("file_text", file_text))
        text = await self._load(path)
        if command == "view":
            return _numbered(text, *(view_range or (1, -1)))
        if command == "str_replace":
            return await self._save(path, _replaced(text, _needed("old_str", old_str), new_str or ""))
        return await self._save(path, _inserted(text, insert_line, _needed("new_str", new_str)))

    async def _load(self, path: str) -> str:
        ran = await self._run(f"head -c {MAX_EDITED_BYTES + 1} -- {shlex.quote(path)}")
        if len(ran.output) > MAX_EDITED_BYTES:
            raise BadCall(f"the editor takes files of up to {MAX_EDITED_BYTES >> 20} MiB.")
        return ran.output.decode(errors="surrogateescape")  # So that bytes which are no text are saved as they were.

    async def _save(self, path: str, text: str) -> str:
        quoted = shlex.quote(path)
        await self._run(
            f'mkdir -p -- "$(dirname -- {quoted})" && cat > {quoted}', text.encode(errors="surrogateescape")
        )
        return f"Saved {path}."

    async def _run(self, command: str, stdin: bytes = b"") -> Ran:
        ran = await self._workspace.run(
            command, timeout=self._limits.timeout, stdin=stdin, max_output=2 * MAX_EDITED_BYTES
        )
        if ran.outcome != "exited" or ran.exit_code:
            raise BadCall(_printed(ran).rpartition("\n")[2][-300:] or self._ending(ran))
        return ran


TOOLS = {name: Tool(name, getattr(WorkspaceTools, name), has_self=True) for name in ("bash", "edit")}


def _printed(ran: Ran) -> str:
    half = len(ran.output) // 2
    parts = [ran.output[:half], b"\n[%d bytes left out]\n" % ran.left_out if ran.left_out else b"", ran.output[half:]]
    return b"".join(parts).decode(errors="replace").rstrip("\n")


def _needed(name: str, value: str | None) -> str:
    if value is None:
        raise BadCall(f"this command needs `{name}`.")
    return value


def _lines(text: str) -> list[str]:
    """Split a text into lines that keep their ends. Only a newline ends one, as for the shell's own programs."""
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)


def _numbered(text: str, first: int, last: int) -> str:
    lines = _lines(text)
    if not lines:
        return "(empty file)"
    if not 1 <= first <= len(lines) or (last != -1 and last < first):
        raise BadCall(f"the file has the lines 1 to {len(lines)}.")
    shown = lines[first - 1 : None if last == -1 else last]
    return "".join(f"{number}\t{line}" for number, line in enumerate(shown, first)).removesuffix("\n")


def _replaced(text: str, old: str, new: str) -> str:
    start = text.find(old) if old else -1
    if start < 0 or text.find(old, start + 1) >= 0:
        raise BadCall(f"`old_str` is {'not in the file' if start < 0 else 'in the file more than once'}.")
    return text.replace(old, new)


def _inserted(text: str, after: int | None, new: str) -> str:
    lines = _lines(text)
    if after is None or not 0 <= after <= len(lines):
        raise BadCall(f"`insert_line` must be from 0 to {len(lines)}.")
    before = "".join(lines[:after])
    return before + "\n" * (before[-1:] not in ("", "\n")) + new.removesuffix("\n") + "\n" + "".join(lines[after:])
