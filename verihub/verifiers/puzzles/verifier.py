"""The `puzzle` verifier: the task names its puzzle, whose checker applies the rules."""

import re
from functools import partial
from types import ModuleType

from verihub.core.errors import VerifierError, describe, unknown_name
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.extract.stated import BOX_INSTRUCTION, stated_answer, without_markup
from verihub.verifiers.puzzles import PUZZLES
from verihub.verifiers.puzzles.rules import Flaw, UnreadableMove


class PuzzleVerifier(Verifier):
    """Pays 1 for any answer that obeys the rules of the task's puzzle, such as a sudoku or a maze."""

    Settings = Settings
    instruction = BOX_INSTRUCTION

    def __init__(self, settings: object) -> None:
        pass

    def task_problem(self, task: Task) -> str | None:
        name = str(task.info.get("puzzle"))
        if name not in PUZZLES:
            return f"the task is none of the known puzzles: {unknown_name('puzzle', name, PUZZLES)}"
        missing = [fact for fact in PUZZLES[name].FACTS if task.info.get(fact) is None]
        return f"a {name} puzzle needs '{missing[0]}'" if missing else None

    def _puzzle(self, task: Task) -> ModuleType:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        return PUZZLES[task.info["puzzle"]]

    def solution(self, task: Task) -> str | None:
        answer = task.answer or self._puzzle(task).solve(task.info)
        return answer and rf"\boxed{{{answer}}}"

    def ballot(self, extracted: str) -> str | None:
        return " ".join(re.findall(r"\w+|[-+*/()]", extracted.casefold()))

    async def score(self, task: Task, reply: str) -> Verdict:
        puzzle = self._puzzle(task)
        try:
            answer = without_markup(stated_answer(reply, task.prompt, partial(_is_readable, puzzle, task)))
            puzzle.check(task.info, answer)
        except (NoAnswer, UnreadableMove) as missing:
            return Verdict.wrong(reason=str(missing))
        except Flaw as flaw:
            return Verdict.wrong(answer, str(flaw))
        except (LookupError, TypeError, ValueError) as error:
            raise VerifierError(f"the puzzle's facts are malformed: {describe(error)}") from error
        return Verdict.right(answer, "it keeps every rule")


def _is_readable(puzzle: ModuleType, task: Task, text: str) -> bool:
    """An answer such as "Zoey: knight" only seems to have a label."""
    try:
        puzzle.check(task.info, without_markup(text))
    except UnreadableMove:
        return False
    except Flaw:
        return True
    return True
