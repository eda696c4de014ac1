"""Find, before the first step, what would leave a run without its model."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from verihub.core.errors import InputError, describe
from verihub.core.runfolder import RunFolder
from verihub.models.policy import add_lora, compute_dtype_of, is_quantized, tied_adapted_layers
from verihub.models.tokenizer import Tokenizer, skeleton
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.export.merging import merge
from verihub.trainer.export.model import write_proven
from verihub.trainer.export.prompting import check_prompts, save_prompting
from verihub.trainer.learners.state_files import Shard
from verihub.trainer.planning.hardware import this_node
from verihub.trainer.workers.plan import Plan


def check_export(plan: Plan, tokenizer: Tokenizer, folder: RunFolder | None, *, with_weights: bool) -> None:
    """Rehearse the export on the model's shapes. A quantized model is rehearsed with weights if `with_weights`."""
    recipe = plan.recipe
    model = skeleton(recipe.model, recipe.revision)
    exported = compute_dtype_of(recipe).itemsize * model.num_parameters()
    with torch.device("meta"):
        adapted = add_lora(model, recipe.lora) if recipe.lora else None
    if not plan.shares_weights and tied_adapted_layers(model):
        raise InputError(
            f"lora.targets: the embedding and the head of {recipe.model} are one weight, and an engine with weights "
            "of its own cannot adapt one without the other. Leave both out of the targets."
        )
    if exported > (memory := this_node("cpu").memory):
        raise InputError(
            f"exporting {recipe.model} needs {exported / 1e9:,.1f} GB of memory where the command runs, and that "
            f"machine has {memory / 1e9:,.1f}. Start the run from a larger one."
        )
    if folder:
        _check_room(recipe, folder, model.num_parameters(only_trainable=True), exported)
    with _rehearsal(recipe) as scratch:
        _save_all_but_weights(recipe, merge(adapted) if adapted else model, tokenizer, scratch)
    if with_weights and is_quantized(model.config):
        with _rehearsal(recipe) as scratch:
            write_proven(recipe, _move_each, RunFolder(scratch), tokenizer)


def _move_each(weights: Mapping[str, Shard]) -> None:
    """Shift each weight in place of training, since a new adapter changes nothing."""
    for weight in weights.values():
        weight.values.add_(1e-3)


def _save_all_but_weights(recipe: Recipe, model: Any, tokenizer: Tokenizer, folder: Path) -> None:
    model.config.save_pretrained(folder)
    save_prompting(recipe, tokenizer, folder)
    check_prompts(recipe, tokenizer, folder)


@contextmanager
def _rehearsal(recipe: Recipe) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="verihub-") as scratch:
        try:
            yield Path(scratch)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"'{recipe.model}' could not be exported after training ({describe(error)})") from None


def _check_room(recipe: Recipe, folder: RunFolder, trained: int, exported: int) -> None:
    """Check the free disk space for the checkpoints and the model, whose size `exported` is in bytes."""
    every, keep = recipe.checkpoint.every, recipe.checkpoint.keep
    is_open_ended = any(limit for _, limit in recipe.budget)
    saves = max(1, -(-recipe.steps // every)) if every and not is_open_ended else 1
    checkpoint = (12 if recipe.steps else 4) * trained
    most = max(min(saves, keep + 1) * checkpoint, min(saves, keep) * checkpoint + exported)
    needed = most - sum(path.stat().st_size for path in folder.checkpoints.rglob("*.safetensors"))
    disk = shutil.disk_usage(next(path for path in (folder.path, *folder.path.parents) if path.exists()))
    if disk.total and disk.free < needed:  # Some network file systems report no size.
        raise InputError(
            f"the checkpoints and the model need {needed / 1e9:,.2f} GB more in {folder.path}, and its disk has "
            f"{disk.free / 1e9:,.2f} free. Make room, choose another --out, or lower checkpoint.keep."
        )
