"""What differs between a stored run or evaluation and the one that asks to continue it."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from verihub.core.checksums import same_model


def changed_settings(old: Any, new: Any, may_change: Container[str] = (), key: str = "") -> Iterator[str]:
    """Describe each setting that differs, except for the dotted keys in `may_change`."""
    if key in may_change or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in new | old:
            yield from changed_settings(old.get(name), new.get(name), may_change, f"{key}.{name}".lstrip("."))
    else:
        yield f"{key} was {old}, and is now {new}"


def changed_sources(saved: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Describe how two manifests differ in their `model_revision`, and in the hashes of any `envs`."""
    if not same_model(saved["model_revision"], now["model_revision"]):
        yield "the model's files have changed"
    if "envs" not in now:
        return
    if saved["envs"].keys() != now["envs"].keys():
        yield f"its environments were {', '.join(saved['envs'])}"
    for env_id, hashes in now["envs"].items():
        for part in ("tasks", "verifier", "agent") if env_id in saved["envs"] else ():
            if hashes.get(part) != saved["envs"][env_id].get(part):
                yield f"{env_id} has changed: its {part}"
