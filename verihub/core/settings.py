"""Typed settings, whose errors name the key and the nearest valid one."""

import difflib
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from verihub.core.errors import InputError, under, unknown_name


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_a_boolean_for_a_number(cls, given: Any, info: ValidationInfo) -> Any:
        """pydantic would read `true` as 1, which is seldom what someone who means "on" wants."""
        if isinstance(given, bool) and _is_numeric(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError(f"expected a number, got {str(given).lower()}")
        return given

    @classmethod
    def parse(cls, data: object, source: str) -> Self:
        """Validate `data`. `source` starts each line of the error."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # A misspelt key comes first, since it is the cause of the missing one.
            problems = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
            lines = [f"{source}: {_explain(cls, problem)}" for problem in problems]
            with under(*problems[0]["loc"]):
                raise InputError("\n".join(lines)) from None


def _is_numeric(annotation: Any) -> bool:
    members = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Annotated:
        return _is_numeric(members[0])
    return all(map(_is_numeric, members)) if members else annotation in (int, float, type(None))


def unsaved_if_none() -> Any:
    """Declare an optional key that is saved only when set, so that the hashes of older folders stay valid."""
    return Field(None, exclude_if=lambda value: value is None)


def refuse_conflicts(conflicts: Mapping[str, object]) -> None:
    """In a validator, raise the first message whose value is true."""
    for message, applies in conflicts.items():
        if applies:
            raise ValueError(message)


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden" | "invalid_key":
            return _unknown_key(model, [str(part) for part in problem["loc"]])
        case "missing":
            return f"'{key}' is required"
        case "value_error":
            cause = str(problem["ctx"]["error"])
        case "model_type" | "dict_type":
            cause = f"expected `key: value` settings, got {problem['input']!r:.80}"
        case _:
            cause = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, got {problem['input']!r:.80}"
    return f"{key}: {cause}" if key else cause


def _unknown_key(model: type[BaseModel], path: list[str]) -> str:
    """Suggest from every section, since a right name in the wrong section is a common slip."""

    def closeness(valid: list[str]) -> float:
        same_section = valid[:-1] == path[:-1]
        name, valid_name = path[-1], valid[-1]
        initials = "".join(word[:1] for word in name.split("_"))
        ratio = 0.9 if initials == valid_name else difflib.SequenceMatcher(None, name, valid_name).ratio()
        return ratio + 0.12 * same_section

    keys = list(_key_paths(model, [], path))
    if not keys:
        return unknown_name("key", ".".join(path), [])
    return f"unknown key '{'.'.join(path)}'. Did you mean '{'.'.join(max(keys, key=closeness))}'?"


def _key_paths(annotation: Any, prefix: list[str], wrong: list[str]) -> Iterator[list[str]]:
    if typing.get_origin(annotation) in (dict, list):
        # A mapping's keys and a list's places are the user's own, so follow only the one that the wrong key is under.
        if wrong[: len(prefix)] == prefix and len(wrong) > len(prefix) + 1:
            yield from _key_paths(typing.get_args(annotation)[-1], wrong[: len(prefix) + 1], wrong)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield [*prefix, name]
            yield from _key_paths(field.annotation, [*prefix, name], wrong)
    else:
        for member in typing.get_args(annotation):
            yield from _key_paths(member, prefix, wrong)
