"""A cell's value as tools, or as the calls that a reply should make."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from verihub.core.errors import InputError
from verihub.core.types import ToolSchema
from verihub.data.cells.values import structured

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "str": "string", "int": "integer"}
_TYPES |= {"bool": "boolean", **{name: name for name in ("null", "boolean", *_TYPES.values())}}


class OneOf(NamedTuple):
    """What a parameter, or a key of an object, may be. Each object among the values holds a `OneOf` for each key."""

    values: list[Any]
    may_be_left_out: bool


class ExpectedCall(NamedTuple):
    name: str
    arguments: dict[str, OneOf]
    lists_values: bool
    """Whether the call is in BFCL's form, which lists every value that will do, defaults included."""


def tool_schemas(value: Any) -> tuple[ToolSchema, ...]:
    """A cell's tools in OpenAI's form. The cell may list functions with or without OpenAI's wrapper."""
    listed = structured(value)
    tools = []
    for each in listed if isinstance(listed, list) else [listed]:
        function = (each.get("function") or each) if isinstance(each, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise InputError(f"a tool needs a `name`, and `parameters` in JSON Schema, not {each!r:.80}")
        parameters = structured(function.get("parameters") or function.get("input_schema") or {})
        if not isinstance(parameters, Mapping) or (parameters and parameters.keys().isdisjoint(("type", "properties"))):
            raise InputError(f"the `parameters` of the tool '{function['name']}' must be an object in JSON Schema")
        schema = {"type": "object", "properties": {}, **_json_schema(parameters)}
        described = {"name": function["name"], "description": function.get("description") or "", "parameters": schema}
        tools.append({"type": "function", "function": described})
    return tuple(tools)


def _json_schema(schema: Any) -> Any:
    """The schema with JSON's names for Python's types, and without the nulls that Parquet adds."""
    if not isinstance(schema, Mapping):
        return schema
    own = {key: value for key, value in schema.items() if value is not None and key != "optional"}
    if isinstance(kind := own.get("type"), str):
        if kind != "any" and kind not in _TYPES:
            raise InputError(f"a tool's parameter has the type {kind!r:.40}, which is neither JSON's nor Python's")
        own = {key: _TYPES[kind] if key == "type" else own[key] for key in own if key != "type" or kind != "any"}
    if isinstance(properties := own.get("properties"), Mapping):
        own["properties"] = {name: _json_schema(each) for name, each in properties.items() if each is not None}
    return own | ({"items": _json_schema(own["items"])} if "items" in own else {})


def expected_calls(value: Any) -> list[ExpectedCall] | None:
    """Read OpenAI's tool calls, `{name, arguments}` objects, or BFCL's ground truth. Anything else gives None."""
    listed = structured(value)
    listed = [listed] if isinstance(listed, Mapping) else listed
    calls = [call for each in listed if (call := _expected(each))] if isinstance(listed, list) else None
    return calls if calls is not None and len(calls) == len(listed) else None


def _expected(call: Any) -> ExpectedCall | None:
    if not isinstance(call, Mapping):
        return None
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    if isinstance(name := function.get("name"), str):
        arguments = structured(function.get("arguments") or function.get("parameters") or {})
        return ExpectedCall(name, _only(arguments), lists_values=False) if isinstance(arguments, Mapping) else None
    if len(call) == 1 and isinstance(arguments := next(iter(call.values())), Mapping):
        is_bfcls = all(isinstance(each, list) for each in arguments.values())
        return ExpectedCall(str(next(iter(call))), _any_listed(arguments), lists_values=True) if is_bfcls else None
    return None


def _only(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: OneOf([_only(each)], each is None) for key, each in value.items()}
    return list(map(_only, value)) if isinstance(value, list) else value


def _any_listed(value: Any) -> Any:
    """BFCL lists the empty text to say that a value may be left out."""
    if isinstance(value, Mapping):
        listed = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
        return {key: OneOf([_any_listed(one) for one in each if one != ""], "" in each) for key, each in listed.items()}
    return list(map(_any_listed, value)) if isinstance(value, list) else value
