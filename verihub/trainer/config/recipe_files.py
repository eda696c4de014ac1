"""Read a recipe, and apply `key=value` overrides to it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.ownership import RECORD_MARK, is_own
from verihub.core.runfolder import RunFolder
from verihub.core.yamlfile import is_saved, parse_yaml, read_yaml
from verihub.envs.registry.registry import Registry, require_same_source
from verihub.envs.spec import REQUIRED, anchored
from verihub.models.adapters import base_of_adapter, continued_lora, is_adapter
from verihub.trainer.algorithms.presets import beside_its_preset, merged
from verihub.trainer.config.own_parts import beside, own_hashes
from verihub.trainer.config.places import AlgorithmChange, with_methods_models
from verihub.trainer.config.recipe import PLACE_KEYS, EnvChoice, Recipe, with_total_steps
from verihub.trainer.state.manifest import recorded_revisions, saved_settings
from verihub.trainer.state.revisions import pinned_recipe, unpinned
from verihub.verifiers.entries import judge_spelled_out

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}

# A section may be one word, which stands for this key.
_SHORTHAND = {
    "algorithm": "preset",
    "engine": "backend",
    "learner": "backend",
    "ray": "address",
    "sync": "transport",
    "mixture": "strategy",
}
_ENV_KEY = re.compile(r"envs\.(.+?-v\d+|[^.]+)(?:\.(.+))?")
_STAGE_KEY = re.compile(r"stages\.(\d+)\.(.+)")

Override = str | tuple[str, Any]
"""The text `key=value`, or a pair of a key and its value."""


def load_recipe(
    recipe: str | Mapping[str, Any],
    overrides: Sequence[Override] = (),
    registry: Path | None = None,
    *,
    builds: bool = True,
) -> Recipe:
    """Read a recipe, apply the overrides, and copy in each environment's whole entry.

    The result no longer needs the registry. Without `builds`, no environment is built to check it, so its task files
    and sandbox need not be on this machine.
    """
    settings, name = read_settings(recipe), recipe if isinstance(recipe, str) else "the recipe"
    path = Path(name).expanduser().absolute()
    was_saved = isinstance(recipe, str) and is_saved(path) and path.is_file()
    if was_saved and isinstance(settings.get("algorithm"), Mapping):
        settings["algorithm"] = beside_its_preset(settings["algorithm"])
    for override in overrides:
        apply_override(settings, override)
    entries = Registry(registry)
    if was_saved:
        # A run's entries are whole, so an option that the registry has gained since must not be added to them.
        now = settings["envs"] if isinstance(settings.get("envs"), dict) else {}
        entries.forget(
            env_id for env_id, choice in now.items() if isinstance(choice, dict) and choice.keys() >= REQUIRED
        )
        if run := _run_of(path):
            return pinned_recipe(resolved(settings, name, entries, builds=builds), recorded_revisions(run))
    return resolved(settings, name, entries, builds=builds)


def _run_of(recipe: Path) -> RunFolder | None:
    run = RunFolder(recipe.parent)
    return run if recipe == run.recipe and is_own(run.manifest, RECORD_MARK) else None


def read_settings(name: str | Mapping[str, Any], folder: Path | None = None) -> dict[str, Any]:
    """A recipe as plain settings. `name` is a file relative to `folder`, a built-in recipe, or a mapping."""
    if not isinstance(name, str):
        return _spelled_out(name, folder or Path.cwd())
    path = ((folder or Path()) / Path(name).expanduser()).absolute()
    if path.is_file() and (run := _run_of(path)):
        # Its commits are put back after any overrides, or a new `model` would be given the old one's.
        return _spelled_out(unpinned(saved_settings(run), recorded_revisions(run)), path.parent)
    if path.is_file():
        return _spelled_out(read_yaml(path), path.parent)
    if name not in BUILT_IN:
        raise InputError(f"no file '{name}', and {unknown_name('built-in recipe', name, BUILT_IN)}")
    return _spelled_out(read_yaml(BUILT_IN[name]), Path.cwd())


def resolved(settings: Mapping[str, Any], source: str, entries: Registry, *, builds: bool = True) -> Recipe:
    """Validate plain settings, and replace each environment's changes with its whole entry."""
    settings = with_methods_models(settings, lambda model: judge_spelled_out(model, entries.judges))
    recipe = _with_its_adapter(Recipe.parse(_mixtures_apart(settings, entries), source))
    own_hashes(recipe)
    envs = {}
    for env_id, choice in recipe.envs.items():
        changes = choice.entry_changes()
        spec = entries.environment(env_id, changes).spec if builds else entries.spec(env_id, changes)
        envs[env_id] = EnvChoice(**choice.model_dump(include=set(PLACE_KEYS)), **spec.model_dump())
    return recipe.model_copy(update={"envs": envs})


