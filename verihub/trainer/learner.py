"""Update the policy in this process."""

import copy
import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from verihub.core.errors import VerihubError
from verihub.engines.attention import layout_attention
from verihub.engines.policy import Policy
from verihub.trainer.batch import Sample
from verihub.trainer.logprobs import padded_logprobs, shared_logprobs
from verihub.trainer.metrics import LearnStats
from verihub.trainer.objective import kl_k3, surrogate
from verihub.trainer.packing import pack_padded, pack_shared
from verihub.trainer.recipe import Recipe

_WEIGHTS, _OPTIMIZER = "weights.safetensors", "optimizer.pt"


class TorchLearner:
    def __init__(self, policy: Policy, recipe: Recipe) -> None:
        self._policy, self._recipe = policy, recipe
        self._parameters = list(policy.trainable().values())
        settings = recipe.optimizer
        self._optimizer = torch.optim.AdamW(
            self._parameters, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
        )
        needs_copy = recipe.algorithm.kl_coef and policy.adapter is None
        self._reference = copy.deepcopy(policy.model).requires_grad_(False) if needs_copy else None
        if recipe.learner.gradient_checkpointing:
            _recompute_layers(policy.model)

    def learn(self, updates: Sequence[Sequence[Sample]], lr: float) -> LearnStats:
        """One optimiser update for each list of samples."""
        stats = LearnStats()
        packed = [self.micro_batches(samples) for samples in updates]
        # The first update's own forward pass is the old policy's. Later ones need it before any weight moves.
        old = [[self.logprobs(batch) if number else None for batch in batches] for number, batches in enumerate(packed)]
        for batches, old_logprobs in zip(packed, old, strict=True):
            for batch, before in zip(batches, old_logprobs, strict=True):
                self.backward(batch, before, stats)
            stats.grad_norms.append(self._step(lr))
        self._policy.version += 1
        return stats

    def micro_batches(self, samples: Sequence[Sample]) -> list[list[Sample]]:
        pack = pack_shared if self._policy.shares_prefix else pack_padded
        return pack(samples, self._recipe.learner.micro_batch_tokens)

    @torch.no_grad()
    def logprobs(self, batch: Sequence[Sample], model: PreTrainedModel | None = None) -> Tensor:
        model = model or self._policy.model
        with self._attention(model):
            return self._forward(model, batch)

    def backward(self, batch: Sequence[Sample], old_logprobs: Tensor | None, stats: LearnStats) -> None:
        """Add one micro-batch's share to the gradient."""
        algorithm, device = self._recipe.algorithm, self._policy.device
        lengths = [len(sample.tokens) for sample in batch]
        per_sample = torch.tensor([(sample.advantage, sample.weight) for sample in batch])
        advantages, weights = per_sample.repeat_interleave(torch.tensor(lengths), dim=0).to(device).T
        reference = self._reference_logprobs(batch) if algorithm.kl_coef else None

        with self._attention(self._policy.model):
            logprobs = self._forward(self._policy.model, batch)
            old_logprobs = logprobs.detach() if old_logprobs is None else old_logprobs
            losses, clipped = surrogate(logprobs, old_logprobs, advantages, algorithm)
            if reference is not None:
                kl = kl_k3(logprobs, reference)
                losses = losses + algorithm.kl_coef * kl
                stats.kl_sum += kl.sum().item()
            loss = (losses * weights).sum()
            loss.backward()

        sampled = torch.tensor([value for sample in batch for value in sample.sampled_logprobs], device=device)
        stats.loss_sum += loss.item()
        stats.gap_sum += (old_logprobs - sampled).abs().sum().item()
        for sample, flags in zip(batch, clipped.cpu().split(lengths), strict=True):
            stats.tokens[sample.env] += len(flags)
            stats.clipped[sample.env] += int(flags.sum())

    def _forward(self, model: PreTrainedModel, batch: Sequence[Sample]) -> Tensor:
        temperature = self._recipe.rollout.temperature
        with self._policy.autocast():
            if self._policy.shares_prefix:
                return shared_logprobs(model, batch, temperature, self._recipe.learner.logit_chunk_tokens)
            return padded_logprobs(model, batch, temperature)

    def _attention(self, model: PreTrainedModel) -> AbstractContextManager[None]:
        return layout_attention(model) if self._policy.shares_prefix else nullcontext()

    def _reference_logprobs(self, batch: Sequence[Sample]) -> Tensor:
        """The reference is the model that training began with: a copy, or the base under the adapter."""
        if self._policy.adapter is None:
            return self.logprobs(batch, self._reference)
        with self._policy.adapter.disable_adapter():
            return self.logprobs(batch)

    def _step(self, lr: float) -> float:
        for parameter in self._parameters:
            if parameter.grad is None:  # Adam still moves, exactly as if no sample had been skipped.
                parameter.grad = torch.zeros_like(parameter)
        limit = self._recipe.optimizer.max_grad_norm or torch.inf
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, limit)
        if not norm.isfinite():
            raise VerihubError("the gradient is not finite. Lower optimizer.lr, or set dtype=float32.")
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm.item()

    def save(self, folder: Path) -> None:
        weights = {name: weight.detach().contiguous() for name, weight in self._policy.trainable().items()}
        safetensors.torch.save_file(weights, folder / _WEIGHTS)
        torch.save(self._optimizer.state_dict(), folder / _OPTIMIZER)

    @torch.no_grad()
    def load(self, folder: Path, step: int) -> None:
        weights = safetensors.torch.load_file(folder / _WEIGHTS)
        for name, weight in self._policy.trainable().items():
            weight.copy_(weights[name])
        self._optimizer.load_state_dict(torch.load(folder / _OPTIMIZER, map_location="cpu", weights_only=True))
        self._policy.version = step

    def export_adapter(self, folder: Path) -> None:
        assert self._policy.adapter is not None
        self._policy.adapter.save_pretrained(folder)

    def export_model(self, folder: Path) -> None:
        """An adapter is merged in, which ends its training."""
        adapter = self._policy.adapter
        (self._policy.model if adapter is None else adapter.merge_and_unload()).save_pretrained(folder)


def _recompute_layers(model: PreTrainedModel) -> None:
    """transformers checkpoints only in training mode, which would also turn dropout on."""

    def forward(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return original(*args, **kwargs)
        return checkpoint(functools.partial(original, **kwargs), *args, use_reentrant=False)

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = functools.partial(forward, layer.forward)
