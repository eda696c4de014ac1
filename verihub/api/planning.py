"""`verihub.plan`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verihub.api.calling import PathName, as_path, blocking_call
from verihub.core.errors import InputError, require_extra
from verihub.core.types import Record
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.planning.advice import Change
from verihub.trainer.planning.hardware import described_nodes, this_node
from verihub.trainer.planning.summary import PARTS, plan_summary


@dataclass(frozen=True, repr=False)
class PlanResult:
    """The estimate that `plan` returns. `print` shows it as `verihub plan` does.

    Example:
        >>> print(verihub.plan("quickstart", gpus="1x24"))
        model: ...
        The recipe fits.
    """

    summary: Record
    """The estimates of memory, disk and time, and the `changes` that would fit. See docs/planning.md."""

    @property
    def fits(self) -> bool:
        """Whether the recipe is estimated to fit."""
        return bool(self.summary["fits"])

    def __repr__(self) -> str:
        return f"PlanResult(fits={self.fits}, peak_gb={self.summary['peak_gb']})"

    def __str__(self) -> str:
        sections = (_placement, _memory, _costs, _verdict)
        return "\n\n".join("\n".join(section(self.summary)) for section in sections)


def plan(
    recipe: PathName | Mapping[str, Any],
    *overrides: str,
    gpus: str | None = None,
    registry: PathName | None = None,
    **keys: Any,
) -> PlanResult:
    """Estimate whether a recipe fits some GPUs. It reads only the model's config, and needs no GPU.

    Args:
        recipe: A built-in recipe's name, a recipe file, or a dict with the same keys.
        *overrides: Changes to the recipe as the command line takes them, such as `"learner.ranks=4"`.
        gpus: The number of GPUs and their size in GB or their name, as in `"1x24"` or `"8xH100"`. `"2x8x80"` is two
            nodes of eight. The default is this machine's GPUs.
        registry: A registry file to read instead of `./registry.yaml`.
        **keys: Changes to the recipe as `train` takes them, such as `steps=4`.

    Returns:
        The estimate. A recipe that does not fit is no error: the result then lists changes that would fit.

    Raises:
        InputError: A file, key or argument is wrong.

    Example:
        >>> verihub.plan("quickstart", gpus="1x24").fits
        True
    """
    if not isinstance(recipe, str | os.PathLike | Mapping):
        raise InputError(f"a recipe is a name, a path or a dict, not {recipe!r:.60}")
    described = None if gpus is None else described_nodes(str(gpus))
    with blocking_call():
        with chdir(Path.cwd()):  # This imports the user's code, which may move elsewhere.
            named = recipe if isinstance(recipe, Mapping) else os.fspath(recipe)
            whole = load_recipe(named, [*overrides, *keys.items()], as_path("registry", registry), builds=False)
        require_extra("train", "planning")
        from verihub.models.tokenizer import model_shape

        nodes = described if described and whole.device != "cpu" else [this_node(whole.device)]
        return PlanResult(plan_summary(whole, model_shape(whole.model, whole.revision), nodes))


def _placement(summary: Record) -> Iterator[str]:
    model, hardware = summary["model"], summary["hardware"]
    trained = "" if model["trained"] == model["parameters"] else f", and an adapter of {model['trained'] / 1e6:,.1f} M"
    yield f"model: {model['name']}, with {model['parameters'] / 1e9:,.2f} B parameters{trained}"
    if hardware["gpus_used"]:
        yield (
            f"hardware: {hardware['gpus']} GPU(s) of {hardware['memory_gb']:.4g} GB on {hardware['nodes']} node(s). "
            f"The recipe uses {hardware['gpus_used']}."
        )
    yield from summary["placement"]
    settings = summary["settings"].items()
    yield "settings: " + " ".join(f"{key}={str(value).lower()}" for key, value in settings)


def _memory(summary: Record) -> Iterator[str]:
    phases, title = summary["memory_gb"], "GB on the fullest GPU" if summary["cache"] else "GB of memory"
    rows = {label: [parts[key] for parts in phases.values()] for key, label in PARTS.items()}
    rows["total"] = list(summary["peak_gb"].values())
    yield f"{title:26}" + "".join(f"{name:>10}" for name in phases)
    for label, sizes in rows.items():
        if any(sizes):
            yield f"{label:26}" + "".join(f"{size:10,.1f}" if size else f"{'-':>10}" for size in sizes)


def _costs(summary: Record) -> Iterator[str]:
    tokens, disk = summary["tokens"], summary["disk_gb"]
    if cache := summary["cache"]:
        yield f"micro-batch: {tokens['micro_batch']:,} tokens"
        yield (
            f"cache: room for {cache['replies']:,} replies of the full {tokens['sequence']:,} tokens in each replica, "
            f"which samples up to {cache['wanted']:,} at once"
        )
    if host := summary["host_memory_gb"]:
        yield f"host memory: {sum(host.values()):,.0f} GB on a node ({_listed(host)})"
    yield f"disk: {disk['checkpoint']:,.1f} GB for each checkpoint, and {disk['model']:,.1f} GB for the model"
    if step := summary["step"]:
        hours = step["seconds"] * step["steps"] / 3600
        yield (
            f"step: roughly {step['seconds']:,.0f} s ({_listed(step['parts'])}), or {hours:,.1f} hours for "
            f"{step['steps']:,} steps"
        )
        yield f"That assumes {step['assumptions']}"


def _listed(parts: Mapping[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {size:,.0f}" for name, size in parts.items())


def _verdict(summary: Record) -> Iterator[str]:
    yield from (f"warning: {warning}" for warning in summary["warnings"])
    yield "The recipe fits." if summary["fits"] else f"The recipe does not fit: {' '.join(summary['problems'])}"
    if summary["changes"]:
        yield "Each of these gives a larger cache:" if summary["fits"] else "Each of these would fit:"
        yield from (f"  {Change(**change)}" for change in summary["changes"])
    elif not summary["fits"]:
        yield "No other placement was found to fit. Take a smaller model, shorter replies, or GPUs with more memory."
