"""Find the program in a reply."""

import re
import textwrap

from verihub.verifiers.reply import NoAnswer, final_text

_FENCE = re.compile(r"^[ \t]*```[ \t]*([\w+#-]*)[ \t]*\r?$", re.MULTILINE)
_PYTHON = ("python", "python3", "py", "")


def find_program(reply: str, function: str | None) -> str:
    """The last Python block that defines `function`, or else the last one. With no fence, the whole reply."""
    text = final_text(reply)
    _, *parts = _FENCE.split(text)
    # Each fence gives its language and the text after it, and every second fence closes a block.
    blocks = [
        textwrap.dedent(parts[index + 1]) for index in range(0, len(parts) - 2, 4) if parts[index].lower() in _PYTHON
    ]
    if not parts:
        blocks = [textwrap.dedent(text)]
    if function:
        defines = re.compile(rf"\bdef\s+{re.escape(function)}\b|\b{re.escape(function)}\s*=[^=]")
        blocks = [block for block in blocks if defines.search(block)]
    if not blocks or not blocks[-1].strip():
        raise NoAnswer(f"no complete code block defines {function}" if function else "no complete code block")
    return blocks[-1]
