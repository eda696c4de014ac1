"""The `interaction` verifier: the verdict that an interaction's class gave on its own episode."""

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Reply, Task, Verdict


class InteractionSettings(Settings):
    """The settings of the `interaction` verifier."""

    lowest: float = 0.0
    """The lowest reward that an episode can get, including the rewards of its turns. An episode that is cut off gets
    no more than this, so set it if your rewards can be negative."""


class InteractionVerifier(Verifier):
    """Passes on the verdict that the environment's interaction gave while the episode was played."""

    Settings = InteractionSettings

    def __init__(self, settings: InteractionSettings) -> None:
        self._lowest = settings.lowest

    async def score(self, task: Task, reply: str) -> Verdict:
        if not isinstance(reply, Reply) or reply.verdict is None:
            raise VerifierError("its interaction scores episodes as they are played, so a text alone cannot be graded")
        return reply.verdict

    def lowest_reward(self, task: Task) -> float:
        return self._lowest

    def solution(self, task: Task) -> str | None:
        return None
