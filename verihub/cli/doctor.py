"""`verihub doctor`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Annotated

import typer
from rich import box
from rich.table import Table
from rich.text import Text

from verihub.cli.console import err, plain, print_table
from verihub.cli.options import JsonOption
from verihub.core.errors import InputError, require_extra


def doctor(
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Test the GPU by training a tiny model on it. Exit with 1 if any part fails.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what this machine can run, and what to install.

    \b
    Example:
      verihub doctor
    """
    from verihub.trainer.doctor.machine import examine, find_gpus

    if gpu:
        require_extra("train", "--gpu")
        if not (found := find_gpus()).works:
            raise InputError(f"there is no GPU to prove: {found.found}. It takes {found.fix}.")
        from verihub.trainer.doctor.gpu_trial import prove

        findings = []
        with redirect_stdout(sys.stderr):  # vLLM prints to stdout.
            for finding in prove():
                err.print(f"Checked: {finding.name}.")
                findings.append(finding)
    else:
        findings = examine()
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings]))
    else:
        table = Table("", "works", "found", "" if gpu else "to get it", box=box.SIMPLE_HEAD, show_edge=False)
        for finding in findings:
            works = Text("yes", "green") if finding.works else Text("no", "yellow")
            table.add_row(finding.name, works, plain(finding.found), plain(finding.fix))
        print_table(table)
    if gpu and not all(finding.works for finding in findings):
        raise typer.Exit(1)
