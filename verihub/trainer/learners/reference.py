"""The model that a KL penalty holds the policy near."""

import copy
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from verihub.models.policy import Policy
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.model_optimizer import ModelOptimizer
from verihub.trainer.learners.packing import MicroBatch
from verihub.trainer.learners.scorers import ReplyScorer
from verihub.trainer.learners.state_files import SavedPart, write_part


class Reference:
    """A frozen copy, or where that would never change, the base under the policy's adapter."""

    def __init__(self, policy: Policy, recipe: Recipe) -> None:
        self._policy, self._every = policy, recipe.algorithm.reference_every
        self._copy: ReplyScorer | None = None
        self._moving: Mapping[str, Tensor] = {}
        if policy.adapter is None or self._every:
            frozen = copy.deepcopy(policy.model).requires_grad_(False).to(policy.device)
            self._copy = ReplyScorer(frozen, policy, recipe)
            self._moving = {name: frozen.get_parameter(name) for name in policy.trainable() if self._every}

    @torch.no_grad()
    def logprobs(self, batch: MicroBatch, actor: ModelOptimizer) -> Tensor:
        if self._copy is None:
            with self._policy.adapter.disable_adapter():
                return actor.evaluate(batch)
        with self._copy.attention():
            logprobs: Tensor = self._copy(batch)
        return logprobs

    @torch.no_grad()
    def refresh_if_due(self, actor: ModelOptimizer) -> None:
        if self._every and self._policy.version % self._every == 0:
            for name, weight in self._moving.items():
                weight.copy_(actor.read_state(actor.parameters[name], "weights"))

    def save(self, folder: Path | None) -> None:
        write_part(folder, "reference", self._moving.items(), 0)

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        saved = SavedPart(folder, "reference")
        for name, weight in self._moving.items():
            weight.copy_(saved[name])
