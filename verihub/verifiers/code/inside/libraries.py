"""Values of the standard library, numpy and pandas, taken apart into plain data and built again from it.

Pickle would be shorter, but the tests' side must build nothing except data from what the solution sends.
"""

import binascii
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

Parts = tuple[Any, ...]

_CLOCK = "hour minute second microsecond tzinfo"
# Classes that are built from these attributes, in this order.
_BY_ATTRIBUTES = {
    "builtins.complex": "real imag",
    "builtins.range": "start stop step",
    "builtins.slice": "start stop step",
    "fractions.Fraction": "numerator denominator",
    "datetime.date": "year month day",
    "datetime.time": _CLOCK,
    "datetime.datetime": f"year month day {_CLOCK}",
    "datetime.timedelta": "days seconds microseconds",
    "zoneinfo.ZoneInfo": "key",
}
_BY_TEXT = {
    "decimal.Decimal",
    "uuid.UUID",
    *(f"pathlib.{kind}Path" for kind in ("Posix", "PurePosix", "PureWindows")),
    *(f"ipaddress.IPv{version}{kind}" for version in "46" for kind in ("Address", "Network", "Interface")),
}
_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict_keys": lambda keys: dict.fromkeys(keys).keys(),
    "dict_items": lambda pairs: dict(pairs).items(),
    "NotImplementedType": lambda: NotImplemented,
    "ellipsis": lambda: ...,
    "timezone": lambda offset, name: _timezone(offset, name),
    "array": lambda code, items: import_module("array").array(code, items),
    "Pattern": lambda pattern, flags: import_module("re").compile(pattern, flags),
    "SimpleNamespace": lambda pairs: import_module("types").SimpleNamespace(**dict(pairs)),
    "ndarray": lambda *parts: _ndarray(*parts),
    "scalar": lambda *parts: _ndarray(*parts)[()],
    "dtype": lambda description: import_module("numpy").lib.format.descr_to_dtype(description),
    "MaskedArray": lambda data, mask: import_module("numpy").ma.array(data, mask=mask),
    "matrix": lambda data: import_module("numpy").matrix(data),
    "NA": lambda: _pandas().NA,
    "NaT": lambda: _pandas().NaT,
    "Timestamp": lambda moment, zone: _in_zone(_pandas().Timestamp(moment), zone),
    "Timedelta": lambda length: _pandas().Timedelta(length),
    "Period": lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    "Interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "Categorical": lambda codes, names, ordered: _pandas().Categorical.from_codes(codes, names, ordered),
    "zoned": lambda moments, zone: _in_zone(_pandas().array(moments), zone),
    "extension": lambda items, dtype: _pandas().array(list(items), dtype=dtype),
    "pandas dtype": lambda name: _pandas().api.types.pandas_dtype(name),
    "RangeIndex": lambda steps, name: _pandas().RangeIndex(steps, name=name),
    "MultiIndex": lambda levels, codes, names: _pandas().MultiIndex(levels, codes, names=names),
    "Index": lambda values, name, freq: _index(values, name, freq),
    "Series": lambda values, index, name: _pandas().Series(values, index, dtype=values.dtype, name=name),
    "DataFrame": lambda *parts: _frame(*parts),
}


def name_of(kind: type) -> str:
    return f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}"


def is_data_class(name: str) -> bool:
    return name in _BY_ATTRIBUTES or name in _BY_TEXT


def class_named(name: str) -> Any:
    module, _, kind = name.partition(".")
    return getattr(import_module("_datetime" if module == "datetime" else module), kind)  # Tests patch `datetime`.


def take_apart(value: Any) -> Parts | None:
    """Returns the name under which `build` makes the value again, and its parts, or None if it is not data."""
    kind = type(value)
    name = name_of(kind)
    if name in _BY_ATTRIBUTES:
        if (zone := getattr(value, "tzinfo", None)) is not None and take_apart(zone) is None:
            value = value.replace(tzinfo=_timezone(value.utcoffset(), value.tzname()))
        return name, *(getattr(value, part) for part in _BY_ATTRIBUTES[name].split())
    if name in _BY_TEXT:
        return name, str(value)
    if name in ("builtins.dict_keys", "builtins.dict_items", "builtins.odict_keys", "builtins.odict_items"):
        return kind.__name__.removeprefix("o"), tuple(value)
    if value is NotImplemented or value is ...:
        return (kind.__name__,)
    if name == "datetime.timezone":
        return "timezone", value.utcoffset(None), value.tzname(None)
    if name == "array.array":
        return "array", value.typecode, tuple(value)
    if name == "re.Pattern":
        return "Pattern", value.pattern, value.flags
    if name == "types.SimpleNamespace":
        return "SimpleNamespace", tuple(vars(value).items())
    return _numpy_apart(value, kind) or (_pandas_apart(value, kind) if name.startswith("pandas.") else None)


def build(name: str, *parts: Any) -> Any:
    return (class_named(name) if is_data_class(name) else _BUILDERS[name])(*parts)


