"""Write plain values as Python, and compare them."""

import math
from typing import Any

NOISE = 1e-6
"""How far apart two right programs' real numbers may be, relatively or absolutely."""


def written(value: Any) -> str:
    """Works like `repr`, but sorts a set's items, so that the text is the same in every process."""
    if isinstance(value, set) and value:
        return f"{{{', '.join(sorted(map(written, value)))}}}"
    if "{" not in (text := repr(value)) or isinstance(value, str | bytes):
        return text
    if isinstance(value, dict):
        return f"{{{', '.join(f'{written(key)}: {written(item)}' for key, item in value.items())}}}"
    items = ", ".join(map(written, value))
    return f"[{items}]" if isinstance(value, list) else f"({items},)"


def has_reals(value: Any) -> bool:
    if isinstance(value, list | tuple | set | dict):
        return any(map(has_reals, value.items() if isinstance(value, dict) else value))
    return isinstance(value, float | complex)


def close(one: Any, other: Any, tolerance: float) -> bool:
    if isinstance(one, list | tuple) and type(one) is type(other):
        return len(one) == len(other) and all(close(*pair, tolerance) for pair in zip(one, other, strict=True))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(close(item, other[key], tolerance) for key, item in one.items())
    if isinstance(one, float) and isinstance(other, int | float) and abs(other) < 1e300:
        return math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance)
    return bool(one == other)
