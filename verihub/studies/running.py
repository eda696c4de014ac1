"""Take a study's runs to their end, in turn or side by side on Ray."""

import logging
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, VerihubError, describe, require_extra
from verihub.core.runfolder import RunFolder, remove_folder, write_record
from verihub.core.usercode import pack_functions, unpack_functions
from verihub.data.given_rows import with_rows_from, with_rows_kept
from verihub.models.kernels.allocator import release_freed_memory
from verihub.studies.runs import Run, seconds_left, to_do
from verihub.trainer.run import Interrupted, Savings, train
from verihub.trainer.state.interrupts import run_stoppable

logger = logging.getLogger(__name__)

Ended = Generator[tuple[Run, str | None], None, None]
"""Each run as it ends, with why it failed if it did."""
OnRun = Callable[[int, int, Run | None], None]
"""A callback for the number of runs that have ended, the total, and any run that has just finished."""


@dataclass(frozen=True)
class RayOptions:
    address: str | None
    """The cluster's address, or None to start a private instance."""
    cpus: int = 1
    gpus: int | None = None
    """The GPUs for each run. By default a run gets one, if there are any."""


def finish(runs: Sequence[Run], keep: str, ray: RayOptions | None, on_run: OnRun) -> None:
    """Train every unfinished run. A run that fails does not hold up the rest."""
    left, failures = to_do(runs), []
    if not left:
        return
    on_run(0, len(left), None)
    with closing(_on_ray(left, runs, keep, ray) if ray else _in_turn(left, runs, keep)) as ended:
        for number, (run, failure) in enumerate(ended, 1):
            seconds = None if ray else seconds_left(runs)
            outlook = f" About {timedelta(seconds=round(seconds))} is left." if seconds else ""
            logger.info(
                "Run %d of %d (%s) %s.%s", number, len(left), run.label, "failed" if failure else "is done", outlook
            )
            failures += [f"{run.label}: {failure}"] if failure else []
            on_run(number, len(left), None if failure else run)
    if failures:
        raise VerihubError(
            "\n".join([f"{len(failures)} of the runs failed. The same command tries them again.", *failures])
        )


def _twin(run: Run, runs: Sequence[Run]) -> Path | None:
    same_seed = (other for other in runs if other.recipe.seed == run.recipe.seed)
    return next(
        (each.path for each in same_seed if each.is_finished and each.starting_point == run.starting_point), None
    )


def execute(run: Run, twin: Path | None, keep: str) -> str | None:
    """Train one run, and return why it failed, if it did. `twin` is a run whose first evaluation it can copy."""
    started = time.monotonic()
    try:
        savings = Savings(RunFolder(twin) if twin else None, keep != "logs", run.revisions)
        train(run.recipe, run.path, resume=True, savings=savings)
    except Interrupted:
        raise
    except VerihubError as error:
        return str(error)
    finally:
        release_freed_memory()
    if keep != "checkpoint":
        remove_folder(RunFolder(run.path).checkpoints)
    write_record(run.path / "timing.json", {"seconds": time.monotonic() - started})
    return None


def _in_turn(left: Sequence[Run], runs: Sequence[Run], keep: str) -> Ended:
    for run in left:
        recipe = run.recipe
        if recipe.engine.backend == recipe.learner.backend == "torch" and not recipe.uses_ray:
            yield run, execute(run, _twin(run, runs), keep)
        else:  # vLLM, DeepSpeed and Ray give back what they hold only when their process ends.
            yield run, _in_own_process(run, _twin(run, runs), keep)


def _in_own_process(run: Run, twin: Path | None, keep: str) -> str | None:
    with tempfile.TemporaryDirectory(prefix="verihub-") as scratch:
        job = Path(scratch, "job")
        job.write_bytes(pickle.dumps((pack_functions(run.recipe.model_dump()), (run, twin, keep))))
        status = run_stoppable(
            [sys.executable, "-P", "-m", "verihub.studies.run_main", job],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=2,
        )
        if status:
            return f"its process ended with status {status}"
        failure: str | None = pickle.loads(job.read_bytes())
        return failure


def _with_shared_rows(run: Run) -> Run:
    """Copy a run's in-memory rows to the study's folder, where other nodes can read them."""
    folder, envs = run.path.parents[1], {}
    for env_id, choice in run.recipe.envs.items():
        envs[env_id] = choice.model_copy(update={"tasks": with_rows_from(with_rows_kept(choice.tasks, folder), folder)})
    return replace(run, recipe=run.recipe.model_copy(update={"envs": envs}))


def _in_ray_task(run: Run, twin: Path | None, keep: str, marker: Path, cpus: int, functions: bytes) -> str | None:
    if not marker.exists():
        return f"its node cannot see {marker.parent}. Put --out on a shared file system."
    import torch

    torch.set_num_threads(cpus)
    unpack_functions(functions)
    return execute(run, twin, keep)


def _on_ray(left: Sequence[Run], runs: Sequence[Run], keep: str, options: RayOptions) -> Ended:
    require_extra("ray", "--ray")
    if several := [run for run in left if run.recipe.uses_ray]:
        raise InputError(f"the run '{several[0].label}' has several processes, and uses Ray itself. Leave out --ray.")
    from verihub.trainer.planning.hardware import this_node
    from verihub.trainer.workers.ray.connection import import_ray, join_cluster, start_private

    ray = import_ray(private=options.address is None)
    with ExitStack() as cleanup:
        if options.address:
            join_cluster(ray, options.address)
        else:
            node = this_node("cpu" if all(run.recipe.device == "cpu" for run in left) else "auto")
            cleanup.enter_context(start_private(ray, int(node.cpus), node.gpus))
        cleanup.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = int(any(node.get("GPU") for node in nodes)) if options.gpus is None else options.gpus
        room = [min(n.get("CPU", 0) // options.cpus, n.get("GPU", 0) // gpus if gpus else len(left)) for n in nodes]
        if not (slots := int(sum(room))):
            raise InputError(f"no node has the {options.cpus} CPUs and {gpus} GPUs that a run asks for")
        task = ray.remote(num_cpus=options.cpus, num_gpus=gpus, max_calls=1, max_retries=2)(_in_ray_task)
        waiting, running = list(reversed(left)), dict[Any, Run]()
        while waiting or running:
            while waiting and len(running) < slots:
                run = waiting.pop()
                where, functions = (run.path.parent, options.cpus), pack_functions(run.recipe.model_dump())
                running[task.remote(_with_shared_rows(run), _twin(run, runs), keep, *where, functions)] = run
            [done], _ = ray.wait(list(running))
            try:
                yield running[done], ray.get(done)
            except ray.exceptions.RayError as error:
                yield running[done], f"{describe(error):.500}"
            del running[done]
