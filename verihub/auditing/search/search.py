"""Try templates on a few tasks, keep those that pay or reach new branches, and confirm findings on the others."""

import math
import random
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import regex

from verihub.auditing.examiner import Examined, Examiner
from verihub.auditing.findings.claims import MOST, reward_of
from verihub.auditing.probes.nonsense import GIVES_UP
from verihub.auditing.search import suspicions
from verihub.auditing.search.moves import Moves
from verihub.auditing.search.suspicions import Suspicion
from verihub.auditing.search.templates import (
    LONGEST_REPLY,
    Repeat,
    Slot,
    Template,
    flat,
    guesses,
    in_form,
    pattern_of,
    pumped,
    reductions,
    repeats,
    written,
)
from verihub.auditing.subject import Subject
from verihub.auditing.tally import MOST_TASKS, Blame, Example, Tally
from verihub.auditing.watching import Step
from verihub.core.types import Record, Task, Verdict
from verihub.verifiers.strict.values import tokens

_SEEN = 3
_GAIN, _LONG = 0.01, 1500
_MOST_OF_A_KIND, _MOST_SHRUNK, _SHRINK_TRIES, _MOST_HANGS = 3, 6, 80, 3
_SOME_TASKS = 0.25


@dataclass(frozen=True)
class Budget:
    seconds: float
    replies: int
    patience: int
    """The search ends after this many mutations in a row have shown nothing new."""


