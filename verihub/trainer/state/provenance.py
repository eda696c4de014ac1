"""What a run or an evaluation is made with: packages, files and the machine. A repeat is compared with these."""

import functools
import hashlib
import importlib.metadata
import platform
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.imports import Imports, packages_of_plugin
from verihub.core.types import Record
from verihub.data.files import FileTasks
from verihub.envs.environment import Environment
from verihub.envs.registry.locations import BUILT_IN, ids_in, plugin_folders
from verihub.trainer.config.places import VERIFIERS, command_of, module_of, own_code, own_references, places_in
from verihub.verifiers.entries import with_parts

_ALWAYS = ("verihub", "torch", "transformers", "tokenizers", "numpy", "peft", "math-verify")
_MATH = ("sympy", "latex2sympy2-extended")
# Beside those, the packages that decide a built-in generator's tasks, a built-in verifier's verdicts, or a backend's.
_NEEDED_BY = {
    "math": _MATH,
    "math_verify": _MATH,
    "reasoning_gym": ("reasoning-gym",),
    "instructions": ("langdetect", "lemminflect", "regex"),
    "bleu": ("sacrebleu",),
    "vllm": ("vllm",),
    "deepspeed": ("deepspeed",),
    "ray": ("ray",),
}


def made_with(settings: Mapping[str, Any], envs: Mapping[str, Environment], backends: Iterable[str]) -> Record:
    """The versions and file hashes for a manifest. `settings` are a recipe's, or any with entries under `envs`."""
    code, places = imports_of(settings), places_in(settings)
    sources = [env.source for env in envs.values() if "hub" not in env.spec.tasks]
    tasks = [path for source in sources if isinstance(source, FileTasks) for path in source.paths]
    tasks = [path for path in tasks if not path.is_dir()]  # The tasks' own fingerprint covers a Harbor folder.
    files = [{"name": path.name, "sha256": sha256(path)} for path in dict.fromkeys([*tasks, *code.files])]
    judges = {place.path for place in places if place.kind == "model" and str(place.path) != settings.get("model")}
    files += [{"name": path.name, "identity": identity_of(path)} for path in sorted(judges) if path.is_dir()]
    packages = [*_ALWAYS, *(package for name in backends for package in _NEEDED_BY.get(name, ()))]
    packages += sorted(code.packages | _packages_of(settings["envs"]))
    return {"versions": versions(packages), "verihub_source": verihub_source(), "files": files}


@functools.cache
def verihub_source() -> str:
    """A hash of verihub's own files, since the commits between two releases all have one version."""
    files = [*BUILT_IN.parent.rglob("*.py"), BUILT_IN]
    return digest({str(file.relative_to(BUILT_IN.parent)): sha256(file) for file in files})[:12]


def imports_of(settings: Mapping[str, Any]) -> Imports:
    found = Imports()
    for section in (section for entry in settings["envs"].values() for section in own_code(entry)):
        root = Path(section["root"]) if section.get("root") else None
        if (module := module_of(section)) and module != "__main__":
            found.add(module, root)
        words = command_of(section)
        for before, word in zip(["", *words], words, strict=False):
            if word.endswith(".py") and (script := (root or Path.cwd()) / word).is_file():
                found.add_script(script.parent.resolve() / script.name)
            elif before == "-m":
                found.add(f"{word}.__main__", root)
    for reference in own_references(settings):
        file = Path(reference.rpartition(":")[0].removesuffix(".py"))
        if file.name != "__main__":
            found.add(file.name, file.parent if file.is_absolute() else None)
    return found


def _packages_of(entries: Mapping[str, Mapping[str, Any]]) -> set[str]:
    names = [(entry.get("tasks") or {}).get("generator") for entry in entries.values()]
    verifiers = (entry[role] for entry in entries.values() for role in VERIFIERS if entry.get(role))
    names += [part.get("name") for verifier in verifiers for part in with_parts(verifier)]
    found = {package for name in names for package in _NEEDED_BY.get(str(name), ())}
    places = places_in({"envs": entries})
    for folder, module in plugin_folders().items():
        with suppress(InputError):  # The registry reports a package's broken file.
            has_entry = (file := folder / "registry.yaml").is_file() and not entries.keys().isdisjoint(ids_in(file))
            if has_entry or any(place.path.is_relative_to(folder) for place in places):
                found.update(packages_of_plugin(module))
    return found


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The versions of Python and of those packages that are installed."""
    found = {"python": platform.python_version()}
    for package in packages:
        with suppress(importlib.metadata.PackageNotFoundError, ValueError):
            found.setdefault(re.sub(r"[-_.]+", "-", package).lower(), importlib.metadata.version(package))
    return found


def machine(threads: int, device: str) -> Record:
    """The processor, the threads and the GPU, each of which can change how sums of floats round."""
    names = []
    with suppress(OSError):
        names = re.findall(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gpu = None if device == "cpu" else _gpu()  # Asking for its name starts CUDA.
    return {"processor": next(iter(names), platform.machine()), "threads": threads, "gpu": gpu}


def _gpu() -> str | None:
    if not Path("/dev/nvidiactl").exists():  # This spares a repeat's check the import of torch.
        return None
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identity_of(model: Path) -> str:
    from verihub.models.tokenizer import model_identity

    return model_identity(str(model), None)
