"""`verihub plan`."""

import json
from typing import Annotated

import typer

from verihub.cli.console import plain
from verihub.cli.options import JsonOption, RegistryOption


def plan(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe file, or a name such as eight-gpus.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, as `train` takes them.")
    ] = None,
    gpus: Annotated[
        str | None,
        typer.Option(metavar="NxGB", help="Such as 1x24, 8x80, 8xH100, or 2x8x80. By default, this machine's."),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether a recipe fits some GPUs, from its model's config alone, and what to change if not."""
    from verihub.api import planning

    found = planning.plan(recipe, *overrides or (), gpus=gpus, registry=registry)
    print(json.dumps(found.summary) if as_json else plain(str(found)))
