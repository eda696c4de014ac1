"""Turn a checkpoint into a model that `from_pretrained` loads, and prove that it is the policy that was trained.

No learner needs to be running, and only one copy of the model is in memory at a time, in the type that it is saved in.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from verihub.core.errors import InputError, VerihubError, describe
from verihub.core.runfolder import RunFolder, atomic_folder
from verihub.models.policy import add_lora, compute_dtype_of, load_adapter, load_model
from verihub.models.settings import ModelSettings
from verihub.models.tokenizer import Tokenizer, loading, model_identity
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.export.merging import merge
from verihub.trainer.export.prompting import save_prompting
from verihub.trainer.export.proof import LogitProbe, require_same
from verihub.trainer.learners.state_files import DamagedShards, SavedPart, Shard
from verihub.trainer.state.checkpoints import Checkpoint

Restore = Callable[[Mapping[str, Shard]], None]
"""Gives the trainable weights their trained values, in place."""


def export(recipe: Recipe, checkpoint: Path, folder: RunFolder, tokenizer: Tokenizer) -> None:
    """Write a checkpoint's model and any adapter to `folder`. The recipe's dtype must not be `auto`."""
    Checkpoint(checkpoint).verify_weights()
    if not Path(recipe.model).is_dir():
        recipe = recipe.model_copy(update={"revision": tokenizer.revision})  # The branch may have moved since.
    elif model_identity(recipe.model, None) != tokenizer.revision:
        raise InputError(
            f"the files of {recipe.model} have changed since the run began, and {checkpoint} belongs with the old "
            "ones. Put those back, and resume."
        )

    def restore(weights: Mapping[str, Shard]) -> None:
        SavedPart(checkpoint, "weights", {name: each.shape for name, each in weights.items()}).read_into(weights)

    try:
        write_proven(recipe, restore, folder, tokenizer)
    except DamagedShards:
        raise
    except Exception as error:  # Each library that writes has errors of its own.
        cause = str(error) if isinstance(error, VerihubError) else describe(error)
        raise VerihubError(f"could not export {checkpoint}, which is unharmed: {cause}") from error


@torch.no_grad()
def write_proven(recipe: Recipe, restore: Restore, folder: RunFolder, tokenizer: Tokenizer) -> None:
    """Write the model and any adapter. Neither folder appears unless both give the policy's logits when loaded."""
    probe, dtype = LogitProbe(tokenizer.vocabulary), compute_dtype_of(recipe)

    def prove(what: str, model: Any, expected: Tensor) -> None:
        found = probe.logits(model)
        _release(model)
        require_same(what, found, expected)

    with ExitStack() as stack:
        merged = stack.enter_context(atomic_folder(folder.model))
        adapter = stack.enter_context(atomic_folder(folder.adapter)) if recipe.lora else None
        of_policy, of_merged = _write_weights(recipe, restore, probe, merged, adapter)
        for each in filter(None, (merged, adapter)):
            save_prompting(recipe, tokenizer, each)
        saved = recipe.model_copy(update={"model": str(merged), "revision": None})
        prove("saved model", load_model(saved, dtype), of_merged)
        if adapter:
            prove("saved adapter", load_adapter(load_model(recipe, dtype), adapter), of_policy)


def _write_weights(
    recipe: Recipe, restore: Restore, probe: LogitProbe, merged: Path, adapter: Path | None
) -> tuple[Tensor, Tensor]:
    """Returns the logits of the policy as the learner held it, and with any adapter merged in."""
    model = load_model(recipe, compute_dtype_of(recipe))
    adapted = add_lora(model, recipe.lora) if recipe.lora else None
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in trained.values():
        weight.data = weight.data.contiguous()
    restore({name: Shard.whole(weight) for name, weight in trained.items()})
    of_policy = of_merged = probe.logits(model)
    if adapted is not None:
        adapted.peft_config["default"].revision = recipe.revision
        adapted.save_pretrained(adapter, save_embedding_layers=False)
        allowance = probe.rounding_allowance(model, of_policy) if recipe.dtype == "bfloat16" else 0.0
        of_merged = probe.logits(model := merge(adapted))
        require_same("merged model", of_merged, of_policy, allowance)
    model.generation_config = GenerationConfig()  # The real one is saved with the template.
    model.save_pretrained(merged)
    _release(model)
    return of_policy, of_merged


@torch.no_grad()
def save_merged(base: ModelSettings, adapter: Path, folder: Path, tokenizer: Tokenizer) -> None:
    """Save an adapter merged into its base, as one model that an engine can load."""
    model = load_model(base, compute_dtype_of(base))
    with loading(str(adapter)):
        model = merge(load_adapter(model, adapter))
    model.generation_config = GenerationConfig(eos_token_id=sorted(tokenizer.end_tokens) or None)
    model.save_pretrained(folder)
    tokenizer.save(folder, tokenizer.chat_templates)
    _release(model)


def _release(model: Any) -> None:
    """Free a model's weights now, and not when the garbage collector finds the cycles in it."""
    model.to("meta")