def _with_its_adapter(recipe: Recipe) -> Recipe:
    """If `model` is an adapter, train its base model, with that adapter as the starting LoRA."""
    if is_adapter(folder := Path(recipe.model)):
        base = base_of_adapter(folder)
        return recipe.model_copy(update={**base._asdict(), "lora": continued_lora(folder, recipe.lora)})
    if recipe.first_adapter:
        return recipe.model_copy(update={"lora": continued_lora(recipe.first_adapter, recipe.lora)})
    return recipe


def _mixtures_apart(settings: Mapping[str, Any], entries: Registry) -> Mapping[str, Any]:
    """Replace each registered mixture with its parts, which share its weight. A part's own settings win."""

    def apart(envs: Any, is_stage: bool) -> Any:
        if not isinstance(envs, Mapping):
            return envs
        found: dict[str, Any] = {}
        for env_id, choice in envs.items():
            given = {"weight": choice} if is_stage else choice
            weight = given.get("weight", 1) if isinstance(given, Mapping) else None
            if not (isinstance(weight, int | float) and (mixed := entries.mixture(env_id))):
                found.setdefault(env_id, choice)
                continue
            require_same_source(env_id, given)
            for part, share in mixed.shares.items():
                own = {**given, "weight": weight * share}
                if is_stage:
                    found[part] = envs.get(part, own["weight"])
                else:
                    found[part] = {**own, **envs[part]} if isinstance(envs.get(part), Mapping) else own
        return found

    changed = {**settings, "envs": apart(settings["envs"], False)} if "envs" in settings else dict(settings)
    if isinstance(stages := settings.get("stages"), list):
        changed["stages"] = [
            {**stage, "envs": apart(stage.get("envs"), True)} if isinstance(stage, Mapping) else stage
            for stage in stages
        ]
    return changed


