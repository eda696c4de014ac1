import csv
import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

import verihub
from tests.support import cli_here, read_jsonl, serving, write_jsonl, write_yaml
from verihub import InputError
from verihub.core.intervals import pooled_interval, wilson

# Each is a gold, a reply and whether that is right. `weak_substring` accepts the second and rejects the third.
REPLIES = [("2", "2", True), ("3", "13", False), ("7", "seven", True), ("4", "5", False), ("5", "5", True)]
ROWS = [{"question": f"Q{gold}", "answer": gold, "response": text, "is_correct": ok} for gold, text, ok in REPLIES]
BARE = [{name: value for name, value in row.items() if name != "is_correct"} for row in ROWS]


def same(task, reply):
    return reply == task.answer


def compare(source, verifiers="weak_substring", **options):
    return verihub.compare(source, verifiers, progress=False, **options)


def mistakes(result):
    """For each verifier: its false accepts, the wrong replies, its false rejects and the right replies."""
    return [
        tuple(own[kind][key] for kind in ("false_accepts", "false_rejects") for key in ("count", "of"))
        for own in result.summary["verifiers"].values()
    ]


def test_functions_of_each_form_grade_the_same_replies():
    def trl(completions, answer, **_):
        return [1.0] * len(completions)

    def verl(solution_str, ground_truth, **_):
        return {"score": 1.0 if solution_str == ground_truth else -1.0}

    result = compare(ROWS, ["weak_substring", same, trl, {"name": verl, "label": "mine"}])
    assert list(result.summary["verifiers"]) == ["weak_substring", "same", "trl", "mine"]
    assert mistakes(result) == [(1, 2, 1, 3), (0, 2, 1, 3), (2, 2, 0, 3), (0, 2, 1, 3)]
    assert result.summary["findings"][0] == "same and mine agree with the labels most often: on 4 of 5 replies."
    assert "within chance" in result.summary["findings"][1]
    assert [each["reply"] for each in result.disagreements] == ["13", "5", "seven"]


def test_only_a_lead_that_holds_over_many_tasks_is_beyond_chance():
    def is_chance(tasks):
        rows = [{"question": f"Q{n % tasks}", "answer": "3", "response": "13", "correct": 0} for n in range(30)]
        return "within chance" in " ".join(compare(rows, [same, "weak_substring"]).summary["findings"])

    assert is_chance(2) and not is_chance(30)


TASK = {"question": "Q", "answer": "3"}
GOOD, BAD = {"text": "3", "correct": True}, {"text": "13", "correct": False}


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"a": GOOD, "b": BAD}, {}),
        ({"a": GOOD, "b": BAD, "c": BAD}, {"label": ["a.correct", "b.correct"]}),
        ({"a": GOOD, "b": BAD, "c": BAD}, {"response": ["a.text", "b.text"]}),
        ({"models": {"a": GOOD, "b": BAD}}, {}),
        ({"samples": [GOOD, BAD]}, {}),
        ({"a.said": "3", "a.passed": "Yes", "b.said": "13", "b.passed": "no"}, {}),
        ({"responses": ["3", "13"], "labels": [1, 0]}, {}),
        ({"x": "3", "y": "13", "p": "Correct", "q": " incorrect"}, {"response": ["x", "y"], "label": ["p", "q"]}),
    ],
)
@pytest.mark.parametrize("as_sheet", [False, True])
def test_a_row_may_hold_several_replies(row, options, as_sheet):
    with Path("rows.csv").open("w") as file:
        cells = [each if isinstance(each, str) else json.dumps(each) for each in (TASK | row).values()]
        csv.writer(file).writerows([list(TASK | row), cells])
    result = compare("rows.csv" if as_sheet else [TASK | row], **options)
    assert mistakes(result) == [(1, 1, 0, 1)]
    assert result.summary["tasks"] == 1


def test_no_verifier_sees_a_label():
    seen = []

    def spy(task, reply):
        seen.append(dict(task.info))
        return True

    compare([TASK | {"a": GOOD, "b": BAD}], spy, response="a.text")
    compare([TASK | {"response": "3", "extra_info": {"ok": 1, "level": 2}}], spy, label="extra_info.ok")
    assert seen[0] == TASK | {"response": "3"}
    assert seen[-1] == TASK | {"response": "3", "extra_info": {"level": 2}}


