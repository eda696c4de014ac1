"""A user's project: a registry, a checker that imports a helper and reads a word list, a task file and a model."""

import shutil
from pathlib import Path

from tests.support import write_jsonl, write_yaml

GRADERS = """
from pathlib import Path

from helpers.letters import share_of

def favoured(task, reply, letters, login=None, password=None):
    return share_of(reply, Path(__file__).with_name(letters).read_text())
"""
LETTERS = """
def share_of(reply, letters):
    return sum(each in letters for each in reply) / max(len(reply), 1)
"""
RECIPE = {
    "model": "./base",
    "device": "cpu",
    "steps": 1,
    "envs": ["my/letters-v0"],
    "rollout": {"groups": 2, "group_size": 4, "max_tokens": 6, "grade_truncated": True},
    "optimizer": {"lr": 0.01},
    "eval": {"tasks": 4, "samples": 2},
    "monitor": {"audit": False, "episodes": 0},
}
# Its arms have one recipe, and so share each seed's run.
STUDY = {
    "recipe": "recipe.yaml",
    "seeds": [1, 2],
    "keep": "logs",
    "ablation": {"arms": {"plain": None, "spelt out": {"optimizer.lr": 0.01}}},
}


def make_project(folder, model):
    folder = Path(folder).absolute()
    shutil.copytree(model, folder / "base")
    for name in ("data", "helpers"):
        (folder / name).mkdir()
    write_jsonl(folder / "data/tasks.jsonl", [{"question": f"Say word {n}.", "answer": str(n)} for n in range(40)])
    (folder / "graders.py").write_text(GRADERS)
    (folder / "helpers/letters.py").write_text(LETTERS)
    (folder / "letters.txt").write_text("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
    verifier = {"name": "graders:favoured", "letters": "letters.txt"}
    entry = {"domain": "open", "tasks": {"path": "data/tasks.jsonl", "test_fraction": 0.3}, "verifier": verifier}
    write_yaml(folder / "registry.yaml", {"environments": {"my/letters-v0": entry, "my/unrelated-v0": entry}})
    write_yaml(folder / "recipe.yaml", RECIPE)
    write_yaml(folder / "study.yaml", STUDY)
    return folder