def _spelled_out(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Expand the short forms, and tie relative paths to `folder`."""
    settings = dict(settings)
    for section, key in _SHORTHAND.items():
        if isinstance(settings.get(section), str):
            settings[section] = {key: settings[section]}
    for section in ("lora", "ray"):
        if isinstance(settings.get(section), bool):
            settings[section] = {} if settings[section] else None
    if isinstance(model := settings.get("model"), os.PathLike):
        model = settings["model"] = os.fspath(model)
    if isinstance(model, str) and model and (local := folder / Path(model).expanduser()).is_dir():
        settings["model"] = str(local.resolve())
    if isinstance(lora := settings.get("lora"), Mapping) and isinstance(lora.get("adapter"), str | Path):
        settings["lora"] = {**lora, "adapter": str((folder / Path(lora["adapter"]).expanduser()).resolve())}
    if "algorithm" in settings:
        settings["algorithm"] = _algorithm_in(settings["algorithm"], folder)
    if isinstance(monitor := settings.get("monitor"), Mapping) and isinstance(monitor.get("findings"), str | Path):
        settings["monitor"] = {**monitor, "findings": str((folder / Path(monitor["findings"]).expanduser()).resolve())}
    if isinstance(stages := settings.get("stages"), list):
        settings["stages"] = [_stage_in(stage, folder) if isinstance(stage, Mapping) else stage for stage in stages]
    if isinstance(envs := _by_id(settings.get("envs"), {}), Mapping):
        settings["envs"] = {
            env_id: {"weight": choice} if isinstance(choice, int | float) else anchored(choice or {}, folder)
            for env_id, choice in envs.items()
        }
    return settings


def _stage_in(stage: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    own = {"algorithm": _algorithm_in(stage["algorithm"], folder)} if "algorithm" in stage else {}
    return {**stage, "envs": _by_id(stage.get("envs"), 1), **own}


def _algorithm_in(algorithm: Any, folder: Path) -> Any:
    def file(path: Any) -> Any:
        return str((folder / Path(path).expanduser()).resolve()) if isinstance(path, str | os.PathLike) else path

    def model(given: Any) -> Any:
        given = {"model": given} if isinstance(given, str | os.PathLike) else given
        name = given.get("model") if isinstance(given, Mapping) and not given.get("base_url") else None
        return {**given, "model": file(name)} if name and Path(str(file(name))).is_dir() else given

    algorithm = {"preset": algorithm} if isinstance(algorithm, str) else algorithm
    return AlgorithmChange(lambda reference: beside(reference, folder), file, model).of(algorithm)


def _by_id(envs: Any, each: Any) -> Any:
    envs = envs.replace(",", " ").split() if isinstance(envs, str) else envs
    is_list = isinstance(envs, list | tuple) and all(isinstance(env_id, str) for env_id in envs)
    return dict.fromkeys(envs, each) if is_list else envs


def parse_override(override: Override) -> tuple[str, Any]:
    if isinstance(override, tuple):
        return override
    key, equals, text = str(override).partition("=")
    if not (key and equals):
        raise InputError(f"'{override}' is not an override. Write key=value, as in optimizer.lr=1e-5.")
    is_text = key.rpartition(".")[2] in ("model", "revision", "instruction", "address")
    return key, text if is_text else parse_yaml(text, f"'{override!s:.200}'", key)


def apply_override(settings: dict[str, Any], override: Override) -> None:
    set_key(settings, *parse_override(override), Path.cwd())


def set_key(settings: dict[str, Any], key: str, change: Any, folder: Path) -> None:
    """Set one dotted key in a recipe's plain settings. Relative paths in `change` start from `folder`."""
    if in_stage := _STAGE_KEY.fullmatch(key):
        _set_in_stage(settings, int(in_stage[1]), in_stage[2], change, folder)
        return
    stages = settings["stages"] if isinstance(settings.get("stages"), list) else []
    if (
        key.partition(".")[0] == "algorithm"
        and stages
        and all(isinstance(s, Mapping) and s.get("algorithm") for s in stages)
    ):
        raise InputError(f"{key} would change nothing, since each stage has its own algorithm. Write stages.0.{key}.")
    if key == "stages" and not change:
        settings |= with_total_steps(settings)  # Or the run's length would fall back to the default.
    in_env = _ENV_KEY.fullmatch(key)
    path = ["envs", in_env[1], *filter(None, (in_env[2] or "").split("."))] if in_env else key.split(".")
    if key == "envs":
        settings.pop("envs", None)  # A new mixture replaces the old one. Everything else merges.
    for name in reversed(path):
        change = {name: change}
    settings |= merged(settings, _spelled_out(change, folder))


def _set_in_stage(settings: dict[str, Any], number: int, key: str, change: Any, folder: Path) -> None:
    stages = list(settings["stages"]) if isinstance(settings.get("stages"), list) else []
    if number >= len(stages) or not isinstance(stages[number], Mapping):
        raise InputError(f"stages.{number}.{key}: the recipe has {len(stages)} stages, and they are counted from 0")
    section, *rest = key.split(".", 1 if key.startswith("env") else -1)  # An environment's id may have a dot.
    for name in reversed(rest):
        change = {name: change}
    stages[number] = {name: value for name, value in stages[number].items() if name != key or key != "envs"}
    stages[number] = merged(stages[number], {section: _stage_in({section: change}, folder)[section]})
    settings["stages"] = stages
