"""What a run was made from, and whether it may be resumed with what is here now."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from verihub.core.checksums import short_identity
from verihub.core.errors import InputError
from verihub.core.resuming import changed_settings, changed_sources
from verihub.core.runfolder import RunFolder, read_record, write_record, write_text
from verihub.core.yamlfile import dump_yaml, read_yaml
from verihub.data.given_rows import with_rows_kept
from verihub.envs.environment import Environment
from verihub.envs.registry.former_defaults import as_stored
from verihub.judges.settings import OPERATIONAL
from verihub.models.renderers.templates import PROMPT_DATE
from verihub.trainer.config.own_parts import own_hashes
from verihub.trainer.config.places import with_methods_models, with_places
from verihub.trainer.config.recipe import SAMPLING_KEYS, Recipe
from verihub.trainer.state.moves import found_again, location
from verihub.trainer.state.provenance import identity_of, machine, made_with
from verihub.trainer.state.revisions import (
    Judges,
    Revisions,
    address,
    addresses,
    as_judged_by,
    judges_of,
    pinned,
    resolved_revisions,
)

logger = logging.getLogger(__name__)

_GAINED = ("audits", "judges", "location", "revisions")
# A run may be resumed with other values for these. Tasks and verifiers are compared by their hashes.
_MAY_CHANGE = (
    "steps",
    "budget",
    "model",
    "revision",
    "device",
    "share_prefix",
    "engine",
    "learner",
    "ray",
    "sync",
    "max_staleness",
    "max_restarts",
    "checkpoint",
    "monitor",
    "log",
    "eval.every",
    "rollout.max_error_rate",
    "algorithm.max_rounds",
    "algorithm.on_shortfall",
)


def sources(model_revision: str, envs: Mapping[str, Environment], recipe: Recipe) -> dict[str, Any]:
    """The hashes that a resume compares. `recipe` must be unpinned, so that pinning `envs` does not change them."""
    judges = judges_of(recipe.model_dump()["envs"])
    return {
        "model_revision": model_revision,
        "envs": {env_id: env.fingerprints() for env_id, env in as_judged_by(envs, judges).items()},
        "judges": judges,
        "own_parts": own_hashes(recipe),
        **({"adapter": identity_of(recipe.first_adapter)} if recipe.first_adapter else {}),
    }


def provenance(
    model_revision: str, envs: Mapping[str, Environment], recipe: Recipe, known: Revisions, threads: int
) -> dict[str, Any]:
    """What a repeat needs, beside the recipe."""
    settings = recipe.model_dump(mode="json")
    known = {**known, address(f"models/{recipe.model}", recipe.revision): model_revision}
    backends = [recipe.engine.backend, recipe.learner.backend, *["ray"] * recipe.uses_ray]
    revisions = resolved_revisions(settings, envs, known)
    return {**made_with(settings, envs, backends), "machine": machine(threads, recipe.device), "revisions": revisions}


def write_manifest(folder: RunFolder, recipe: Recipe, made_from: Mapping[str, Any]) -> None:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    _write_recipe(folder, recipe, made_from["revisions"])
    about = {"created": created, "model": recipe.model, "prompt_date": PROMPT_DATE.isoformat(), **location(folder)}
    write_record(folder.manifest, {**about, **made_from})


def begun_on(folder: RunFolder) -> date | None:
    """The date in the prompts of a run from before that date was fixed, or None for any other run."""
    saved = read_record(folder.manifest) if folder.manifest.exists() else {}
    if "prompt_date" in saved or "created" not in saved:
        return None
    return datetime.fromisoformat(saved["created"]).astimezone().date()


def note_resume(folder: RunFolder, recipe: Recipe, made_from: Mapping[str, Any]) -> None:
    """Update the manifest and recipe at a resume. An older run gains its model's identity, commits and audits."""
    saved = read_record(folder.manifest)
    gained = {key: made_from[key] for key in ("model_revision", "audits") if key in made_from}
    gained |= {"judges": _judges(folder), "revisions": _revisions_after(folder, made_from["revisions"])}
    for name, version in made_from["versions"].items():
        if (before := saved["versions"].get(name, version)) != version:
            logger.warning("%s was begun with %s %s, and goes on with %s.", folder.path, name, before, version)
    write_record(folder.manifest, saved | gained)  # First, since an older run's recipe is its only record of these.
    _write_recipe(folder, recipe, gained["revisions"])
    write_record(folder.manifest, saved | gained | location(folder))


