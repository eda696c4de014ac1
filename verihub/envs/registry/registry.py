"""Environment ids and their entries."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from verihub.core.errors import InputError, has_extra, require_extra, under, unknown_name
from verihub.core.settings import Settings
from verihub.core.usercode import load_module
from verihub.core.yamlfile import line_of, read_yaml
from verihub.envs.environment import Environment
from verihub.envs.mixed import MixedEnvironment
from verihub.envs.registry.locations import BUILT_IN, REGISTERED, own_registry, packaged_registries, plugins
from verihub.envs.registry.reasoning_gym_sets import reasoning_gym_entries
from verihub.envs.registry.withdrawn import why_withdrawn
from verihub.envs.spec import EXTENDS, REQUIRED, SCORERS, SOURCES, EnvSpec, MixtureSpec, anchored, check_id
from verihub.judges.settings import JudgeSettings
from verihub.verifiers.entries import model_beside

logger = logging.getLogger(__name__)

_MOST_EXTENDED = 50


class RegistryFile(Settings):
    """The top level of a registry file, such as `./registry.yaml`."""

    imports: list[str] | None = None
    """Python modules to import, for the environments that they add with `verihub.register`. A module is looked for
    beside the registry file.
    """
    judges: dict[str, JudgeSettings] | None = None
    """Judges by name. An entry can then give that name as its verifier's `judge`."""
    environments: dict[Any, Any] | None = None
    """The entries, each under an id such as `my/quiz-v0`. An entry with `extends: ID` starts from that environment's
    keys, and gives only those that differ.
    """


class _Entry(NamedTuple):
    fields: Any
    file: Path | None = None
    """None where no line could be at fault: the entry is built in, or came from Python."""
    beneath: "_Entry | None" = None
    """The earlier entry of the same id."""


class Registry:
    """The entries of every source, by id.

    Later sources win, so a new built-in id breaks no one: built-in, packages, the decorator, and the user's file.
    An entry is checked when it is used, so one broken entry does not block the others.
    """

    def __init__(self, registry: str | os.PathLike[str] | None = None) -> None:
        self._entries: dict[str, _Entry] = {}
        self.judges: dict[str, dict[str, Any]] = {}
        built_in, *packaged = packaged_registries()
        self._add(self._read(built_in), None)
        if has_extra("reasoning-gym"):
            self._add(reasoning_gym_entries(), None)
        for name in plugins():
            try:
                load_module(name, None)
            except InputError as error:
                logger.warning("leaving out an installed package's environments: %s", error)
        for path in packaged:
            self._add(self._read(path), path)
        own = own_registry(registry)
        own_entries = self._read(own) if own else {}  # First, since its imports may use the decorator.
        self._add(REGISTERED, None)
        self._without_own = dict(self._entries)
        self._add(own_entries, own)

    def _read(self, path: Path) -> dict[str, Any]:
        contents = _read(path)
        for name, judge in (contents.judges or {}).items():
            self.judges[name] = model_beside(judge.model_dump(exclude_unset=True), path.parent)
        return contents.environments or {}

    def _add(self, entries: Mapping[str, Any], file: Path | None) -> None:
        for env_id, fields in entries.items():
            self._entries[env_id] = _Entry(fields, file, self._entries.get(env_id))

    def __iter__(self) -> Iterator[str]:
        """The ids of single environments."""
        return (env_id for env_id in self._entries if not self._is_mixture(env_id))

    @property
    def ids(self) -> list[str]:
        """Every id, including those of mixtures."""
        return list(self._entries)

    def _is_mixture(self, env_id: str) -> bool:
        fields = self._entries[env_id].fields if env_id in self._entries else None
        return isinstance(fields, Mapping) and "mixture" in fields

    def mixture(self, env_id: str) -> MixtureSpec | None:
        if not self._is_mixture(env_id):
            return None
        with _located(self.file_of(env_id), "environments", env_id):
            spec = MixtureSpec.parse(self._entries[env_id].fields, env_id)
            for part in spec.mixture:
                with under("mixture", part):
                    if part not in self._entries:
                        raise InputError(f"{env_id}: {unknown_name('environment', part, self, listed=0)}")
                    if self._is_mixture(part):
                        raise InputError(f"{env_id}: {part} is a mixture itself. List its parts instead.")
        return spec

    def apart(self, env_ids: Iterable[str]) -> list[str]:
        """These ids, with each mixture replaced by its parts."""
        parts = (mixed.mixture if (mixed := self.mixture(env_id)) else [env_id] for env_id in env_ids)
        return list(dict.fromkeys(itertools.chain.from_iterable(parts)))

    def forget(self, env_ids: Iterable[str]) -> None:
        for env_id in env_ids:
            self._entries.pop(env_id, None)

    def file_of(self, env_id: str) -> Path | None:
        """The user's or the package's file that has the entry."""
        return self._entries[env_id].file if env_id in self._entries else None

    def lineage(self, env_id: str) -> list[str]:
        """The id, then the one that it extends, and so on."""
        found = [env_id]
        while found[-1] in self._entries and (next_id := _extended(self._entries[found[-1]])) and next_id not in found:
            found.append(next_id)
        return found

    def beneath_own_file(self, env_id: str) -> EnvSpec | None:
        """The entry that one in the user's file would change."""
        entry = self._without_own.get(env_id)
        return _spec_of(env_id, entry, self._without_own) if entry and "mixture" not in (entry.fields or ()) else None

    def spec(self, env_id: str, changes: Mapping[str, Any] | None = None) -> EnvSpec:
        """An entry, with `changes` applied. Changes that amount to a whole entry need no registered id."""
        changes = anchored(changes or {}, Path.cwd())
        if mixed := self.mixture(env_id):
            raise InputError(f"{env_id} is a mixture. Here, name one of its parts: {', '.join(mixed.mixture)}.")
        if env_id in self._entries:
            spec = _spec_of(env_id, self._entries[env_id], self._entries)
            return spec.changed(changes, env_id).with_judges(self.judges)
        if not changes.keys() >= (REQUIRED - {"verifier"} if changes.keys() & SCORERS else REQUIRED):
            if why := why_withdrawn(env_id):
                raise InputError(why)
            if env_id.startswith("rg/"):
                require_extra("reasoning-gym", env_id)
            raise InputError(
                f"{unknown_name('environment', env_id, self._entries, listed=0)} `verihub envs` lists them all. "
                "Your own go in ./registry.yaml, with a domain, tasks and a verifier. "
                "If a module of yours registers it, name that there, as in `imports: [my_module]`."
            )
        check_id(env_id, "envs")
        return EnvSpec.parse(changes, env_id).with_judges(self.judges)

    def environment(
        self, env_id: str, changes: Mapping[str, Any] | None = None, difficulty: int | None = None
    ) -> Environment:
        if mixed := self.mixture(env_id):
            require_same_source(env_id, changes or {})
            parts = {part: self.environment(part, changes, difficulty) for part in mixed.mixture}
            return MixedEnvironment(env_id, mixed, parts)
        spec = self.spec(env_id, changes)
        spec = spec if difficulty is None else spec.at_difficulty(difficulty, env_id)
        unchanged = not changes and difficulty is None
        with _located(self.file_of(env_id) if unchanged else None, "environments", env_id):
            return Environment(env_id, spec)


