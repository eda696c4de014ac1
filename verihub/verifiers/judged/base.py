"""What verifiers with a model have in common: its life cycle, and whose fault it is when a text is too long for it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from verihub.core.errors import VerifierError
from verihub.core.protocols import Judge, Verifier
from verihub.core.types import Task, Verdict
from verihub.judges.backend import Question, TooLong
from verihub.verifiers.extract.reply import NoAnswer, visible_text


class Unfit(NoAnswer):
    """The judge accepts the task alone, but not together with this reply."""

    def __init__(self) -> None:
        super().__init__("the reply is longer than the judge can read, or its server refuses it")


class ModelVerifier(Verifier):
    loads_model = True

    def __init__(self, judge: Judge) -> None:
        self._judge, self.judges = judge, [judge]

    async def start(self) -> None:
        self.revision = await self._judge.start()

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        try:
            return await self._grade(task, visible_text(reply))
        except NoAnswer as missing:
            return self._unanswered(task, missing)

    @abstractmethod
    async def _grade(self, task: Task, text: str) -> Verdict:
        """`text` is the reply without its thinking, and is not empty."""

    def _unanswered(self, task: Task, cause: NoAnswer) -> Verdict:
        return replace(self._ungraded(task, str(cause)), graded=not isinstance(cause, Unfit))

    def _ungraded(self, task: Task, reason: str) -> Verdict:
        return Verdict(reward=self.lowest_reward(task), reason=reason)

    async def _ask(self, question: Callable[[str], Question], text: str) -> Any:
        """Raises `Unfit` if the text is what makes the question too long, and `VerifierError` if the task is."""
        try:
            return await self._judge.ask(question(text))
        except TooLong:
            try:
                await self._judge.ask(question("?"))
            except TooLong as error:
                raise VerifierError(
                    f"the task leaves no room for a reply, or is refused without one: {error}"
                ) from None
            raise Unfit from None

    def close(self) -> None:
        self._judge.close()
