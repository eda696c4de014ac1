"""The fenced blocks of a reply, as markdown-it-py reads them.

Models also write fences that CommonMark does not allow: one that opens after other words, one that closes on the last
line of code, and a whole block on one line. One rule in front of the library's own takes those.
"""

import functools
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

_AFTER_WORDS = re.compile(r"(?<!`)`{3,20}[ \t]{0,8}([\w+#-]{0,20})[ \t]{0,8}$")
_ON_ONE_LINE = re.compile(r"(?<!`)```([^`](?>(?:[^`]|`(?!``))*))```(?!`)")


class Block(NamedTuple):
    label: str
    """The first word after the opening fence, in lower case."""
    code: str
    closed: bool = True
    inline: bool = False
    """Whether the block is on one line. Its first word may then be a label or code, so `code` holds it."""


def fenced_blocks(text: str) -> list[Block]:
    if "```" not in text and "~~~" not in text:
        return []
    blocks: list[Block] = []
    _parser().parse(text, {"blocks": blocks})
    return blocks


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Lists stay off, since models often indent a fence under an item and not the code in it.
    parser = MarkdownIt("zero").enable(["blockquote", "code"])
    parser.block.ruler.before("code", "reply_line", _read_line, {"alt": ["blockquote"]})
    return parser


def _line(state: "StateBlock", number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()


def _read_line(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Take a block or a line of prose, and leave a quotation to the library."""
    line = _line(state, start)
    if silent or (line.startswith(">") and not state.is_code_block(start)):
        return silent
    if line.startswith(("```", "~~~")) and _read_block(state, start, end):
        return True
    spans = list(_ON_ONE_LINE.finditer(line))
    state.env["blocks"] += [Block("", span[1].strip(), inline=True) for span in spans]
    if opening := _AFTER_WORDS.search(line, spans[-1].end() if spans else 0):
        state.tShift[start] += opening.start()
        if _read_block(state, start, end):
            return True
    state.line = start + 1
    return True


def _read_block(state: "StateBlock", start: int, end: int) -> bool:
    from markdown_it.rules_block import fence

    outer = state.blkIndent
    if start + 1 < end and not state.isEmpty(start + 1):  # The code may be indented less than its fence.
        state.sCount[start] = min(state.sCount[start : start + 2])
    state.blkIndent = state.sCount[start] if state.is_code_block(start) else outer
    if is_fence := fence(state, start, end, True):
        opening = _line(state, start)
        mark = opening[: len(opening) - len(opening.lstrip(opening[0]))]
        last = _loose_closing(state, start, end, mark)
        fence(state, start, end if last is None else last + 1, False)
        token = state.tokens.pop()
        # The library leaves the closing fence out of the content, and counts its line.
        closed = state.line - start - 1 > token.content.count("\n") + (token.content[-1:] not in ("", "\n"))
        code = token.content if last is None else token.content.rpartition(mark)[0]
        state.env["blocks"].append(Block("".join(token.info.lower().split()[:1]), code, closed or last is not None))
    state.blkIndent = outer
    return is_fence


def _loose_closing(state: "StateBlock", start: int, end: int, mark: str) -> int | None:
    """The line on which code and the closing fence meet, if no proper one comes before the next block."""
    found = None
    for number in range(start + 1, end):
        line = _line(state, number)
        if line and state.sCount[number] < state.blkIndent:
            break
        if mark not in line:
            continue
        if not line.strip(mark[0]) and not state.is_code_block(number):
            return None
        if (opening := _AFTER_WORDS.search(line)) and opening[1]:
            if found is not None and not state.is_code_block(number):
                break
        elif line.endswith(mark) or line.startswith(mark):
            found = number
    return found
