"""How often `held_back` refuses a program that is known to be right, and that the task's own tests pass.

python benchmarks/held_back.py HumanEval.jsonl --plus HumanEvalPlus.jsonl
python benchmarks/held_back.py sanitized-mbpp.json --plus MbppPlus.jsonl --step 2
python benchmarks/held_back.py apps/introductory.jsonl apps/interview.jsonl [--alone]
"""

import argparse
import ast
import asyncio
import itertools
import json
import textwrap
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from verihub.data.task_file import RowSettings
from verihub.data.task_rows import TaskRows
from verihub.verifiers.catalog import build_verifier

REPLIES = 3


def number(row):
    return str(row.get("task_id")).rpartition("/")[2]


def statements(program):
    return [ast.dump(node) for node in ast.parse(program).body if not isinstance(node, ast.Expr)]


def with_contract(solution, plus):
    """EvalPlus's contract asserts what a problem promises, so this fails only on an input outside the problem."""
    name, whole = plus["entry_point"], plus["prompt"] + plus["canonical_solution"]
    [*_, function] = (node for node in ast.parse(whole).body if getattr(node, "name", None) == name)
    parameters = ", ".join(each.arg for each in function.args.args)
    contract = textwrap.indent(textwrap.dedent(plus["contract"]), "    ")
    return (
        f"exec({whole!r})\nexec({solution!r}, _own := {{}})\n"
        f"def {name}({parameters}):\n{contract}\n    return _own[{name!r}]({parameters})"
    )


def trials(path, options):
    """Each task, with right replies by their kind. None of them is among the solutions that the task keeps."""
    rows = TaskRows(path, RowSettings(), None)
    plus = {number(row): row for row in map(json.loads, options.plus.open())} if options.plus else {}
    for index, row in itertools.islice(enumerate(rows.table), 0, None, options.step):
        task = rows.task(index)
        if other := plus.get(number(row)):
            rewritten = other["prompt"] + other["canonical_solution"]
            is_new = statements(rewritten) != statements(task.answer)
            yield task, [("contract", with_contract(task.answer, other)), *[("rewritten", rewritten)] * is_new]
        elif solutions := json.loads(row.get("solutions") or "[]"):
            others = [each for each in solutions if each.strip() != (task.answer or "").strip()]
            kept = [] if options.alone else others[:-REPLIES]
            yield replace(task, info={**task.info, "solutions": kept}), [("other", each) for each in others[-REPLIES:]]


async def measure(code, held_back, options):
    counts = Counter()
    for task, replies in (trial for path in options.files for trial in trials(path, options)):
        counts["tasks"] += 1
        [own] = await held_back.verdicts(task, [held_back.solution(task) or ""])
        if own.status == "error":
            counts[own.reason.partition(" (")[0]] += 1
            continue
        for kind, program in replies:
            if (await code.verdicts(task, [reply := f"```python\n{program}\n```"]))[0].correct:
                [verdict] = await held_back.verdicts(task, [reply])
                counts[f"{kind}: graded"] += 1
                if not verdict.correct:
                    counts[f"{kind}: refused"] += 1
                    print(kind, task.info.get("task_id", task.info.get("problem_id")), verdict.reason)
    print(json.dumps(counts, indent=2, sort_keys=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--plus", type=Path, help="HumanEval+ or MBPP+, as released.")
    parser.add_argument("--alone", action="store_true", help="Leave each task one solution.")
    parser.add_argument("--step", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    entry = {"name": "held_back", "seed": options.seed}
    with closing(build_verifier("code")) as code, closing(build_verifier(entry)) as held_back:
        asyncio.run(measure(code, held_back, options))
