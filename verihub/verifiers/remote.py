"""The `remote` verifier: one environment's verifier on a `verihub serve`."""

import functools
import json
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import httpx

from verihub.core.errors import VerifierError, describe
from verihub.core.protocols import Verifier
from verihub.core.signatures import body_hash, signature
from verihub.core.types import Reply, Task, Verdict
from verihub.core.wire import to_wire
from verihub.engines.server.client import Server, ServerError, ServerSettings, UnreadableResponse
from verihub.engines.server.keys import Key, is_local, is_private_channel

_REMEMBERED_TASKS = 100_000


class RemoteSettings(ServerSettings):
    """The settings of the `remote` verifier: where the server is, and which of its environments grades."""

    env: str
    """The id that the environment has on the server."""


class _Token(Key):
    """A token that signs each request, and never leaves this machine."""

    def __call__(self, request: httpx.Request) -> httpx.Request:
        if self._secret:
            parts = request.method, request.url.path, request.url.query, body_hash(request.content)
            request.headers["Authorization"] = signature(self._secret, *parts, int(time.time()))
        return request


def _key(settings: RemoteSettings) -> Key:
    """Only a token that is named for this server is sent as it is, which a gateway in front of it may need."""
    if settings.api_key_env and is_private_channel(settings.base_url):
        return Key(settings.api_key_env)
    return _Token(settings.api_key_env or "VERIHUB_TOKEN")


def sent_task(task: Task) -> dict[str, Any]:
    answer = None if task.answer is None else str(task.answer)
    sent = {"prompt": task.prompt, "answer": answer, "info": to_wire(task.info), "context": list(task.context)}
    return sent | ({"tools": list(task.tools)} if task.tools else {})


def _sent(reply: str) -> str | dict[str, Any]:
    if not isinstance(reply, Reply):
        return reply
    return {
        "texts": reply.replies,
        "messages": reply.messages,
        "tokens": reply.tokens,
        "progress": reply.progress,
        "verdict": reply.verdict and asdict(reply.verdict),
    }


class RemoteVerifier(Verifier):
    """Sends replies to a `verihub serve` process, where one of its environments grades them."""

    Settings = RemoteSettings

    def __init__(self, settings: RemoteSettings) -> None:
        self._settings = settings
        self._server: Server | None = None
        self._floors: OrderedDict[str, float] = OrderedDict()

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        # It blocks, and may be asked for on the background loop itself, so it has a client of its own.
        settings, key = self._settings, _key(self._settings)
        try:
            response = httpx.get(
                f"{settings.base_url}/env",
                params={"id": settings.env},
                auth=key,
                timeout=httpx.Timeout(settings.timeout, connect=10),
                trust_env=not is_local(settings.base_url),
            )
            if not response.is_success:
                said, hint = key.scrubbed(response.text), f" {key.advice}" * (response.status_code == 401)
                raise VerifierError(f"{settings.base_url} answered {response.status_code}: {said:.300}{hint}")
            described = json.loads(key.scrubbed_reply(response.text))
            return {name: described[name] for name in ("instruction", "ranks_group", "revision")}
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            cause = key.scrubbed(describe(error))
            raise VerifierError(f"no verihub server answers at {settings.base_url} ({cause})") from None

    @property
    def instruction(self) -> str:  # type: ignore[override]
        return str(self._described["instruction"])

    async def start(self) -> None:
        self.revision, self.ranks_group = self._described["revision"], self._described["ranks_group"]

    def lowest_reward(self, task: Task) -> float:
        """Returns the lowest reward that the server sent with the task's verdicts."""
        return self._floors.get(task.prompt, 0.0)

    async def ungraded_reward(self, task: Task) -> float:
        with suppress(VerifierError):
            await self._ask(task, [], ranked=False)
        return self.lowest_reward(task)

    async def score(self, task: Task, reply: str) -> Verdict:
        return (await self._ask(task, [reply], ranked=False))[0]

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        return await self._ask(task, replies, ranked=self.ranks_group)

    async def _ask(self, task: Task, replies: Sequence[str], *, ranked: bool) -> list[Verdict]:
        def read(answer: Any) -> tuple[list[Verdict], float]:
            try:
                [result] = answer["results"]
                verdicts = [Verdict(**each) for each, _ in zip(result["verdicts"], replies, strict=True)]
                return verdicts, float(result["lowest_reward"])
            except (LookupError, TypeError, ValueError):
                raise UnreadableResponse("something other than a verdict for each reply") from None

        item = {
            "env": self._settings.env,
            "task": sent_task(task),
            "replies": list(map(_sent, replies)),
            "ranked": ranked,
        }
        self._server = self._server or Server(self._settings, key=_key(self._settings))
        try:
            verdicts, self._floors[task.prompt] = await self._server.post(
                f"{self._settings.base_url}/score", {"items": [item]}, read
            )
        except ServerError as error:
            raise VerifierError(str(error)) from None
        if len(self._floors) > _REMEMBERED_TASKS:
            self._floors.popitem(last=False)
        return verdicts

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None
