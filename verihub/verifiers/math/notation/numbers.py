"""Plain numbers, read exactly."""

import functools
import re
from fractions import Fraction

GROUPED_DIGITS = r"[1-9]\d{0,2}(?:,\d{3})+"
BARE_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
"""Most answers are bare decimals, in which no other notation has to be looked for."""

_DECIMAL = rf"(?:{GROUPED_DIGITS}|[1-9]\d{{0,2}}(?:\s\d{{3}})+|\d{{1,4000}})(?:\.\d{{0,200}})?|\.\d{{1,200}}"
_SIGNED = rf"[-+]?\s?(?:{_DECIMAL})"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)\s?(?:
        (?P<decimal>{_DECIMAL})(?:[eE](?P<e>[-+]?\d{{1,3}})|\s?(?:\\cdot|\*|x)\s?10\^\{{(?P<power>[-+]?\d{{1,3}})\}})?
      | (?P<whole>\d{{1,4000}}(?=\s?\\frac\{{\d+\}}\{{\d+\}}$|\s\d+/\d+$))?\s?
        (?:\\frac\s?\{{\s?(?P<top>{_SIGNED})\s?\}}\s?\{{\s?(?P<bottom>{_SIGNED})\s?\}}
         | (?P<left>{_DECIMAL})\s?/\s?(?P<right>{_SIGNED}))
    )""",
    re.VERBOSE | re.ASCII,
)
_REPEATING = re.compile(r"(-?)(\d{0,200})\.(\d{0,200})\\(?:overline|bar) ?\{?(\d{1,200})\}?", re.ASCII)
_LONG_DECIMAL = re.compile(r"-?\d*\.(\d*[1-9])", re.ASCII)
_ROUNDED_DIGITS = 10
_FLOAT_DIGITS = 16


@functools.lru_cache(maxsize=64)  # One comparison reads each side several times.
def read_number(text: str) -> Fraction | None:
    """Reads a tidy integer, decimal, fraction, mixed number or number in scientific notation."""
    match = _NUMBER.fullmatch(text)
    if match is None:
        return _read_repeating(text)
    if match["decimal"]:
        value = _decimal(match["decimal"])
        if exponent := match["e"] or match["power"]:
            value *= Fraction(10) ** int(exponent)
    else:
        top, bottom = _decimal(match["top"] or match["left"]), _decimal(match["bottom"] or match["right"])
        if bottom == 0:
            return None
        value = int(match["whole"] or 0) + top / bottom
    return -value if match["sign"] == "-" else value


def _decimal(text: str) -> Fraction:
    return Fraction(int(text)) if text.isdigit() else Fraction(text.replace(",", "").replace(" ", ""))


def _read_repeating(text: str) -> Fraction | None:
    match = _REPEATING.fullmatch(text)
    if match is None:
        return None
    sign, whole, fixed, cycle = match.groups()
    value: Fraction = (int(whole + fixed or 0) + Fraction(int(cycle), 10 ** len(cycle) - 1)) / 10 ** len(fixed)
    return -value if sign else value


def rounding_error(text: str) -> Fraction:
    """How far a decimal may be from the value that it stands for.

    A decimal is exact unless it has ten significant digits or more, as a float that a program printed has.
    """
    match = _LONG_DECIMAL.fullmatch(text)
    if match is None or len(text.replace(".", "").lstrip("-0")) < _ROUNDED_DIGITS:
        return Fraction(0)
    return Fraction(1, 2 * 10 ** len(match[1]))


def stands_for(text: str, value: Fraction) -> bool:
    """Whether a long decimal is `value` rounded, or is `value` as a float prints."""
    slack = rounding_error(text)
    return bool(slack) and (abs(Fraction(text) - value) <= slack or (abs(value) < 1e300 and text == repr(float(value))))


def is_same_float(gold: str, answer: str) -> bool:
    """Whether the gold is a float that was printed in full, and the answer is it rounded, or the float beside it."""
    is_full = significant_digits(gold) >= _FLOAT_DIGITS and len(gold.partition(".")[2]) >= _ROUNDED_DIGITS
    if not (is_full and rounding_error(gold) and rounding_error(answer)) or gold != repr(float(gold)):
        return False
    value = Fraction(gold)
    return abs(Fraction(answer) - value) <= max(rounding_error(answer), abs(value) / 2**52)


def half_step(text: str) -> Fraction | None:
    """Half a unit in the last place of a decimal, an integer, or a number in scientific notation."""
    match = _NUMBER.fullmatch(text)
    if match is None or not match["decimal"]:
        return None
    return Fraction(10) ** (int(match["e"] or match["power"] or 0) - len(match["decimal"].partition(".")[2])) / 2


def significant_digits(text: str) -> int:
    match = _NUMBER.fullmatch(text)
    return len(re.sub(r"\D", "", match["decimal"] or "").lstrip("0")) if match else 0


def looks_rounded(text: str) -> bool:
    """Whether a decimal seems to be rounded, as 30.52 and 0.458 do. 18.75, 0.125 and 2.4 are more likely exact."""
    value, step = read_number(text), half_step(text)
    if value is None or step is None or "." not in text:
        return False
    is_binary = value.denominator.bit_count() == 1
    return significant_digits(text) >= 3 and value.denominator > 20 and not is_binary


def has_last_digit(value: Fraction) -> bool:
    """Whether it can be written as a decimal that ends."""
    return pow(10, value.denominator.bit_length(), value.denominator) == 0


def is_simplified(text: str) -> bool:
    """Whether the text is a plain number with no arithmetic left to do: 7/2, but not 84/2."""
    value = read_number(text)
    if value is None or not ("/" in text or "frac" in text):
        return value is not None and "^" not in text
    return value.denominator > 1 and re.findall(r"[\d.]+", text)[-1] == str(value.denominator)
