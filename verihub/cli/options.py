"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

RegistryOption = Annotated[
    Path | None, typer.Option("--registry", metavar="FILE", help="Your registry, instead of ./registry.yaml.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
