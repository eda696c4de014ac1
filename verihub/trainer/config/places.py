"""The files and folders that a recipe or an entry names. Settings are plain dicts here, with whole paths."""

import filecmp
import functools
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from verihub.core.usercode import is_reference
from verihub.data.given_rows import PATH_KEYS
from verihub.trainer.algorithms.presets import SECTIONS
from verihub.verifiers.entries import Entry, rewritten, with_models, with_parts

VERIFIERS = ("verifier", "reference")
OWN_PARTS = ("advantage", "loss")


class Place(NamedTuple):
    """A file or folder that settings name."""

    kind: Literal["tasks", "code", "model", "audit"]
    path: Path
    signs: tuple[str, ...] = ("",)
    """For a folder, the names of files that identify it. Any one of them is enough."""

    def at(self, path: Path) -> "Place":
        return self._replace(path=path)

    @property
    def found(self) -> Path | None:
        """The file, or the first sign that is there."""
        return next((self.path / sign for sign in self.signs if _exists(self.path / sign)), None)

    def is_like(self, other: "Place") -> bool:
        """Whether both places exist and have the same bytes. For a folder, only its sign is compared."""
        ours, theirs = self.found, other.found
        return bool(ours and theirs and ours.is_file() and filecmp.cmp(ours, theirs, shallow=False))


Change = Callable[[Place], Path]


def _same(value: Any) -> Any:
    return value


