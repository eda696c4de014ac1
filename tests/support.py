import asyncio
import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from verihub import Task, Verdict
from verihub.core.types import Episode, Group, TaskId, Turn
from verihub.sandbox.jail.client import Jail, JailError

ROOT = Path(__file__).parents[1]
VERIHUB = [sys.executable, "-m", "verihub"]


def score(verifier, task, reply):
    task = task if isinstance(task, Task) else Task("", task)
    return asyncio.run(verifier.score_group(task, [reply]))[0]


@functools.cache
def _refusal(isolation):
    try:
        Jail([isolation], {"paths": [], "import_paths": [], "search_path": [], "modules": {}}).close()
    except JailError as error:
        return str(error)
    return None


def available(isolation):
    """Skips where the kernel lacks it. CI counts that as a failure."""
    if refusal := _refusal(isolation):
        pytest.skip(refusal)
    return isolation


def cli(*args, timeout=600):
    return subprocess.run([*VERIHUB, *map(str, args)], capture_output=True, text=True, timeout=timeout)


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path).absolute()


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_yaml(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(yaml.safe_dump(content, sort_keys=False))
    return Path(path).absolute()


def episode(reward, tokens=(1, 2), prompt=(3, 4), truncated=False):
    verdict = Verdict.error("down") if reward is None else Verdict(reward=reward, correct=reward == 1)
    return Episode((Turn(prompt, tokens, (-5.6,) * len(tokens), "", "length" if truncated else "stop", 0),), verdict)


def group(episodes, env="test/a-v0", index=0):
    return Group(TaskId(env, "train", index), Task("?"), tuple(episodes))


TOY_CHECKS = """
from verihub import Task, Verdict

def numbered(rng):
    return Task(f"Task {rng.randrange(1000)}")

def lower_case(task, reply):
    share = sum("a" <= character <= "z" for character in reply) / max(len(reply), 1)
    return Verdict(reward=share, correct=share > 0.15, extracted=reply)

def always(task, reply):
    return True

def broken(task, reply):
    raise ConnectionError("the judge is down")
"""


def toy_recipe(model, **changes):
    """Writes a recipe, in the current folder, that pays a tiny model for lower-case letters."""
    Path("toy.py").write_text(TOY_CHECKS)
    entry = {"domain": "toy", "tasks": {"generator": "toy:numbered"}, "verifier": "toy:lower_case"}
    recipe = {
        "model": str(model),
        "device": "cpu",
        "steps": 4,
        "envs": {"toy/a-v0": {**entry, "weight": 2}, "toy/b-v0": entry},
        "rollout": {"groups": 3, "group_size": 8, "max_tokens": 8, "grade_truncated": True},
        "optimizer": {"lr": 0.003},
        "eval": {"tasks": 8, "every": 2},
        "checkpoint": {"every": 2},
    }
    return write_yaml("toy.yaml", {**recipe, **changes})
