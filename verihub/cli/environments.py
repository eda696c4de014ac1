"""`verihub envs` and `verihub show`."""

import json
import sys
from contextlib import closing
from typing import Annotated, Literal

import typer
from rich import box
from rich.table import Table

from verihub.cli.console import err, out, plain, print_table
from verihub.cli.options import DifficultyOption, JsonOption, RegistryOption, TasksOption, tasks_alone
from verihub.core.aio import run_sync
from verihub.core.errors import InputError, has_extra
from verihub.core.types import Task
from verihub.envs.environment import Environment
from verihub.envs.interactions.turns import shortened
from verihub.envs.registry.registry import Registry
from verihub.envs.registry.withdrawn import WITHDRAWN, why_withdrawn
from verihub.envs.spec import EnvSpec


def envs(
    containing: Annotated[
        str,
        typer.Argument(
            metavar="[TEXT]",
            help="List only the ids that contain this text, and say how each differs from its published benchmark.",
        ),
    ] = "",
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the environments.

    The list has the built-in environments, those of installed packages, and those in your registry.

    \b
    Example:
      verihub envs puzzle
    """
    entries, faults = Registry(registry), []
    specs: dict[str, EnvSpec] = {}
    for env_id in (env_id for env_id in entries.ids if containing in env_id):
        try:
            specs[env_id] = entries.environment(env_id).spec if entries.file_of(env_id) else entries.spec(env_id)
        except InputError as fault:
            faults.append(str(fault))
    if as_json:
        print(json.dumps([_listed(env_id, spec) for env_id, spec in specs.items()]))
    else:
        print_table(_table(specs, in_full=bool(containing)))
        if not containing:
            err.print("`verihub envs TEXT` also says how each differs from the benchmark whose name it has.")
    for why in filter(None, (why_withdrawn(each) for each in WITHDRAWN if containing and containing in each)):
        err.print(plain(why))
    if not has_extra("reasoning-gym"):
        err.print("For the rg/ environments, run in the verihub checkout: pip install '.[reasoning-gym]'")
    if faults:
        raise InputError("\n".join(faults))


def _table(specs: dict[str, EnvSpec], in_full: bool) -> Table:
    names = ["id", "tasks"] if out.is_terminal and out.width < 120 else ["id", "domain", "verifier", "tasks"]
    table = Table(*names, "description", box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for column in table.columns[:-1]:
        column.no_wrap = True
    for env_id, spec in specs.items():
        origin = "generated" if "generator" in spec.tasks else "file" if spec.offline else "download"
        cells = {"id": env_id, "domain": spec.domain, "verifier": spec.verifier["name"], "tasks": origin}
        caveat = f" WEAK: {spec.caveat}." if spec.caveat else ""
        differs = f" Unlike the published one: {spec.differs}" if in_full and spec.differs else ""
        table.add_row(*(plain(cells[name]) for name in names), plain(spec.description + differs + caveat))
    return table


def _listed(env_id: str, spec: EnvSpec) -> dict[str, object]:
    notes = spec.model_dump(include={"description", "source", "licence", "differs", "caveat"})
    return {"id": env_id, "domain": spec.domain, "verifier": spec.verifier["name"], "offline": spec.offline, **notes}


def show(
    env_id: Annotated[str, typer.Argument(metavar="ID", help="An environment, such as math/arithmetic-v0.")],
    count: Annotated[int, typer.Option("-n", min=0, help="The number of tasks to print.")] = 3,
    split: Annotated[
        Literal["all", "train", "test"],
        typer.Option(help="The tasks to choose from. The held-out tasks are the split `test`."),
    ] = "all",
    difficulty: DifficultyOption = None,
    tasks_file: TasksOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print tasks as a model sees them, with their answers.

    \b
    Example:
      verihub show puzzle/maze-v0 -n 2 --difficulty 3
    """
    with closing(
        Registry(registry).environment(env_id, {"tasks": tasks_alone(tasks_file)} if tasks_file else {}, difficulty)
    ) as env:
        if env.spec.differs:
            err.print(plain(f"Unlike the published one: {env.spec.differs}"), soft_wrap=True)
        tasks = env.tasks(split)
        if env.interaction and env.spec.tools:  # A server lists its tools when it starts.
            run_sync(env.interaction.start())
        if env.interaction and env.interaction.tools and not as_json:
            out.print("Tools", style="bold")
            for tool in (each["function"] for each in env.interaction.tools):
                parameters = ", ".join(tool["parameters"].get("properties", ()))
                out.print(plain(f"{tool['name']}({parameters}): {tool['description']}\n"), soft_wrap=True)
        for index in env.drawable(split)[:count]:
            task = tasks[index]
            if as_json:
                print(json.dumps({"prompt": env.observation(task), "answer": task.answer}, default=str))
            else:
                print_task(env, index, task)


def print_task(env: Environment, index: int, task: Task, characters: int = sys.maxsize) -> None:
    judged = "the interaction scores the episode" if env.spec.reads_own_score else "the verifier judges the reply"
    answer = f"(none: {judged})" if task.answer is None else str(task.answer)
    out.print(f"{env.id}, task {index}", style="bold")
    out.print(plain(shortened(env.observation(task), characters)), soft_wrap=True)
    if task.tools:
        out.print(plain(f"tools: {', '.join(each['function']['name'] for each in task.tools)}"), soft_wrap=True)
    out.print(f"answer: {plain(shortened(answer, characters))}\n", style="green", soft_wrap=True)
