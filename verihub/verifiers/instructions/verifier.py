"""The `instructions` verifier: a reply keeps each of its task's instructions."""

import asyncio
from collections.abc import Mapping
from typing import Literal

from verihub.core.errors import InputError, VerifierError, unknown_name
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.core.words import has_word, occurrences
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell
from verihub.data.left_out import NoTask
from verihub.data.schemas.instructions import unpack_instructions
from verihub.verifiers.extract.reply import NoAnswer, visible_text
from verihub.verifiers.instructions.base import Check, Text
from verihub.verifiers.instructions.checks import CHECKS


class InstructionsSettings(Settings):
    """The settings of the `instructions` verifier."""

    mode: Literal["strict", "loose"] = "strict"
    """`strict` checks the reply as it is. `loose` also tries it without its asterisks, its first line and its last
    line, as IFEval's loose score does."""
    reward: Literal["all", "fraction"] = "all"
    """`all` pays 1 if the reply follows every instruction. `fraction` pays the share that it follows, as
    open-instruct does."""


class Content(Settings):
    """The columns of a task that show whether a reply answers the request. A reply that fails them gets 0."""

    must_mention: list[Text] = []  # noqa: RUF012
    """Words or phrases that the reply must all contain."""
    must_not_mention: list[Text] = []  # noqa: RUF012
    """Words or phrases that the reply must not contain."""

    def fault(self, text: str) -> str | None:
        if missing := [fact for fact in self.must_mention if not occurrences(fact, text)]:
            return f"it does not mention {missing[0]}"
        return next((f"it mentions {fact}" for fact in self.must_not_mention if occurrences(fact, text)), None)


class InstructionsVerifier(Verifier):
    """Pays a reply that follows instructions which a program can check, as in IFEval and IFBench."""

    Settings = InstructionsSettings

    def __init__(self, settings: InstructionsSettings) -> None:
        self._settings = settings

    def task_problem(self, task: Task) -> str | None:
        try:
            checks, _ = checks_of(task), content_of(task)
        except InputError as error:
            return str(error)
        reason = next(filter(None, (check.why_impossible() for _, check in checks)), None)
        return reason and NoTask(f"no reply could keep an instruction: {reason}")

    def solution(self, task: Task) -> str | None:
        return task.answer if cell(task.info, "instruction_id_list", None) else None

    async def score(self, task: Task, reply: str) -> Verdict:
        try:
            checks, content, text = checks_of(task), content_of(task), visible_text(reply)
        except InputError as error:
            raise VerifierError(str(error)) from None
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        return await asyncio.to_thread(self._verdict, checks, content, text.replace("\r\n", "\n"))

    def _verdict(self, checks: list[tuple[str, Check]], content: Content, text: str) -> Verdict:
        # A text without a word breaks no rule about each word or sentence, and keeps none either.
        forms = list(filter(has_word, _loosened(text) if self._settings.mode == "loose" else [text]))
        broken = [kind for kind, check in checks if not any(map(check.holds, forms))]
        kept, fault = 1 - len(broken) / len(checks), content.fault(text)
        reason = f"it breaks {', '.join(broken)}" if broken else "it keeps every instruction"
        return Verdict(
            reward=0 if fault else kept if self._settings.reward == "fraction" else not broken,
            correct=not (broken or fault),
            extracted=text,
            reason=fault or reason,
            parts={"kept": kept, **{kind: kind not in broken for kind, _ in checks}},
        )


def content_of(task: Task) -> Content:
    given = {name: structured(cell(task.info, name, None)) for name in Content.model_fields}
    return Content.parse({name: value for name, value in given.items() if value}, "the task")


def checks_of(task: Task) -> list[tuple[str, Check]]:
    # Another trainer hands over a row as it is, where the instructions may still be packed.
    packed = cell(task.info, "ground_truth", None) or task.answer
    info = task.info if cell(task.info, "instruction_id_list", None) else unpack_instructions(packed, task.prompt)
    kinds, options = (structured(cell(info, name, None)) for name in ("instruction_id_list", "kwargs"))
    if not (kinds and isinstance(kinds, list)):
        raise InputError("a task needs 'instruction_id_list', and 'kwargs' with the settings of each")
    options = options or [None] * len(kinds)
    if not isinstance(options, list) or len(options) != len(kinds):
        raise InputError(f"'kwargs' must be a list with an entry for each of the {len(kinds)} instructions")
    checks = []
    for kind, given in zip(map(str, kinds), map(structured, options), strict=True):
        if kind not in CHECKS:
            raise InputError(unknown_name("instruction", kind, CHECKS))
        if isinstance(given, Mapping):  # A table gives every row every kind's keys, as nulls.
            given = {key: value for key, value in given.items() if value is not None}
        checks.append((kind, CHECKS[kind].parse(given or {}, kind).as_worded(task.prompt)))
    return checks


def _loosened(text: str) -> list[str]:
    lines = text.split("\n")
    trimmed = ["\n".join(kept) for kept in (lines, lines[1:], lines[:-1], lines[1:-1])]
    return list(dict.fromkeys(form.strip() for each in trimmed for form in (each, each.replace("*", ""))))
