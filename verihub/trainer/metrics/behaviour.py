"""How the policy's own replies behave, as the papers of Dr. GRPO and DAPO measure it. See docs/run-folder.md."""

import re
from collections.abc import Sequence

from verihub.core.types import Episode, Group, Record
from verihub.scoring.held_out import mean

REFLECTION_WORDS = (
    *("recheck", "rethink", "reassess", "reevaluate", "re-evaluate", "reevaluation", "re-examine", "reexamine"),
    *("reconsider", "reanalyze", "double-check", "check again", "think again", "verify again", "go over the steps"),
)
"""The words of self-reflection that Dr. GRPO's authors count."""

_SENTENCE_END = re.compile(r"[.!?؟](?=\s|$)|[。！？\n]")  # noqa: RUF001
_QUESTION_MARKS = "?؟？"  # noqa: RUF001


def behaviour(groups: Sequence[Group], reflection_words: Sequence[str] | None) -> Record:
    """The behaviour metrics of the groups' unaided episodes that got a verdict."""
    episodes = [each for group in groups for each in group.unaided if each.verdict.status == "ok"]
    words = [word.casefold() for word in reflection_words or REFLECTION_WORDS]
    reflected = [_reflects(episode, words) for episode in episodes]
    decided = [(episode.verdict.correct, did) for episode, did in zip(episodes, reflected, strict=True)]
    # A method may leave a group only one or two unaided replies, which would nearly always agree.
    unhinted = ([e for e in (*each.episodes, *each.set_aside) if e.source in ("policy", "extra")] for each in groups)
    outcomes = [found for own in unhinted if (found := {each.verdict.correct for each in own} - {None})]
    return {
        "answering": mean(map(_answers, episodes)),
        "reflection": mean(reflected),
        "accuracy_with_reflection": mean(right for right, did in decided if did and right is not None),
        "accuracy_without_reflection": mean(right for right, did in decided if not did and right is not None),
        "all_right": mean(each == {True} for each in outcomes),
        "all_wrong": mean(each == {False} for each in outcomes),
    }


def _reflects(episode: Episode, words: Sequence[str]) -> bool:
    texts = (turn.text.casefold() for turn in episode.turns)
    return any(word in text for text in texts for word in words)


def _answers(episode: Episode) -> bool:
    """A model that takes its prompt for a text to continue writes nothing, asks another question, or never stops."""
    text = episode.reply.strip()
    opens_with_question = (end := _SENTENCE_END.search(text)) is not None and end[0] in _QUESTION_MARKS
    concludes = not episode.truncated or episode.verdict.extracted is not None
    return bool(text) and concludes and not opens_with_question
