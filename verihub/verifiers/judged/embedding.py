"""The `embedding` verifier: how near a reply is in meaning to the task's answer."""

from verihub.core.types import Task, Verdict
from verihub.judges.served import ServedEmbedder
from verihub.judges.settings import HostSettings
from verihub.judges.shared import SharedJudge
from verihub.judges.workers import LocalEmbedder
from verihub.verifiers.extract.reply import reference_problem
from verihub.verifiers.judged.base import ModelVerifier


class EmbeddingSettings(HostSettings):
    """The settings of the `embedding` verifier, which are those of its model."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The embedding model's Hugging Face id, or its folder. If you give a `base_url`, this is the server's name for
    the model."""


class EmbeddingVerifier(ModelVerifier):
    """Pays the cosine between the embeddings of the reply and of the task's answer, or 0 if that is negative.

    A local model reads a long text in windows, up to 200,000 characters.
    """

    Settings = EmbeddingSettings

    def __init__(self, settings: EmbeddingSettings) -> None:
        super().__init__(SharedJudge(ServedEmbedder if settings.base_url else LocalEmbedder, settings))

    def answer_problem(self, answer: str | None) -> str | None:
        return reference_problem(answer)

    async def _grade(self, task: Task, text: str) -> Verdict:
        reference = str(task.answer).encode(errors="replace").decode()
        cosine = await self._ask(lambda reply: {"texts": [reply.encode(errors="replace").decode(), reference]}, text)
        reason = f"its cosine with the reference is {cosine:.3f}"
        return Verdict(reward=min(1.0, max(0.0, cosine)), extracted=text, reason=reason)
