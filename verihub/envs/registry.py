"""Environment ids and their entries."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.settings import Settings
from verihub.core.yamlfile import read_yaml
from verihub.envs.locations import registry_files
from verihub.envs.spec import EnvSpec, anchored, check_id


class _RegistryFile(Settings):
    environments: dict[Any, Any] | None = None


class Registry:
    """An entry is checked when it is used, so one broken entry does not block the others."""

    def __init__(self, registry: str | os.PathLike[str] | None = None) -> None:
        self._entries: dict[str, tuple[Path, Any]] = {}
        for path in registry_files(registry):
            for env_id, entry in (_RegistryFile.parse(read_yaml(path), str(path)).environments or {}).items():
                check_id(env_id, str(path))
                self._entries[env_id] = path, entry  # A user's entry wins, so a new built-in breaks no one.

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def spec(self, env_id: str, changes: Mapping[str, Any] | None = None) -> EnvSpec:
        """An entry, with `changes` applied. Changes that amount to a whole entry need no registered id."""
        changes = anchored(changes or {}, Path.cwd())
        if env_id not in self._entries:
            if not {"domain", "tasks", "verifier"} <= changes.keys():
                raise InputError(
                    f"{unknown_name('environment', env_id, self._entries)} "
                    "Your own go in ./registry.yaml, with a domain, tasks and a verifier."
                )
            check_id(env_id, "envs")
            return EnvSpec.parse(changes, env_id)
        path, entry = self._entries[env_id]
        return EnvSpec.parse(anchored(entry, path.parent), f"{path}: {env_id}").changed(changes, env_id)
