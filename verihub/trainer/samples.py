"""What passes between the loop and the learner: tokens and numbers, and nothing else."""

import itertools
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from verihub.core.types import Tokens, Turn

PerToken = tuple[float, ...]
Objective = Literal["policy", "supervised", "rl_plus", "forward_kl", "jensen_shannon", "self_score"]
"""A sample's loss: the algorithm's own, one of those for replies that the policy was given, or LaSeR's."""
StatisticName = Literal["entropy", "nucleus_entropy", "min_p_logprob"]
"""A statistic of the whole next-token distribution at a position."""


@dataclass(frozen=True, slots=True)
class Targets:
    """The per-token targets of a reply. Beside the advantages, only those that the algorithm needs are set."""

    advantages: PerToken
    values: PerToken = ()
    returns: PerToken = ()
    floors: PerToken = ()
    """Lp-Reg's log q, below which a token is pulled back up. It is minus infinity for one that is not protected."""
    nucleus_entropies: PerToken = ()
    """Each token's nucleus entropy before the step's updates."""

    @property
    def rows(self) -> tuple[PerToken, ...]:
        return self.advantages, self.values, self.returns, self.floors, self.nucleus_entropies

    def part(self, start: int, end: int) -> "Targets":
        return Targets(*(row[start:end] for row in self.rows))


class Member(NamedTuple):
    """A reply's place in its group, for a loss that compares the group's replies."""

    group: int
    reply: int
    verdicts: tuple[bool, ...]
    """Whether each of the group's graded replies is right. `reply` counts among these."""


@dataclass(frozen=True, slots=True)
class Sample:
    """What the learner needs of one reply, or of several turns that extend each other."""

    prompt: Tokens
    tokens: Tokens
    """The sampled tokens, without observations. Every per-token figure lines up with these."""
    sampled_logprobs: Sequence[float]
    advantage: float
    weight: float
    """The weight of each token in the update's loss."""
    env: str
    targets: Targets | None = None
    observations: tuple[tuple[int, Tokens], ...] = ()
    """For each gap between turns, how many of `tokens` came before it, and its tokens, which are not learnt."""
    objective: Objective = "policy"
    kl_share: float = 1.0
    """The share of the algorithm's KL coefficient that applies to this sample."""
    member: Member | None = None
    anchor: float | None = None
    """The entropy that SIREN holds its environment's peak tokens near."""
    steered_from: int | None = None
    """The first of `tokens` that was annealed or forced, from where the sampler is meant to differ from the learner."""

    @property
    def turn_lengths(self) -> list[int]:
        bounds = [0, *(before for before, _ in self.observations), len(self.tokens)]
        return [end - start for start, end in itertools.pairwise(bounds)]

    @property
    def sequence(self) -> Tokens:
        """Every token, in the order that the model reads them."""
        return self.prompt + self.after_prompt

    @property
    def after_prompt(self) -> Tokens:
        whole: Tokens = ()
        start = 0
        for before, told in self.observations:
            whole, start = whole + self.tokens[start:before] + told, before
        return whole + self.tokens[start:]

    @property
    def predictors(self) -> list[int]:
        """For each of `tokens`, the position in `sequence` that predicts it."""
        places: list[int] = []
        start = len(self.prompt) - 1
        for length, (_, told) in zip(self.turn_lengths, [*self.observations, (0, ())], strict=True):
            places += range(start, start + length)
            start += length + len(told)
        return places


def samples_of(turns: Sequence[Turn], advantage: float = 0.0, weight: float = 0.0, env: str = "") -> Iterator[Sample]:
    """An episode's samples, in the order of their last turns. A turn joins the sample that its prompt extends."""
    samples: list[tuple[Tokens, Sample]] = []
    for turn in turns:
        extended = (
            at for at, (so_far, _) in reversed(list(enumerate(samples))) if turn.prompt[: len(so_far)] == so_far
        )
        if (at := next(extended, None)) is not None:
            so_far, sample = samples.pop(at)
            if sample.steered_from is None and turn.steered_from is not None:
                sample = replace(sample, steered_from=len(sample.tokens) + turn.steered_from)
            sample = replace(
                sample,
                tokens=sample.tokens + turn.tokens,
                sampled_logprobs=array("f", sample.sampled_logprobs) + array("f", turn.logprobs),
                observations=(*sample.observations, (len(sample.tokens), turn.prompt[len(so_far) :])),
            )
        else:
            sample = Sample(
                turn.prompt, turn.tokens, turn.logprobs, advantage, weight, env, steered_from=turn.steered_from
            )
        samples.append((turn.prompt + turn.tokens, sample))
    return (sample for _, sample in samples)


class Measured(NamedTuple):
    """A sample's tokens under the learner's weights as they are."""

    logprobs: PerToken
    statistics: PerToken = ()


@dataclass(frozen=True, slots=True)
class TokenEstimates:
    """What the learner finds of a reply before the step's updates. It has only what the algorithm needs."""

    values: PerToken = ()
    log_ratios: PerToken = ()
    """The log of the sampler's probability over the reference model's, for each token."""
    entropies: PerToken = ()

    def __add__(self, later: "TokenEstimates") -> "TokenEstimates":
        return TokenEstimates(
            self.values + later.values, self.log_ratios + later.log_ratios, self.entropies + later.entropies
        )
