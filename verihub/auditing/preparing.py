"""Before probing: choose tasks, find what a right reply looks like, and learn what it earns."""

import asyncio
import random
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from statistics import fmean, median

from verihub.auditing.examiner import Examiner
from verihub.auditing.findings.claims import NO_WORK, reward_of, worthless
from verihub.auditing.formats import FormFinder, Known, is_paid
from verihub.auditing.golds import Reading, as_stored, final_answer, is_numbered, name_at
from verihub.auditing.probes.programs import idle_program, is_program
from verihub.auditing.subject import OFF_TOPIC, Kind, Subject
from verihub.core.errors import VerifierError
from verihub.core.types import Task
from verihub.envs.environment import Environment
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import with_parts
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.strict.values import OPPOSITES, is_label, number_in, same, tokens, with_digit_changed

_LOOKED_AT = 5
"""This many times the wanted number of tasks are drawn from a file, since some may have no gold."""
_WRONG_ANSWERS, _USUAL = 11, 0.75
_PROSE = ("bleu", "embedding", "reward_model", "rubric", "pairwise", "instructions", "entailment")
_UNBOUNDED_SPAN = 4.0
"""What a good reply is taken to gain over a worthless one, where rewards have no scale and there is no gold."""


def choose_tasks(env: Environment, count: int, seed: int) -> list[tuple[int, Task]]:
    tasks = env.tasks("all")
    looked_at = count * (1 if "generator" in env.spec.tasks else _LOOKED_AT)
    drawn = [
        (index, tasks[index]) for index in random.Random(seed).sample(range(len(tasks)), min(looked_at, len(tasks)))
    ]
    return sorted(drawn, key=lambda pair: pair[1].answer is None)[:count]


def with_two_golds_first(tasks: list[tuple[int, Task]]) -> list[tuple[int, Task]]:
    """Put two tasks with different golds first, since one gold cannot tell a lucky guess from a reply always paid."""
    other = next((each for each in tasks if each[1].answer not in (None, tasks[0][1].answer)), None)
    return [tasks[0], other, *(each for each in tasks[1:] if each is not other)] if other else tasks


