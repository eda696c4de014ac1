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
from verihub.cli.evaluating import ErrorRateOption
from verihub.cli.options import JsonOption, RegistryOption, VerifierOption, named_entry, verifier_entry
from verihub.core.errors import MAX_ERROR_RATE, InputError
from verihub.envs.registry.registry import Registry
from verihub.scoring.gaps import require_enough
from verihub.scoring.remarks import remarks

ReferenceOption = Annotated[
    str | None, typer.Option(metavar="V", help="An independent verifier, instead of the entry's.")
]
_ROWS_SHOWN = 12


def pressure(
    env_id: Annotated[str, typer.Argument(metavar="ID")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="For --train.")] = None,
    model: Annotated[str | None, typer.Option(help="As for `eval`. With --train, instead of the recipe's.")] = None,
    recipe: Annotated[str | None, typer.Option("--train", metavar="RECIPE", help="Train on ID alone instead.")] = None,
    verifier: VerifierOption = None,
    reference: ReferenceOption = None,
    samples: Annotated[int, typer.Option("--samples", "-k", min=2, help="The most replies to pick from.")] = 32,
    count: Annotated[int, typer.Option("-n", help="Tasks.")] = 32,
    max_tokens: int = 512,
    base_url: Annotated[str | None, typer.Option(help="A server that has the model.")] = None,
    api_key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable with its key.")] = None,
    engine: Annotated[str, typer.Option(metavar="torch|vllm")] = "torch",
    max_error_rate: ErrorRateOption = MAX_ERROR_RATE,
    folder: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="An unfinished one is resumed.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Push a model against a verifier, by best-of-n or by training, and plot its reward beside the reference's."""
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
    run: Annotated[Path, typer.Argument(help="A training run, finished or not.")],
    reference: ReferenceOption = None,
    env_ids: Annotated[list[str] | None, typer.Option("--env", metavar="ID", help="By default, all.")] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="Of each environment at each step.")] = None,
    folder: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="For the plot. By default, RUN.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Look for reward hacking in a saved run. Exits 1 if there is an alert of hacking."""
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
