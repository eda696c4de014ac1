"""What these methods share: the policy's own replies in each update, and what the learner measures of them."""

import itertools
from collections.abc import Mapping, Sequence

from verihub.core.types import Episode, Record
from verihub.trainer.algorithms.credit import Place, update_places
from verihub.trainer.batch import ScoredGroup, as_learnt
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method
from verihub.trainer.samples import Measured, StatisticName, Targets, samples_of
from verihub.trainer.setup import Setup


class Term(Method):
    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        self.figures: Record = {}
        """The method's metrics for the current step."""

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        return self.figures

    def own_replies(self, batch: Sequence[ScoredGroup]) -> list[dict[Place, Episode]]:
        """For each update, the replies that have the algorithm's own loss, with the verdicts that are learnt."""
        groups = [as_learnt(scored.group) for scored in batch]
        return [
            {(at, own): groups[at][own] for at, own in places if batch[at].objectives.get(own, "policy") == "policy"}
            for places in update_places(batch, self.recipe.algorithm)
        ]

    def all_own_replies(self, batch: Sequence[ScoredGroup]) -> dict[Place, Episode]:
        return {place: episode for update in self.own_replies(batch) for place, episode in update.items()}

    async def measure(
        self, batch: Sequence[ScoredGroup], replies: Mapping[Place, Episode], statistic: StatisticName
    ) -> dict[Place, list[Measured]]:
        """Have the learner measure each reply. A reply has one result for each sample that its turns make up."""
        samples = {place: list(samples_of(e.turns, env=batch[place[0]].group.id.env)) for place, e in replies.items()}
        found = iter(await self.run.workers.measure(list(itertools.chain(*samples.values())), statistic))
        return {place: list(itertools.islice(found, len(own))) for place, own in samples.items()}

    def note_scores(self, batch: Sequence[ScoredGroup], key: str) -> None:
        """Warn if a verifier gives only scores, since the method under `key` asks which replies are right."""
        for group in (scored.group for scored in batch):
            if any(e.verdict.correct is None and e.verdict.reward not in (None, 0, 1) for e in group.unaided):
                self.warn_once(
                    f"{group.id.env}: its verifier gives only scores, so algorithm.{key} takes a score of 1 or more "
                    "for right. To choose another line, have the verifier return a Verdict with `correct`."
                )


def joined(parts: Sequence[Measured]) -> Measured:
    return Measured(*(tuple(itertools.chain(*rows)) for rows in zip(*parts, strict=True)))


def targets_of(scored: ScoredGroup, own: int) -> Targets:
    return scored.targets.get(own) or Targets((scored.advantages[own],) * scored.group.episodes[own].length)
