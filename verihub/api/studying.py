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
    """Run a transfer study, an ablation or a search for a mixture, over several seeds.

    Args:
        design: A built-in study's name, a file, or a dict with the same keys. Its `recipe` may be a dict too.
        *overrides: Texts such as "optimizer.lr=1e-5", as the command line takes them.
        out: The study's folder. By default, a new one under studies/. Its finished runs are reused.
        ray: To take the runs side by side: a cluster's address, or "local" for this machine.
        cpus: For each run on Ray.
        gpus: For each run on Ray. By default 1, if there are any.
        registry: Your registry, instead of ./registry.yaml.
        on_run: It is given each run that finishes.
        progress: Whether to show a line of progress on stderr.
        **keys: Keys of the study, such as `seeds=[1, 2]`, or else of its recipe.

    Raises:
        InputError: A file, key or argument is wrong.
        VerihubError: Some runs failed. The same call tries them again.
        KeyboardInterrupt: It was interrupted. The same call, with the same `out`, goes on from there.

    Example:
        >>> verihub.study("transfer", out="studies/a", seeds=[1, 2]).findings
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
    """Say what a study can detect, without running it. docs/statistics.md describes the result.

    Args:
        design: A study, as `study` takes it.
        *overrides: Texts such as "eval.tasks=500", as the command line takes them.
        out: The study's folder. Runs that it already has serve as a pilot, and `pilot="base"` writes there.
        registry: Your registry, instead of ./registry.yaml.
        **keys: Keys of the study, such as `effect=0.05` and `pilot="evals/base"`, or else of its recipe.

    Example:
        >>> verihub.power("transfer", effect=0.2)["verdict"]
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
