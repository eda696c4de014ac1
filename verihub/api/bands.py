"""Register a band of difficulty as an environment. Its entry names the original and a list of tasks."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.runfolder import write_text
from verihub.core.types import Record
from verihub.data.given_rows import with_rows_kept
from verihub.data.train_list import INDEX, NAME
from verihub.envs.flags import with_flags
from verihub.envs.registry.editing import check_free, put_entry
from verihub.envs.registry.locations import REGISTERED
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import EXTENDS, EnvSpec, check_id
from verihub.evaluation.pass_rates import PassRates
from verihub.report.pass_rates import as_csv
from verihub.trainer.config.places import Place, with_places

_FOLDER = "bands"
_LISTED = ("file", "row", "id", "passes", "samples", "rate", NAME, INDEX, "prompt")


class BandEntry:
    """The registry entry that a band of difficulty will get. Creating this checks that its id is free."""

    def __init__(self, env_id: str, registry: Path | None, original: str | None, replace: bool) -> None:
        check_id(env_id, "--as")
        self.id, self.file, self._replace = env_id, registry or Path("registry.yaml"), replace
        self._known = Registry(self.file if self.file.exists() else None)
        self._folder = self.file.parent.resolve()
        self._mixture = self._known.mixture(original) if original else None
        self._originals = [original, *self._known.apart([original])] if original else []
        for own_id in dict.fromkeys([env_id, *map(self._id_for, self._originals[1:])]):
            self._require_free(own_id)

    def _id_for(self, original: str) -> str:
        """Return the id for the band of `original`. Each part of a mixture gets a band of its own."""
        if not self._mixture:
            return self.id
        stem, version = re.fullmatch(r"(.*?)(-v\d+)?", self.id).groups("")  # type: ignore[union-attr]
        return f"{stem}-{original.replace('/', '-').removesuffix(version or ' ')}{version}"

    def _require_free(self, env_id: str) -> None:
        if any(env_id in self._known.lineage(each) for each in self._originals):
            raise InputError(f"{env_id} is what the band is taken from. Choose another id for --as.")
        check_free(self.file, None if self._replace else env_id)
        if env_id in self._known.ids and self._known.file_of(env_id) != self.file.absolute():
            raise InputError(f"{env_id} is registered already, and not in {self.file}. Choose another id for --as.")

    def register(self, parts: Sequence[PassRates], model: str) -> Record:
        """Write the entries, and describe them. A mixture's part with no task in the band gets the weight 0."""
        if len(parts) > 1 and not self._mixture:
            names = ", ".join(part.env.id for part in parts)
            raise InputError(f"a band is of one environment, or of a mixture. Name one with --env: {names}.")
        self._originals += [part.env.id for part in parts]
        self._require_free(self.id)
        entries, lists, weights = {}, {}, {}
        for part in parts:
            weight = self._mixture.mixture[part.env.id] if self._mixture else 1
            if not (kept := [{name: task[name] for name in _LISTED} for task in part.tasks if task["kept"]]):
                weights[part.env.id] = 0.0
                continue
            own_id, text = self._id_for(part.env.id), as_csv(kept)
            # Named by its contents, so a band that is replaced leaves the list that an earlier run trained on.
            lists[path := f"{_FOLDER}/{own_id.replace('/', '-')}-{digest(text)[:8]}.csv"] = text
            entry = self._like(part.env.id, part.env.spec)
            entry["tasks"] = entry.get("tasks", {}) | {"train_list": path}
            entry["description"] = f"{part.env.id}, at pass rates of {part.band} under {Path(model).name}."
            entries[own_id], weights[own_id] = entry, weight
        if self._mixture:
            entries[self.id] = {"mixture": weights}
        (self._folder / _FOLDER).mkdir(parents=True, exist_ok=True)
        for path, text in lists.items():
            if not (self._folder / path).exists():
                write_text(self._folder / path, text)
        for own_id, entry in entries.items():
            put_entry(self.file, own_id, entry, replace=self._replace)
        return {"id": self.id, "registry": str(self.file), "lists": list(lists)}

    def _like(self, env_id: str, measured: EnvSpec) -> Record:
        """Build an entry for the measured environment. Where possible, it extends the registered entry."""
        whole = measured.model_dump(mode="json", exclude_defaults=True)
        if env_id in set(self._known) and (env_id not in REGISTERED or self._known.file_of(env_id)):
            original = with_flags(self._known.spec(env_id))
            own, wanted = (each.model_dump(mode="json") for each in (original, measured))
            changes = {key: value for key, value in whole.items() if not _same(own.get(key), value)}
            if _same(original.changed(changes, env_id).model_dump(mode="json"), wanted):
                return {EXTENDS: env_id, **self._movable(changes)}
        return self._movable(whole)

    def _movable(self, entry: Record) -> Record:
        def relative(place: Place) -> Path:
            is_near = any(map(place.path.is_relative_to, (self._folder, Path.cwd())))
            return Path(os.path.relpath(place.path, self._folder)) if is_near else place.path

        self._folder.mkdir(parents=True, exist_ok=True)
        return dict(with_places({"envs": {"": with_rows_kept(entry, self._folder)}}, relative)["envs"][""])


def _same(registered: Any, measured: Any) -> bool:
    """Compare two settings, ignoring a Hub commit that the evaluation recorded and the entry leaves open."""
    if isinstance(registered, Mapping) and isinstance(measured, Mapping):
        keys = {*registered, *measured} - (set() if registered.get("revision") else {"revision"})
        return all(_same(registered.get(key), measured.get(key)) for key in keys)
    return bool(registered == measured)
