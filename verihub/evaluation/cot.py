"""The votes that CoT-Pass@K counts: a judge reads the reasoning of each right reply."""

import asyncio
import itertools
import logging
from collections.abc import Iterator, Mapping

from pydantic import Field

from verihub.core.errors import VerifierError
from verihub.core.messages import text_of
from verihub.core.settings import Settings
from verihub.core.transcripts import messages_of
from verihub.core.types import Record, Task
from verihub.envs.environment import Environment
from verihub.evaluation.folder import EvalFolder, address, keep_only, saved_groups, summarised_groups
from verihub.evaluation.statistics import cot_votes
from verihub.judges.settings import JudgeSettings
from verihub.verifiers.judged.reasoning import ReasoningJudge, Said

logger = logging.getLogger(__name__)

_REPLIES_AT_ONCE = 128

Place = tuple[tuple[str, int], int]
"""The position of an episode: (its task's address, its index among that task's episodes)."""


class CotSettings(Settings):
    """How the reasoning of right replies is judged, for CoT-Pass@K."""

    cot_judge: JudgeSettings
    """The model that reads each right reply, and votes on whether its reasoning is sound."""
    cot_votes: int = Field(3, ge=1, le=64)
    """The number of votes on each reply."""


class CotJudge:
    def __init__(self, settings: CotSettings) -> None:
        self._settings, self._judge = settings, ReasoningJudge(settings.cot_judge, settings.cot_votes)

    async def start(self) -> Record:
        """Returns what the manifest says of it, for each environment."""
        self._hash, settings = await self._judge.start(), self._settings
        return {"cot": {"judge": self._hash, "model": settings.cot_judge.model, "votes": settings.cot_votes}}

    async def add_votes(self, folder: EvalFolder, envs: Mapping[str, Environment]) -> None:
        """Add this judge's votes to the right replies that lack them. Votes are saved even if it is interrupted."""
        found: dict[Place, Record] = {}
        due = self._due(folder, envs)
        try:
            while batch := list(itertools.islice(due, _REPLIES_AT_ONCE)):
                notes = await asyncio.gather(*(self._votes(task, episode) for _, task, episode in batch))
                found.update(zip((place for place, _, _ in batch), notes, strict=True))
                if len(notes) == _REPLIES_AT_ONCE and all("error" in each for each in notes):
                    break  # The judge is down.
        finally:
            log = folder.log_path("episodes")
            keep_only(log, (_with_notes(group, found) for group in saved_groups(log)))
        if error := next((each["error"] for each in found.values() if "error" in each), None):
            logger.warning("The judge of the reasoning failed: %s", error)

    def _due(self, folder: EvalFolder, envs: Mapping[str, Environment]) -> Iterator[tuple[Place, Task, Record]]:
        only_scored = set()
        for group in summarised_groups(folder):
            env = group[0]["env"]
            if env not in only_scored and any(each["status"] == "ok" and each["correct"] is None for each in group):
                only_scored.add(env)
                logger.warning("%s has no CoT-Pass@K, since its verifier does not say which replies are right.", env)
            due = [at for at, each in enumerate(group) if each["correct"] and cot_votes(each, self._hash) is None]
            if due and env not in only_scored:
                task = envs[env].task_of(group[0])
                yield from (((address(group[0]), at), task, group[at]) for at in due)

    async def _votes(self, task: Task, episode: Record) -> Record:
        try:
            return {"judge": self._hash, "votes": await self._judge.is_sound(task, _turns_of(episode))}
        except VerifierError as error:
            return {"judge": self._hash, "error": f"{error!s:.1000}"}

    def close(self) -> None:
        self._judge.close()


def _turns_of(episode: Record) -> list[Said]:
    """An episode's turns. They come from its messages, since a reply's text lacks a server's separate reasoning."""
    observations = [*(turn["observation"] for turn in episode.get("earlier_turns", ())), None]
    said = [message for message in messages_of(episode) if message["role"] == "assistant"][-len(observations) :]
    return [Said([text_of(message)], told) for message, told in zip(said, observations, strict=False)]


def _with_notes(group: list[Record], notes: Mapping[Place, Record]) -> list[Record]:
    return [each | {"cot": note} if (note := notes.get((address(each), at))) else each for at, each in enumerate(group)]


def require_votes(env_id: str, results: Record, max_rate: float, way_on: str) -> None:
    if (cot := results.get("cot")) and cot["errors"] > max_rate * cot["right"]:
        raise VerifierError(
            f"{env_id}: the reasoning of {cot['errors']} of {cot['right']} right replies got no votes, which is over "
            f"max_error_rate={max_rate}. {way_on}"
        )
