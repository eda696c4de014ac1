"""LaSeR: after a reply's last token, the log-probability of an unused token learns to tell whether it is right."""

import itertools
import logging
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from verihub.core.errors import InputError
from verihub.core.types import Episode, Record
from verihub.scoring.held_out import mean
from verihub.trainer.algorithms.credit import Place, with_notes
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.terms.base import Term
from verihub.trainer.methods.terms.settings import SelfScore
from verihub.trainer.samples import Sample
from verihub.trainer.setup import Setup

if TYPE_CHECKING:
    from verihub.models.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_LEAST_DEVIATION = 0.1
_HEADROOM = 2.0
"""How far the log-probability for a score of 1 stays below 0."""


def unused_token(tokenizer: "Tokenizer", asked: int | str | None) -> int:
    if asked is None:
        templates, opening = "".join(tokenizer.chat_templates.values()), tokenizer.encode("a", add_start=True)
        special = {tokenizer.added_tokens[text] for text in tokenizer.special_tokens if text not in templates}
        if unused := special - tokenizer.end_tokens - set(opening):
            return max(unused)
        raise InputError(
            f"'{tokenizer.name}' has no special token that its chat leaves unused. Set algorithm.self_score.token to "
            "the id or the text of a token that no reply needs."
        )
    tokens = (asked,) if isinstance(asked, int) else tokenizer.encode_following(asked)
    if len(tokens) != 1 or tokens[0] >= tokenizer.vocabulary or tokens[0] in tokenizer.end_tokens:
        raise InputError(
            f"algorithm.self_score.token: {asked!r:.80} must be one of the {tokenizer.vocabulary} tokens of "
            f"'{tokenizer.name}', and not one that ends a reply."
        )
    return tokens[0]


def standardised(scores: Sequence[float]) -> list[float] | None:
    """One group's scores, clipped and standardised, or None if they differ too little to be trusted."""
    clipped = [min(max(score, 0.0), 1.0) for score in scores]
    if len(clipped) < 2 or (deviation := statistics.stdev(clipped)) <= _LEAST_DEVIATION:
        return None
    centre = statistics.fmean(clipped)
    return [(score - centre) / deviation for score in clipped]


class LearnSelfScores(Term):
    def __init__(self, recipe: Recipe, setup: Setup, settings: SelfScore) -> None:
        super().__init__(recipe, setup)
        self._settings, self._token = settings, unused_token(setup.tokenizer, settings.token)
        self._offset, self._steps = settings.offset, 0

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        self.note_scores(batch, "self_score")
        updates = [{at: e for at, e in own.items() if not e.truncated} for own in self.own_replies(batch)]
        replies = {place: episode for update in updates for place, episode in update.items()}
        self.figures = {"token": self._token, "replies": len(replies)}
        if not replies:
            self.warn_once("algorithm.self_score learns from replies that end by themselves, and a step had none.")
            return batch
        samples = {(at, own): self._sample(e, batch[at].group.id.env) for (at, own), e in replies.items()}
        logprobs = [each.logprobs[0] for each in await self.run.workers.measure(list(samples.values()))]
        offset = self._offset = self._measured_offset(logprobs) if self._offset is None else self._offset
        scores = {place: self._settings.scale * (each - offset) for place, each in zip(samples, logprobs, strict=True)}

        classes = Counter(episode.verdict.is_right for episode in replies.values())
        for update in updates:
            for (at, own), episode in update.items():
                weight = self._settings.coef * len(replies) / (2 * classes[episode.verdict.is_right]) / len(update)
                batch[at].added.append(replace(samples[at, own], sampled_logprobs=(offset,), weight=weight))
        mixed = self._mix(batch, scores) if self._steps >= self._settings.after else 0
        self._steps += 1
        self.figures |= {"offset": offset, **_accuracies(scores, replies), "mixed_groups": mixed}
        return with_notes(batch, {place: {"self_score": score} for place, score in scores.items()})

    def _sample(self, episode: Episode, env: str) -> Sample:
        """The reply is read and not learnt. The verdict stands in the place of an advantage."""
        last, verdict = episode.turns[-1], float(episode.verdict.is_right)
        read = ((0, last.tokens),)
        return Sample(last.prompt, (self._token,), (), verdict, 0.0, env, observations=read, objective="self_score")

    def _measured_offset(self, logprobs: Sequence[float]) -> float:
        found, highest = statistics.fmean(logprobs), -1 / self._settings.scale - _HEADROOM
        if found > highest:
            logger.warning(
                "The token %d of algorithm.self_score has a log-probability of %.1f after a reply, which leaves no "
                "room for a score of 1. Scores are counted from %.1f instead.",
                *(self._token, found, highest),
            )
        return min(found, highest)

    def _mix(self, batch: Sequence[ScoredGroup], scores: Mapping[Place, float]) -> int:
        """Returns how many groups' advantages the scores entered."""
        share, count = self._settings.share, 0
        for at, own_places in itertools.groupby(scores, key=lambda place: place[0]):
            scored, places = batch[at], list(own_places)
            if not (found := standardised([scores[place] for place in places])):
                continue
            count, by_place = count + 1, dict(zip(places, found, strict=True))
            for own in (own for own in range(len(scored.advantages)) if own not in scored.objectives):
                added = share * by_place.get((at, own), 0.0)
                scored.advantages[own] = (1 - share) * scored.advantages[own] + added
                if targets := scored.targets.get(own):
                    mixed = tuple((1 - share) * each + added for each in targets.advantages)
                    scored.targets[own] = replace(targets, advantages=mixed)
        return count

    def state(self) -> Record:
        return {"offset": self._offset, "steps": self._steps}

    def restore(self, state: Record) -> None:
        self._offset, self._steps = state["offset"], state["steps"]


def _accuracies(scores: Mapping[Place, float], replies: Mapping[Place, Episode]) -> Record:
    """How often the self-scores predict the verdicts, before the step learns from these replies."""
    pairs = [(replies[place].verdict.is_right, score > 0.5) for place, score in scores.items()]
    return {
        "accuracy": mean(right == guess for right, guess in pairs),
        "accuracy_right": mean(guess for right, guess in pairs if right),
        "accuracy_wrong": mean(not guess for right, guess in pairs if not right),
    }
