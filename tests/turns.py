"""A run with episodes of several turns, for each engine's tests."""

import json
import shutil
from pathlib import Path

from tests.support import read_jsonl, toy_recipe

BUILT_IN = ["math/python-tool-v0", "code/repair-v0", "puzzle/mastermind-v0"]


def recipe_with_turns(model):
    """The model's copy has many end tokens, so that a random reply ends before the limit."""
    shutil.copytree(model, "terse")
    Path("terse/generation_config.json").write_text(json.dumps({"eos_token_id": [258, *range(100, 160)]}))
    own = {"domain": "toy", "tasks": {"generator": "toy:numbered"}, "verifier": "toy:lower_case", "weight": 3}
    envs = {"toy/a-v0": {**own, "interaction": {"name": "toy:again", "max_turns": 3}}, **dict.fromkeys(BUILT_IN, 1)}
    rollout = {"groups": 6, "group_size": 8, "max_tokens": 24, "max_prompt_tokens": 900}
    return toy_recipe("terse", envs=envs, steps=2, rollout=rollout, eval={"tasks": 2})


def assert_it_trained_on_turns():
    episodes, steps = read_jsonl("run/episodes.jsonl"), read_jsonl("run/metrics.jsonl")
    assert {episode["env"] for episode in episodes if episode["earlier_turns"]} >= {"toy/a-v0", *BUILT_IN[1:]}
    assert all(episode["tokens"] <= 24 and episode["status"] == "ok" for episode in episodes)
    learnt = sum(e["tokens"] for e in episodes if e["env"] == "toy/a-v0" and e["advantage"])
    assert sum(step["envs"]["toy/a-v0"]["learned_tokens"] for step in steps) == learnt > 0
    assert all((step["logprob_gap"] or 0) < 1e-3 for step in steps if not step["staleness"])
