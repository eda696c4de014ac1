"""A verifier's entry as data, with the entries of its parts inside it. This builds nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.core.usercode import is_reference, without_copy_number
from verihub.judges.settings import OPERATIONAL
from verihub.verifiers.own.function import OwnSettings, located, our_keys

Entry = dict[str, Any]

_COMPOSED = ("sum", "gate", "fallback")
_WITH_JUDGE = ("rubric", "pairwise", "equivalence")
_WITH_MODEL = ("reward_model", "embedding", "probability")
_WITH_USER = ("retail",)
"""The interactions whose entries name models, as a verifier's entry does."""
_OF_A_CLIENT = ("base_url", "api_key_env", "concurrency", "retries", "timeout")
_MAX_DEPTH = 8
_FORMER_DEFAULTS = {
    "judge": ({"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}, _WITH_JUDGE),
    "soft": (True, ("rubric",)),
}

NO_JUDGE = (
    "no judge is named, and there is no default. Pass --judge J, or set the verifier's `judge` in the entry (in a "
    "recipe, envs.ID.verifier.judge=J). J is a model, a name from the registry's `judges`, or "
    "'{model: M, base_url: URL}'. docs/judges.md names good ones."
)


def rewritten(entry: Mapping[str, Any], change: Callable[[Entry], Entry], depth: int = 0) -> Entry:
    """Returns a copy of the entry, with `change` applied to it and to each of its parts at any depth."""
    changed = change(dict(entry))
    if changed.get("name") in _COMPOSED and isinstance(changed.get("parts"), list | tuple):
        if depth >= _MAX_DEPTH:
            raise InputError(f"verifiers are nested over {_MAX_DEPTH} deep")
        parts = [{"name": part} if isinstance(part, str) or callable(part) else part for part in changed["parts"]]
        changed["parts"] = [rewritten(part, change, depth + 1) if isinstance(part, Mapping) else part for part in parts]
    return changed


def with_parts(entry: Mapping[str, Any]) -> Iterator[Entry]:
    """Yields the entry, and every part in it."""
    found: list[Entry] = []

    def note(each: Entry) -> Entry:
        found.append(each)
        return each

    rewritten(entry, note)
    return iter(found)


def with_models(entry: Mapping[str, Any], change: Callable[[Entry], Entry]) -> Entry:
    """Returns a copy of the entry, with `change` applied to the settings of each model that it names."""

    def change_model(each: Entry) -> Entry:
        if (name := each.get("name")) in _WITH_MODEL:
            return change(each)
        keys = ("user", "judge") if name in _WITH_USER else ("judge",) if name in _WITH_JUDGE else ()
        models = {key: model for key in keys if isinstance(model := each.get(key), str | Mapping)}
        return each | {key: change({"model": m} if isinstance(m, str) else dict(m)) for key, m in models.items()}

    return rewritten(entry, change_model)


def _lacks_judge(entry: Entry) -> bool:
    return entry.get("name") in _WITH_JUDGE and not entry.get("judge")


def lacks_judge(entry: Mapping[str, Any]) -> bool:
    return any(map(_lacks_judge, with_parts(entry)))


def require_judge(env_id: str, entry: Mapping[str, Any]) -> None:
    if lacks_judge(entry):
        raise InputError(f"{env_id}: {NO_JUDGE}")


def without_former_defaults(entry: Mapping[str, Any], keys: Collection[str]) -> Entry:
    """The entry as a stored folder may have it, which left these keys to a default that has since changed."""

    def is_former(each: Entry, key: str) -> bool:
        value, names = _FORMER_DEFAULTS[key]
        return each.get("name") in names and each[key] == value

    return rewritten(
        essentials(entry), lambda each: {k: v for k, v in each.items() if not (k in keys and is_former(each, k))}
    )


def with_judge(entry: Mapping[str, Any], judge: Any) -> Entry:
    """Returns a copy of the entry, with this judge in each verifier that needs one and names none."""
    if not lacks_judge(entry):
        raise InputError(
            f"'{entry.get('name')}' takes no judge, or already names one. The verifiers that take a judge are "
            f"{', '.join(_WITH_JUDGE)}."
        )
    return rewritten(entry, lambda each: {**each, "judge": judge} if _lacks_judge(each) else each)


def with_named_judges(entry: Mapping[str, Any], judges: Mapping[str, Any]) -> Entry:
    return with_models(entry, lambda settings: judge_spelled_out(settings, judges))


def judge_spelled_out(settings: Entry, judges: Mapping[str, Any]) -> Entry:
    """Replaces a name from the registry's `judges` by its settings. Other keys beside the name override those."""
    named = judges.get(str(settings.get("model")), {})
    return {**named, **settings, "model": named["model"]} if named else settings


def model_beside(settings: Entry, folder: Path) -> Entry:
    """If the model or its tokenizer is a folder inside `folder`, replaces its name by the absolute path."""
    keys = ["tokenizer"] if settings.get("base_url") else ["tokenizer", "model"]
    paths = {key: folder / Path(str(settings[key])).expanduser() for key in keys if settings.get(key)}
    return settings | {key: str(path.resolve()) for key, path in paths.items() if path.is_dir()}


def _without_address(entry: Entry) -> Entry:
    """Drops the keys that say where a server or a corpus is. A corpus is identified by its content."""
    address = {"remote": _OF_A_CLIENT, "search": ("corpus",)}.get(str(entry.get("name")), ())
    return {key: value for key, value in entry.items() if key not in address}


def _without_limits(entry: Entry) -> Entry:
    """Drops the keys that say how a user's function is run. The function is inspected only if the entry has any."""
    if not is_reference(entry.get("name")) or entry.keys().isdisjoint(OwnSettings.model_fields):
        return entry
    description, _ = located(entry["name"], Path(entry["root"]) if entry.get("root") else None)
    ours = our_keys(description, entry)
    return {key: value for key, value in entry.items() if key not in ours}


def has_simulated_user(interaction: Mapping[str, Any] | None) -> bool:
    return interaction is not None and interaction.get("name") in _WITH_USER


def is_remote(entry: Mapping[str, Any]) -> bool:
    return any(each.get("name") == "remote" for each in with_parts(entry))


def _without_copy_number(entry: Entry) -> Entry:
    return {**entry, "name": without_copy_number(entry["name"])} if is_reference(entry.get("name")) else entry


def essentials(entry: Mapping[str, Any]) -> Entry:
    """Returns the entry without what cannot change a verdict: where modules are and run, and how a judge is reached."""
    rootless = rewritten(entry, _without_limits)
    rootless = rewritten(rootless, lambda each: {key: value for key, value in each.items() if key != "root"})
    rootless = rewritten(rootless, _without_address)
    rootless = rewritten(rootless, _without_copy_number)
    return with_models(rootless, lambda model: {key: value for key, value in model.items() if key not in OPERATIONAL})
