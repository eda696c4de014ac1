"""Read a reply's answer and a gold in one way, so that their styling does not matter."""

import re
from fractions import Fraction

from verihub.verifiers.extract.stated import without_markup

NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3}){1,133}(?!\d)|\d{1,400})(?:\.\d{1,400})?(?:[eE][-+]?\d{1,3}\b)?")
_LISTED = re.compile(r"[-+]?(?:\d{1,400}(?:\.\d{1,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?")
_WORD = re.compile(r"[^\W\d_]+")
_FRACTION = re.compile(r"\\[dt]?frac\s?\{\s?(\d+)\s?\}\s?\{\s?(\d+)\s?\}")
_THIN_SPACE = re.compile(r"(?<=\d)(?:\\,|\{,\}|,\\!)(?=\d{3}(?!\d))")
_SYMBOLS = {
    "\u2212": "-",
    r"\times": "\u00d7",
    r"\rightarrow": "→",
    r"\to ": "→ ",
    r"^\circ": "°",
    r"^{\circ}": "°",
    r"\#": "#",
    r"\_": "_",
    r"\{": "{",
    r"\}": "}",
}
_ROW_END = re.compile(r"[\n;]|\]\s?,?\s?\[")
_BETWEEN_CELLS = re.compile(r"""[\s,&|\[\]()'"]+""")


def unstyled(text: str) -> str:
    """Removes Markdown, math marks and quotation marks around a text, and turns LaTeX's symbols into characters."""
    text = _FRACTION.sub(r"\1/\2", without_markup(_THIN_SPACE.sub(",", text)))
    for spelling, symbol in _SYMBOLS.items():
        text = text.replace(spelling, symbol)
    quoted = re.fullmatch(r'"([^"]*)"|\'([^\']*)\'|“([^”]*)”', text)
    return quoted[quoted.lastindex or 1].strip() if quoted else text


def number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else."""
    if NUMBER.fullmatch(text.removeprefix("+")) or _LISTED.fullmatch(text):
        return Fraction(text.replace(",", ""))
    return None


def numbers(text: str) -> list[Fraction]:
    return [Fraction(each.replace(",", "")) for each in NUMBER.findall(text)]


def words(text: str) -> list[str]:
    return [word for word in _WORD.findall(NUMBER.sub(" ", text).lower()) if word != "and"]


def cells(text: str) -> list[list[str]]:
    """The rows of a grid or a list, whether they are lines, nested lists, or a LaTeX matrix."""
    rows = (_BETWEEN_CELLS.sub(" ", row).split() for row in _ROW_END.split(text))
    return [row for row in rows if row]


def grid(text: str) -> list[list[Fraction]] | None:
    """Reads a grid of numbers. Returns None unless the text has cells, and each of them is a number."""
    rows = cells(text)
    if rows and all(_LISTED.fullmatch(cell) for row in rows for cell in row):
        return [list(map(Fraction, row)) for row in rows]
    return None


def decimals(text: str) -> int:
    """The place of a number's last digit: 2 for 0.25, and -3 for 4e3."""
    digits, _, exponent = text.lower().partition("e")
    return len(digits.partition(".")[2]) - int(exponent or 0)
