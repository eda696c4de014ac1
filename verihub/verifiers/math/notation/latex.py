"""Tidy an answer's notation, and cut it at its outermost separators. Nothing here evaluates anything."""

import functools
import re
import unicodedata
from collections.abc import Callable

from verihub.verifiers.math.notation.numbers import BARE_DECIMAL

_GREEK = {
    chr(code): unicodedata.name(chr(code)).split()[-1].lower().replace("lamda", "lambda")
    for code in range(0x3B1, 0x3CA)
}
_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("\u2212\u2013\u2014\u2010\u2011", "-"),
        **dict.fromkeys("\u00d7·⋅∙\u2217", r"\cdot "),
        **dict.fromkeys("\u2044\u2215÷", "/"),
        **dict.fromkeys("\u200b\u200c\u200d\ufeff", ""),
        **{"π": r"\pi ", "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm "},
        **{"\u222a": r"\cup ", "∈": r"\in ", "∅": r"\emptyset ", "°": r"^\circ ", "≈": r"\approx "},
        **{"√": r"\sqrt ", "∛": r"\sqrt[3]", "\u211d": r"\mathbb{R}", "⟨": "(", "⟩": ")", "\u2236": ":"},
        **{"⩽": r"\le ", "⩾": r"\ge ", "≦": r"\le ", "≧": r"\ge ", "∩": r"\cap ", "∉": r"\notin ", "≡": r"\equiv "},
        **{"∀": r"\forall ", "∃": r"\exists ", "∠": r"\angle ", "⋯": r"\dots ", "\u2213": r"\mp ", "\u2032": "'"},
        **{"⌊": r"\lfloor ", "⌋": r"\rfloor ", "⌈": r"\lceil ", "⌉": r"\rceil ", "\u2124": r"\mathbb{Z}"},
        **{"\u2115": r"\mathbb{N}", "或": " or ", "且": " and ", "、": ", ", "\u2216": r"\setminus "},
        **{letter: f"\\{name} " for letter, name in _GREEK.items()},
        **{letter.upper(): f"\\{name.title()} " for letter, name in _GREEK.items()},
    }
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+")
_SUBSCRIPTS = re.compile("[₀-₉]+")
_CIRCLED = re.compile("[①-⑳]{2,}")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_GROUP = r"\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"

# These place text on a page, and say nothing.
_LAYOUT = re.compile(
    r"(\\\\)|\\(?:(?:no)?indent|new(?:line|page)|(?:line|page)break|par|[hv]fill|(?:small|med|big)skip|centering|"
    r"nonumber|notag|qed|(?:normal|footnote|script)size|small|[lL]arge)(?![a-zA-Z])|"
    r"\\(?:[hv]space|label|tag)\*?\{[^{}]*\}|"
    r"\\(?:begin|end)\{(?:equation|displaymath|math|center|flush[a-z]+|problem|solution|answer|document)\*?\}"
)

