"""Find the program in a reply."""

import re
from collections.abc import Collection

from verihub.verifiers.code.languages import Language
from verihub.verifiers.reply import NoAnswer, final_text

# A fence may open after other words, and close straight after the code.
_FENCE = re.compile(r"```[ \t]{0,8}([\w+#-]{0,20})[ \t]{0,8}\r?$|^[ \t]{0,16}```(?= )", re.MULTILINE)
_DEFINITION = re.compile(r"\b(?:def|class) +(\w+)|^(\w+) ?=[^=]", re.MULTILINE)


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
    labels = (language.name, *language.aliases)
    labelled, bare = ([code for label, code in blocks if label in wanted] for wanted in (labels, ("",)))
    defining = [code for label, code in blocks if label in (*labels, "") and defines(code, names)]
    found = defining or labelled or bare  # A bare block after a labelled one is usually its output.
    if not found or not found[-1].strip():
        raise NoAnswer(f"no complete block of {language.name} code")
    return found[-1]
