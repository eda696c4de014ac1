"""Find a stored folder's files again, after it or its project has been moved or copied.

A folder stores whole paths, and where it was when it stored them. A file that lay beside the folder then is looked for
beside it now. An older folder does not say where it was, so the end of each path is looked for above it.
"""

import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from verihub.core.runfolder import RunFolder, read_record
from verihub.data.given_rows import with_rows_from
from verihub.envs.registry.locations import plugin_folders
from verihub.trainer.config.places import Place, places_in, with_places


class _Move(NamedTuple):
    old: Path
    new: Path

    def of(self, place: Place) -> Place:
        return place.at(self.new / place.path.relative_to(self.old))


def location(folder: RunFolder) -> dict[str, str]:
    """The manifest's record of where the folder is, which is written whenever paths are stored."""
    return {"location": str(folder.path.resolve())}


def found_again(settings: Mapping[str, Any], folder: RunFolder) -> dict[str, Any]:
    """The settings that `folder` stored, with the paths that their files have now."""
    settings = with_rows_from(dict(settings), folder.path)
    now = places_now(places_in(settings), folder)
    return with_places(settings, lambda place: now[place].path)


def places_now(stored: Sequence[Place], folder: RunFolder) -> dict[Place, Place]:
    outside = [each for each in dict.fromkeys(stored) if not each.path.is_relative_to(folder.path)]
    return {each: each for each in stored} | (_Search(folder).places(outside) if outside else {})


class _Search:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._here = folder, folder.path.resolve()
        was_at = read_record(folder.manifest).get("location")
        self._was_at = Path(was_at) if was_at else None

    def places(self, stored: Sequence[Place]) -> dict[Place, Place]:
        now: dict[Place, Place] = {}
        for place in stored:
            move = None if place in now else next((m for m in self._moves(place) if self._holds(m, stored)), None)
            if move and move.old != move.new:
                now |= {each: move.of(each) for each in stored if each not in now and self._follows(each, move)}
        return now

    def _moves(self, place: Place) -> Iterator[_Move]:
        """The moves that would lead to an existing file, the likeliest first."""
        if self._was_at:
            pairs = zip((self._was_at, *self._was_at.parents), (self._here, *self._here.parents), strict=False)
            moves = [_Move(*pair) for pair in pairs if place.path.is_relative_to(pair[0])][:1]
        else:
            moves = _to_any(place, list(self._here.parents))
        if not place.found:
            olds = [place.path, *place.path.parents]
            moves += [_Move(old, new) for new in plugin_folders() for old in olds if old.name == new.name]
            # The folder may be kept apart from its project, as on a cluster's scratch disk.
            moves += _to_any(place, [Path.cwd(), *self._folder.path.parents] if self._is_apart(place) else [])
        return (move for move in moves if move.of(place).found)

    def _is_apart(self, place: Place) -> bool:
        """Whether the file's folder is gone too.

        A file that was only deleted is not looked for, since another of its name might be taken for it.
        """
        return not (place.path if place.kind == "code" else place.path.parent).is_dir()

    def _holds(self, move: _Move, stored: Sequence[Place]) -> bool:
        """Whether the project made this move, and the folder does not merely lie near files of the same names."""
        moved = [each for each in stored if each.path.is_relative_to(move.old) and move.of(each).found]
        small = [each for each in moved if each.kind != "model"]  # A model's sign does not show its weights.
        rivals = [each for each in small or moved if each.found and not (small and each.is_like(move.of(each)))]
        if move.old == move.new or not rivals or self._is_copy(move):
            return True
        stored_at = self._folder.manifest.stat().st_mtime
        are_replaced = any(file.stat().st_mtime > stored_at for each in rivals if (file := each.found))
        return are_replaced and bool(self._was_at or len({each.kind for each in moved}) > 1)

    def _is_copy(self, move: _Move) -> bool:
        if not self._here.is_relative_to(move.new):
            return False
        return bool(Place("audit", move.old / self._here.relative_to(move.new) / self._folder.manifest.name).found)

    def _follows(self, place: Place, move: _Move) -> bool:
        """Whether a file moved too. A copy borrows no file from the original, except a model, which few would copy."""
        if not place.path.is_relative_to(move.old):
            return False
        if move.of(place).found:
            return True
        return place.kind != "model" and self._is_copy(move) if place.found else place.kind == "code"


def _to_any(place: Place, folders: Sequence[Path]) -> list[_Move]:
    """The moves into any of these folders, except shared ones such as /tmp, where anyone may put a module."""
    olds = [*reversed(place.path.parents), *([place.path] if place.kind == "code" else [])]
    return [_Move(old, new) for new in folders if not new.stat().st_mode & stat.S_ISVTX for old in olds]
