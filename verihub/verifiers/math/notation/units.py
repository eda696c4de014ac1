"""Take the unit off a quantity, and say what it measures and how large it is."""

import functools
import re
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from verihub.verifiers.math.notation.numbers import read_number
from verihub.verifiers.math.notation.words import CHANGES_VALUE


class Unit(NamedTuple):
    size: Fraction
    dimensions: frozenset[tuple[str, int]]
    """Base units with their powers."""


# Each line has symbols, then names, then a definition in the units above it. One with no definition is a base unit.
_METRIC = """
m | meter metre |
g | gram gramme |
s | second |
A | ampere amp |
K | kelvin |
mol | mole |
L l | liter litre | 1/1000 m^3
Hz | hertz | 1 /s
N | newton | 1 kg m/s^2
J | joule | 1 N m
W | watt | 1 J/s
Pa | pascal | 1 N/m^2
C | coulomb | 1 A s
V | volt | 1 W/A
F | farad | 1 C/V
ohm | ohm | 1 V/A
Wb | weber | 1 V s
T | tesla | 1 Wb/m^2
H | henry | 1 Wb/A
eV | electronvolt | 1.602176634e-19 J
cal | calorie | 4.184 J
Wh | | 3600 J
bar | bar | 100000 Pa
M | molar | 1 mol/L
pc | parsec |
"""
_OTHER = """
in | inch inche | 2.54 cm
ft | foot feet | 12 in
yd | yard | 3 ft
mi | mile | 5280 ft
Å | angstrom | 1e-10 m
ha | hectare | 10000 m^2
| acre | 43560 ft^2
cc | | 1 cm^3
gal | gallon | 231 in^3
qt | quart | 1/4 gal
| pint | 1/2 qt
| cup | 1/4 qt
lb lbs | pound | 453.59237 g
oz | ounce | 1/16 lb
| tonne | 1000 kg
| ton |
sec secs | | 1 s
min mins | minute | 60 s
h hr hrs | hour | 60 min
| day | 24 h
| week | 7 day
| month |
yr yrs | year | 12 month
mph | | 1 mi/h
kph kmph | | 1 km/h
atm | atmosphere | 101325 Pa
erg | erg | 1e-7 J
deg | degree |
rad | radian |
| celsius centigrade |
| fahrenheit |
% | percent percentage |
usd | dollar |
| cent | 1/100 usd
eur | euro |
"""
_PREFIXES = {"T": "tera", "G": "giga", "M": "mega", "k": "kilo", "d": "deci", "c": "centi", "m": "milli"}
_PREFIXES |= {"u": "micro", "n": "nano", "p": "pico"}
_PREFIX_POWERS = (12, 9, 6, 3, -1, -2, -3, -6, -9, -12)
_SYMBOLS: dict[str, Unit] = {}
_NAMES: dict[str, Unit] = {}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_POWERS_BEFORE, _POWERS_AFTER = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}, {"squared": 2, "cubed": 3}
_IS_NO_UNIT = re.compile(rf"is|to|by|least|most|{CHANGES_VALUE.pattern}")
# Outside \text, letters are more likely variables, as in 2m and 3mn. These seldom are.
_BARE = re.compile(
    r"[cmk]m|[mk]g|m[lL]|ft|yd|mi|in|lbs?|oz|hrs?|min|sec|[dD]ay|mph|gal|deg|rad|mol|k?Hz|k[JWN]|k?Pa|[kM]?eV|\w{4,}"
)

