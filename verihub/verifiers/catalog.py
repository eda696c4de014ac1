"""Build a verifier from its name and options."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.protocols import Verifier
from verihub.core.usercode import is_reference, load_function
from verihub.verifiers.function import FunctionVerifier

# Each class has a `Settings` model, and takes an instance of it.
BUILT_IN = {
    "math": "verihub.verifiers.math.verifier:MathVerifier",
    "code": "verihub.verifiers.code.verifier:CodeVerifier",
    "entailment": "verihub.verifiers.entailment:EntailmentVerifier",
}


def build_verifier(name: str, options: Mapping[str, Any] | None = None, root: Path | None = None) -> Verifier:
    """`root` is the folder in which a `module:function` is looked for first."""
    if is_reference(name):
        return FunctionVerifier(name, load_function(name, root), options or {})
    if name not in BUILT_IN:
        raise InputError(f"{unknown_name('verifier', name, BUILT_IN)} Name your own as module:function.")
    kind = pkgutil.resolve_name(BUILT_IN[name])
    verifier: Verifier = kind(kind.Settings.parse(options or {}, f"verifier '{name}'"))
    return verifier
