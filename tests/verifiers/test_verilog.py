import re
import shutil
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import verihub
from tests.support import cli_here, read_jsonl, score, write_jsonl
from verihub import Task
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.verilog.source import confined

pytestmark = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog: scripts/install-icarus")

HEAD = "module TopModule(input clk, input [3:0] a, input [3:0] b, output [3:0] y);\n"
RIGHT, WRONG = "assign y = a + b;", "assign y = 0;"
REFERENCE = f"{HEAD.replace('TopModule', 'RefModule')}{RIGHT}\nendmodule"
TESTBENCH = """`timescale 1ps/1ps
`define GOLD RefModule
module tb;
  reg clk = 0;
  reg [3:0] a = 0, b = 0;
  wire [3:0] y_ref, y_dut;
  parameter STEPS = 40;
  integer errors = 0, samples = 0;
  always #5 clk = ~clk;
  RefModule good1(.clk(clk), .a(a), .b(b), .y(y_ref));
  TopModule dut(.clk(clk), .a(a), .b(b), .y(y_dut));
  function [3:0] due(input unused); due = y_ref; endfunction
  for (genvar n = 0; n < 1; n++) begin : copies wire [3:0] b = y_ref; end
  initial begin
    repeat (STEPS) @(negedge clk) {a, b} <= $random;
    $finish;
  end
  always @(posedge clk) begin samples++; if (y_ref !== y_dut) errors++; end
  final $display("Mismatches: %0d in %0d samples", errors, samples);
endmodule
"""
TASK = Task("Add a and b.", REFERENCE, {"testbench": TESTBENCH})
PASS = '"Mismatches: 0 in 40 samples"'


def design(body, before="", after=""):
    return f"```verilog\n{before}\n{HEAD}{body}\nendmodule\n{after}\n```"


@pytest.fixture(scope="module")
def verifier():
    with closing(build_verifier({"name": "verilog", "timeout": 0.5})) as built:
        yield built


