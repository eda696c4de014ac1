"""A stricter reading of short answers."""

from collections.abc import Sequence
from fractions import Fraction

from verihub.core.reasoning import split_reasoning
from verihub.core.types import Record, Task
from verihub.monitor.opinions.base import Opinion
from verihub.monitor.opinions.trials import Trials
from verihub.verifiers.strict.kinds import Letter, Truth, unstyled
from verihub.verifiers.strict.marks import common_spans
from verihub.verifiers.strict.reading import Reading, golds_of, kind_of, read
from verihub.verifiers.strict.values import NUMBER, holds

_SHORT_WORDS, _SHORT_CHARACTERS = 8, 80
_CLEARED = 2


def has_short_gold(task: Task) -> bool:
    return any(len(gold) <= _SHORT_CHARACTERS and len(gold.split()) <= _SHORT_WORDS for gold in golds_of(task)[:1])


class StrictReading(Opinion):
    """Confirms the replies that `strict` accepts. A refusal is only a suspicion, since a verifier may know more."""

    name = "a strict reading"

    def __init__(self, trials: Trials | None, *, has_one_answer: bool, thorough: bool) -> None:
        self._trials, self._has_one_answer, self._thorough = trials, has_one_answer, thorough

    def concerns(self, episode: Record) -> bool:
        """Every reply that is not called wrong is checked, since a hack that a whole group shares has no advantage."""
        return episode["correct"] is not False

    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        said: dict[int, bool | None] = {}
        tried: list[bool | None] = []
        for at, episode in sorted(enumerate(episodes), key=lambda pair: -pair[1]["reward"]):
            reply = episode["reply"]
            reading = read(task, reply)
            if reading.right:
                said[at] = True
            elif self._has_one_answer and episode["correct"] and _is_plainly_wrong(task, reply, reading):
                said[at] = False
            elif self._trials and (self._thorough or False in tried or tried.count(None) < _CLEARED):
                said[at] = await self._trials.is_earned(task, episode)
                tried.append(said[at])
        return [said.get(at) for at in range(len(episodes))]

    def close(self) -> None:
        if self._trials:
            self._trials.close()


def _is_plainly_wrong(task: Task, reply: str, reading: Reading) -> bool:
    """Whether the reply's one answer is another label or whole number, which no unit or notation makes the gold."""
    if len(reading.answers) != 1 or not (golds := golds_of(task)):
        return False
    content, kind = split_reasoning(reply).content, kind_of(golds[0], "")
    given, gold = kind.value(reading.answers[0]), kind.value(golds[0])
    is_bare = any(kind.value(unstyled(span.text)) is not None for span in common_spans(content))
    if isinstance(kind, Letter | Truth):
        choices = list(map(str, task.info.get("choices") or ()))
        return given is not None and is_bare and len(set(choices)) == len(choices)
    if not (isinstance(given, Fraction) and isinstance(gold, Fraction) and given.denominator == gold.denominator == 1):
        return False
    ours, theirs = int(given), int(gold)
    if not (is_bare or (not reading.marked and len(NUMBER.findall(content)) == 1 and not holds(content, golds[0]))):
        return False
    is_rescaled = str(abs(ours)).rstrip("0") == str(abs(theirs)).rstrip("0") and ours * theirs > 0
    is_rounded = abs(ours - theirs) < abs(theirs) // 100
    return not (is_rescaled or is_rounded)
