import json
import subprocess
import sys
from pathlib import Path

import pytest

import verihub
from tests.support import cli, cli_here, write_jsonl, write_yaml


def test_envs_lists_all_four_domains_and_the_users_own():
    write_jsonl("quiz.jsonl", [{"question": "?", "answer": "!"}])
    entry = {"domain": "[red]trivia", "tasks": "quiz.jsonl", "verifier": "exact"}
    write_yaml("registry.yaml", {"environments": {"my/quiz-v0": entry}})
    listed = {env.pop("id"): env for env in json.loads(cli("envs", "--json").stdout)}
    assert {env["domain"] for env in listed.values()} >= {"math", "code", "puzzle", "open"}
    assert listed["my/quiz-v0"].items() >= {"domain": "[red]trivia", "verifier": "exact", "offline": True}.items()
    assert not listed["math/gsm8k-v0"]["offline"]
    assert "[red]trivia" in cli("envs", "my/").stdout


def test_a_caveat_is_listed_and_is_a_warning_when_the_tasks_load():
    entry = {"extends": "math/arithmetic-v0", "caveat": "it pays guesses"}
    write_yaml("registry.yaml", {"environments": {"my/weak-v0": entry}})
    assert "WEAK: it pays guesses" in cli("envs", "my/").stdout
    assert "warning: my/weak-v0: it pays guesses" in cli("show", "my/weak-v0").stderr


def test_show_prints_what_a_policy_sees():
    lines = cli("show", "math/arithmetic-v0", "-n", 2, "--split", "test", "--json").stdout.splitlines()
    env = verihub.make("math/arithmetic-v0", split="test")
    assert len(lines) == 2
    assert json.loads(lines[1]) == {"prompt": env.reset(options={"index": 1})[0], "answer": env.task.answer}


def test_show_takes_a_difficulty():
    shown = json.loads(cli_here("show", "math/arithmetic-v0", "-n", 1, "--difficulty", 5, "--json").stdout)
    hard = verihub.make("math/arithmetic-v0", split="all", difficulty=5)
    assert shown["prompt"] == hard.reset(options={"index": 0})[0]


def test_add_writes_the_domain_and_the_description():
    write_jsonl("quiz.jsonl", [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(20)])
    cli_here("add", "my/quiz-v0", "quiz.jsonl", "--domain", "sums", "--description", "Add one.", "--no-audit")
    [listed] = json.loads(cli_here("envs", "my/", "--json").stdout)
    assert (listed["domain"], listed["description"]) == ("sums", "Add one.")


def test_show_keeps_markup_and_terminal_escapes_as_text():
    write_jsonl("quiz.jsonl", [{"question": "[bold]x[/bold] :smile: \x1b[2J", "answer": 1}])
    write_yaml(
        "mine.yaml", {"environments": {"my/quiz-v0": {"domain": "math", "tasks": "quiz.jsonl", "verifier": "math"}}}
    )
    assert r"[bold]x[/bold] :smile: \x1b[2J" in cli("show", "my/quiz-v0", "--registry", "mine.yaml").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["show", "math/arithmetic"], "Did you mean 'math/arithmetic-v0'?"),
        (["envs", "--registry", "broken.yaml"], "broken.yaml, line 2"),
        (["train", "quikstart"], "Did you mean 'quickstart'?"),
        (["train", "--resume", "--out", "nothing"], "holds no run to resume"),
        (["train"], "name a recipe"),
    ],
)
def test_bad_input_exits_2_without_a_traceback(args, message):
    Path("broken.yaml").write_text("environments:\n  a: b: c\n")
    result = cli(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def run_without_torch(*args):
    code = "import sys; sys.modules['torch'] = None; from verihub.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True)


def test_a_wrong_key_is_caught_before_torch_is_needed_and_a_missing_extra_names_its_command():
    assert "Did you mean 'steps'?" in run_without_torch("train", "quickstart", "step=1").stderr
    assert "pip install '.[train]'" in run_without_torch("train", "quickstart").stderr
    assert run_without_torch("show", "open/reviews-v0").returncode == 0


def scored(*args):
    result = cli("score", *args, "--json")
    assert result.returncode == 0, result.stderr
    return [(row["status"], row["correct"], row["reward"]) for row in map(json.loads, result.stdout.splitlines())]


def test_score_grades_each_row_in_order():
    golds = [("1/2", "0.5"), ("x+1", "1+x"), (3, "4"), (None, "1"), (r"\frac{1}{", r"\frac{1}{}")]
    write_jsonl("math.jsonl", [{"answer": gold, "response": rf"\boxed{{{given}}}"} for gold, given in golds])
    right, wrong, error = ("ok", True, 1), ("ok", False, 0), ("error", None, None)
    assert scored("math.jsonl", "--verifier", "math", "--max-error-rate", 0.4) == [right, right, wrong, error, error]

    rows = [
        {"tests": [{"input": "2", "output": "2"}], "code": "print(input())"},
        {"tests": "assert f()", "code": "f = int"},
    ]
    Path("code.json").write_text(json.dumps(rows, indent=1))
    assert scored("code.json", "--verifier", "{name: code, timeout: 1}", "--response", "code") == [right, wrong]


def test_score_names_a_bad_row_before_it_prints_anything():
    write_jsonl("a.jsonl", [{"answer": 1, "response": "1"}, {"answer": 1}])
    result = cli("score", "a.jsonl", "--verifier", "math")
    assert (result.returncode, result.stdout) == (2, "")
    assert "a.jsonl, line 2: the reply ('response') is missing" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("score a.jsonl --verifier math --verifier=exact", "'math' and 'exact'. .* use `verihub compare`"),
        ("eval math/arithmetic-v0 --model m -k 2 --samples 4", "--samples takes one value"),
        ("show math/arithmetic-v0 -n 1 -n2", "-n takes one value"),
        ("score a.jsonl --verifier math --answer a --set answer=b", "`answer` takes one value"),
    ],
)
def test_an_option_is_not_given_two_values(args, message):
    with pytest.raises(verihub.InputError, match=message):
        cli_here(*args.split())


def test_an_option_may_be_given_the_same_value_again():
    assert len(cli_here("show", "math/arithmetic-v0", "-n", 2, "--json", "-n", 2, "--json").stdout.splitlines()) == 2
