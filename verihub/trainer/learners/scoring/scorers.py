"""A number for every reply token of a micro-batch, joined in the samples' order: its log-probability, or its value."""

import copy
import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from verihub.core.types import Tokens
from verihub.models.kernels.attention import hidden_states, layout_attention
from verihub.models.kernels.chunked_head import ChunkedHead
from verihub.models.kernels.cpu_attention import CpuTree
from verihub.models.kernels.head import body_of, head_is_linear
from verihub.models.kernels.linear import runs_on_onednn
from verihub.models.kernels.statistics import Statistic
from verihub.models.kernels.tree import PrefixTree
from verihub.models.policy import Policy
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.packing import MicroBatch, inputs
from verihub.trainer.learners.scoring.fused_blocks import fused_hidden_states
from verihub.trainer.learners.scoring.fused_head import fused_logprobs


class Scorer(nn.Module):
    """A module, so that DeepSpeed can wrap it. Call it, and its backward pass, inside `attention`."""

    def __init__(self, model: PreTrainedModel, policy: Policy) -> None:
        super().__init__()
        self.model, self.policy = model, policy
        self.fuses_head = self.fuses_blocks = False
        """Set by a `ModelOptimizer` that has made the gradients before each backward pass."""

    def attention(self) -> AbstractContextManager[None]:
        return layout_attention(self.model) if self.policy.shares_prefix else nullcontext()

    def _hidden(self, batch: MicroBatch) -> tuple[Tensor, np.ndarray]:
        """The last layer's output, [tokens, width], and the row of it that predicts each reply token."""
        sequences = [inputs(sample) for sample in batch.samples]
        with self.policy.autocast():
            hidden, paths = self._tree(sequences) if self.policy.shares_prefix else self._padded(sequences)
        predictors = [path[sample.predictors] for path, sample in zip(paths, batch.samples, strict=True)]
        return hidden, np.concatenate(predictors)

    def _tree(self, sequences: Sequence[Tokens]) -> tuple[Tensor, list[np.ndarray]]:
        """The tuned path."""
        tree = (CpuTree if self.fuses_blocks else PrefixTree)(sequences, self.policy.device)
        if self.fuses_blocks:
            activations = self.policy.activations if self.model is self.policy.model else None
            kept = activations.find(sequences, tree.paths) if activations else None
            return fused_hidden_states(self.model, tree, kept), tree.paths
        return hidden_states(self.model, tree.tokens, tree.positions, tree), tree.paths

    def _padded(self, sequences: Sequence[Tokens]) -> tuple[Tensor, list[np.ndarray]]:
        """The plain path, through the model's own attention. Padding follows the tokens, so none sees it."""
        rows = [torch.tensor(sequence, dtype=torch.long) for sequence in sequences]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.policy.device)
        columns = torch.arange(tokens.shape[1], device=tokens.device)
        ends = self._on_device(np.array([len(row) for row in rows]))[:, None]
        hidden = body_of(self.model)(input_ids=tokens, attention_mask=(columns < ends).long(), use_cache=False)[0]
        return hidden.flatten(0, 1), list(np.arange(tokens.numel()).reshape(tokens.shape))

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.policy.device)


class ValueScorer(Scorer):
    """The critic: a copy of the policy's layers, under a head that starts at 0."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(copy.deepcopy(body_of(policy.model)), policy)
        unembedding = policy.model.get_output_embeddings().weight
        self.head = nn.Linear(unembedding.shape[1], 1, device=unembedding.device)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)

    def forward(self, batch: MicroBatch) -> Tensor:
        hidden, predictors = self._hidden(batch)
        with self.policy.autocast():
            values: Tensor = self.head(hidden).index_select(0, self._on_device(predictors))
        return values.float().squeeze(1)


class ReplyScorer(Scorer):
    def __init__(self, model: PreTrainedModel, policy: Policy, recipe: Recipe) -> None:
        super().__init__(model, policy)
        self._recipe = recipe
        self.head = ChunkedHead(model, policy, recipe.learner.logit_chunk_tokens)

    def forward(self, batch: MicroBatch, statistic: Statistic | None = None) -> Tensor:
        """A `statistic` of each token's distribution is a second column. All samples have one temperature."""
        first = batch.samples[0]
        is_sampled = first.objective not in ("supervised", "self_score")
        temperature = self._recipe.sampling_of(first.env).temperature if is_sampled else 1.0
        targets = np.concatenate([sample.tokens for sample in batch.samples], dtype=np.int64)
        hidden, predictors = self._hidden(batch)
        # Only rows that predict a reply token need logits, and each needs them once.
        needed, rows = np.unique(predictors, return_inverse=True)
        hidden = hidden.index_select(0, self._on_device(needed))
        if self.fuses_head and statistic is None and self._head_can_be_fused:
            weight = self.model.get_output_embeddings().weight
            keeps_logits = len(needed) <= self._recipe.learner.logit_chunk_tokens and torch.is_grad_enabled()
            return fused_logprobs(
                hidden / temperature, weight, self._on_device(rows), self._on_device(targets), keeps_logits
            )
        scores: Tensor = self.head(hidden, rows=rows, targets=targets, temperature=temperature, statistic=statistic)
        return scores

    @functools.cached_property
    def _head_can_be_fused(self) -> bool:
        layer = self.model.get_output_embeddings()
        return runs_on_onednn(layer) and layer.bias is None and head_is_linear(self.model)