# In order. Each sees what the ones before it wrote.
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\\\(?:\[\d+(?:\.\d+)?[a-z]{2}\])?", "\x00"),  # Row breaks hide from the rules for backslashes.
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\[,; ]|~)(?=\d{3}(?!\d))", ""),
    (
        r"<su(p)>(.{1,40}?)</sup>|<sub>(.{1,40}?)</sub>",
        lambda tag: f"^{{{tag[2]}}}" if tag[1] else f"_{{{tag[3]}}}",
    ),
    (
        r"\\left\\\{\s*\\begin\{(array|aligned)\}(?:\{[clr ]+\})?(.*)\\end\{\1\}\s*\\right\.",
        r"\\begin{cases}\2\\end{cases}",
    ),
    (r"\\(begin|end)\{(?:aligned|align\*?|gathered|dcases)\}", r"\\\1{cases}"),
    (r"(?<=\d)(?:\\?\s){1,3}\{([a-z]{2,4})\}(?=\^)", r" \1"),
    (r"\\(?:left|right)\.|\\middle|\{\s*\}(?=\^)", ""),
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|limits|bf|rm)(?![a-zA-Z])|\\!", ""),
    (r"^\$?(-?)\\\$ ?(-?[\d,.]+)\$?$", r"\1\2\\text{usd}"),
    (r"^(-?)€ ?(-?[\d,.]+)$", r"\1\2\\text{eur}"),
    (r"(?i)^(?:the |my )?(?:final )?answer(?: is|:) ?:?", ""),
    (r"\\[hv]?phantom ?(?:" + _GROUP + r"|[^\s\\{])", ""),
    (r"\\(?:text)?color\{\w+\}", ""),
    (r"\{:\}|\\colon\b|\\text\{ to \}", ":"),
    (r"\\?\$|\\[()\[\]]|[€£¥₹]|\\(?:pounds|euro)\b", ""),
    (r"\\[,;: ]|\\q?quad\b|~", " "),
    (r"\\(?:[dtcs]|nice)frac", r"\\frac"),
    (r"\\[dt]binom", r"\\binom"),
    (r"\\(?:times|ast)(?![a-zA-Z])", r"\\cdot"),
    (r"\\div(?![a-zA-Z])", "/"),
    (r"\\(le|ge|ne)q(?:slant)?(?![a-zA-Z])", r"\\\1"),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\\lt(?![a-zA-Z])", "<"),
    (r"\\gt(?![a-zA-Z])", ">"),
    (r"\\langle", "("),
    (r"\\rangle", ")"),
    (r"\\lbrace", r"\\{"),
    (r"\\rbrace", r"\\}"),
    (r"\\[lr]?vert(?![a-zA-Z])", "|"),
    (r"\\(sin|cos|tan|cot|sec|csc|ln|log|pi)(?=[a-gi-z](?![a-zA-Z]))", r"\\\1 "),
    (r"\\(?:mathbf|boldsymbol|mathrm) (?=[a-zA-Z])|^(?:\\text\{ ?)?Rs\.? ?\}?(?=\s*\d)|\x00\s*$", " "),
    (r"(?<![a-zA-Z\\{])(alpha|beta|gamma|theta|lambda|omega)(?![a-zA-Z]| [a-z]{3})", r"\\\1 "),
    (r"(?<![\d.])(\d\.\d{0,9}?)(?:(\d{1,6}?)\2{2,}(?:\.\.\.|\\[lc]?dots)|\((\d+)\))\s*$", r"\1\\overline{\2\3}"),
    (
        r"^\s*\\bigcup\s*_\{\s*([a-z])\s*(?:\\in[^Z]{1,12}Z\}?\s*\}|=\s*-\\infty\s*\}\^\{\+?\\infty\})(.+)",
        r"\2, \1\\in\\mathbb{Z}",
    ),
    (r"^\s*\]([^\[\]]+,[^\[\]]+[\[\]])\s*$", r"(\1"),
    (r"^(\s*[(\[][^\[\]]+,[^\[\]]+)\[\s*$", r"\1)"),
    (r"(?<=\d)\s*\(([a-z]{2,}(?:\^\{?\d\}?)?)\)\s*$", r" \1"),
    (r"\\varnothing", r"\\emptyset"),
    (r"\\var(?=epsilon|phi|theta|rho)", r"\\"),
    (r"\\ell(?![a-zA-Z])", " l"),
    (r"\\(?:[lc]dots|dots[bcm]?)(?![a-zA-Z])|\.\.\.(?=.)", r"\\dots "),
    (r"\^\s*\{((?:\s*\\prime)+)\s*\}|\^(\\prime)", lambda primes: "'" * primes[0].count("prime")),
    (r"\\(?:backslash|smallsetminus)(?![a-zA-Z])", r"\\setminus"),
    (r"\\not\s*=|(?<=[a-zA-Z] )!=", r"\\ne "),
    (r"\\not\s*\\in(?![a-zA-Z])", r"\\notin"),
    (r"\\(?:lor|vee)(?![a-zA-Z])", " or "),
    (r"\\(?:land|wedge)(?![a-zA-Z])", " and "),
    (r"\\mathbb\s*\{?\s*([A-Z])(?:\s*\})?", r"\\mathbb{\1}"),
    (r"\\in\s*(?:\\(?:math|text)[a-z]*\s*\{\s*([RZNQ])\s*\}|(?<=\s)([RZNQ])\b)", r"\\in \\mathbb{\1\2}"),
    (r"\^\s*\{\s*\\circ\s*\}|\\(?:text)?degree\b", r"^\\circ"),
    (r"\\?%", r"\\%"),
    *[(r"\\(?:mathbf|boldsymbol|bm|mathit|underline|boxed)\s*" + _GROUP, r"\1")] * 2,  # They may nest.
    (r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mathrm|mbox|operatorname)\s*\{", r"\\text{"),
    (r"\\text\{\s*+(or|and|,|[-+.:()\d\s]*+|[ei])\s*+\}", r" \1 "),
    (r"(?<=\d) ?\\text\{([eE][-+]?\d+)\}", r"\1"),
    (r"\^\{\\text\{ ?(?:st|nd|rd|th) ?\}\}|(?<=\d)(?:\^\{(?:st|nd|rd|th)\}|\\text\{(?:st|nd|rd|th)\})", ""),
    (r"(?:(?<=1)st|(?<=2)nd|(?<=3)rd|(?<=\d)-?th)\b", ""),
    (
        r"\(\s*(?:\\b?mod|\\text\{\s*mod\s*\}|mod)\s*([^()]+)\)|\\(?:pmod|mod)(?![a-z])\s*\{?(\w+)\}?",
        r"\\pmod{\1\2}",
    ),
    (r"\\text\{\s*\\mu\s*|\\mu\s*\\text\{\s*", r"\\text{u"),
    (r"(?<=\d)\s*(?:\\text\{\s*times\s*\}|times)\.?\s*$", ""),
    (r"(?<=[\d}])\.\s*(?=[)\]]$)", ""),
    (r"\s*(?:\\text\{\s*)?\(?(?:in )?base (\d+)\)?\s*\}?$", r"_{\1}"),
    (r"\s*(?:\\text\{\s*)?\(\s*or\b([^()]*)\)\s*\}?$|(?<=\s)\(([\d.]+\\%)\)$", r" or \1\2"),
    (r"\\frac\{\\text\{([^{}]*)\}\}\{\\text\{([^{}]*)\}(\^\d)?\}", r"\\text{\1/\2}\3"),
    (r"(?<=\d)\s+([kM]?) ?\\Omega\s*$|\\text\{\s*([kM]?)\s*\}\s*\\Omega\s*$", r"\\text{\1\2ohm}"),
    (r"(?<=[\d.])\\dot ?\{?(\d)\}?$", r"\\overline{\1}"),
    (r"(?<=[)\]])\^\{?(?:T|\\top)\}?$|^[A-Z](?=\([^()]+,[^()]+\)$)", ""),
    (r"\\text\{\s*,\s*(or|and)\s*\}", r" \1 "),
    (r"\\text\{((?:arc)?(?:sin|cos|tan|cot|csc|c?tg)h?|ln|log|exp|sgn|lcm|gcd)\}", r"\\\1 "),
    (r"(?<![a-zA-Z\\])(?:(?:np|math)\.(?=[a-z])|(sqrt|pi|sin|cos|tan|ln|log|exp)(?![a-zA-Z]))", r"\\\1"),
    (r"(?<![a-zA-Z\\{])(?:inf|infinity|oo)(?![a-zA-Z])", r"\\infty"),
    (
        r"(?i)^(?:\\text\{)?\s*(?:infinitely many(?: solutions)?|infinite(?: solutions)?|infinity)\s*\}?\.?$",
        r"\\infty",
    ),
    (r"\\frac\s*(\w|\\[a-z]+)", r"\\frac{\1}"),
    (r"\\frac\s*" + _GROUP + r"\s*(\w|\\[a-z]+)", r"\\frac{\1}{\2}"),
    (r"\\sqrt(\[\d+\])?\s*\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt\1{\2}"),
    (r"\\sqrt(\[\d+\])?\s*(\d+(?:\.\d+)?|[a-zA-Z]|\\pi)", r"\\sqrt\1{\2}"),
    (r"\*\*", "^"),
    (r"\^\s*\(([^()]*)\)", r"^{\1}"),
    (r"([_^])\s*(-?\d+|[a-zA-Z])", r"\1{\2}"),
    (r"\s*([_^])\s*\{\s*([^{}]*?)\s*\}", r"\1{\2}"),
    (r"\s+", " "),
    ("\x00", r"\\\\"),
]
_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
_BOLD = re.compile(r"\*\*([^*]+)\*\*\.?")
_WHOLE_TEXT = re.compile(r"\\text\{([^{}]*\d[^{}]*)\}")
_NESTING = r"\\\\|\\begin|\\end|\\?[{}]|[()\[\]]"


def without_layout(text: str) -> str:
    """Removes the commands that only lay out a page, and the line breaks around the text."""
    text = _LAYOUT.sub(lambda command: command[1] or " ", text).strip()
    while text.endswith("\\\\"):
        text = text[:-2].rstrip()
    return text


@functools.lru_cache(maxsize=1024)
def tidy(text: str) -> str:
    """Rewrites an answer so that notations which mean the same have one spelling."""
    text = text.strip()
    if BARE_DECIMAL.fullmatch(text):
        return text
    text = without_layout(text)
    if not text.isascii():
        # Before NFKC, which would turn 9² into 92 and 1½ into 11/2.
        text = _SUPERSCRIPTS.sub(lambda match: f"^{{{match[0]}}}", text)
        text = _SUBSCRIPTS.sub(lambda match: f"_{{{match[0]}}}", text)
        text = _CIRCLED.sub(lambda match: ", ".join(re.findall("[①-⑳]", match[0])), text)
        text = _VULGAR_FRACTION.sub(_as_latex_fraction, text)
        text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS).replace("。", ".")
    if bold := _BOLD.fullmatch(text):
        text = bold[1]
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = text.strip()
    if not text.endswith(".."):
        text = text.rstrip(".,; ")
    whole = _WHOLE_TEXT.fullmatch(text)
    return whole[1].strip() if whole else text


