"""The sizes that decide a model's memory and arithmetic, read from its modules on the meta device."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers import Conv1D
from transformers.modeling_layers import GradientCheckpointingLayer

from verihub.models.config import context_length

_ATTENTION = re.compile("Attention|MLA")


@dataclass(frozen=True)
class Attention:
    """The widths of an attention layer, in numbers for each token."""

    queries: int
    keys_and_values: int
    cached: int
    """What vLLM caches: a latent vector under MLA, and nothing in a layer that reads another's cache."""
    key_heads: int
    """Tensor parallelism divides the cache into at most this many parts."""
    window: int | None
    suits_flash: bool
    """Flash attention takes heads of up to 256, with values as wide as their keys."""


@dataclass(frozen=True)
class Mlp:
    """The widths that a token passes through. With a gate, `up` is twice `down`."""

    up: int = 0
    down: int = 0


@dataclass(frozen=True)
class Layer:
    parameters: int
    largest_tensor: int
    linear_parameters: int
    linear_inputs: int
    """The input widths of its linear layers, summed."""
    normed: int
    """The widths of its norms, summed."""
    attention: Attention | None
    mlp: Mlp
    experts: Mlp
    """The widths of the experts that a token is routed to, summed."""
    expert_parameters: int
    recurrent_width: int
    recurrent_state: int
    """The size of the state that each sequence keeps, whatever its length."""


@dataclass(frozen=True, eq=False)
class ModelShape:
    config: Any
    parameters: int
    active_parameters: int
    """The parameters that a token is multiplied with."""
    head_parameters: int
    is_tied: bool
    largest_tensor: int
    width: int
    vocabulary: int
    attention_heads: int
    routed_experts: int
    """The number of experts that each token is routed to."""
    context_length: int | None
    has_sinks: bool
    holds_scores: bool
    """Whether the model's own attention builds the matrix of scores, as it does where no fused kernel serves it."""
    layers: tuple[Layer, ...]


def shape_of(model: Any) -> ModelShape:
    config = model.config.get_text_config()
    head = model.get_output_embeddings().weight
    routed = _first(config, "num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k") or 1
    blocks, width = _decoder_layers(model), _first(config, "hidden_size") or head.shape[1]
    layers = tuple(_layer(block, number, config, width, routed) for number, block in enumerate(blocks))
    idle = sum(weight.numel() - routed * weight[0].numel() for block in blocks for weight in _expert_weights(block))
    return ModelShape(
        config=model.config,
        parameters=model.num_parameters(),
        active_parameters=sum(layer.parameters for layer in layers) - idle + head.numel(),
        head_parameters=head.numel(),
        is_tied=head is model.get_input_embeddings().weight,
        largest_tensor=max(weight.numel() for weight in model.parameters()),
        width=width,
        vocabulary=head.shape[0],
        attention_heads=_first(config, "num_attention_heads") or 1,
        routed_experts=routed,
        context_length=context_length(config),
        has_sinks=any(name.endswith(".sinks") for name, _ in model.named_parameters()),
        holds_scores=model.config._attn_implementation == "eager",
        layers=layers,
    )


def _first(config: Any, *names: str) -> int:
    """The first of these sizes that the config has. Where it lists a size for each layer, the largest counts."""
    for name in names:
        if size := vars(config).get(config.attribute_map.get(name, name)):
            return int(max(size) if isinstance(size, list | tuple) else size)
    return 0


def _decoder_layers(model: Any) -> list[nn.Module]:
    """The text decoder's layers. In an old family, they are the members of its longest list of modules."""
    decoder = model.get_decoder()
    modules = list((model if decoder is model.get_output_embeddings() else decoder).modules())
    marked: list[nn.Module] = [module for module in modules if isinstance(module, GradientCheckpointingLayer)]
    return marked or list(max((each for each in modules if isinstance(each, nn.ModuleList)), key=len, default=()))


