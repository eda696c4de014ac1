"""A network with its optimiser: the policy, or the critic. DeepSpeed's kind overrides how its state is held."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from verihub.core.errors import VerihubError
from verihub.models.kernels.fused_layers import can_fuse
from verihub.models.policy import Policy
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.packing import FILLER, MicroBatch
from verihub.trainer.learners.scorers import Scorer
from verihub.trainer.learners.sketch import CountSketch
from verihub.trainer.learners.state_files import MOMENTS, Part, SavedPart, write_part


def saves_memory(policy: Policy, recipe: Recipe) -> bool:
    """On a CPU. DeepSpeed has to see each gradient arrive whole, so it cannot."""
    return policy.device.type == "cpu" and policy.compute_dtype == torch.float32 and recipe.learner.backend == "torch"


class ModelOptimizer:
    gathering_is_brief = False

    def __init__(self, scorer: Scorer, parameters: dict[str, nn.Parameter], recipe: Recipe) -> None:
        self.parameters, self._recipe, self._updates = parameters, recipe, 0
        self.attention = scorer.attention
        self._saves_memory = scorer.fuses_head = saves_memory(scorer.policy, recipe)
        if recipe.learner.gradient_checkpointing:
            _recompute_layers(scorer)
        else:
            scorer.fuses_blocks = self._saves_memory and can_fuse(scorer.model)
        if self._saves_memory and isinstance(embedding := scorer.model.get_input_embeddings(), nn.Embedding):
            embedding.sparse = True  # Or each micro-batch would make a gradient the size of the table.
        self._sketched: Tensor | None = None
        """The sketch of the gradient so far in this update."""
        self.scorer: Any = scorer
        self._optimizer = self._make_optimizer()

    def _make_optimizer(self) -> torch.optim.Optimizer:
        settings = self._recipe.optimizer
        parameters = list(self.parameters.values())
        return torch.optim.AdamW(parameters, betas=settings.betas, weight_decay=settings.weight_decay, fused=True)

    @torch.no_grad()
    def evaluate(self, batch: MicroBatch, **options: bool) -> Tensor:
        with self.attention():
            scores: Tensor = self.scorer(batch, **options)
        return scores

    def update(self, lr: float) -> float:
        """Returns the gradient's norm."""
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        norm = self._step()
        if not 0 <= norm < torch.inf:
            raise VerihubError("the gradient is not finite. Lower the learning rate, or set dtype=float32.")
        self._updates, self._sketched = self._updates + 1, None
        return norm

    def save(self, folder: Path | None) -> None:
        """Ranks but the first get no folder, and only help to gather."""
        parts: tuple[Part, ...] = ("weights", *MOMENTS) if self._updates else ("weights",)
        for part in parts:
            tensors = ((name, self.read_state(weight, part)) for name, weight in self.parameters.items())
            write_part(folder, part, tensors, self._updates)

    def load(self, folder: Path) -> None:
        weights = SavedPart(folder, "weights")
        self._restore(weights, "weights")
        if weights.updates:
            self._prime_optimizer()
            for part in MOMENTS:
                self._restore(SavedPart(folder, part), part)
            for state in self._optimizer.state.values():
                state["step"].fill_(weights.updates)
        self._updates = weights.updates

    def _restore(self, saved: SavedPart, part: Part) -> None:
        for name, weight in self.parameters.items():
            self._write_state(weight, part, saved[name])

    def _prime_optimizer(self) -> None:
        """An update of size 0, since an optimiser has no state to overwrite until it has taken one.

        Under DeepSpeed it also copies the restored fp32 weights into the ones that the model computes with.
        """
        with self.attention():
            self.backward(0 * self.scorer(MicroBatch([FILLER])).sum())
        self.update(lr=0.0)

    def backward(self, loss: Tensor) -> None:
        if self._saves_memory:
            self._make_gradients()  # The fused parts add to them in place.
        loss.backward()

    @contextmanager
    def sketching(self, sketcher: CountSketch, sketch: Tensor) -> Iterator[None]:
        """Add to `sketch` what the block adds to the gradient. Use it for all of an update's passes, or for none."""
        yield
        so_far = sketcher.zeros()
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                sketcher.add(so_far, name, parameter.grad)
        sketch += so_far if self._sketched is None else so_far - self._sketched
        self._sketched = so_far

    def summed_over_ranks(self, own: Tensor) -> Tensor:
        return own

    def _make_gradients(self) -> None:
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def _step(self) -> float:
        self._make_gradients()  # With no sample at all Adam still moves, exactly as if none had been skipped.
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), self._recipe.optimizer.max_grad_norm or torch.inf)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=not self._saves_memory)  # Freeing them would break up the heap.
        return norm.item()

    def gathered(self, parameters: list[nn.Parameter]) -> AbstractContextManager[Any]:
        return nullcontext()

    def read_state(self, parameter: nn.Parameter, part: Part) -> Tensor:
        return parameter if part == "weights" else self._optimizer.state[parameter][part]

    @torch.no_grad()
    def _write_state(self, parameter: nn.Parameter, part: Part, value: Tensor) -> None:
        self.read_state(parameter, part).copy_(value)


def _recompute_layers(model: nn.Module) -> None:
    """transformers checkpoints only in training mode, which would also turn dropout on."""

    def forward(original: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return original(*args, **kwargs)
        # ZeRO-3 empties a weight between its uses, which the determinism check would take for a fault.
        return checkpoint(functools.partial(original, **kwargs), *args, use_reentrant=False, determinism_check="none")

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = functools.partial(forward, layer.forward)
