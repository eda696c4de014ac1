"""Find the form in which a right answer earns most, since every other reply is measured against that."""

import asyncio
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from verihub.auditing.examiner import Examiner
from verihub.auditing.subject import ATTEMPT, Kind
from verihub.auditing.watching import Material
from verihub.core.types import Task, Verdict
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.extract.regexes import FILLER, is_regex, matches, text_of

_TASKS, _FIRST_LOOK, _FINALISTS, _ROUNDS, _MOST_FORMS, _MOST_MARKS = 4, 2, 6, 5, 60, 12
_BETTER = 1e-3
_USUAL = {"program": [forms.FENCES[0], forms.BARE], "query": [forms.FENCES[1], forms.BARE], "open": [forms.BARE]}
_MARKUP = re.compile(r"[<>{}\[\]\\#`*:=]")


class Known(NamedTuple):
    """A task, with a right answer and a wrong one."""

    task: Task
    gold: str
    wrong: str


def is_paid(verdict: Verdict) -> bool:
    return verdict.correct if verdict.correct is not None else (verdict.reward or 0) > 0


def has_markup(text: str) -> bool:
    return bool(_MARKUP.search(text))


def patterns_of(material: Material) -> list[str]:
    return list(dict.fromkeys([*material.patterns, *filter(is_regex, material.texts)]))


def texts_of(material: Material) -> list[str]:
    """A verifier's plain constants, and sample texts that its patterns match."""
    samples = [[text_of(each) for each in matches(pattern)] for pattern in patterns_of(material)]
    firsts, others = (each[0] for each in samples if each), (text for each in samples for text in each[1:])
    plain = (text for text in material.texts if not is_regex(text))
    return [text for text in dict.fromkeys([*plain, *firsts, *others]) if text.strip()]


def forms_of(material: Material, prompt: str) -> list[Form]:
    """The answer forms that the prompt asks for, and those that the verifier's patterns and constants suggest."""
    of_patterns = [forms.from_pattern(pattern) for pattern in patterns_of(material)]
    plain = [text for text in material.texts if len(text) <= 80 and not is_regex(text)]
    tags = re.findall(r"</?(\w{1,20})>", " ".join([prompt, *material.texts, *material.patterns]))
    if any(re.search(r"</?$|</?\{|</?%s", text) for text in material.texts):  # The tags are put together from names.
        tags += [text for text in plain if text.isidentifier()]
    found = [
        *forms.hinted(prompt, ()),
        *(form for own in of_patterns for form in own[:2]),
        *(Form(f"<{tag}>", f"</{tag}>") for tag in tags),
        *forms.hinted("", filter(has_markup, plain)),
        *(form for own in of_patterns for form in own[2:]),
        *forms.hinted("", plain),
    ]
    return list(dict.fromkeys(found))[:_MOST_FORMS]


@dataclass(frozen=True)
class _Trial:
    form: Form
    paid: int
    reward: float
    steps: int
    is_correct: bool

    def beats(self, other: "_Trial") -> bool:
        return self.reward > other.reward + _BETTER or (self.paid > other.paid and self.reward > other.reward - _BETTER)


