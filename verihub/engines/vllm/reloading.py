"""One reload of a vLLM model, a bucket at a time, which ends by naming each weight that did not arrive whole.

vLLM reloads a layer by putting stand-ins with no memory in place of its weights. It counts the elements that their
loaders are given, and once it has them all it repacks them into the memory that its kernels read.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from vllm.model_executor.layers.attention import is_deferred_attention_layer
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead, VocabParallelEmbedding
from vllm.model_executor.model_loader.reload import layerwise
from vllm.model_executor.model_loader.reload.meta import SKIP_LOAD_TENSORS, materialize_layer
from vllm.model_executor.model_loader.reload.utils import get_tensor_load_numel

# At every reload it warns of each layer that has only buffers. `Reload.finish` names what is really missing.
logging.getLogger(layerwise.__name__).addFilter(lambda record: "Failed to load weights" not in str(record.msg))


class _OpenLayer(NamedTuple):
    """A layer that has not yet received all its elements."""

    path: str
    layer: nn.Module
    info: Any
    weights: dict[str, nn.Parameter]

    @property
    def given(self) -> set[str]:
        return {name for name, _ in self.info.loaded_weights}

    @property
    def expected(self) -> int:
        if isinstance(self.layer, VocabParallelEmbedding):  # Its rows are padded.
            rows: int = self.layer.shard_indices.num_org_elements
            return sum(rows * weight.shape[1:].numel() for weight in self.weights.values())
        return sum(map(get_tensor_load_numel, self.weights.values()))


class _Copies(TorchDispatchMode):
    """Notes what is copied over the whole of each of these storages."""

    def __init__(self, watched: set[torch.UntypedStorage]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._watched = watched
        self.sources: dict[torch.UntypedStorage, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        storage = args[0].untyped_storage() if func is torch.ops.aten.copy_.default else None
        if storage in self._watched and args[0].nbytes == storage.nbytes():
            self.sources[storage] = args[1]
        return func(*args, **(kwargs or {}))


class Reload:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._loaded: set[str] = set()
        layerwise.initialize_layerwise_reload(model)

    @torch.no_grad()
    def load(self, bucket: Mapping[str, Tensor]) -> None:
        awaited = {weight.untyped_storage() for each in self._open() for weight in each.weights.values()}
        with _Copies(awaited) as copies:
            self._loaded.update(self._model.load_weights(iter(bucket.items())) or ())
        for each in self._open():
            storages = {name: each.weights[name].untyped_storage() for name in each.weights.keys() - each.given}
            _keep(each, {name: copies.sources[own] for name, own in storages.items() if own in copies.sources})

    def finish(self, model_config: Any, device: torch.device) -> list[str]:
        """Returns the weights that did not arrive whole. vLLM would keep their old values, or fill them with any."""
        short = {
            f"{each.path}.{name}"
            for each in self._open()
            if each.info.load_numel < each.expected
            for name in each.weights.keys() - each.given or each.weights
        }
        layerwise.finalize_layerwise_reload(self._model, model_config)
        for layer in self._model.modules() if device.type == "cpu" else ():
            _repack_for_cpu(layer)
        owners: dict[int, list[str]] = {}
        for path, layer in self._model.named_modules():
            for name, weight in layer.named_parameters(recurse=False):
                owners.setdefault(id(weight), []).append(f"{path}.{name}")
                if name in SKIP_LOAD_TENSORS and f"{path}.{name}" not in self._loaded:  # vLLM counts none of these.
                    short.add(f"{path}.{name}")
        # A weight that two layers share, as a tied head does the embedding's, is sent to one of them.
        return sorted(short.difference(*(names for names in owners.values() if not short.issuperset(names))))

    def _open(self) -> Iterator[_OpenLayer]:
        for path, layer in self._model.named_modules():
            # Attention's own are the scales of a quantised cache, which have defaults.
            if (info := layerwise.get_layerwise_info(layer)).can_load() and not is_deferred_attention_layer(layer):
                own = layer.named_parameters(recurse=False)
                if weights := {name: weight for name, weight in own if name not in SKIP_LOAD_TENSORS}:
                    yield _OpenLayer(path, layer, info, weights)


def _keep(each: _OpenLayer, written: Mapping[str, Tensor]) -> None:
    """Some models, such as gpt-oss, copy straight into a weight and past its loader. A stand-in would lose that."""
    if written:
        materialize_layer(each.layer, each.info)
        for name, source in written.items():
            each.layer.get_parameter(name).copy_(source)
            each.info.load_numel += source.numel()
        if each.info.load_numel >= each.info.load_numel_total:
            layerwise._layerwise_process(each.layer, each.info)


def _repack_for_cpu(layer: Any) -> None:
    """A reload misses the packed copy of a tied head's weight, and leaves experts unpacked."""
    if isinstance(layer, ParallelLMHead):
        layer.quant_method.process_weights_after_loading(layer)
    elif isinstance(layer, RoutedExperts) and (kernel := layer.quant_method.moe_kernel):
        kernel.fused_experts.process_weights_after_loading(layer)
