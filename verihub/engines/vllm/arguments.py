"""What vLLM is started with. Importing this loads no vLLM."""

import functools
from typing import Any

import torch
from transformers import AutoConfig

from verihub.engines.settings import MOST_FOR_VLLM, RESERVE, EngineSettings
from verihub.models.config import context_length
from verihub.models.policy import is_quantized
from verihub.models.settings import ModelSettings


def engine_arguments(
    model: ModelSettings, settings: EngineSettings, max_length: int, *, for_learner: bool = False
) -> dict[str, Any]:
    """The arguments for vLLM's `EngineArgs`. The device and dtype of `model` must not be `auto`."""
    arguments: dict[str, Any] = {
        "model": model.model,
        "revision": model.revision,
        "dtype": model.dtype,
        "max_model_len": max_length,
        "max_num_seqs": settings.max_rows,
        "tensor_parallel_size": settings.tensor_parallel,
        "distributed_executor_backend": "mp" if settings.tensor_parallel > 1 else "uni",
        "logprobs_mode": "processed_logprobs",  # After temperature, as the learner computes them.
        "generation_config": "vllm",  # Or the model's own top-k and repetition penalty would apply.
        "enable_prefix_caching": True,
        "scheduling_policy": "priority",
        "worker_extension_cls": "verihub.engines.vllm.worker.WeightReceiver",
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
    }
    whole = AutoConfig.from_pretrained(model.model, revision=model.revision)
    config = whole.get_text_config()
    is_yarn = (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "yarn"
    if is_yarn and max_length > config.max_position_embeddings:
        # vLLM takes this as scaled already, but Qwen's advice is to add YaRN and leave it as it was.
        arguments["hf_overrides"] = {"max_position_embeddings": context_length(config)}
    if model.device == "cpu":
        arguments |= {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 30}
        # On CPU, vLLM fails on a seeded request whose prompt it splits over two steps.
        arguments |= {
            "enable_chunked_prefill": False,
            "max_num_batched_tokens": max(max_length, settings.max_rows, 4096),
        }
    else:
        share = settings.gpu_memory or _free_share()
        arguments |= {"gpu_memory_utilization": share, "enable_sleep_mode": bool(settings.colocate)}
    if not for_learner:
        return arguments | settings.options
    # With random weights at first, its first replies show whether a sync works. A learner sends no vision tower.
    arguments |= {"load_format": "dummy", "language_model_only": True} | settings.options
    if is_quantized(whole):
        arguments["hf_overrides"] = functools.partial(_unquantised, arguments.get("hf_overrides") or {})
    return arguments


def _unquantised(overrides: dict[str, Any], config: Any) -> Any:
    """Drop the quantisation from a config, since a learner sends weights that it unpacked as it loaded them."""
    config.update(overrides)
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
    return config


def _free_share() -> float:
    """The GPU share for an engine with no learner. vLLM needs its whole share free, and a judge may hold some."""
    free, total = torch.cuda.mem_get_info()
    return max(0.01, min(MOST_FOR_VLLM, round(free / total - RESERVE, 2)))
