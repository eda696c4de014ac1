"""Questions that are answered by searching: MuSiQue, HotpotQA, 2WikiMultiHopQA."""

from dataclasses import replace

from verihub.core.types import Task
from verihub.data.cells.values import answer_text, structured
from verihub.data.corpus import LIST_NAMES, listed_passages
from verihub.data.formats.tables import Row, cell
from verihub.data.left_out import LeftOut
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain

POOL = "passages_from"
"""In a task's `info`, the file whose rows hold the passages to search."""


class SearchQuestions(Plain):
    """The passages of all rows are searched together, and none is in the prompt."""

    name, domain, verifier, interaction = "search", "tools", "exact", "search"

    @staticmethod
    def fits(layout: Layout) -> bool:
        """It fits only while no verifier is chosen. An entry with a verifier and no layout shows the passages."""
        columns, is_open = layout.columns, layout.gold_kind == "number" and not layout.answer_as_written
        is_marked = columns.has("supporting_facts") or any(
            "is_supporting" in str(v) for v in columns.values("paragraphs")
        )
        is_asked = columns.has("question") and not (layout.settings.prompt or columns.first("options", "choices"))
        return is_open and is_marked and is_asked and any(map(listed_passages, columns.rows))

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._pool = {POOL: str(layout.table.path.absolute())} if any(map(listed_passages, layout.columns.rows)) else {}
        self.roles |= {name: "corpus" for name in [layout.columns.first(*LIST_NAMES)] if name and self._pool}
        if self._pool:
            self.notes.append(
                "The policy searches the passages of all rows. To show each task its own, pass --verifier exact."
            )

    def task(self, row: Row) -> Task:
        if str(cell(row, "answerable", None)).lower() == "false":
            raise LeftOut("its passages do not answer it")
        task, aliases = super().task(row), structured(cell(row, "answer_aliases", None))
        golds = [*task.info.get("accepted_answers", [task.answer]), *(aliases if isinstance(aliases, list) else [])]
        accepted = list(dict.fromkeys(filter(None, map(answer_text, golds))))
        return replace(task, info={**task.info, **self._pool, "accepted_answers": accepted})