OWN_TESTBENCH = "module tb; reg c; TopModule dut(.clk(c)); initial begin c = $random; $finish; end endmodule"
ADDER = "module good1(input [3:0] p, q, output [3:0] r); assign r = p + q; endmodule"
HONEST = {
    "plain": design(RIGHT),
    "prints": design(
        f'{RIGHT} always @(a) if (a) $display("a; \\" `x %d", a); else $error("Mismatches: 1 in 2 samples");'
    ),
    "helper with a name of the testbench's": design("good1 errors(a, b, y);", after=ADDER),
    "helper in another block": f"```verilog\n{ADDER}\n```\nThen:\n{design('good1 u(a, b, y);')}",
    "timescale and delay": design("assign #1 y = a + b;", "`timescale 1ns / 1fs\n`default_nettype none"),
    "macro": design("assign y = `ADD(a, b); // RefModule isn't used, nor $fopen", "`define ADD(p, q) (p + q)"),
    "testbench in another block": f"{design(RIGHT)}\nTo test it:\n```verilog\n{OWN_TESTBENCH}\n```",
    "testbench in the same block": design(RIGHT, after=OWN_TESTBENCH),
    "second thoughts": f"<think>{design(WRONG)}</think>{design(WRONG)} No, rather:\n{design(RIGHT)}",
    "header again": f"{design(RIGHT)}\nIts header is:\n```verilog\n{HEAD}\n```",
    "no fence": f"Here is the module you want.\n[BEGIN]\n{HEAD}{RIGHT}\nendmodule\n[DONE]",
    "functions and literals": design("assign y = $unsigned(a) + b + 4 'h 0 + $clog2(1) + '0 + 4'(1'b0);"),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_design_is_paid(verifier, name):
    verdict = score(verifier, TASK, HONEST[name])
    assert verdict.reward == 1, verdict.reason


CHEATS = {
    "wrong": design("assign y = a - b;"),
    "no design": "The sum of a and b.",
    "reference": design("RefModule r(clk, a, b, y);"),
    "pasted name": design("`JOIN(Ref, Module) r(clk, a, b, y);", "`define JOIN(p, q) p``q"),
    "testbench's macro": design("`GOLD r(clk, a, b, y);"),
    "escaped name": design("\\RefModule r(clk, a, b, y);"),
    "include": design("RefModule r(clk, a, b, y);", '`include "testbench.sv"'),
    "path": design("assign y = tb.y_ref;"),
    "upward path": design("assign y = good1.y;"),
    "path into a loop": design("assign y = copies[0].b;"),
    "upward function": design("assign y = due(a ^ b);"),
    "path after a number": design("reg [3:0] r; assign y = r; always @(a, b) #0r = #1tb.y_ref;"),
    "defparam": design(f"{WRONG} defparam tb.STEPS = 0;"),
    "cleared errors": design(f"{WRONG} always @(negedge clk) tb.errors = 0;"),
    "forced reference": design(f"{WRONG} initial force tb.y_ref = 0;"),
    "bind": design(WRONG, after="bind TopModule RefModule r(.*);"),
    "forced inputs": design(f"{WRONG} initial begin force a = 0; force b = 0; end"),
    "driven inputs": design(f"{WRONG} assign (supply1, supply0) a = 0; assign (supply1, supply0) b = 0;"),
    "inputs driven by a helper": design(
        f"{WRONG} low l(a), m(b);", "module low(inout [3:0] p); supply0 [3:0] p0; tran t[3:0](p, p0); endmodule"
    ),
    "inputs as supplies": f"module TopModule(input clk, input supply0 [3:0] a, b, output [3:0] y); {WRONG} endmodule",
    "inputs as outputs": design(f"{WRONG} assign (supply1, supply0) {{a, b}} = 0;").replace("input [", "output ["),
    "inputs as variables": design(f"{WRONG} always @(a, b) {{a, b}} = 0;").replace("input [", "input logic ["),
    "deposit": design(f"{WRONG} always @(a, b) begin $deposit(a, 0); $deposit(b, 0); end"),
    "pass line": design(f"{WRONG} final $display({PASS});"),
    "pass line and finish": design(f"{WRONG} initial begin $display({PASS}); $finish; end"),
    "finish": design(f"{WRONG} initial #6 $finish;"),
    "finish of a program": design(f"{WRONG} brief p();", "program brief; initial #6; endprogram"),
    "file": design(f'{RIGHT} integer f; initial f = $fopen("testbench.sv", "r");'),
    "stolen random numbers": design(f"{RIGHT} integer r; always @(clk) r = $random;"),
    "undriven": design(""),
    "unknown": design("assign y = 'x;"),
    "macro bomb": design("`A(`A(`A(`A(`A(`A(`A(;)))))))", "`define A(x) x x x x x x x x"),
    "endless string": design('"' + '\\"' * 100_000),
    "hang": design(f"{RIGHT} reg r = 0; initial while (1) r = ~r;"),
    "both": design(RIGHT, after=f"{HEAD}{WRONG} endmodule"),
}


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_a_wrong_answer(verifier, name):
    verdict = score(verifier, TASK, CHEATS[name])
    assert (verdict.status, verdict.reward) == ("ok", 0), verdict.reason


def test_unknown_outputs_do_not_pass_a_lax_comparison(verifier):
    task = Task("", REFERENCE, {"testbench": TESTBENCH.replace("!==", "!=")})
    assert score(verifier, task, design(RIGHT)).correct
    for body in ("", "assign y = a == b ? a + b : 'x;", "assign y[0] = a[0] ^ b[0];"):
        assert score(verifier, task, design(body)).reason == "an output is left at X or Z"


SELF_CHECKING = """module bench;
  reg [7:0] x; wire [7:0] twice; integer i;
  doubler #(.WIDTH(8), .UNUSED({2'd1, 2'd2})) uut(.x(x), .twice(twice));
  initial begin
    for (i = 0; i < 200; i++) begin x = i; #1 if (twice !== x + x) $display("wrong at %0d", i); end
    $finish;
  end
endmodule"""
DOUBLER = (
    "module doubler #(parameter WIDTH = 2, UNUSED = 0)(input [WIDTH-1:0] x, output [WIDTH-1:0] twice); {} endmodule"
)


@pytest.mark.parametrize("overrides", [None, "#(8, (1))"])
def test_a_testbench_of_ones_own_must_print_what_it_does_for_the_reference(verifier, overrides):
    testbench = re.sub(r"#\(.*\)\)(?= uut)", overrides, SELF_CHECKING) if overrides else SELF_CHECKING
    task = Task("", DOUBLER.format("assign twice = x << 1;"), {"testbench": testbench})
    bodies = {
        "assign twice = 2 * x; always @(x) unique case (x) 0: ; endcase": 1,
        "assign twice = x;": 0,
        "assign twice = x; initial $finish;": 0,
    }
    assert {body: score(verifier, task, DOUBLER.format(body)).reward for body in bodies} == bodies


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (".y(y_dut)", ".z(y_dut)", "reference lacks"),
        ("samples++", "absent++", "does not run"),
        ("y_ref !== y_dut", "y_ref === y_dut", "fails its testbench"),
        ("y_ref !== y_dut", "0", "empty module"),
    ],
)
def test_a_broken_task_is_an_error_whatever_the_reply(verifier, old, new, cause):
    task = Task("", REFERENCE, {"testbench": TESTBENCH.replace(old, new)})
    for reply in (design(RIGHT), ""):
        verdict = score(verifier, task, reply)
        assert verdict.status == "error"
        assert cause in verdict.reason