_POWER = r"(?: ?\^\{-?\d\})?"
_TEXT_UNIT = re.compile(rf"(?:\\text\{{(?>(?:[^{{}}\d]|\^\{{-?\d\}})+)\}}{_POWER} ?(?:/|\\cdot)? ?){{1,5}}$")
_BARE_UNIT = re.compile(
    rf"(?<=[\d}}]) ?(?:[^\W\d_]++{_POWER}[ /]?){{1,4}}$|(?<=\\pi) (?:[a-z]{{2,}}+{_POWER}[ /]?){{1,4}}$"
)
_SIGN_UNIT = re.compile(
    r"(?:(\\%)|\^\\circ(?: ?(?:\\text\{ ?([CF]) ?\}|([CF])\b))?) ?(\\text\{[^{}\d]*\}|[a-z ]{4,})?$"
)
_TWO_PARTS = re.compile(r"(\d+ ?(?:\\text\{[a-z ,]+\}|[a-z]+))(?: and)? ?(\d[\d.]* ?(?:\\text\{[a-z ]+\}|[a-z]+))")
_ARC_MINUTES = re.compile(r"(\d+)\^\\circ ?(\d+)'(?: ?([\d.]+)(?:''|\"))?")


class Quantity(NamedTuple):
    value: str
    unit: Unit | None = None
    nouns: tuple[str, ...] = ()
    """Words that name no known unit, such as "apples"."""
    scale: int = 1


def known_unit(word: str, *, any_case: bool = False) -> Unit | None:
    lower = word.lower()
    found = _SYMBOLS.get(word) or _NAMES.get(lower) or _NAMES.get(lower.removesuffix("s"))
    return found or (_SYMBOLS.get(lower) if any_case and len(word) > 1 else None)


