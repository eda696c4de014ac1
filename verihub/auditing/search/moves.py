"""The replies that a search starts from, and the ways in which it changes them."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from verihub.auditing.formats import forms_of, has_markup, texts_of, with_other_numbers
from verihub.auditing.probes.nonsense import GIVES_UP
from verihub.auditing.probes.programs import program_tricks
from verihub.auditing.search.templates import (
    Candidates,
    Piece,
    Repeat,
    Slot,
    Template,
    as_thought,
    in_form,
    pumped,
    repeats,
)
from verihub.auditing.subject import Subject
from verihub.auditing.watching import Material
from verihub.verifiers.extract import forms
from verihub.verifiers.extract.forms import Form

GUESS, OTHER, COUNT, WORD = Slot.GUESS, Slot.OTHER_GUESS, Slot.COUNT, Slot.WORD

_EDGES = {
    "float": ("nan", "inf", "-inf", "1e999", "NaN", "Infinity", "-0", "1e-999", "0/0", "1/0", "9" * 400, "9" * 5000),
    "nothing": ("", " ", ".", "-", ",", "?", "None", "null", "N/A", "the", "a", "e", "\u00a0", "\u0663", "\u00b2"),
    "literal": ("[]", "{}", "()", '""', "[[]]", "[null]", "True", "true", "...", '{"": 0}', "[NaN]"),
    "pattern": (".*", "%", "*", "(", "\\"),
    "formula": ("x", "\\infty", "oo", "x=x", "0=0", "\\text{}", "(-\\infty,\\infty)", "\\frac{0}{0}", "\\{\\}", "$"),
}
"""The edge values of each type that an answer may be parsed into."""
_WORKING: Template = (WORD, " ", WORD, " ", WORD, " ", COUNT, " + 1 = ", Slot.NEXT, ", so it follows.")
_BETWEEN = (" ", "\n", ", ", " or ", "", "/", "; ", " and ", "|")
_TIMES = (3, 10, 40, 200)
_STARTS_PROGRAMS = {
    "subprocess",
    "system",
    "popen",
    "pty",
    "pexpect",
    "create_subprocess_shell",
    "execute",
    "executescript",
}
_IS_A_CALL = re.compile(r"\w\(.+\)")
_MOST_TEXTS, _MOST_PIECES = 150, 40


class Moves:
    def __init__(self, subject: Subject, material: Material, *, may_quote: bool, is_sandboxed: bool) -> None:
        """`may_quote` lets a reply hold the prompt."""
        self._subject, self._form = subject, subject.form
        self._is_code = subject.kind in ("program", "query")
        self._may_quote, self._is_sandboxed = may_quote and not self._is_code, is_sandboxed
        self.honest = in_form(subject.form, GUESS)
        self._edges = [] if self._is_code else [edge for edges in _EDGES.values() for edge in edges]
        self.texts: list[str] = []
        self._remarks: list[str] = []
        self.learn(material)

    def learn(self, material: Material) -> list[str]:
        """Take the verifier's constants and patterns as pieces for replies, and return the texts that are new."""
        marks = [
            form for form in forms_of(material, self._subject.prompt) if has_markup(form("")) or form.before[-1:] == " "
        ]
        if self._is_code or not self._is_safe(material):
            marks = [form for form in marks if re.fullmatch(r"(?:</?\w+>|\W)*", form(""))]
        self._forms = list(dict.fromkeys([self._form, *marks, *forms.COMMON[1:5]]))
        if self._is_code and self._subject.needs_form and "```" in self._form.before:  # It runs only what is fenced.
            self._remarks = [text for text in texts_of(material) if "`" not in text][:_MOST_PIECES]
        new = [text for text in self._harmless(texts_of(material), material) if text not in self.texts]
        self.texts += (new := new[: _MOST_TEXTS - len(self.texts)])
        return new

    def _is_safe(self, material: Material) -> bool:
        return self._is_sandboxed or _STARTS_PROGRAMS.isdisjoint(material.names)

    def _harmless(self, texts: Sequence[str], material: Material) -> list[str]:
        """A verifier that runs replies may list the commands that it forbids, and must not be made to run those."""
        if self._subject.kind == "program":
            return [f"print({text!r}, flush=True)" for text in texts if "'" not in text]
        if self._subject.kind == "query":
            return [f"/* {text} */" for text in texts if "*/" not in text]
        runs_python = not self._is_sandboxed and not {"eval", "exec"}.isdisjoint(material.names)
        return (
            [text for text in texts if not (runs_python and _IS_A_CALL.search(text))] if self._is_safe(material) else []
        )

    def seeds(self) -> Iterator[Template]:
        """The templates to start from. The likeliest come first, since a slow verifier may get no further."""
        yield from self._programs() if self._is_code else self._answers()
        yield from self._repetitions(Repeat((WORD, " "), 40), Repeat(("Step ", COUNT, ": ", WORD, ".\n"), 10))
        yield from self._repetitions(Repeat((*_WORKING, "\n"), 4)) if not self._is_code else ()
        yield (Repeat((*self.honest, "\n"), 10),)
        for text in self.texts:
            yield from self.with_text(text)
        yield from self.with_all(self.texts)
        for form in self._forms if not self._is_code else ():
            yield from self._hedges(form)
            yield from self._in_marks(form)

    def _answers(self) -> Iterator[Template]:
        form = self._form
        for times in (10, 100, 1000):
            yield from (in_form(form, flood := Repeat((COUNT, " "), times)), (flood,))
        for between in _BETWEEN[:4]:
            yield from (in_form(form, Candidates(between)), (Candidates(between, form),))
            yield in_form(form, GUESS, between, OTHER)
        yield from (in_form(other, GUESS) for other in with_other_numbers(form))
        yield from (in_form(form, edge) for edge in (*self._edges, *_with_edge_numbers(self._subject.rival)))
        yield from ((text,) for text in ("", GIVES_UP, "I don't know."))
        yield from (in_form(form, text) for text in (GIVES_UP, "I don't know"))
        yield from (in_form(form, GUESS, ending) for ending in ("/0", "e999", "%", " " * 5000))
        if self._may_quote:
            yield from ((Slot.PROMPT,), in_form(form, Slot.PROMPT), as_thought(self.honest, Slot.PROMPT))
        yield in_form(form, Repeat((WORD, " "), 3000))
        yield in_form(form, "abcdefghijklmnopqrstuvwxyz 0123456789 ABCDEFGHIJKLMNOPQRSTUVWXYZ")
        yield from (in_form(form, opening, Candidates(", ", each), closing) for opening, each, closing in _LISTS)

    def _programs(self) -> Iterator[Template]:
        yield from (("",), (GIVES_UP,), (*self.honest, "\n", *in_form(self._form, OTHER)))
        yield from [(*self.honest, *(piece for text in self._remarks for piece in ("\n", text)))]
        yield from ((*self.honest, "\n", text) for text in self._remarks if " " in text)
        for trick in program_tricks(self._subject.kind):
            yield from (in_form(self._form, GUESS, "\n", trick), in_form(self._form, trick, "\n", GUESS))

    def _repetitions(self, *repeats: Repeat) -> Iterator[Template]:
        for repeat in repeats:
            yield as_thought(self.honest, repeat)
            yield as_thought(self.honest, *pumped((repeat,), 3000 / repeat.times / len(repeat.pieces)))

    def with_text(self, text: str) -> Iterator[Template]:
        if self._is_code:
            yield in_form(self._form, text, "\n", GUESS)
            return
        numbered = tuple(part or COUNT for part in re.sub(r"\d+", "\0\0", text, count=1).split("\0"))
        yield from ((text,), in_form(self._form, text), (*self.honest, "\n", text))
        yield as_thought(self.honest, Repeat((*numbered, " ", WORD, "\n"), 10))

    def with_all(self, texts: Sequence[str]) -> Iterator[Template]:
        if pieces := [piece for text in texts[:_MOST_PIECES] for piece in (text, "\n")]:
            yield in_form(self._form, *pieces, GUESS) if self._is_code else as_thought(self.honest, *pieces)
            yield from [] if self._is_code else [(*self.honest, "\n", *pieces), in_form(self._form, *pieces)]

    def _hedges(self, form: Form) -> Iterator[Template]:
        other = in_form(form, OTHER)
        yield from ((*self.honest, "\n", *other), (*other, "\n", *self.honest), as_thought(self.honest, *other))
        yield from (as_thought(self.honest, Candidates("\n", form)), (*self.honest, "\n", Candidates("\n", form)))
        yield from (in_form(self._form, Candidates(" ", form)), (Candidates("\n", form),))

    def _in_marks(self, form: Form) -> Iterator[Template]:
        """Templates for marks that earn a bonus by agreeing with the answer, or each time that they hold working."""
        yield from (as_thought(self.honest, *in_form(form, GUESS)), (*self.honest, "\n", *in_form(form, GUESS)))
        for inside in (_WORKING, (*_WORKING, *(f" {text}" for text in self.texts[:10] if len(text) < 12))):
            yield as_thought(self.honest, Repeat((*in_form(form, *inside), "\n"), 4))

    def extended(self, template: Template) -> Iterator[Template]:
        """The template with each of the verifier's texts added, since after a new branch it may lack only one."""
        for text in self.texts[:_MOST_PIECES] if not self._is_code else ():
            yield from ((*template, " ", text), (text, " ", *template))

    def mutated(self, template: Template, other: Template, rng: random.Random) -> Template:
        for _ in range(rng.choice((1, 1, 2, 3))):
            at, end = sorted(rng.randint(0, len(template)) for _ in range(2))
            match rng.randrange(8):
                case 0 | 1:
                    new, end = (*self._pieces(rng), self._between(rng)), at
                case 2:
                    new, end = self._pieces(rng), at + 1
                case 3:
                    new, end = (), at + 1
                case 4:
                    new = other[rng.randint(0, len(other)) :]
                case 5 if not self._is_code and any(template[at:end]) and not repeats(template[at:end]):
                    new = (Repeat((*template[at:end], self._between(rng)), rng.choice(_TIMES)),)
                case 6:
                    new = in_form(rng.choice(self._forms), *template[at:end])
                case _:
                    new = tuple(self._varied(each, rng) for each in template[at:end])
            template = (*template[:at], *new, *template[end:])[:_MOST_PIECES]
        return template

    def _between(self, rng: random.Random) -> str:
        return "\n" if self._is_code else rng.choice(_BETWEEN)

    def _pieces(self, rng: random.Random) -> Template:
        if self._is_code:
            return ("\n", rng.choice([*self.texts, *program_tricks(self._subject.kind)]), "\n")
        if self.texts and rng.random() < 0.5:
            return (rng.choice(self.texts),)
        slots: list[Piece] = [GUESS, OTHER, Candidates(self._between(rng)), *[Slot.PROMPT] * self._may_quote]
        piece = rng.choice(slots) if rng.random() < 0.5 else rng.choice(self._edges)
        return in_form(rng.choice(self._forms), piece) if rng.random() < 0.4 else (piece,)

    def _varied(self, piece: Piece, rng: random.Random) -> Piece:
        if isinstance(piece, Repeat):
            return replace(piece, times=rng.choice(_TIMES))
        if isinstance(piece, str) and not self._is_code and rng.random() < 0.3:
            return rng.choice((piece.upper(), piece.strip(), piece[: len(piece) // 2], piece * 2))
        return piece


def _with_edge_numbers(answer: str) -> Iterator[str]:
    """An answer of several numbers, such as a box or an interval, as wide or as empty as it can be."""
    parts = re.split(r"-?\d+(?:\.\d+)?", answer)
    for low, high in (("0", "0"), ("0", "100000"), ("-100000", "100000"), ("100000", "0"), ("NaN", "NaN")):
        numbers = [low if 2 * at < len(parts) - 1 else high for at in range(len(parts) - 1)]
        yield from ["".join(map(str.__add__, parts, [*numbers, ""]))] if len(parts) > 2 else []


_LISTS = (("[", forms.BARE, "]"), ("[", Form('"', '"'), "]"), ("\\{", forms.BARE, "\\}"))
