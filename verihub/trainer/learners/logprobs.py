"""The log-probability of every reply token of a micro-batch, joined in the samples' order."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from verihub.engines.attention import hidden_states
from verihub.engines.policy import Policy
from verihub.engines.tree import PrefixTree
from verihub.trainer.learners.packing import MicroBatch, inputs


class ReplyScorer(nn.Module):
    """A module, so that DeepSpeed can wrap it. Call it, and its backward pass, inside `layout_attention`."""

    def __init__(self, model: PreTrainedModel, policy: Policy, temperature: float) -> None:
        super().__init__()
        self.model = model
        self._policy, self._temperature = policy, temperature

    def forward(self, batch: MicroBatch) -> Tensor:
        with self._policy.autocast():
            return self._shared(batch) if self._policy.shares_prefix else self._padded(batch)

    def _shared(self, batch: MicroBatch) -> Tensor:
        """The tuned path."""
        tree = PrefixTree([inputs(sample) for sample in batch.samples], self._policy.device)
        hidden = hidden_states(self.model, tree.tokens, tree.positions, tree)

        # Only nodes that predict a reply token need logits, and each needs them once.
        predictors = [path[len(sample.prompt) - 1 :] for path, sample in zip(tree.paths, batch.samples, strict=True)]
        nodes, rows = np.unique(np.concatenate(predictors), return_inverse=True)
        order = np.argsort(rows, kind="stable")
        rows, targets = rows[order], np.concatenate([sample.tokens for sample in batch.samples])[order]
        nodes = np.resize(nodes, max(len(nodes), batch.logit_chunks))  # No chunk may be empty.

        parts, first = [], 0
        for chunk in hidden.index_select(0, self._on_device(nodes)).tensor_split(batch.logit_chunks):
            low, high = np.searchsorted(rows, [first, first + len(chunk)])
            arguments = chunk, self._on_device(rows[low:high] - first), self._on_device(targets[low:high])
            first += len(chunk)
            # The backward pass starts with the last chunk, so only that one's logits are worth keeping.
            if torch.is_grad_enabled() and first < len(nodes):
                parts.append(checkpoint(self._head, *arguments, use_reentrant=False, determinism_check="none"))
            else:
                parts.append(self._head(*arguments))
        return torch.cat(parts).index_select(0, self._on_device(np.argsort(order)))

    def _padded(self, batch: MicroBatch) -> Tensor:
        """The plain path, through the model's own forward pass. Padding follows the tokens, so none sees it."""
        rows = [torch.tensor(inputs(sample)) for sample in batch.samples]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self._policy.device)
        columns = torch.arange(tokens.shape[1], device=tokens.device)
        bounds = [(len(sample.prompt) - 1, len(row)) for sample, row in zip(batch.samples, rows, strict=True)]
        starts, ends = self._on_device(np.array(bounds)).T[:, :, None]
        logits = self.model(input_ids=tokens, attention_mask=(columns < ends).long(), use_cache=False).logits
        targets = self._on_device(np.concatenate([sample.tokens for sample in batch.samples]))
        reply_logits = logits[(starts <= columns) & (columns < ends)]
        return self._pick(reply_logits, torch.arange(len(targets), device=tokens.device), targets)

    def _head(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        return self._pick(self.model.get_output_embeddings()(hidden), rows, targets)

    def _pick(self, logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        logits = logits.float() if self._temperature == 1 else logits.float() / self._temperature
        # index_select, whose backward pass adds repeated indices in a fixed order on CPU.
        return logits.log_softmax(-1).flatten().index_select(0, rows * logits.shape[-1] + targets)

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._policy.device)
