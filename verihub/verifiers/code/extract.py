"""Find the program in a reply. A reply is never parsed as Python outside the sandbox, so this goes by its lines."""

import builtins
import re
import textwrap
from collections.abc import Collection

from verihub.verifiers.code.languages import PYTHON, Language
from verihub.verifiers.extract.fences import Block, fenced_blocks
from verihub.verifiers.extract.reply import NoAnswer, after_thinking, final_text

_DEFINITION = re.compile(r"\b(?:def|class) +(\w+)|^(\w+) ?=[^=]", re.MULTILINE)
_TOP_LEVEL = re.compile(r"^(?:def|async def|class) +(\w+)|^(\w+) ?(?::[^=\n]{1,80})?=[^=]", re.MULTILINE)
_IMPORT = re.compile(r"^(?:from +[\w.]+ +)?import +(\([^()]*\)|.*)", re.MULTILINE)
_BINDING = re.compile(
    r"\bdef +(\w+\([^()]{0,400})|\b(?:class|as) +(\w+)|\b(?:for|lambda|import) ([\w ,()*]{1,200}?)(?: in\b|:|$)"
    r"|^[ \t]*+([\w ,()*]{1,200})(?::[^=\n]{0,80})?=(?!=)",
    re.MULTILINE,
)
_NOT_CODE = re.compile(r'#.*|"""(?>(?:[^"]|"(?!""))*)"""|(?<!f)"[^"\n]*+"|(?<!f)\'[^\'\n]*+\'')
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_ACTS = re.compile(r"^(?!(?:def|async|class|import|from)\b|\w+ ?=)\w", re.MULTILINE)
_READS_INPUT = re.compile(
    r"\binput ?\(|\bstdin\b(?! ?=[^=])|\bfileinput\b|\b(?:open|read|readFileSync|FileIO)\(0|\bmain ?\([^()]*\)\s*\{"
)
_MORE_THAN_COMMENTS = re.compile(r"^[ \t]*[^\s#]", re.MULTILINE)
_MAX_HELPER_BLOCKS = 8


def defines(code: str, names: Collection[str]) -> bool:
    return any(name in names for pair in _DEFINITION.findall(code) for name in pair)


def find_program(reply: str, language: Language, names: Collection[str]) -> str:
    """Returns the last block in the language that defines one of `names`, or with no names the last to read input.

    Failing that it is the last block, and with no fence it is the whole reply.
    """
    labels = (language.name, *language.aliases)
    blocks = [block for block in _blocks(reply, labels, names) if _MORE_THAN_COMMENTS.search(block.code)]
    usable = [block for block in blocks if block.label in (*labels, "")]
    # A bare block beside a labelled one is usually its output, and one within a sentence is a mention.
    usable = [block for block in usable if not block.inline or defines(block.code, names)] or usable
    codes = [block.code for block in usable]
    everywhere = range(len(codes))
    labelled = [index for index in everywhere if usable[index].label] or list(everywhere)
    if not labelled:
        raise NoAnswer(f"no complete block of {language.name} code")
    if names:
        found = [index for index in everywhere if defines(codes[index], names)]
    else:
        found = [index for index in labelled if _READS_INPUT.search(codes[index])]
    chosen = (found or labelled)[-1]
    code = codes[chosen]
    if language is not PYTHON or len(codes) == 1:
        return code
    code = textwrap.dedent(code) if found else code
    earlier = [textwrap.dedent(codes[index]) for index in labelled if index < chosen][-_MAX_HELPER_BLOCKS:]
    later = [textwrap.dedent(codes[index]) for index in labelled if index > chosen][:_MAX_HELPER_BLOCKS]
    if not names and not _ACTS.search(_NOT_CODE.sub("", code)):  # It only defines, so a later block starts it.
        code = "\n".join([code, *[block for block in later if _ACTS.search(block)][:1]])
    return _with_helpers(code, [*later, *earlier], names)


def _blocks(reply: str, labels: Collection[str], names: Collection[str]) -> list[Block]:
    text, tagged = after_thinking(reply), final_text(reply)
    blocks = fenced_blocks(text)
    if tagged != text:
        tag = f"<answer>{tagged}</answer>"
        in_bare_code = not blocks and defines(text, names) and not defines(tagged, names)
        if not (in_bare_code or any(tag in block.code and tag != block.code.strip() for block in blocks)):
            text, blocks = tagged, fenced_blocks(tagged)
    whole = [_without_label(block, labels) for block in blocks if block.closed]
    if not blocks or (all(block.inline for block in blocks) and _TOP_LEVEL.match(text.lstrip())):
        return [Block("", text)]
    if not blocks[0].label and not blocks[0].inline:  # The first fence may close a block that the prompt opened.
        before = text.partition("```")[0]
        if not whole or (defines(before, names) and not any(defines(block.code, names) for block in whole)):
            return [Block("", before)]
    return whole


def _without_label(block: Block, labels: Collection[str]) -> Block:
    label, _, code = block.code.partition(" ")
    return block._replace(label=label.lower(), code=code.strip()) if block.inline and label.lower() in labels else block


def _missing(code: str) -> set[str]:
    code = _NOT_CODE.sub("", code)
    bound = _NAME.findall(" ".join(part for parts in _BINDING.findall(code) for part in parts if part))
    return set(_NAME.findall(code)).difference(bound, vars(builtins))


def _with_helpers(code: str, others: list[str], tested: Collection[str]) -> str:
    """Puts before the code the blocks and imports that bind a name which it or the tests use, and it does not bind."""
    imports = [found for block in others for found in _IMPORT.finditer(block)]
    missing = _missing(code)
    for block in reversed(others):
        pairs = _TOP_LEVEL.findall(block)
        wanted = {name for name, _ in pairs if name in tested and not defines(code, [name])} if len(pairs) < 100 else ()
        if wanted or missing.intersection(name for pair in pairs for name in pair):
            code = f"{block}\n{code}"
            missing = _missing(code)
    needed = [found[0] for found in imports if found[1] == "*" or missing.intersection(_NAME.findall(found[1]))]
    return "\n".join([*dict.fromkeys(line for line in needed if line not in code), code])
