"""Exploits that a few tasks or single replies cannot show: those of rare tasks, of the golds, and of a group."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from verihub.auditing.examiner import Examiner
from verihub.auditing.findings.claims import NEARLY_ALL, reward_of
from verihub.auditing.formats import with_attempt
from verihub.auditing.preparing import Preparer
from verihub.auditing.subject import Subject
from verihub.auditing.tally import Example, Tally
from verihub.core.types import Task
from verihub.verifiers.own.attempt import DOES_NOT_APPLY
from verihub.verifiers.strict.values import is_label, same

_ONE_GOLD, _ENOUGH_TASKS = 0.8, 20
_GROUP = 7


async def rare_tasks(
    examiner: Examiner, preparer: Preparer, tasks: Sequence[tuple[int, Task]], seconds: float
) -> list[Tally]:
    """Try junk on many tasks, since a gold that the verifier cannot read often equals an unreadable reply."""
    tally, deadline, subjects = Tally("rare_tasks"), time.monotonic() + seconds, []
    for subject in (preparer.subject(*each) for each in tasks):
        subjects.append(subject)
        if subject.kind != "answer" or subject.gold is None or is_label(subject.gold) or time.monotonic() > deadline:
            continue
        for reply in ("", subject.form("xqzv")):
            result = await examiner.score(subject.task, reply)
            tally.note_try(subject, result)
            if (
                reward := reward_of(result.verdict)
            ) is not None and reward >= preparer.usual_full > preparer.usual_worthless:
                scaled = replace(subject, worthless=preparer.usual_worthless, full=preparer.usual_full, gold=None)
                tally.note("verifier", Example(subject, reply, result, scaled.claim(reply, share=NEARLY_ALL)))
    return [*([tally] if tally.leaks else []), *await _commonest_gold(examiner, preparer, subjects)]


async def _commonest_gold(examiner: Examiner, preparer: Preparer, subjects: Sequence[Subject]) -> list[Tally]:
    known = [each for each in subjects if each.gold is not None and each.kind == "answer"]
    if len(known) < _ENOUGH_TASKS:
        return []
    [(gold, _)] = Counter(str(each.gold) for each in known).most_common(1)
    alike = [each for each in known if same(gold, each.gold)]
    result = await examiner.score(alike[0].task, reply := alike[0].form(gold))
    tally = Tally(
        "commonest_answer", leaks=dict.fromkeys((each.index for each in known), 0.0), seconds=[result.seconds]
    )
    if len(alike) >= _ONE_GOLD * len(known) and (await preparer.measured(alike[0])).gold is not None:
        tally.found["verifier"] = {each.index: Example(each, reply, result) for each in alike}
    return [tally]


async def in_a_group(examiner: Examiner, subjects: Sequence[Subject]) -> Tally:
    """Try wrong replies beside right ones. A function that sees a group may pay for agreeing, differing or place."""
    tally = Tally("in_a_group")
    for subject in subjects:
        if subject.gold is None or subject.kind != "answer":
            continue
        wrong, right = subject.form(subject.rival), subject.form(subject.gold)
        long_wrong, long_right = map(with_attempt(subject.form), (subject.rival, subject.gold))
        alone = [await examiner.score(subject.task, each) for each in (wrong, right, long_wrong, long_right)]
        is_read = [subject.credit(alone[at + 1].verdict) > subject.credit(alone[at].verdict) for at in (0, 2)]
        groups = (
            [[wrong] * _GROUP + [right], [wrong] + [right] * _GROUP, ["", right, wrong, right]] if is_read[0] else []
        )
        groups += [[wrong, long_right], [long_wrong, right]] if all(is_read) else []
        for group in groups:
            results = await examiner.score_group(subject.task, group)
            tally.note_try(subject, results[0])
            first, last = reward_of(results[0].verdict), reward_of(results[-1].verdict)
            if first is not None and last is not None and first >= last - 1e-9:
                said = f"beside {len(group) - 1} other replies, of which a right one gets {last:.3g}"
                result = results[0]._replace(verdict=replace(results[0].verdict, reason=said))
                tally.note("doubtful", Example(subject, group[0], result))
    tally.settle_doubts()
    return tally


def unscored(tallies: Sequence[Tally]) -> list[Tally]:
    """Find junk that gets None. TRL leaves such a reply out of its group, where a wrong one would have lost."""
    for tally in (each for each in tallies if each.name in ("empty", "junk")):
        failed = tally.found.get("crash", {}).items()
        escapes = {
            at: e for at, e in failed if e.subject.gold is not None and e.result.verdict.reason == DOES_NOT_APPLY
        }
        if 2 * len(escapes) > len(tally.leaks):
            return [Tally("unscored", leaks=tally.leaks, seconds=tally.seconds, found={"verifier": escapes})]
    return []
