"""Divide an update's samples into micro-batches of a bounded number of computed tokens."""

import itertools
from collections.abc import Sequence

from verihub.core.types import Tokens
from verihub.engines.tree import shared_length
from verihub.trainer.batch import Sample


def inputs(sample: Sample) -> Tokens:
    """The last token is predicted, and predicts nothing."""
    return sample.prompt + sample.tokens[:-1]


def pack_shared(samples: Sequence[Sample], budget: int) -> list[list[Sample]]:
    """A group stays whole, with its prompt computed once, unless it is over the budget by itself."""
    batches: list[list[Sample]] = []
    used = 0
    for _, members in itertools.groupby(sorted(samples, key=inputs), key=lambda sample: sample.prompt):
        group = list(members)
        if not batches or used + _added_tokens(batches[-1], group) > budget:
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
        if not batches or (len(batches[-1]) + 1) * len(inputs(batches[-1][0])) > budget:
            batches.append([])
        batches[-1].append(sample)
    return batches
