"""A failed test's values reach the logs, and never the policy."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import verihub
from tests.support import episode, group, score, write_jsonl
from verihub import Task
from verihub.rollout.records import episode_record, verdict_record
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.code.inside.explaining import cut, shown

CALLS = {"entry_point": "f", "tests": [{"input": [n, "a"], "output": [n]} for n in (1, 2, 3)]}
LOOP = (
    "def check(candidate):\n    for given, wanted in [(1, [1]), (2, [2])]:\n        assert candidate(given) == wanted"
)
ONE = "def f(*given): return [1]"


@pytest.fixture(scope="module")
def verifier():
    with closing(build_verifier({"name": "code", "reward": "fraction", "sandbox": {"workers": 1}})) as built:
        yield built


@pytest.mark.parametrize(
    ("info", "reply", "detail"),
    [
        (CALLS, ONE, "input: f(2, 'a')\nexpected: [2]\nactual: [1]"),
        (CALLS, "def f(n, a): return [1 / 0]", "input: f(1, 'a')\nexpected: [1]"),
        (
            CALLS,
            "class list: pass\ndef f(n, a): return list()",
            "input: f(1, 'a')\nexpected: [1]\nactual: <list object>",
        ),
        (CALLS, "def f(n, a): return [n]", ""),
        ({"tests": [{"input": "1 2\n", "output": "3"}]}, "print(4)", "input: '1 2\\n'\nexpected: '3'\nactual: '4\\n'"),
        ({"tests": "assert f(1) == [1]\nassert f(2) == [2]"}, ONE, "test: assert f(2) == [2]\nlast returned: [1]"),
        (
            {"tests": LOOP, "entry_point": "f"},
            ONE,
            "test: assert candidate(given) == wanted\nwhere given = 2\nwhere wanted = [2]\nlast returned: [1]",
        ),
    ],
)
def test_the_first_failure_has_its_values(verifier, info, reply, detail):
    verdict = score(verifier, Task("", info=info), reply)
    assert verdict.detail == detail
    own = replace(episode(0), verdict=verdict)
    assert episode_record(group([own]), own).get("detail", "") == detail
    assert "detail" not in verdict_record(verdict)


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text("ab\n", max_size=400),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(), inner),
    )
)
def test_plain_data_is_shown_as_repr_starts(value):
    assert shown(value) == cut(repr(value))


def test_a_policy_is_told_no_hidden_value():
    visible, hidden = [{"input": [1], "output": 2}], [{"input": [31337], "output": 271828}]
    path = write_jsonl(
        "t.jsonl", [{"prompt": "Write f.", "entry_point": "f", "tests": hidden, "visible_tests": visible}]
    )
    tasks = {"path": Path(path).absolute(), "test_fraction": 0}
    verihub.register("hidden/f-v0", domain="code", tasks=tasks, verifier="code", interaction="visible_tests")
    with closing(verihub.make("hidden/f-v0")) as env:
        told = [env.reset(seed=0), env.step("def f(n): return 0"), env.step("def f(n): return 2")]
    assert [step[1:3] for step in told[1:]] == [(0, False), (0, True)]
    assert "This test fails" in told[1][0]
    assert "31337" not in str(told) and "271828" not in str(told)
