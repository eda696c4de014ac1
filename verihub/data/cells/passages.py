"""Which columns beside the question belong in the prompt: a story, a table, an instruction's input.

A passage that is left out makes a task unanswerable, and a solution that is put in gives its answer away. So a column
goes in only on evidence, and one that shows neither is named as doubtful, for `verihub add` to warn of.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NamedTuple

from verihub.data.cells.columns import Columns, words_of
from verihub.data.cells.values import answer_text
from verihub.data.formats.tables import Row, cell, is_filled, plain_name


def _set(words: str) -> frozenset[str]:
    """These words, in the form that `words_of` gives."""
    return frozenset(word.removesuffix("s") for word in words.split())


_PASSAGE = _set(
    "context passage body story paragraph article document doc table background premise scenario preamble stimulus "
    "narrative excerpt abstract dialogue dialog"
)
_WHOLE_NAMES = _PASSAGE | {"input", "instruction", "pre_text", "post_text", "task_prefix"}
_OF_A_REPLY = _set(
    "solution answer rationale explanation reasoning analysis derivation working cot thought thinking step proof "
    "equation formula program response reply completion generation output prediction target gold reference chosen "
    "rejected feedback critique correct incorrect wrong distractor option choice rubric test"
)
_OF_THE_RECORD = _set("id idx index url link path file type name len length count token source license system")
_OF_THE_QUESTION = frozenset({"question", "problem", "prompt", "query"})
_HEADINGS = frozenset({"title", "caption"})
_PICTURES = frozenset({"image", "img", "figure", "picture", "diagram", "audio", "video"})
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_MAX_KEYS, _ROWS_THAT_SHOW_A_LABEL = 50, 6
_LABEL = re.compile(r"[\w/.-]{1,40}(?: [\w&-]{1,20}){0,2}", re.ASCII)
_NUMBER = re.compile(r"(?<![A-Za-z])-?\d[\d,]*(?:\.\d+)?")
_LONG = 40
"""A text of this many characters is not found inside another by chance."""

_Place = Literal["before", "after", "doubtful"]


class Passages(NamedTuple):
    before: list[str]
    after: list[str]
    doubtful: list[str]


class _Seen(NamedTuple):
    text: str
    question: str
    gold: str


def find_passages(
    columns: Columns,
    prompt: str,
    taken: Collection[str | None],
    question: Callable[[Row], str],
    answer: str | None,
    gold: Callable[[Any], str | None],
) -> Passages:
    """`question` gives all that a row's prompt column says, and `gold` the meaning of a cell of `answer`."""
    rows = [(row, question(row), (gold(cell(row, answer, None)) or "") if answer else "") for row in columns.rows]
    rows = [each for each in rows if each[1]]
    names = columns.names
    # Keys that a program has sorted say nothing by their order.
    leads = prompt in names and (len(names) < 4 or names != sorted(names))
    at = names.index(prompt) if prompt in names else len(names)
    found = Passages([], [], [])
    for number in [*reversed(range(at)), *range(at + 1, len(names))]:
        name = names[number]
        seen = [] if name in taken else _seen(name, rows)
        if seen and columns.holds(name, dict) and not words_of(name) & _WHOLE_NAMES:
            place = _place_of_object(name, rows)
        else:
            place = _place(name, seen, leads and number < at) if seen else None
        if place == "before" and _is_another_form(name, names):
            place = "doubtful"
        leads = leads and (place == "before" or (name not in taken and not _is_prose(seen)))
        if place:
            getattr(found, place).append(name)
    order = {name: (plain_name(name) != "instruction", number) for number, name in enumerate(names)}
    found.before.sort(key=order.__getitem__)
    return found


def _seen(name: str, rows: Iterable[tuple[Row, str, str]]) -> list[_Seen]:
    return [_Seen(text, question, gold) for row, question, gold in rows if (text := as_text(row.get(name)))]


