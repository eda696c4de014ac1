"""A Hugging Face causal language model, loaded for sampling and learning."""

import logging
from contextlib import AbstractContextManager
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, PreTrainedModel

from verihub.core.errors import InputError, describe
from verihub.engines.allocator import reuse_freed_memory
from verihub.engines.linear import tune_linears
from verihub.engines.settings import LoraSettings, ModelSettings
from verihub.engines.sharing import sharing_obstacle
from verihub.engines.tokenizer import loading

logger = logging.getLogger(__name__)


class Policy:
    """Trainable weights are always fp32. With a lower compute type, the forward pass is autocast."""

    def __init__(
        self,
        model: PreTrainedModel,
        *,
        max_length: int,
        compute_dtype: torch.dtype = torch.float32,
        lora: LoraSettings | None = None,
        share_prefix: bool = True,
    ) -> None:
        self.model = model
        self.compute_dtype = compute_dtype
        self.version = 0
        """How many training steps the weights have had."""
        model.eval()  # Dropout would make the learner disagree with the sampler.
        obstacle = sharing_obstacle(model, max_length) if share_prefix else "share_prefix is off"
        self.shares_prefix = obstacle is None
        if obstacle:
            logger.warning("%s takes the plain, slower path: %s.", type(model).__name__, obstacle)
        self.adapter = _add_lora(model, lora) if lora else None
        model.eval()
        tune_linears(model)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.compute_dtype, self.compute_dtype != torch.float32)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}


def _add_lora(model: PreTrainedModel, lora: LoraSettings) -> Any:
    import peft

    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=lora.targets or "all-linear",
        fan_in_fan_out=any(isinstance(module, transformers.Conv1D) for module in model.modules()),
        task_type="CAUSAL_LM",
    )
    try:
        return peft.get_peft_model(model, config)
    except ValueError as error:
        raise InputError(f"lora.targets: {error}") from None


def pick_device(name: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}, but torch finds {torch.cuda.device_count()} GPUs. Set device=cpu.")
    return device


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if fast else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]


def load_policy(settings: ModelSettings, max_length: int, seed: int) -> Policy:
    device = pick_device(settings.device)
    compute_dtype = pick_dtype(settings.dtype, device)
    with loading(settings.model):
        model: Any = AutoModelForCausalLM.from_pretrained(
            settings.model,
            revision=settings.revision,
            dtype=compute_dtype if settings.lora else torch.float32,
        )
    try:
        model.to(device)
    except torch.OutOfMemoryError as error:
        raise InputError(f"{settings.model} does not fit on {device}: {describe(error)}") from None
    if device.type == "cpu":
        reuse_freed_memory()
    torch.manual_seed(seed)  # For an adapter's first weights.
    return Policy(
        model,
        max_length=max_length,
        compute_dtype=compute_dtype,
        lora=settings.lora,
        share_prefix=settings.share_prefix,
    )
