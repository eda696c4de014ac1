"""A backend whose model is in a worker process. Questions that are open at one time go to it as a batch."""

import asyncio
from typing import Any

from verihub.core.errors import VerifierError, require_extra
from verihub.judges.backend import Backend, Question, TooLong
from verihub.judges.settings import ClassifierSettings, HostSettings
from verihub.sandbox.pool import available_cores
from verihub.sandbox.workers import InputTooCostly, WorkerPool

_BATCH = 128
_GATHER_SECONDS = 0.005
_CPU_SECONDS = 36_000
_MAX_THREADS = 16


class WorkerBackend(Backend):
    service: str
    """The `LocalModel` that the worker loads, as module:Class."""
    options: frozenset[str] = frozenset()
    """The settings that the model takes in addition to `model`, `revision` and `device`."""

    def __init__(self, settings: HostSettings) -> None:
        super().__init__(settings)
        require_extra("train", f"loading the judge '{settings.model}'")
        options = settings.model_dump(include={"model", "revision", "device", *self.options})
        self._workers = WorkerPool(self.service, options, size=1, threads=min(available_cores(), _MAX_THREADS))
        self._waiting: list[tuple[Question, asyncio.Future[Any]]] = []
        self._serving: asyncio.Task[None] | None = None

    async def revision(self) -> str:
        return str(await self._call("commit"))

    async def weights(self) -> str | None:
        return str(await self._call("identity"))

    async def answer(self, question: Question) -> Any:
        answered = asyncio.get_running_loop().create_future()
        self._waiting.append((question, answered))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        answer = await answered
        if answer is None:
            raise TooLong(f"the text is longer than '{self.settings.model}' can read")
        return answer

    async def _serve(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        while waiting := [pair for pair in self._waiting if not pair[1].done()]:
            batch, self._waiting = waiting[:_BATCH], waiting[_BATCH:]
            try:
                self.check_budget()
                answers, tokens = await self._call("answer", [question for question, _ in batch])
                self.usage.update(requests=len(batch) if tokens else 0, input_tokens=tokens)
            except Exception as error:
                answers = [error] * len(batch)
            for (_, answered), answer in zip(batch, answers, strict=True):
                if not answered.done():
                    answered.set_exception(answer) if isinstance(answer, Exception) else answered.set_result(answer)

    async def _call(self, method: str, *args: Any) -> Any:
        try:
            return await self._workers.call(method, *args, cpu_seconds=_CPU_SECONDS)
        except InputTooCostly as error:  # What it computes on is bounded, so the reply is not the cause.
            raise VerifierError(f"the judge '{self.settings.model}' failed: {error}") from None

    def close(self) -> None:
        self._workers.close()


class LocalChat(WorkerBackend):
    service = "verihub.judges.local.causal:Chooser"


class LocalLikelihood(WorkerBackend):
    service = "verihub.judges.local.causal:Continuer"


class LocalEmbedder(WorkerBackend):
    service = "verihub.judges.local.embedder:Embedder"


class LocalClassifier(WorkerBackend):
    service = "verihub.judges.local.classifier:Classifier"
    options = frozenset(ClassifierSettings.model_fields.keys() - HostSettings.model_fields.keys())


class ClassifierInputs(LocalClassifier):
    """Loads no weights, and answers with what a served classifier is to be sent."""

    service = "verihub.judges.local.classifier:InputMaker"
