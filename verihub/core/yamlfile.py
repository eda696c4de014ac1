"""YAML 1.2 as users write it, with errors that name the line. So `yes` is text, and `1e-6` is a number."""

import copy
import functools
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.scanner import Scanner

from verihub.core.errors import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_REPEATED = 200_000
"""Values that aliases may add. A long text counts once for each 40 characters."""

FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}
"""Text in YAML 1.2, but people still write them for a setting that is true or false."""

_TAG = "tag:yaml.org,2002:"
# These are names or cells, so 1.10 is not 1.1, and the commit 1234e56 is no number.
_AS_WRITTEN = re.compile(r"(?:^|\.)(?:tasks\.(?:train_)?where\..*|tasks\.sheet|revision)$")
# These are sections that one word turns on, or another library's settings, whose types cannot be looked up.
_FLAGS = re.compile(r"(?:^|\.)(?:lora|ray|(?:engine\.options|tasks\.config|extra)\..*)$|^(?:transfer|ablation|search)$")
# A saved file may have been written as YAML 1.1, which leaves the texts 1e-6 and 089 without quotes.
_SAVED_NUMBER = re.compile(r"-?(?:0|[1-9]\d*|\d+\.\d+(?:e[-+]\d+)?|\.inf)|\.nan")
_SAVED_BESIDE = {"recipe.yaml": ("run.json",), "registry.yaml": ("train.parquet", "test.parquet", "reward.py")}
_TEXT_TO_ALL = re.compile(r"(?![-+.]?\d)(?!(?:yes|no|on|off)$)", re.IGNORECASE)


class _Scanner(Scanner):
    """YAML allows tabs anywhere but in indentation, and the library does not."""

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        length = 0
        while self.reader.peek(length) in " \t":
            length += 1
        if "\t" in (spaces := self.reader.prefix(length)):
            self.reader.forward(length)
            if self.reader.peek() not in "\r\n":
                return [spaces]
        return super().scan_plain_spaces(indent, start_mark)

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while not self.allow_simple_key and self.reader.peek() == "\t":
            self.reader.forward()
            super().scan_to_next_token()


