"""`verihub plan`."""

import json
from typing import Annotated

import typer

from verihub.cli.console import plain
from verihub.cli.options import JsonOption, RegistryOption


def plan(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A recipe file, or a built-in name such as eight-gpus.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe, such as learner.ranks=4."),
    ] = None,
    gpus: Annotated[
        str | None,
        typer.Option(
            metavar="NxGB",
            help="The number of GPUs and their GB or name, as in 1x24 or 8xH100. 2x8x80 is two nodes. The default is "
            "this machine's GPUs.",
        ),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate whether a recipe fits some GPUs.

    It reads only the model's config, so it needs no GPU. If the recipe does not fit, it lists changes that would.

    \b
    Example:
      verihub plan eight-gpus --gpus 8x80
    """
    from verihub.api import planning

    found = planning.plan(recipe, *overrides or (), gpus=gpus, registry=registry)
    print(json.dumps(found.summary) if as_json else plain(str(found)))
