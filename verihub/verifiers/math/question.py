"""What a task shows about its answer, beside the gold: whether order matters, which unit is wanted, and so on.

Where the question shows nothing, as in a language whose words are not known here, the plain rules apply.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from verihub.verifiers.math.notation.latex import EQUALS, squeeze, tidy
from verihub.verifiers.math.notation.remarks import domains_in
from verihub.verifiers.math.notation.units import DEGREE, PERCENT, Unit, known_unit
from verihub.verifiers.math.notation.words import EXTREME, stems, words_in

MAX_QUESTION_CHARACTERS = 4000

_VERB = r"find|determine|compute|calculate|evaluate|give|state|list|enter|write|express|solve for|what|which|who|how"
_REQUEST = re.compile(rf"(?:\b(?:{_VERB})\b|求|则)(?:[^.?。]|\.(?=\S))*", re.IGNORECASE)
_MATH_SPAN = re.compile(r"\$\$?([^$]+)\$\$?|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_PROSE = re.compile(
    r"(?<![\w\\{^_])(?!(?:sqrt|sin|cos|tan|log|ln|exp|pi|gcd|lcm)\b)[a-zA-Z']{2,}(?![\w^(}])|"
    r"[^\x00-\xff\u2000-\u22ff\u0370-\u03ff]"
    r"|[?\n]|[.,;:](?=\s|$)|(?:\\?_){2,}"
)
_SPOKEN = {"plus": "+", "minus": "-", "times": "*", "multiplied by": "*", "x": "*", "divided by": "/"}
_SPOKEN_OPERATOR = re.compile(rf"(?<=[\d)] )({'|'.join(_SPOKEN)})(?= [-\d(])")
_NAMED_OPERATION = re.compile(r"\b(sum|product) of (-?[\d.]*\d) and (-?[\d.]*\d)")
_NAME = r"(?:\\angle ?)?(?:[A-Z]{2,3}|[a-zA-Z]|\\[a-z]+)(?:_\{?\w+\}?)?(?:\([^()]{1,12}\))?(?![\w(^])"
_NAMES = rf"(?<![\w\\]){_NAME}(?:(?: ?, ?(?:and )?| and ){_NAME})+"
_ASKED_NAMES = re.compile(
    rf"(?i:{_VERB}) (?:are |is )?(?:both |(?:the )?values? of |the (?:\w+ ){{1,2}}?(?<!of ))?({_NAMES})"
)
_ASKED_THINGS = re.compile(
    rf"(?:{_VERB}) (?:are |is )?the (\w+(?:[ -]\w+)?(?:, (?:the )?\w+)*),? and (?:the )?\w", re.IGNORECASE
)
_OPTION = re.compile(
    r"(?:\\(?:text|math)[a-z]* ?\{ ?\(?|(?<![\w)])\(|(?:^|(?<=[\s$]))(?=[A-E][.):]))([A-E])[.):]\\? ?\}?"
)
_AROUND_AN_OPTION = re.compile(r"^(?:[& ]|\\(?![a-zA-Z{]))+|[\\& ]+$")
_IN_ORDER = re.compile(
    r"\bin (?:th(?:at|is)|the (?:same|given)|(?:in|de)creasing|(?:a|de)scending) order|from \w+est to|依次"
)
_RESPECTIVELY = re.compile(
    r"respectiv|\bin order(?! to| for| that)|ordered (?:pair|triple)|分别|соответственно", re.IGNORECASE
)
_ANY_ORDER = re.compile(r"\b(?:all|possible|(?:any|either|some) order|roots|solutions|zeros)\b", re.IGNORECASE)
_PERCENT_WORD = re.compile(r"per ?cent|pourcent|por ?cent|por ciento|prozent|процент|百分", re.IGNORECASE)


@dataclass(frozen=True)
class MathQuestion:
    text: str = ""
    tolerances: Sequence[str] = ()
    """How far an answer may be from the gold: one amount, or one for each of its values."""
    unit: str = ""
    """The gold's unit, where a column holds it."""
    has_several_answers: bool = False
    rounded_golds: bool = False

    @cached_property
    def _plain(self) -> str:
        """The question's text without the marks that only set type."""
        text = re.sub(r"\\(?:text|mathrm|mbox)\s*\{([^{}]*)\}", r" \1 ", self.text)
        return " ".join(re.sub(r"\$|\\[()\[\]]|\\left|\\right", "", re.sub(r"~|\\[,; ]", " ", text)).split())

    @cached_property
    def request(self) -> str:
        """The clauses that ask for something."""
        return ". ".join(_REQUEST.findall(self._plain)) or re.split(r"[.。?] ?(?=\D)", self._plain)[-1]

    @cached_property
    def stems(self) -> frozenset[str]:
        return stems(words_in(self._plain))

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._plain, re.IGNORECASE))

    def has(self, formula: str) -> bool:
        return squeeze(formula) in self._tidy

    @cached_property
    def _tidy(self) -> str:
        return " ".join(squeeze("=".join(sides)) for sides in self.formulas)

    @cached_property
    def formulas(self) -> list[list[str]]:
        """Each stretch of mathematics before any options, tidy, and cut at its equals signs."""
        stem = self.text[: self._option_marks[0].start()] if self._option_marks else self.text
        spans = ["".join(groups) for groups in _MATH_SPAN.findall(stem)]
        prose = _SPOKEN_OPERATOR.sub(lambda word: _SPOKEN[word[0]], stem.replace("$", ""))
        prose = _NAMED_OPERATION.sub(lambda said: f"{said[2]} {'+' if said[1] == 'sum' else '*'} {said[3]}", prose)
        texts = dict.fromkeys(text.strip() for text in [*spans, *_PROSE.split(prose)] if len(text) < 400)
        tidied = dict.fromkeys(tidy(text) for text in list(filter(None, texts))[-60:])
        return [sides for text in tidied if (sides := [side for side in EQUALS(text) if re.search(r"\w", side)])]

    @cached_property
    def letters(self) -> frozenset[str]:
        """The letters that the question may be using as variables. This errs towards too many."""
        spans = " ".join("".join(groups) for groups in _MATH_SPAN.findall(self.text))
        touching = re.findall(
            r"(?<![\w\\'])[a-zA-Z](?![\w'])(?<![aAI](?= [a-z]{2}))|[a-zA-Z]{1,3}(?= ?[-+=^_(/] ?[\w(])|"
            r"(?<=\d)[a-zA-Z]+",
            self._plain,
        )
        text = re.sub(r"\\(?:text|mathbb|begin|end)\{[^{}]*\}|\\[a-zA-Z]+", "", spans) + "".join(touching)
        return frozenset(re.findall(r"[a-zA-Z]", text)) | frozenset(re.findall(r"\\[a-z]+", self.text))

    def uses(self, name: str) -> bool:
        letter, _, index = name.partition("_")
        return letter in self.letters and (not index or f"{letter}_" in self.text)

    def is_constant(self, name: str, beside: Collection[str]) -> bool:
        """Whether it is a constant of integration, or one like it, that the answer brings in."""
        is_coefficient = name == "c" and not {"a", "b"}.isdisjoint(beside)
        return bool(re.fullmatch(r"[CcK](?:_\{?\d\}?)?", name)) and not is_coefficient and not self.uses(name)

    def is_integer(self, name: str) -> bool:
        if self.says(
            rf"\breal(?: numbers?| values? of)? {re.escape(name)}\b|\b{re.escape(name)} (?:be|"
            rf"is) (?:an?y? )?(?:positive )?real"
        ):
            return False
        return name[0] in "kmnN" or (
            self.says(r"integer|natural number")
            and not self.says(r"\breal|greatest integer|integer part")
            and name != "x"
        )

    @cached_property
    def domains(self) -> set[str]:
        return domains_in(self._plain)

    @cached_property
    def has_positive_variables(self) -> bool:
        return self.says(r"\b(?:positive|radi(?:us|i)|lengths?|sides?|edges?|height|area|volume|mass|speed)\b")

    @cached_property
    def log_may_be_natural(self) -> bool:
        return bool(self.text) and not self.says(r"\\lg|log_|common log|base.(?:10|ten)")

    @cached_property
    def asks_for_every_solution(self) -> bool:
        return self.says(r"\bsol(?:ve|utions?)\b|\b(?:find|determine|describe) (?:all|every|the (?:pairs|triples))")

    @cached_property
    def _option_marks(self) -> list[re.Match[str]]:
        marks = list(_OPTION.finditer(self.text))
        starts = [at for at, mark in enumerate(marks) if mark[1] == "A"]
        marks = marks[starts[-1] :] if starts else []
        return marks if len(marks) > 2 and "ABCDE".startswith("".join(mark[1] for mark in marks)) else []

    @cached_property
    def options(self) -> dict[str, str]:
        """The tidy text of each letter, if it is a multiple-choice question."""
        if not (marks := self._option_marks):
            return {}
        ends = [mark.start() for mark in marks[1:]] + [len(self.text)]
        lines = (
            self.text[mark.end() : end].strip(" \n$").partition("\n")[0] for mark, end in zip(marks, ends, strict=True)
        )
        return {
            mark[1]: tidy(_AROUND_AN_OPTION.sub("", tidy(line[:200]))) for mark, line in zip(marks, lines, strict=True)
        }

    @cached_property
    def asks_for_integral(self) -> bool:
        return self.says(r"\\int(?! ?(?:_|\\limits))|∫|integrate|antiderivative|indefinite")

    @cached_property
    def leaves_rounding_open(self) -> bool:
        """Whether a decimal gold can only have been rounded, and nothing says to how many places."""
        if not self.text or self.says(r"decimal|nearest|significant|round|exact|\\\$|dollar|\bcents?\b|[€£₹]|精确"):
            return False
        return self.says(r"approximate|estimate") or not re.search(r"\d\.\d|%|\^|\b100+\b|\$[\d.,]+ [a-z]", self.text)

    def fixes_order(self, count: int) -> bool:
        """Whether each of this many values answers a part of its own."""
        if _IN_ORDER.search(self.request):
            return True
        if self.allows_any_order:
            return False
        if _RESPECTIVELY.search(self.request) or len(re.findall(r"(?:\\?_){3,}|\\qu?ad", self.text)) == count > 1:
            return True
        if (names := _ASKED_NAMES.search(self.request)) and not re.search(r"_\{?1", names[1]):
            return len(_split_names(names[1])) == count
        things = _ASKED_THINGS.search(self.request)
        return things is not None and not self.extremes and things[1].count(",") + 2 == count

    @cached_property
    def allows_any_order(self) -> bool:
        return bool(_ANY_ORDER.search(self.request)) or self.says("(?:any|either) order")

    @cached_property
    def extremes(self) -> list[str]:
        """["min", "max"] or the reverse, if it asks for both."""
        found = list(dict.fromkeys(str(match.lastgroup) for match in EXTREME.finditer(self.request)))
        return found if len(found) == 2 else []

    def order_of(self, names: Sequence[str]) -> list[str] | None:
        """Returns these names of values in the order in which the question asks for them."""
        for text in (self.request, self._plain):
            for listed in map(_split_names, reversed(re.findall(_NAMES, text))):
                if sorted(listed) == sorted(names):
                    return listed
        order = [each for word in words_in(self.request) for each in stems([word])]
        places = {name: [order.index(word) for word in name.split() if word in order] for name in names}
        is_named = all(places.values()) and len({tuple(each) for each in places.values()}) == len(names)
        return sorted(names, key=lambda name: max(places[name])) if is_named else None

    @cached_property
    def wanted_units(self) -> set[Unit]:
        """The units that the question asks for, as in "how many minutes", and not those of something given."""
        return self._units(self.request, given=False) | ({PERCENT} if self._asks_for_percent else set())

    @cached_property
    def counted_units(self) -> set[Unit]:
        """Those of `wanted_units` that leave no doubt about the gold's unit."""
        words = re.findall(r"\b(?:how many (?:more )?|number of |in )([a-z]{2,})\b", self.request, re.IGNORECASE)
        return self.wanted_units & set(map(known_unit, words))

    @cached_property
    def named_units(self) -> set[Unit]:
        return self._units(self._plain, given=True)

    @property
    def _asks_for_percent(self) -> bool:
        bare = re.sub(r"[\d}] ?(?:\\?%|per ?cent)", "", self._plain)
        return bool(_PERCENT_WORD.search(bare)) or "%" in bare

    @staticmethod
    def _units(text: str, *, given: bool) -> set[Unit]:
        units = set()
        text = (
            text
            if given
            else re.sub(
                r"\d[ -]?(?:\^\{?\\circ|°|\\?%|(?:square |cubic )?[^\W\d_]+(?:/\w+)?)|\b(?:per|each|every|an?|one) \w+",
                "",
                text,
            )
        )
        for word in re.findall(r"\\circ|°|(?<![^\W\d_])(?<!\\)[^\W\d_]+|(?<=\bin )[a-zA-Z]\b", text):
            is_symbol = len(word) == 1 and not given and not re.search(rf"\b(?:in|to) {word}\b", text)
            if word in (r"\circ", "°"):
                units.add(DEGREE)
            elif word not in ("in", "second") and not is_symbol and (unit := known_unit(word)):
                units.add(unit)
        return units

    @cached_property
    def may_want_percent(self) -> bool:
        """Whether the question asks for a share of something, and not for a count or an amount."""
        is_share = re.search(r"rate|probabilit|chance|concentration|efficiency|yield|share|return", self.request)
        are_all_percent = "%" in self.text and not re.search(r"\d(?![\d.]| ?\\?%|st|nd|rd|th)", self._plain)
        return not self.text or (
            bool(is_share or are_all_percent) and not re.search(r"(?i)how m(?:any|uch)", self.request)
        )


def _split_names(text: str) -> list[str]:
    return [squeeze(tidy(name)) for name in re.split(r" ?,(?![^(]*\)) ?(?:and )?| and ", text)]
