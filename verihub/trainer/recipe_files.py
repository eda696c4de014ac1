"""Read a recipe, and apply `key=value` overrides to it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.yamlfile import parse_yaml, read_yaml
from verihub.envs.registry import Registry
from verihub.envs.spec import anchored
from verihub.trainer.recipe import EnvChoice, Recipe

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}

# A section may be one word, which stands for this key.
_SHORTHAND = {"algorithm": "preset", "engine": "backend", "learner": "backend", "ray": "address", "sync": "transport"}
_ENV_KEY = re.compile(r"envs\.(.+?-v\d+|[^.]+)(?:\.(.+))?")


def load_recipe(name: str, overrides: Sequence[str] = (), registry: Path | None = None) -> Recipe:
    """The result holds each environment's whole entry, so it stands without the registry."""
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        if name not in BUILT_IN:
            raise InputError(f"no file '{name}', and {unknown_name('built-in recipe', name, BUILT_IN)}")
        path = BUILT_IN[name]
    settings = _spelled_out(read_yaml(path), path.parent)
    for override in overrides:
        _apply(settings, override)
    recipe = Recipe.parse(settings, name)

    entries = Registry(registry)
    envs = {
        env_id: EnvChoice(
            weight=choice.weight,
            template=choice.template,
            **entries.environment(env_id, choice.entry_changes()).spec.model_dump(),
        )
        for env_id, choice in recipe.envs.items()
    }
    return recipe.model_copy(update={"envs": envs})


def _spelled_out(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Expand the short forms, and tie relative paths to `folder`."""
    settings = dict(settings)
    for section, key in _SHORTHAND.items():
        if isinstance(settings.get(section), str):
            settings[section] = {key: settings[section]}
    for section in ("lora", "ray"):
        if isinstance(settings.get(section), bool):
            settings[section] = {} if settings[section] else None
    model = settings.get("model")
    if isinstance(model, str) and model and (local := folder / Path(model).expanduser()).is_dir():
        settings["model"] = str(local.resolve())
    envs = settings.get("envs")
    envs = envs.replace(",", " ").split() if isinstance(envs, str) else envs
    if isinstance(envs, list) and all(isinstance(env_id, str) for env_id in envs):
        envs = {env_id: {} for env_id in envs}
    if isinstance(envs, Mapping):
        settings["envs"] = {
            env_id: {"weight": choice} if isinstance(choice, int | float) else anchored(choice or {}, folder)
            for env_id, choice in envs.items()
        }
    return settings


def _apply(settings: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise InputError(f"'{override}' is not an override. Write key=value, as in optimizer.lr=1e-5.")
    in_env = _ENV_KEY.fullmatch(key)
    path = ["envs", in_env[1], *filter(None, (in_env[2] or "").split("."))] if in_env else key.split(".")
    change: Any = (
        text if path[-1] in ("model", "revision", "instruction", "address") else parse_yaml(text, f"'{override}'")
    )
    if key == "envs":
        settings.pop("envs", None)  # A new mixture replaces the old one. Everything else merges.
    for name in reversed(path):
        change = {name: change}
    _merge(settings, _spelled_out(change, Path.cwd()))


def _merge(settings: dict[str, Any], change: Mapping[str, Any]) -> None:
    for key, value in change.items():
        if isinstance(value, Mapping) and isinstance(settings.get(key), dict):
            settings[key] = dict(settings[key])  # A YAML anchor may share it with another key.
            _merge(settings[key], value)
        else:
            settings[key] = value
