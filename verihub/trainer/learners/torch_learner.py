"""Update the policy. This class is a whole learner in one process, and the base of a DeepSpeed rank."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from verihub.models.kernels import statistics
from verihub.models.kernels.activations import Activations
from verihub.models.kernels.fused_layers import activations_for
from verihub.models.policy import Policy
from verihub.trainer.algorithms.advantages import reads_entropies
from verihub.trainer.algorithms.objective import (
    GIVEN_LOSSES,
    importance_weights,
    kl_estimate,
    log_ratios,
    protection,
    self_score_loss,
    surrogate,
    value_loss,
)
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.learners.model_optimizer import ModelOptimizer, saves_memory
from verihub.trainer.learners.packing import MicroBatch, Packer
from verihub.trainer.learners.reference import Reference
from verihub.trainer.learners.scoring.scorers import ReplyScorer, Scorer, ValueScorer
from verihub.trainer.learners.sketch import CountSketch
from verihub.trainer.learners.state import LearnerState
from verihub.trainer.learners.syncing.engine_weights import Weights, as_stored, merged_weights
from verihub.trainer.learners.whole_update import NO_SLOPES, Slopes, slopes_of
from verihub.trainer.metrics.gradients import Products
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Measured, Sample, StatisticName, TokenEstimates


class TorchLearner:
    def __init__(self, policy: Policy, recipe: Recipe, rank: int = 0, ranks: int = 1) -> None:
        self.policy, self._recipe, self._rank, self._ranks = policy, recipe, rank, ranks
        self._saves_memory, self._domains = saves_memory(policy, recipe), recipe.gradient_domains
        # Both copy the policy, so they come before anything divides its weights.
        self._reference = Reference(policy, recipe) if any(each.kl_coef for each in recipe.algorithms) else None
        values = ValueScorer(policy) if any(each.has_critic for each in recipe.algorithms) else None
        self._actor = self._model_optimizer(ReplyScorer(policy.model, policy, recipe), policy.trainable())
        trained = {name: weight for name, weight in values.named_parameters() if weight.requires_grad} if values else {}
        self._critic = self._model_optimizer(values, trained) if values else None
        self.state = LearnerState(self._actor, self._critic, self._reference, rank, ranks)

    def _model_optimizer(self, scorer: Scorer, parameters: dict[str, nn.Parameter]) -> ModelOptimizer:
        return ModelOptimizer(scorer, parameters, self._recipe)

    def keep_activations(self) -> None:
        """Have a sampler that shares the policy leave its activations here, from now until the next update."""
        if self._activations:
            self._activations.clear()
            self.policy.activations = self._activations

    @functools.cached_property
    def _activations(self) -> Activations | None:
        budget = self._recipe.learner.activations_bytes
        can_reuse = budget and self.policy.shares_prefix and self._actor.scorer.fuses_blocks
        return activations_for(self.policy.model, budget) if can_reuse else None

    @property
    def _algorithm(self) -> Algorithm:
        """The algorithm of the step that is being taken."""
        return self._recipe.algorithm_at(self.policy.version + 1)

    def learn(self, updates: Sequence[Sequence[Sample]], lr: float, critic_lr: float = 0.0) -> LearnStats:
        """Pack the samples and learn from them, for a caller that has no workers."""
        envs = {sample.env for samples in updates for sample in samples}
        return self.learn_packed([self.micro_batches(samples) for samples in updates], envs, lr, critic_lr)

    def learn_packed(
        self, shares: Sequence[Sequence[MicroBatch]], envs: Collection[str], lr: float, critic_lr: float
    ) -> LearnStats:
        """Make an update for each of this rank's shares, in each epoch. `envs` are those of all the ranks' samples."""
        kept = self.policy.activations
        stats, algorithm = LearnStats(reused_layers=kept.depth if kept else 0), self._algorithm
        # The first update's own forward pass is the old policy's. Later ones need it before any weight moves.
        old = [[self.logprobs(batch) if number else None for batch in share] for number, share in enumerate(shares)]
        reads_cosines = self._recipe.reads_cosines(self.policy.version + 1)
        domains = sorted(set(map(self._domain, envs))) if reads_cosines else []
        sketches = {domain: self._sketcher.zeros() for domain in domains}
        for epoch in range(algorithm.epochs):
            for share, olds in zip(shares, old, strict=True):
                slopes = slopes_of(share, olds, self._actor, algorithm, self._statistic("nucleus_entropy"))
                stats.loss_sum += slopes.loss if self._rank == 0 else 0.0
                olds[:] = self._accumulate(share, olds, slopes, stats, {} if epoch else sketches)
                self.policy.activations = None
                stats.grad_norms.append(self._actor.update(lr))
                if self._critic and algorithm.has_critic:
                    self._fit_critic(self._critic, share, critic_lr, stats)
        if reads_cosines:
            stats.gradient_products = self._products(sketches, len(shares))
        self.policy.version, self.policy.activations = self.policy.version + 1, None
        if self._reference:
            self._reference.refresh_if_due(self._actor)
        return stats

    def _accumulate(
        self,
        share: Sequence[MicroBatch],
        olds: Sequence[Tensor | None],
        slopes: Slopes,
        stats: LearnStats,
        sketches: Mapping[str, Tensor],
    ) -> list[Tensor]:
        """An update's gradient, a domain at a time. Returns the old log-probabilities."""
        found = []
        # All come first, since ZeRO-3 prefetches only while each pass calls the layers that the last one called.
        passes = zip(share, olds, [self._reference_logprobs(batch) for batch in share], strict=True)
        for domain, own in itertools.groupby(passes, key=lambda each: self._domain(each[0].samples[0].env)):
            with self._actor.sketching(self._sketcher, sketches[domain]) if domain in sketches else nullcontext():
                found += [self.backward(batch, before, stats, reference, slopes) for batch, before, reference in own]
        return found

    def _reference_logprobs(self, batch: MicroBatch) -> Tensor | None:
        is_needed = self._algorithm.kl_in_loss
        return self._reference.logprobs(batch, self._actor) if self._reference and is_needed else None

    def _statistic(self, name: StatisticName | None) -> statistics.Statistic | None:
        """None for one that the algorithm has no threshold for."""
        anchor, rare = self._algorithm.entropy_anchor, self._algorithm.rare_tokens
        if name == "nucleus_entropy" and anchor:
            return functools.partial(statistics.nucleus_entropy, anchor.top_p)
        if name == "min_p_logprob" and rare:
            return functools.partial(statistics.min_p_logprob, rare.min_p)
        return statistics.entropy if name == "entropy" else None

    def _domain(self, env: str) -> str:
        return self._domains.get(env, env)

    @functools.cached_property
    def _sketcher(self) -> CountSketch:
        return CountSketch(self.policy.device)

    def _products(self, sketches: Mapping[str, Tensor], updates: int) -> Products:
        """The inner products of the domains' mean gradients over the step's updates."""
        if not sketches:
            return {}
        rows = self._actor.summed_over_ranks(torch.stack(list(sketches.values()))).cpu().double() / updates
        products = (rows @ rows.T).tolist()
        return {one: dict(zip(sketches, row, strict=True)) for one, row in zip(sketches, products, strict=True)}

    @functools.cached_property
    def packer(self) -> Packer:
        """Domains are kept apart at every step, so that reading their cosines changes no bit of the weights."""
        recipe, settings = self._recipe, self._recipe.learner
        kinds = {env: (self._domain(env), recipe.sampling_of(env).temperature) for env in recipe.envs}
        never_empty = settings.backend == "deepspeed"  # It cannot step without a backward pass.
        return Packer(settings.micro_batch_tokens, self.policy.shares_prefix, kinds, self._saves_memory, never_empty)

    def micro_batches(self, samples: Sequence[Sample]) -> list[MicroBatch]:
        return self.packer.shares(samples, self._ranks)[self._rank]

    def logprobs(self, batch: MicroBatch) -> Tensor:
        return self._actor.evaluate(batch)

    def backward(
        self,
        batch: MicroBatch,
        old_logprobs: Tensor | None,
        stats: LearnStats,
        reference: Tensor | None = None,
        slopes: Slopes = NO_SLOPES,
    ) -> Tensor:
        """Add one micro-batch's share to the gradient. Returns the old log-probabilities."""
        algorithm, lengths = self._algorithm, batch.lengths
        sampled, weights = self._row(sample.sampled_logprobs for sample in batch.samples), self._weights(batch)
        advantages = self._row(
            s.targets.advantages if s.targets else (s.advantage,) * len(s.tokens) for s in batch.samples
        )
        if slopes.advantages:
            advantages += self._row((slopes.advantage_of(each),) * len(each.tokens) for each in batch.samples)
        reference = self._reference_logprobs(batch) if reference is None else reference
        statistic = self._statistic("entropy" if algorithm.entropy_coef else "nucleus_entropy")

        with self._actor.attention():
            scores = self._actor.scorer(batch, statistic=statistic)
            logprobs, entropies = scores.T if statistic else (scores, 0.0)
            old: Tensor = logprobs.detach() if old_logprobs is None else old_logprobs
            if algorithm.self_score and batch.samples[0].objective == "self_score":
                loss = (self_score_loss(logprobs, sampled, advantages, algorithm.self_score) * weights).sum()
                self._actor.backward(loss)
                stats.loss_sum += loss.item()
                return old
            if given := GIVEN_LOSSES.get(batch.samples[0].objective):
                losses, clipped = given(logprobs, old, sampled, advantages), torch.zeros_like(old, dtype=torch.bool)
            else:
                losses, clipped = self._policy_losses(batch, logprobs, old, sampled, advantages)
            kl = 0 * old if reference is None else kl_estimate(logprobs, reference, algorithm.kl_estimator)
            kl_coef = algorithm.kl_coef * self._row((each.kl_share,) * len(each.tokens) for each in batch.samples)
            loss = ((losses + kl_coef * kl - algorithm.entropy_coef * entropies) * weights).sum()
            if slopes.entropies and algorithm.entropy_anchor:
                loss = loss + slopes.anchoring(batch, scores[:, 1], algorithm.entropy_anchor)
            self._actor.backward(loss)

        if not batch.is_filler:
            stats.loss_sum += loss.item()
            stats.kl_sum += kl.sum().item()
            if not given:  # No engine sampled such a reply.
                gaps = zip(batch.samples, (old - sampled).abs().split(lengths), strict=True)
                unsteered = torch.cat([own[: sample.steered_from] for sample, own in gaps])
                stats.gap_sum += unsteered.sum().item()
                stats.sampled_tokens += len(unsteered)
            above = clipped & (log_ratios(logprobs, old, algorithm, batch.turn_lengths) > 0)
            by_sample = (each.cpu().split(lengths) for each in (clipped, above))
            for sample, flags, risen in zip(batch.samples, *by_sample, strict=True):
                stats.tokens[sample.env] += len(flags)
                stats.clipped[sample.env] += int(flags.sum())
                stats.clipped_above[sample.env] += int(risen.sum())
        return old

    def _policy_losses(
        self, batch: MicroBatch, logprobs: Tensor, old: Tensor, sampled: Tensor, advantages: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each token's loss, and where a clip changed it."""
        algorithm, weights = self._algorithm, importance_weights(old, sampled, self._algorithm)
        if not algorithm.rare_tokens:
            losses, clipped = surrogate(logprobs, old, advantages, algorithm, batch.turn_lengths)
            return losses * weights, clipped
        floors = self._row((s.targets and s.targets.floors) or (-math.inf,) * len(s.tokens) for s in batch.samples)
        losses, clipped = surrogate(logprobs, old, advantages, algorithm, batch.turn_lengths, logprobs < floors)
        return losses * weights + algorithm.rare_tokens.coef * protection(logprobs, floors), clipped

    def _fit_critic(self, critic: ModelOptimizer, share: Sequence[MicroBatch], lr: float, stats: LearnStats) -> None:
        for batch in share:
            # A filler or a given reply has no returns. It makes its pass all the same, to keep the ranks in step.
            fitted = [(s.targets if s.targets and s.targets.returns else None, len(s.tokens)) for s in batch.samples]
            old = self._row(targets.values if targets else (0.0,) * length for targets, length in fitted)
            returns = self._row(targets.returns if targets else (0.0,) * length for targets, length in fitted)
            weights = self._weights(batch) * self._row((bool(targets),) * length for targets, length in fitted)
            with critic.attention():
                losses = value_loss(critic.scorer(batch), old, returns, self._algorithm.value_clip)
                critic.backward(loss := (losses * weights).sum())
            stats.value_loss_sum += loss.item()
        critic.update(lr)

    def _weights(self, batch: MicroBatch) -> Tensor:
        return self._row((sample.weight,) * len(sample.tokens) for sample in batch.samples)

    def _row(self, parts: Iterable[Sequence[float]]) -> Tensor:
        return torch.tensor([value for part in parts for value in part], dtype=torch.float32, device=self.policy.device)

    def estimate(self, share: Sequence[MicroBatch]) -> dict[int, TokenEstimates]:
        """What the algorithm needs to know of each token before the update, by its sample's place."""
        algorithm, found = self._algorithm, {}
        for batch in share:
            rows = {"values": self._critic.evaluate(batch)} if self._critic and algorithm.has_critic else {}
            if self._reference and algorithm.kl_in_reward:
                sampled = self._row(sample.sampled_logprobs for sample in batch.samples)
                rows["log_ratios"] = kl_estimate(sampled, self._reference.logprobs(batch, self._actor), "k1")
            if algorithm.top_entropy < 1 or reads_entropies(algorithm):
                rows["entropies"] = self._actor.evaluate(batch, statistic=statistics.entropy)[:, 1]
            split = {name: row.cpu().split(batch.lengths) for name, row in rows.items()}
            for own, place in enumerate(batch.places):
                found[place] = TokenEstimates(**{name: tuple(row[own].tolist()) for name, row in split.items()})
        return found

    def measure(self, share: Sequence[MicroBatch], statistic: StatisticName | None) -> dict[int, Measured]:
        """Each token's log-probability and `statistic`, by its sample's place."""
        found = {}
        for batch in share:
            scores = self._actor.evaluate(batch, statistic=self._statistic(statistic)).cpu()
            for place, own in zip(batch.places, scores.view(len(scores), -1).split(batch.lengths), strict=False):
                found[place] = Measured(*map(tuple, own.T.tolist()))
        return found

    def likelihoods(self, share: Sequence[MicroBatch]) -> dict[int, float]:
        """The mean probability of each sample's tokens, by its place."""
        return {
            place: row.mean().item()
            for batch in share
            for place, row in zip(batch.places, self.logprobs(batch).exp().split(batch.lengths), strict=False)
        }

    def gap(self, samples: Sequence[Sample]) -> float:
        """The mean distance between the log-probabilities that the engine gave and this learner's."""
        batches = self.packer.shares(samples)[0]  # Every rank computes them all, so the ranks stay in step.
        sampled = self._row(sample.sampled_logprobs for batch in batches for sample in batch.samples)
        return (torch.cat([self.logprobs(batch) for batch in batches]) - sampled).abs().mean().item()

    def engine_weights(self, *, as_in_files: bool = False) -> Weights:
        weights = merged_weights(self.policy, self._actor)
        return as_stored(self.policy.model, weights) if as_in_files else weights

    def save(self, folder: Path) -> None:
        """Returns once the state is copied. `state.written` tells when it is on the disk."""
        self.state.save(folder)

    def load(self, folder: Path, step: int) -> None:
        self.state.load(folder)
        self.policy.version = step
