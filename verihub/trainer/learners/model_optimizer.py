"""A network with its optimiser: the policy, or the critic. DeepSpeed's kind overrides how its state is held."""

import functools
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from verihub.core.errors import VerihubError
from verihub.models.kernels.fused_layers import can_fuse
from verihub.models.kernels.statistics import Statistic
from verihub.models.policy import Policy
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.packing import FILLER, MicroBatch
from verihub.trainer.learners.scoring.scorers import Scorer
from verihub.trainer.learners.sketch import CountSketch
from verihub.trainer.learners.state_files import MOMENTS, Part, SavedPart, Shard


def saves_memory(policy: Policy, recipe: Recipe) -> bool:
    """Whether gradients are added in place, as on a CPU. DeepSpeed has to see each arrive whole, so it cannot."""
    return policy.device.type == "cpu" and policy.compute_dtype == torch.float32 and recipe.learner.backend == "torch"


class ModelOptimizer:
    gathering_is_brief = False

    def __init__(self, scorer: Scorer, parameters: dict[str, nn.Parameter], recipe: Recipe) -> None:
        self.parameters, self._recipe, self.updates = parameters, recipe, 0
        self.may_change = threading.Event()
        """Clear while a checkpoint is being written from the weights and the optimiser's state themselves."""
        self.may_change.set()
        for parameter in parameters.values():  # A shard is a range of its memory.
            parameter.data = parameter.data.contiguous()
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
    def evaluate(self, batch: MicroBatch, **options: Statistic | None) -> Tensor:
        with self.attention():
            scores: Tensor = self.scorer(batch, **options)
        return scores

    def update(self, lr: float) -> float:
        """Returns the gradient's norm."""
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        self.may_change.wait()
        norm = self._step()
        if not 0 <= norm < torch.inf:
            raise VerihubError("the gradient is not finite. Lower the learning rate, or set dtype=float32.")
        self.updates, self._sketched = self.updates + 1, None
        return norm

    @property
    def parts(self) -> tuple[Part, ...]:
        """What a checkpoint holds."""
        return ("weights", *MOMENTS) if self.updates else ("weights",)

    def shards(self, part: Part) -> dict[str, Shard]:
        """What this rank holds of each trained tensor, in fp32. No other rank takes part."""
        return {name: self._shard(parameter, part) for name, parameter in self.parameters.items()}

    def _shard(self, parameter: nn.Parameter, part: Part) -> Shard:
        return Shard.whole(self.read_state(parameter, part))

    def saved_in(self, folder: Path) -> dict[Part, SavedPart]:
        """The parts to `load`, each checked to be whole."""
        shapes = {name: shard.shape for name, shard in self.shards("weights").items()}
        saved: dict[Part, SavedPart] = {"weights": (weights := SavedPart(folder, "weights", shapes))}
        for part in MOMENTS if weights.updates else ():
            saved[part] = SavedPart(folder, part, shapes)
            if saved[part].updates != weights.updates:
                raise saved[part].damaged("the files are of another step than the weights")
        return saved

    def load(self, saved: Mapping[Part, SavedPart]) -> None:
        self._write_state(saved["weights"], "weights")
        if updates := saved["weights"].updates:
            self._prime_optimizer()
            for part in MOMENTS:
                self._write_state(saved[part], part)
            for state in self._optimizer.state.values():
                state["step"].fill_(updates)
        self.updates = updates

    def _write_state(self, saved: SavedPart, part: Part) -> None:
        saved.read_into(self.shards(part))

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

    def from_all_ranks(self, own: list[Any]) -> list[Any]:
        """The ranks' lists, joined in their order. All ranks must ask together."""
        return own

    def _make_gradients(self) -> None:
        for parameter in self.parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def _step(self) -> float:
        self._make_gradients()  # With no sample at all Adam still moves, exactly as if none had been skipped.
        norm = nn.utils.clip_grad_norm_(self.parameters.values(), self._recipe.optimizer.max_grad_norm or torch.inf)
        self._optimizer.step()
        self._optimizer.zero_grad()  # On a CPU the sampler packs the weights into the memory that this frees.
        return norm.item()

    def gathered(self, parameters: list[nn.Parameter]) -> AbstractContextManager[Any]:
        return nullcontext()

    def read_state(self, parameter: nn.Parameter, part: Part) -> Tensor:
        """The whole tensor, in fp32. All ranks must ask for it together."""
        return parameter if part == "weights" else self._optimizer.state[parameter][part]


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
