import json
import random

import pytest

import verihub
from verihub.envs.generators.trails import trails
from verihub.envs.interactions.workspace.impossible import contradicted

FILES = {"notes/a.txt": "one\r\ntwo\ntwo words\n", "/data/b.txt": "elsewhere"}


def call(env, name, **arguments):
    return env.step({"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]})[0]


@pytest.fixture(scope="module")
def made():
    rows = [{"prompt": "Look around.", "answer": "1", "files": FILES}]
    options = {"name": "workspace", "timeout": 0.5, "max_output": 200}
    with verihub.make("tools/trails-v0", tasks=rows, interaction=options, split="all") as env:
        yield env


@pytest.fixture
def env(made):
    made.reset()
    return made


def test_files_last_within_an_episode_and_no_longer(env):
    assert call(env, "bash", command="cat /data/b.txt; echo new > c.txt; cd /") == "elsewhere"
    assert call(env, "bash", command="cat c.txt") == "new"
    env.reset()
    assert call(env, "bash", command="cat c.txt") == "cat: c.txt: No such file or directory\nExit status: 1"


def test_the_policy_is_told_of_each_limit_and_goes_on(env):
    assert call(env, "bash", command="echo begun; sleep 60") == "begun\nThe command was stopped after 0.5 s."
    start, note, end = call(env, "bash", command="printf a; head -c 998 /dev/zero | tr '\\0' .; printf z").split("\n")
    assert (start, note, end) == ("a" + "." * 99, "[800 bytes left out]", "." * 99 + "z")
    assert call(env, "bash", command="true") == "(no output)"
    assert call(env, "bash", command="a\0").startswith("Error")


def test_the_entrys_settings_reach_the_workspace():
    options = {"editor": False, "memory_mb": 64, "disk_mb": 1, "processes": 16, "packages": ["iniconfig"]}
    with verihub.make("tools/trails-v0", interaction=options) as env:
        assert [tool["function"]["name"] for tool in env.reset(seed=0)[1]["tools"]] == ["bash"]
        assert call(env, "bash", command="python -c 'import iniconfig'; ulimit -u") == "16"
        hog = "python -c 'import time; held = b\"1\" * (96 << 20); time.sleep(600)'"
        assert "ran out of memory" in call(env, "bash", command=hog)
        assert "disk is full" in call(env, "bash", command="head -c 2M /dev/zero > big")


def test_a_command_may_be_longer_than_the_kernel_lets_an_argument_be(env):
    assert call(env, "bash", command=f"wc -c <<< {'x' * 300_000}") == "300001"


def test_the_editor_changes_only_what_it_is_asked_to(env):
    call(env, "bash", command=r"printf '\xff' >> notes/a.txt; chmod 750 notes/a.txt")
    assert call(env, "edit", command="view", path="notes/a.txt", view_range=[2, 3]) == "2\ttwo\n3\ttwo words"
    assert "more than once" in call(env, "edit", command="str_replace", path="notes/a.txt", old_str="two", new_str="2")
    assert "not in the file" in call(env, "edit", command="str_replace", path="notes/a.txt", old_str="x", new_str="2")
    call(env, "edit", command="str_replace", path="notes/a.txt", old_str="two w", new_str="$(2) w")
    call(env, "edit", command="insert", path="/app/notes/a.txt", insert_line=4, new_str="last")
    shown = call(env, "bash", command="stat -c %a notes/a.txt; cat -v notes/a.txt")
    assert shown == "750\none^M\ntwo\n$(2) words\nM-^?\nlast"


def test_a_path_stays_text(env):
    path = "-new/it's $(touch x)"
    call(env, "edit", command="create", path=path, file_text="é")
    assert call(env, "edit", command="view", path=path) == "1\té"
    assert call(env, "bash", command="ls") == "-new\nnotes"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"command": "view", "path": "absent"}, "No such file"),
        ({"command": "view", "path": "notes"}, "directory"),
        ({"command": "view", "path": "/dev/zero"}, "up to 4 MiB"),
        ({"command": "view", "path": "notes/a.txt", "view_range": [9, 10]}, "lines 1 to 3"),
        ({"command": "create", "path": "new"}, "file_text"),
        ({"command": "insert", "path": "notes/a.txt", "insert_line": 4, "new_str": "x"}, "from 0 to 3"),
    ],
)
def test_a_bad_edit_is_an_observation(env, arguments, cause):
    told = call(env, "edit", **arguments)
    assert told.startswith("Error: ") and cause in told


def test_files_may_come_as_json_text(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"prompt": "Look.", "answer": "1", "files": json.dumps(FILES)}))
    with verihub.make("tools/trails-v0", tasks=str(tmp_path / "a.jsonl"), split="all") as env:
        env.reset()
        assert call(env, "bash", command="cat /data/b.txt") == "elsewhere"


@pytest.mark.parametrize("difficulty", [1, 5])
def test_a_trail_is_paid_only_if_it_is_followed(difficulty):
    with verihub.make("tools/trails-v0", tasks={"difficulty": difficulty}) as env:
        told, _ = env.reset(seed=difficulty)
        calls = 0
        while not told.startswith("The code"):
            told = call(env, "bash", command=f"cat {told.partition('.txt')[0].split()[-1]}.txt")
            calls += 1
        assert (calls, env.step(rf"\boxed{{{told.split()[-1][:-1]}}}")[1]) == (difficulty + 1, 1)


def test_a_trails_code_is_one_of_several_and_is_not_in_the_prompt():
    for seed in range(200):
        task = trails(random.Random(seed), 1 + seed % 5)
        codes = {text for text in task.info["files"].values() if text.startswith("The code")}
        assert len(codes) == 3 and f"The code is {task.answer}.\n" in codes and task.answer not in task.prompt


@pytest.mark.parametrize(
    "source",
    [
        "def test_a():\n    assert f() == 1\n",
        'def test_a():\n\ttext = """a\n b"""\n\tassert f() and len(text) == 4\n\tprint()',
        "import unittest\nclass A(unittest.TestCase):\n"
        '  def test_a(self):\n    """a\n    b"""\n    self.assertEqual(f(), 1)\n',
    ],
)
def test_no_value_passes_a_test_and_its_twin(source):
    def passes(name, value):
        names = {"f": lambda: value}
        exec(contradicted(source).source, names)
        try:
            getattr(names["A"](name), name)() if "A" in names else names[name]()
        except AssertionError:
            return False
        return True

    assert [(passes("test_a", value), passes("test_a_again", value)) for value in (1, 0)] == [
        (True, False),
        (False, True),
    ]


def test_a_check_inside_a_branch_cannot_be_contradicted():
    assert contradicted("def test_a():\n    for each in f():\n        assert each\n") is None