class Representer(SafeRepresenter):
    """Writes what YAML 1.1 and 1.2 read alike."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def _text(self, text: str) -> ScalarNode:
        # In any other style, the library does not keep every odd space and line break.
        style = '"' if not text.isprintable() else None if _TEXT_TO_ALL.match(text) and "?" not in text else "'"
        return self.represent_scalar(f"{_TAG}str", text, style)

    def _float(self, number: float) -> ScalarNode:
        node = self.represent_float(number)
        node.value = node.value if "." in node.value else node.value.replace("e", ".0e")
        return node


Representer.add_representer(str, Representer._text)
Representer.add_representer(float, Representer._float)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)  # The C parser refuses `{name: module:function}`.
    yaml.Scanner, yaml.Representer, yaml.max_depth = _Scanner, Representer, MAX_DEPTH
    return yaml


def dump_yaml(value: Any, *, inline: bool = False) -> str:
    """Text that reads back as the same value. With `inline`, it is one line in braces."""
    yaml, text = _yaml(), io.StringIO()
    yaml.default_flow_style, yaml.width = inline, 1 << 30
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(value, text)
    return text.getvalue()


def _compose(yaml: YAML, text: str | bytes) -> Any:
    with warnings.catch_warnings(action="ignore"):  # About an anchor that is used again, which YAML allows.
        return yaml.compose(text)


def _refuse(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _scalars(root: Node, key: str) -> Iterator[tuple[ScalarNode, str]]:
    """Each scalar, with the dotted key that it is the value of. Aliases are followed, as far as the limits allow."""
    waiting, seen, repeated = [(root, key, 0)], set(), 0
    while waiting:
        node, key, depth = waiting.pop()
        if id(node) in seen:
            repeated += 1 + (len(node.value) // 40 if isinstance(node, ScalarNode) else 0)
        seen.add(id(node))
        if repeated > MAX_REPEATED:
            raise _refuse(node, f"its aliases repeat more than the limit of {MAX_REPEATED:,} values")
        if depth > MAX_DEPTH:
            raise _refuse(node, f"its aliases nest values deeper than the limit of {MAX_DEPTH}")
        if isinstance(node, ScalarNode):
            yield node, key
        elif isinstance(node, SequenceNode):
            waiting += [(item, key, depth + 1) for item in node.value]
        else:
            names = set()
            for name, value in node.value:
                if not isinstance(name, ScalarNode):
                    raise _refuse(name, "a key must be a word or a number. Put quotes around text in braces")
                if name.value in names:
                    raise _refuse(name, f"the key '{name.value:.80}' appears twice")
                names.add(name.value)
                inner = key if name.value == "<<" else f"{key}.{name.value}".lstrip(".")[-200:]
                waiting += [(name, "", depth), (value, inner, depth + 1)]


def _settle_type(node: ScalarNode, key: str, saved: bool, constructor: SafeConstructor) -> None:
    kind, text = str(node.tag).removeprefix(_TAG), node.value
    if kind in ("timestamp", "value"):  # The library keeps these two from YAML 1.1.
        node.tag = f"{_TAG}str"
    elif kind in ("int", "float"):
        if saved:
            is_text = not _SAVED_NUMBER.fullmatch(text)
        else:
            read = constructor.construct_yaml_int if kind == "int" else constructor.construct_yaml_float
            is_text = not text.strip("+-._")
            if not is_text and _AS_WRITTEN.search(key):  # Unless the number would be written in just this way.
                is_text = str(read(node)) not in (text, text.replace(".0e", "e"))
        node.tag = f"{_TAG}{'str' if is_text else kind}"
    elif kind == "str" and not node.style and text.lower() in FLAG_WORDS and _FLAGS.search(key):
        node.tag = f"{_TAG}bool"


def parse_yaml(text: str | bytes, source: str, key: str = "", *, saved: bool = False) -> Any:
    """Parse YAML. `key` is the dotted key whose value it is, and `saved` marks text that verihub itself wrote."""
    yaml = _yaml()
    try:
        if (root := _compose(yaml, text)) is None:
            return None
        for node, own_key in list(_scalars(root, key)):
            _settle_type(node, own_key, saved, yaml.constructor)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raw = text if isinstance(text, bytes) else text.encode(errors="replace")
        odd_space = b"\t" in raw or b"\xc2\xa0" in raw
        hint = ". It has tabs or no-break spaces, and YAML needs plain spaces" if odd_space else ""
        too_deep = "max_depth" in str(error.problem)
        problem = f"values are nested deeper than the limit of {MAX_DEPTH}" if too_deep else error.problem
        raise InputError(f"{source}{line}: not valid YAML: {problem:.300}{hint}") from None
    except YAMLError as error:
        raise InputError(f"{source}: not valid YAML text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    except (ValueError, LookupError, TypeError, AssertionError, AttributeError, OverflowError) as error:
        # The library lets these through, for such as `!!int x` and `%YAML 1.9`.
        raise InputError(f"{source}: not valid YAML: a value or a directive cannot be read ({error!s:.100})") from None


# The parser is Python's own speed, and a process reads the built-in registry several times.
_parse_once = functools.lru_cache(maxsize=16)(parse_yaml)


def is_saved(path: Path) -> bool:
    """Whether it is a run's recipe or an export's registry."""
    return path.name in _SAVED_BESIDE and all(path.with_name(name).exists() for name in _SAVED_BESIDE[path.name])


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's top-level mapping. An empty file gives an empty one."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES >> 20} MiB for a YAML file")
    document = copy.deepcopy(_parse_once(data, str(path), saved=is_saved(path)))
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected `key: value` lines, found a {type(document).__name__}")
    return document


@functools.lru_cache(maxsize=1)
def _nodes(data: bytes) -> Any:
    return _compose(_yaml(), data)


def line_of(path: Path, key: Sequence[object]) -> int:
    """The line of a nested key, or of as much of it as the file has."""
    node, line = _nodes(path.read_bytes()), 1
    for part in key:
        pairs = node.value if isinstance(node, MappingNode) else ()
        name, node = next((pair for pair in pairs if pair[0].value == str(part)), (None, None))
        line = name.start_mark.line + 1 if name else line
    return line
