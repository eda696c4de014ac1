"""Checkpoints: the learner's state, the place in the mixture, and how long the logs were."""

import re
from pathlib import Path

from verihub.core.errors import VerihubError, describe
from verihub.core.runfolder import (
    RunFolder,
    atomic_folder,
    read_record,
    remove_folder,
    remove_partial_folders,
    write_record,
)
from verihub.rollout.sources import SourceState
from verihub.trainer.placement.crew import Crew, LearnerLost

_NAME = re.compile(r"step-(\d+)")
_STATE = "state.json"


class Checkpoints:
    def __init__(self, folder: RunFolder, keep: int = 1) -> None:
        self._folder, self._keep = folder, keep

    def _saved(self) -> list[tuple[int, Path]]:
        names = ((_NAME.fullmatch(path.name), path) for path in self._folder.checkpoints.glob("step-*"))
        return sorted((int(name[1]), path) for name, path in names if name)

    @property
    def latest_step(self) -> int | None:
        return max((step for step, _ in self._saved()), default=None)

    def path(self, step: int) -> Path:
        return self._folder.checkpoints / f"step-{step:06d}"

    async def save(self, step: int, crew: Crew, mixture: SourceState) -> None:
        path = self.path(step)
        try:
            state = {"step": step, "mixture": mixture, "logs": self._folder.sync_logs()}
            if path.exists():  # The weights are the same, and only an evaluation may have been added.
                write_record(path / _STATE, state)
                return
            with atomic_folder(path) as partial:
                await crew.save(partial)
                write_record(partial / _STATE, state)
        except LearnerLost:
            raise
        except Exception as error:  # torch and safetensors each wrap a full disk in a type of their own.
            raise VerihubError(f"could not write {path} ({describe(error)}). Earlier checkpoints are whole.") from error
        for _, old in self._saved()[: -self._keep]:
            remove_folder(old)

    async def restore(self, crew: Crew) -> tuple[int, SourceState | None]:
        """Load the latest checkpoint, and cut the logs back to it. With none, the run starts again."""
        remove_partial_folders(self._folder.checkpoints)
        if not (saved := self._saved()):
            self._folder.rewind_logs({})
            return 0, None
        step, path = saved[-1]
        state = read_record(path / _STATE)
        try:
            await crew.load(path, step)
        except LearnerLost:
            raise
        except Exception as error:
            raise VerihubError(
                f"could not read {path} ({describe(error)}). Move it away to resume from an earlier checkpoint."
            ) from error
        self._folder.rewind_logs(state["logs"])
        return step, state["mixture"]
