"""Checkpoints: the learner's state, the place in the mixture, how long the logs were, and checksums of it all."""

import asyncio
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from verihub.core.checksums import checksums
from verihub.core.errors import InputError, VerihubError, describe
from verihub.core.hashing import digest
from verihub.core.runfolder import RunFolder, atomic_folder, read_record, remove_folder, write_record
from verihub.rollout.sources import SourceState
from verihub.trainer.workers.group import LearnerLost, WorkerGroup

logger = logging.getLogger(__name__)

_NAME = re.compile(r"step-(\d+)")
_STATE = "state.json"
_WEIGHTS = "weights-"


class DamagedCheckpoint(InputError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"the checkpoint {path} is damaged: {fault}.")


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path

    def state(self) -> dict[str, Any]:
        """Read and verify state.json. An older release wrote neither `checksum` nor `files`."""
        try:
            state = read_record(self.path / _STATE)
        except InputError as error:
            raise DamagedCheckpoint(self.path, str(error).rstrip(".")) from None
        del state["format_version"]
        if state.keys() & {"checksum", "files"} and state.pop("checksum", None) != digest(state):
            raise DamagedCheckpoint(self.path, f"{_STATE} does not match its checksum")
        if not {"step", "mixture", "logs"} <= state.keys():
            raise DamagedCheckpoint(self.path, f"{_STATE} is not whole")
        if (name := _NAME.fullmatch(self.path.name)) and int(name[1]) != state["step"]:
            raise DamagedCheckpoint(self.path, f"it holds step {state['step']}")
        return state

    def write_state(self, state: Mapping[str, Any]) -> None:
        write_record(self.path / _STATE, {**state, "checksum": digest(state)} if "files" in state else state)

    def _checksums(self, prefix: str) -> dict[str, str]:
        files = (path for path in self.path.rglob("[!.]*.safetensors") if path.is_file())
        return checksums(self.path, (path for path in files if str(path.relative_to(self.path)).startswith(prefix)))

    def verify(self, prefix: str = "") -> dict[str, str]:
        """Verify the files whose names start with `prefix`, and return their checksums."""
        saved = self.state().get("files")
        try:
            found = self._checksums(prefix)
        except OSError as error:
            raise DamagedCheckpoint(self.path, describe(error)) from None
        if saved is None:
            for name in found:
                self._check_layout(name)
        else:
            for name in sorted(found.keys() | saved.keys()):
                if name.startswith(prefix) and found.get(name) != saved.get(name):
                    fault = "does not match its checksum" if name in found else "is missing"
                    raise DamagedCheckpoint(self.path, f"{name} {fault}")
        if not any(name.startswith(_WEIGHTS) for name in found):
            raise DamagedCheckpoint(self.path, "it holds no weights")
        return found

    def _check_layout(self, name: str) -> None:
        """Without a checksum, only a file that is cut short or has lost its header shows."""
        import safetensors

        try:
            safetensors.safe_open(self.path / name, "pt")
        except safetensors.SafetensorError as error:
            raise DamagedCheckpoint(self.path, f"{name} cannot be read ({error})") from None

    def verify_weights(self) -> str:
        """Verify the weights, and return one checksum for them all."""
        return digest(self.verify(_WEIGHTS))

    def warn_if_unchecked(self) -> None:
        if "files" not in self.state():
            logger.warning("%s is from before checkpoints had checksums, so damage to it may not show.", self.path)


class Checkpoints:
    def __init__(self, folder: RunFolder, keep: int = 2) -> None:
        self._folder, self._keep = folder, keep
        self._writing: asyncio.Task[None] | None = None

    def saved(self) -> dict[int, Checkpoint]:
        """The checkpoints by step, the earliest first."""
        names = ((_NAME.fullmatch(path.name), path) for path in self._folder.checkpoints.glob("step-*"))
        return {step: Checkpoint(path) for step, path in sorted((int(name[1]), path) for name, path in names if name)}

    @property
    def latest_step(self) -> int | None:
        return max(self.saved(), default=None)

    def path(self, step: int) -> Path:
        return self._folder.checkpoints / f"step-{step:06d}"

    def note_latest(self) -> None:
        """Record the latest step, so that a resume can tell a lost checkpoint from one that was never written."""
        write_record(self._folder.last_saved, {"step": self.latest_step})

    async def begin(self, step: int, workers: WorkerGroup, mixture: SourceState) -> None:
        """Start a checkpoint, and return once the ranks may go on. It appears when all have written their shares."""
        await self.finish()
        taken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._writing = asyncio.create_task(self._write(step, workers, mixture, taken))
        await asyncio.wait([self._writing, taken], return_when=asyncio.FIRST_COMPLETED)
        self.check()

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        if self._writing and self._writing.done():
            self._writing.result()

    async def finish(self) -> None:
        """Wait for the write in flight, if any. A cancellation ends the wait, and not the write."""
        if self._writing:
            await asyncio.wait([self._writing])
        self.check()

    async def abandon(self) -> None:
        """Cancel the write in flight when a rank is lost, since the others may wait for that rank for ever."""
        if self._writing:
            self._writing.cancel()
            await asyncio.gather(self._writing, return_exceptions=True)
        self._writing = None

    async def _write(self, step: int, workers: WorkerGroup, mixture: SourceState, taken: asyncio.Future[None]) -> None:
        path = self.path(step)
        with _as_write_error(path):
            state = {"step": step, "mixture": mixture, "logs": self._folder.sync_logs()}
            if path.exists():  # The weights are the same, and only an evaluation may have been added.
                Checkpoint(path).write_state(Checkpoint(path).state() | state)
            else:
                with atomic_folder(path) as partial:
                    await workers.save(partial)
                    taken.set_result(None)
                    files = dict(sorted((await workers.written()).items()))
                    Checkpoint(partial).write_state({**state, "files": files})
            self.note_latest()
        for old in list(self.saved().values())[: -self._keep]:
            await asyncio.to_thread(remove_folder, old.path)

    async def restore(self, workers: WorkerGroup, step: int) -> SourceState:
        """Load a checkpoint that has been verified, and return the mixture's state."""
        checkpoint = self.saved()[step]
        checkpoint.warn_if_unchecked()
        try:
            await workers.load(checkpoint.path, step)
        except (LearnerLost, InputError):
            raise
        except Exception as error:
            raise VerihubError(f"could not load {checkpoint.path} ({describe(error)})") from error
        mixture: SourceState = checkpoint.state()["mixture"]
        return mixture


@contextmanager
def _as_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except LearnerLost:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, VerihubError) else describe(error)
        raise VerihubError(f"could not write {path} ({cause}). Earlier checkpoints are whole.") from error
