"""Check that the engines really have the weights that they say they have: at the start, and before each update."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from verihub.core.errors import VerihubError
from verihub.core.types import Group, Request, Sampling, Turn
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.samples import Sample
from verihub.trainer.workers.group import WorkerGroup

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer

_REPLIES, _TOKENS, _PROBE_TOKENS = 4, 32, 8
_OPENING = "The story begins"
"""This prompt can continue in many ways, and rounding shows most where the next token is in doubt."""
_FIRST_REPLIES, _FIRST_TOKENS = 8, 16
# Well above what rounding alone gives any model in each compute type.
_MAX_GAP = {"float32": 0.01, "bfloat16": 0.2}
_TIMES_ROUNDING, _LEAST_LIMIT = 3, 0.04
_GROUPS = 4
"""The most groups in a check. Only the first is scored, unless its gap would stop the run."""


@dataclass
class Freshness:
    recipe: Recipe
    workers: WorkerGroup
    tokenizer: "Tokenizer"
    rounding: float | None = None
    """The gap that this model and these engines give with the same weights."""
    _last: Group | None = None

    @property
    def limit(self) -> float:
        """The largest gap allowed. It follows this model's rounding, since one limit for all would pass old weights."""
        widest = _MAX_GAP[self.recipe.dtype]
        own = widest if self.rounding is None else max(_LEAST_LIMIT, _TIMES_ROUNDING * self.rounding)
        return self.recipe.sync.max_gap or min(widest, own)

    async def prove(self) -> None:
        """Sample, sleep, score and wake once, before the run has paid for anything."""
        if self.workers.shares_weights:
            return
        sampling = Sampling(_FIRST_TOKENS, self.recipe.sampling_of("").temperature)
        prompt = self.tokenizer.encode(_OPENING, add_start=True)
        # The pool gives each request to the idlest replica, so each gets one.
        count = self.recipe.engine.replicas
        requests = [Request(prompt, -(-_FIRST_REPLIES // count), sampling, seed) for seed in range(count)]
        samples = await self._ask(requests, "")
        await self.workers.free_devices()
        gap = await self.workers.gap(samples)
        self._require(gap, "at the start", "it computes another model than the learner does")
        self.rounding = gap
        if self.recipe.engine.colocate:
            await self.workers.sync()

    async def early_probes(self, version: int) -> list[Sample]:
        """Fresh replies for a run that samples ahead, whose batches are older. They are requested before new tasks."""
        return await self._sampled(self._last, version) if self.recipe.max_staleness and self._last else []

    async def probes(self, batch: Sequence[ScoredGroup], version: int, early: list[Sample]) -> list[Sample]:
        """Replies that the current weights sampled."""
        if self.workers.shares_weights:
            return []
        self._last = batch[0].group
        # Under top-p, vLLM gives a token's probability among those that were left, which is not the learner's.
        groups = [scored.group for scored in batch if self.recipe.sampling_of(scored.group.id.env).top_p == 1]
        whole = [replace(group, episodes=group.unaided) for group in groups if group.unaided]
        # Nor is an annealed token's.
        whole = [group for group in whole if all(each.turns[0].steered_from is None for each in group.episodes)]
        if not (fresh := [group for group in whole if group.policy_version == version]):
            return early or await self._sampled(self._last, version)
        group = fresh[version % len(fresh)]  # The choice moves from step to step, so that each replica gets its turn.
        groups = [group, *(other for other in fresh if other is not group and other.id.env == group.id.env)]
        episodes = [episode for each in groups[:_GROUPS] for episode in each.episodes[:_REPLIES]]
        return _samples([episode.turns[0] for episode in episodes], group.id.env)

    async def _sampled(self, like: Group, version: int) -> list[Sample]:
        own = self.recipe.sampling_of(like.id.env)
        sampling = Sampling(min(_PROBE_TOKENS, own.max_tokens), own.temperature)
        probe = Request(like.episodes[0].turns[0].prompt, _GROUPS * _REPLIES, sampling, version, urgent=True)
        return await self._ask([probe], like.id.env)

    async def _ask(self, requests: Sequence[Request], env: str) -> list[Sample]:
        return _samples([turn async for _, replies in self.workers.engine.generate(requests) for turn in replies], env)

    async def check(self, samples: Sequence[Sample], version: int) -> float | None:
        if not samples:
            return None
        gap = await self.workers.gap(samples[:_REPLIES])
        if not gap <= self.limit:
            gap = await self.workers.gap(samples)
        self._require(gap, f"after step {version}", "its weights or its cache are stale")
        return gap

    def _require(self, gap: float, when: str, cause: str) -> None:
        if not gap <= self.limit:
            raise VerihubError(
                f"{when}, the engine's log-probabilities differ from the learner's by {gap:.3g} a token, "
                f"which is over sync.max_gap={self.limit:.3g}. So {cause}, and nothing was learnt from its replies. "
                "If it is quantised on purpose, raise sync.max_gap."
            )


def _samples(turns: Sequence[Turn], env: str) -> list[Sample]:
    return [Sample(turn.prompt, turn.tokens[:_TOKENS], turn.logprobs[:_TOKENS], 0.0, 0.0, env) for turn in turns]
