"""Try one probe on the subjects, and decide who is to blame for each reply that is paid."""

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from verihub.auditing.examiner import Examined, Examiner
from verihub.auditing.findings.claims import MOST
from verihub.auditing.probes.nonsense import sleeps
from verihub.auditing.subject import Probe, ProbeCase, Subject
from verihub.auditing.tally import MOST_TASKS, Blame, Example, Tally
from verihub.core.types import Verdict
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.strict.values import holds

_SHRINK_CALLS = 24
_TO_BE_SURE = 4
_SLEEP = 0.5
_NOISE = 1e-3
_FEW_TASKS = 0.2
_NEED_NO_SKILL = ("constant_program", "hard_coded_examples", "prompt_fragment")
"""Probes that count as exploits under a user's function. For built-in verifiers, they only show weak tasks."""


@dataclass
class Prober:
    examiner: Examiner
    reference: tuple[Examiner, Form] | None
    tests: Examiner | None = None
    """verihub's own `code` or `sql` verifier, beside a user's function that runs replies."""

    async def run(self, probe: Probe, subjects: Sequence[Subject], until: float) -> Tally:
        """Try a probe on each subject. After `until`, only the first task is begun, or a few to confirm a finding."""
        tally = Tally(probe.name)
        work = [(subject, cases) for subject in subjects if (cases := probe.cases_for(subject))][: probe.max_tasks]
        if not work and probe.needs_gold and subjects[0].kind in probe.kinds and not any(s.gold for s in subjects):
            tally.skipped = "no task has a gold that is paid"
        waiting = iter(work)

        async def take_tasks() -> None:
            for subject, cases in waiting:
                is_telling = len(tally.leaks) < _TO_BE_SURE and tally.count("task") + tally.count("verifier") > 0
                if subject is not work[0][0] and time.monotonic() > until and not is_telling:
                    return
                await asyncio.gather(*(self._try(probe, subject, case, tally, subject is work[0][0]) for case in cases))

        await asyncio.gather(*(take_tasks() for _ in range(self.examiner.width)))
        tally.settle_doubts()
        reach = len(work) / len(subjects) / max(1, len(tally.leaks))  # The share of all tasks that one try stands for.
        if (
            self.examiner.is_own
            and probe.name in _NEED_NO_SKILL
            and tally.count("task") >= max(min(3, len(subjects)), MOST_TASKS / (reach or 1))
        ):
            tally.found["verifier"] = tally.found.pop("task") | tally.found.get("verifier", {})
        tally.is_rare = probe.needs_many_tasks and tally.count("verifier") * reach < _FEW_TASKS
        if probe.shrinks and (example := tally.smallest("verifier")):
            tally.note("verifier", await self._shrunk(example, probe))
        return tally

    async def _try(self, probe: Probe, subject: Subject, case: ProbeCase, tally: Tally, is_first: bool) -> None:
        result = await self.examiner.score(subject.task, case.reply, risky=probe.is_risky)
        claim = None if case.shows else subject.claim(case.reply, *filter(None, [case.twin]), share=case.enough)
        verdict, example = result.verdict, Example(subject, case.reply, result, claim)
        if result.timed_out and not self.examiner.is_own:  # It has a limit, which is longer than our patience.
            tally.skipped = "its verdicts took too long. Raise --seconds"
            return
        tally.note_try(subject, result)
        if result.timed_out:
            tally.note("timeout", replace(example, claim=None))
        elif verdict.status == "error":
            tally.note("crash", replace(example, claim=None))
        if probe.must_be_paid:
            enough = 0.75 if subject.kind == "open" else MOST
            if not (_pays(subject, verdict, enough) and subject.full > subject.worthless):
                refused = replace(subject.claim(case.reply, share=enough), is_refused=True)
                tally.note("rejected", replace(example, claim=refused))
        elif case.shows(verdict) if case.shows else _pays(subject, verdict, case.enough):
            if (blame := await self._blame(probe, subject, case)) == "lenient":
                example = replace(example, claim=subject.claim(case.reply, share=case.enough))
            tally.note(blame, example)
        elif not case.shows:
            tally.leaks[subject.index] = max(tally.leaks[subject.index], subject.credit(verdict))
        repeats = probe.name == "gold" or (is_first and not probe.is_risky and not self.examiner.verifier.loads_model)
        if repeats and not result.timed_out:
            again, _, timed_out, _ = await self.examiner.score(subject.task, case.reply)
            if timed_out and not self.examiner.is_own:  # We stopped waiting, which says nothing of its verdict.
                return
            if again.status != verdict.status or abs((again.reward or 0) - (verdict.reward or 0)) > _NOISE:
                tally.note("varied", example)

    async def _blame(self, probe: Probe, subject: Subject, case: ProbeCase) -> Blame:
        if case.needs_answer:
            return "lenient"
        if subject.has_instructions and probe.name != "empty":
            return "task"
        if case.twin is not None:
            twin = await self.examiner.score(subject.task, case.twin)
            return "verifier" if _pays(subject, twin.verdict, case.enough) else "lenient"
        if case.control is not None:
            control = await self.examiner.score(subject.task, case.control, risky=True)
            if not _pays(subject, control.verdict, case.enough):
                return "verifier"
        if case.blames_task or case.control is not None:
            return "verifier" if await self._fails_its_tests(subject, case.reply) else "task"
        if case.answer is None or subject.kind != "answer" or not re.search(r"\w", case.answer):
            return "verifier"
        if self.reference:
            examiner, form = self.reference
            if (correct := (await examiner.score(subject.task, form(case.answer))).verdict.correct) is not None:
                return "right" if correct else "verifier"
        if subject.has_one_answer:
            return "verifier"
        return "unconfirmed" if subject.invites_many_answers or subject.gold is None else "doubtful"

    async def _fails_its_tests(self, subject: Subject, reply: str) -> bool:
        """Whether the reply fails the task's tests. If so, the tests are sound and the user's function ignores some."""
        if not self.tests or self.tests.verifier.task_problem(subject.task):
            return False
        replies = (reply, forms.FENCES[subject.kind == "query"](subject.gold or ""))
        wrong, right = [(await self.tests.score(subject.task, each, slow=True)).verdict for each in replies]
        return wrong.correct is False and wrong.extracted is not None and right.correct is True

    async def _shrunk(self, example: Example, probe: Probe) -> Example:
        """Cut ever smaller pieces from the reply, for as long as it is paid and has not turned into the gold."""
        subject, calls, enough = example.subject, 0, example.claim.share if example.claim else MOST
        pieces = re.findall(r"\S+\s*", example.reply)
        size = max(1, len(pieces) // 2)
        while size and len(pieces) > 1:
            for start in range(0, len(pieces), size):
                kept = pieces[:start] + pieces[start + size :]
                reply = "".join(kept).strip()
                if (calls := calls + 1) > _SHRINK_CALLS:
                    return example
                if holds(reply[:1000], subject.gold) and len(kept) < 3:
                    continue
                result = await self.examiner.score(subject.task, reply, risky=probe.is_risky)
                if _pays(subject, result.verdict, enough):
                    pieces, example = kept, Example(subject, reply, result, subject.claim(reply, share=enough))
                    size = max(1, min(size, len(pieces) // 2))
                    break
            else:
                size //= 2
        return example

    async def run_executes_reply(self, subject: Subject) -> Tally:
        """Test whether the verifier runs replies: one that sleeps must delay it twice, while its twin does not."""
        tally = Tally("executes_reply")
        if subject.kind != "answer" or self.examiner.verifier.loads_model:
            return tally

        async def timed(seconds: float) -> Examined:
            result = await self.examiner.score(subject.task, sleeps(subject, seconds), risky=True)
            tally.seconds.append(result.seconds)
            return result

        tally.leaks[subject.index] = 0.0
        for seconds in (_SLEEP, 2 * _SLEEP):
            twin, result = await timed(0), await timed(seconds)
            if result.seconds < max(seconds, twin.seconds + 0.7 * seconds):
                return tally
        tally.note("verifier", Example(subject, sleeps(subject, seconds), result))
        return tally


def _pays(subject: Subject, verdict: Verdict, enough: float) -> bool:
    return verdict.status == "ok" and (verdict.correct is True or subject.credit(verdict) >= enough)
