"""`verihub doctor`."""

import json
from dataclasses import asdict

from rich import box
from rich.table import Table
from rich.text import Text

from verihub.cli.console import plain, print_table
from verihub.cli.options import JsonOption


def doctor(as_json: JsonOption = False) -> None:
    """Say what this machine can run, and what to install for the rest."""
    from verihub.trainer.machine import examine

    findings = examine()
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings]))
        return
    table = Table("", "works", "found", "to get it", box=box.SIMPLE_HEAD, show_edge=False)
    for finding in findings:
        works = Text("yes", "green") if finding.works else Text("no", "yellow")
        table.add_row(finding.name, works, plain(finding.found), plain(finding.fix))
    print_table(table)
