"""Divide an update's samples among ranks, and into micro-batches of a bounded number of computed tokens."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from verihub.core.types import Tokens
from verihub.models.kernels.tree import shared_length
from verihub.trainer.config.recipe import LearnerSettings
from verihub.trainer.samples import Sample

FILLER = Sample((0,), (0,), (0.0,), advantage=0.0, weight=0.0, env="")
_ENOUGH_FOR_A_CPU = 400
"""Tokens. More at once take more memory, and are no faster."""
_MAX_PADDED = 1.1
"""Times its own length, for an episode of several turns. Their lengths differ far more than single replies' do."""


@dataclass(frozen=True, slots=True)
class MicroBatch:
    samples: list[Sample]
    logit_chunks: int = 1

    @property
    def lengths(self) -> list[int]:
        return [len(sample.tokens) for sample in self.samples]

    @property
    def turn_lengths(self) -> list[int]:
        return [length for sample in self.samples for length in sample.turn_lengths]

    @property
    def is_filler(self) -> bool:
        return self.samples[0] is FILLER


def rank_share(
    samples: Sequence[Sample],
    settings: LearnerSettings,
    shared: bool,
    rank: int,
    ranks: int,
    *,
    small: bool = False,
    kind: Callable[[Sample], Any] = lambda sample: 0,
) -> list[MicroBatch]:
    """One rank's micro-batches. Each has samples of one `kind`, and the kinds come in turn.

    Under ZeRO every call of a layer is a collective. So all ranks get equally many micro-batches, with equally
    many chunks of logits, and a rank with too little to learn from gets fillers that weigh nothing.
    """
    budget = settings.micro_batch_tokens
    joined = min(budget, _ENOUGH_FOR_A_CPU) if small else budget
    pack_kind = (
        functools.partial(pack_shared, budget=budget, joined=joined)
        if shared
        else functools.partial(pack_padded, budget=budget)
    )

    def pack(some: Sequence[Sample]) -> list[list[Sample]]:
        kinds = itertools.groupby(sorted(some, key=kind), key=kind)
        return [batch for _, alike in kinds for batch in pack_kind(list(alike))]

    shares = [pack(share) for share in _balance(samples, ranks, pack)]
    batches = []
    for side_by_side in itertools.zip_longest(*shares, fillvalue=[FILLER]):
        most_tokens = max(sum(len(sample.tokens) for sample in batch) for batch in side_by_side)
        batches.append(MicroBatch(side_by_side[rank], math.ceil(most_tokens / settings.logit_chunk_tokens)))
    return batches


def _balance(
    samples: Sequence[Sample], ranks: int, pack: Callable[[Sequence[Sample]], list[list[Sample]]]
) -> list[Sequence[Sample]]:
    """Give each group, or each part of a large one, to the rank with the fewest tokens so far, largest first."""
    if ranks == 1:
        return [samples]
    groups = itertools.groupby(sorted(samples, key=inputs), key=lambda sample: sample.prompt)
    pieces = [(_added_tokens([], piece), piece) for _, group in groups for piece in pack(list(group))]
    shares: list[list[Sample]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for tokens, piece in sorted(pieces, key=lambda pair: -pair[0]):
        lightest = loads.index(min(loads))
        loads[lightest] += tokens
        shares[lightest] += piece
    return list(shares)


def inputs(sample: Sample) -> Tokens:
    """The last token is predicted, and predicts nothing."""
    return sample.sequence[:-1]


def pack_shared(samples: Sequence[Sample], budget: int, joined: int) -> list[list[Sample]]:
    """Groups share a batch up to `joined` tokens. Each stays whole, unless it is over the budget by itself."""
    batches: list[list[Sample]] = []
    used = 0
    for _, members in itertools.groupby(sorted(samples, key=inputs), key=lambda sample: sample.prompt):
        group = list(members)
        if not batches or used + _added_tokens(batches[-1], group) > joined:
            batches.append([])
            used = 0
        for sample in group:
            if batches[-1] and used + _added_tokens(batches[-1], [sample]) > budget:
                batches.append([])
                used = 0
            used += _added_tokens(batches[-1], [sample])
            batches[-1].append(sample)
    return batches


def _added_tokens(batch: list[Sample], samples: list[Sample]) -> int:
    """In sorted order, a sequence shares the most with the one just before it."""
    sequences = [inputs(batch[-1]) if batch else (), *map(inputs, samples)]
    return sum(len(new) - shared_length(old, new) for old, new in itertools.pairwise(sequences))


def pack_padded(samples: Sequence[Sample], budget: int) -> list[list[Sample]]:
    """For the plain path, where each row costs as much as the longest."""
    batches: list[list[Sample]] = []
    for sample in sorted(samples, key=lambda sample: -len(inputs(sample))):
        if not batches or not _may_join(batches[-1], sample, budget):
            batches.append([])
        batches[-1].append(sample)
    return batches


def _may_join(batch: list[Sample], sample: Sample, budget: int) -> bool:
    width = len(inputs(batch[0]))
    is_wasteful = bool(sample.observations or batch[0].observations) and width > _MAX_PADDED * len(inputs(sample))
    return (len(batch) + 1) * width <= budget and not is_wasteful
