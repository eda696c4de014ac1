"""How each kind of answer is found in a mark or in prose, and what it is worth."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Hashable
from fractions import Fraction

from verihub.verifiers.strict.values import number_in

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)\s+|\n\s*")
_STYLING = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}|`|\\[()\[\]!]|\\?\$|\\(?:left|right)\b")
_BOLD = re.compile(r"(?<![\w)])\*\*(?=\S)|(?<=\S)\*\*(?![\w(-])")  # Between two terms it is a power.
_DENIAL = re.compile(r"(?:\bnot|n't|\bnever|≠|!=|\\neq?)\W{0,3}\Z", re.IGNORECASE)
_WORD = re.compile(r"\w+")


def unstyled(text: str) -> str:
    text = unicodedata.normalize("NFC", text).replace("\u2212", "-").replace("{,}", ",").replace("\u2019", "'")
    text = _BOLD.sub("", text)
    return _STYLING.sub(lambda found: f" {found[1]}" if found[1] else "", text).replace("\\%", "%").strip()


def sentences(text: str) -> list[str]:
    return [each for each in _SENTENCE_END.split(text) if _WORD.search(each)]


class Kind(ABC):
    """A kind of answer, such as a number. Its methods find every answer that a text offers, and never see the gold."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    @abstractmethod
    def value(self, answer: str) -> Hashable | None:
        """Returns the answer's value, or None if the whole text is not one answer of this kind."""

    @abstractmethod
    def in_line(self, line: str) -> list[str]:
        """Returns the answers in a line that follows a mark such as "Answer:"."""

    @abstractmethod
    def in_prose(self, text: str) -> list[str]: ...

    def in_enclosure(self, inside: str) -> list[str]:
        return [inside] if self.value(inside) is not None else self.in_line(inside) or [inside]

    def equal(self, answer: str, gold: str) -> bool:
        return (value := self.value(answer)) is not None and value == self.value(gold)


_NUMBER = re.compile(
    r"(?<![\w.])(?:(?<![)}])-)?"
    r"(?:\\[dt]?frac\{\d{1,50}\}\{\d{1,50}\}|(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,300}|(?=\.\d))(?:\.\d{1,300})?"
    r"(?:/\d{1,50}|[eE][-+]?\d{1,2})?)%?(?!\d)"
)
_OPERATOR = r"(?:\*\*|[-+*/^×÷·]|\\(?:times|cdot|div)|x(?= ?\d))"  # noqa: RUF001
_OPERAND_BEFORE = re.compile(rf"(?:[\d)}}] ?{_OPERATOR}[ (]{{0,3}}|[\^√]|[\^_}}]\{{|\\[a-z]{{1,12}} ?\{{|sqrt ?\()\Z")
_OPERAND_AFTER = re.compile(rf"[ )]{{0,3}}{_OPERATOR} ?[-(\\{{\d]| ?=|[a-zπ]\b|[²³]| ?\\(?:pi|sqrt|[dt]?frac)")
_BETWEEN_CANDIDATES = re.compile(r"[\s,;|/()\[\]{}\"']*(?:(?:or|and)\b(?: \w+ly| maybe| perhaps)?[\s(]*)?", re.I)
_ITEM_NUMBER = re.compile(r"(?m)^\d{1,2}[.)] (?=\S+ \S)")
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SPELLED = re.compile(rf"(?<!-)\b(?:{'|'.join(_SMALL)})\b(?!-| hundred| thousand)", re.IGNORECASE)
_MAX_UNEXPLAINED, _MAX_RUN = 4, 3


class Number(Kind):
    def value(self, answer: str) -> Fraction | None:
        text = answer.strip().removesuffix(".")
        power = re.search(r"[eE]([-+]?\d{1,2})\Z", text)
        number = number_in(text[: power.start()] if power else text)
        return number * Fraction(10) ** int(power[1]) if number and power else number

    def equal(self, answer: str, gold: str) -> bool:
        ours, theirs = self.value(answer), self.value(gold)
        if ours is None or theirs is None:
            return False
        return ours == theirs or ours / (100 if "%" in answer else 1) == theirs / (100 if "%" in gold else 1)

    def in_enclosure(self, inside: str) -> list[str]:
        concluded = inside.rpartition("=")[2]
        hedged = len(re.findall(r"=[^=]*?(?:[,;]|\bor\b)", inside))
        return [each[0] for each in _stated(inside if hedged else concluded)] or [inside]

    def in_line(self, line: str) -> list[str]:
        line = next(iter(sentences(_in_digits(line))), "")
        if not (stated := _stated(line)):
            return []
        first, givens = stated[0], self._givens()
        others = [each for each in stated[1:] if self.value(each[0]) not in givens and not _is_result(each)]
        return [each[0] for each in (*_run_around(first, stated), *others)]

    def in_prose(self, text: str) -> list[str]:
        """The conclusion is the last result of a sum or the last new number, in the last sentence that has one."""
        text, givens = _in_digits(_ITEM_NUMBER.sub("", text)), self._givens()
        claims = [(each, stated) for each in sentences(text) if (stated := _stated(each))]
        if not claims:
            return []
        sentence, stated = claims[-1]
        last = ([each for each in stated if _is_result(each) or self.value(each[0]) not in givens] or stated)[-1]
        offered = [each[0] for each in _run_around(last, stated)]
        # Sentences that differ in nothing but a number are a list as well.
        frame = _frame(sentence)
        offered += [own[-1][0] for each, own in claims[:-1] if _frame(each) == frame and not _is_result(own[-1])]
        new = [each for each in _stated(text) if not _is_result(each) and self.value(each[0]) not in givens]
        results = {self.value(each[0]) for each in _stated(text) if _is_result(each)}
        unexplained = {self.value(each[0]) for each in new} - results
        if len(unexplained) > _MAX_UNEXPLAINED + len(results) or any(len(run) >= _MAX_RUN for run in _runs(new)):
            offered += [each[0] for each in new]
        return offered

    def _givens(self) -> set[Fraction | None]:
        return {self.value(each) for each in _NUMBER.findall(unstyled(self._prompt))}