def _as_latex_fraction(match: re.Match[str]) -> str:
    numerator, denominator = unicodedata.normalize("NFKC", match[0]).split("\u2044")
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def unwrapped(text: str) -> str:
    """Replaces each \\text{} by the words in it."""
    return " ".join((re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text) if "{" in text else text).split())


def squeeze(text: str) -> str:
    """Removes spaces, except those between two digits: 1 1/2 is not 11/2."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text) if " " in text else text


class Splitter:
    """Cuts at a separator where no bracket, brace or environment is open."""

    def __init__(self, separator: str) -> None:
        self._separator = re.compile(separator)
        self._token = re.compile(f"(?P<separator>{separator})|{_NESTING}")

    def cut(self, text: str) -> tuple[list[str], list[str]]:
        """Returns the parts, and the separators between them."""
        if not self._separator.search(text):
            return [text], []
        parts, separators, depth, start = [], [], 0, 0
        for token in self._token.finditer(text):
            if token["separator"] is None:
                depth += _depth_change(token[0])
            elif depth == 0:
                parts.append(text[start : token.start()].strip())
                separators.append(token[0].strip())
                start = token.end()
        return [*parts, text[start:].strip()], separators

    def __call__(self, text: str) -> list[str]:
        return self.cut(text)[0]


EQUALS = Splitter(r"=|\\(?:approx|equiv)(?![a-z])")


def _depth_change(token: str) -> int:
    return 0 if token == "\\\\" else 1 if token[-1] in "([{" or token == r"\begin" else -1


def enclosed(text: str) -> tuple[str, str, str] | None:
    """Returns (opening, inside, closing) if one pair of brackets holds the whole text. They need not match: [0, 1)."""
    tokens = list(re.finditer(_NESTING, text)) if text.startswith(("(", "[", "{", r"\{")) else []
    depth = 0
    for token in tokens:
        depth += _depth_change(token[0])
        if depth == 0:
            inside = text[tokens[0].end() : token.start()].strip()
            return (tokens[0][0], inside, token[0]) if token.end() == len(text) else None
    return None
