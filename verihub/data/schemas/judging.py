"""Labelled pairs as tasks for a judge: it is shown both replies, and must name the better."""

import re

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.types import Task, text_identity
from verihub.data.formats.tables import Row
from verihub.data.left_out import LeftOut
from verihub.data.pairs import Pair, better_side, pair_columns, pair_in, prompt_columns
from verihub.data.schemas.base import Layout, Schema

_CHOICES = ["Reply A", "Reply B"]
_ASKED = (
    "Which reply serves the request better? First settle what a good reply must do, or work out the answer yourself. "
    "Then hold both replies to that. Their order and their length do not count.\n\nA. Reply A\nB. Reply B"
)
_OWN_TAG = re.compile(r"<(?=/?(?:request|reply_[ab])>)", re.IGNORECASE)


class Judging(Schema):
    name, domain, verifier = "judge", "judging", "choice"

    @staticmethod
    def fits(layout: Layout) -> bool:
        """This layout must be named, since the same files can also be read as prompts with a rival reply."""
        return False

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        if (found := pair_columns(layout.columns)) is None:
            raise InputError(
                "the layout `judge` needs 'chosen' and 'rejected', or 'output_1', 'output_2' and a 'label'"
            )
        self._sides, self.answer = found
        named = layout.settings.prompt
        if named is not None and not isinstance(named, str):
            raise InputError("the layout `judge` takes one column as its prompt")
        self._prompt = (layout.columns.named(named), None) if named else prompt_columns(layout.columns)
        self.roles |= dict.fromkeys(self._sides, "reply to judge")
        self.notes.append("A hash of the texts decides which reply is shown first. Ties are left out.")

    def task(self, row: Row) -> Task:
        if (better := better_side(row, self.answer)) is None:
            raise LeftOut("it is a tie")
        pair = pair_in(row, *self._prompt, self._sides[better], self._sides[1 - better])
        if text_identity(pair.better) == text_identity(pair.worse):
            raise LeftOut("its two replies are the same")
        prompt, first = _shown(pair)
        return Task(prompt, "A" if first == pair.better else "B", {"choices": _CHOICES})

    def question(self, row: Row) -> str:
        return _shown(pair_in(row, *self._prompt, *self._sides))[0]


def _shown(pair: Pair) -> tuple[str, str]:
    """The prompt, and the reply that it shows first. Neither the label nor the file's order has a say in them."""
    task = pair.task
    turns = [*(f"{each['role']}: {each['content']}" for each in task.context), f"user: {task.prompt}"]
    request = "\n\n".join(turns) if task.context else task.prompt
    first, second = sorted(pair[1:], key=lambda reply: digest(text_identity(request), text_identity(reply)))
    parts = {"request": request, "reply_a": first, "reply_b": second}
    quoted = [f"<{tag}>\n{_OWN_TAG.sub('< ', text)}\n</{tag}>" for tag, text in parts.items()]
    return "\n\n".join([*quoted, _ASKED]), first
