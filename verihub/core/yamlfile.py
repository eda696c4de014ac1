"""YAML as users write it, with errors that name the line."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import yaml

from verihub.core.errors import InputError

MAX_BYTES = 4 << 20


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        # PyYAML would keep the last of two equal keys without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, Hashable):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd_space = any(space in (text if isinstance(text, bytes) else text.encode()) for space in (b"\t", b"\xc2\xa0"))
        hint = ". It has tabs or no-break spaces, and YAML needs plain spaces" if odd_space else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source}: not valid YAML text ({cause}). Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's top-level mapping. An empty file gives an empty one."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_BYTES >> 20} MiB for a YAML file")
        document = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected `key: value` lines, found a {type(document).__name__}")
    return document


def line_of(path: Path, key: Sequence[object]) -> int:
    """The line of a nested key, or of as much of it as the file has."""
    node, line = yaml.compose(path.read_bytes(), _Loader), 1
    for part in key:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        name, node = next((pair for pair in pairs if pair[0].value == str(part)), (None, None))
        line = name.start_mark.line + 1 if name else line
    return line
