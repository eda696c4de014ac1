"""`verihub study`."""

import json
import sys
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from verihub.cli.console import each_message_once, err, out, plain, print_table
from verihub.cli.options import JsonOption, RegistryOption
from verihub.cli.report import write_own_report


def study(
    name: Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a built-in name such as transfer.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="Changes to the study. A key that is not a study's changes its recipe."
        ),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="The study's folder. The default is a new one under studies/. Finished runs in it are reused.",
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check the study, and print its cost and what it can detect. Train nothing."),
    ] = False,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS|local",
            help="Do the runs in parallel on Ray. Give a cluster's address, or `local` for this machine.",
        ),
    ] = None,
    cpus: Annotated[int, typer.Option(min=1, help="The number of CPUs for each run on Ray.")] = 1,
    gpus: Annotated[
        int | None,
        typer.Option(min=0, help="The number of GPUs for each run on Ray. The default is 1 if there are any."),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a transfer study, an ablation or a mixture search.

    A study trains several variants of one recipe over several seeds, and compares their held-out scores.

    \b
    Example:
      verihub study transfer --dry-run
      verihub study transfer 'seeds=[1,2]' --out studies/transfer
    """
    from verihub.api import studying
    from verihub.report.tables import ReportTable, legend

    folder = folder or studying.default_folder(name)
    with redirect_stdout(sys.stderr):
        planned = studying.plan_study(name, overrides or (), folder, registry)
        cost = planned.cost()
        err.print(plain(_describe(cost)), soft_wrap=True)
        on_ray = studying.ray_options(ray, cpus, gpus)
        with each_message_once():  # Every arm is checked, and most have the same to say.
            planned.check()
            power = planned.power(on_ray) if dry_run or cost["finished"] < cost["runs"] else None
    if dry_run and power:
        return print(json.dumps({**cost, "power": power})) if as_json else _print_power(power)
    if power:
        err.print(plain(power["verdict"]), soft_wrap=True)
    try:
        with redirect_stdout(sys.stderr):
            results = studying.run_study(planned, on_ray).summary
    except KeyboardInterrupt:
        err.print(plain(f"Stopped. The same command, with --out {folder}, goes on from here."), soft_wrap=True)
        raise typer.Exit(130) from None
    del results["format_version"]
    tables = list(map(ReportTable.from_record, results["tables"]))
    for table in () if as_json else tables:
        header, *rows = table.lines(plain)
        shown = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            shown.add_row(*row)
        out.print(plain(f"\n{table.title}"), style="bold", soft_wrap=True)
        print_table(shown)
        out.print(plain(table.reading), soft_wrap=True)
    print(json.dumps(results) if as_json else plain("\n".join(["", legend(tables), *results["findings"]])))
    err.print(plain(f"The tables and the heat map are in {folder}."), soft_wrap=True)
    return write_own_report(folder)


def _print_power(power: dict[str, Any]) -> None:
    named = ("chance", "needs") if power["effect"] else ()
    table = Table("claim", "on", "tasks", "detects", *named, box=box.SIMPLE_HEAD, show_edge=False)
    for claim in power["claims"]:
        row = [claim["family"], claim["column"], f"{claim['tasks']:,}"]
        row.append("nothing" if claim["detectable"] is None else f"{claim['detectable']:g}")
        table.add_row(*map(plain, [*row, *([f"{claim['power']:.2f}", _needs(claim)] if named else [])]))
    print_table(table)
    out.print(plain(f"\n{power['verdict']}\n{power['basis']}\nThe study can run."), soft_wrap=True)


def _needs(claim: dict[str, Any]) -> str:
    from verihub.studies.power import POWER

    if claim["power"] >= POWER:
        return "no more"
    if claim["both_needed"]:
        return "{} seeds and {:,} tasks".format(*claim["both_needed"])
    ways = {"seeds": claim["seeds_needed"], "tasks": claim["tasks_needed"]}
    return ", or ".join(f"{count:,} {unit}" for unit, count in ways.items() if count) or "out of reach"


def _describe(cost: dict[str, Any]) -> str:
    further = f", and then {cost['further_runs']} of the proposed mixture" if cost["further_runs"] else ""
    lines = [f"{cost['runs']} runs of {len(cost['arms'])} arms, of which {cost['finished']} are finished{further}."]
    if cost["finished"] < cost["runs"]:
        lines.append(
            f"The rest sample up to {cost['episodes']:,} episodes and {cost['tokens']:,} tokens to train on, and "
            f"up to {cost['evaluation_replies']:,} replies to score. They keep {cost['bytes'] / 1e9:.1f} GB of weights."
        )
        pace = cost["seconds"] and f"In turn, that takes about {timedelta(seconds=round(cost['seconds']))}."
        lines.append(pace or "The first run will show how long that takes.")
    return "\n".join(lines)
