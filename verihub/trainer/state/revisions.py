"""The commits of the models, judges and data sets that settings take from the Hugging Face Hub."""

import copy
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from verihub.data.files import FileTasks
from verihub.envs.environment import Environment
from verihub.trainer.config.places import VERIFIERS, with_judges
from verihub.trainer.config.recipe import Recipe
from verihub.verifiers.catalog import BUILT_IN
from verihub.verifiers.entries import Entry

Revisions = Mapping[str, str]
"""Commits, by `models/ID`, `judges/ID` or `datasets/ID`. Where a revision was asked for, `@` and that follow."""
Judges = Mapping[str, list[Entry]]
"""For each environment, where each of its verifier's models is, and the revision that was asked for."""

_Change = Callable[[str, Any], Any]


def address(repository: str, revision: Any) -> str:
    return repository if revision is None else f"{repository}@{revision}"


def addresses(settings: Mapping[str, Any]) -> list[str]:
    found: list[str] = []

    def note(repository: str, revision: Any) -> Any:
        found.append(address(repository, revision))
        return revision

    _with_revisions(settings, note)
    return list(dict.fromkeys(found))


def pinned(settings: Mapping[str, Any], revisions: Revisions) -> dict[str, Any]:
    """Replace each revision with its commit. `settings` are a recipe's, or any with entries under `envs`."""
    return _with_revisions(settings, lambda repository, asked: revisions.get(address(repository, asked), asked))


def unpinned(settings: Mapping[str, Any], revisions: Revisions) -> dict[str, Any]:
    asked = {(key.partition("@")[0], commit): key.partition("@")[2] or None for key, commit in revisions.items()}
    return _with_revisions(settings, lambda repository, revision: asked.get((repository, revision), revision))


def pinned_recipe(recipe: Recipe, revisions: Revisions) -> Recipe:
    if not revisions:
        return recipe
    settings = pinned(recipe.model_dump(), revisions)
    envs = {
        env_id: choice.model_copy(update={key: settings["envs"][env_id][key] for key in ("tasks", *VERIFIERS)})
        for env_id, choice in recipe.envs.items()
    }
    return recipe.model_copy(update={"revision": settings["revision"], "envs": envs})


def resolved_revisions(settings: Mapping[str, Any], envs: Mapping[str, Environment], known: Revisions) -> Revisions:
    """`known`, and the commits of the other data sets and judges, which `envs` have loaded by now."""
    found = dict(known)
    for env_id, env in envs.items():
        for key in addresses({"envs": {env_id: settings["envs"][env_id]}}):
            if key not in found and (commit := next(_commits(key, env), None)):
                found[key] = commit
    return {key: found[key] for key in addresses(settings) if key in found}


def _commits(key: str, env: Environment) -> Iterator[str]:
    kind, _, rest = key.partition("/")
    if kind == "datasets" and isinstance(env.source, FileTasks):  # The Hub's cache keeps a file under its commit.
        yield from (each.name for each in env.source.paths[0].parents if each.parent.name == "snapshots")
    elif kind == "judges":
        from verihub.models.tokenizer import model_revision

        name, _, revision = rest.partition("@")
        with suppress(OSError, ValueError):  # A reference that is never started need not be in reach.
            yield model_revision(name, revision or None)


def judges_of(entries: Mapping[str, Mapping[str, Any]]) -> Judges:
    found: dict[str, list[Entry]] = {}
    for env_id, entry in entries.items():

        def note(judge: Entry, env_id: str = env_id) -> Entry:
            kept: Entry = {key: judge[key] for key in ("model", "tokenizer", "revision") if key in judge}
            found.setdefault(env_id, []).append(kept)
            return judge

        with_judges(entry.get("verifier") or {}, note)
    return found


def as_judged_by(envs: Mapping[str, Environment], judges: Judges) -> dict[str, Environment]:
    """Copies of `envs` for hashing only, with each judge's folder and revision written as they once were.

    A verifier's hash has both, and also the judge's commit or a hash of its files, which is what shows a change.
    """
    copies = {env_id: copy.copy(env) for env_id, env in envs.items()}
    for env_id, env in copies.items():
        earlier = iter(judges.get(env_id, ()))

        def as_before(judge: Entry, earlier: Iterator[Entry] = earlier) -> Entry:
            if (old := next(earlier, None)) is None:
                return judge
            keys = [key for key in _local_keys(judge) if _is_folder(judge.get(key)) and _is_folder(old.get(key))]
            keys += ["revision"] if _judge_on_hub(judge) else []
            return {k: v for k, v in judge.items() if k not in keys} | {key: old[key] for key in keys if key in old}

        env.spec = env.spec.model_copy(update={"verifier": with_judges(env.spec.verifier, as_before)})
    return copies


def _with_revisions(settings: Mapping[str, Any], change: _Change) -> dict[str, Any]:
    def revised(section: Mapping[str, Any], repository: str) -> Entry:
        old = section.get("revision")
        return dict(section) if (new := change(repository, old)) == old else {**section, "revision": new}

    def of_judge(judge: Entry) -> Entry:
        return revised(judge, f"judges/{name}") if (name := _judge_on_hub(judge)) else judge

    def of_entry(entry: Entry) -> Entry:
        if isinstance(tasks := entry.get("tasks"), Mapping) and tasks.get("hub"):
            entry["tasks"] = revised(tasks, f"datasets/{tasks['hub']}")
        roles = (role for role in VERIFIERS if isinstance(entry.get(role), Mapping))
        return entry | {role: with_judges(entry[role], of_judge) for role in roles}

    model, envs = settings.get("model"), settings.get("envs")
    changed = revised(settings, f"models/{model}") if _is_on_hub(model) else dict(settings)
    if isinstance(envs, Mapping):
        changed["envs"] = {name: of_entry(dict(e)) if isinstance(e, Mapping) else e for name, e in envs.items()}
    return changed


def _judge_on_hub(judge: Entry) -> str | None:
    """The Hub id of a judge that can be pinned. One whose tokenizer is in another repository cannot be."""
    if judge.get("base_url") or judge.get("tokenizer"):
        return None
    name = judge.get("model")
    if name is None and judge.get("name") in BUILT_IN:
        name = pkgutil.resolve_name(BUILT_IN[judge["name"]]).Settings.model_fields["model"].default
    return name if _is_on_hub(name) else None


def _local_keys(judge: Entry) -> tuple[str, ...]:
    return ("tokenizer",) if judge.get("base_url") else ("tokenizer", "model")


def _is_folder(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("/")


def _is_on_hub(name: Any) -> bool:
    return isinstance(name, str) and bool(name) and not (name.startswith(("/", "~")) or Path(name).is_dir())
