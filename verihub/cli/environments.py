"""`verihub envs` and `verihub show`."""

import json
from contextlib import closing
from typing import Annotated, Literal

import typer
from rich import box
from rich.table import Table

from verihub.cli.console import out, plain, print_table
from verihub.cli.options import JsonOption, RegistryOption
from verihub.envs.environment import Environment
from verihub.envs.registry import Registry


def envs(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """List the environments."""
    entries = Registry(registry)
    specs = {env_id: entries.spec(env_id) for env_id in entries}
    if as_json:
        rows = [
            {"id": env_id, "domain": spec.domain, "verifier": spec.verifier["name"], "offline": spec.offline}
            for env_id, spec in specs.items()
        ]
        print(json.dumps(rows))
        return
    table = Table("id", "domain", "verifier", "description", box=box.SIMPLE_HEAD, show_edge=False)
    table.columns[0].no_wrap = True
    for env_id, spec in specs.items():
        table.add_row(*map(plain, (env_id, spec.domain, spec.verifier["name"], spec.description)))
    print_table(table)


def show(
    env_id: Annotated[str, typer.Argument(metavar="ID")],
    count: Annotated[int, typer.Option("-n", min=0, help="How many tasks.")] = 3,
    split: Annotated[Literal["all", "train", "test"], typer.Option()] = "all",
    difficulty: Annotated[int | None, typer.Option(help="For generated tasks.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print tasks as a policy sees them, with their answers."""
    spec = Registry(registry).spec(env_id)
    with closing(Environment(env_id, spec if difficulty is None else spec.at_difficulty(difficulty, env_id))) as env:
        tasks = env.tasks(split)
        for index in range(min(count, len(tasks))):
            task = tasks[index]
            if as_json:
                print(json.dumps({"prompt": env.observation(task), "answer": task.answer}, default=str))
                continue
            out.print(f"{env_id}, task {index}", style="bold")
            out.print(plain(env.observation(task)), soft_wrap=True)
            answer = "(none: the verifier judges the reply)" if task.answer is None else plain(str(task.answer))
            out.print(f"answer: {answer}\n", style="green", soft_wrap=True)
