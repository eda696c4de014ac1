"""A stored folder goes on when its entry now spells out a default that the folder was begun under."""

import copy
from collections.abc import Mapping
from typing import Any

from verihub.envs.environment import Environment
from verihub.verifiers.entries import without_former_defaults


def as_stored(hashes: Mapping[str, Any], envs: Mapping[str, Environment], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Each environment's record in `hashes`, with its verifier's hash as `stored` would have it."""
    return {
        name: {**own, "verifier": _verifier_hash(envs[name], stored[name])} if name in stored else own
        for name, own in hashes.items()
    }


def _verifier_hash(env: Environment, stored: Mapping[str, Any]) -> str:
    """The stored hash if only former defaults differ, or else the verifier's own. Call it after `start`."""
    own, as_begun = env.fingerprints()["verifier"], copy.copy(env)
    for keys in () if own == stored["verifier"] else (["judge"], ["soft"], ["judge", "soft"]):
        as_begun.spec = env.spec.model_copy(update={"verifier": without_former_defaults(env.spec.verifier, keys)})
        if as_begun.fingerprints()["verifier"] == stored["verifier"]:
            return str(stored["verifier"])
    return own
