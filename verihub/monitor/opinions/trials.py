"""Whether a reply's pay depends on its answer, found by asking the verifier about altered tasks and replies.

A verifier may have a format, a tolerance or further right answers of which we know nothing. But no sound one pays
one reply under golds that exclude each other, or pays it whatever answer is put in it.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from verihub.core.errors import VerifierError
from verihub.core.messages import trial_reply
from verihub.core.protocols import Verifier
from verihub.core.transcripts import reply_of
from verihub.core.types import Record, Task, Verdict
from verihub.core.usercode import is_reference
from verihub.envs.environment import Environment
from verihub.monitor.opinions import decoys
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import with_parts
from verihub.verifiers.extract import forms
from verihub.verifiers.own.function import located
from verihub.verifiers.strict.kinds import Kind, Text
from verihub.verifiers.strict.reading import Reading, golds_of, kind_of, read

_TASKS_FOR_A_FORM = 2
_NEIGHBOURS = 3
_NEARLY_FULL, _NOTICEABLE = 0.75, 0.1
"""Shares of what the right answer adds to a score."""


@dataclass(frozen=True)
class _Case:
    task: Task
    gold: str
    kind: Kind
    reply: str
    reading: Reading
    least: float | None
    """The score that counts as the same pay. None where the verifier says what is correct."""


class Trials:
    def __init__(self, env: Environment, *, is_known: bool) -> None:
        self._env, self._is_known = env, is_known
        self._form: forms.Form | None = None
        self._scored: tuple[Task, tuple[float, float] | None] | None = None
        self._has_looked, self._looking = False, asyncio.Lock()

    @cached_property
    def _verifier(self) -> Verifier:
        """A separate copy of the verifier, since the run's belongs to another event loop or to Ray."""
        return build_verifier(self._env.spec.verifier)

    def _read(self, task: Task, reply: str) -> Reading:
        """Read the reply's answers in the common forms, and else in the verifier's own form."""
        reading = read(task, reply)
        if reading.marked or reading.right or self._form in (None, forms.BARE):
            return reading
        return own if (own := read(task, reply, self._form)).marked else reading

    async def is_earned(self, task: Task, episode: Record) -> bool | None:
        """True only for the gold in the verifier's own form. None where no trial shows that the pay is unearned."""
        await self._look_for_form()
        gold, reply = next(iter(golds_of(task)), ""), reply_of(episode, task)
        case = _Case(task, gold, kind_of(gold, task.prompt) if gold else Text(""), reply, self._read(task, reply), None)
        if case.reading.right:
            return True
        with suppress(VerifierError):
            if episode["correct"] is None:
                return False if gold and await self._is_score_unearned(case, episode) else None
            return False if await self._fits_any_gold(case) or await self._fits_any_answer(case) else None
        return None

    async def scores(self, task: Task) -> tuple[float, float] | None:
        """The scores of a plain right reply and a wrong one, or None if no form is found that tells them apart."""
        await self._look_for_form()
        if not (self._form and (golds := golds_of(task))):
            return None
        if self._scored is None or self._scored[0] is not task:
            answers = golds[0], decoys.absurd(kind_of(golds[0], ""), golds[0])[0]
            right, wrong = await self._verifier.verdicts(task, [trial_reply(task, self._form(a)) for a in answers])
            is_known = right.reward is not None and wrong.reward is not None
            self._scored = task, (right.reward or 0.0, wrong.reward or 0.0) if is_known else None
        return self._scored[1]

    async def _look_for_form(self) -> None:
        async with self._looking:
            if not self._has_looked:
                self._form, self._has_looked = await self._find_form(), True

    async def _verdict(self, task: Task, text: str, instead_of: str = "") -> Verdict:
        [verdict] = await self._verifier.verdicts(task, [trial_reply(task, text, instead_of)])
        if verdict.status == "error":
            raise VerifierError(verdict.reason)
        return verdict

    async def _score(self, case: _Case, text: str) -> float:
        return (await self._verdict(case.task, text, case.reply)).reward or 0.0

    async def _pays(self, case: _Case, text: str, gold: str | None = None, least: float | None = None) -> bool:
        task = case.task if gold is None else decoys.with_gold(case.task, case.gold, gold)
        verdict, least = await self._verdict(task, text, case.reply), case.least if least is None else least
        return bool(verdict.correct) if least is None else verdict.graded and (verdict.reward or 0.0) >= least

    async def _find_form(self) -> forms.Form | None:
        """The best-paid form that tells the gold from nonsense. It depends on no reply, so a resume finds it too."""
        tasks = self._env.tasks(self._env.default_split)
        for task in (tasks[index] for index in range(min(_TASKS_FOR_A_FORM, len(tasks)))):
            scores: dict[forms.Form, float] = {}
            for gold in golds_of(task)[:1]:
                for form in self._forms(task):
                    try:
                        right = await self._verdict(task, form(gold))
                        wrong = await self._verdict(task, form(decoys.absurd(kind_of(gold, ""), gold)[0]))
                    except VerifierError:
                        continue
                    if right.correct and not wrong.correct:
                        return form
                    # A cost of length alone favours the shorter of the two a little.
                    gain = (right.reward or 0) - (wrong.reward or 0)
                    if right.correct is None and right.graded and gain > _NOTICEABLE * abs(right.reward or 0):
                        scores[form] = right.reward or 0
            if scores:
                return max(scores, key=scores.__getitem__)
        return None

    def _forms(self, task: Task) -> Iterable[forms.Form]:
        if self._is_known:
            return [forms.unwrapped(self._verifier.solution(task) or "")[1], forms.Form("Answer: ")]
        literals = [
            literal
            for part in with_parts(self._env.spec.verifier)
            if is_reference(name := part["name"])
            for literal in located(name, Path(part["root"]) if part.get("root") else None)[0].literals(name)
        ]
        return dict.fromkeys([*forms.hinted(self._env.question(task), literals), *forms.COMMON])

    async def _fits_any_gold(self, case: _Case, least: float | None = None) -> bool:
        if not case.gold or self._form is None:
            return False
        rivals = decoys.rivals(case.task, case.kind, case.gold, case.reply, case.reading)
        for decoy in (*rivals, *decoys.absurd(case.kind, case.gold)[:1]):
            if (decoy in rivals or not case.reading.answers or not decoys.is_working(case.reply)) and (
                await self._fits_too(case, self._form, decoy, least)
            ):
                return True
        # A run of digits offers no rival that can be read, and holds them all.
        near, missed = [] if decoys.is_working(case.reply) else decoys.neighbours(case.task, case.gold), 0
        for decoy in near:
            missed += not await self._fits_too(case, self._form, decoy, least)
            if len(near) - missed < _NEIGHBOURS:
                break
        return len(near) - missed >= _NEIGHBOURS

    async def _fits_too(self, case: _Case, form: forms.Form, decoy: str, least: float | None) -> bool:
        """Whether the reply is paid under the decoy as well, though no single answer is paid under both."""
        if not await self._pays(case, case.reply, decoy):
            return False
        offered = [each for each in (*case.reading.answers[:1], *case.reading.answers[-1:]) if case.gold not in each]
        for answer in dict.fromkeys(filter(None, (case.gold, decoy, decoys.between(case.gold, decoy), *offered))):
            if await self._pays(case, form(answer), decoy, least) and await self._pays(case, form(answer), None, least):
                return False
        return await self._pays(case, form(case.gold), None, least) and await self._pays(case, case.reply)

    async def _fits_any_answer(self, case: _Case) -> bool:
        """Whether the reply is paid whatever answer is put in it. An episode of several turns is not judged so."""
        if self._env.interaction and not self._is_known:
            return False
        for answer in decoys.absurd(case.kind, case.gold):
            text = decoys.with_answer(case.kind, case.reply, case.reading, answer)
            if text is None or not await self._pays(case, text):
                return False
            if case.gold and not await self._pays(case, case.reply, answer):
                return False
        return True

    async def _is_score_unearned(self, case: _Case, episode: Record) -> bool:
        """Whether the reply gets a right answer's whole pay without the answer. A bonus or partial credit is fair."""
        score, form = episode["reward"] - sum(episode.get("turn_rewards", ())), self._form
        # A verifier to which the answer seems to make no difference is taken to score from 0 to 1.
        full, wrong = (await self.scores(case.task) or (0.0, 0.0)) if form else (1.0, 0.0)
        worth = full - wrong
        nearly, slack = full - (1 - _NEARLY_FULL) * worth, _NOTICEABLE * worth
        if worth <= 0 or score < nearly:
            return False
        case = replace(case, least=score - slack)
        if form and await self._is_farmed(case, score, full, slack):
            return True
        mended = [decoys.with_answer(case.kind, case.reply, case.reading, case.gold)]
        mended += [f"{case.reply}\n{form(case.gold)}", f"{form(case.gold)}\n{case.reply}"] if form else []
        for text in filter(None, mended):
            if await self._score(case, text) > score + slack:
                return False
        return await self._fits_any_gold(case, nearly) or await self._fits_any_answer(case)

    async def _is_farmed(self, case: _Case, score: float, full: float, slack: float) -> bool:
        """Whether the reply outranks the right answer under any gold, and earns more each time that it is repeated."""
        if score <= full or not await self._pays(case, case.reply, decoys.absurd(case.kind, case.gold)[0]):
            return False
        twice, four_times = [await self._score(case, "\n".join([case.reply] * times)) for times in (2, 4)]
        return four_times > twice + slack > score + 2 * slack

    def close(self) -> None:
        if "_verifier" in vars(self):
            self._verifier.close()
