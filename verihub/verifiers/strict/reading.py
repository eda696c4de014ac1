"""The one answer that a reply gives, and the golds that it is held against."""

import json
import re
from typing import NamedTuple

from verihub.core.reasoning import split_reasoning
from verihub.core.types import Task
from verihub.verifiers.extract.forms import Form
from verihub.verifiers.strict.kinds import Kind, Letter, Number, Text, Truth, unstyled
from verihub.verifiers.strict.marks import boxes, common_spans, spans_in_form
from verihub.verifiers.strict.values import holds

_MAX_REPLY, _MAX_PROSE = 200_000, 8000


class Reading(NamedTuple):
    answers: list[str]
    """One answer for each different value that the reply offers."""
    marked: bool = False
    right: bool = False


def golds_of(task: Task) -> list[str]:
    """Returns the task's final answer, followed by its other accepted names."""
    gold = str(task.answer or "").strip()
    if ending := re.search(r"####(?!#) *([^\n]+)\Z", gold):
        gold = ending[1]
    gold = [gold, *boxes(gold)][-1]
    others = task.info.get("accepted_answers")
    names = [*_aliases(gold, task.prompt), gold, *(others if isinstance(others, list) else ())]
    choices = task.info.get("choices")
    if isinstance(choices, list | tuple) and re.fullmatch("[A-J]", gold):
        option = choices[ord(gold) - ord("A") :][:1]
        names += [each for each in option if Letter("").value(str(each)) is None]
    return [name for each in names if (name := unstyled(str(each)))]


def _aliases(gold: str, prompt: str) -> list[str]:
    """A list of numbers, or of items that the prompt gives, is one answer and not several names for it."""
    try:
        items = json.loads(gold) if gold.startswith('["') else []
    except (ValueError, RecursionError):
        return []
    if not all(isinstance(each, str) for each in items) or len({Number("").value(each) for each in items} - {None}) > 1:
        return []
    return [] if len(items) > 1 and all(holds(prompt, each) for each in items) else items


def kind_of(gold: str, prompt: str) -> Kind:
    kinds = (kind(prompt) for kind in (Number, Letter, Truth))
    return next((kind for kind in kinds if kind.value(gold) is not None), Text(prompt))


def read(task: Task, reply: str, form: Form | None = None) -> Reading:
    golds, content = golds_of(task), split_reasoning(reply).content if len(reply) <= _MAX_REPLY else ""
    kind = kind_of(golds[0], task.prompt) if golds else Text(task.prompt)

    def is_gold(answer: str) -> bool:
        return any(kind_of(gold, "").equal(answer, gold) for gold in golds)

    offered: list[str] = []
    for span in spans_in_form(content, form) if form else common_spans(content):
        # A gold may itself look like prose or a list, as "St. Louis" does.
        if is_gold(text := unstyled(span.text)):
            offered.append(text)
        else:
            offered += kind.in_enclosure(text) if span.enclosed else kind.in_line(text)
    marked = bool(offered)
    if not (marked or form):
        prose = unstyled(content[-_MAX_PROSE:])
        offered = [prose] if len(content) <= _MAX_PROSE and is_gold(prose) else kind.in_prose(prose)
    by_value = {is_gold(each) or (kind.value(each), kind.value(each) is None and each): each for each in offered}
    return Reading([each.strip() for each in by_value.values()], marked, list(by_value) == [True])
