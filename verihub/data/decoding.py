"""Text files in the encodings that people's programs save."""

import codecs
import logging
import re
from pathlib import Path

from verihub.core.errors import InputError

logger = logging.getLogger(__name__)

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western text has its accents one or two at a time, and other scripts fill whole words.
_OTHER_SCRIPT = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}")
_CHUNK = 1 << 22


def as_utf8(data: bytes, path: Path, encoding: str | None = None) -> bytes:
    encoding = encoding or _declared(data)
    if encoding is None:
        data = data.removeprefix(codecs.BOM_UTF8)
        if (offset := _first_fault(data)) is None:
            return data
        if _UTF8_CHARACTER.search(data) or _OTHER_SCRIPT.search(data):
            raise _undecodable(path, data, offset, "UTF-8 or Windows-1252")
        logger.info("%s is not UTF-8, so it is read as Windows-1252. If that is wrong, set tasks.encoding.", path)
        encoding = "cp1252"
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        raise _undecodable(path, data, error.start, encoding) from None
    except LookupError:
        raise InputError(f"unknown encoding '{encoding}'. Give Python's name for it, such as cp1251.") from None


def _declared(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:512:2].count(0), data[1:512:2].count(0)
    if max(even, odd) > len(data[:512]) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _first_fault(data: bytes) -> int | None:
    if data.isascii():
        return None
    decoder = codecs.getincrementaldecoder("utf-8")()
    for start in range(0, len(data), _CHUNK):
        try:
            decoder.decode(data[start : start + _CHUNK], start + _CHUNK >= len(data))
        except UnicodeDecodeError as error:
            return start + error.start
    return None


def _undecodable(path: Path, data: bytes, offset: int, tried: str) -> InputError:
    line = data.count(b"\n", 0, offset) + 1
    return InputError(f"{path}, line {line}: not {tried} text. Save the file as UTF-8, or set tasks.encoding.")
