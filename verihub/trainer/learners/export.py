"""Turn a checkpoint into a model that `from_pretrained` loads. No learner needs to be running."""

from pathlib import Path

import torch

from verihub.core.runfolder import RunFolder, atomic_folder
from verihub.engines.policy import add_lora, load_model
from verihub.engines.settings import ModelSettings
from verihub.engines.tokenizer import Tokenizer
from verihub.trainer.learners.state_files import SavedPart


@torch.no_grad()
def export(settings: ModelSettings, checkpoint: Path, folder: RunFolder, tokenizer: Tokenizer) -> None:
    model = load_model(settings, torch.float32)
    adapter = add_lora(model, settings.lora) if settings.lora else None
    saved = SavedPart(checkpoint, "weights")
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            weight.copy_(saved[name])
    if adapter is not None:
        with atomic_folder(folder.adapter) as partial:
            adapter.save_pretrained(partial, save_embedding_layers=False)
        model = adapter.merge_and_unload()
    with atomic_folder(folder.model) as partial:
        model.save_pretrained(partial)
        tokenizer.save(partial)
