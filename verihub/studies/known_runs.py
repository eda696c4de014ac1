"""Find a study's runs by their saved recipes. A run's name is a hash of whole paths, which a move changes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verihub.core.checksums import same_model
from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.runfolder import RunFolder, read_record
from verihub.core.yamlfile import read_yaml
from verihub.data.given_rows import is_rows_file
from verihub.trainer.config.places import Place, places_in, with_places
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.state.manifest import recorded_revisions, saved_settings
from verihub.trainer.state.provenance import identity_of
from verihub.trainer.state.revisions import unpinned


class _Stored(NamedTuple):
    path: Path
    places: list[Place]
    written: list[Place]
    """The paths as the run wrote them, since a registry with absolute paths still names those after a move."""


class KnownRuns:
    def __init__(self, folders: Iterable[Path]) -> None:
        """Earlier `folders` are preferred. They are read only when a run is first looked for."""
        self._unread = list(folders)
        self._by_key: dict[str, list[_Stored]] = {}

    def find(self, recipe: Recipe, name: str) -> Path | None:
        """The folder of a stored run of this recipe, if any. `name` is the folder's name without its hash."""
        settings = recipe.model_dump(mode="json")
        if not (wanted := _places(settings)):
            return None
        while self._unread:
            self._read(RunFolder(self._unread.pop(0)))
        alike = self._by_key.get(_key(recipe), [])
        for run in alike:
            if all(map(_is_same, wanted, run.places, run.written)):
                return run.path
        for run in (run for run in alike if run.path.name.rpartition("-")[0] == name):
            if all(_stands_in(new, old, run.path) for new, old in zip(wanted, run.places, strict=True)):
                return run.path
        return None

    def _read(self, run: RunFolder) -> None:
        try:
            settings = saved_settings(run)
            recipe = Recipe.parse(unpinned(settings, recorded_revisions(run)), str(run.recipe))
        except InputError:  # It never began, or is another release's.
            return
        stored = _Stored(run.path, _places(settings), _places(read_yaml(run.recipe)))
        self._by_key.setdefault(_key(recipe), []).append(stored)


def _places(settings: Mapping[str, Any]) -> list[Place]:
    """The files that the settings name, apart from in-memory rows, which are known by their hashes."""
    return [place for place in places_in(settings) if not is_rows_file(place.path)]


def _key(recipe: Recipe) -> str:
    """A hash of the recipe without its folders, or `checkpoint.keep`, which a saved recipe always spells out."""
    settings = with_places(recipe.model_dump(mode="json", exclude={"checkpoint": {"keep"}}), _without_folder)
    return digest(settings, list(recipe.envs))


def _without_folder(place: Place) -> Path:
    return Path("/" if place.kind == "code" else f"/{place.path.name}")


def _is_same(wanted: Place, now: Place, written: Place) -> bool:
    is_installed = wanted.kind == "code" and not (wanted.found or now.found)
    return is_installed or wanted.path.resolve() in (now.path.resolve(), written.path)


def _stands_in(wanted: Place, old: Place, run: Path) -> bool:
    """Whether `wanted` may be the stored file, for a study that is kept apart from its project.

    The run's hashes are checked later.
    """
    if old.found:
        return old == wanted or (wanted.kind == "tasks" and old.is_like(wanted))
    manifest = read_record(RunFolder(run).manifest)
    is_its_model = wanted.kind == "model" and wanted.found and Path(manifest["model"]).name == wanted.path.name
    return not is_its_model or same_model(manifest["model_revision"], identity_of(wanted.path))
