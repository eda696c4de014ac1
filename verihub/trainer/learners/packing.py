"""Divide an update's samples among ranks, and into micro-batches of a bounded number of computed tokens."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from verihub.core.types import Tokens
from verihub.models.kernels.tree import shared_length
from verihub.trainer.samples import Sample

FILLER = Sample((0,), (0,), (0.0,), advantage=0.0, weight=0.0, env="")
_ENOUGH_FOR_A_CPU = 400
"""Groups share a micro-batch up to this many tokens. More take more memory, and are no faster."""
_MAX_PADDED = 1.1
"""An episode of several turns is padded to at most this many times its length, since such lengths differ widely."""


@dataclass(frozen=True, slots=True)
class MicroBatch:
    samples: list[Sample]
    places: Sequence[int] = ()
    """The positions of its samples among all that were packed. A filler has none."""

    @property
    def lengths(self) -> list[int]:
        return [len(sample.tokens) for sample in self.samples]

    @property
    def turn_lengths(self) -> list[int]:
        return [length for sample in self.samples for length in sample.turn_lengths]

    @property
    def is_filler(self) -> bool:
        return self.samples[0] is FILLER


def inputs(sample: Sample) -> Tokens:
    """The last token is predicted, and predicts nothing."""
    return sample.sequence[:-1]


class _Row(NamedTuple):
    """Rows sort by their tokens. A single reply's are not copied, since a large batch has hundreds of millions."""

    prompt: Tokens
    rest: Tokens
    place: int
    sample: Sample

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.rest) - 1


@dataclass(frozen=True)
class Packer:
    """How a learner wants its samples. The driver packs with it, so that a rank is sent only its own."""

    budget: int
    shares_prefix: bool
    kinds: Mapping[str, tuple[str, float]]
    """Each environment's domain and temperature. A micro-batch has one kind and one objective, kind by kind."""
    small: bool = False
    never_empty: bool = False

    def shares(self, samples: Sequence[Sample], ranks: int = 1) -> list[list[MicroBatch]]:
        """Each rank's micro-batches.

        Under ZeRO every call of a layer is a collective. So all ranks get equally many, and a rank with too little to
        learn from gets fillers that weigh nothing.
        """
        rows = [_Row(sample.prompt, sample.after_prompt, place, sample) for place, sample in enumerate(samples)]
        shares = [
            [MicroBatch([row.sample for row in batch], [row.place for row in batch]) for batch in self._pack(share)]
            for share in ([rows] if ranks == 1 else self._balance(rows, ranks))
        ]
        count = max(self.never_empty, *map(len, shares))
        return [share + [MicroBatch([FILLER])] * (count - len(share)) for share in shares]

    def _pack(self, rows: Sequence[_Row], most: float = math.inf) -> list[list[_Row]]:
        def kind(row: _Row) -> tuple[str, float, str]:
            return *self.kinds.get(row.sample.env, (row.sample.env, 0.0)), row.sample.objective

        budget = int(min(self.budget, most))
        joined = min(budget, _ENOUGH_FOR_A_CPU) if self.small else budget
        batches = []
        for _, alike in itertools.groupby(sorted(rows, key=kind), key=kind):
            own = list(alike)
            batches += _pack_shared(own, budget, joined) if self.shares_prefix else _pack_padded(own, budget)
        return batches

    def _balance(self, rows: Sequence[_Row], ranks: int) -> list[list[_Row]]:
        """Give each group, or each part of a large one, to the rank with the fewest tokens so far, largest first."""
        groups = [list(group) for _, group in itertools.groupby(sorted(rows), key=lambda row: row.prompt)]
        # A group above a rank's fair share is divided, or with more ranks than groups most would have no work.
        fair = math.ceil(sum(_added_tokens([], group) for group in groups) / ranks)
        parts = (part for group in groups for part in self._pack(group, fair + len(group[0].prompt)))
        pieces = [(_added_tokens([], part), part) for part in parts]
        shares: list[list[_Row]] = [[] for _ in range(ranks)]
        loads = [0] * ranks
        for tokens, piece in sorted(pieces, key=lambda pair: -pair[0]):
            lightest = loads.index(min(loads))
            loads[lightest] += tokens
            shares[lightest] += piece
        return shares


def _pack_shared(rows: Sequence[_Row], budget: int, joined: int) -> list[list[_Row]]:
    """Groups share a batch up to `joined` tokens. Each stays whole, unless it is over the budget by itself."""
    batches: list[list[_Row]] = []
    used = 0
    for _, members in itertools.groupby(sorted(rows), key=lambda row: row.prompt):
        group = list(members)
        if not batches or used + _added_tokens(batches[-1], group) > joined:
            batches.append([])
            used = 0
        for row in group:
            if batches[-1] and used + _added_tokens(batches[-1], [row]) > budget:
                batches.append([])
                used = 0
            used += _added_tokens(batches[-1], [row])
            batches[-1].append(row)
    return batches


def _added_tokens(batch: list[_Row], rows: list[_Row]) -> int:
    """In sorted order, a sequence shares the most with the one just before it."""
    return sum(row.size for row in rows) - sum(itertools.starmap(_shared, itertools.pairwise([*batch[-1:], *rows])))


def _shared(one: _Row, other: _Row) -> int:
    if one.prompt == other.prompt:
        return min(len(one.prompt) + shared_length(one.rest, other.rest), one.size, other.size)
    return shared_length(one.prompt, other.prompt)


def _pack_padded(rows: Sequence[_Row], budget: int) -> list[list[_Row]]:
    """Pack for the plain path, where each row costs as much as the longest."""
    batches: list[list[_Row]] = []
    for row in sorted(rows, key=lambda row: -row.size):
        if not batches or not _may_join(batches[-1], row, budget):
            batches.append([])
        batches[-1].append(row)
    return batches


def _may_join(batch: list[_Row], row: _Row, budget: int) -> bool:
    width = batch[0].size
    is_wasteful = bool(row.sample.observations or batch[0].sample.observations) and width > _MAX_PADDED * row.size
    return (len(batch) + 1) * width <= budget and not is_wasteful
