"""Before each update, check that the engines really have the weights that they say they have."""

from collections.abc import Sequence

from verihub.core.errors import VerihubError
from verihub.core.types import Request, Sampling, Turn
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.samples import Sample
from verihub.trainer.workers.group import WorkerGroup

_REPLIES, _TOKENS, _PROBE_TOKENS = 4, 32, 8
# Well above what rounding alone gives in each compute type.
_MAX_GAP = {"float32": 0.01, "bfloat16": 0.2}


async def sync_probes(recipe: Recipe, workers: WorkerGroup, batch: Sequence[ScoredGroup], version: int) -> list[Sample]:
    """A few replies that the current weights sampled. Where sampling runs ahead, they may have to be asked for."""
    if workers.shares_weights:
        return []
    # Under top-p, vLLM gives a token's probability among those that were left, which is not the learner's.
    whole = [scored.group for scored in batch if recipe.sampling_of(scored.group.id.env).top_p == 1]
    fresh = [group for group in whole if group.policy_version == version]
    # The choice moves from step to step, so that each replica gets its turn.
    group = fresh[version % len(fresh)] if fresh else batch[0].group
    turns: list[Turn] = []
    if fresh:
        turns = [episode.turns[0] for episode in group.episodes[:_REPLIES]]
    else:
        own = recipe.sampling_of(group.id.env)
        sampling = Sampling(min(_PROBE_TOKENS, own.max_tokens), own.temperature)
        probe = Request(group.episodes[0].turns[0].prompt, _REPLIES, sampling, version, urgent=True)
        async for _, replies in workers.engine.generate([probe]):
            turns = replies
    return [Sample(t.prompt, t.tokens[:_TOKENS], t.logprobs[:_TOKENS], 0.0, 0.0, group.id.env) for t in turns]


async def check_freshness(
    recipe: Recipe, workers: WorkerGroup, samples: Sequence[Sample], version: int
) -> float | None:
    if not samples:
        return None
    gap, limit = await workers.gap(samples), recipe.sync.max_gap or _MAX_GAP[recipe.dtype]
    if not gap <= limit:
        cause = "its weights or its cache are stale" if version else "it computes another model than the learner does"
        raise VerihubError(
            f"after step {version}, the engine's log-probabilities differ from the learner's by {gap:.3g} a token, "
            f"which is over sync.max_gap={limit}. So {cause}, and nothing was learnt from its replies. "
            "If it is quantised on purpose, raise sync.max_gap."
        )
    return gap
