"""Cut a tidy expression into tokens, and tell its functions from its variables."""

import re
from collections.abc import Sequence

TRIGONOMETRIC = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth", "sech", "csch")
FUNCTIONS = {
    **{name: name for name in (*TRIGONOMETRIC, "exp", "ln", "log", "lg", "abs", "floor", "ceil")},
    **{name: name for name in ("max", "min", "gcd", "lcm")},
    **{f"{prefix}{name}": f"a{name}" for name in TRIGONOMETRIC for prefix in ("arc", "ar", "a")},
    **{"tg": "tan", "ctg": "cot", "arctg": "atan", "arcctg": "acot", "cosec": "csc", "sgn": "sign", "sign": "sign"},
    **{"Re": "re", "Im": "im", "factorial": "factorial"},
}
"""The function that each spelling stands for."""

_SPELLED = "|".join(sorted(FUNCTIONS, key=len, reverse=True))
# Without a backslash, "a sin x" may be written asin x, and Re may be a product.
_BARE = "|".join(name for name in _SPELLED.split("|") if len(name) > 2 and not re.match("a(?![rb])", name))
_OF = r"(?:\\?[a-zA-Z]+)(?:_\{[^{}]*\})?"
_D = r"(?:d|\\partial|\\text\{ ?d\})"
_TOKEN = re.compile(
    rf"""(?P<derivative>\\frac\{{\ ?{_D}(?:\^\{{\d\}})?\ ?(?:{_OF})?\ ?\}}\ ?\{{\ ?{_D}\ ?{_OF}(?:\^\{{\d\}})?\ ?\}})
      | \\text\{{\ ?(?P<named>{_SPELLED})\ ?\}} | (?<![a-zA-Z])(?P<bare>{_BARE})(?![a-zA-Z])
      | \\text\{{\ ?(?P<letter>[a-zA-Z])\ ?\}}
      | \\text\{{[^{{}}]*\}} | \\(?:begin|end)\{{\w+\}} | \\[a-zA-Z]+ | \\.
      | \d*\.\d*\\(?:overline|bar)\{{\d+\}} | \d+\.\d+[eE]-?\d{{1,3}} | \d+(?:\.(?!\.)\d*)? | \.\d+ | !! | \S""",
    re.VERBOSE,
)
_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|pi|rho|sigma|tau|upsilon|phi|chi|psi|"
    "omega"
)
LETTER = re.compile(rf"[^\W\d_]|\\(?i:{_GREEK})|\\(?:hbar|aleph|infty|dots)|\\text\{{.*|\\d\{{.*")
_USUAL_FUNCTIONS = {"f", "F", "g", r"\phi", r"\Phi", r"\Gamma", r"\zeta"}


def tokens_of(text: str) -> list[str]:
    tokens = []
    for match in _TOKEN.finditer(text):
        if match["derivative"]:  # It is one unknown, and not a quotient in which d cancels.
            tokens.append(r"\d{" + re.sub(r"\\frac|\\text|[ {}]", "", match[0]) + "}")
        elif name := match["named"] or match["bare"]:
            tokens.append(f"\\{name}")
        else:
            tokens.append(match["letter"] or match[0])
    return tokens


def closing(tokens: Sequence[str], start: int) -> int:
    """Where the bracket at `start` closes, or the end if it never does."""
    depth = 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] in ("(", "[", "{")) - (tokens[at] in (")", "]", "}"))
        if depth == 0:
            return at
    return len(tokens)


def functions_in(*expressions: Sequence[str]) -> frozenset[str]:
    """The letters that are applied to what follows them: f in f(x + y) and u in u(t), but not n in n(n + 1)."""
    applied, anywhere_bare, likely = set(), set(), set()
    for tokens in expressions:
        bare, on_one_thing = set(), set()
        for at, token in enumerate(tokens):
            if not LETTER.fullmatch(token) or token in (r"\pi", r"\dots", "e", "i"):
                continue
            after = closing(tokens, at + 2) + 1 if tokens[at + 1 : at + 3] == ["_", "{"] else at + 1
            if tokens[after : after + 1] != ["("]:
                bare.add(token)
                continue
            inside = tokens[after + 1 : closing(tokens, after)]
            if len(inside) == 1 or "," in inside:
                on_one_thing.add(token)
            elif token in _USUAL_FUNCTIONS:
                likely.add(token)
        applied |= on_one_thing - bare
        anywhere_bare |= bare
    return frozenset(applied | (likely - anywhere_bare))
