"""A setting that is either the same for all environments, or given for each."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

T = TypeVar("T")
PerEnv: TypeAlias = T | Mapping[str, T]


def for_env(setting: PerEnv[T], env: str) -> T:
    return setting[env] if isinstance(setting, Mapping) else setting
