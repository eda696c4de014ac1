"""The `reward_model` verifier: a sequence classifier's score."""

from scipy.special import expit

from verihub.core.types import Task, Verdict
from verihub.judges.served import ServedClassifier
from verihub.judges.settings import ClassifierSettings
from verihub.judges.shared import SharedJudge
from verihub.judges.workers import LocalClassifier
from verihub.verifiers.judged.base import ModelVerifier


class RewardModelSettings(ClassifierSettings):
    """The settings of the `reward_model` verifier, which include those of its model."""

    model: str = "Skywork/Skywork-Reward-V2-Qwen3-0.6B"
    """The reward model's Hugging Face id, or its folder. If you give a `base_url`, this is the server's name for the
    model."""
    floor: float = -20.0
    """The lowest reward. A lower score is raised to it, and a reply that is empty or too long gets it."""
    sigmoid: bool = False
    """Whether to pass the score through a sigmoid, so that rewards lie between 0 and 1. `floor` is then unused."""


class RewardModelVerifier(ModelVerifier):
    """Pays the score that a sequence classifier gives the conversation."""

    Settings = RewardModelSettings

    def __init__(self, settings: RewardModelSettings) -> None:
        model = ClassifierSettings(**settings.model_dump(include=set(ClassifierSettings.model_fields)))
        super().__init__(SharedJudge(ServedClassifier if model.base_url else LocalClassifier, model))
        self._floor, self._sigmoid = settings.floor, settings.sigmoid

    def lowest_reward(self, task: Task) -> float:
        return 0.0 if self._sigmoid else self._floor

    async def _grade(self, task: Task, text: str) -> Verdict:
        messages = [*task.context, {"role": "user", "content": task.prompt}]
        result = await self._ask(lambda reply: {"messages": messages, "reply": reply}, text)
        score, cut = result["score"], result["cut"]
        return Verdict(
            reward=float(expit(score)) if self._sigmoid else max(score, self._floor),
            extracted=text,
            reason=f"scored {score:.3g}" + (f", with its last {cut:,} characters cut off to fit" if cut else ""),
            parts={"score": score, "cut": bool(cut)},
        )