def test_a_blank_is_unlabelled_and_a_gold_or_another_flag_is_no_label():
    summary = compare([*ROWS, ROWS[1] | {"is_correct": " "}, BARE[1]]).summary
    assert (summary["wrong"], summary["unlabelled"]) == (2, 2)
    assert "The labels are in 'is_correct'." in summary["notes"]
    rows = [{"question": "Is it?", "label": "yes", "response": "yes", "truncated": False}]
    summary = compare(rows, [same, "weak_substring"]).summary
    assert summary["truth"] is None and summary["verifiers"]["same"]["accepted"]["count"] == 1


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([*ROWS, ROWS[0] | {"is_correct": "maybe"}], {}, "line 6: 'is_correct' is 'maybe', which is no label"),
        ([ROWS[0] | {"label": "no"}], {}, "could be in any of 'is_correct', 'label'"),
        ([TASK | {"responses": ["3", "4"], "correct": True}], {}, "has 2 replies, and 'correct' has 1"),
        ([TASK | {"a": GOOD}], {"response": "a"}, "Name one of their fields: 'a.text'"),
        ([TASK], {}, "found no replies"),
        (ROWS, {"label": "is_corect"}, "Did you mean 'is_correct'"),
        (ROWS, {"label": ["is_correct", "answer"]}, "one --label for each --response"),
        (ROWS, {"label": "is_correct", "reference": "exact"}, "either --label or --reference"),
        (ROWS, {"at_least": float("nan")}, "finite number"),
        (ROWS, {"step": 2}, "--step is for a training run"),
        (BARE, {}, "nothing to compare with"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(InputError, match=message):
        compare(rows, **options)


def test_a_format_bonus_is_no_accept_unless_asked():
    def bonus(task, reply):
        return 1.0 + 2.0 * (reply == task.answer)

    assert mistakes(compare(ROWS, [bonus, lambda task, reply: 0.2])) == [(0, 2, 1, 3), (0, 2, 3, 3)]
    result = compare(ROWS, [bonus, {"name": bonus, "at_least": 4}, same], at_least=0)
    assert mistakes(result) == [(2, 2, 0, 3), (0, 2, 3, 3), (0, 2, 1, 3)]


def test_errors_stay_in_the_totals_and_widen_the_range():
    def flaky(task, reply):
        if reply == "13":
            raise verihub.VerifierError("the judge is down")
        return reply == task.answer

    result = compare(ROWS, flaky)
    own = result.summary["verifiers"]["flaky"]
    assert own["errors"] == 1 and own["false_accepts"].items() >= {"count": 0, "of": 2, "range": [0, 0.5]}.items()
    assert "the judge is down" in result.summary["findings"][-1]
    assert "13" in [each["reply"] for each in result.disagreements]
    summary = compare(ROWS, reference=flaky).summary
    assert [summary[key] for key in ("truth", "right", "wrong", "reference_errors")] == ["reference", 2, 2, 1]


def test_copies_of_a_reply_do_not_narrow_an_interval():
    rows = [{"question": f"Q{n}", "answer": "3", "response": "13" if n % 4 else "4", "correct": 0} for n in range(20)]
    once, often = (compare(each).summary["verifiers"]["weak_substring"]["false_accepts"] for each in (rows, rows * 8))
    assert often["of"] == 160 and often["interval"] == pytest.approx(once["interval"])
    assert once["interval"] == pytest.approx(wilson(0.75, 20))


@pytest.mark.parametrize(("a", "b"), [(0.1, 0.9), (5, 45), (0.3, 0.3)])
def test_intervals_cover_the_share_where_tasks_differ(a, b):
    rng, covered = random.Random(0), 0
    for _ in range(300):
        tasks = [(rng.betavariate(a, b), rng.randint(1, 8)) for _ in range(40)]
        low, high = pooled_interval([(sum(rng.random() < chance for _ in range(n)), n) for chance, n in tasks])
        covered += low <= a / (a + b) <= high
    assert 0.93 <= covered / 300 < 1


def test_the_command_keeps_text_as_text_and_overwrites_nothing():
    write_jsonl("rows.jsonl", [ROWS[1] | {"response": "[bold]13\x1b[2J\nforged"}, ROWS[0]])
    command = ["compare", "rows.jsonl", "--verifier", "{name: weak_substring, label: '=$1$'}", "--out", "out"]
    printed = cli_here(*command).stdout
    assert r"[bold]13\x1b[2J\nforged" in printed and "1 (100.0%) [20.7,100.0]" in printed
    [row] = csv.DictReader(Path("out/table.csv").read_text().splitlines())
    assert (row["verifier"], row["false_accepts"], row["false_rejects_of"]) == ("'=$1$", "1", "1")
    [found] = read_jsonl("out/disagreements.jsonl")
    assert found["where"] == "line 1" and found["verdicts"]["=$1$"]["accepted"]
    assert ElementTree.parse("out/comparison.svg").getroot().tag.endswith("svg")
    assert verihub.load("out").disagreements == [found]
    with pytest.raises(InputError, match="is not an empty folder"):
        cli_here(*command)


def test_the_command_fails_if_too_many_replies_have_no_verdict():
    write_jsonl("rows.jsonl", [*ROWS[:2], ROWS[0] | {"answer": None}])
    command = ["compare", "rows.jsonl", "--verifier", "weak_substring"]
    with pytest.raises(verihub.VerifierError, match="failed on 1 of 3 replies"):
        cli_here(*command)
    assert "(0.0 to 50.0%)" in cli_here(*command, "--max-error-rate", 0.5).stdout


def test_without_a_truth_there_are_only_disagreements():
    command = ["compare", write_jsonl("rows.jsonl", BARE), "--verifier", "weak_substring"]
    command += ["--verifier", "weak_format_only"]
    assert "Without labels or a reference" in (printed := cli_here(*command).stdout) and "false" not in printed
    found = json.loads(cli_here(*command, "--json", "--show", 1).stdout)
    assert found["verifiers"]["weak_substring"]["differs_from"] == {"weak_format_only": 3}
    assert (found["disagreements"], len(found["first_disagreements"])) == (3, 1)


@pytest.mark.parametrize("option", ["--verifier", "--reference"])
def test_a_function_that_executes_replies_is_refused_before_any_is_graded(option):
    Path("runs.py").write_text("def check(task, reply):\n    return eval(reply) == int(task.answer)\n")
    write_jsonl("rows.jsonl", [ROWS[0] | {"response": "open('ran', 'w')"}])
    with pytest.raises(InputError, match="executes replies outside a sandbox"):
        cli_here("compare", "rows.jsonl", "--verifier", "weak_substring", option, "runs:check")
    assert not Path("ran").exists()


def test_an_environments_reference_is_the_truth_for_its_evaluation_and_for_a_file():
    entry = {"domain": "math", "tasks": str(write_jsonl("tasks.jsonl", BARE)), "verifier": "weak_substring"}
    write_yaml("registry.yaml", {"environments": {"my/a-v0": entry | {"reference": "exact"}}})

    def answer(request):
        body = json.loads(request.body)
        [row] = (each for each in ROWS if body["messages"][-1]["content"].startswith(each["question"]))
        stop = "length" if row is ROWS[-1] else "stop"
        choice = {"index": 0, "message": {"role": "assistant", "content": row["response"]}, "finish_reason": stop}
        return 200, {"choices": [choice]}, {"Content-Type": "application/json"}

    with serving(answer) as address:
        saved = verihub.evaluate("my/a-v0", model="m", base_url=address, split="all", out="eval", progress=False)
    result = compare(saved)
    assert (result.summary["truth"], result.summary["replies"]) == ("reference", 4)
    assert mistakes(result) == mistakes(compare(BARE[:-1], env="my/a-v0"))
    assert mistakes(result)[0][0] == 1 and "1 more were cut off" in result.summary["notes"][1]
    assert compare("eval", reference="weak_substring").disagreements == []


def test_gsm8ks_labelled_replies_need_no_conversion(public_data):
    lines = public_data("gsm8k/example_model_solutions.jsonl").read_text().splitlines()[:100]
    Path("first.jsonl").write_text("\n".join(lines))
    right = sum(line.count('"is_correct": true') for line in lines)
    result = compare("first.jsonl", [{"name": "math", "format": "last_number"}])
    assert mistakes(result) == [(0, 400 - right, 0, right)] and result.summary["tasks"] == 100


def test_the_command_takes_the_reward_that_counts_as_accepted():
    Path("marks.py").write_text("def half(task, reply):\n    return 0.5\n")
    command = "compare", write_jsonl("rows.jsonl", ROWS), "--verifier", "marks:half", "--json", "--at-least"
    for least, accepted in [(0.5, 2), (0.6, 0)]:
        [own] = json.loads(cli_here(*command, least).stdout)["verifiers"].values()
        assert own["false_accepts"]["count"] == accepted
