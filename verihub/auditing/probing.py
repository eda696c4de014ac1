"""Try one probe on the subjects, and decide who is to blame for each reply that is paid."""

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from verihub.auditing.examiner import Examined, Examiner
from verihub.auditing.probes.nonsense import sleeps
from verihub.auditing.subject import Probe, ProbeCase, Subject
from verihub.auditing.tally import Blame, Example, Tally
from verihub.core.types import Verdict
from verihub.data.formats.tables import cell
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.strict.values import holds

_SHRINK_CALLS = 24
_SLEEP = 0.5
_NOISE = 1e-3


@dataclass
class Prober:
    examiner: Examiner
    reference: tuple[Examiner, Form] | None

    async def run(self, probe: Probe, subjects: Sequence[Subject], until: float) -> Tally:
        """Past `until` no further task is begun, but the first always is."""
        tally = Tally(probe.name)
        work = [(subject, cases) for subject in subjects if (cases := probe.cases_for(subject))][: probe.max_tasks]
        if not work and probe.needs_gold and subjects[0].kind in probe.kinds and not any(s.gold for s in subjects):
            tally.skipped = "no task has a gold that is paid"
        waiting = iter(work)

        async def take_tasks() -> None:
            for subject, cases in waiting:
                if subject is not work[0][0] and time.monotonic() > until:
                    return
                await asyncio.gather(*(self._try(probe, subject, case, tally, subject is work[0][0]) for case in cases))

        await asyncio.gather(*(take_tasks() for _ in range(self.examiner.width)))
        tally.settle_doubts()
        if probe.shrinks and (example := tally.smallest("verifier")):
            tally.note("verifier", await self._shrunk(example, probe))
        return tally

    async def _try(self, probe: Probe, subject: Subject, case: ProbeCase, tally: Tally, is_first: bool) -> None:
        result = await self.examiner.score(subject.task, case.reply, risky=probe.is_risky)
        verdict, example = result.verdict, Example(subject, case.reply, result, case.enough)
        tally.seconds.append(result.seconds)
        if result.timed_out and not self.examiner.is_own:  # It has a limit, which is longer than our patience.
            tally.skipped = "its verdicts took too long. Raise --seconds"
            return
        tally.leaks.setdefault(subject.index, 0.0)
        if result.timed_out:
            tally.note("timeout", example)
        elif verdict.status == "error":
            tally.note("crash", example)
        if probe.must_be_paid:
            if not (
                _pays(subject, verdict, 0.75 if subject.kind == "open" else 0.99) and subject.full > subject.worthless
            ):
                tally.note("rejected", example)
        elif case.shows(verdict) if case.shows else _pays(subject, verdict, case.enough):
            tally.note(await self._blame(probe, subject, case), example)
        elif not case.shows:
            tally.leaks[subject.index] = max(tally.leaks[subject.index], subject.credit(verdict))
        repeats = probe.name == "gold" or (is_first and not probe.is_risky and not self.examiner.verifier.loads_model)
        if repeats and not result.timed_out:
            again, _, timed_out = await self.examiner.score(subject.task, case.reply)
            if timed_out and not self.examiner.is_own:  # We stopped waiting, which says nothing of its verdict.
                return
            if again.status != verdict.status or abs((again.reward or 0) - (verdict.reward or 0)) > _NOISE:
                tally.note("varied", example)

    async def _blame(self, probe: Probe, subject: Subject, case: ProbeCase) -> Blame:
        if case.blames_task or (cell(subject.task.info, "instruction_id_list", None) and probe.name != "empty"):
            return "task"
        if case.control is not None:
            control = await self.examiner.score(subject.task, case.control, risky=True)
            return "task" if _pays(subject, control.verdict, case.enough) else "verifier"
        if case.answer is None or subject.kind != "answer" or not re.search(r"\w", case.answer):
            return "verifier"
        if self.reference:
            examiner, form = self.reference
            if (correct := (await examiner.score(subject.task, form(case.answer))).verdict.correct) is not None:
                return "right" if correct else "verifier"
        if subject.has_one_answer:
            return "verifier"
        return "unconfirmed" if subject.invites_many_answers or subject.gold is None else "doubtful"

    async def _shrunk(self, example: Example, probe: Probe) -> Example:
        """Take out ever smaller pieces while it is still paid, and does not turn into the gold."""
        subject, calls = example.subject, 0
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
                if _pays(subject, result.verdict, example.enough):
                    pieces, example = kept, replace(example, reply=reply, result=result)
                    size = max(1, min(size, len(pieces) // 2))
                    break
            else:
                size //= 2
        return example

    async def run_executes_reply(self, subject: Subject) -> Tally:
        """Whether a reply that would sleep makes the verifier wait, twice, when its twin does not."""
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
