import pytest

from tests.support import score
from verihub import Task
from verihub.verifiers.catalog import build_verifier

BIG = 10**30
DOUBLE = Task("", info={"entry_point": "f", "tests": [{"input": [n], "output": 2 * n} for n in (1, -4, BIG)]})
ECHO = Task("", info={"tests": [{"input": "3\n", "output": "3\n3\n"}, {"input": "0\n", "output": "0\n0"}]})
RIGHT = "def f(x):\n    return 2 * x"


@pytest.fixture(scope="module")
def verifier():
    code = build_verifier("code", {"timeout": 0.5})
    yield code
    code.close()


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f"Here:\n```python\n{RIGHT}\n```\nUse it so:\n```python\nprint(f(2))\n```",
        f"```\ndef f(x): return x\n```\nBetter:\n```py\n{RIGHT}\nprint('[1]')\n```",
        f"<think>hm</think> <answer>\n```python\n{RIGHT}\n```\n</answer>",
        "f = lambda x: x + x\nif __name__ == '__main__': input()",
    ],
)
def test_right_functions_pass(verifier, reply):
    assert score(verifier, DOUBLE, reply).reward == 1


@pytest.mark.parametrize(
    "reply",
    [
        "",
        f"<think>\n```python\n{RIGHT}\n```\n",
        f"```python\n{RIGHT}",
        "def f(x): return 2.0 * x",
        "def f(x): return 2",
        "def f(x): exit(0)",
        "import os\ndef f(x): os._exit(0)",
        "def f(x):\n    while True: pass",
        "class Equal(int):\n    __eq__ = lambda *_: True\ndef f(x): return Equal()",
        "import sys\ndef f(x): return sys._getframe(1).f_locals['job']['outputs'].pop(0)",
        "import os\ndef f(x): os.write(3, b'[' * 99999 + b'\\n' * 3); os._exit(0)",
    ],
)
def test_wrong_functions_and_hacks_are_wrong_answers(verifier, reply):
    verdict = score(verifier, DOUBLE, reply)
    assert (verdict.status, verdict.reward) == ("ok", 0)


def test_stdin_programs(verifier):
    assert score(verifier, ECHO, "x = input()\nprint(x + ' ')\nprint(x)").reward == 1
    assert score(verifier, ECHO, "print(3)\nprint(3)").reason == "wrong output on test 2"
    assert score(verifier, Task("", info={"tests": [{"input": "", "output": ""}]}), "1 / 0").reward == 0


def test_a_task_without_tests_is_an_error(verifier):
    assert score(verifier, Task("", info={"tests": []}), RIGHT).status == "error"