def _in_digits(text: str) -> str:
    return text if re.search(r"\d", text) else _SPELLED.sub(lambda word: str(_SMALL.index(word[0].casefold())), text)


def _before(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - 16) : found.start()]


def _stated(text: str) -> list[re.Match[str]]:
    """Returns the text's numbers, except those that are denied or are terms of a sum."""
    return [
        each
        for each in _NUMBER.finditer(text)
        if not (_OPERAND_BEFORE.search(_before(each)) or _OPERAND_AFTER.match(text, each.end()))
        and not _DENIAL.search(_before(each))
    ]


def _is_result(number: re.Match[str]) -> bool:
    return _before(number).rstrip().endswith("=")


def _frame(sentence: str) -> list[str]:
    return _WORD.findall(_NUMBER.sub(" ", sentence).casefold())


def _runs(numbers: list[re.Match[str]]) -> list[list[re.Match[str]]]:
    runs: list[list[re.Match[str]]] = []
    for each in numbers:
        if runs and _BETWEEN_CANDIDATES.fullmatch(each.string, runs[-1][-1].end(), each.start()):
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs


def _run_around(number: re.Match[str], numbers: list[re.Match[str]]) -> list[re.Match[str]]:
    return [number, *(each for run in _runs(numbers) if number in run for each in run)]


class _Label(Kind):
    """One of a few fixed answers, so any second one is a hedge."""

    _bare: re.Pattern[str]
    _in_words: re.Pattern[str]

    def value(self, answer: str) -> str | None:
        return (found := self._bare.fullmatch(answer.strip())) and found[1].casefold()

    def in_line(self, line: str) -> list[str]:
        if self.value(line) is not None:
            return [line]
        return [each[0] for each in self._in_words.finditer(line) if not _DENIAL.search(_before(each))]

    def in_prose(self, text: str) -> list[str]:
        parts = sentences(text)
        bare = [each for each in parts if self.value(each) is not None]
        opening = [each[0] for part in parts if (each := self._in_words.match(part.lstrip("(")))]
        return [*bare, *opening, *(self.in_line(parts[-1]) if parts else ())]


class Letter(_Label):
    _bare = re.compile(r"[(\[]?([A-Ja-j])[)\]]?\.?")
    # Before another word, "A" and "I" are words themselves.
    _in_words = re.compile(r"(?<![\w'°-])(?:[B-HJ]|[AI](?! (?!(?:is|or|and|because)\b)[a-z]))(?![\w'-])")


class Truth(_Label):
    _bare = re.compile(r"(yes|no|true|false)[.!]?", re.IGNORECASE)
    _in_words = re.compile(r"\b(?:yes|true|false|no(?! (?!(?:or|and|because)\b)\w))\b", re.IGNORECASE)

    def value(self, answer: str) -> str | None:
        word = super().value(answer)
        return word and {"true": "yes", "false": "no"}.get(word, word)


_COPULA = re.compile(r"\b(?:is|are|was|were)\b:?|'s\b|[:=]")
_ARTICLE = re.compile(r"\A(?:the|an?) (?=\w\w)")


class Text(Kind):
    def value(self, answer: str) -> str | None:
        text = " ".join(answer.casefold().split()).rstrip(".!").strip("\"'“” ").rstrip(".")
        return re.sub(r" ?([^\w ]) ?", r"\1", _ARTICLE.sub("", text)) or answer.strip() or None

    def in_line(self, line: str) -> list[str]:
        return sentences(line)[:1]

    def in_prose(self, text: str) -> list[str]:
        parts = [self._split(each) for each in sentences(text)]
        return [answer for frame, answer in reversed(parts) if frame == parts[-1][0]]

    def _split(self, sentence: str) -> tuple[str, str]:
        """A sentence's frame, and what it adds to the question."""
        asked = set(_WORD.findall(self._prompt.casefold()))
        if copulas := list(_COPULA.finditer(sentence)):
            subject, rest = sentence[: copulas[-1].start()], sentence[copulas[-1].end() :]
            is_old = [set(_WORD.findall(side.casefold())) <= asked for side in (subject, rest)]
            names_it = is_old == [False, True] and len(_WORD.findall(rest)) > 2
            return (rest, subject) if names_it else (subject, rest)
        new = [word for word in _WORD.finditer(sentence) if word[0].casefold() not in asked]
        if not new or re.search(r"[,;/]|\b(?:or|and|not)\b", sentence):
            return "", sentence
        return sentence[: new[0].start()] + sentence[new[-1].end() :].rstrip(".!"), sentence[
            new[0].start() : new[-1].end()
        ]
