"""One model for all the verifiers that name it, with its answers cached where its weights are known."""

import asyncio
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from verihub.core.aio import in_background
from verihub.core.errors import VerifierError
from verihub.core.hashing import digest
from verihub.core.protocols import Judge
from verihub.judges.backend import Backend, Question, TooLong
from verihub.judges.cache import Cache
from verihub.judges.settings import OPERATIONAL, HostSettings

logger = logging.getLogger(__name__)

_ANSWER_FORMAT = 2
"""Raise it when a backend would answer the same question in another way, so that caches start afresh."""


class _Model:
    """A backend with its cache. Its coroutines run only on the background loop, so they need no lock."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.users = backend, 0
        self._cache = Cache() if backend.settings.cache else None
        # The device sets a local model's precision.
        self._identity = [
            _ANSWER_FORMAT,
            backend.settings.model_dump(exclude=set(OPERATIONAL) - {"base_url", "device"}),
        ]
        self._weights: asyncio.Future[str | None] | None = None
        self._revision: asyncio.Future[str] | None = None
        self._open: dict[str, asyncio.Task[Any]] = {}

    async def revision(self) -> str:
        self._revision = self._revision or asyncio.ensure_future(self.backend.revision())
        return await asyncio.shield(self._revision)

    async def ask(self, question: Question) -> Any:
        await self.revision()
        self._weights = self._weights or asyncio.ensure_future(self.backend.weights())
        weights = await asyncio.shield(self._weights)
        key, cache = digest(self._identity, weights, question), self._cache if weights else None
        if key in self._open:
            self.backend.usage["cached"] += 1
        elif cache and (answer := cache.get(key)) is not None:
            self.backend.usage["cached"] += 1
            return answer
        else:
            self._open[key] = asyncio.create_task(self._answer(key, question, cache))
            self._open[key].add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._open[key])

    async def _answer(self, key: str, question: Question, cache: Cache | None) -> Any:
        try:
            answer = await self.backend.answer(question)
        except VerifierError as error:
            self.backend.usage["failed"] += not isinstance(error, TooLong)
            raise
        finally:
            del self._open[key]
        if cache:
            cache.put(key, answer)
        return answer

    def close(self) -> None:
        for task in list(self._open.values()):
            task.get_loop().call_soon_threadsafe(task.cancel)
        self.backend.close()
        if self._cache:
            self._cache.close()
        if (usage := self.backend.usage).total():
            logger.info(
                "%s: %s requests, %s tokens in and %s out; %s answers came from the cache, and %s failed.",
                self.backend.settings.model,
                *(f"{usage[name]:,}" for name in ("requests", "input_tokens", "output_tokens", "cached", "failed")),
            )


_MODELS: dict[str, _Model] = {}
_LOCK = threading.Lock()


class SharedJudge:
    """A verifier's handle on a model. Handles with equal settings share the model until the last of them closes."""

    def __init__(self, kind: Callable[[Any], Backend], settings: HostSettings) -> None:
        self._kind, self._settings, self.name = kind, settings, settings.model
        self._held: tuple[int, str] | None = None

    @property
    def _model(self) -> _Model:
        with _LOCK:
            if self._held is None or self._held[0] != os.getpid():  # A forked child needs connections of its own.
                key = digest(os.getpid(), self._kind, self._settings.model_dump())
                _MODELS[key] = _MODELS.get(key) or _Model(self._kind(self._settings))
                _MODELS[key].users += 1
                self._held = os.getpid(), key
            return _MODELS[self._held[1]]

    @property
    def usage(self) -> Counter[str]:
        return self._model.backend.usage

    async def start(self) -> str:
        return await in_background(self._model.revision())

    async def ask(self, question: Question) -> Any:
        return await in_background(self._model.ask(question))

    def close(self) -> None:
        with _LOCK:
            held, self._held = self._held, None
            if held and held[0] == os.getpid():
                _MODELS[held[1]].users -= 1
                if not _MODELS[held[1]].users:
                    _MODELS.pop(held[1]).close()


def meters(judges: Iterable[Judge]) -> dict[str, Counter[str]]:
    """Returns each distinct model's usage counter, by the model's name."""
    named: dict[str, Counter[str]] = {}
    for judge in judges:
        if not any(judge.usage is usage for usage in named.values()):
            named[f"{judge.name} ({len(named) + 1})" if judge.name in named else judge.name] = judge.usage
    return named
