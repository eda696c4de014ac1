"""The passages of a corpus: text files, tables of documents, or the lists that come with a set's questions."""

import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from verihub.core.errors import InputError
from verihub.data.cells.columns import Columns
from verihub.data.cells.values import structured
from verihub.data.formats.decoding import as_utf8
from verihub.data.formats.limits import Allowance
from verihub.data.formats.readers import SUFFIXES, FileFormatSettings, open_table, suffix
from verihub.data.formats.tables import Row, cell

logger = logging.getLogger(__name__)

MAX_PASSAGE = 2000
"""The most characters in a passage. A longer text is divided."""
LIST_NAMES = ("paragraphs", "context", "contexts", "ctxs", "passages", "documents")

_TEXT_NAMES = ("paragraph_text", "text", "contents", "content", "passage", "paragraph", "document", "body", "sentences")
_TEXT_SUFFIXES = (".txt", ".md", ".rst")
_BREAKS = [re.compile(each, re.DOTALL) for each in (r".*\n\s*\n", r".*(?:[.!?]\s|[。\uff01\uff1f\n])", r".*\s")]


class Passage(NamedTuple):
    title: str
    text: str


def corpus_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.rglob("*")) if file.is_file()]
    files = [file for file in files if not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)]
    if others := [file.name for file in files if not _is_read(file)]:
        logger.warning("%s: %d files are of no known format, and are not searched: %s", path, len(others), others[:5])
    return list(filter(_is_read, files))


def _is_read(file: Path) -> bool:
    return file.suffix.lower() in _TEXT_SUFFIXES or suffix(file) in SUFFIXES


def passages_of(
    file: Path, column: str | None = None, encoding: str | None = None, *, are_listed: bool = False
) -> Iterator[Passage]:
    """A file's passages. With `are_listed`, they are those that its rows list beside their questions."""
    if not _is_read(file):
        raise InputError(f"{file}: a corpus is a folder, or one of {', '.join((*_TEXT_SUFFIXES, *SUFFIXES))}")
    is_text = file.suffix.lower() in _TEXT_SUFFIXES and not are_listed
    for title, text in _document(file, encoding) if is_text else _rows(file, column, encoding, are_listed):
        yield from (Passage(title[:200], piece) for piece in _pieces(text.strip()))


def _document(file: Path, encoding: str | None) -> Iterator[Passage]:
    Allowance(file, file.stat().st_size)
    if data := file.read_bytes():
        yield Passage(
            file.stem, as_utf8(data, file, encoding, "interaction.encoding")[0].decode().replace("\r\n", "\n")
        )


def _rows(file: Path, column: str | None, encoding: str | None, are_listed: bool) -> Iterator[Passage]:
    table = open_table(file, FileFormatSettings(encoding=encoding), (column,) if column else _TEXT_NAMES)
    columns = Columns(list(itertools.islice(table, 100)))
    own = None if are_listed else columns.first(*([column] if column else _TEXT_NAMES))
    if not (own or (not column and any(map(listed_passages, columns.rows)))):
        raise InputError(
            f"{file}: found no text to search among the columns {', '.join(map(repr, columns.names[:30]))}. "
            "Name its column with the interaction's `text_column`."
        )
    title = columns.first("title")
    for row in table:
        yield from (
            [Passage(_text(title and row.get(title)), _text(cell(row, own, None)))] if own else listed_passages(row)
        )


def listed_passages(row: Row) -> list[Passage]:
    """The passages that a row lists. Only titles and texts are read, so no mark of the supporting ones leaks."""
    for name in LIST_NAMES:
        value = structured(cell(row, name, None))
        if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):  # As the Hub keeps them.
            value = [dict(zip(value, fields, strict=True)) for fields in zip(*value.values(), strict=False)]
        if isinstance(value, list) and (found := [each for each in map(_passage, value) if each.text]):
            return found
    return []


def _passage(item: Any) -> Passage:
    if isinstance(item, dict):
        text = next(filter(None, (cell(item, name, None) for name in _TEXT_NAMES)), None)
        return Passage(_text(cell(item, "title", None)), _text(text))
    if isinstance(item, list) and len(item) == 2:  # HotpotQA's title and sentences.
        return Passage(_text(item[0]), _text(item[1]))
    return Passage("", _text(item))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_text(each).strip() for each in value)
    return "" if value is None else str(value).encode(errors="replace").decode()


def _pieces(text: str) -> Iterator[str]:
    """Cut a text into passages. Each ends with a paragraph if it can, or else with a sentence or a word."""
    start = 0
    while len(text) - start > MAX_PASSAGE:
        breaks = (each.match(text, start + MAX_PASSAGE // 4, start + MAX_PASSAGE) for each in _BREAKS)
        end = next((found.end() for found in breaks if found), start + MAX_PASSAGE)
        yield from filter(None, [text[start:end].strip()])
        start = end
    yield from filter(None, [text[start:].strip()])
