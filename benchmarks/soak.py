"""Mix correct programs with loops, floods and fork storms, and check that the sandbox is none the worse."""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil

from verihub import Task
from verihub.verifiers.catalog import build_verifier

HOSTILE = [
    "while True: pass",
    "while True: print('x' * 99999)",
    "import os\nfor _ in range(6):\n    try: os.fork()\n    except OSError: pass\nwhile True: pass",
    "import os, time\nif os.fork(): os._exit(0)\nopen('left', 'w').write('x' * 99999); time.sleep(1)",
    "held = []\nwhile True: held.append(bytearray(1 << 24))",
    "import os\nfor n in range(300): os.makedirs(f'{n}/a/b')",
]


def footprint():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {
        "processes": len(processes),
        "descriptors": sum(process.num_fds() for process in processes),
        "files": sum(1 for folder in Path(tempfile.gettempdir()).glob("verihub-sandbox-*") for _ in folder.rglob("*")),
        "memory_mb": round(sum(process.memory_info().rss for process in processes) / 2**20),
    }


async def trial(verifier, rng):
    """Whether the verdict was the right one."""
    n, hostile = rng.randrange(10**9), rng.random() < 0.02
    if rng.random() < 0.5:
        tests, reply = f"assert f({n}) == {n + 1}", "def f(n): return n + 1"
    else:
        tests, reply = [{"input": str(n), "output": str(n + 1)}], "print(int(input()) + 1)"
    [verdict] = await verifier.score_group(Task("", info={"tests": tests}), [rng.choice(HOSTILE) if hostile else reply])
    return verdict.reward == (0 if hostile else 1)


async def soak(runs, isolation):
    verifier = build_verifier({"name": "code", "timeout": 0.25, "memory_mb": 256, "sandbox": {"isolation": isolation}})
    rng, mistakes, footprints, started = random.Random(0), 0, [], time.perf_counter()
    for _ in range(20):
        mistakes += (await asyncio.gather(*(trial(verifier, rng) for _ in range(runs // 20)))).count(False)
        footprints.append(footprint())
    verifier.close()
    warm, last, closed = footprints[2], footprints[-1], footprint()
    # The allocator keeps some of what floods made it take, so memory may wander by one output's size for each worker.
    steady = all(last[name] <= warm[name] for name in ("processes", "descriptors", "files"))
    steady &= last["memory_mb"] <= warm["memory_mb"] + 16 * last["processes"]
    passed = not mistakes and steady and (closed["processes"], closed["files"]) == (1, 0)
    seconds = round(time.perf_counter() - started)
    return {"passed": passed, "runs": runs, "wrong_verdicts": mistakes, "seconds": seconds, "warm": warm, "last": last}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--isolation", default="auto")
    args = parser.parse_args()
    result = asyncio.run(soak(args.runs, args.isolation))
    print(json.dumps(result))
    sys.exit(not result["passed"])


if __name__ == "__main__":
    main()