def _layer(block: nn.Module, number: int, config: Any, width: int, routed: int) -> Layer:
    mixer = next((each for each in block.modules() if any(isinstance(c, nn.Conv1d) for c in each.children())), None)
    attends = (each for each in block.modules() if each is not mixer and _ATTENTION.search(type(each).__name__))
    attender = next(attends, None)
    attention = None if attender is None else _attention(attender, number, config, width)
    mixing = {id(each) for part in (mixer, attender) if part for each in part.modules()}
    linears = list(_linears(block))
    in_mlp = [(inputs, outputs) for each, inputs, outputs in linears if id(each) not in mixing]
    experts = list(_expert_weights(block))
    expert_down = sum(each[0].numel() for each in experts) // width // 3
    return Layer(
        parameters=sum(weight.numel() for weight in block.parameters()),
        largest_tensor=max((weight.numel() for weight in block.parameters()), default=0),
        linear_parameters=sum(inputs * outputs for _, inputs, outputs in linears),
        linear_inputs=sum(inputs for _, inputs, _ in linears),
        normed=sum(_normed(block, attention, width)),
        attention=attention,
        mlp=Mlp(sum(out for ins, out in in_mlp if ins == width), sum(ins for ins, _ in in_mlp if ins != width)),
        experts=Mlp(2 * routed * expert_down, routed * expert_down),
        expert_parameters=sum(weight.numel() for weight in experts),
        recurrent_width=sum(outputs for _, _, outputs in _linears(mixer)) if mixer else 0,
        recurrent_state=_recurrent_state(mixer, config, width) if mixer else 0,
    )


def _linears(module: nn.Module) -> Iterator[tuple[nn.Module, int, int]]:
    for each in module.modules():
        if isinstance(each, nn.Linear):
            yield each, each.in_features, each.out_features
        elif isinstance(each, Conv1D):
            yield each, each.nx, each.nf


def _expert_weights(block: nn.Module) -> Iterator[nn.Parameter]:
    """transformers stacks a layer's experts, as [experts, rows, columns]."""
    return (weight for name, weight in block.named_parameters() if weight.ndim == 3 and "conv" not in name)


def _normed(block: nn.Module, attention: Attention | None, width: int) -> Iterator[int]:
    """The width of each norm. A norm of queries or keys has one head's weights, but is applied to every head."""
    for name, module in block.named_modules():
        if type(module).__name__.endswith("Norm"):
            own = name.rpartition(".")[2]
            if attention and own in ("q_norm", "q_layernorm"):
                yield attention.queries
            elif attention and own in ("k_norm", "k_layernorm", "v_norm"):
                yield attention.keys_and_values // 2
            else:
                yield next((weight.numel() for weight in module.parameters()), width)


def _attention(module: nn.Module, number: int, config: Any, width: int) -> Attention:
    window, heads = _window(number, config), _first(config, "num_attention_heads") or 1
    if latent := _first(config, "kv_lora_rank"):
        key = config.qk_nope_head_dim + config.qk_rope_head_dim
        cached, value = latent + config.qk_rope_head_dim, config.v_head_dim
        return Attention(heads * key, heads * (key + value), cached, 1, window, key == value)
    size = getattr(module, "head_dim", None) or max(1, width // heads)
    if isinstance(keys := getattr(module, "k_proj", None), nn.Linear):
        key_heads = max(1, keys.out_features // size)
    elif getattr(config, "multi_query", False) and not getattr(config, "new_decoder_architecture", False):
        key_heads = 1
    else:
        key_heads = _first(config, "num_key_value_heads", "num_kv_heads") or heads
    both = 2 * key_heads * size
    cached = 0 if getattr(module, "is_kv_shared_layer", False) else both
    return Attention(heads * size, both, cached, key_heads, window, size <= 256)


def _window(number: int, config: Any) -> int | None:
    kinds = getattr(config, "layer_types", None) or ()
    kind = kinds[number] if number < len(kinds) else "sliding_attention"
    names = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}
    return _first(config, names[kind]) or None if kind in names else None


def _recurrent_state(mixer: nn.Module, config: Any, width: int) -> int:
    """The convolution's last inputs, and a state for each channel that the layer puts out."""
    convolved = sum(each.weight.numel() for each in mixer.children() if isinstance(each, nn.Conv1d))
    channels = max((inputs for _, inputs, outputs in _linears(mixer) if outputs == width), default=width)
    return convolved + channels * _first(config, "linear_key_head_dim", "mamba_d_state", "ssm_state_size", "state_size")