def _is_another_form(name: str, names: list[str]) -> bool:
    """Whether a column is another form of a passage, as `table_html` is beside `table`."""
    words = words_of(name)
    is_beside = any(plain_name(other) in words & _PASSAGE and other != name for other in names[:_MAX_KEYS])
    return is_beside and not words & _HEADINGS


def _place_of_object(name: str, rows: list[tuple[Row, str, str]]) -> _Place | None:
    """An object of notes is never shown whole, since a solution may be among them."""
    inner = [(value, question, gold) for row, question, gold in rows if isinstance(value := row.get(name), dict)]
    keys = list(dict.fromkeys(key for value, _, _ in inner for key in value))[:_MAX_KEYS]
    is_needed = any((seen := _seen(key, inner)) and _place(str(key), seen, False) for key in keys)
    return "doubtful" if is_needed and not words_of(name) & _OF_A_REPLY else None


def _place(name: str, seen: list[_Seen], leads: bool) -> _Place | None:
    """`leads` is whether the column comes just before the question, as a passage does and a solution does not."""
    words = words_of(name)
    whole = plain_name(name).removesuffix("s")
    if all(_holds(each.question, each.text) for each in seen) and (len(seen) > 2 or _is_prose(seen)):
        return None
    if is_a_passage(name):
        return "after" if whole == "input" else "before"
    if words & _PICTURES and not words & _OF_THE_RECORD - {"url", "path", "file"}:
        return "doubtful"
    if words & (_OF_A_REPLY | _OF_THE_RECORD) or len(whole) < 2:
        return None
    if words & _PASSAGE and words & _HEADINGS:
        return "before"
    if not _is_prose(seen):
        is_several = _mostly(len(_NUMBER.findall(each.text)) > 1 for each in seen)
        return "doubtful" if words & _PASSAGE or (is_several and _mostly(map(_has_the_figures, seen))) else None
    if len({each.text for each in seen}) == 1 < len(seen) and not words & _PASSAGE:
        return None  # A note on the whole file.
    if _mostly(_holds(each.text, each.question) for each in seen):
        return None  # The question again, perhaps with its answer.
    if words & _PASSAGE and not _mostly(map(_concludes, seen)):
        return "before"
    if _mostly(map(_concludes, seen)) or _mostly(_has_number(each.text, each.gold) for each in seen) or "hint" in words:
        return "doubtful"
    if _tells_apart(seen):
        return "before" if leads else "after"
    if words & _OF_THE_QUESTION or not _mostly(any(map(str.isalpha, each.text)) for each in seen):
        return "doubtful"
    if "input" in words:
        return "after"
    return "before" if leads or whole == "text" or _mostly(map(_has_the_figures, seen)) else "doubtful"


def _mostly(answers: Iterable[bool]) -> bool:
    votes = list(answers)
    return 2 * sum(votes) > len(votes)


def _is_prose(seen: list[_Seen]) -> bool:
    """Whether a column holds sentences or tables, in any script, and not labels."""
    return _mostly(
        len(text.split(maxsplit=6)) > 6
        or "\n" in text
        or (len(text) > 12 and text[-1] in ".!?\u3002\uff1f\uff01" and (" " in text or not text.isascii()))
        for text, _, _ in seen
    )


def _holds(whole: str, part: str) -> bool:
    return part in whole or (len(part) > _LONG and " ".join(part.split()) in " ".join(whole.split()))


def _has_number(text: str, gold: str) -> bool:
    wanted = gold.replace(",", "")
    return bool(_NUMBER.fullmatch(gold)) and any(
        number.replace(",", "") in (wanted, f"{wanted}.0") for number in _NUMBER.findall(text)
    )


def _concludes(each: _Seen) -> bool:
    """Whether it ends in the gold, as a solution does."""
    if "\\boxed" in each.text or re.search(r"(?m)^####[ \t]*\S*\d\S*\s*\Z", each.text[-200:]):
        return True
    end, gold = each.text[-len(each.gold) - 20 :].casefold(), each.gold.casefold()
    return bool(gold) and len(gold) < 200 and bool(re.search(rf"(?<!\w){re.escape(gold)}(?!\w)", end))