def _revisions_after(folder: RunFolder, now: Revisions) -> Revisions:
    """The commits after a resume. One that the saved recipe asks for by its hash is not recorded twice."""
    known = recorded_revisions(folder)
    pins = {address(key.partition("@")[0], commit) for key, commit in known.items()}
    return {**{key: commit for key, commit in now.items() if key not in pins}, **known}


def as_begun(folder: RunFolder) -> dict[str, Any]:
    """The part of the manifest that no resume changes."""
    saved = {key: value for key, value in read_record(folder.manifest).items() if key not in _GAINED}
    return saved | {"model_revision": short_identity(saved["model_revision"])}


def _write_recipe(folder: RunFolder, recipe: Recipe, revisions: Revisions) -> None:
    settings = pinned(recipe.model_dump(mode="json"), revisions)
    write_text(folder.recipe, dump_yaml(with_rows_kept(settings, folder.path)))


def recorded_revisions(folder: RunFolder) -> Revisions:
    """The Hub commits that a run recorded. An older run has only its model's commit."""
    saved = read_record(folder.manifest)
    if "revisions" in saved or "model_revision" not in saved:
        return dict(saved.get("revisions", {}))
    model = {key: value for key, value in read_yaml(folder.recipe).items() if key in ("model", "revision")}
    return dict.fromkeys(addresses(model), saved["model_revision"])


def revisions_for(recipes: Iterable[Recipe], folders: Iterable[RunFolder]) -> Revisions:
    """The commit of everything that the recipes take from the Hub, from the first of these runs that has one."""
    wanted, found = {key for recipe in recipes for key in addresses(recipe.model_dump())}, dict[str, str]()
    for folder in folders:
        if wanted <= found.keys():
            break
        if folder.manifest.is_file():
            found = {**recorded_revisions(folder), **found}
    return {key: commit for key, commit in found.items() if key in wanted}


def saved_settings(folder: RunFolder) -> dict[str, Any]:
    """A run's saved recipe as a dict, with the paths that its files have now."""
    read_record(folder.manifest)  # It refuses a newer format.
    return found_again(read_yaml(folder.recipe), folder)


def saved_recipe(folder: RunFolder) -> Recipe:
    return Recipe.parse(saved_settings(folder), str(folder.recipe))


def _judges(folder: RunFolder) -> Judges:
    saved = read_record(folder.manifest)
    return dict(saved["judges"]) if "judges" in saved else judges_of(read_yaml(folder.recipe)["envs"])


def check_same_recipe(folder: RunFolder, recipe: Recipe) -> None:
    _refuse(folder, changed_settings(_fixed_settings(saved_recipe(folder)), _fixed_settings(recipe), _MAY_CHANGE))


def check_same_model(folder: RunFolder, identity: str) -> None:
    _refuse(folder, changed_sources(read_record(folder.manifest), {"model_revision": identity}))


def check_same_sources(folder: RunFolder, made_from: Mapping[str, Any], envs: Mapping[str, Environment]) -> None:
    manifest, envs = read_record(folder.manifest), as_judged_by(envs, _judges(folder))
    changed = list(
        changed_sources(manifest, {**made_from, "envs": as_stored(made_from["envs"], envs, manifest["envs"])})
    )
    if manifest.get("own_parts", {}) != made_from["own_parts"]:
        changed.append("the file of its own advantage or loss has changed")
    if manifest.get("adapter") != made_from.get("adapter"):
        changed.append("the adapter that it began with has changed")
    was, now = manifest.get("methods", {}), made_from.get("methods", {})
    changed += [f"the data of {name} has changed" for name in was | now if was.get(name) != now.get(name)]
    _refuse(folder, iter(changed))


def _fixed_settings(recipe: Recipe) -> dict[str, Any]:
    settings = with_places(recipe.model_dump(mode="json"), lambda _: Path())  # Files are compared by their hashes.
    settings = with_methods_models(settings, lambda model: {k: v for k, v in model.items() if k not in OPERATIONAL})
    settings["envs"] = [
        [env_id, choice.weight, choice.template, choice.max_difficulty] for env_id, choice in recipe.envs.items()
    ]
    return settings | {f"envs.{e}.{key}": getattr(c, key) for e, c in recipe.envs.items() for key in SAMPLING_KEYS}


def _refuse(folder: RunFolder, differences: Iterator[str]) -> None:
    if found := "; ".join(differences):
        raise InputError(f"cannot resume {folder.path}: {found}. Undo that, or start a new run in another folder.")