class AlgorithmChange(NamedTuple):
    """Changes to make to each function of the user's, each file and each model that an algorithm names."""

    function: Callable[[Any], Any] = _same
    file: Callable[[Any], Any] = _same
    model: Callable[[Any], Any] = _same

    def of(self, algorithm: Any) -> Any:
        """The changed algorithm. Settings of the wrong type are left for validation to refuse."""
        changes = dict.fromkeys(OWN_PARTS, self.function)
        for key, section in SECTIONS.items():
            own = dict.fromkeys(section.files, self.file) | dict.fromkeys(section.models, self.model)
            changes[key] = functools.partial(_changed, changes={"function": self.function, **own})
        return _changed(algorithm, changes)

    def throughout(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A recipe's settings, with its own algorithm and each stage's changed."""

        def in_stages(stages: Any) -> Any:
            return [_changed(each, {"algorithm": self.of}) for each in stages] if isinstance(stages, list) else stages

        return dict(_changed(settings, {"algorithm": self.of, "stages": in_stages}))


def _changed(section: Any, changes: Mapping[str, Callable[[Any], Any]]) -> Any:
    if not isinstance(section, Mapping):
        return section
    return {key: changes[key](value) if value and key in changes else value for key, value in section.items()}


def with_places(settings: Mapping[str, Any], change: Change) -> dict[str, Any]:
    """A recipe's settings, with `change` applied to each place. Under `envs` any entries will do."""
    changed = _with_model(settings, change)
    if isinstance(envs := settings.get("envs"), Mapping):
        changed["envs"] = {
            name: _in_entry(each, change) if isinstance(each, Mapping) else each for name, each in envs.items()
        }
    if isinstance(lora := settings.get("lora"), Mapping):
        changed["lora"] = _with_key(lora, "adapter", Place("model", Path(), ("adapter_config.json",)), change)
    changed = AlgorithmChange(
        function=lambda reference: _own_part(reference, change),
        file=lambda path: _with_key({"path": path}, "path", Place("tasks", Path()), change)["path"],
        model=lambda model: _with_model(model, change),
    ).throughout(changed)
    if isinstance(monitor := settings.get("monitor"), Mapping):
        changed["monitor"] = _with_key(monitor, "findings", Place("audit", Path()), change)
    return changed


def places_in(settings: Mapping[str, Any]) -> list[Place]:
    found: list[Place] = []

    def note(place: Place) -> Path:
        found.append(place)
        return place.path

    with_places(settings, note)
    return found


def with_judges(verifier: Mapping[str, Any], change: Callable[[Entry], Entry]) -> Entry:
    """A verifier's entry, with `change` applied to the settings of every model that it loads or asks."""
    changed = with_models(verifier, change)
    return rewritten(changed, lambda each: change(each) if each.get("name") == "entailment" else each)


def with_methods_models(settings: Mapping[str, Any], change: Callable[[Entry], Entry]) -> dict[str, Any]:
    """A recipe's settings, with `change` applied to those of each model that its algorithms name."""

    def model(given: Any) -> Any:
        return change(dict(given)) if isinstance(given, Mapping) else given

    return AlgorithmChange(model=model).throughout(settings)


def own_code(entry: Mapping[str, Any]) -> Iterator[Entry]:
    """The sections of an entry that name the user's function, class or MCP server."""
    sections = [entry.get("tasks"), entry.get("interaction"), entry.get("agent"), *(entry.get("tools") or ())]
    sections += [part for role in VERIFIERS if entry.get(role) for part in with_parts(entry[role])]
    return (dict(each) for each in sections if each and (module_of(each) or "mcp" in each))


def own_references(settings: Mapping[str, Any]) -> Iterator[str]:
    """The user's functions that a recipe's algorithms name, in any stage."""
    named: list[Any] = []
    AlgorithmChange(function=named.append).throughout(settings)
    return filter(is_reference, named)


def module_of(section: Mapping[str, Any]) -> str | None:
    name = section.get("generator") or section.get("name")
    return str(name).partition(":")[0].removesuffix(".py") if is_reference(name) else None


def command_of(section: Mapping[str, Any]) -> list[str]:
    """The words that start an MCP server."""
    given = section.get("mcp") or ()
    if isinstance(given, Mapping):
        given = [given.get("command") or "", *given.get("args", ())]
    return [str(word) for word in (shlex.split(given) if isinstance(given, str) else given) if word]


def _in_entry(entry: Mapping[str, Any], change: Change) -> Entry:
    def with_root(section: Mapping[str, Any]) -> Entry:
        top = (module_of(section) or "").partition(".")[0]
        signs = [f"{top}.py", top] if top else [each for each in command_of(section) if _is_below(each)]
        return _with_key(section, "root", Place("code", Path(), tuple(signs)), change)

    changed = dict(entry)
    if isinstance(tasks := entry.get("tasks"), Mapping):
        for key in ["train_list"] if "generator" in tasks else PATH_KEYS:
            tasks = _with_key(tasks, key, Place("tasks", Path()), change)
        changed["tasks"] = with_root(tasks)
    for role in (role for role in VERIFIERS if isinstance(entry.get(role), Mapping)):
        changed[role] = with_judges(rewritten(entry[role], with_root), lambda judge: _with_model(judge, change))
    for role in (role for role in ("interaction", "agent") if isinstance(entry.get(role), Mapping)):
        played = with_models(with_root(entry[role]), lambda model: _with_model(model, change))
        is_search = played.get("name") == "search"
        changed[role] = _with_key(played, "corpus", Place("tasks", Path()), change) if is_search else played
    if isinstance(entry.get("tools"), list):
        changed["tools"] = [with_root(tool) if isinstance(tool, Mapping) else tool for tool in entry["tools"]]
    return changed


def _with_model(settings: Mapping[str, Any], change: Change) -> Entry:
    """Apply `change` to a local model and its tokenizer.

    A served model's name is no path, even if it looks like one.
    """
    changed = dict(settings)
    for key in ["tokenizer"] if settings.get("base_url") else ["tokenizer", "model"]:
        changed = _with_key(changed, key, Place("model", Path(), ("config.json",)), change)
    return changed


def _with_key(section: Mapping[str, Any], key: str, like: Place, change: Change) -> Entry:
    if isinstance(path := section.get(key), str) and path.startswith("/"):
        return {**section, key: str(change(like.at(Path(path))))}
    return dict(section)


def _own_part(reference: Any, change: Change) -> Any:
    if not (is_reference(reference) and reference.startswith("/")):
        return reference
    module, _, function = reference.rpartition(":")
    file = Path(module)
    return f"{change(Place('code', file.parent, (file.name.removesuffix('.py') + '.py',))) / file.name}:{function}"


def _is_below(word: str) -> bool:
    return bool(Path(word).parts) and not word.startswith(("/", ".."))


def _exists(path: Path) -> bool:
    """Another user's home may be closed to us, and an argument may be too long for a name."""
    try:
        return path.exists()
    except OSError:
        return False
