"""A shell script as its simple commands. It takes any text in linear time, and is exact only for common forms."""

import re
from dataclasses import dataclass, field

_MAX_DEPTH, _MAX_VALUE = 8, 1000
_TOKEN = re.compile(
    r"(?P<blank>(?:[^\S\n]|\\\n)+|#[^\n]*)"
    r"|(?P<redirect>\d?(?:<<<|<<-?|>>|>\||<>|[<>]&|&>>?|[<>]))"
    r"|(?P<operator>&&|\|\||\|&?|[;&()\n])"
)
_PIECE = re.compile(
    r"(?P<plain>[^\s'\"\\$`;&|()<>]+)|'(?P<single>[^']*)'?|\$'(?P<escaped>(?:[^'\\]|\\.)*)'?|\\(?P<one>.?)", re.DOTALL
)
_QUOTED_PIECE = re.compile(r"(?P<plain>[^\"\\$`]+|\\(?![\"\\$`\n]))|\\(?P<one>.)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "export", "local"}


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    """The command's words, without quotes, and with the variables that the script itself has set filled in."""
    outputs: list[tuple[str, bool]] = field(default_factory=list)
    """Each file that it is redirected to, and whether it is appended to."""
    stdin: str | None = None
    piped_from: "Command | None" = None


def commands_of(script: str) -> list[Command]:
    parser = _Parser(script)
    parser.parse(0)
    return parser.commands


def unescaped(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._variables: dict[str, str] = {}
        self._heredocs: list[tuple[Command, str]] = []
        self.commands: list[Command] = []

    def parse(self, depth: int, closer: str = "") -> None:
        command, redirect, subshells = Command(), "", 0
        while self._at < len(self._text):
            if closer and not subshells and self._text.startswith(closer, self._at):
                self._at += 1
                break
            if not (token := _TOKEN.match(self._text, self._at)):
                self._take(command, redirect, self._word(depth, closer))
                redirect = ""
                continue
            self._at = token.end()
            if token["redirect"]:
                redirect = token["redirect"].lstrip("0123456789")
            elif operator := token["operator"]:
                subshells = max(0, subshells + (operator == "(") - (operator == ")"))
                self._finish(command)
                command, redirect = Command(piped_from=command if operator in ("|", "|&") else None), ""
                if operator == "\n":
                    self._read_heredocs()
        self._finish(command)

    def _take(self, command: Command, redirect: str, word: str) -> None:
        if redirect in ("<<", "<<-"):
            self._heredocs.append((command, word))
        elif redirect == "<<<":
            command.stdin = word
        elif ">" in redirect and not redirect.endswith("&"):
            command.outputs.append((word, redirect.endswith(">>")))
        elif redirect or (not command.words and word in _KEYWORDS):
            return
        elif not command.words and (assignment := _ASSIGNMENT.fullmatch(word)):
            self._variables[assignment[1]] = assignment[2][:_MAX_VALUE]
        else:
            command.words.append(word)

    def _finish(self, command: Command) -> None:
        """A loop is read once, with its first value."""
        match command.words:
            case ["for", name, "in", first, *_]:
                self._variables[name] = first[:_MAX_VALUE]
            case _ if command.words or command.outputs:
                self.commands.append(command)

    def _read_heredocs(self) -> None:
        for command, end in self._heredocs:
            lines = []
            while self._at < len(self._text):
                stop = self._text.find("\n", self._at)
                stop = len(self._text) if stop < 0 else stop
                line, self._at = self._text[self._at : stop], stop + 1
                if line.strip() == end:
                    break
                lines.append(line)
            command.stdin = "\n".join(lines)
        self._heredocs.clear()

    def _word(self, depth: int, closer: str) -> str:
        pieces, is_quoted = [], False
        while self._at < len(self._text):
            first = self._text[self._at]
            if piece := (_QUOTED_PIECE if is_quoted else _PIECE).match(self._text, self._at):
                self._at, kind = piece.end(), piece.lastgroup or ""
                pieces.append(unescaped(piece[kind]) if kind == "escaped" else piece[kind] * (piece[0] != "\\\n"))
            elif first == '"':
                self._at, is_quoted = self._at + 1, not is_quoted
            elif first == "$" or (first == "`" and closer != "`"):
                pieces.append(self._expansion(depth))
            else:
                break
        return "".join(pieces)

    def _expansion(self, depth: int) -> str:
        opener = next((each for each in ("$(", "`") if self._text.startswith(each, self._at)), None)
        if opener is None:
            variable = _VARIABLE.match(self._text, self._at)
            assert variable
            self._at = variable.end()
            return self._variables.get(variable[1] or variable[2], variable[0])
        self._at, before = self._at + len(opener), len(self.commands)
        if depth < _MAX_DEPTH:
            self.parse(depth + 1, ")" if opener == "$(" else "`")
        match self.commands[before].words if len(self.commands) > before else None:
            case ["which", program] | ["command", "-v", program] | ["type", "-p" | "-P", program]:
                return f"/usr/bin/{program:.{_MAX_VALUE}}"
            case ["pwd"]:
                return "."
        return "$output"
