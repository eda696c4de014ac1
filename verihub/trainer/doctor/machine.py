"""What this machine can run. Each part is tried for real, since an installed package may still fail to import."""

import asyncio
import importlib.metadata
import importlib.util
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from verihub.core.errors import EXTRAS, VerihubError, missing_packages
from verihub.sandbox.pool import available_cores
from verihub.trainer.planning.hardware import this_node
from verihub.verifiers.catalog import build_verifier

_TRIAL_SECONDS = 180
_PURPOSES = {
    "train": "training",
    "vllm": "vLLM engine",
    "deepspeed": "DeepSpeed learner",
    "ray": "Ray",
    "docker": "Docker's SDK",
    "e2b": "E2B's SDK",
    "reasoning-gym": "reasoning-gym",
    "mcp": "MCP tools",
    "serve": "the server",
    "trl": "TRL",
    "tensorboard": "TensorBoard",
    "wandb": "Weights & Biases",
}
_GPUS = """
import torch
gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
assert gpus, "torch finds none" if torch.version.cuda else "this torch is built for CPUs only"
print(", ".join(f"{gpu.name} ({gpu.total_memory / 1e9:.0f} GB)" for gpu in gpus))
"""


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    found: str
    fix: str = ""


def examine() -> list[Finding]:
    memory = this_node("cpu").memory
    machine = f"Python {platform.python_version()}, {available_cores()} cores, {memory / 1e9:.0f} GB of memory"
    with ThreadPoolExecutor(available_cores()) as threads:
        extras, gpus = threads.map(_extra, EXTRAS), threads.submit(find_gpus)
        return [Finding("environments", True, machine), _sandbox(), *extras, gpus.result()]


def _sandbox() -> Finding:
    try:
        with closing(build_verifier("code")) as verifier:
            asyncio.run(verifier.start())
    except VerihubError as error:
        return Finding("code sandbox", False, str(error), "see docs/sandbox.md")
    return Finding("code sandbox", True, "a program ran in it")


def _extra(extra: str) -> Finding:
    modules, install = EXTRAS[extra], f"pip install '.[{extra}]'"
    if missing := missing_packages(extra):
        return Finding(_PURPOSES[extra], False, f"no {', '.join(missing)}", install)
    works, output = _trial(f"import {', '.join(modules)}")
    if works:
        providers = importlib.metadata.packages_distributions()
        packages = [package for name in modules for package in providers.get(name, ())[:1]]
        output = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    return Finding(_PURPOSES[extra], works, output, "" if works else f"{install} in a new virtual environment")


def find_gpus() -> Finding:
    works, output = _trial(_GPUS) if importlib.util.find_spec("torch") else (False, "no torch to look with")
    fix = "" if works else "a CUDA build of torch, and NVIDIA's driver 580 or later; small models train on the CPU"
    return Finding("GPU", works, output.removeprefix("AssertionError: "), fix)


def _trial(code: str) -> tuple[bool, str]:
    """Whether it ran, and the last line that it printed."""
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-c", code], capture_output=True, text=True, timeout=_TRIAL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False, f"it did not load in {_TRIAL_SECONDS} s"
    output = result.stderr if result.returncode else result.stdout
    return result.returncode == 0, output.strip().rpartition("\n")[2][:300]
