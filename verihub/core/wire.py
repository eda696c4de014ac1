"""A task's `info` as JSON that reads back the same, since a test may tell a tuple from a list."""

import math
from collections.abc import Callable, Mapping
from typing import Any

_TAG = "$type"
_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "bytes": bytes.fromhex,
    "float": float,
}


def to_wire(value: Any) -> Any:
    """Encode a value for JSON. Anything that the tags cannot hold, such as a date, becomes its text."""
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(to_wire, value))
    if isinstance(value, tuple | set):
        return {_TAG: "set" if isinstance(value, set) else "tuple", "value": list(map(to_wire, value))}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != _TAG for key in value):
            return {key: to_wire(each) for key, each in value.items()}
        return {_TAG: "dict", "value": [[to_wire(key), to_wire(each)] for key, each in value.items()]}
    if isinstance(value, bytes):
        return {_TAG: "bytes", "value": value.hex()}
    return to_wire(value.tolist()) if hasattr(value, "tolist") else str(value)


def from_wire(value: Any) -> Any:
    """Decode what `to_wire` made. A bad tag raises `ValueError`."""
    if isinstance(value, list):
        return list(map(from_wire, value))
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: from_wire(each) for key, each in value.items()}
    try:
        return _READERS[value[_TAG]](from_wire(value["value"]))
    except (KeyError, TypeError):
        raise ValueError(f"a '{_TAG}' must be one of {', '.join(_READERS)}, with a 'value' to match") from None
