"""The `mastermind` interaction: each guess is marked."""

from collections.abc import Sequence

from verihub.core.protocols import Responder
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.envs.interactions.turns import MaxTurns
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.extract.stated import stated_answer, without_markup
from verihub.verifiers.puzzles.mastermind import marked, read_guess
from verihub.verifiers.puzzles.rules import UnreadableMove


class MastermindSettings(Settings):
    """The settings of the `mastermind` interaction."""

    max_turns: MaxTurns = 10
    """The number of guesses that the policy has."""


class Mastermind(Responder):
    """Marks each guess at a task of the generator `mastermind`, until the policy finds the secret."""

    Settings = MastermindSettings

    def __init__(self, settings: MastermindSettings) -> None:
        self.max_turns = settings.max_turns
        self.instruction = f"You have {settings.max_turns} guesses, and each is given as a final answer is."

    def task_problem(self, task: Task) -> str | None:
        return None if task.info.get("puzzle") == "mastermind" else "it takes tasks of the generator mastermind"

    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        left = f"Guesses left: {self.max_turns - len(replies)}."
        try:
            guess = read_guess(task.info, without_markup(stated_answer(replies[-1], task.prompt)))
        except (NoAnswer, UnreadableMove) as cause:
            return f"That was no guess: {cause}. {left}"
        return None if guess == task.info["secret"] else f"{marked(task.info['secret'], guess)} {left}"
