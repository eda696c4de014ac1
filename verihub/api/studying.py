"""`verihub.study`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from verihub.api.calling import PathName, as_path, blocking_call, new_folder, require_callable
from verihub.api.progress import progress_line
from verihub.api.results import StudyResult, TrainResult
from verihub.api.training import ending_cleanly
from verihub.core.errors import InputError
from verihub.studies.design import Design
from verihub.studies.running import OnRun, RayOptions
from verihub.studies.runs import Run
from verihub.studies.study import Study
from verihub.trainer.config.recipe_files import Override


def study(
    design: PathName | Mapping[str, Any],
    *overrides: str,
    out: PathName | None = None,
    ray: str | None = None,
    cpus: int = 1,
    gpus: int | None = None,
    registry: PathName | None = None,
    on_run: Callable[[TrainResult], object] | None = None,
    progress: bool = True,
    **keys: Any,
) -> StudyResult:
    """Run a study: a set of training runs over several seeds, and the tables that compare them.

    A study measures transfer between domains, ablates settings, or searches for a mixture. See docs/studies.md.

    Args:
        design: A built-in study's name, a study file, or a dict with the same keys. Its `recipe` may be a dict too.
        *overrides: Changes as the command line takes them, such as `"optimizer.lr=1e-5"`.
        out: The study's folder. The default is a new one under `studies/`. Finished runs in it are reused.
        ray: A Ray cluster's address, or `"local"` for this machine, to do the runs in parallel.
        cpus: The number of CPUs for each run on Ray.
        gpus: The number of GPUs for each run on Ray. The default is 1 if there are any.
        registry: A registry file to read instead of `./registry.yaml`.
        on_run: A function that is called with each run's `TrainResult` when the run finishes.
        progress: Whether to show a line of progress on stderr.
        **keys: Changes to the study, such as `seeds=[1, 2]`. A key that is not a study's changes its recipe.

    Returns:
        The tables, the findings and the runs.

    Raises:
        InputError: A file, key or argument is wrong.
        VerihubError: Some runs failed. The same call, with the same `out`, tries them again.
        KeyboardInterrupt: The study was interrupted. The same call, with the same `out`, resumes it.

    Example:
        >>> done = verihub.study("transfer", out="studies/transfer", seeds=[1, 2])
        >>> done.write_report().name
        'report.html'
    """
    require_callable(on_run=on_run)
    folder, options = _folder_of(design, out), ray_options(ray, cpus, gpus)
    with blocking_call(), chdir(Path.cwd()), progress_line("run", progress) as show:
        planned = plan_study(design, [*overrides, *keys.items()], folder, as_path("registry", registry))

        def tell(ended: int, total: int, finished: Run | None) -> None:
            show(ended, total, "")
            if on_run and finished:
                on_run(TrainResult(finished.path))

        return run_study(planned, options, tell)


def power(
    design: PathName | Mapping[str, Any],
    *overrides: str,
    out: PathName | None = None,
    registry: PathName | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """Estimate the smallest effects that a study can detect, without training. See docs/statistics.md.

    Args:
        design: A built-in study's name, a study file, or a dict with the same keys.
        *overrides: Changes as the command line takes them, such as `"eval.tasks=500"`.
        out: The study's folder. Finished runs in it serve as a pilot, and `pilot="base"` writes its evaluation there.
        registry: A registry file to read instead of `./registry.yaml`.
        **keys: Changes to the study, such as `effect=0.05`. A key that is not a study's changes its recipe.

    Returns:
        A dict with the figures for each of the study's `claims`, and a `verdict` in words.

    Example:
        >>> verihub.power("transfer", effect=0.2)["effect"]
        0.2
    """
    folder = _folder_of(design, out)
    with blocking_call(), chdir(Path.cwd()), ending_cleanly():
        return plan_study(design, [*overrides, *keys.items()], folder, as_path("registry", registry)).power()


def _folder_of(design: PathName | Mapping[str, Any], out: PathName | None) -> Path:
    if not isinstance(design, str | os.PathLike | Mapping):
        raise InputError(f"a study is a name, a path or a dict, not {design!r:.60}")
    return (as_path("out", out) or default_folder(design)).absolute()


def default_folder(design: PathName | Mapping[str, Any]) -> Path:
    return new_folder(Path("studies"), "study" if isinstance(design, Mapping) else Path(design).stem)


def ray_options(address: str | None, cpus: int, gpus: int | None) -> RayOptions | None:
    if not (isinstance(cpus, int) and cpus >= 1 and isinstance(gpus, int | None) and (gpus or 0) >= 0):
        raise InputError(f"cpus must be 1 or more and gpus 0 or more, not {cpus!r} and {gpus!r}")
    if not isinstance(address, str | None):
        raise InputError(f"ray must be a cluster's address or 'local', not {address!r:.60}")
    return RayOptions(None if address == "local" else address, cpus, gpus) if address else None


def plan_study(
    design: PathName | Mapping[str, Any], overrides: Sequence[Override], out: Path, registry: Path | None
) -> Study:
    return Study(Design(design if isinstance(design, Mapping) else os.fspath(design), overrides, registry), out)


def run_study(planned: Study, ray: RayOptions | None, on_run: OnRun = lambda *_: None) -> StudyResult:
    with ending_cleanly():
        planned.run(ray, on_run)
    return StudyResult(planned.out)
