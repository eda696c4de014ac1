"""Refuse two values for an option that takes one. The parser would silently keep the last."""

import copy
from typing import Any

from typer.core import TyperGroup, TyperOption

from verihub.core.errors import InputError

_ADVICE = {"--verifier": "To grade the same replies with several verifiers, use `verihub compare`."}


class Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _refuse_repeats(command, rest)
        return name, command, rest


def _refuse_repeats(command: Any, args: list[str]) -> None:
    """The command's own parser reads the line once more, and this time collects each option's values."""
    collecting = copy.copy(command)
    collecting.params = list(map(copy.copy, command.params))
    single = [each for each in collecting.params if isinstance(each, TyperOption) and not (each.multiple or each.count)]
    for option in single:
        option.multiple = True
    context = command.context_class(collecting, resilient_parsing=True)
    given, _, _ = collecting.make_parser(context).parse_args(list(args))
    for option in single:
        if len(values := list(dict.fromkeys(given.get(option.name, ())))) > 1:
            name = option.opts[0]
            raise InputError(
                f"{name} takes one value, and was given both {values[0]!r} and {values[1]!r}. "
                + _ADVICE.get(name, "Keep one of them.")
            )
