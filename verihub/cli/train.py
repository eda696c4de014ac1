"""`verihub train`."""

import itertools
import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from verihub.cli.console import err, plain
from verihub.cli.options import JsonOption, RegistryOption
from verihub.cli.report import write_own_report
from verihub.monitor.alerts import is_of_hacking


def train(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RECIPE [KEY=VALUE]...",
            help="A recipe file or a built-in name such as quickstart, and then changes such as seed=7.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. The default is a new one under runs/.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out. RECIPE may then be left out.")
    ] = False,
    rewind: Annotated[
        bool,
        typer.Option(
            "--rewind", help="With --resume, go back to an earlier checkpoint if the latest is damaged or missing."
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the recipe, its data and its placement, and load no weights.")
    ] = False,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on a mixture of environments.

    A recipe holds every setting of a run, and KEY=VALUE changes any of them. The run's folder gets the trained
    model, the logs and a report.

    \b
    Example:
      verihub train quickstart steps=4 optimizer.lr=1e-5 --out runs/first
      verihub train --resume steps=8 --out runs/first
    """
    # Imported here, so that the other commands start quickly.
    from verihub.api import training
    from verihub.cli.progress import ProgressDisplay
    from verihub.cli.summary import print_summary
    from verihub.monitor.monitor import describe_alert
    from verihub.trainer import run

    overrides = list(words or [])
    is_named = overrides and ("=" not in overrides[0] or Path(overrides[0]).is_file())
    name = overrides.pop(0) if is_named else None
    recipe = training.find_recipe(name, overrides, out, resume, rewind, registry)
    if dry_run:
        with ProgressDisplay(recipe) as progress, redirect_stdout(sys.stderr):
            lines = run.dry_run(recipe, out, resume=resume, rewind=rewind, callback=progress)
        print(json.dumps({"ok": True, "plan": lines}) if as_json else plain("\n".join([*lines, "The recipe can run."])))
        return
    out = out or training.default_folder(name)

    try:
        with ProgressDisplay(recipe) as progress, redirect_stdout(sys.stderr):  # DeepSpeed prints to stdout.
            summary = training.run_recipe(recipe, out, resume, rewind, progress).summary
    except KeyboardInterrupt as stop:
        if not stop.args:  # Nothing was saved.
            raise
        err.print(
            plain(f"{stop} To continue: verihub train --resume --out {shlex.quote(str(out))}"),
            soft_wrap=True,
        )
        raise typer.Exit(130) from None
    if as_json:
        print(json.dumps(summary))
    else:
        print_summary(summary)
    for env, kinds in _alerts_by_env(summary).items():
        err.print(plain(f"The monitor raised alerts for {env}: {', '.join(kinds)}."), style="yellow", soft_wrap=True)
    for alert in itertools.filterfalse(is_of_hacking, summary.get("alerts", ())):
        err.print(plain(describe_alert(alert["env"], alert)), style="yellow", soft_wrap=True)
    err.print(plain(f"The model is in {out / 'model'}, and the run's logs are beside it."), soft_wrap=True)
    write_own_report(out)


def _alerts_by_env(summary: dict[str, Any]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for alert in filter(is_of_hacking, summary.get("alerts", ())):
        found.setdefault(alert["env"], []).append(f"{alert['kind']} since step {alert['since']}")
    return found
