"""Send a run's figures to TensorBoard and to Weights & Biases."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from verihub.core.errors import describe
from verihub.core.hashing import digest
from verihub.core.runfolder import RunFolder
from verihub.core.types import Record
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe import LogSettings, Recipe
from verihub.trainer.state.manifest import as_begun

logger = logging.getLogger(__name__)

Sink = Callable[[int, dict[str, float]], None]


def scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, Mapping) and name not in ("task_scores", "task_highs"):
            yield from scalars(value, f"{prefix}{name}/")
        elif isinstance(value, int | float) and name != "step":
            yield f"{prefix}{name}", float(value)


class Tracked(Callback):
    """Passes a run's progress to its trackers. One that fails is dropped, since the run folder has every figure."""

    def __init__(self, inner: Callback, recipe: Recipe, folder: RunFolder) -> None:
        self._inner, self._recipe, self._folder = inner, recipe, folder
        wanted = {"TensorBoard": (recipe.log.tensorboard, self._tensorboard), "W&B": (recipe.log.wandb, self._wandb)}
        self._openers = {name: opener for name, (is_on, opener) in wanted.items() if is_on}
        self._sinks: dict[str, Sink] = {}
        self._cleanup = ExitStack()

    def phase(self, name: str) -> None:
        self._inner.phase(name)

    def stepped(self, metrics: Record) -> None:
        self._inner.stepped(metrics)
        self._send(metrics["step"], metrics, "")

    def evaluated(self, results: Record) -> None:
        self._inner.evaluated(results)
        self._send(results["step"], results["envs"], "held_out/")

    def monitored(self, reading: Record) -> None:
        self._send(reading["step"], reading, f"monitor/{reading['env']}/")

    def _send(self, step: int, record: Record, prefix: str) -> None:
        for name, opener in list(self._openers.items()):
            try:
                self._sinks[name] = self._sinks.get(name) or opener(step)
                self._sinks[name](step, dict(scalars(record, prefix)))
            except Exception as error:
                logger.warning("Going on without %s: %s", name, describe(error))
                del self._openers[name]

    def _tensorboard(self, first_step: int) -> Sink:
        from torch.utils.tensorboard import SummaryWriter

        # What an earlier attempt logged past its checkpoint is hidden.
        writer = SummaryWriter(self._folder.path / "tensorboard", purge_step=first_step, flush_secs=10)
        self._cleanup.callback(writer.close)

        def write(step: int, figures: dict[str, float]) -> None:
            for name, value in figures.items():
                writer.add_scalar(name, value, step)

        return write

    def _wandb(self, first_step: int) -> Sink:
        import wandb

        path = self._folder.path.absolute()
        project, run_id = self._recipe.log.project, digest(path.name, as_begun(self._folder))[:16]
        ours = {"PROJECT": project, "NAME": path.name, "RUN_ID": run_id, "RESUME": "allow", "DIR": str(path)}
        # An argument would win over W&B's own variable, so none is passed where that is set.
        given: dict[str, Any] = {name: None if os.environ.get(f"WANDB_{name}") else each for name, each in ours.items()}
        run = wandb.init(
            project=given["PROJECT"] if project == LogSettings().project else project,
            name=given["NAME"],
            id=given["RUN_ID"],
            resume=given["RESUME"],
            dir=given["DIR"],
            config=self._recipe.model_dump(mode="json"),
        )
        self._cleanup.callback(run.finish)
        run.define_metric("*", step_metric="step")  # Its own counter cannot go back to a checkpoint.
        return lambda step, figures: run.log({"step": step, **figures})

    def close(self) -> None:
        self._cleanup.close()
