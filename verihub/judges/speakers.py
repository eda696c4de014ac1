"""A model that writes a chat's next message, here or on a server. It is held, metered and cached as a judge is."""

from typing import Any

from verihub.core.reasoning import split_reasoning
from verihub.engines.server.client import UnreadableResponse, completion
from verihub.judges.backend import Question
from verihub.judges.served import Served
from verihub.judges.settings import JudgeSettings
from verihub.judges.shared import SharedJudge
from verihub.judges.workers import WorkerBackend


class ServedSpeaker(Served):
    settings: JudgeSettings

    async def answer(self, question: Question) -> Any:
        def read(body: Any) -> str:
            if not (text := split_reasoning(completion(body).text).content.strip()):
                raise UnreadableResponse("an empty message. If the model thinks first, raise its max_tokens")
            return text

        request = {"messages": question["messages"], **self.settings.model_dump(include={"temperature", "max_tokens"})}
        return await self._post(self._server.chat_url, self._server.chat_fields(request, self.settings.extra), read)


class LocalSpeaker(WorkerBackend):
    service, options = "verihub.judges.local.causal:Speaker", frozenset({"max_tokens"})


def speaker(settings: JudgeSettings) -> SharedJudge:
    """Returns a model that answers `{messages}` with the text of the next message, without any reasoning."""
    return SharedJudge(ServedSpeaker if settings.base_url else LocalSpeaker, settings)