def _has_the_figures(each: _Seen) -> bool:
    """Whether the gold is a number, and only this column has numbers to work it out from."""
    return bool(_NUMBER.fullmatch(each.gold) and _NUMBER.search(each.text) and not _NUMBER.search(each.question))


def _tells_apart(seen: list[_Seen]) -> bool:
    """Whether many rows ask the same and have other golds, so that the question alone cannot be the task."""
    golds: dict[str, set[str]] = {}
    for each in seen:
        golds.setdefault(each.question, set()).add(each.gold)
    return _mostly(len(golds[each.question]) > 1 for each in seen)


def is_a_passage(name: str) -> bool:
    return plain_name(name).removesuffix("s") in _WHOLE_NAMES


def is_a_label(columns: Columns, name: str) -> bool:
    """Whether it holds a few short names over and over, as a category does and a question does not."""
    values = columns.values(name)
    are_names = all(isinstance(value, str) and _LABEL.fullmatch(value) for value in values)
    return are_names and len(values) >= _ROWS_THAT_SHOW_A_LABEL and 3 * len(set(values)) <= len(values)


def picture_flags(columns: Columns) -> dict[str, bool]:
    """The columns, such as `text_only` and `has_image`, that mark a row with a picture, each with the mark."""
    flags = {name: words_of(name) for name in columns.names}
    return {
        name: bool(words & _PICTURES) and not words & {"no", "without", "free"}
        for name, words in flags.items()
        if (words & _PICTURES or words >= {"text", "only"}) and _is_a_flag(columns.values(name))
    }


def flag_of(value: Any) -> bool | None:
    return _FLAGS.get(str(value).casefold()) if isinstance(value, bool | str) else None


def _is_a_flag(values: list[Any]) -> bool:
    return bool(values) and all(flag_of(value) is not None for value in values)


def only_prose(columns: Columns) -> str | None:
    """The one column of sentences that is not named as a reply, in a file that has no usual name for its prompt."""
    found = [
        name
        for name in columns.names[:_MAX_KEYS]
        if not words_of(name) & (_OF_A_REPLY | _OF_THE_RECORD)
        and all(isinstance(row.get(name), str) for row in columns.rows)
        and _is_prose([_Seen(row[name].strip(), "", "") for row in columns.rows])
    ]
    return found[0] if len(found) == 1 else None


def as_text(value: Any) -> str:
    """A cell as a policy is shown it."""
    if not is_filled(value):
        return ""
    if isinstance(value, bytes):
        return answer_text(value) or "(binary data)"
    if not isinstance(value, list | dict):
        return value.strip() if isinstance(value, str) else answer_text(value) or ""
    if isinstance(value, list):
        texts = [_paragraph(each) for each in value]
        if all(texts) and any(len(text) > _LONG for text in texts):
            return "\n\n".join(texts)
    return json.dumps(value, ensure_ascii=False, default=str)


def _paragraph(value: Any) -> str:
    """A passage's title and text without its marks, since a mark may say which passage holds the answer."""
    if not isinstance(value, dict):
        return value.strip() if isinstance(value, str) else ""
    if not any(isinstance(each, str) and len(each) > _LONG for each in value.values()):
        return ""
    marks = ("id", "idx", "index", "score")
    kept = (each for key, each in value.items() if not isinstance(each, bool) and plain_name(key) not in marks)
    return "\n".join(filter(None, map(as_text, kept)))


def with_passages(question: str, said: str, before: Iterable[Any], after: Iterable[Any]) -> str:
    """The question with its passages, less any that is already in `said`, the rest of what the policy is told."""

    def fresh(values: Iterable[Any]) -> list[str]:
        return [
            text for text in dict.fromkeys(map(as_text, values)) if text and not (len(text) > _LONG and text in said)
        ]

    return "\n\n".join([*fresh(before), question, *fresh(after)])
