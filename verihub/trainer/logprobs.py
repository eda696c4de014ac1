"""The log-probability of every reply token of a micro-batch, joined in the samples' order."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from verihub.engines.attention import hidden_states
from verihub.engines.tree import PrefixTree
from verihub.trainer.batch import Sample
from verihub.trainer.packing import inputs


def shared_logprobs(model: PreTrainedModel, samples: Sequence[Sample], temperature: float, chunk_tokens: int) -> Tensor:
    """The tuned path. Call it, and its backward pass, inside `layout_attention`."""
    tree = PrefixTree([inputs(sample) for sample in samples], model.device)
    hidden = hidden_states(model, tree.tokens, tree.positions, tree)

    # Only nodes that predict a reply token need logits, and each needs them once.
    predictors = [path[len(sample.prompt) - 1 :] for path, sample in zip(tree.paths, samples, strict=True)]
    nodes, rows = np.unique(np.concatenate(predictors), return_inverse=True)
    order = np.argsort(rows, kind="stable")
    targets = np.concatenate([sample.tokens for sample in samples])[order]
    rows = rows[order]

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(model.device)

    head, parts = model.get_output_embeddings(), []
    for number, chunk in enumerate(hidden.index_select(0, on_device(nodes)).split(chunk_tokens)):
        first = number * chunk_tokens
        low, high = np.searchsorted(rows, [first, first + chunk_tokens])
        arguments = head, chunk, on_device(rows[low:high] - first), on_device(targets[low:high]), temperature
        # The backward pass starts with the last chunk, so only that one's logits are worth keeping.
        recompute = torch.is_grad_enabled() and first + chunk_tokens < len(nodes)
        parts.append(checkpoint(_pick, *arguments, use_reentrant=False) if recompute else _pick(*arguments))
    return torch.cat(parts).index_select(0, on_device(np.argsort(order)))


def _pick(head: nn.Module, hidden: Tensor, rows: Tensor, targets: Tensor, temperature: float) -> Tensor:
    return _log_softmax_at(head(hidden), rows, targets, temperature)


def _log_softmax_at(logits: Tensor, rows: Tensor, targets: Tensor, temperature: float) -> Tensor:
    logits = logits.float() if temperature == 1 else logits.float() / temperature
    # index_select, whose backward pass adds repeated indices in a fixed order on CPU.
    return logits.log_softmax(-1).flatten().index_select(0, rows * logits.shape[-1] + targets)


def padded_logprobs(model: PreTrainedModel, samples: Sequence[Sample], temperature: float) -> Tensor:
    """The plain path, through the model's own forward pass. Padding follows the tokens, so none sees it."""
    rows = [torch.tensor(inputs(sample)) for sample in samples]
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)
    columns = torch.arange(tokens.shape[1], device=model.device)
    bounds = [(len(sample.prompt) - 1, len(row)) for sample, row in zip(samples, rows, strict=True)]
    starts, ends = torch.tensor(bounds, device=model.device).T[:, :, None]
    logits = model(input_ids=tokens, attention_mask=(columns < ends).long(), use_cache=False).logits
    targets = torch.tensor([token for sample in samples for token in sample.tokens], device=model.device)
    reply_logits = logits[(starts <= columns) & (columns < ends)]
    return _log_softmax_at(reply_logits, torch.arange(len(targets), device=model.device), targets, temperature)