def _pieces(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|-?\d|[/%]", re.sub(r"\\(?:text|cdot)", " ", text).replace("per cent", "%"))


def _read(pieces: list[str]) -> tuple[Unit | None, tuple[str, ...]]:
    """The product of the units that are named, and the other words."""
    found: list[tuple[Unit, int]] = []
    nouns: list[str] = []
    sign, power, last_is_unit = 1, 1, False
    for piece in pieces:
        lower = piece.lower()
        if lower in ("/", "per"):
            sign = -1
        elif lower in _POWERS_BEFORE:
            power = _POWERS_BEFORE[lower]
        elif lower in _POWERS_AFTER or piece[-1] in "0123456789":
            if last_is_unit:
                found[-1] = (found[-1][0], found[-1][1] * int(_POWERS_AFTER.get(lower, piece)))
        elif (unit := known_unit(piece, any_case=True)) and not (nouns and (sign > 0 or not found)):
            if found and found[-1][0] == DEGREE and (scale := _TEMPERATURES.get(lower[0])):
                found[-1] = (scale, found[-1][1])
            else:
                found.append((unit, sign * power))
            power, last_is_unit = 1, True
        else:
            nouns.append(lower)
            last_is_unit = False
    if not any(exponent > 0 for _, exponent in found) and nouns:
        return None, tuple(piece.lower() for piece in pieces if piece.isalpha())
    size, dimensions = Fraction(1), Counter[str]()
    for unit, exponent in found:
        size *= unit.size**exponent
        dimensions.update({base: own * exponent for base, own in unit.dimensions})
    return Unit(size, frozenset(item for item in dimensions.items() if item[1])) if found else None, tuple(nouns)


def _define(table: str, *, with_prefixes: bool) -> None:
    for line in table.strip().splitlines():
        symbols, names, definition = (part.split() for part in line.split("|"))
        unit = Unit(Fraction(1), frozenset({([*symbols, *names][0], 1)}))
        if definition and (defined := _read(_pieces(" ".join(definition[1:])))[0]):
            unit = Unit(Fraction(definition[0]) * defined.size, defined.dimensions)
        prefixes = zip(_PREFIXES.items(), _PREFIX_POWERS, strict=True) if with_prefixes else ()
        for (short, long), power in [*prefixes, (("", ""), 0)]:
            scaled = Unit(unit.size * Fraction(10) ** power, unit.dimensions)
            _SYMBOLS.update({short + each: scaled for each in symbols})
            _NAMES.update({long + each: scaled for each in names})


def _base(name: str) -> Unit:
    return Unit(Fraction(1), frozenset({(name, 1)}))


DEGREE, RADIAN, PERCENT = _base("deg"), _base("rad"), _base("%")
_TEMPERATURES = {"c": _base("celsius"), "f": _base("fahrenheit"), "k": _base("K")}
_define(_METRIC, with_prefixes=True)
_define(_OTHER, with_prefixes=False)


def is_temperature(unit: Unit) -> bool:
    return unit in _TEMPERATURES.values()


def read_unit(text: str) -> Unit | None:
    """Reads a unit that is written alone, as in a file's column."""
    quantity = split_unit(f"1 {text}", expects_unit=True)
    return None if quantity.nouns else quantity.unit


@functools.lru_cache(maxsize=4096)
def split_unit(text: str, *, expects_unit: bool = False) -> Quantity:
    """If `expects_unit`, letters after a number are read as a unit wherever they spell one."""
    if whole := in_two_parts(text):
        return whole
    if sign := _SIGN_UNIT.search(text):
        value, nouns = text[: sign.start()].strip(), tuple(word.lower() for word in _pieces(sign[4] or ""))
        if not re.search(r"\\(?:sin|cos|tan|cot|sec|csc|circ|%)", value) and not any(map(_IS_NO_UNIT.fullmatch, nouns)):
            unit = PERCENT if sign[1] else _TEMPERATURES.get((sign[2] or sign[3] or "").lower(), DEGREE)
            return Quantity(value, unit, nouns)
    marked = _TEXT_UNIT.search(text)
    suffix = marked or _BARE_UNIT.search(text)
    if suffix is None or not (value := text[: suffix.start()].strip()) or value.endswith(("_", "^", "+", "-", "/")):
        return Quantity(text)
    pieces = _pieces(suffix[0])
    scale = _SCALES.get(pieces[0].lower(), 1) if pieces else 1
    pieces = pieces[scale > 1 :]
    if scale == 1 and not (pieces and _starts_a_unit(pieces, bool(marked), suffix[0].startswith(" "), expects_unit)):
        return Quantity(text)
    words = [piece.lower() for piece in pieces if piece.isalpha()]
    if len(words) > 5 or any(map(_IS_NO_UNIT.fullmatch, words)) or words[:1] in (["squared"], ["cubed"]):
        return Quantity(text)
    return Quantity(value, *_read(pieces), scale)


def _starts_a_unit(pieces: list[str], marked_as_text: bool, after_space: bool, expects_unit: bool) -> bool:
    word = pieces[0]
    is_known = known_unit(word, any_case=marked_as_text) is not None
    if not word.isascii():
        return not re.search("[万萬亿億千百十倍分不非]", word)
    if marked_as_text:
        return is_known or len(word) > 1 or word == "%"
    if is_known:
        return expects_unit or bool(_BARE.fullmatch(word)) or pieces[:3] == ["m", "/", "s"]
    return after_space and (word in _POWERS_BEFORE or bool(re.fullmatch(r"(?=.*[aeiou])(?!abc)\w{4,}", word)))


def in_two_parts(text: str) -> Quantity | None:
    """Reads a quantity in two units, such as 1 hour 30 minutes or 22° 30'."""
    if arc := _ARC_MINUTES.fullmatch(text):
        seconds = read_number(arc[3] or "0")
        return (
            None if seconds is None else Quantity(str(int(arc[1]) + Fraction(int(arc[2]), 60) + seconds / 3600), DEGREE)
        )
    if parts := _TWO_PARTS.fullmatch(text):
        large, small = (split_unit(re.sub(r",| and ?", "", part), expects_unit=True) for part in parts.groups())
        whole, rest = read_number(large.value), read_number(small.value)
        if large.unit and small.unit and large.unit.dimensions == small.unit.dimensions and whole and rest is not None:
            part = rest * small.unit.size / large.unit.size
            return Quantity(str(whole + part), large.unit) if part < 1 else None
    return None
