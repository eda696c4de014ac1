"""An MCP server's tools as a chat model takes them, and their results as text."""

import base64
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from verihub.core.types import ToolSchema
from verihub.envs.interactions.tools.tool import tool_schema

_LONGEST_NAME, _VALUES_COMPARED = 64, 1000
_REFUSED_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def chat_names(names: Sequence[str]) -> dict[str, str]:
    """Map a name that chat APIs accept to each of `names`. A name that they accept already is kept."""
    found: dict[str, str] = {}
    for own in names:
        name = stem = _REFUSED_IN_NAMES.sub("_", own)[:_LONGEST_NAME] or "tool"
        numbers = itertools.count(2)
        while name != own and (name in names or name in found):
            suffix = f"_{next(numbers)}"
            name = stem[: _LONGEST_NAME - len(suffix)] + suffix
        found[name] = own
    return found


def chat_schema(name: str, tool: Mapping[str, Any]) -> ToolSchema:
    """Chat templates and APIs expect `properties` even where there are none, and `$schema` only costs tokens."""
    given = {key: value for key, value in tool["inputSchema"].items() if key != "$schema"}
    parameters = given | {"type": "object", "properties": given.get("properties") or {}}
    return tool_schema(name, tool["description"] or tool.get("title") or "", parameters)


def shown_result(result: Mapping[str, Any]) -> str:
    parts, structured = list(map(_shown_part, result["content"])), result.get("structuredContent")
    # Beside a picture or a file, the structured content repeats its bytes.
    is_all_text = all(each["type"] == "text" for each in result["content"])
    if structured is not None and is_all_text and not _repeats("\n".join(parts), structured):
        parts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(parts)
    return f"Error: {text}" if result.get("isError") and not text.startswith("Error: ") else text


def _shown_part(part: Mapping[str, Any]) -> str:
    content = part.get("resource") or part
    if content.get("text") is not None:
        return str(content["text"])
    if content.get("blob") and (content.get("mimeType") or "").startswith(("text/", "application/json")):
        with suppress(ValueError):
            return base64.b64decode(content["blob"]).decode(errors="replace")
    facts = filter(None, map(content.get, ("uri", "name", "mimeType", "description")))
    return f"[{', '.join([part['type'], *facts])}]"


def _repeats(text: str, structured: Any) -> bool:
    """Whether the text has all the structured values. Most servers repeat them there, but some only sum them up."""
    compared = itertools.islice(_values(structured), _VALUES_COMPARED)
    return bool(text) and all(any(form in text for form in _forms(value)) for value in compared)


def _values(node: Any) -> Iterator[Any]:
    if isinstance(node, dict | list):
        for each in node.values() if isinstance(node, dict) else node:
            yield from _values(each)
    elif node is not None:
        yield node


def _forms(value: Any) -> list[str]:
    return [str(value), json.dumps(value).strip('"'), json.dumps(value, ensure_ascii=False).strip('"')]
