"""The effect of each setting that no other test of its verifier shows."""

import asyncio
import math
from contextlib import closing

import pytest

from tests.envs.repair.repositories import FILES, commit, task
from tests.judges.stand_in import judge_server, rewards, said, verdicts
from tests.support import score
from verihub import Task, Verdict
from verihub.rollout.group_rollout import grade
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.code.reasoning.problems import Problem
from verihub.verifiers.patch.edits import Edit

SQUARE = "def f(n):\n    return n * n"


def paid(name, key, values, task, reply, **options):
    """The reply's reward under each value of one setting."""
    return [rewards({"name": name, key: value, **options}, task, [reply])[0] for value in values]


def test_a_math_comparison_that_outlasts_its_timeout_is_wrong():
    slow = r"\boxed{\sum_{k=1}^{2000} kx}"
    assert paid("math", "timeout", [0.01, 60], Task("", "2001000x"), slow) == [0, 1]


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("code", Task("", info={"tests": "assert f(3) == 9"})),
        ("code_reasoning", Problem("induction", SQUARE, ["2", "3"], ["4", "9"]).task()),
    ],
)
def test_a_program_gets_no_more_than_memory_mb(name, problem):
    greedy = f"```python\nheld = bytearray(300 << 20)\n{SQUARE}\n```"
    assert paid(name, "memory_mb", [200, 1024], problem, greedy) == [0, 1]


def test_a_program_can_import_the_listed_packages():
    problem = Task("", info={"tests": "assert f(3) == 9"})
    assert paid("code", "packages", [[], ["idna"]], problem, f"import idna\n{SQUARE}") == [0, 1]


def test_a_language_sets_its_fences_stack_and_extra_memory():
    language = {"name": "sh", "aliases": ["dash"], "file": "main.sh", "run": ["sh", "main.sh"]}
    entry = {"name": "code", "memory_mb": 200, "language": language | {"stack_mb": 32, "extra_memory_mb": 100}}
    problem = Task("", info={"tests": [{"input": "", "output": f"{32 << 10}\n{300 << 10}"}]})
    replies = [f"```{label}\nulimit -s; ulimit -v\n```" for label in ("dash", "ruby")]
    assert rewards(entry, problem, replies) == [1, 0]


def test_held_back_tests_follow_their_number_and_seed():
    problem = Task("", SQUARE, {"entry_point": "f", "tests": [{"input": [n], "output": n * n} for n in (2, 9, 3000)]})

    def further(**options):
        with closing(build_verifier({"name": "held_back", **options})) as verifier:
            [exam] = asyncio.run(verifier._exams(problem))
        return [case["input"] for case in exam.suite.cases[3:]]

    first, second = further(tests=5), further(tests=5, seed=1)
    assert len(first) == len(second) == 5 and first != second


def test_a_patch_is_read_from_repos_and_compared_within_its_timeout(tmp_path):
    problem = task(files=None, repo="own/calc", base_commit=commit(tmp_path / "clones/own/calc", FILES))
    edit = Edit("calc/core.py", "    return n + 2", "    return n * 2")

    def reply(edit):
        return f"<think>Hm.</think><solution>{edit}</solution>"

    assert paid("patch", "repos", [str(tmp_path), str(tmp_path / "clones")], problem, reply(edit)) == [None, 1]
    long = reply(edit._replace(replacement=" " * 25_000))
    hurried, patient = paid("patch", "timeout", [0.005, 60], problem, long, repos=str(tmp_path / "clones"))
    assert hurried == -1 < 0 < patient


def test_sql_ignores_the_order_of_rows_where_the_task_says_so():
    schema, gold = "CREATE TABLE t (n); INSERT INTO t VALUES (1), (2);", "SELECT n FROM t ORDER BY n"
    problems = [Task("?", gold, {"schema": schema, "ordered": ordered}) for ordered in (True, False)]
    with closing(build_verifier("sql")) as verifier:
        assert [score(verifier, each, f"{gold} DESC").reward for each in problems] == [0, 1]


def test_bleu_s_case_and_tokenizer():
    cased, uncased = paid("bleu", "lowercase", [False, True], Task("?", "the cat sat down"), "THE CAT SAT DOWN")
    assert (cased, uncased) == (0, pytest.approx(1))
    whole, split = paid("bleu", "tokenize", ["13a", "zh"], Task("?", "秋天的傍晚很美"), "秋天的傍晚很冷")
    assert whole == 0 and split > 0.5


def test_guidance_reaches_the_judge_and_threshold_decides_on_its_probability():
    top = [{"token": "Yes", "logprob": math.log(0.7)}, {"token": "No", "logprob": math.log(0.3)}]
    with judge_server(lambda _: said("Yes", logprobs={"content": [{"token": "Yes", "top_logprobs": top}]})) as server:
        options = {"judge": server.settings | {"read": "probabilities"}, "guidance": "Spelling does not count."}
        assert paid("equivalence", "threshold", [0.6, 0.8], Task("?", "Paris"), "Parris", **options) == [1, 0]
    assert "Spelling does not count." in server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(("threshold", "reward"), [(0.7, 1), (0.9, 0)])
def test_a_claim_needs_the_threshold_s_probability(threshold, reward, monkeypatch):
    async def entails(self, method, pairs, cpu_seconds):
        return [0.8] * len(pairs)

    monkeypatch.setattr("verihub.sandbox.workers.WorkerPool.call", entails)
    with closing(build_verifier({"name": "entailment", "threshold": threshold})) as verifier:
        assert score(verifier, Task("?", info={"claims": ["It was bad."]}), "The toast was cold.").reward == reward


def test_format_weight_shares_the_probability_reward():
    async def policy(task, openings, text):
        return [0.2, 0.7]

    verifier = build_verifier({"name": "probability", "format_weight": 0.4})
    verifier.use_policy(policy)
    verdict = score(verifier, Task("?", "42"), "<think>So</think><answer>7</answer>")
    assert verdict.reward == pytest.approx(0.6 * 0.5 + 0.4)


def test_at_most_caps_a_part_before_its_weight():
    [verdict] = verdicts(
        {"name": "sum", "parts": [{"name": "exact", "at_most": 0.25, "weight": 2}]}, Task("?", "a"), ["a"]
    )
    assert (verdict.reward, verdict.parts) == (0.5, {"exact": 0.25})


def test_a_fallback_on_either_covers_wrong_answers_and_errors():
    parts, whens = ["math", {"name": "format", "pattern": "7"}], ["wrong", "error", "either"]
    assert paid("fallback", "when", whens, Task("?", "6"), r"\boxed{7}", parts=parts) == [1, 0, 1]
    assert paid("fallback", "when", whens, Task("?"), r"\boxed{7}", parts=parts) == [None, 1, 1]


def test_length_s_unit_and_thinking():
    assert paid("length", "unit", ["words", "characters"], Task("?"), "Two words", max=3) == [0, -1]
    assert paid("length", "thinking", [True, False], Task("?"), "<think>a b c d</think> Yes", max=3) == [-1, 0]


def test_an_episode_that_is_cut_off_gets_the_interaction_s_lowest_reward():
    [cut_off] = asyncio.run(grade(build_verifier({"name": "interaction", "lowest": -3}), Task("?"), [Verdict.wrong()]))
    assert cut_off.reward == -3
