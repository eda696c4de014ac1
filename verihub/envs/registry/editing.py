"""Put an entry in a user's registry file. Its comments, quotes, anchors and line ends are kept."""

import fcntl
import io
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tokens import CommentToken

from verihub.core.errors import InputError
from verihub.core.runfolder import atomic_file
from verihub.core.yamlfile import dump_yaml, line_of, parse_yaml, read_yaml

_SECTION = "environments"
_TABS_AT_AN_END = re.compile(r"(?m)(?<=\S)\t+(?=#|$)|(?<=:)\t+")  # The library refuses these.


def check_free(path: Path, env_id: str | None, entry: Mapping[str, Any] | None = None) -> None:
    """Refuse an id that the file has already, unless it has this very entry. With no id, only check the file."""
    entries = _entries(path, read_yaml(path) if path.exists() else {})
    if env_id and env_id in entries and entries[env_id] != entry:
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
    if foreign := [key for key in document if key not in ("imports", "judges", _SECTION)]:
        raise InputError(
            f"{path} is no registry, since it has the key '{foreign[0]}', and it is left as it is. "
            "Correct that key, or name another file with --registry."
        )
    if not isinstance(entries := document.get(_SECTION) or {}, Mapping):
        raise InputError(f"{path}, line {line_of(path, [_SECTION])}: `{_SECTION}` must hold `id: entry` pairs")
    return entries


def _put(path: Path, env_id: str, entry: Mapping[str, Any]) -> None:
    document, data = (read_yaml(path), path.read_bytes()) if path.exists() else ({}, b"")
    if _entries(path, document).get(env_id) == entry:
        return
    encoding = json.detect_encoding(data) if data else "utf-8"
    text = data.decode(encoding)
    try:
        edited = _edited(_TABS_AT_AN_END.sub(" ", re.sub("\r\n?", "\n", text)), env_id, entry)
        as_meant = parse_yaml(edited, "") == {**document, _SECTION: {**_entries(path, document), env_id: entry}}
    except (InputError, YAMLError):
        as_meant = False
    if not as_meant:
        raise InputError(f"{path}: its layout cannot be edited safely. Add this yourself:\n{_block(env_id, entry)}")
    with atomic_file(path) as partial:
        partial.write_text(edited, encoding, newline="\r\n" if "\r\n" in text else "\n")
        if path.exists():
            shutil.copymode(path, partial)


def _block(env_id: str, entry: Mapping[str, Any]) -> str:
    """An entry as YAML, with a line for each key and its options in braces."""
    fields = (f"    {dump_yaml({key: value}, inline=True).strip()[1:-1]}\n" for key, value in entry.items())
    return f"  {dump_yaml([env_id], inline=True).strip()[1:-1]}:\n{''.join(fields)}"


class _AllText(VersionedResolver):
    """A resolver that reads every scalar as text, so that none is written back in another spelling."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_plain = kind is ScalarNode and value not in ("", "<<")
        return self.DEFAULT_SCALAR_TAG if is_plain else super().resolve(kind, value, implicit)


def _round_trip() -> YAML:
    yaml = YAML(pure=True)
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _AllText, True, 1 << 30
    return yaml


def _edited(text: str, env_id: str, entry: Mapping[str, Any]) -> str:
    yaml = _round_trip()
    if (document := yaml.load(text)) is None:  # There is nothing for its comments to be kept with.
        return f"{text.rstrip()}\n{_SECTION}:\n{_block(env_id, entry)}".lstrip("\n")
    fields = _round_trip().load(_block(env_id, entry))[env_id]
    if not (isinstance(document.get(_SECTION), dict) and document[_SECTION]):
        document[_SECTION] = CommentedMap()
    entries = document[_SECTION]
    if entries and not entries.fa.flow_style():
        _keep_what_follows(entries, env_id if env_id in entries else _last(entries), fields)
        if entries.lc.col > document.lc.col:
            yaml.indent(mapping=entries.lc.col - document.lc.col)
    entries[env_id] = fields
    for each in entries.values():
        if isinstance(each, CommentedMap):
            each.anchor.always_dump = True  # Otherwise an unused anchor is dropped.
    # The library drops what is outside the document, and forgets how its lists were indented.
    head = re.match(r"(?:(?:[ \t]*(?:#.*)?|%.*)\n)*---(?: +#.*)?\n", text)
    yaml.version, yaml.explicit_end = None, bool(re.search(r"(?m)^\.\.\.$", text))
    if dash := re.search(r"(?m)^( *)[^\s#].*:\n\1( +)- ", text):
        yaml.indent(sequence=len(dash[2]) + 2, offset=len(dash[2]))

    def written() -> str:
        yaml.dump(document, edited := io.StringIO())
        return (head[0] if head else "") + edited.getvalue()

    if lost := _comments(text) - _comments(written()):  # They were inside the replaced entry.
        entries.yaml_set_comment_before_after_key(env_id, after="\n".join(lost.elements()), after_indent=4)
    return written()


def _comments(text: str) -> Counter[str]:
    return Counter(re.findall(r"(?m)^ *# ?(.*)", text))


def _last(values: Any) -> Any:
    """The last key or index that is written there, and not merged in."""
    if isinstance(values, list):
        return len(values) - 1
    return (list(values.non_merged_items()) or list(values.items()))[-1][0]


def _keep_what_follows(entries: CommentedMap, env_id: str, fields: CommentedMap) -> None:
    """The library ties the comments below an entry to its last value, but they are about what comes next."""
    holder: Any = entries
    key: Any = env_id
    while isinstance(value := holder[key], dict | list) and value and not value.fa.flow_style():  # type: ignore[union-attr]
        holder, key = value, _last(value)
    token = holder.ca.items.get(key, [None] * 4)[2 if isinstance(holder, dict) else 0]
    if token and not (token.value.startswith("#") and "\n" not in token.value.rstrip("\n")):
        own, _, below = token.value.partition("\n")
        token.value = f"{own}\n"
        fields.ca.items[next(reversed(fields))] = [None, None, CommentToken(f"\n{below}", CommentMark(0)), None]
