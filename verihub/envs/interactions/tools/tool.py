"""A Python function as a tool: its schema, the check of a call's arguments, and its result as text."""

import inspect
import json
import typing
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json, to_jsonable_python

from verihub.core.errors import InputError, describe
from verihub.core.types import FunctionCall, ToolSchema

MAX_ARGUMENTS = 1_000_000
"""The most characters that a call's arguments may have."""
MAX_DEPTH = 64


class BadCall(Exception):
    """A tool call that the policy got wrong. The message is shown to the policy."""


def tool_schema(name: str, description: str, parameters: dict[str, Any]) -> ToolSchema:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def names_of(tools: Iterable[ToolSchema]) -> list[str]:
    return [tool["function"]["name"] for tool in tools]


def checked_arguments(call: FunctionCall) -> dict[str, Any]:
    if len(call["arguments"]) > MAX_ARGUMENTS:
        raise BadCall(f"the arguments are over {MAX_ARGUMENTS:,} characters long.")
    try:
        # Unlike `json`, it refuses half of a surrogate pair, which would break a server's connection.
        arguments = from_json(call["arguments"].strip().encode() or "{}")
    except ValueError:
        raise BadCall("the arguments are not valid JSON.") from None
    if not isinstance(arguments, dict):
        raise BadCall("the arguments must be a JSON object.")
    level: list[Any] = [arguments]
    for _ in range(MAX_DEPTH):
        values = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise BadCall(f"the arguments are nested over {MAX_DEPTH} deep.")
    return arguments


def result_text(result: Any) -> str:
    if isinstance(result, str):
        return "".join(result)
    return json.dumps(to_jsonable_python(result, fallback=_plain), ensure_ascii=False)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats a parameter's name, and would cost tokens in every prompt."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Tool:
    def __init__(self, name: str, function: Callable[..., Any], *, has_self: bool = False) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())[has_self:]
            self._named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
            docstring = docstring_parser.parse(inspect.getdoc(function) or "")
            notes = {each.arg_name: each.description for each in docstring.params}
            hints = _hints(function, self._named)
            # Aliases, since a parameter may have a name that pydantic keeps for itself, such as `schema`.
            fields: dict[str, Any] = {
                f"p{place}": (
                    Annotated[hints.get(each.name, Any), Field(alias=each.name, **_noted(notes.get(each.name)))],
                    ... if each.default is each.empty else each.default,
                )
                for place, each in enumerate(self._named)
            }
            is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)
            config = ConfigDict(extra="allow" if is_open else "forbid", allow_inf_nan=False)
            self._model = create_model(name, __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except Exception as error:
            raise InputError(
                f"'{name}' cannot be a tool, since its parameters have no JSON schema ({describe(error):.200}). "
                "Give them JSON's types, or start a method's name with _ if it is no tool."
            ) from None
        del schema["title"]
        self.schema = tool_schema(name, (docstring.description or "").strip(), schema)

    def bound(self, function: Callable[..., Any], call: FunctionCall) -> partial[Any]:
        """Check a call's arguments and bind them to `function`, or raise `BadCall`."""
        try:
            checked = self._model.model_validate(given := checked_arguments(call))
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise BadCall(f"bad arguments. {'; '.join(problems)}.") from None
        if path := next(_bools_as_numbers(given, checked.model_dump(by_alias=True, warnings=False)), None):
            raise BadCall(f"bad arguments. {'.'.join(path)}: Input should be a number, not true or false.")
        values = {each.name: getattr(checked, f"p{place}") for place, each in enumerate(self._named)}
        positional = [values.pop(each.name) for each in self._named if each.kind is each.POSITIONAL_ONLY]
        return partial(function, *positional, **values, **(checked.model_extra or {}))


def _bools_as_numbers(given: Any, read: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield each place where pydantic took a bool for a number. Its strict mode would also refuse "3" and 3.0."""
    if isinstance(given, bool) and isinstance(read, int | float) and not isinstance(read, bool):
        yield path
    elif isinstance(given, dict) and isinstance(read, dict):
        by_text = {str(key): value for key, value in read.items()}
        for key, value in given.items():
            yield from _bools_as_numbers(value, by_text.get(key), (*path, key))
    elif isinstance(given, list) and isinstance(read, list | tuple):
        for place, (value, item) in enumerate(zip(given, read, strict=False)):
            yield from _bools_as_numbers(value, item, (*path, str(place)))
    elif isinstance(given, list) and isinstance(read, set | frozenset):
        members = {each: each for each in read}
        for place, value in enumerate(given):
            equal = members.get(value) if isinstance(value, bool) else None
            yield from _bools_as_numbers(value, equal, (*path, str(place)))


def _noted(description: str | None) -> dict[str, Any]:
    return {"description": description} if description else {}


def _hints(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Resolve only the parameters' hints, since the result's type may be imported only for type checkers."""
    written = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(SimpleNamespace(__annotations__=written), names, include_extras=True)
