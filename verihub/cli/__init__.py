"""The `verihub` command: parse arguments, call the library, print."""

import logging
import sys

import typer

if sys.platform == "win32":  # Before the imports that would fail there.
    sys.exit("verihub does not run on Windows itself. Install it inside WSL 2.")

from verihub.cli import (
    audit,
    calibrate,
    compare,
    difficulty,
    doctor,
    environments,
    evaluating,
    hacking,
    overlap,
    plan,
    registering,
    report,
    reproducing,
    score,
    serving,
    strengthen,
    study,
    train,
)
from verihub.cli.console import LogHandler, print_error
from verihub.cli.repeats import Commands
from verihub.core.errors import InputError, VerihubError
from verihub.trainer.state import interrupts

app = typer.Typer(
    cls=Commands,
    help="RL environments and verifiers for language models, with one GRPO-family trainer.",
    epilog="Run `verihub COMMAND --help` for a command's options and an example.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(environments.envs)
app.command()(environments.show)
app.command()(registering.add)
app.command()(registering.new)
app.command()(registering.schema)
app.command()(score.score)
app.command()(compare.compare)
app.command("eval")(evaluating.evaluate)
app.command()(evaluating.rescore)
app.command()(difficulty.difficulty)
app.command()(audit.audit)
app.command()(strengthen.strengthen)
app.command()(hacking.pressure)
app.command()(hacking.monitor)
app.command()(calibrate.calibrate)
app.command()(overlap.overlap)
app.command()(plan.plan)
app.command()(train.train)
app.command()(study.study)
app.command()(report.report)
app.command()(reproducing.bundle)
app.command()(reproducing.repeat)
app.command()(serving.serve)
app.command()(serving.export)
app.command()(doctor.doctor)


def main() -> None:
    logger = logging.getLogger("verihub")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [LogHandler()], False
    interrupts.second_signal_ends_process = True
    try:
        app(prog_name="verihub")
    except VerihubError as error:
        print_error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:  # A full disk or a missing permission is not a bug to trace.
        print_error(str(error))
        sys.exit(1)
