"""A number for every reply token of a micro-batch, joined in the samples' order: its log-probability, or its value."""

import copy
from contextlib import AbstractContextManager, nullcontext
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from verihub.models.kernels.attention import hidden_states, layout_attention
from verihub.models.kernels.linear import runs_on_onednn
from verihub.models.kernels.tree import PrefixTree
from verihub.models.policy import Policy
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.fused_blocks import fused_hidden_states
from verihub.trainer.learners.fused_head import fused_logprobs
from verihub.trainer.learners.packing import MicroBatch, inputs


class Scorer(nn.Module):
    """A module, so that DeepSpeed can wrap it. Call it, and its backward pass, inside `attention`."""

    def __init__(self, model: PreTrainedModel, policy: Policy) -> None:
        super().__init__()
        self.model, self.policy = model, policy
        self.fuses_head = self.fuses_blocks = False
        """Set by a `ModelOptimizer` that has made the gradients before each backward pass."""

    def attention(self) -> AbstractContextManager[None]:
        return layout_attention(self.model) if self.policy.shares_prefix else nullcontext()

    def _tree(self, batch: MicroBatch) -> tuple[Tensor, np.ndarray]:
        """The tuned path: each node's hidden state, and the node that predicts each reply token."""
        tree = PrefixTree([inputs(sample) for sample in batch.samples], self.policy.device)
        predictors = [path[sample.predictors] for path, sample in zip(tree.paths, batch.samples, strict=True)]
        if self.fuses_blocks:
            return fused_hidden_states(self.model, tree), np.concatenate(predictors)
        return hidden_states(self.model, tree.tokens, tree.positions, tree), np.concatenate(predictors)

    def _padded(self, batch: MicroBatch, output: str) -> Tensor:
        """The plain path, through the model's own forward pass. Padding follows the tokens, so none sees it."""
        rows = [torch.tensor(inputs(sample)) for sample in batch.samples]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.policy.device)
        columns = torch.arange(tokens.shape[1], device=tokens.device)
        ends = self._on_device(np.array([len(row) for row in rows]))[:, None]
        result: Tensor = self.model(input_ids=tokens, attention_mask=(columns < ends).long(), use_cache=False)[output]
        places = [row * len(columns) + np.array(sample.predictors) for row, sample in enumerate(batch.samples)]
        return result.flatten(0, 1).index_select(0, self._on_device(np.concatenate(places)))

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.policy.device)


class ValueScorer(Scorer):
    """The critic: a copy of the policy's layers, under a head that starts at 0."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(cast(PreTrainedModel, copy.deepcopy(policy.model.base_model)), policy)
        unembedding = policy.model.get_output_embeddings().weight
        self.head = nn.Linear(unembedding.shape[1], 1, device=unembedding.device)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, batch: MicroBatch) -> Tensor:
        with self.policy.autocast():
            if self.policy.shares_prefix:
                hidden, predictors = self._tree(batch)
                values: Tensor = self.head(hidden).index_select(0, self._on_device(predictors))
            else:
                values = self.head(self._padded(batch, "last_hidden_state"))
        return values.float().squeeze(1)


class ReplyScorer(Scorer):
    def __init__(self, model: PreTrainedModel, policy: Policy, recipe: Recipe) -> None:
        super().__init__(model, policy)
        self._recipe = recipe

    def forward(self, batch: MicroBatch, entropy: bool = False) -> Tensor:
        """With `entropy`, that of each token's distribution is a second column. All samples have one temperature."""
        temperature = self._recipe.sampling_of(batch.samples[0].env).temperature
        targets = np.concatenate([sample.tokens for sample in batch.samples])
        with self.policy.autocast():
            if self.policy.shares_prefix:
                return self._shared(batch, targets, temperature, entropy)
            rows = self._on_device(np.arange(len(targets)))
            return self._pick(self._padded(batch, "logits"), rows, self._on_device(targets), temperature, entropy)

    def _shared(self, batch: MicroBatch, targets: np.ndarray, temperature: float, entropy: bool) -> Tensor:
        hidden, predictors = self._tree(batch)
        # Only nodes that predict a reply token need logits, and each needs them once.
        nodes, rows = np.unique(predictors, return_inverse=True)
        head = self.model.get_output_embeddings()
        if self.fuses_head and runs_on_onednn(head) and head.bias is None and not entropy:
            predicting = hidden.index_select(0, self._on_device(nodes)) / temperature
            keeps_logits = batch.logit_chunks == 1 and torch.is_grad_enabled()
            return fused_logprobs(
                predicting, head.weight, self._on_device(rows), self._on_device(targets), keeps_logits
            )
        order = np.argsort(rows, kind="stable")
        rows, targets = rows[order], targets[order]
        nodes = np.resize(nodes, max(len(nodes), batch.logit_chunks))  # No chunk may be empty.

        parts, first = [], 0
        for chunk in hidden.index_select(0, self._on_device(nodes)).tensor_split(batch.logit_chunks):
            low, high = np.searchsorted(rows, [first, first + len(chunk)])
            picked = self._on_device(rows[low:high] - first), self._on_device(targets[low:high])
            arguments = chunk, *picked, temperature, entropy
            first += len(chunk)
            # The backward pass starts with the last chunk, so only that one's logits are worth keeping.
            if torch.is_grad_enabled() and first < len(nodes):
                parts.append(checkpoint(self._head, *arguments, use_reentrant=False, determinism_check="none"))
            else:
                parts.append(self._head(*arguments))
        return torch.cat(parts).index_select(0, self._on_device(np.argsort(order)))

    def _head(self, hidden: Tensor, rows: Tensor, targets: Tensor, temperature: float, entropy: bool) -> Tensor:
        return self._pick(self.model.get_output_embeddings()(hidden), rows, targets, temperature, entropy)

    def _pick(self, logits: Tensor, rows: Tensor, targets: Tensor, temperature: float, entropy: bool) -> Tensor:
        logprobs = (logits.float() if temperature == 1 else logits.float() / temperature).log_softmax(-1)
        # index_select, whose backward pass adds repeated indices in a fixed order on CPU.
        picked = logprobs.flatten().index_select(0, rows * logits.shape[-1] + targets)
        if not entropy:
            return picked
        return torch.stack([picked, -(logprobs.exp() * logprobs).sum(-1).index_select(0, rows)], dim=1)