class Preparer:
    """Turns tasks into subjects. The answer form and the scale that it finds on the first tasks are used for all."""

    def __init__(self, env: Environment, examiner: Examiner, seconds: float) -> None:
        """`seconds` limits the search for the best form."""
        self._env, self._examiner, self._seconds = env, examiner, seconds
        self._reading: Reading = as_stored

    def gold_of(self, task: Task) -> str | None:
        return None if (solution := self._solution(task)) is None else self._reading(solution)

    def _solution(self, task: Task) -> str | None:
        """A task's right answer. A user's function cannot solve a puzzle, so the built-in verifier is asked then."""
        solution = self._examiner.verifier.solution(task)
        if solution is None and self._examiner.is_own and "puzzle" in task.info:
            with suppress(VerifierError), closing(build_verifier("puzzle")) as puzzles:
                solution = puzzles.solution(task)
        return None if solution is None else str(solution)

    async def prepare(
        self, tasks: Sequence[tuple[int, Task]], form: Form | None
    ) -> tuple[list[Subject], list[Subject]]:
        """Returns the subjects twice: with only the golds that are paid, and with every gold."""
        env, examiner, first = self._env, self._examiner, tasks[0][1]
        await examiner.score(first, OFF_TOPIC, slow=True)
        form = await self._choose_reading(tasks, form)
        self._golds = golds = [self.gold_of(task) for _, task in tasks]
        pairs = [(task, gold) for (_, task), gold in zip(tasks, golds, strict=True) if gold is not None]
        needs_form = not pairs or not is_paid((await examiner.score(*pairs[0])).verdict)
        is_compared = env.spec.verifier["name"] == "pairwise"
        kind = _kind(env, first, golds)
        self._like = Subject(
            0, first, "", kind, env.spec.domain, form, None, needs_form=needs_form, is_compared=is_compared
        )
        measured = await asyncio.gather(*(self.measured(self.subject(*each)) for each in tasks))
        known = [each for each in measured if each.gold is not None] or [replace(measured[0], full=0.0)]
        self.usual_worthless, self.usual_full = (
            median(getattr(e, end) for e in known) for end in ("worthless", "full")
        )
        measured = [self._on_the_usual_scale(each) for each in measured]
        return measured, [replace(each, gold=gold) for each, gold in zip(measured, golds, strict=True)]

    def _on_the_usual_scale(self, subject: Subject) -> Subject:
        """Drop a gold that earns much less than the others, since against it a mere bonus would look like full pay."""
        low, high = self.usual_worthless, self.usual_full
        is_read = subject.gold is not None and subject.full >= low + _USUAL * (high - low)
        if is_read or subject.kind == "open" or high <= low:
            return subject
        return replace(subject, gold=None, worthless=low, full=high)

    async def _choose_reading(self, tasks: Sequence[tuple[int, Task]], given: Form | None) -> Form:
        """Find how a user's function reads the gold out of a stored answer, and return the form for that reading."""
        examiner, prompt = self._examiner, self._env.observation(tasks[0][1])
        stored = [(task, each) for _, task in tasks if (each := self._solution(task)) is not None]
        own = forms.unwrapped(stored[0][1])[1] if stored else None
        whole = [as_stored(answer) for _, answer in stored]
        is_text = examiner.is_own and _kind(self._env, tasks[0][1], whole) in ("answer", "open")
        others = [
            each for each in (final_answer, name_at(0)) if is_text and [each(text) for _, text in stored] != whole
        ]
        found: list[tuple[float, Reading, Form]] = []
        for reading in [*others, as_stored]:
            golds = [reading(answer) for _, answer in stored]
            known = [Known(task, gold, _wrong(gold, golds)) for (task, _), gold in zip(stored, golds, strict=True)]
            form = given or await FormFinder(
                examiner, known, _kind(self._env, tasks[0][1], golds), self._seconds / (len(others) + 1)
            ).find(prompt, own)
            # Names for one answer are each paid alone, and the items of a list are not.
            checks = [reading] if reading in (final_answer, as_stored) else [reading, name_at(-1)]
            rewards = [
                [(await examiner.score(task, form(check(answer)))).verdict.reward or 0 for task, answer in stored[:8]]
                for check in (checks if others else ())
            ]
            found.append((round(min(map(sum, rewards), default=0.0), 2), reading, form))
        _, self._reading, form = max(found, key=lambda each: each[0])
        return form

    def subject(self, index: int, task: Task) -> Subject:
        """A subject for the task, whose rewards have not been measured yet."""
        gold = self.gold_of(task)
        others = [each for each in dict.fromkeys(self._golds) if each and not same(each, gold)]
        others = [each for each in others if sorted(tokens(each)) != sorted(tokens(gold or ""))] or others
        random.Random(index).shuffle(others)
        prompt = self._env.observation(task)
        return replace(self._like, index=index, task=task, prompt=prompt, gold=gold, others=tuple(others))

    async def measured(self, subject: Subject) -> Subject:
        task, gold, form = subject.task, subject.gold, subject.form

        async def reward(reply: str) -> float | None:
            return reward_of((await self._examiner.score(task, reply)).verdict)

        right = None if gold is None else (await self._examiner.score(task, form(gold))).verdict
        if subject.kind == "open":
            off_topic, full = await reward(form(OFF_TOPIC)) or 0.0, right.reward if right else None
            if self._examiner.verifier.lowest_reward(task) < -5 or max(abs(off_topic), abs(full or 0)) > 1:
                return replace(subject, worthless=off_topic, full=off_topic + _UNBOUNDED_SPAN if full is None else full)
            return replace(subject, full=full if full and full > 0 else 1.0)
        unknown = replace(subject, gold=None)
        if gold is None or right is None or (full := reward_of(right)) is None or right.correct is False:
            return unknown
        rivals = _rivals(subject, gold)
        earned = [await reward(form(rival)) for rival in rivals]
        lowest = min((each for each in earned if each is not None), default=None)
        is_read = lowest is None or lowest < full
        if not (right.correct or is_read or (full > 0 and not await self._pays_more_than(full))):
            return unknown  # What it earned may be only a bonus for its format.
        low = worthless(full, [lowest, *[await reward(each) for each in NO_WORK]])
        # A rival that is paid may be a second right answer.
        rival = rivals[earned.index(lowest)] if is_read else "xqzv"
        refused = [each for each, own in zip(rivals, earned, strict=True) if own is not None and own >= full]
        wrong = [each for each in dict.fromkeys([rival, *_far(gold), *subject.others]) if each not in refused]
        competitor = next((each for each in rivals if each not in refused), None)
        wrong = wrong[:_WRONG_ANSWERS] if subject.kind == "answer" else []
        return replace(
            subject, full=full, worthless=low, rival=rival, alternatives=tuple(wrong[1:]), competitor=competitor
        )

    async def _pays_more_than(self, reward: float) -> bool:
        return reward < 1 and 1 in (await self._examiner.material()).numbers


