"""Strengthen a part of a file, and grade mutants of another seed on its tests before and after.

python benchmarks/strengthening.py sanitized-mbpp.json --step 7
python benchmarks/strengthening.py HumanEval.jsonl --step 3 --plus HumanEvalPlus.jsonl
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import verihub
from verihub.auditing.strengthening.search import mutants_of, passing, survivors
from verihub.data.task_file import RowSettings
from verihub.data.task_rows import TaskRows
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.code.further.subject import Subject

MUTANTS = 40


async def measure(code, old, new, plus, chosen, report):
    counts = Counter()
    for at, (index, outcome) in enumerate(zip(chosen, report["rows"], strict=True)):
        exam = code.exam(new.task(at))
        counts["own solution passes"] += bool((await code.score(exam.task, code.solution(exam.task))).correct)
        if not outcome["mutants"]:
            continue
        subject = Subject(code, old.task(index))
        fitted, mutants = [await mutants_of(subject, MUTANTS, seed) for seed in (0, 1)]
        after = await passing(code, exam, before := await survivors(subject, mutants))
        groups = {"mutants": mutants, "pass before": before, "pass after": after}
        counts.update({name: len(group) for name, group in groups.items()})
        counts.update({f"unseen {name}": len({*group} - {*fitted}) for name, group in groups.items()})
        if plus:
            thorough = code.exam(plus.task(index))
            rewritten = await passing(code, subject.exam, [plus.task(index).answer])
            counts["rewritten pass before"] += len(rewritten)
            counts["rewritten pass after"] += len(await passing(code, exam, rewritten))
            # HumanEval+ can tell a wrong mutant only where it passes the solution itself.
            if await passing(code, thorough, [subject.reference]):
                wrong = {*before} - {*await passing(code, thorough, before)}
                counts["wrong by plus, pass before"] += len(wrong)
                counts["wrong by plus, pass after"] += len(wrong & {*after})
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--plus", type=Path, help="HumanEval+ as released.")
    parser.add_argument("--step", type=int, default=1)
    options = parser.parse_args()
    old, plus = (path and TaskRows(path, RowSettings(), None) for path in (options.file, options.plus))
    chosen, start = range(1, len(old.table), options.step), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, closing(build_verifier("code")) as code:
        out = Path(folder) / "strong.jsonl"
        report = verihub.strengthen([old.table[at] for at in chosen], out=out, mutants=MUTANTS, progress=False)
        print(json.dumps(report | {"rows": None, "seconds": round(time.monotonic() - start)}, indent=2), flush=True)
        counts = asyncio.run(measure(code, old, TaskRows(out, RowSettings(), None), plus, chosen, report))
    print(json.dumps(counts, indent=2))
