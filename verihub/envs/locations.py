"""Where registry files are. Light enough for `import verihub`."""

import os
from pathlib import Path

BUILT_IN = Path(__file__).parents[1] / "registry.yaml"


def registry_files(registry: str | os.PathLike[str] | None = None) -> list[Path]:
    """The built-in registry, then the one named or else ./registry.yaml."""
    own = Path(registry or "registry.yaml").expanduser().absolute()
    return [BUILT_IN, own] if (registry or own.is_file()) and own != BUILT_IN else [BUILT_IN]
