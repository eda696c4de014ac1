"""SWE-RL's reward (Wei et al., 2025): how like the true patch a reply's edits are. Nothing is run."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pydantic import Field

from verihub.core.errors import InputError, VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.left_out import NoTask
from verihub.data.repositories.diffs import Blob, touched
from verihub.data.repositories.instance import Instance
from verihub.data.repositories.sources import read_files, with_patch
from verihub.sandbox.workers import InputTooCostly, WorkerPool
from verihub.verifiers.patch.edits import BadFormat, Edit, edits_in, reply_for, solution_in
from verihub.verifiers.patch.reward import diff_of, edited

LOWEST = -1.0
MAX_DIFF = 15_000
"""The most characters that a true patch may have. A comparison's time grows faster than the square of its size."""

_EXAMPLE = Edit("path/to/file.py", "whole lines, exactly as the file has them", "the lines to put in their place")


class PatchSettings(Settings):
    """The settings of the `patch` verifier."""

    repos: str = "repos"
    """The folder of clones. A task whose `repo` is `owner/name` is read from the clone at `owner/name` in this
    folder."""
    timeout: float = Field(30.0, gt=0, le=3600)
    """The CPU seconds for comparing one reply's edits with the true patch. A reply that takes longer gets -1."""
    workers: int | None = Field(None, ge=1, le=1024)
    """The most processes that compare patches at once. By default there is one for each core, up to 32."""


class _TruePatch(NamedTuple):
    before: dict[str, str]
    after: dict[str, str]
    diffs: dict[str, str]


class PatchVerifier(Verifier):
    """Pays SWE-RL's reward: the similarity of the reply's edits to the true patch, or -1 if they are malformed."""

    Settings = PatchSettings
    instruction = (
        "Think between <think> and </think>. Then give your edits between <solution> and </solution>, "
        f"each in a block of this form:\n{_EXAMPLE}"
    )

    def __init__(self, settings: PatchSettings) -> None:
        self._settings = settings
        self._pool = WorkerPool("verihub.verifiers.patch.reward:PatchComparer", size=settings.workers, memory_mb=2048)

    def _true_patch(self, task: Task) -> _TruePatch:
        instance = Instance.of(task.info)
        blobs = read_files(instance, self._settings.repos, touched(instance.fix))
        before, after = _texts(blobs), _texts(with_patch(instance, "patch", blobs))
        diffs = {path: diff for path, text in after.items() if (diff := diff_of(before.get(path, ""), text))}
        if not diffs:
            raise InputError("it has no 'patch' that changes a text file")
        return _TruePatch({path: before[path] for path in diffs if path in before}, {p: after[p] for p in diffs}, diffs)

    def task_problem(self, task: Task) -> str | None:
        try:
            size = sum(map(len, self._true_patch(task).diffs.values()))
        except InputError as error:
            return str(error).removesuffix(".")
        return NoTask(f"its patch has over {MAX_DIFF:,} characters") if size > MAX_DIFF else None

    def instruction_for(self, task: Task) -> str:
        """The files to edit come before the format."""
        try:
            true = self._true_patch(task)
        except InputError:
            return self.instruction  # Grading says what is wrong.
        shown = [_shown(path, true.before.get(path)) for path in true.diffs]
        return "\n\n".join(["\nThese are the files to edit.", *shown, self.instruction])

    def solution(self, task: Task) -> str | None:
        """Returns None if a file has one of the format's own marks in a place that must be edited."""
        with suppress(InputError, BadFormat):
            true = self._true_patch(task)
            reply = reply_for(true.before, true.after)
            if edited(true.before, edits_in(solution_in(reply))) == true.after:
                return reply
        return None

    def lowest_reward(self, task: Task) -> float:
        return LOWEST

    async def score(self, task: Task, reply: str) -> Verdict:
        try:
            true = await asyncio.to_thread(self._true_patch, task)
            solution = solution_in(reply)
            if not (edits := list(edits_in(solution))):
                raise BadFormat("its solution has no edit")
            before = true.before
            if others := {edit.path for edit in edits} - true.diffs.keys():
                before = before | _texts(await asyncio.to_thread(self._read, task, others))
            reward = await self._pool.call("reward", before, true.diffs, edits, cpu_seconds=self._settings.timeout)
        except InputError as error:
            raise VerifierError(str(error)) from None
        except BadFormat as fault:
            return Verdict(reward=LOWEST, correct=False, reason=str(fault))
        except InputTooCostly:
            return Verdict(reward=LOWEST, correct=False, reason="its edits take too long to compare")
        if isinstance(reward, str):
            return Verdict(reward=LOWEST, correct=False, extracted=solution, reason=reward)
        return Verdict(reward=reward, correct=reward == 1, extracted=solution, reason=f"its similarity is {reward:.3f}")

    def _read(self, task: Task, paths: set[str]) -> dict[str, Blob]:
        readable = {path for path in paths if path.isprintable() and not path.startswith(":")}
        return read_files(Instance.of(task.info), self._settings.repos, readable)

    async def start(self) -> None:
        await self._pool.start()

    def close(self) -> None:
        self._pool.close()


def _texts(blobs: Mapping[str, Blob | None]) -> dict[str, str]:
    """A file that is removed is empty. Binary files are left out."""
    contents = {path: blob.content if blob else b"" for path, blob in blobs.items()}
    texts = {path: content.decode(errors="replace") for path, content in contents.items() if b"\0" not in content}
    return {path: text.replace("\r\n", "\n") for path, text in texts.items()}


def _shown(path: str, text: str | None) -> str:
    if text is None:
        return f"### {path}\nThis file is new. To write it, search for an empty line."
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"### {path}\n{fence}\n{text.removesuffix(chr(10))}\n{fence}"
