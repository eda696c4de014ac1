"""What follows an answer to say where it holds: "for all real x", "k ∈ Z", "(x ≠ 0)"."""

import re
from typing import NamedTuple

from verihub.verifiers.math.notation.latex import unwrapped
from verihub.verifiers.math.notation.variables import VARIABLE, variables_in

_WORD = (
    r"(?:for|all|any|every|each|some|where|with|is|are|being|an?|the|arbitrary|fixed|constants?|numbers?|values?|of|"
    r"integration|in|reals?|integers?|positive|non-?negative|natural|non-?zero|complex|rational)\b"
)
_SET = r"\\mathbb\{[A-Z]\}(?:[_^](?:\{[^{}]*\}|[+*]))?"
_LETTER = rf"{VARIABLE}(?![\w(^]| ?[=<>]| ?\\[lgn]e)"
_OPENING = r"(?:(?:for|where|with)\b|\\forall)"
# In "2k, k ∈ Z" the first k is a part of the value, so a list of letters can start only after a mark.
_DECLARED = rf"(?:(?:(?<=[,;(])|(?<=[,;] ))(?:{VARIABLE}, ?)+)?{VARIABLE}"
_DECLARATION = re.compile(
    rf"[,;]? ?(\()?(?<![a-zA-Z\\])(?:{_OPENING}|(?={_DECLARED} ?(?:\\in ?\\mathbb|(?:is |an? )?(?!{_OPENING}){_WORD})))"
    rf"(?>(?: ?(?:{_WORD}|(?:\\in ?)?{_SET}|(?:,|and\b)? ?{_LETTER}))+)(?(1)\))(?= ?(?:$|[,;]|\\\}}|or\b|and\b))"
)
_PLAIN_TEXT = re.compile(rf"\\text\{{((?>(?:{_WORD}|(?:and|or|[a-zA-Z])\b|[ ,()])+))\}}")
_BOUND = rf"(?:-?[\w.]+ ?(?:<|\\le) ?)?(?P<name>{VARIABLE}) ?(?:[<>]|\\[lgn]e(?![a-z])) ?[^,()=]+"
_CONDITION = re.compile(rf"(?:,? ?{_OPENING}(?>(?: ?{_WORD})*)|, | ?(?P<open>\()) ?(?P<bound>{_BOUND})(?(open)\))$")
_INEQUALITY = re.compile(r"[<>]|\\[lgn]e(?![a-z])")
_MODULUS = re.compile(r" ?\\pmod\{([^{}]+)\}$")
_IS_WORTH_A_LOOK = re.compile(r"for|where|with|mathbb|[<>]|\\[lgn]e|pmod|constant|integer|real")
_DOMAINS = {
    "N": r"(?:positive|non-?negative) integer|natural|\{N\}|\{Z\}[_^]",
    "Z": r"integer|\{Z\}",
    "R+": r"positive|\{R\}[_^]\{?[+>]",
    "R*": r"non-?(?:zero|negative)|\{R\}[_^]",
    "Q": r"\brational|\{Q\}",
    "C": r"complex|\{C\}",
    "R": r"\breal|\{R\}",
}


class Remarked(NamedTuple):
    value: str
    domains: frozenset[str] = frozenset()
    """The sets of numbers that its free letters are said to range over."""
    declared: frozenset[str] = frozenset()
    condition: str = ""
    modulus: str = ""


def domains_in(text: str) -> set[str]:
    return {name for name, pattern in _DOMAINS.items() if re.search(pattern, text)}


def without_remarks(text: str) -> Remarked:
    if not _IS_WORTH_A_LOOK.search(text):
        return Remarked(text)
    if modulus := _MODULUS.search(text):
        return Remarked(text[: modulus.start()], modulus=modulus[1].strip())
    value, condition = " ".join(_PLAIN_TEXT.sub(r" \1 ", text).split()), ""
    declarations = [match[0] for match in _DECLARATION.finditer(value)]
    value = _DECLARATION.sub("", value).strip(" ,")
    declared = frozenset(
        name for each in declarations for name in variables_in(re.sub(rf"{_SET}|\ba (?=[a-z]{{3}})", "", each))
    )
    holds_somewhere = any("some" in each for each in declarations) and any(f"({name})" in value for name in declared)
    if declarations and (holds_somewhere or not _are_free(declared, value)):
        value, declarations, declared = text, [], frozenset()
    if (bound := _CONDITION.search(value)) and _are_free({bound["name"]}, head := value[: bound.start()].strip(" ,")):
        is_listed = bound[0].startswith(", ") and not re.match(rf", {_OPENING}", bound[0])
        if not (is_listed and _INEQUALITY.search(head)):
            value, condition = head, bound["bound"].strip()
    if not (declarations or condition):
        return Remarked(text)
    domains = (
        next((name for name in _DOMAINS if name in found), "")
        for found in map(domains_in, map(unwrapped, declarations))
    )
    return Remarked(value, frozenset(filter(None, domains)), declared, condition)


def _are_free(names: frozenset[str] | set[str], value: str) -> bool:
    """Whether the letters are free in the value. In "x > 0, x ∈ Z" x is not, so the remark is a part of the answer."""
    clauses = [clause.strip() for clause in re.split(r"[,|:]|\\mid|\\\{|\\\}|\bor\b|\band\b", value)]
    solved_for = {re.split(r"=|\\in(?![a-z])", clause)[0].strip() for clause in clauses}
    solved_for |= {side.strip() for clause in clauses for side in _INEQUALITY.split(clause)}
    return bool(names) and names <= set(variables_in(value)) and not names & solved_for
