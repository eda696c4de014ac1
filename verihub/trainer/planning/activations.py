"""What one micro-batch holds, at the peak of its forward and backward pass. All sizes are in bytes."""

from typing import TYPE_CHECKING

from verihub.trainer.planning.workload import Workload

if TYPE_CHECKING:
    from verihub.models.shape import Attention, Layer, Mlp

_FP32 = 4
_RECURRENT_COPIES = 7
"""transformers' own recurrent layers keep about this many fp32 tensors as wide as their projections."""


def logits(work: Workload) -> float:
    """A chunk's log-probabilities in fp32, and the two gradients that lead back from them. An entropy adds three."""
    rows = min(work.recipe.learner.logit_chunk_tokens, work.micro_batch)
    has_entropy = any(each.entropy_coef or each.entropy_anchor for each in work.recipe.algorithms)
    return rows * work.shape.vocabulary * _FP32 * (6 if has_entropy else 3)


def activations(work: Workload) -> float:
    """The peak memory apart from the logits, including autocast's copies of weights and gradients in transit."""
    shape, tokens = work.shape, work.micro_batch
    is_cast = work.weight_itemsize != work.itemsize
    saved = [tokens * _saved_by_a_token(work, layer) + _merged_experts(work) for layer in shape.layers]
    casts = [is_cast * layer.linear_parameters * work.itemsize for layer in shape.layers]
    in_backward = [_in_backward(work, layer) for layer in shape.layers]
    kept: float = tokens * shape.width * 3 * _FP32  # The last norm's input and output, and their gradient.
    if work.recipe.learner.gradient_checkpointing:
        kept += len(shape.layers) * tokens * shape.width * work.weight_itemsize
        in_forward = sum(casts) + max(in_backward, default=0)  # Autocast keeps its copies until the pass ends.
        in_layer = max(map(sum, zip(saved, casts, in_backward, strict=True)), default=0)
    else:
        kept += sum(saved) + sum(casts)
        in_forward = in_layer = max(in_backward, default=0)

    head = 0 if work.adapter else shape.head_parameters
    in_head = head * (_FP32 + is_cast * work.itemsize) + max(logits(work), head * work.itemsize)
    # A tied head's gradient waits for the embedding's, and then their sum is a third tensor.
    waiting = shape.is_tied * head * work.weight_itemsize
    in_embedding = head * work.weight_itemsize + 2 * waiting
    return max(kept + max(in_forward, in_head, in_layer + waiting), in_embedding) - logits(work)


def scoring(work: Workload) -> float:
    """The peak memory of a forward pass with no gradient."""
    is_cast = work.weight_itemsize != work.itemsize
    casts = is_cast * work.itemsize * sum(layer.linear_parameters for layer in work.shape.layers)
    return casts + max((_in_backward(work, layer) for layer in work.shape.layers), default=0) + logits(work)


def _saved_by_a_token(work: Workload, layer: "Layer") -> float:
    """What a layer's forward pass keeps for its backward pass."""
    size, width, adapter = work.itemsize, work.shape.width, work.adapter
    # A norm keeps its input in fp32, and if its weight is trained, the normalised values too.
    norms = layer.normed * (_FP32 + (0 if adapter else work.weight_itemsize))
    inputs = adapter.linear_inputs / len(work.shape.layers) if adapter else layer.linear_inputs
    if layer.attention and not (work.recipe.learner.backend == "torch" and size < _FP32):
        # With no cast on the way, linear layers share their input with their neighbours and with attention.
        inputs = max(0, inputs - 3 * width - layer.attention.queries)
    experts = 0
    if layer.expert_parameters:  # Autocast leaves their grouped product in the weights' type.
        routed = 2 * work.shape.routed_experts * width + _inner(layer.experts) + layer.experts.down
        experts = routed * work.weight_itemsize
    attention = _attention(work, layer.attention) if layer.attention else 0
    recurrent = layer.recurrent_width * _RECURRENT_COPIES * _FP32
    return norms + (inputs + _inner(layer.mlp)) * size + attention + experts + recurrent


def _inner(mlp: "Mlp") -> int:
    """The width that an MLP keeps: its up projections and, if it has a gate, the gate's activation."""
    return mlp.up + max(0, mlp.up - mlp.down)


def _attention(work: Workload, attention: "Attention") -> float:
    shape, queries = work.shape, attention.queries
    keys: float
    if shape.holds_scores:
        # The softmax is in fp32 and is then cast, except in the families with attention sinks.
        a_score = work.itemsize + (0 if shape.has_sinks else _FP32)
        return 4 * queries * work.itemsize + shape.attention_heads * work.sequence * a_score
    if not work.shares_prefix:
        keys = 2 * queries + work.sequence  # The plain path repeats the keys for each head, and keeps its mask.
    elif work.itemsize == _FP32 or not attention.suits_flash:
        # Each block of tokens has a copy of its ancestors' keys. Blocks grow by half, up to a limit.
        keys = 2 * queries * (3 + min(work.sequence, attention.window or work.sequence) / 4096)
    else:  # Each reply has a copy of its prompt's keys.
        replies = min(work.largest_group, max(1, (work.micro_batch - work.prompt) // work.reply))
        keys = attention.keys_and_values * replies * work.sequence / (work.prompt + replies * work.reply)
    return (2 * queries + keys) * work.itemsize


def _merged_experts(work: Workload) -> float:
    """PEFT adds an adapter to stacked experts by building their whole weights anew."""
    return work.adapter.expert_parameters * work.itemsize / len(work.shape.layers) if work.adapter else 0


def _in_backward(work: Workload, layer: "Layer") -> float:
    """The gradients that pass through one layer at once: of its widest values, and of its largest weights."""
    shape = work.shape
    experts = (layer.experts.up + 2 * shape.routed_experts * shape.width) * bool(layer.expert_parameters)
    scores = 2 * shape.attention_heads * work.sequence * bool(shape.holds_scores and layer.attention)
    widest = max(layer.mlp.up * work.itemsize, max(experts, scores) * work.weight_itemsize, 3 * shape.width * _FP32)
    has_gradient = not work.adapter or _merged_experts(work) > 0
    return work.micro_batch * widest + has_gradient * layer.largest_tensor * work.weight_itemsize
