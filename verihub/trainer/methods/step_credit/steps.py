"""Split an episode into steps, and find the step of each sampled token. No text is encoded again."""

import bisect
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from verihub.core.types import Tokens, Turn
from verihub.trainer.samples import samples_of
from verihub.verifiers.judged.reasoning import Said

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer

MAX_STEPS = 512
"""The most steps in a turn. Beyond that, neighbours are joined, so that a reply cannot demand endless verdicts."""
NO_STEP = -1
_BROKEN = "\ufffd"
_LONGEST_RUN = 64
"""The most tokens in a row that each end inside a character. Only broken text has more."""


class Steps(NamedTuple):
    turns: list[Said]
    of_tokens: list[int]
    """The step of each sampled token, counted from 0, in the order of the episode's samples."""

    @property
    def texts(self) -> list[str]:
        return [step for turn in self.turns for step in turn.steps]


class Splitter:
    def __init__(self, tokenizer: "Tokenizer", separator: str | None) -> None:
        self._end_tokens, self._separator = tokenizer.end_tokens, re.compile(separator) if separator else None
        self._decode = functools.lru_cache(maxsize=1 << 18)(tokenizer.decode_following)

    def split(self, turns: Sequence[Turn]) -> Steps:
        said, numbered, before = [], [], 0
        for turn in turns:
            text, places = self._read(turn.tokens)
            starts = self._starts(text)
            said.append(Said([text[a:b] for a, b in itertools.pairwise([*starts, len(text)])], turn.observation))
            own = [before + bisect.bisect_right(starts, place) - 1 if starts else NO_STEP for place in places]
            numbered.append(replace(turn, logprobs=own))
            before += len(starts)
        # An agent's turns may interleave, so the numbers go through the same joining as the tokens.
        return Steps(said, [int(number) for sample in samples_of(numbered) for number in sample.sampled_logprobs])

    def _read(self, tokens: Tokens) -> tuple[str, list[int]]:
        """The text, and for each token the place of the first character that it helps to write, spaces aside."""
        has_end = bool(tokens) and tokens[-1] in self._end_tokens
        pieces, places, length = [], [], 0
        for run in self._runs(tokens[: len(tokens) - has_end]):
            piece = self._decode(run)
            start = 0
            for count in range(1, len(run) + 1):
                so_far = self._decode(run[:count])
                end = sum(itertools.takewhile(bool, map(operator.eq, so_far, piece)))
                # What it leaves unfinished counts as written, and is never a space.
                written = piece[start:end] + _BROKEN * (len(so_far) > end)
                places.append(length + start + (len(written) - len(written.lstrip()) if written.strip() else 0))
                start = max(start, end)
            pieces.append(piece)
            length += len(piece)
        return "".join(pieces), places + [length] * has_end

    def _runs(self, tokens: Tokens) -> Iterator[Tokens]:
        """The shortest runs that decode to whole characters."""
        start = 0
        for end in range(1, len(tokens) + 1):
            if end in (len(tokens), start + _LONGEST_RUN) or not self._decode(tokens[start:end]).endswith(_BROKEN):
                yield tokens[start:end]
                start = end

    def _starts(self, text: str) -> list[int]:
        """A step keeps the separator after it. A part with nothing but spaces is no step of its own."""
        found = list(self._separator.finditer(text)) if self._separator else []
        parts = zip([0, *(each.end() for each in found)], [*(each.start() for each in found), len(text)], strict=True)
        starts = [start for start, end in parts if text[start:end].strip()]
        return [0, *starts[1:]][:: math.ceil(max(len(starts), 1) / MAX_STEPS)] if text.strip() else []