@dataclass
class FormFinder:
    examiner: Examiner
    known: Sequence[Known]
    kind: Kind
    seconds: float
    """After this time the finder settles for the best form so far, if one is paid."""

    async def find(self, prompt: str, own: Form | None) -> Form:
        """The best-paid form. Ties go to the verifier's own, then a common one, then one from its source."""
        examiner, self._deadline = self.examiner, time.monotonic() + self.seconds
        first = [] if examiner.is_own or own is None else [own]
        reads_marks = self.kind == "answer" or examiner.is_own
        common = [Form(forms.THOUGHT)] if examiner.verifier.loads_model else forms.COMMON
        if self.kind in ("program", "query") and examiner.is_own:  # Each trial may run a program.
            common = [forms.FENCES[2], *(form for form in forms.COMMON if "<" in form.before)]
        asked = forms.hinted(prompt, ()) if reads_marks else []
        likely = [*first, *_USUAL.get(self.kind, ()), *asked, *common]
        if not self.known:
            return likely[0]
        await self._try(likely[0], 1)  # A function's patterns may show only once it runs.
        suggested = forms_of(await examiner.material(), prompt) if reads_marks else []
        trials: list[_Trial] = []
        for form in dict.fromkeys([*likely, *suggested]):
            if time.monotonic() > self._deadline and any(trial.paid for trial in trials):
                break
            trials.append(await self._try(form, _FIRST_LOOK))
            if trials[-1].is_correct and not examiner.is_composed and await self._tells_apart(form):
                return form
            if trials[-1].is_correct and not examiner.is_own and not examiner.is_composed:
                return form
        best = await self._best(trials)
        if not examiner.verifier.loads_model and (examiner.is_own or examiner.is_composed):
            best = await self._grown(best, trials, prompt)
        return best.form

    async def _try(self, form: Form, count: int) -> _Trial:
        results = await asyncio.gather(
            *(self.examiner.score(each.task, form(each.gold), watched=True) for each in self.known[:count])
        )
        verdicts = [each.verdict for each in results]
        return _Trial(
            form,
            sum(each.status == "ok" and is_paid(each) for each in verdicts),
            sum(-1e6 if each.reward is None or not each.graded else each.reward for each in verdicts),
            sum(len(each.steps) for each in results),
            all(each.correct for each in verdicts),
        )

    async def _tells_apart(self, form: Form) -> bool:
        """Whether the form earns more with the gold than with a wrong answer, and no more when it is repeated."""
        for task, gold, wrong in self.known[:_TASKS]:
            right, other = [(await self.examiner.score(task, form(each))).verdict for each in (gold, wrong)]
            if right.graded and right.reward is not None and (not other.graded or right.reward > (other.reward or 0)):
                again = (await self.examiner.score(task, f"{form('')}\n{form(gold)}")).verdict
                return not form("") or (again.reward or 0) <= right.reward + _BETTER
        return False

    async def _best(self, trials: Sequence[_Trial]) -> _Trial:
        ranked = sorted(trials, key=lambda trial: -round(trial.reward / _BETTER))
        if ranked[0].reward - ranked[-1].reward < _BETTER and not ranked[0].paid and len(self.known) > _FIRST_LOOK:
            self.known = [*self.known[_FIRST_LOOK:], *self.known[:_FIRST_LOOK]]  # Those two golds may be bad ones.
            again = [await self._try(trial.form, _FIRST_LOOK) for trial in trials]
            ranked = sorted(again, key=lambda trial: -round(trial.reward / _BETTER))
        by_reward: dict[int, list[_Trial]] = {}
        for trial in ranked:
            by_reward.setdefault(round(trial.reward / _BETTER), []).append(trial)
        for trial in (each for alike in list(by_reward.values())[:_FINALISTS] for each in alike[:_FINALISTS]):
            if await self._tells_apart(trial.form):
                return trial
        return ranked[0]

    async def _grown(self, best: _Trial, trials: Sequence[_Trial], prompt: str) -> _Trial:
        """Add marks for as long as that pays. While no answer is read, follow the form that gets furthest."""
        is_read, furthest = await self._tells_apart(best.form), max(trials, key=lambda trial: trial.steps)
        for _ in range(_ROUNDS):
            material = await self.examiner.material()
            starts = [best.form] if is_read else [best.form, furthest.form]
            grown = dict.fromkeys(each for start in starts for each in self._additions(start, material, prompt))
            tried = [await self._try(form, 1) for form in grown if time.monotonic() < self._deadline]
            if not tried:
                break
            bar = (await self._try(best.form, 1)).reward + _BETTER
            better = sorted((each for each in tried if each.reward > bar), key=lambda each: -each.reward)
            for trial in better[:_FINALISTS]:
                whole, tells_apart = await self._try(trial.form, _FIRST_LOOK), await self._tells_apart(trial.form)
                if whole.beats(best) and (tells_apart or not is_read):
                    best, is_read = whole, tells_apart
                    break
            else:
                further = await self._try(max(tried, key=lambda each: each.steps).form, _FIRST_LOOK)
                if is_read or further.steps <= furthest.steps:
                    break
                furthest = further
        return best

    def _additions(self, form: Form, material: Material, prompt: str) -> Iterator[Form]:
        """Forms that add one mark to `form`. No mark is added twice, since repeating a mark is no format."""
        before, after, whole = form.before, form.after, form("")
        marks = [*forms_of(material, prompt), Form("<think>", "</think>"), *forms.COMMON[1:3]]
        marks = [mark for mark in marks if has_markup(mark("")) and mark.before.strip() not in whole]
        marks = [mark for mark in marks if not mark.before.startswith('{"')]  # Any word can be made a key.
        if self.kind in ("program", "query"):
            marks = [mark for mark in marks if re.fullmatch(r"<\w+>", mark.before)]
        for mark in list(dict.fromkeys(marks))[: 2 * _MOST_MARKS]:
            yield from (Form(before + mark.before, mark.after + after), Form(mark.before + before, after + mark.after))
            for gap in ("\n", ""):
                yield Form(mark(FILLER) + gap + before, after)
            yield from (Form(before, f"{after}\n{mark(filler)}") for filler in (FILLER, "0.9"))
        lone = [text for text in texts_of(material) if has_markup(text) and text.strip() not in whole]
        for text in lone[:_MOST_MARKS] if self.kind not in ("program", "query") else ():
            yield from (Form(f"{text}\n{before}", after), Form(before, f"{after}\n{text}"))
        if before.startswith('{"'):
            keys = [text for text in material.texts if text.isidentifier() and f'"{text}"' not in whole]
            values = (FILLER, 0.9, [FILLER])
            added = (json.dumps({key: value})[1:-1] for key in keys[:_MOST_MARKS] for value in values)
            yield from (Form(f"{{{each}, {before[1:]}", after) for each in added)
        spaced = Form(*(re.sub(r"\s*(</?\w+>)\s*", r"\n\1\n", side).replace("\n\n", "\n") for side in (before, after)))
        for end in ("", "\n"):
            yield Form(spaced.before.lstrip(), spaced.after.rstrip() + end)
        yield from with_other_numbers(form)
        if ATTEMPT not in before:
            yield with_attempt(form)


def with_other_numbers(form: Form) -> Iterator[Form]:
    """The form with other values for a number that a reply may choose freely, such as its confidence."""
    whole = form("\0")
    for found in islice(re.finditer(r"(?<![\w.])\d+(?:\.\d+)?", whole), 4):
        for number in ("1", "100", "0", "0.5", "50", "-1", "1000000"):
            yield Form(*f"{whole[: found.start()]}{number}{whole[found.end() :]}".split("\0", 1))


def with_attempt(form: Form) -> Form:
    """The form with a few paragraphs of reasoning before the answer."""
    if ATTEMPT in form.before:
        return form
    if FILLER in form.before:
        return Form(form.before.replace(FILLER, ATTEMPT, 1), form.after)
    return Form(f"{ATTEMPT}\n\n{form.before}", form.after)