def _timezone(offset: Any, name: str) -> Any:
    timezone = class_named("datetime.timezone")
    return timezone(offset) if name in (None, timezone(offset).tzname(None)) else timezone(offset, name)


def _numpy_apart(value: Any, kind: type) -> Parts | None:
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    if issubclass(kind, numpy.dtype):
        return "dtype", numpy.lib.format.dtype_to_descr(value)
    if not issubclass(kind, numpy.generic | numpy.ndarray):
        return None
    array = numpy.asarray(value)
    if kind.__name__ == "matrix":
        return "matrix", array
    if kind.__name__ == "MaskedArray":
        return "MaskedArray", array, numpy.asarray(value.mask)
    content = tuple(array.ravel().tolist()) if array.dtype.hasobject else binascii.b2a_base64(array.tobytes()).decode()
    return "scalar" if issubclass(kind, numpy.generic) else "ndarray", array.dtype, array.shape, content


def _ndarray(dtype: Any, shape: tuple[int, ...], content: Any) -> Any:
    numpy = import_module("numpy")
    if not (dtype := numpy.dtype(dtype)).hasobject:
        return numpy.ndarray(shape, dtype, bytearray(binascii.a2b_base64(content))).copy()
    array = numpy.empty(len(content), dtype)
    for index, item in enumerate(content):
        array[index] = item
    return array.reshape(shape)


def _pandas() -> Any:
    return import_module("pandas")


def _pandas_apart(value: Any, kind: type) -> Parts | None:
    pandas = _pandas()
    if kind is pandas.DataFrame:
        return "DataFrame", tuple(_values(column) for _, column in value.items()), value.index, value.columns
    if kind is pandas.Series:
        return "Series", _values(value), value.index, value.name
    if kind is pandas.RangeIndex:
        return "RangeIndex", range(value.start, value.stop, value.step), value.name
    if kind is pandas.MultiIndex:
        return "MultiIndex", tuple(value.levels), tuple(value.codes), tuple(value.names)
    if issubclass(kind, pandas.Index):
        return "Index", _values(value), value.name, value.freqstr if hasattr(value, "inferred_freq") else None
    if kind is pandas.Categorical:
        return "Categorical", value.codes, value.categories, value.ordered
    if kind is pandas.arrays.DatetimeArray and value.tz is not None:
        return "zoned", value.tz_convert(None).to_numpy(), _zone(value.tz)
    if issubclass(kind, pandas.api.extensions.ExtensionArray):
        return "extension", tuple(value), str(value.dtype)
    if issubclass(kind, pandas.api.extensions.ExtensionDtype):
        return "pandas dtype", str(value)
    if value is pandas.NA or value is pandas.NaT:
        return (kind.__name__.removesuffix("Type"),)
    if kind is pandas.Timestamp:
        return "Timestamp", value.asm8, _zone(value.tz)
    if kind is pandas.Timedelta:
        return "Timedelta", value.asm8
    if kind is pandas.Period:
        return "Period", value.ordinal, value.freqstr
    return ("Interval", value.left, value.right, value.closed) if kind is pandas.Interval else None


def _values(column: Any) -> Any:
    return column.to_numpy(copy=True) if name_of(type(column.dtype)).startswith("numpy.") else column.array


def _zone(zone: Any) -> Any:
    return zone if zone is None or take_apart(zone) else str(zone)


def _in_zone(moments: Any, zone: Any) -> Any:
    return moments if zone is None else moments.tz_localize("UTC").tz_convert(zone)


def _index(values: Any, name: Any, freq: str | None) -> Any:
    index = _pandas().Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=freq) if freq else index


def _frame(columns: Parts, index: Any, names: Any) -> Any:
    pandas = _pandas()
    series = {number: pandas.Series(values, dtype=values.dtype) for number, values in enumerate(columns)}
    frame = pandas.DataFrame(series, index=pandas.RangeIndex(len(index)))
    frame.index, frame.columns = index, names
    return frame


# Arrays and tables, which a call may change in place.
CHANGEABLE = ("numpy.ndarray", "pandas.DataFrame", "pandas.Series", "array.array", "types.SimpleNamespace")


def fingerprint(value: Any) -> Any:
    """Returns something that stays equal for as long as the value is unchanged."""
    if name_of(type(value)) == "numpy.ndarray":
        return value.shape, value.tobytes()
    if type(value) is tuple:
        return tuple(map(fingerprint, value))
    if type(value) in (str, int, float):
        return repr(value)
    return id(value) if (parts := take_apart(value)) is None else fingerprint(parts)


def overwrite(target: Any, value: Any) -> None:
    name = name_of(type(target))
    if name.startswith("pandas."):
        target.__init__(value)
    elif name == "types.SimpleNamespace":
        vars(target).clear()
        vars(target).update(vars(value))
    elif name == "array.array":
        target[:] = value
    else:
        target[...] = value.reshape(target.shape)
