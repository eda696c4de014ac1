"""Findings as regression cases: a file that a later audit tries again, with the tasks that it needs inside it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from verihub.auditing.examiner import Examiner
from verihub.auditing.findings.claims import Claim
from verihub.auditing.subject import Subject
from verihub.auditing.tally import Blame, Example, Tally
from verihub.core.errors import InputError
from verihub.core.ownership import require_own
from verihub.core.runfolder import write_text
from verihub.core.transcripts import stored_task, task_fields
from verihub.core.types import Record, Task

_MARK = '{"case": '
_MAX_BYTES = 256 << 20


class Case(BaseModel):
    case: str
    """The name of the probe that made the finding."""
    env: str
    blame: Blame
    index: int
    prompt: str
    task: dict[str, Any]
    claim: Claim

    @property
    def whole_task(self) -> Task:
        return stored_task({"prompt": self.prompt, "task": self.task}) or Task(self.prompt)


def case_of(env_id: str, probe: str, blame: Blame, example: Example) -> Record | None:
    """A finding as a saved case. None if rewards alone cannot show it, or if JSON cannot hold its task."""
    task = example.subject.task
    if not (example.claim and (stored := task_fields(task))):
        return None
    own = {"case": probe, "env": env_id, "blame": blame, "index": example.subject.index, "prompt": task.prompt}
    return {**own, **stored, "claim": asdict(example.claim)}


def read_cases(path: Path) -> list[Case]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over {_MAX_BYTES >> 20} MiB")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the cases in {path}: {error}") from None
    cases = []
    for number, line in enumerate(lines, 1):
        try:
            cases += [Case.model_validate(json.loads(line))] if line.strip() else []
        except (ValidationError, ValueError, RecursionError):
            raise InputError(f"{path}, line {number}: this is not a case that `audit --save-cases` wrote") from None
    return cases


def require_cases_or_nothing(path: Path) -> None:
    if not (path.is_file() and not path.stat().st_size):
        require_own(path, _MARK, way_on="Move it, or choose another file.")


def save_cases(path: Path, cases: Sequence[Record]) -> None:
    """Add cases to a file. Its old cases are kept, since an audit no longer finds a flaw that has been mended."""
    old = [each.model_dump(mode="json") for each in read_cases(path)] if path.exists() else []
    new = [each for each in json.loads(json.dumps(cases)) if each not in old]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, "".join(json.dumps(each) + "\n" for each in (*old, *new)))


async def replay(examiner: Examiner, cases: Sequence[Case], like: Subject) -> Tally:
    """Try saved cases on a verifier. Each case counts as a task of its own."""
    tally = Tally("regression")
    for number, case in enumerate(cases):
        subject = replace(like, index=case.index, task=case.whole_task, gold=case.whole_task.answer)
        result = await examiner.score(subject.task, case.claim.replies[0], risky=True)
        best = [
            (await examiner.grade(subject.task, each)).reward for each in (*case.claim.rights[:1], case.claim.wrong)
        ]
        if case.claim.rights and best[0] == best[-1] and (best[0] or 0) <= 0 and not case.claim.is_refused:
            raise InputError(
                f"this verifier does not pay the right reply of case {number + 1}, {case.claim.rights[0]!r:.80}. "
                "The cases were saved for other tasks or another answer format."
            )
        tally.seconds.append(result.seconds)
        tally.leaks[number] = 0.0
        if await case.claim.holds(subject.task, examiner.grade):
            tally.found.setdefault(case.blame, {})[number] = Example(subject, case.claim.replies[0], result, case.claim)
    return tally
