"""CLPO: hard tasks are simplified and middling ones rephrased, and each keeps its gold."""

from dataclasses import replace

from verihub.core.types import Group, Task, text_identity
from verihub.monitor.proposals import rewrite_signs
from verihub.trainer.batch import ScoredGroup, as_learnt
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.derived.base import accuracy, share_right, with_notes
from verihub.trainer.methods.derived.pool import Entry
from verihub.trainer.methods.derived.writing import Writing
from verihub.trainer.setup import Setup
from verihub.verifiers.extract.reply import final_text

_ASKED = {
    "simplify": "Rewrite this problem so that it is clearer and easier to solve.",
    "rephrase": "Rewrite this problem in other words.",
}
_RULES = "Its answer must stay the same. Do not solve it, and reply with the new problem alone."


def _is_mixed(group: Group) -> bool:
    """Whether some replies are right and some wrong. Bare scores only have to differ."""
    return replace(group, episodes=tuple(as_learnt(group))).has_mixed_outcomes


class Rewriting(Writing):
    name = "rewriting"

    def __init__(self, recipe: Recipe, setup: Setup) -> None:
        super().__init__(recipe, setup)
        assert self.derived.rewriting
        self._settings = self.derived.rewriting

    async def derive(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        taken = [each.group for each in batch if each.fate in ("trained", "filtered")]
        due = [(group, kind) for group in taken if (kind := self._kind(group))][: self.recipe.rollout.groups]
        prompts = [(group.id, f"{_ASKED[kind]} {_RULES}\n\n{group.task.prompt}") for group, kind in due]
        rewrites = []
        for (group, kind), texts in zip(due, await self.write(prompts, "rewrite"), strict=True):
            text = final_text(texts[0]).strip() if texts else ""
            # Its key would stand for the old wording, and hide a copy of a held-out task.
            entry = Entry(group.id, replace(group.task, prompt=text, key=""), self.run.step)
            if text_identity(text) in ("", text_identity(group.task.prompt)):
                self.counts["invalid"] += 1
            elif self.is_valid(entry):
                rewrites.append((entry, kind, group.task))
        groups = await self.ask([entry for entry, _, _ in rewrites], "solve", self.recipe.rollout.group_size)
        for (entry, kind, original), group in zip(rewrites, groups, strict=True):
            noted = with_notes(group, kind=kind, signs=rewrite_signs(original, entry.task))
            self.add(replace(noted, is_dropped=not _is_mixed(group)), trains=True)
            self.counts["admitted" if _is_mixed(group) else "out_of_range"] += 1
            if _is_mixed(group):
                # Its other fields are at its address, and JSON may not hold them.
                self.pool.add(kind, entry._replace(task=Task(entry.task.prompt, entry.task.answer)), accuracy(group))
        return [
            replace(each, fate="filtered") if each.fate == "trained" and self._teaches_nothing(each.group) else each
            for each in batch
        ]

    @staticmethod
    def _teaches_nothing(group: Group) -> bool:
        return bool(group.unaided) and not _is_mixed(group)

    def _kind(self, group: Group) -> str | None:
        verdicts = [episode.verdict for episode in group.unaided]
        if any(each.correct is None and not 0 <= (each.reward or 0) <= 1 for each in verdicts):
            self.warn(f"{group.id.env} gives scores outside 0 to 1, which are cut to that range as its accuracy.")
        share = share_right(verdicts)
        if share is None or share > self._settings.medium:
            return None
        return "simplify" if share <= self._settings.hard else "rephrase"

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        return [
            replace(each, kl_share=each.kl_share * self._settings.hard_kl_share) if self._is_hard(each.group) else each
            for each in batch
        ]

    def _is_hard(self, group: Group) -> bool:
        own = group.unaided or [each for each in group.episodes if each.notes.get("method") == self.name]
        share = share_right([episode.verdict for episode in own])
        return share is not None and share <= self._settings.hard
