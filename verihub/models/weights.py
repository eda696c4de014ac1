"""Load a model's weights, for a policy and for a judge alike, and list those that an engine needs."""

from collections.abc import Iterator
from typing import Any

import torch


def load_weights(
    kind: Any,
    name: str,
    revision: str | None,
    dtype: torch.dtype,
    device_map: str | None = None,
    may_lack: tuple[str, ...] = (),
) -> tuple[Any, str]:
    """The model, and what is wrong with its tensors, if anything.

    transformers fills a tensor that the files lack with random numbers, and only logs that.
    """
    model, report = kind.from_pretrained(
        name,
        revision=revision,
        dtype=dtype,
        device_map=device_map,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # So that the report names them.
    )
    if not getattr(model, "is_quantized", False):
        # Weights that were unpacked on loading, as gpt-oss's are, must not be named as packed ones on the way out.
        conversions = getattr(model, "_weight_conversions", None) or []
        conversions[:] = [each for each in conversions if not _unpacks(each)]
    faults = [f"{key} is missing" for key in sorted(report["missing_keys"]) if not key.startswith(may_lack)] + [
        f"{key} has the shape {list(found)} where config.json needs {list(needed)}"
        for key, found, needed in sorted(report["mismatched_keys"])
    ]
    return model, ", ".join(faults[:3]) + (f", and {len(faults) - 3} more" if len(faults) > 3 else "")


def _unpacks(conversion: Any) -> bool:
    return any(hasattr(operation, "hf_quantizer") for operation in getattr(conversion, "operations", ()))


def text_weights(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The parameters and stored buffers that text passes through, each once, under the plain model's names.

    An adapter's own are left out, and so are those of a vision or audio tower.
    """
    has_towers = model.config.get_text_config() is not model.config
    parts = (model.get_decoder(), model.get_output_embeddings()) if has_towers else (model,)
    wanted = {id(weight) for part in parts for weight in part.state_dict(keep_vars=True).values()}
    for name, weight in model.state_dict(keep_vars=True).items():
        if id(weight) in wanted and ".lora_" not in name:
            wanted.remove(id(weight))
            yield name.replace(".base_layer", ""), weight
