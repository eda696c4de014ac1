"""`verihub bundle` and `verihub repeat`."""

import json
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.filesize import decimal

from verihub.cli.console import err, out, print_error
from verihub.cli.options import JsonOption, RegistryOption
from verihub.core.errors import InputError, VerihubError
from verihub.core.types import Record

_SHOWN = 40


def bundle(
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_STUDY", help="The folder of a finished run or study.")],
    archive: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="The .tar.gz or .zip to write. By default it is named as the folder."
        ),
    ] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Include the base model and the judges, where those are local folders.")
    ] = False,
    trained: Annotated[bool, typer.Option("--trained", help="Include the trained models.")] = False,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Another file or folder that your code reads. You can repeat it."),
    ] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pack a run or a study into one archive.

    The archive holds the registry entries, your modules, the task files and the results. `verihub repeat` runs it
    again elsewhere.

    \b
    Example:
      verihub bundle runs/first --out paper.tar.gz
    """
    from verihub.api import reproducing

    made = reproducing.bundle(
        source, archive, weights=weights, trained=trained, include=include or [], registry=registry
    )
    manifest = made.manifest
    if as_json:
        print(json.dumps({"path": str(made.path), **manifest}))
    else:
        _print(out, [f"Wrote {made.path} ({decimal(made.path.stat().st_size)}). It holds:", *_contents(manifest)])
    warnings = [f"Left out {each['what']}: {each['why']}." for each in manifest["left_out"]]
    warnings += [
        f"{name} has changed since the {manifest['kind']} used it, so a repeat may differ."
        for name in manifest["changed"]
    ]
    _print(err, warnings, "yellow")
    if not any(each["stops_a_repeat"] for each in manifest["left_out"]):
        lacking = sum(not model["is_included"] for model in manifest["models"])
        _print(err, [f"To repeat it: verihub repeat {shlex.quote(made.path.name)}{' --model DIR' * lacking}"])


def _contents(manifest: Record) -> Iterator[str]:
    folders = {model["path"]: "a local model" for model in manifest["models"] if model["is_included"]}
    folders["records"] = "the logs and results"
    sizes = {name: file["bytes"] for name, file in manifest["files"].items()}
    single = [name for name in sizes if not name.startswith(tuple(f"{folder}/" for folder in folders))]
    yield from _first(f"  {name}" for name in single)
    for folder, meaning in folders.items():
        own = [size for name, size in sizes.items() if name.startswith(f"{folder}/")]
        yield f"  {folder}/: {meaning}, {len(own)} files, {decimal(sum(own))}"
    yield from (f"It takes {name} from the Hub, at {commit}." for name, commit in manifest["revisions"].items())


def repeat(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="BUNDLE", help="An archive from `verihub bundle`, or the folder that it was unpacked into."
        ),
    ],
    folder: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="The folder to write. The default is under repeats/. An unfinished repeat is resumed.",
        ),
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR", help="The folder of a local model that the bundle does not include. You can repeat it."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Compare the versions, the files and the machine, and run nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a bundle again, and report what differs.

    This executes the code in the bundle. It exits with 0 if the results are the same, 1 if they differ, 2 on bad
    input, and 3 if the run failed.

    \b
    Example:
      verihub repeat paper.tar.gz --out again
    """
    from verihub.api import reproducing

    def show(checked: Record) -> None:
        _print(out if dry_run and not as_json else err, _setup(checked))

    try:
        result = reproducing.repeat(source, folder, model=model or [], dry_run=dry_run, on_check=show)
    except KeyboardInterrupt:
        err.print("Stopped. The same command goes on from here.")
        raise typer.Exit(130) from None
    except VerihubError as error:
        print_error(str(error))
        raise typer.Exit(2 if isinstance(error, InputError) else 3) from None
    if as_json:
        print(json.dumps(result.summary | {"path": result.repeated and str(result.repeated.path)}))
    elif result.repeated:
        _print(out, [*_results(result.summary), f"The repeated {result.summary['kind']} is in {result.repeated.path}."])
    raise typer.Exit(0 if result.same else 1)


def _setup(checked: Record) -> Iterator[str]:
    if checked["setup"]:
        yield "These differ from the original:"
        yield from _first(map(_described, checked["setup"]))
    else:
        yield "The versions, the files, the processor and the threads are the same as the original's."
    yield from (
        f"It takes {name} from the Hub at {commit}, as the original did."
        for name, commit in checked["revisions"].items()
    )
    yield from (f"The bundle left out {each['what']}: {each['why']}." for each in checked["left_out"])


def _results(summary: Record) -> Iterator[str]:
    compared, found = summary["compared"], summary["results"]
    units = {"cells": ("cell", "table cells"), "scores": ("score", "held-out scores")}
    yield "The results are the same." if summary["same"] else "The results differ."
    for unit, (kind, name) in units.items():
        if total := compared.get(unit):
            own = [each for each in found if each["kind"] == kind]
            yield f"Of {total} {name}, {len(own)} differ:" if own else f"All {total} {name} are the same."
            yield from _first(map(_described, own))
    rest = [each for each in found if each["kind"] not in ("cell", "score")]
    yield "In training:" if rest else f"All {compared['steps']} steps had the same tasks, replies, rewards and loss."
    yield from _first(map(_described, rest))


def _described(difference: Record) -> str:
    kind, name = difference["kind"], difference["name"]
    if kind == "step":
        return f"  {name} parts at step {difference['step']}, in its {difference['in']}"
    was, now = difference["was"], difference["now"]
    if kind in ("file", "model"):
        cause = "is missing" if now is None else now if " " in now else "does not match its checksum"
        return f"  {name} {cause}"
    return f"  {name} was {_shown(was)}, and is {'not installed' if kind == 'version' and not now else _shown(now)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else "none" if value is None else str(value)


def _first(lines: Iterable[str]) -> list[str]:
    listed = list(lines)
    return listed[:_SHOWN] + [f"  and {len(listed) - _SHOWN} more, which --json lists"] * (len(listed) > _SHOWN)


def _print(console: Console, lines: Iterable[str], style: str | None = None) -> None:
    for line in lines:
        console.print(line, style=style, soft_wrap=True)
