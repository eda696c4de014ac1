"""A Hugging Face causal language model, loaded for sampling and learning."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, PreTrainedModel

from verihub.core.errors import InputError
from verihub.models.kernels.activations import Activations
from verihub.models.kernels.allocator import reuse_freed_memory
from verihub.models.kernels.linear import tune_linears
from verihub.models.kernels.sharing import sharing_obstacle
from verihub.models.settings import LoraSettings, ModelSettings
from verihub.models.tokenizer import loading
from verihub.models.weights import load_weights

logger = logging.getLogger(__name__)


class Policy:
    """A model with all that a forward pass needs. With a compute type below fp32, that pass is autocast."""

    def __init__(
        self,
        model: PreTrainedModel,
        *,
        max_length: int,
        device: torch.device | None = None,
        compute_dtype: torch.dtype = torch.float32,
        lora: LoraSettings | None = None,
        share_prefix: bool = True,
    ) -> None:
        self.model = model
        self.device = device or model.device
        """Where it computes. DeepSpeed may keep the weights elsewhere."""
        self.compute_dtype = compute_dtype
        self.version = 0
        """How many training steps the weights have had."""
        self.activations: Activations | None = None
        """Where the sampler leaves its work for a learner that shares these weights, until they change."""
        model.eval()  # Dropout would make the learner disagree with the sampler.
        obstacle = sharing_obstacle(model, max_length) if share_prefix else "share_prefix is off"
        self.shares_prefix = obstacle is None
        self.warning = obstacle and f"{type(model).__name__} takes the plain, slower path: {obstacle}."
        if self.warning:
            logger.warning(self.warning)
        self.adapter: Any = add_lora(model, lora) if lora else None
        model.eval()
        tune_linears(model)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.compute_dtype, self.compute_dtype != torch.float32)

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}


def add_lora(model: PreTrainedModel, lora: LoraSettings) -> Any:
    import peft

    if lora.adapter:
        return _continued(model, lora.adapter)
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=lora.targets or "all-linear",
        fan_in_fan_out=any(isinstance(module, transformers.Conv1D) for module in model.modules()),
        task_type="CAUSAL_LM",
    )
    try:
        with _quiet_about_tying():
            return peft.get_peft_model(model, config)
    except ValueError as error:
        raise InputError(f"lora.targets: {error}") from None


def _continued(model: PreTrainedModel, folder: Path) -> Any:
    """PEFT only warns of weights that an adapter lacks, and says nothing of those that it does not use."""
    import peft

    with loading(str(folder)), _quiet_about_tying():
        config = peft.LoraConfig.from_pretrained(str(folder))
        config.inference_mode = False
        adapted = peft.get_peft_model(model, config)
        saved = peft.load_peft_weights(str(folder), device="cpu")
    own = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    shapes = ({name: each.shape for name, each in weights.items() if ".lora_" in name} for weights in (own, saved))
    if next(shapes) != next(shapes) or saved.keys() - own.keys():
        raise InputError(
            f"the adapter {folder} does not fit {model.name_or_path}, or holds more than LoRA's own weights."
        )
    if model.device.type != "meta":
        peft.set_peft_model_state_dict(adapted, saved)
    return adapted


def load_adapter(model: PreTrainedModel, folder: Path) -> Any:
    import peft

    with _quiet_about_tying():
        return peft.PeftModel.from_pretrained(model, folder, torch_device=str(model.device))


@contextmanager
def _quiet_about_tying() -> Iterator[None]:
    """PEFT warns that an adapter on tied weights merges wrongly. The export unties them first."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")
        yield


def load_model(settings: ModelSettings, dtype: torch.dtype, device_map: str | None = None) -> Any:
    with loading(settings.model):
        model, faults = load_weights(AutoModelForCausalLM, settings.model, settings.revision, dtype, device_map)
    if faults:
        raise InputError(f"cannot load '{settings.model}': {faults}. Copy or download the model again, whole.")
    return model


def check_tensors(settings: ModelSettings) -> None:
    """Refuse what `load_model` would, and hold no weights. A quantized model's format may be known only to vLLM."""
    with loading(settings.model):
        config = transformers.AutoConfig.from_pretrained(settings.model, revision=settings.revision)
    if not is_quantized(config):
        load_model(settings, torch.float32, "meta")


def is_quantized(config: Any) -> bool:
    return bool(getattr(config, "quantization_config", None))


def tied_adapted_layers(model: PreTrainedModel) -> list[Any]:
    """Those under an adapter whose weight another layer shares, as an output head may the embedding's."""
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    layers = [module.base_layer for module in model.modules() if hasattr(module, "base_layer")]
    return [layer for layer in layers if uses[id(getattr(layer, "weight", None))] > 1]


def compute_dtype_of(settings: ModelSettings) -> torch.dtype:
    return torch.bfloat16 if settings.dtype == "bfloat16" else torch.float32


def load_policy(
    settings: ModelSettings, max_length: int, seed: int = 0, *, master_weights: bool = True, to_device: bool = True
) -> Policy:
    """`settings` has its device and dtype settled. With `master_weights`, whatever is trained is kept in fp32."""
    device = torch.device("cuda:0" if settings.device == "cuda" else settings.device)
    compute_dtype = compute_dtype_of(settings)
    model = load_model(settings, torch.float32 if master_weights and not settings.lora else compute_dtype)
    if device.type == "cpu":
        reuse_freed_memory()
    elif to_device:
        model.to(device)
    torch.manual_seed(seed)  # For an adapter's first weights.
    return Policy(
        model,
        max_length=max_length,
        device=device,
        compute_dtype=compute_dtype,
        lora=settings.lora,
        share_prefix=settings.share_prefix,
    )
