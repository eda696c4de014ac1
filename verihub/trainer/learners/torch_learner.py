"""Update the policy. This class is a whole learner in one process, and the base of a DeepSpeed rank."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from verihub.models.policy import Policy
from verihub.trainer.algorithms.objective import importance_weights, kl_estimate, surrogate, value_loss
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.model_optimizer import ModelOptimizer, saves_memory
from verihub.trainer.learners.packing import MicroBatch, rank_share
from verihub.trainer.learners.reference import Reference
from verihub.trainer.learners.scorers import ReplyScorer, Scorer, ValueScorer
from verihub.trainer.learners.sketch import CountSketch
from verihub.trainer.learners.state import LearnerState
from verihub.trainer.metrics.gradients import Products
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Sample, TokenEstimates


class TorchLearner:
    def __init__(self, policy: Policy, recipe: Recipe, rank: int = 0, ranks: int = 1) -> None:
        self.policy, self._recipe, self._rank, self._ranks = policy, recipe, rank, ranks
        self._saves_memory, self._domains = saves_memory(policy, recipe), recipe.gradient_domains
        # Both copy the policy, so they come before anything divides its weights.
        self._reference = Reference(policy, recipe) if recipe.algorithm.kl_coef else None
        values = ValueScorer(policy) if recipe.algorithm.has_critic else None
        self._actor = self._model_optimizer(ReplyScorer(policy.model, policy, recipe), policy.trainable())
        self._critic = values and self._model_optimizer(
            values, {n: p for n, p in values.named_parameters() if p.requires_grad}
        )
        self.state = LearnerState(self._actor, self._critic, self._reference, rank, ranks)

    def _model_optimizer(self, scorer: Scorer, parameters: dict[str, nn.Parameter]) -> ModelOptimizer:
        return ModelOptimizer(scorer, parameters, self._recipe)

    def learn(self, updates: Sequence[Sequence[Sample]], lr: float, critic_lr: float = 0.0) -> LearnStats:
        """In each epoch, an update for each list of samples. Every rank is given all of them, and takes its share."""
        stats, algorithm = LearnStats(), self._recipe.algorithm
        shares = [self.micro_batches(samples) for samples in updates]
        # The first update's own forward pass is the old policy's. Later ones need it before any weight moves.
        old = [[self.logprobs(batch) if number else None for batch in share] for number, share in enumerate(shares)]
        reads_cosines = self._recipe.reads_cosines(self.policy.version + 1)
        domains = sorted({self._domain(sample) for samples in updates for sample in samples}) if reads_cosines else []
        sketches = {domain: self._sketcher.zeros() for domain in domains}
        for epoch in range(algorithm.epochs):
            for share, olds in zip(shares, old, strict=True):
                olds[:] = self._accumulate(share, olds, stats, {} if epoch else sketches)
                stats.grad_norms.append(self._actor.update(lr))
                if self._critic:
                    self._fit_critic(self._critic, share, critic_lr, stats)
        if reads_cosines:
            stats.gradient_products = self._products(sketches, len(updates))
        self.policy.version += 1
        if self._reference:
            self._reference.refresh_if_due(self._actor)
        return stats

    def _accumulate(
        self,
        share: Sequence[MicroBatch],
        olds: Sequence[Tensor | None],
        stats: LearnStats,
        sketches: Mapping[str, Tensor],
    ) -> list[Tensor]:
        """An update's gradient, a domain at a time. Returns the old log-probabilities."""
        found = []
        pairs = zip(share, olds, strict=True)
        for domain, own in itertools.groupby(pairs, key=lambda pair: self._domain(pair[0].samples[0])):
            with self._actor.sketching(self._sketcher, sketches[domain]) if domain in sketches else nullcontext():
                found += [self.backward(batch, before, stats) for batch, before in own]
        return found

    def _domain(self, sample: Sample) -> str:
        return self._domains.get(sample.env, sample.env)

    @functools.cached_property
    def _sketcher(self) -> CountSketch:
        return CountSketch(self.policy.device)

    def _products(self, sketches: Mapping[str, Tensor], updates: int) -> Products:
        """Of the domains' mean gradients over the step's updates."""
        if not sketches:
            return {}
        rows = self._actor.summed_over_ranks(torch.stack(list(sketches.values()))).cpu().double() / updates
        products = (rows @ rows.T).tolist()
        return {one: dict(zip(sketches, row, strict=True)) for one, row in zip(sketches, products, strict=True)}

    def micro_batches(self, samples: Sequence[Sample]) -> list[MicroBatch]:
        return self._share(samples, self._rank, self._ranks)

    def _share(self, samples: Sequence[Sample], rank: int, ranks: int) -> list[MicroBatch]:
        shared, saves_memory = self.policy.shares_prefix, self._saves_memory
        return rank_share(samples, self._recipe.learner, shared, rank, ranks, small=saves_memory, kind=self._kind)

    def _kind(self, sample: Sample) -> tuple[str, float]:
        """Domains are kept apart at every step, so that reading their cosines changes no bit of the weights."""
        return self._domain(sample), self._recipe.sampling_of(sample.env).temperature

    def logprobs(self, batch: MicroBatch) -> Tensor:
        return self._actor.evaluate(batch)

    def backward(self, batch: MicroBatch, old_logprobs: Tensor | None, stats: LearnStats) -> Tensor:
        """Add one micro-batch's share to the gradient. Returns the old log-probabilities."""
        algorithm, lengths = self._recipe.algorithm, batch.lengths
        sampled, weights = self._row(sample.sampled_logprobs for sample in batch.samples), self._weights(batch)
        advantages = self._row(
            s.targets.advantages if s.targets else (s.advantage,) * len(s.tokens) for s in batch.samples
        )
        reference = self._reference.logprobs(batch, self._actor) if self._reference and algorithm.kl_in_loss else None

        with self._actor.attention():
            scores = self._actor.scorer(batch, entropy=bool(algorithm.entropy_coef))
            logprobs, entropies = scores.T if algorithm.entropy_coef else (scores, 0.0)
            old: Tensor = logprobs.detach() if old_logprobs is None else old_logprobs
            losses, clipped = surrogate(logprobs, old, advantages, algorithm, batch.turn_lengths)
            losses = losses * importance_weights(old, sampled, algorithm)
            kl = 0 * old if reference is None else kl_estimate(logprobs, reference, algorithm.kl_estimator)
            loss = ((losses + algorithm.kl_coef * kl - algorithm.entropy_coef * entropies) * weights).sum()
            self._actor.backward(loss)

        if not batch.is_filler:
            stats.loss_sum += loss.item()
            stats.kl_sum += kl.sum().item()
            stats.gap_sum += (old - sampled).abs().sum().item()
            for sample, flags in zip(batch.samples, clipped.cpu().split(lengths), strict=True):
                stats.tokens[sample.env] += len(flags)
                stats.clipped[sample.env] += int(flags.sum())
        return old

    def _fit_critic(self, critic: ModelOptimizer, share: Sequence[MicroBatch], lr: float, stats: LearnStats) -> None:
        for batch in share:
            old = self._row(sample.targets.values if sample.targets else (0.0,) for sample in batch.samples)
            returns = self._row(sample.targets.returns if sample.targets else (0.0,) for sample in batch.samples)
            with critic.attention():
                losses = value_loss(critic.scorer(batch), old, returns, self._recipe.algorithm.value_clip)
                critic.backward(loss := (losses * self._weights(batch)).sum())
            stats.value_loss_sum += loss.item()
        critic.update(lr)

    def _weights(self, batch: MicroBatch) -> Tensor:
        return self._row((sample.weight,) * len(sample.tokens) for sample in batch.samples)

    def _row(self, parts: Iterable[Sequence[float]]) -> Tensor:
        return torch.tensor([value for part in parts for value in part], dtype=torch.float32, device=self.policy.device)

    def estimate(self, samples: Sequence[Sample]) -> dict[int, TokenEstimates]:
        """This rank's share, by their places among `samples`."""
        algorithm, places, found = self._recipe.algorithm, {id(s): at for at, s in enumerate(samples)}, {}
        for batch in self.micro_batches(samples):
            rows = {"values": self._critic.evaluate(batch)} if self._critic else {}
            if self._reference and algorithm.kl_in_reward:
                sampled = self._row(sample.sampled_logprobs for sample in batch.samples)
                rows["log_ratios"] = kl_estimate(sampled, self._reference.logprobs(batch, self._actor), "k1")
            if algorithm.top_entropy < 1:
                rows["entropies"] = self._actor.evaluate(batch, entropy=True)[:, 1]
            split = {name: row.cpu().split(batch.lengths) for name, row in rows.items()}
            for own, sample in enumerate(() if batch.is_filler else batch.samples):
                found[places[id(sample)]] = TokenEstimates(
                    **{name: tuple(row[own].tolist()) for name, row in split.items()}
                )
        return found

    def likelihoods(self, samples: Sequence[Sample]) -> list[float]:
        """The mean probability of each sample's tokens. Every rank computes them all, so the ranks stay in step."""
        means: dict[Sample, float] = {}
        for batch in self._share(samples, 0, 1):
            rows = self.logprobs(batch).exp().split(batch.lengths)
            means |= {sample: row.mean().item() for sample, row in zip(batch.samples, rows, strict=True)}
        return [means[sample] for sample in samples]

    def gap(self, samples: Sequence[Sample]) -> float:
        """The mean distance between the log-probabilities that the engine gave and this learner's."""
        sampled = self._row(sample.sampled_logprobs for sample in samples)
        return (self.logprobs(MicroBatch(list(samples))) - sampled).abs().mean().item()

    @torch.no_grad()
    def engine_weights(self) -> Iterator[tuple[str, Tensor]]:
        """Every weight, whole, under the name that it has in the plain model, with any adapter merged in."""
        for name, weight, lora_layer in self.policy.base_weights():
            adapters = [] if lora_layer is None else [p for p in lora_layer.parameters() if p.requires_grad]
            with self._actor.gathered([weight, *adapters]):
                merged = weight if lora_layer is None else weight + lora_layer.get_delta_weight("default").float()
                whole = merged.detach().to(self.policy.compute_dtype, copy=self._actor.gathering_is_brief)
            yield name, whole

    def save(self, folder: Path) -> None:
        """Returns once the state is copied. `state.written` tells when it is on the disk."""
        self.state.save(folder)

    def load(self, folder: Path, step: int) -> None:
        self.state.load(folder)
        self.policy.version = step