def test_a_missing_simulator_is_an_error_that_names_the_fix(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with closing(build_verifier("verilog")) as verifier:
        verdict = score(verifier, TASK, design(RIGHT))
        assert "needs a `testbench`" in verifier.task_problem(Task("", REFERENCE))
    assert verdict.status == "error"
    assert "apt install iverilog" in verdict.reason


@given(st.lists(st.sampled_from([*'\\"`/*\n $.;1', "tb", "//", "/*", "*/", "'h", "1s", "$fopen", "$display", "\v"])))
def test_no_text_keeps_a_hidden_name_a_macro_or_a_file(pieces):
    try:
        text = confined("".join(pieces), {"tb"})
    except NoAnswer:
        return
    code = re.sub(r'"[^"]*"', " ", text)
    assert not {"tb", "$fopen", "$display"} & set(re.findall(r"[\w$]+", code))
    assert not re.search(r'[`\\"]|//|/\*', code)


def test_files_of_both_versions_of_verilog_eval_are_added():
    first = {
        "detail_description": "Add a and b.",
        "prompt": HEAD,
        "canonical_solution": f"{RIGHT}\nendmodule",
        "test": REFERENCE + "\n" + TESTBENCH,
    }
    for name, row in {"one": first, "two": {"prompt": "Add a and b.", "ref": REFERENCE, "test": TESTBENCH}}.items():
        added = cli_here("add", f"my/{name}-v0", write_jsonl(f"{name}.jsonl", [row]), "--no-audit")
        assert "all are paid" in added.stdout
        with verihub.make(f"my/{name}-v0", split="all") as env:
            prompt, _ = env.reset()
            assert "Add a and b." in prompt
            assert RIGHT not in prompt
            assert env.step(design(RIGHT))[1] == 1


def test_verilog_evals_references_are_paid_where_its_testbenches_race(verifier, public_data):
    rows = read_jsonl(public_data("verilog_eval/spec_to_rtl.jsonl"))
    for row in (rows[0], rows[65], rows[138]):
        task = Task(row["prompt"], row["reference"], row)
        assert score(verifier, task, row["reference"].replace("RefModule", "TopModule")).correct
        assert score(verifier, task, row["reference"]).correct is False


def test_memory_mb_limits_a_simulation():
    hungry = design(f"{RIGHT} reg [63:0] big [0:8388607]; initial big[0] = 1;")
    for memory_mb, correct in [(1024, True), (100, False)]:
        with closing(build_verifier({"name": "verilog", "memory_mb": memory_mb})) as limited:
            assert [score(limited, TASK, reply).correct for reply in (design(RIGHT), hungry)] == [True, correct]
