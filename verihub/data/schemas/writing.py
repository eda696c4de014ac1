"""Open-ended tasks. Where one has an answer, it is a reference reply, and is kept whole."""

from dataclasses import replace
from typing import Any

from verihub.core.errors import InputError
from verihub.core.types import Task
from verihub.data.cells.columns import ANSWER_RANKS
from verihub.data.cells.values import answer_text
from verihub.data.formats.tables import Row, cell
from verihub.data.pairs import better_side, pair_columns, reply_in
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain

NOTE_COLUMN = "grader_note"
"""What a task's author tells a judge. It is no reply, and the policy never sees it."""


class _Open(Plain):
    domain = "open"
    verifier: Any = {"name": "pairwise", "soft": True}  # noqa: RUF012

    def read_answer(self, value: Any) -> str | None:
        return answer_text(value)


class SelfInstruct(_Open):
    name, answer_names = "Self-Instruct", ()

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("instruction") and layout.columns.holds("instances", list)

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.roles["instances"] = "the prompt's input, and the rival reply"
        if any(isinstance(each, list) and len(each) > 1 for each in layout.columns.values("instances")):
            self.notes.append("Some rows have several instances, and only the first of each is a task.")

    def task(self, row: Row) -> Task:
        task, [instance, *_] = super().task(row), cell(row, "instances", None) or [{}]
        prompt = self._with_input(task.prompt, row)
        return replace(task, prompt=prompt, answer=task.answer or answer_text(cell(instance, "output")))

    def question(self, row: Row) -> str:
        return self._with_input(super().question(row), row)

    def _with_input(self, prompt: str, row: Row) -> str:
        return f"{prompt}\n\n{cell(_first(cell(row, 'instances', None)), 'input', None) or ''}".strip()


class AlpacaEval(_Open):
    name, prompt_names, answer_names = "AlpacaEval", ("instruction",), ("output",)

    @staticmethod
    def fits(layout: Layout) -> bool:
        return all(map(layout.columns.has, ("instruction", "output", "generator", "dataset")))


class MtBench(_Open):
    """The first turn of each question, scored alone from 1 to 10. Its `reference` is a note for the judge."""

    name, prompt_names, answer_names = "MT-Bench", ("turns",), ()
    verifier: Any = {  # noqa: RUF012
        "name": "rubric",
        "scale": {
            "criteria": "How well does the reply serve the request? Correctness counts most where there is a right "
            "answer. Then weigh how helpful, relevant, deep, creative and detailed it is.",
            "top": 10,
        },
    }

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.holds("turns", list) and not layout.columns.values("ground_truth")

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        if layout.columns.has("reference"):
            self.roles["reference"] = "note for the judge"
        self.notes.append("Only each question's first turn is asked, and MT-Bench's own score is the mean of two.")

    def prompt_value(self, row: Row) -> Any:
        turn = _first(super().prompt_value(row))
        return turn.get("content") if isinstance(turn, dict) else turn  # Arena-Hard's turns are objects.

    def task(self, row: Row) -> Task:
        task, note = super().task(row), answer_text(_first(cell(row, "reference", None)))
        return replace(task, info={**task.info, NOTE_COLUMN: note}) if note else task


def _first(value: Any) -> Any:
    return next(iter(value), None) if isinstance(value, list) else value


class Judged(_Open):
    """HealthBench and BiGGen-Bench, whose rows say how a reply is to be judged."""

    name, verifier = "prompt and rubric", "rubric"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return bool(layout.columns.first("rubrics", "reward_model.rubrics", "score_rubric"))


class Preferences(_Open):
    """A prompt and two replies, as in LLMBar or a DPO set. The label names the better reply, and is itself no gold."""

    name, answer_names = "preference pairs", ()

    @staticmethod
    def fits(layout: Layout) -> bool:
        columns, found = layout.columns, pair_columns(layout.columns)
        if found is None or layout.response or layout.settings.answer:
            return False
        # With a gold, the pair is only an extra. Columns named as answers are a question's options.
        golds = {columns.first(name) for rank in ANSWER_RANKS for name in rank} - {None, found.label, *found.sides}
        return not golds and not found.sides[0].casefold().startswith("answer")

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        if (found := pair_columns(layout.columns)) is None:
            raise InputError("preference pairs need 'chosen' and 'rejected', or 'output_1', 'output_2' and a 'label'")
        self._pair = found
        self.roles |= dict.fromkeys(found.sides, "rival reply, where it is the better")
        self.roles |= {found.label: "which reply is better"} if found.label else {}

    def task(self, row: Row) -> Task:
        task, better = super().task(row), better_side(row, self._pair.label) or 0  # Of a tie, either will do.
        return replace(task, answer=task.answer or reply_in(row, self._pair.sides[better]))
