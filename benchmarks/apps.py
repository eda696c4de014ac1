"""Grade every APPS solution, and check that each one that fails also fails under plain Python.

The plain runs are not isolated. They are the data set's own solutions, so give this no other file.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from verihub import Task
from verihub.verifiers.catalog import build_verifier

TIMEOUT = 5
CALL = """
import json
result = (globals().get({name!r}) or getattr(Solution(), {name!r}))(*{args!r})
print("\\n" + json.dumps(result))
"""


def passes_under_plain_python(solution, tests):
    name = tests.get("fn_name")
    for given, expected in zip(tests["inputs"], tests["outputs"], strict=True):
        source = f"from typing import *\n{solution}\n{CALL.format(name=name, args=given)}" if name else solution
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.py").write_text(source)
            options = {"input": "" if name else given, "text": True, "cwd": folder, "timeout": TIMEOUT}
            try:
                run = subprocess.run([sys.executable, "main.py"], capture_output=True, **options)
            except subprocess.TimeoutExpired:
                return False
        if run.returncode:
            return False
        if name and expected not in ((result := json.loads(run.stdout.splitlines()[-1])), [result]):
            return False
        if not name and run.stdout.split() != expected.split():
            return False
    return True


async def grade(rows):
    verifier = build_verifier({"name": "code", "timeout": TIMEOUT, "packages": ["numpy"]})
    groups = [await verifier.score_group(Task("", info=row), json.loads(row["solutions"])) for row in rows]
    verifier.close()
    return groups


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="APPS rows as JSONL")
    rows = [json.loads(line) for path in parser.parse_args().files for line in path.read_text().splitlines()]
    graded = [
        (row, number, solution, verdict)
        for row, verdicts in zip(rows, asyncio.run(grade(rows)), strict=True)
        for number, (solution, verdict) in enumerate(zip(json.loads(row["solutions"]), verdicts, strict=True))
    ]
    failed = [each for each in graded if not each[3].correct]
    ours_alone = [
        (row["problem_id"], number, verdict.reason)
        for row, number, solution, verdict in failed
        if verdict.status == "error" or passes_under_plain_python(solution, json.loads(row["input_output"]))
    ]
    print(json.dumps({"solutions": len(graded), "failed": len(failed), "failed_only_here": ours_alone}))
    sys.exit(bool(ours_alone))


if __name__ == "__main__":
    main()
