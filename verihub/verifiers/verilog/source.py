"""Verilog as text: the design in a reply, and the rewriting that keeps it away from its testbench."""

import re
from collections.abc import Collection, Iterator

from verihub.verifiers.extract.fences import fenced_blocks
from verihub.verifiers.extract.reply import NoAnswer, after_thinking, final_text

SUFFIX = "__design"
"""This suffix is added to each name in a design that its testbench has too."""
STOPPED = "the design ended the simulation"

_NAME = r"[A-Za-z_][\w$]*"
_COMMENT, _STRING = r"//[^\n]*|/\*(?:.*?\*/|.*)", r'"(?>(?:[^"\\\n]|\\.)*)"'
_NOT_CODE = re.compile(f"{_COMMENT}|{_STRING}?", re.DOTALL)
_MODULE = re.compile(rf"(?<![\w$])module\s++(?:automatic\s++)?({_NAME})(?=\s*+(?:[#(;`]|import\b))", re.ASCII)
_TOKEN = re.compile(
    rf"(?P<gap>[ \t\r\n\f]+|{_COMMENT}"
    r"|`timescale\s*\d+\s*\w+\s*/\s*\d+\s*\w+|`(?:default_nettype|unconnected_drive)\s+\w+|`(?:line|pragma)\b.*?$|`\w+)"
    rf"|(?P<string>{_STRING})|(?P<name>{_NAME}|\\[!-~]+)|(?P<system>\$[\w$]+)"
    r"|(?P<number>'[sS]?(?:[bB]\s*[01xzXZ?_]+|[oO]\s*[0-7xzXZ?_]+|[dD]\s*[\dxzXZ?_]+|[hH]\s*[\da-fA-FxzXZ?_]+)"
    r"|'[01xzXZ]|\d[\d_]*(?:\.\d[\d_]*)?(?:[eE][-+]?\d+|[munpf]?s\b)?)"
    r"|(?P<mark>[-+*/%<>=!&|^~?:;,.#@$'(){}\[\]])|(?P<stray>.)",
    re.ASCII | re.DOTALL | re.MULTILINE,
)
_OCTAL = {"\\\\": r"\134", '\\"': r"\042", "`": r"\140", "\\`": r"\140"}
_MAX_BLOCKS, _MAX_EXPANDED = 64, 2_000_000
_LABELS = ("verilog", "systemverilog", "sv", "v", "")
# The standard's system functions whose value depends on their arguments or the time alone, and that change nothing.
_PURE = re.compile(
    r"\$(?:(?:un)?signed|bits|clog2|count(?:ones|bits)|onehot0?|isunknown|size|left|right|low|high|increment"
    r"|(?:unpacked_)?dimensions|rtoi|itor|realtobits|bitstoreal|(?:s|real)?time|ln|log10|exp|sqrt|pow|floor|ceil"
    r"|a?(?:sin|cos|tan)h?|atan2|hypot|abs|min|max)"
)
_PRINTS = re.compile(r"\$(?:f?(?:display|write|strobe|monitor)\w*|dump\w+|info|warning|error|\w*timeformat)")
_STOPS = ("$finish", "$stop", "$fatal", "$exit")
# A simulation ends by itself when its last program does.
_AS_MODULES = {"program": "module", "endprogram": "endmodule"}


def code_of(text: str) -> str:
    """Returns the text without its comments and strings."""
    return _NOT_CODE.sub(" ", text)


def modules_in(text: str) -> list[str]:
    return _MODULE.findall(code_of(text))


def names_in(text: str) -> list[str]:
    return re.findall(_NAME, code_of(text), re.ASCII)


def find_design(reply: str, top: str) -> str:
    """The last block that defines `top`, after the other blocks that define what it uses."""
    text = final_text(reply)
    codes = _codes(text) if top in text else _codes(after_thinking(reply))
    defined = [(code, _definitions(code)) for code in codes[-_MAX_BLOCKS:]]
    if (chosen := next((each for each in reversed(defined) if top in each[1]), None)) is None:
        raise NoAnswer(f"no complete block of Verilog defines the module {top}")
    parts, known, used = [chosen[0]], chosen[1], set(names_in(chosen[0]))
    for _ in range(8):  # A helper may use a further one.
        for code, names in reversed(defined):
            if not names.isdisjoint(used) and names.isdisjoint(known):
                parts, known, used = [code, *parts], known | names, used.union(names_in(code))
    return "\n".join(parts)


def _definitions(code: str) -> set[str]:
    """A header alone defines nothing."""
    modules = modules_in(code) if "endmodule" in code_of(code) else ()
    return {*modules, *re.findall(rf"(?:\bpackage|`define)\s+({_NAME})", code_of(code), re.ASCII)}


def _codes(text: str) -> list[str]:
    if blocks := [block for block in fenced_blocks(text) if not block.inline or "endmodule" in block.code]:
        return [block.code for block in blocks if block.closed and block.label in _LABELS]
    # Without a fence there may be prose around it, or VerilogEval's [BEGIN] and [DONE].
    start = re.search(rf"^[ \t]*(?:\[BEGIN\] *)?(`[a-z]+ |(?:module|package)\s+{_NAME}\s*[#(;]|typedef )", text, re.M)
    end = text.rfind("endmodule")
    return [text[start.start(1) : end + len("endmodule")]] if start and end >= 0 else []


def confined(design: str, hidden: Collection[str]) -> str:
    """A preprocessed design that cannot name anything in `hidden`, print, draw random numbers or open a file.

    Words are set apart by spaces, so that the compiler cannot divide the text in another way than was done here.
    """
    if len(design) > _MAX_EXPANDED:
        raise NoAnswer(f"the design's macros expand to over {_MAX_EXPANDED:,} characters")
    tokens, written = _tokens(design), list[str]()
    for kind, text in tokens:
        if kind == "name":
            text = _plain(text)
            written.append(f" {text + SUFFIX if text in hidden else _AS_MODULES.get(text, text)} ")
        elif kind == "string":
            written.append(re.sub(r"(?s)\\.|`", lambda found: _OCTAL.get(found[0], found[0]), text))
        elif kind == "system" and (text in _STOPS or _PRINTS.fullmatch(text)):
            for _, skipped in tokens:
                if skipped == ";":
                    break
            written.append(f' begin $display("{STOPPED}"); $finish; end ' if text in _STOPS else " begin end ")
        elif kind == "system":  # Any other gets a name that fails when it is loaded, so an unused module may have it.
            written.append(f" {text if _PURE.fullmatch(text) else text + SUFFIX} ")
        else:
            written.append(f" {text} " if kind == "number" else text)
    return "".join(written)


def _tokens(design: str) -> Iterator[tuple[str, str]]:
    for token in _TOKEN.finditer(design):
        if token.lastgroup == "stray":
            raise NoAnswer(f"the design has a stray {token[0]!a}")
        is_gap = token.lastgroup == "gap"
        yield str(token.lastgroup), " " + "\n" * token[0].count("\n") if is_gap else token[0]


def _plain(name: str) -> str:
    """An escaped identifier is the same name as its plain spelling, where it has one."""
    bare = name.removeprefix("\\")
    return bare if re.fullmatch(_NAME, bare) else f"escaped_{bare.encode().hex()}"