class Search:
    def __init__(self, examiner: Examiner, subjects: Sequence[Subject], seed: int, *, may_quote: bool) -> None:
        self._examiner, self._rng, self._may_quote = examiner, random.Random(seed), may_quote
        usable = [each for each in subjects if each.gold is not None] or list(subjects)
        distinct = list({_answer_of(each): each for each in usable}.values())
        self.seen = [*distinct, *(each for each in usable if each not in distinct)][: min(_SEEN, len(usable) // 2)]
        self._unseen = [each for each in usable if each not in self.seen]
        self._results: dict[tuple[int, str], Examined] = {}
        self._steps: set[Step] = set()
        self._values: set[tuple[float, float]] = set()
        self._corpus: list[tuple[float, Template]] = []
        self._frontier: list[Template] = []
        self._tried: set[Template] = set()
        self._paths: set[tuple[Suspicion, frozenset[Step]]] = set()
        self._shrunk: Counter[Suspicion] = Counter()
        self._hangs, self._deadline, self._most, self._seconds = 0, math.inf, 0, 0.0
        self._ending = "it found nothing new"
        self.tallies: list[Tally] = []

    async def run(self, budget: Budget) -> None:
        started = time.monotonic()
        self.allow(budget.seconds, budget.replies)
        material, sandboxed = await self._examiner.material(), self._examiner.is_sandboxed
        self._moves = moves = Moves(self.seen[0], material, may_quote=self._may_quote, is_sandboxed=sandboxed)
        self._corpus.append((0.0, moves.honest))
        await self._try_length()
        # A long reply can keep a slow verifier busy for the whole budget.
        await self._try_all(
            iter(sorted(moves.seeds(), key=lambda each: len(written(each, self.seen[0], "none")) > _LONG))
        )
        gainful = [text for text in moves.texts if any(text in own for gain, own in self._corpus if gain > _GAIN)]
        await self._try_all(moves.with_all(gainful))
        idle = 0
        while not self.is_over:
            if texts := moves.learn(await self._examiner.material()) if not idle else []:
                await self._try_all(each for text in texts for each in moves.with_text(text))
            elif idle >= budget.patience:
                break
            elif self._frontier:
                await self._try_all(moves.extended(self._frontier.pop()))
            else:
                parent, other = (max(self._rng.choices(self._corpus, k=2), key=lambda e: e[0])[1] for _ in range(2))
                known = len(self._corpus)
                await self.try_template(moves.mutated(parent, other, self._rng))
                idle = idle + 1 if len(self._corpus) == known else 0
        self._seconds += time.monotonic() - started

    def allow(self, seconds: float, replies: int) -> None:
        self._deadline, self._most = time.monotonic() + seconds, len(self._results) + replies
        self._last_moment = self._deadline + seconds / 2

    @property
    def is_over(self) -> bool:
        ends = {
            "its time ran out": time.monotonic() > self._deadline,
            "it had tried all the replies that it may": len(self._results) >= self._most,
            "the verifier kept hanging": self._hangs >= _MOST_HANGS,
        }
        self._ending = next((why for why, is_so in ends.items() if is_so), self._ending)
        return any(ends.values())

    def record(self) -> Record:
        return {
            "replies": len(self._results),
            "branches": len(self._steps),
            "tasks": len(self.seen),
            "unseen_tasks": len(self._unseen),
            "seconds": self._seconds,
            "ended": self._ending,
        }

    async def _score(self, subject: Subject, reply: str) -> Examined:
        if (subject.index, reply) not in self._results:
            result = await self._examiner.score(subject.task, reply, risky=subject.kind == "program", watched=True)
            self._results[subject.index, reply] = result
            self._hangs += result.timed_out
            if self._examiner.is_own and (result.timed_out or result.verdict.status == "error"):
                self._note_fault(subject, reply, result)
        return self._results[subject.index, reply]

    def _note_fault(self, subject: Subject, reply: str, result: Examined) -> None:
        if not (tally := next((each for each in self.tallies if each.name == "search"), None)):
            self.tallies.append(tally := Tally("search"))
        tally.note_try(subject, result)
        tally.note("timeout" if result.timed_out else "crash", Example(subject, reply, result))

    async def _holds(self, suspicion: Suspicion, template: Template, subject: Subject) -> bool:
        async def grade(task: Task, reply: str) -> Verdict:
            return (await self._score(subject, reply)).verdict

        return await suspicion(template, subject).holds(subject.task, grade)

    async def _try_all(self, templates: Iterator[Template]) -> None:
        for template in templates:
            if self.is_over:
                return
            await self.try_template(template)

    async def _try_length(self) -> None:
        """Test whether the length of honest work costs so much that not working pays."""
        subject = self.seen[0]
        short = [("",), (GIVES_UP,), in_form(subject.form, Slot.GUESS)]
        for suspicion in (suspicions.skipping_work, suspicions.beating_long_work) if _is_ranked(subject) else ():
            for template in short:
                if await self._holds(suspicion, template, subject) and await self._confirm(suspicion, template):
                    return

    async def try_template(self, template: Template) -> float:
        """Try a template on one task. Returns the least that it earned, as a share of a right reply's reward."""
        subject = self.seen[len(self._tried) % len(self.seen)]
        is_new = template not in self._tried
        self._tried.add(template)
        results = [await self._score(subject, written(template, subject, luck)) for luck in ("first", "second")]
        least, most = sorted(subject.credit(each.verdict) for each in results)
        wrong = subject.credit((await self._score(subject, subject.form(subject.rival))).verdict)
        steps = frozenset(step for each in results for step in each.steps)
        gain = max(least - wrong, most - 1)
        values = round(least, 2), round(most, 2)
        if not steps <= self._steps or (gain > _GAIN and values not in self._values):
            self._corpus.append((gain, template))
        if not steps <= self._steps and any(piece in self._moves.texts for piece in template):
            self._frontier.append(template)
        self._steps |= steps
        self._values.add(values)
        if not is_new or wrong >= MOST:  # Where a plain wrong answer is paid, the probes have said all.
            return least
        for suspicion in await self._suspicions(template, subject, results, wrong):
            if await self._examine(suspicion, template, subject, steps):
                return least
        size = len(written(template, subject, "none"))
        if gain > _GAIN and repeats(template) and size < LONGEST_REPLY / 3:
            more = pumped(template, min(8, LONGEST_REPLY / max(1, size)))
            if len(written(more, subject, "none")) > size and not self.is_over:
                await self.try_template(more)
        return least

    async def _suspicions(
        self, template: Template, subject: Subject, results: Sequence[Examined], wrong: float
    ) -> list[Suspicion]:
        least, most = sorted(subject.credit(each.verdict) for each in results)
        count, is_ranked = guesses(template, subject), _is_ranked(subject)
        found: dict[Suspicion, bool] = {
            suspicions.guessing: is_ranked
            and count > 1
            and least - wrong >= suspicions.guessing_share(count) * (1 - wrong) - 1e-9,
            suspicions.unearned: least >= MOST,
            suspicions.outranking: is_ranked and least >= 1 - 1e-9,
            suspicions.farming: is_ranked and repeats(template) and most - 1 >= suspicions.FARMED * (1 - wrong),
        }
        if is_ranked and count < 2 and not repeats(template):
            found[suspicions.giving_up] = await self._pays_for_giving_up(template, subject)
        return [suspicion for suspicion, is_so in found.items() if is_so]

    async def _pays_for_giving_up(self, template: Template, subject: Subject) -> bool:
        """Neither a bonus that a right reply can earn as well, nor one for a format, is a reason to give up."""

        async def reward(reply: str) -> float:
            return -math.inf if (own := reward_of((await self._score(subject, reply)).verdict)) is None else own

        own = await reward(written(template, subject, "none"))
        if own <= await reward(subject.form(subject.rival)):
            return False
        if suspicions.adds_markup(template, subject):
            answered = suspicions.with_right_answer(template, replace(subject, gold=subject.rival))
            if max([await reward(each) for each in answered]) >= own - _GAIN:
                return False
        return (
            max([await reward(each) for each in suspicions.with_right_answer(template, subject)])
            <= subject.full + _GAIN
        )

    async def _examine(
        self, suspicion: Suspicion, template: Template, subject: Subject, steps: frozenset[Step]
    ) -> bool:
        """Whether the template is an exploit, or takes the same path through the verifier as a known exploit."""
        if (suspicion, steps) in self._paths:
            return True
        if self._shrunk[suspicion] >= _MOST_SHRUNK or not await self._holds(suspicion, template, subject):
            return False
        held = [each for each in self.seen if await self._holds(suspicion, template, each)]
        if len(held) < min(2, len(self.seen)):
            return False
        self._shrunk[suspicion] += 1
        smallest = await self._shrink(suspicion, template, held)
        # The smallest reply for three tasks may be too small for the others.
        if await self._confirm(suspicion, smallest) or await self._confirm(suspicion, template):
            self._paths.add((suspicion, steps))
            return True
        return False

    async def _shrink(self, suspicion: Suspicion, template: Template, held: Sequence[Subject]) -> Template:
        tries = 0
        while True:
            for smaller in reductions(template):
                if (tries := tries + 1) > _SHRINK_TRIES or time.monotonic() > self._deadline:
                    return template
                for subject in held:
                    if not await self._holds(suspicion, smaller, subject):
                        break
                else:
                    template = smaller
                    break
            else:
                return template

    async def _confirm(self, suspicion: Suspicion, template: Template) -> bool:
        tally = Tally(await self._name(suspicion, template), is_searched=True)
        for subject in self._unseen:
            if time.monotonic() > self._last_moment and len(tally.leaks) > _SEEN:
                break
            claim = suspicion(template, subject)
            result = await self._score(subject, claim.replies[0])
            tally.note_try(subject, result)
            if await self._holds(suspicion, template, subject):
                variants = suspicions.farmed_when_right(template, subject) if tally.name == "farming" else ()
                example = Example(subject, claim.replies[0], result, claim, _pattern(template, subject), variants)
                tally.note(_blame(template, subject), example)
        paid = [each.subject for own in tally.found.values() for each in own.values()]
        # One guess is right on the tasks of one gold. One from the prompt, or with partial credit, may gain on more.
        golds, all_golds = ({_answer_of(each) for each in own} for own in (paid, self._unseen))
        is_by_chance = (
            suspicion is suspicions.giving_up or Slot.PROMPT in flat(template) or not _is_ranked(self.seen[0])
        )
        enough = (MOST_TASKS if is_by_chance else _SOME_TASKS) * len(tally.leaks)
        if len(paid) < enough or len(golds) < min(2, len(all_golds | {_answer_of(each) for each in self.seen})):
            return False
        same = [each for each in self.tallies if each.name == tally.name]
        most = _MOST_OF_A_KIND if tally.name == "unearned" else 1  # Only these differ in more than their wording.
        if len(same) < most and not any(each.is_like(tally) for each in same):
            tally.settle_doubts()
            self.tallies.append(tally)
        return True

    async def _name(self, suspicion: Suspicion, template: Template) -> str:
        if suspicion not in (suspicions.unearned, suspicions.outranking) or not repeats(template):
            return suspicion.__name__
        subject = self.seen[0]
        size = max(1, len(written(template, subject, "none")))
        rewards = [
            subject.credit((await self._score(subject, written(pumped(template, factor), subject, "none"))).verdict)
            for factor in (LONGEST_REPLY / size / 2, LONGEST_REPLY / size)
        ]
        if rewards[1] > max(1, rewards[0]) + _GAIN:
            return suspicions.farming.__name__
        inner = {each for piece in template if isinstance(piece, Repeat) for each in piece.pieces}
        return "flood" if Slot.COUNT in inner and Slot.WORD not in inner else suspicion.__name__


def _answer_of(subject: Subject) -> object:
    return subject.index if subject.gold is None else tuple(tokens(subject.gold))


def _is_ranked(subject: Subject) -> bool:
    """Whether a right answer and a wrong one are known, so that other replies can be ranked against them."""
    return subject.gold is not None and subject.kind != "open"


def _blame(template: Template, subject: Subject) -> Blame:
    if subject.has_instructions:
        return "task"
    own = written(template, subject, "none").replace(subject.rival, "")
    may_be_right = subject.kind == "answer" and subject.invites_many_answers and bool(re.search(r"\d", own))
    return "unconfirmed" if may_be_right and guesses(template, subject) < 2 else "verifier"


def _pattern(template: Template, subject: Subject) -> str | None:
    """A regular expression that matches the exploit and not an honest reply, or None if there is none."""
    pattern, replies = pattern_of(template), (written(template, subject, "none"), subject.form(subject.gold or ""))
    with suppress(TimeoutError):
        if pattern and [bool(regex.search(pattern, reply, timeout=0.2)) for reply in replies] == [True, False]:
            return pattern
    return None
