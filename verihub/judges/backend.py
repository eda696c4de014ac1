"""The interface to a judge's model, local or served, which also counts its requests and tokens."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any

from verihub.core.errors import VerifierError
from verihub.judges.settings import HostSettings

Question = Mapping[str, Any]


class TooLong(VerifierError):
    """The question does not fit in the model, or its server will not take it.

    Only the verifier can tell whether the reply is to blame.
    """


class Backend(ABC):
    def __init__(self, settings: HostSettings) -> None:
        self.settings = settings
        self.usage: Counter[str] = Counter(requests=0, cached=0, failed=0, input_tokens=0, output_tokens=0)

    async def revision(self) -> str:
        return self.settings.revision or ""

    async def weights(self) -> str | None:
        """Returns a text that changes with the weights, or None if they are unknown, as on most servers."""
        return self.settings.revision

    @abstractmethod
    async def answer(self, question: Question) -> Any:
        """Returns the model's answer as JSON data, so that it can be cached."""

    @abstractmethod
    def close(self) -> None: ...

    def check_budget(self) -> None:
        budget, spent = self.settings.budget, self.usage["input_tokens"] + self.usage["output_tokens"]
        if budget is not None and spent >= budget:
            raise VerifierError(
                f"the judge '{self.settings.model}' has spent {spent:,} tokens of its budget of {budget:,}. "
                "Raise `budget` to go on."
            )
