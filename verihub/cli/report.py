"""`verihub report`."""

import logging
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from verihub.cli.console import err, plain
from verihub.core.errors import VerihubError

logger = logging.getLogger(__name__)

PAGE = "report.html"


def report(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="The folders of runs, evaluations, audits or studies.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The page to write. The default is report.html, in the one PATH or else in the current folder.",
        ),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the page up to date until the runs end.")] = False,
    every: Annotated[
        float, typer.Option(min=0.5, metavar="SECONDS", help="With --watch, the seconds between updates.")
    ] = 10,
) -> None:
    """Write a report as one HTML page that works offline.

    Given several runs, the page compares them.

    \b
    Example:
      verihub report runs/a runs/b --out both.html
    """
    from verihub.report.pages import write_report

    out = out or (paths[0] if len(paths) == 1 and paths[0].is_dir() else Path()) / PAGE
    out = out / PAGE if out.is_dir() else out
    seen, is_final = _stamps(paths), write_report(paths, out, watch * every)
    if watch:  # As with Ctrl-C, so that the page does not go on saying that it is live.
        for ending in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) == signal.SIG_DFL:
                signal.signal(ending, signal.default_int_handler)
    try:
        watching = " Watching; Ctrl-C stops." * (watch and not is_final)
        err.print(plain(f"The report is {out}.{watching}"), soft_wrap=True)
        while watch and not is_final:
            time.sleep(every)
            if seen != (seen := _stamps(paths)):
                is_final = write_report(paths, out, every)
    except KeyboardInterrupt:
        write_report(paths, out)  # So that the page stops reloading.


def _stamps(paths: list[Path]) -> list[tuple[str, int]]:
    return [(file.name, file.stat().st_mtime_ns) for path in paths for file in sorted(path.glob("[!.]*.json*"))]


def write_own_report(folder: Path) -> None:
    """Write a report at the end of a command. The results are already saved, so a failure is only a warning."""
    from verihub.report.pages import write_report

    try:
        write_report([folder], folder / PAGE)
    except (VerihubError, OSError) as error:
        logger.warning("no report was written: %s", error)
    else:
        err.print(plain(f"The report is {folder / PAGE}."), soft_wrap=True)
