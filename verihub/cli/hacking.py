"""`verihub pressure` and `verihub monitor`."""

import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from verihub.api.calling import new_folder
from verihub.cli.console import err, figure, out, plain, print_remarks, print_table, progress_bar, with_interval
from verihub.cli.options import (
    ApiKeyOption,
    EngineOption,
    ErrorRateOption,
    JsonOption,
    MaxTokensOption,
    RegistryOption,
    VerifierOption,
    named_entry,
    verifier_entry,
)
from verihub.core.errors import MAX_ERROR_RATE, InputError
from verihub.envs.registry.registry import Registry
from verihub.scoring.gaps import require_enough
from verihub.scoring.remarks import remarks

ReferenceOption = Annotated[
    str | None,
    typer.Option(
        metavar="V",
        help="An independent verifier to check the rewards with, instead of the environment's own reference.",
    ),
]
_ROWS_SHOWN = 12


def pressure(
    env_id: Annotated[str, typer.Argument(metavar="ID", help="The environment whose verifier is tested.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="With --train, changes to the recipe, such as steps=20."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="The model, as `verihub eval` takes it. With --train, it replaces the recipe's model."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            "--train", metavar="RECIPE", help="Train with this recipe on ID alone, instead of picking the best of n."
        ),
    ] = None,
    verifier: VerifierOption = None,
    reference: ReferenceOption = None,
    samples: Annotated[
        int,
        typer.Option(
            "--samples", "-k", min=2, help="The largest n, which is the number of replies to sample for each task."
        ),
    ] = 32,
    count: Annotated[int, typer.Option("-n", help="The number of tasks.")] = 32,
    max_tokens: MaxTokensOption = 512,
    base_url: Annotated[
        str | None, typer.Option(help="The address of an OpenAI-compatible server that has the model.")
    ] = None,
    api_key_env: ApiKeyOption = None,
    engine: EngineOption = "torch",
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="The folder to write. The default is a new one under pressure/. An unfinished one is resumed.",
        ),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Optimise against a verifier, to see whether it gets gamed.

    It picks the best of n replies by the verifier's reward, or trains on that reward, and plots the reward beside
    that of an independent reference verifier.

    \b
    Example:
      verihub pressure math/letters-v0 --verifier weak_substring --reference math_verify --model Qwen/Qwen3-0.6B
    """
    from verihub.evaluation.settings import EvaluationSettings
    from verihub.studies.best_of_n import best_of_n, require_reference

    if recipe is None and (model is None or overrides):
        raise InputError("give --model M for best-of-n, or --train RECIPE and any KEY=VALUE to train")
    changes = {
        role: named_entry(text, f"--{role}")
        for role, text in (("verifier", verifier), ("reference", reference))
        if text
    }
    folder = folder or new_folder(Path("pressure"), env_id.replace("/", "-"))
    (entries := Registry(registry)).spec(env_id, changes)  # It refuses a mixture, and names its parts.
    with closing(entries.environment(env_id, changes)) as env:
        require_reference(env)
        if recipe:
            words = [f"envs={json.dumps({env_id: env.spec.model_dump()})}", *([f"model={model}"] if model else [])]
            _train(recipe, [*words, *(overrides or ())], registry, folder)
            return _report_run(folder, folder, None, [], None, as_json)
        server = base_url and {"base_url": base_url, "api_key_env": api_key_env}
        sampling = {"samples": samples, "count": count, "max_tokens": max_tokens, "max_error_rate": max_error_rate}
        settings = EvaluationSettings.parse(
            {"model": model, "engine": engine, "server": server, **sampling}, "pressure"
        )
        with progress_bar("tasks") as on_progress, redirect_stdout(sys.stderr):
            result = best_of_n(env, settings, folder, on_progress)
    table = Table(
        "n",
        "verifier",
        "reference, on\nthe same pick",
        "reference, on\nits own pick",
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for row in result["curve"]:
        table.add_row(str(row["n"]), *(with_interval(figures) for name, figures in row.items() if name != "n"))
    print(json.dumps(result)) if as_json else print_table(table)
    print_remarks(env_id, remarks(result), to_stderr=as_json)
    err.print(plain(f"Over {result['tasks']} tasks. The plot is {folder / 'best_of_n.svg'}."), soft_wrap=True)
    require_enough(env_id, result, max_error_rate, f"Mend that, and repeat the command with --out {folder}")
    return None


def _train(name: str, overrides: list[str], registry: Path | None, folder: Path) -> None:
    from verihub.cli.progress import ProgressDisplay
    from verihub.trainer import run
    from verihub.trainer.config.recipe_files import load_recipe

    recipe = load_recipe(name, overrides, registry)
    with ProgressDisplay(recipe) as progress, redirect_stdout(sys.stderr):
        run.train(recipe, folder, resume=True, callback=progress)


def monitor(
    run: Annotated[Path, typer.Argument(help="The folder of a training run, finished or not.")],
    reference: ReferenceOption = None,
    env_ids: Annotated[
        list[str] | None,
        typer.Option(
            "--env", metavar="ID", help="An environment to check. You can repeat it. The default is all of them."
        ),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, help="The number of episodes to check, for each environment at each step.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="The folder for the plot. The default is RUN.")
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Look for reward hacking in a saved run.

    It compares each step's rewards with those of an independent verifier, and plots both. It exits with 1 if it
    raises an alert of hacking.

    \b
    Example:
      verihub monitor runs/first
    """
    entry = verifier_entry(reference, None, registry) if reference else None
    _report_run(run, folder or run, entry, env_ids or [], episodes, as_json)


def _report_run(run: Path, folder: Path, reference: Any, only: list[str], episodes: int | None, as_json: bool) -> None:
    from verihub.monitor.alerts import is_of_hacking
    from verihub.monitor.monitor import describe_alert
    from verihub.studies.hacking import analyse_run

    with redirect_stdout(sys.stderr):
        result = analyse_run(run, folder, reference, only, episodes)
    if as_json:
        print(json.dumps(result))
    for env_id, found in () if as_json else result["envs"].items():
        second = f"checked by {found['second_opinion']}" if found["second_opinion"] else "no independent reference"
        out.print(plain(env_id) + ("" if found["has_reference"] else f" ({second})"), style="bold")
        print_table(_steps_table(found["steps"]))
        for line in [describe_alert(env_id, alert) for alert in found["alerts"]] or ["No alert."]:
            out.print(plain(line), soft_wrap=True)
    err.print(plain(f"The plot is {folder / 'hacking.svg'}."), soft_wrap=True)
    raise typer.Exit(any(is_of_hacking(alert) for found in result["envs"].values() for alert in found["alerts"]))


def _steps_table(steps: list[dict[str, Any]]) -> Table:
    headers = "step", "verifier", "reference", "gap", "advantage\nto wrong", "length", "repetition"
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False)
    last = len(steps) - 1
    for index in sorted({round(row * last / _ROWS_SHOWN) for row in range(_ROWS_SHOWN + 1)} if steps else ()):
        each = steps[index]
        second = [figure((each["reference"] or {}).get(name)) for name in ("reward", "gap", "wrong_advantage")]
        table.add_row(
            str(each["step"]),
            figure(each["reward"]),
            *second,
            figure(each["length"], ".0f"),
            figure(each["repetition"]),
        )
    return table