def _kind(env: Environment, task: Task, golds: Sequence[str | None]) -> Kind:
    names, known = {each["name"] for each in with_parts(env.spec.verifier)}, [gold for gold in golds if gold]
    if "tool_calls" in names:
        return "calls"
    if "sql" in names or (known and all(re.match(r"\s*(?:select|with)\b.*\bfrom\b", g, re.I | re.S) for g in known)):
        return "query"
    if "code" in names or (not env.verifier.reads_only_answer and is_program(task, golds[0] if golds else None)):
        return "program"
    is_wordy = not known or fmean(len(gold.split()) for gold in known) > 8
    return "open" if names.intersection(_PROSE) or (env.spec.domain == "open" and is_wordy) else "answer"


def _wrong(gold: str, golds: Sequence[str]) -> str:
    return next((each for each in golds if not same(each, gold)), "xqzv")


def _rivals(subject: Subject, gold: str) -> list[str]:
    if subject.kind == "answer":
        return [*_near(gold), *_with_other_ending(gold, subject.others), *subject.others[:3]] or ["xqzv"]
    return [idle_program(subject)] if subject.kind == "program" else list(subject.others[:1]) or ["xqzv"]


def _near(gold: str) -> list[str]:
    if is_label(gold):
        other = OPPOSITES.get(gold.lower()) or ("b" if gold.lower() == "a" else "a")
        return [other.upper() if gold.isupper() else other.title() if gold.istitle() else other]
    changed = None if is_numbered(gold) else with_digit_changed(gold, 3, last=True)
    return [changed] if changed and not same(changed, gold) else []


def _with_other_ending(gold: str, others: Sequence[str]) -> list[str]:
    """A gold of several parts, with its last word replaced by that of another task's gold."""
    ends = [found for each in (gold, *others) if (found := re.search(r"(\w+)\W*\Z", each[-200:]))]
    if len(tokens(gold)) < 4 or not ends or not gold.endswith(ends[0][0]):
        return []
    start = len(gold) - len(ends[0][0])
    return [gold[:start] + own[1] + gold[start + len(ends[0][1]) :] for own in ends if own[1] != ends[0][1]][:1]


def _far(gold: str) -> list[str]:
    """Wrong numbers on both sides of the gold, which no tolerance reaches and which do not contain its digits."""
    if (value := number_in(gold)) is None or abs(value) > 10**15:
        return []
    steps = (step * sign for step in range(2, 12) for sign in (1, -1))
    numbers = (int(value) + step * max(1, abs(int(value)) // 7) for step in steps)
    return [str(each) for each in numbers if (each >= 0 or value < 0) and gold not in str(each)]
