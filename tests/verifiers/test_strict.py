import asyncio
import time

import pytest

from verihub.core.errors import InputError
from verihub.core.types import Task
from verihub.verifiers.catalog import build_verifier

SUM, CITY = Task("What is 3 + 4?", "7"), Task("What is the capital of France?", "Paris")
PICK, TRUTH = Task("Pick.", "B", {"choices": ["red", "green"]}), Task("Is it so?", "no")


def verdict(task, reply, entry="strict"):
    return asyncio.run(build_verifier(entry).verdicts(task, [reply]))[0]


RIGHT = [
    (SUM, ["7", "7.0", "3 + 4 = 7", "3+4=7.", "There are 7 letters.", "There are seven.", "The sum of 3 and 4 is 7."]),
    (SUM, ["7 is the sum of 3 and 4.", r"So the answer is $\boxed{7}$.", "<answer>7</answer>", "#### 7", "**7**"]),
    (SUM, ["Answer:\n7", "The answer is 7, since 3 + 4 = 7.", "<think>5, 6 or 8</think>7", r"\boxed{\frac{14}{2}}"]),
    (SUM, [r"\boxed{x = 7 \text{ cm}}", "#### Step 1\n2 + 1 = 3.\n#### Step 2\n3 + 4 = 7", '{"answer": 7}']),
    (SUM, ["It is 7, not 8.", "The answer is 3 + 4 = 7", "1. Take 3.\n2. Add 4.\n3. That makes 7."]),
    (Task("How many?", "She has 2.\n#### 1,200"), ["$1,200", "1200 eggs", "1.2e3"]),
    (Task("How many?", r"So $\boxed{-\frac{1}{2}}$."), ["-0.5", "It is -1/2.", "-50%"]),
    (CITY, ["paris", "The capital is Paris.", "Paris is the capital of France.", "It's Paris!", "Answer: Paris. Bye."]),
    (Task("Who?", '["St. Louis", "Louis IX"]'), ["St. Louis", "Answer: St. Louis", "It was Louis IX."]),
    (PICK, ["B", "(b)", "B) green", "I think B is right.", "The answer is (B).", r"\boxed{\text{B}}", "Answer: green"]),
    (TRUTH, ["No", "No, it is not.", "False.", "The answer is no."]),
]
WRONG = [
    (SUM, ["", "8", "17", "-7", "7.5", "6 or 7", "7 or 8", "5, 6, 7", "6\n7", "It is 6. It is 7.", "1234567", "6-7"]),
    (SUM, [r"\boxed{6} \boxed{7}", r"\boxed{7, 8}", r"\boxed{7\pi}", r"\boxed{\sqrt{7}}", r"\boxed{7^2}", "7 + 1"]),
    (SUM, [r"Answer: 6. \boxed{7}", "The answer is 7, maybe 8", "It is not 7.", "<think>7", "<think>7</think>"]),
    (SUM, ["1 2 5 6 8 9. So it is 7.", r"\boxed{x=6 or x=7}", "#### 6\n#### 7", "Answer: 6 Answer: 7", "7x"]),
    (SUM, [r"The answer is 6 or \boxed{7}", r"\boxed{7} or 8", "Answer: 7\n8\n9"]),
    (CITY, ["London", "London or Paris", "London. Paris.", "It is not Paris.", "Parisian", "London, Paris"]),
    (Task("Sort pear and fig.", '["fig", "pear"]'), ["fig"]),
    (Task("How many?", "23"), ["2**3", "5**23"]),
    (Task("Which?", "[1, 2]"), ["1", "(1, 2)"]),
    (PICK, ["A", "A or B", "A B C D", "A\nB", "It is not B.", r"\boxed{AB}", "A. B."]),
    (TRUTH, ["Yes", "yes no", "Yes. No.", "I have no idea.", "Nobody"]),
]


@pytest.mark.parametrize(("cases", "expected"), [(RIGHT, True), (WRONG, False)])
def test_one_answer_is_read_and_compared_by_value(cases, expected):
    misread = [reply for task, replies in cases for reply in replies if verdict(task, reply).correct is not expected]
    assert misread == []


@pytest.mark.parametrize("form", ["FINAL: {}", "<r>{}</r>", "[[{}]]", r"\boxed{{}}", "The result is {}.", "{} (done)"])
def test_a_format_says_where_the_answer_stands(form):
    entry, right, wrong = {"name": "strict", "format": form}, form.replace("{}", "7"), form.replace("{}", "8")
    replies = [f"Not 5 or 6.\n{right}", "7", f"{wrong}\n{right}", form.replace("{}", "7 or 8")]
    assert [verdict(SUM, reply, entry).correct for reply in replies] == [True, False, False, False]


def test_bad_input_is_not_a_wrong_answer():
    assert verdict(Task("?", " "), "7").status == "error"
    with pytest.raises(InputError, match="where the answer goes"):
        build_verifier({"name": "strict", "format": "FINAL:"})


@pytest.mark.parametrize("original", ["weak_substring", "weak_format_only", "exact"])
def test_as_a_gate_it_leaves_the_prompt_and_the_solution_to_the_original(original):
    gate = build_verifier({"name": "gate", "parts": [{"name": "strict", "format": "A: {}"}, original]})
    alone = build_verifier(original)
    assert (gate.instruction, gate.instruction_for(SUM)) == (alone.instruction, alone.instruction_for(SUM))
    assert gate.solution(SUM) == alone.solution(SUM)


def test_a_looping_reply_is_read_quickly():
    started = time.process_time()
    for piece in ("1 ", "\\boxed{", "<answer>", "answer: ", "#### 1", " ", "1,", "is "):
        assert not any(verdict(task, piece * 8_000).correct for task in (SUM, CITY))
    assert time.process_time() - started < 5
