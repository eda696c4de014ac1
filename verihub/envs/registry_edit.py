"""Put an entry in a user's registry file. The text is edited in place, so comments and layout stay as they are."""

import fcntl
import json
import os
import shutil
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from verihub.core.errors import InputError
from verihub.core.runfolder import atomic_file
from verihub.core.yamlfile import line_of, parse_yaml, read_yaml

_SECTION = "environments"


def check_free(path: Path, env_id: str, entry: Mapping[str, Any] | None = None) -> None:
    """Refuse an id that the file has already, unless it has this very entry."""
    entries = _entries(path, read_yaml(path) if path.exists() else {})
    if env_id in entries and entries[env_id] != entry:
        line = line_of(path, (_SECTION, env_id))
        raise InputError(f"{path}, line {line}: {env_id} is registered already. Choose another id, or pass --replace.")


def put_entry(path: Path, env_id: str, entry: Mapping[str, Any], *, replace: bool = False) -> None:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(folder, fcntl.LOCK_EX)
        if not replace:
            check_free(path, env_id, entry)
        _put(path, env_id, entry)
    finally:
        os.close(folder)


def _entries(path: Path, document: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(entries := document.get(_SECTION) or {}, Mapping):
        raise InputError(f"{path}, line {line_of(path, [_SECTION])}: `{_SECTION}` must hold `id: entry` pairs")
    return entries


def _put(path: Path, env_id: str, entry: Mapping[str, Any]) -> None:
    document, data = (read_yaml(path), path.read_bytes()) if path.exists() else ({}, b"")
    if _entries(path, document).get(env_id) == entry:
        return
    encoding = json.detect_encoding(data) if data else "utf-8"
    text = data.decode(encoding)
    edited = _edited(text.replace("\r\n", "\n"), env_id, entry)
    try:
        as_meant = parse_yaml(edited, "") == {**document, _SECTION: {**_entries(path, document), env_id: entry}}
    except InputError:
        as_meant = False
    if not as_meant:
        raise InputError(f"{path}: its layout cannot be edited safely. Add this yourself:\n{_block(env_id, entry, 2)}")
    with atomic_file(path) as partial:
        partial.write_text(edited, encoding, newline="\r\n" if "\r\n" in text else "\n")
        if path.exists():
            shutil.copymode(path, partial)


def _block(env_id: str, entry: Mapping[str, Any], indent: int) -> str:
    """A line for each key, with its options in braces."""
    fields = yaml.representer.SafeRepresenter(default_flow_style=True, sort_keys=False).represent_data({env_id: entry})
    fields.flow_style = fields.value[0][1].flow_style = False  # type: ignore[attr-defined]
    return textwrap.indent(yaml.serialize(fields, allow_unicode=True, width=10_000), " " * indent)


def _edited(text: str, env_id: str, entry: Mapping[str, Any]) -> str:
    text += "\n" if text and not text.endswith("\n") else ""
    root = yaml.compose(text, yaml.SafeLoader)
    sections = root.value if isinstance(root, yaml.MappingNode) else []
    at = next((at for at, (key, _) in enumerate(sections) if key.value == _SECTION), None)
    if at is None:
        return f"{text}{_SECTION}:\n{_block(env_id, entry, 2)}"
    section = sections[at][1]
    if not isinstance(section, yaml.MappingNode) or not section.value:  # Nothing, `null` or `{}`.
        if not getattr(root, "flow_style", False):
            line_end = text.index("\n", section.end_mark.index) + 1
            line = text[: section.start_mark.index] + text[section.end_mark.index : line_end]
            return f"{line.rstrip()}\n{_block(env_id, entry, 2)}{text[line_end:]}"
        return text[: section.start_mark.index] + json.dumps({env_id: entry}) + text[section.end_mark.index :]
    old = next((number for number, (key, _) in enumerate(section.value) if key.value == env_id), None)
    if section.flow_style:
        key, value = section.value[-1 if old is None else old]
        start, lead = (value.end_mark.index, ", ") if old is None else (key.start_mark.index, "")
        return text[:start] + lead + json.dumps({env_id: entry})[1:-1] + text[value.end_mark.index :]

    lines, indent = text.split("\n")[:-1], section.value[0][0].start_mark.column
    following = [*(section.value[old + 1 :] if old is not None else []), *sections[at + 1 :]]
    end = following[0][0].start_mark.line if following else len(lines)
    # Comments just above the next key are that key's.
    while not lines[end - 1].strip() or lines[end - 1].strip() == "..." or _is_comment(lines[end - 1], indent):
        end -= 1
    start = end if old is None else section.value[old][0].start_mark.line
    comments = [line for line in lines[start:end] if line.lstrip().startswith("#")]
    return "\n".join([*lines[:start], *comments, _block(env_id, entry, indent).rstrip("\n"), *lines[end:], ""])


def _is_comment(line: str, indent: int) -> bool:
    return line[: indent + 1].lstrip().startswith("#")
