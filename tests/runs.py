"""The shortest runs that still save, resume and export."""

from pathlib import Path

from tests.support import toy_recipe
from verihub.envs.registry.registry import Registry
from verihub.evaluation.run import evaluate
from verihub.evaluation.settings import EvaluationSettings
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe_files import load_recipe
from verihub.trainer.run import train

ENTRY = {"domain": "toy", "tasks": {"generator": "toy:answered"}, "verifier": "exact"}


class Crash(Callback):
    """Raises what the loop does not save on, so the logs are left ahead of the last checkpoint."""

    def __init__(self, step):
        self.step = step

    def stepped(self, metrics):
        if metrics["step"] == self.step:
            raise MemoryError


def short_recipe_file(model):
    """A coin gives the rewards, so there is a gradient and no checker's process to start."""
    rollout = {"groups": 2, "group_size": 4, "max_tokens": 4, "grade_truncated": True, "random_rewards": True}
    quiet = {"eval": {"tasks": 0}, "monitor": {"audit": False, "episodes": 0}}
    return toy_recipe(model, envs={"toy/a-v0": ENTRY, "toy/b-v0": ENTRY}, rollout=rollout, **quiet)


def short_recipe(model, *overrides):
    return load_recipe(str(short_recipe_file(model)), overrides)


def short_run(model, *overrides, out="run", **options):
    return train(short_recipe(model, *overrides), Path(out), **options)


def resume(*overrides, out="run", **options):
    return train(load_recipe(f"{out}/recipe.yaml", overrides), Path(out), resume=True, **options)


def short_eval(model, out="eval", **changes):
    toy_recipe(model)
    Path("registry.yaml").write_text(str({"environments": {"toy/a-v0": ENTRY}}))
    env = Registry(None).environment("toy/a-v0")
    settings = EvaluationSettings(model=str(model), device="cpu", count=2, max_tokens=4, **changes)
    try:
        return evaluate({env.id: env}, settings, Path(out))
    finally:
        env.close()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def zero_bytes(path, count=4096):
    """Near the end, and so in a tensor."""
    with Path(path).open("r+b") as file:
        file.seek(-2 * count, 2)
        file.write(bytes(count))


def replace_in(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))
