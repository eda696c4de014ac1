"""A task's testbench, and the socket through which a design is plugged into it."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from verihub.core.errors import VerifierError
from verihub.verifiers.verilog.source import SUFFIX, code_of, modules_in, names_in

Fill = Literal["0", "1"] | None
"""What an output's X and Z bits are turned into. None leaves them."""

_INSTANCE = re.compile(r"(?<![\w$])(?<!\bmodule )([A-Za-z_]\w*+)(?: ?# ?\( ?\.| \w++ ?\( ?\.)")
_PORT = re.compile(r'^\s+\.port_info \d+ /(\w+) (\d+) "(.*)"', re.MULTILINE)
_TIMESCALE = re.compile(r"`timescale\s*\d+\s*\w+\s*/\s*\d+\s*\w+")
_STRICT = re.compile(r"tb_match=\((\{[\w,]+\})===\(\1\^\{[\w,]+\}\^\1\)\);")
_INNER = "socket_"


class Port(NamedTuple):
    direction: str
    width: int
    name: str


@dataclass(frozen=True)
class Testbench:
    text: str
    reference: str

    @functools.cached_property
    def _reference_top(self) -> str:
        names, modules = names_in(self.reference), modules_in(self.reference)
        unused = [module for module in modules if names.count(module) == 1] or modules
        return next((module for module in modules if module in self._names), unused[-1])

    @functools.cached_property
    def _names(self) -> set[str]:
        return set(names_in(self.text))

    @functools.cached_property
    def top(self) -> str:
        """The module that a reply must define: the one that the testbench uses and nothing defines."""
        used = {*_INSTANCE.findall(" ".join(code_of(self.text).split())), *{"TopModule"} & self._names}
        lacking = used.difference(modules_in(self.text), modules_in(self.reference))
        return lacking.pop() if len(lacking) == 1 else self._reference_top

    @property
    def is_connected(self) -> bool:
        return self.top in self._names and self.top not in modules_in(self.text)

    @functools.cached_property
    def has_other_ports(self) -> bool:
        """Whether the testbench connects a port by a name that is nowhere in the reference."""
        instances = re.findall(rf"\b{re.escape(self.top)}\s+\w+\s*\(([^;]*)", code_of(self.text))
        return not set(re.findall(r"(?<![\w\]])\.(\w+)", " ".join(instances))) <= set(names_in(self.reference))

    @property
    def solution(self) -> str:
        return re.sub(rf"(?<![\w$]){re.escape(self._reference_top)}(?![\w$])", self.top, self.reference)

    @functools.cached_property
    def grader(self) -> str:
        """The testbench's text, with the reference added if the testbench runs it beside the design."""
        is_beside = self._reference_top in self._names - {self.top, *modules_in(self.text)}
        return f"{self.text}\n{self.reference if is_beside else ''}\n"

    @functools.cached_property
    def roots(self) -> list[str]:
        """The testbench's modules that no other uses. A design's own testbench is not among them, so it never runs."""
        bodies = re.sub(r"\bmodule\s+\w+|\bendmodule\s*:\s*\w+", " ", code_of(self.text))
        used = set(re.findall(r"(?<![\w$])([\w$]++)(?=\s*+#|\s++\w++\s*+[(\[])", bodies))
        return [name for name in modules_in(self.text) if name not in used]

    @functools.cached_property
    def catches_unknowns(self) -> bool:
        """Whether it compares as VerilogEval does, where an X or a Z matches only the reference's X."""
        return bool(_STRICT.search("".join(code_of(self.text).split())))

    @property
    def timescale(self) -> str:
        """A design's delays are in the testbench's unit, whichever it states itself."""
        return " ".join("".join(_TIMESCALE.findall(code_of(self.text))[-1:]).split())

    @functools.cached_property
    def _parameters(self) -> tuple[list[str], bool]:
        """The parameters that the testbench sets, and whether it sets them by name."""
        given = re.search(rf"\b{re.escape(self.top)}\s*#\s*(\([^;]*|\d+)", code_of(self.text))
        depth, outermost = 0, ""
        for character in given[1] if given else "":
            outermost += character * (depth == 1)
            if not (depth := depth + (character in "({") - (character in ")}")):
                break
        if named := re.findall(r"\.\s*(\w+)\s*\(", outermost):
            return named, True
        return [f"{_INNER}{place}" for place in range(outermost.count(",") + 1 if given else 0)], False

    def ports(self, compiled: str) -> list[Port]:
        """Reads the design's ports from the compiler's listing of the testbench with the solution in it."""
        scopes = re.split(r"(?m)^S_\w+ \.scope ", compiled)
        own = (each for each in scopes if re.match(rf'module, "[^"]*" "{re.escape(self.top)}"', each))
        found = {tuple(Port(way.lower(), int(bits), name) for way, bits, name in _PORT.findall(each)) for each in own}
        if len(found) != 1:
            raise VerifierError(f"the testbench must use {self.top} with one set of port widths")
        return list(found.pop())

    def hidden(self, compiled: str, ports: Sequence[Port]) -> frozenset[str]:
        """Every name by which a design could reach out of itself."""
        declared = set(re.findall(r'"([\w$]+)(?:\[-?\d+\])?"', "\n".join(re.findall(r"(?m)^\w+ \.\w.*", compiled))))
        shared = {*(port.name for port in ports), *self._parameters[0]}
        own = {self.top, f"{_INNER}design", *(_INNER + port.name for port in ports)}
        own |= {f"{_INNER}known_{port.name}" for port in ports}
        unnamed = (name for name in declared if name.startswith("genblk"))
        return frozenset({*(declared & self._names), *unnamed, *modules_in(self.grader)} - shared | own)

    def socket(self, ports: Sequence[Port], fill: Fill = None, *, copies_inputs: bool = False) -> str:
        """The module that the testbench gets, with the design inside it.

        Copies are only for `intrusions`. In a simulation they would change who wins the races that testbenches have.
        """
        names, is_by_name = self._parameters
        lines = [f"module {self.top}({', '.join(port.name for port in ports)});"]
        lines += [f"parameter {name} = 0;" for name in names]
        joins = []
        for direction, width, name in ports:
            bits, inner, known = f"[{width - 1}:0]", _INNER + name, f"{_INNER}known_{name}"
            lines.append(f"{direction} wire {bits} {name};")
            if direction == "input" and copies_inputs:
                lines.append(f"wire {bits} {inner}; assign {inner} = {name};")
            elif direction == "output" and fill:
                flip = "~" * (fill == "1")
                lines.append(f"wire {bits} {inner}; bit {bits} {known}; assign {known} = {flip}{inner};")
                lines.append(f"assign {name} = {flip}{known};")
            else:
                inner = name
            joins.append(f".{name}({inner})")
        values = ", ".join(f".{name}({name})" if is_by_name else name for name in names)
        lines.append(f"{self.top}{SUFFIX} {f'#({values})' if names else ''} {_INNER}design({', '.join(joins)});")
        return "\n".join([*lines, "endmodule\n"])

    def blank(self, ports: Sequence[Port]) -> str:
        """A design that drives nothing."""
        declared = ", ".join(f"{direction} wire [{width - 1}:0] {name}" for direction, width, name in ports)
        parameters = "".join(f"parameter {name} = 0; " for name in self._parameters[0])
        return f"module {self.top}{SUFFIX}({declared}); {parameters}endmodule\n"


def intrusions(compiled: str) -> list[int]:
    """Counts that only grow if a design drives its inputs: of their drivers, of forces, and of two-way switches."""
    drivers = re.findall(rf'(?m)^\w+ \.net\S* "{_INNER}\w+",.* (\d+) drivers', compiled)
    forces, switches = re.findall(r"(?m)^\s+%force\b", compiled), re.findall(r"(?m)^\s*\.r?tran", compiled)
    return [sum(map(int, drivers)), len(drivers), len(forces), len(switches)]