def require_same_source(env_id: str, changes: Mapping[str, Any]) -> None:
    """Another file would take away the `where` by which each part of a mixture picks its rows."""
    if any(key in (anchored(changes, Path.cwd()).get("tasks") or ()) for key in SOURCES):
        raise InputError(
            f"{env_id} is a mixture, and cannot be given other tasks. Add that file under an id of its own."
        )


def _extended(entry: _Entry) -> str | None:
    named = entry.fields.get(EXTENDS) if isinstance(entry.fields, Mapping) else None
    return None if named is None else str(named)


def _spec_of(env_id: str, entry: _Entry, entries: Mapping[str, _Entry], above: tuple[str, ...] = ()) -> EnvSpec:
    """An entry that is not whole changes the one that it extends, or else the one beneath it."""
    fields = anchored(entry.fields, (entry.file or BUILT_IN).parent)
    if (other := _extended(entry)) is not None:
        with _located(entry.file, "environments", env_id), under(EXTENDS):
            if other not in entries:
                raise InputError(f"{env_id}: {unknown_name('environment', other, entries, listed=0)}")
            if other in (*above, env_id) or len(above) >= _MOST_EXTENDED:
                raise InputError(f"{env_id}: `{EXTENDS}` goes in a circle, or over {_MOST_EXTENDED} deep")
            if isinstance(entries[other].fields, Mapping) and "mixture" in entries[other].fields:
                raise InputError(f"{env_id}: {other} is a mixture. Extend one of its parts.")
        original = _spec_of(other, entries[other], entries, (*above, env_id))
        with _located(entry.file, "environments", env_id):
            return original.changed({key: value for key, value in fields.items() if key != EXTENDS}, env_id)
    partial = isinstance(fields, Mapping) and not fields.keys() >= REQUIRED
    base = _spec_of(env_id, entry.beneath, entries, above) if entry.beneath and partial else None
    with _located(entry.file, "environments", env_id):
        if partial and not base and (why := why_withdrawn(env_id)):
            raise InputError(why)
        return base.changed(fields, env_id) if base else EnvSpec.parse(fields, env_id)


def _read(path: Path) -> RegistryFile:
    document = read_yaml(path)
    with _located(path):
        if stray := [key for key in document if "/" in str(key)]:
            with under(stray[0]):
                raise InputError(f"'{stray[0]}' must be indented under an `environments:` line")
        contents = RegistryFile.parse(document, "the registry")
        for name in contents.imports or ():
            with under("imports"):
                load_module(name, path.parent)
        for env_id in contents.environments or ():
            with under("environments", env_id):
                check_id(env_id, "environments")
    return contents


@contextmanager
def _located(file: Path | None, *key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if file is None:
            raise
        raise InputError(f"{file}, line {line_of(file, (*key, *error.key))}: {error}") from None
