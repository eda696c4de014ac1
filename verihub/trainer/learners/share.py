"""A rank's micro-batches on their way to it: two flat tensors, and an outline of what lies where in them."""

import itertools
import struct
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from verihub.core.types import Tokens
from verihub.trainer.learners.packing import FILLER, MicroBatch
from verihub.trainer.samples import Member, Objective, Sample, Targets


class _Outline(NamedTuple):
    """A sample, with its sequences' lengths in place of them."""

    place: int
    prompt: int | None
    """None for that of the sample before it."""
    tokens: int
    observations: list[tuple[int, int]]
    numbers: list[int]
    """The lengths of its log-probabilities, and then of any targets."""
    advantage: float
    weight: float
    env: str
    objective: Objective
    kl_share: float
    member: Member | None
    anchor: float | None
    steered_from: int | None


class Share:
    """The tensors are NumPy's, which Ray passes through its object store without pickling them."""

    def __init__(self, batches: Sequence[MicroBatch]) -> None:
        tokens: list[bytes] = []
        numbers: list[Any] = []
        self._outlines: list[list[_Outline]] = [[] for _ in batches]
        prompt: Tokens | None = None
        for outlines, batch in zip(self._outlines, batches, strict=True):
            for place, sample in zip(batch.places, batch.samples, strict=not batch.is_filler):
                is_new, prompt, targets = sample.prompt != prompt, sample.prompt, sample.targets
                for part in (prompt if is_new else (), sample.tokens, *(told for _, told in sample.observations)):
                    tokens.append(struct.pack(f"{len(part)}i", *part))  # NumPy and `array` are slower at this.
                rows = [sample.sampled_logprobs, *(targets.rows if targets else ())]
                numbers += (row if isinstance(row, array) else array("f", row) for row in rows)
                told = [(before, len(each)) for before, each in sample.observations]
                lengths = len(prompt) if is_new else None, len(sample.tokens), told, list(map(len, rows))
                loss = sample.advantage, sample.weight, sample.env, sample.objective
                terms = sample.kl_share, sample.member, sample.anchor, sample.steered_from
                outlines.append(_Outline(place, *lengths, *loss, *terms))
        self._tokens = np.frombuffer(b"".join(tokens), np.int32)
        self._numbers = np.frombuffer(b"".join(numbers), np.float32)

    def micro_batches(self) -> list[MicroBatch]:
        samples = self._samples()
        return [
            MicroBatch([next(samples) for _ in outlines] or [FILLER], [outline.place for outline in outlines])
            for outlines in self._outlines
        ]

    def _samples(self) -> Iterator[Sample]:
        tokens, numbers = iter(self._tokens.tolist()), iter(self._numbers.tolist())
        prompt: Tokens = ()
        for each in itertools.chain(*self._outlines):
            prompt = prompt if each.prompt is None else _take(tokens, each.prompt)
            own = _take(tokens, each.tokens)
            told = tuple((before, _take(tokens, length)) for before, length in each.observations)
            sampled, *targets = (_take(numbers, length) for length in each.numbers)
            found = Targets(*targets) if targets else None
            terms = each.objective, each.kl_share, each.member, each.anchor, each.steered_from
            yield Sample(prompt, own, sampled, each.advantage, each.weight, each.env, found, told, *terms)


def _take(values: Iterator[Any], count: int) -> tuple[Any, ...]:
    return tuple(itertools.islice(values, count))
