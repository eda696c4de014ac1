"""The `entailment` verifier: a natural language inference model judges what a free-text reply says."""

import re

from pydantic import Field

from verihub.core.errors import VerifierError, require_extra
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.core.words import sentences
from verihub.sandbox.workers import InputTooCostly, WorkerPool
from verihub.verifiers.extract.prose import not_prose
from verihub.verifiers.extract.reply import NoAnswer, final_text

_MAX_CHARACTERS = 20_000
_CPU_SECONDS = 600
_CLAUSE_BREAK = re.compile(r"(?<=[.!?;])\s+|\n+|,? (?:but|and|or|yet) ")


class EntailmentSettings(Settings):
    """The settings of the `entailment` verifier."""

    model: str = "cross-encoder/nli-MiniLM2-L6-H768"
    """The Hugging Face id or the folder of a natural language inference model, which must have a label `entailment`."""
    revision: str | None = None
    """The model's branch, tag or commit on Hugging Face."""
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    """Where the model runs: `cpu`, `cuda` or `cuda:N`."""
    threshold: float = Field(0.7, gt=0, lt=1)
    """A reply counts as making one of the `claims` if the model gives entailment at least this probability."""


class EntailmentVerifier(Verifier):
    """Pays 1 if a model finds that the reply says each of the task's `claims`, and none of its `forbidden_claims`.

    The task's `cue_words`, with which the prompt gives the claims away, are removed from the reply first. So repeating
    the request earns nothing.
    """

    Settings = EntailmentSettings
    loads_model = True

    def __init__(self, settings: EntailmentSettings) -> None:
        self._settings = settings
        options = settings.model_dump(exclude={"threshold"})
        self._workers = WorkerPool("verihub.verifiers.text.nli_model:NliModel", options, size=1)

    def task_problem(self, task: Task) -> str | None:
        lists = [task.info.get(name) or [] for name in ("claims", "forbidden_claims", "cue_words")]
        if lists[0] and all(isinstance(c, list) and all(isinstance(text, str) for text in c) for c in lists):
            return None
        return "'claims' must be a list of texts, and so must 'forbidden_claims' and 'cue_words' if given"

    async def start(self) -> None:
        require_extra("train", "the entailment verifier")
        self.revision = await self._workers.call("commit", cpu_seconds=_CPU_SECONDS)

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        require_extra("train", "the entailment verifier")
        try:
            text = final_text(reply).strip()
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        if flaw := not_prose(text, task.prompt):
            return Verdict.wrong(reason=flaw)

        judged = text
        for word in task.info.get("cue_words") or []:
            judged = re.sub(rf"{re.escape(word)}\w* ?", "", judged, flags=re.IGNORECASE)
        likelihoods = await self._entails([(judged, claim) for claim in task.info["claims"]])
        if likelihoods is None:
            return Verdict.wrong(text, "the reply is longer than the judge can read")
        for claim, likelihood in zip(task.info["claims"], likelihoods, strict=True):
            if likelihood < self._settings.threshold:
                return Verdict.wrong(text, f"does not say: {claim} (p={likelihood:.2f})")

        # Each clause is judged too, because the model tends to believe the last of two that disagree.
        clauses = dict.fromkeys([judged, *(part for each in sentences(judged) for part in _CLAUSE_BREAK.split(each))])
        pairs = [(c, claim) for c in clauses if c for claim in task.info.get("forbidden_claims") or []]
        for (_, claim), likelihood in zip(pairs, await self._entails(pairs) or [1.0] * len(pairs), strict=True):
            if likelihood >= 0.5:
                return Verdict.wrong(text, f"also says: {claim} (p={likelihood:.2f})")
        return Verdict.right(text, f"says every claim (p={min(likelihoods):.2f})")

    async def _entails(self, pairs: list[tuple[str, str]]) -> list[float] | None:
        """Returns each pair's probability of entailment, or None if one does not fit. A reply is never cut to fit."""
        if any(len(premise) > _MAX_CHARACTERS for premise, _ in pairs):
            return None
        try:
            likelihoods: list[float] | None = await self._workers.call("entails", pairs, cpu_seconds=_CPU_SECONDS)
        except InputTooCostly as error:
            raise VerifierError(f"the judge failed: {error}") from None  # Its input is bounded, so not the reply.
        return likelihoods

    def close(self) -> None:
        self._workers.close()
