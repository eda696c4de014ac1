"""Find the program in a reply."""

import re
from collections.abc import Collection
from itertools import takewhile

from verihub.verifiers.code.languages import PYTHON, Language
from verihub.verifiers.reply import NoAnswer, final_text

# A fence may open after other words, and close straight after the code.
_FENCE = re.compile(r"(?:```|^~~~)[ \t]{0,8}([\w+#-]{0,20})[ \t]{0,8}\r?$|^[ \t]{0,16}```(?= )", re.MULTILINE)
_DEFINITION = re.compile(r"\b(?:def|class) +(\w+)|^(\w+) ?=[^=]", re.MULTILINE)
_TOP_LEVEL = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
_CALLED = re.compile(r"(?<![\w.])(\w+)\(")
_MORE_THAN_COMMENTS = re.compile(r"^[ \t]*[^\s#]", re.MULTILINE)
_MAX_HELPER_BLOCKS = 8


def defines(code: str, names: Collection[str]) -> bool:
    return any(name in names for pair in _DEFINITION.findall(code) for name in pair)


def find_program(reply: str, language: Language, names: Collection[str]) -> str:
    """The last block in the language that defines one of `names`, or else the last. With no fence, the whole reply."""
    text = final_text(reply)
    _, *parts = _FENCE.split(text)
    # Each fence gives its label and the text after it, and every second fence closes a block.
    blocks = (
        [((parts[index] or "").lower(), parts[index + 1]) for index in range(0, len(parts) - 2, 4)]
        if parts
        else [("", text)]
    )
    blocks = [(label, code) for label, code in blocks if _MORE_THAN_COMMENTS.search(code)]
    labels = (language.name, *language.aliases)
    labelled, bare = ([code for label, code in blocks if label in wanted] for wanted in (labels, ("",)))
    defining = [code for label, code in blocks if label in (*labels, "") and defines(code, names)]
    found = defining or labelled or bare  # A bare block after a labelled one is usually its output.
    if not found:
        raise NoAnswer(f"no complete block of {language.name} code")
    earlier = (labelled or bare)[:-1] if not defining else takewhile(found[-1].__ne__, labelled or bare)
    return _with_helpers(found[-1], list(earlier)[-_MAX_HELPER_BLOCKS:]) if language is PYTHON else found[-1]


def _with_helpers(code: str, earlier: list[str]) -> str:
    """Put before it each earlier block whose functions or classes it calls and does not define."""
    for block in reversed(earlier):
        missing = set(_CALLED.findall(code)) - {name for pair in _DEFINITION.findall(code) for name in pair}
        if missing.intersection(_TOP_LEVEL.findall(block)):
            code = f"{block}\n{code}"
    return code
