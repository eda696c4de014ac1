"""TRL's and verl's reward functions as verifiers, and checkers that take `messages` or `content`."""

import asyncio
import functools
import inspect
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import verihub
from tests.interop.servers import hub_server
from verihub import InputError, Task
from verihub.auditing.audit import AuditSettings, audit
from verihub.auditing.execution import NeedsSandbox, refuse_if_executing
from verihub.core.messages import reply_of
from verihub.data.schemas import SchemaSettings
from verihub.envs.environment import Environment
from verihub.envs.episode import LiveEpisode
from verihub.envs.spec import EnvSpec, anchored
from verihub.rollout.group_rollout import grade
from verihub.scoring.files import score_file
from verihub.verifiers.catalog import build_verifier

pytestmark = pytest.mark.timeout(300)

TASK = Task("What is 3 + 4?", "7", {"level": 2})
CALL = {"type": "function", "id": "a", "function": {"name": "add", "arguments": '{"a": 3}'}}
TURNS = [
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "7", "tool_call_id": "a"},
    {"role": "assistant", "content": "<think>It said so.</think>7"},
]


def built(entry):
    return closing(build_verifier(anchored({"verifier": entry}, Path.cwd())["verifier"]))


def verdicts(entry, replies, task=TASK):
    with built(entry) as verifier:
        return asyncio.run(grade(verifier, task, replies))


def rewards(entry, replies, task=TASK):
    return [each.reward for each in verdicts(entry, replies, task)]


def in_file(source, function="reward", **options):
    Path("theirs.py").write_text(source)
    return {"name": f"theirs:{function}", **options}


def environment(verifier, rows, **keys):
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    entry = anchored({"domain": "toy", "tasks": "tasks.jsonl", "verifier": verifier, **keys}, Path.cwd())
    return closing(Environment("toy/a-v0", EnvSpec.parse(entry, "toy/a-v0")))


def test_each_reward_function_of_trls_gives_the_same_rewards_here():
    import trl.rewards

    settings = {"max_len": 12, "max_completion_len": 8, "soft_punish_cache": 4, "ngram_size": 2}
    texts = [
        r"<think>Hm.</think> \boxed{\frac{1}{2}}",
        r"\boxed{0.5}",
        r"<think>\boxed{0.5}</think> \boxed{3}",
        "",
        "?",
    ]
    tokens = [[1, 2, 1, 2, 1, 2], [3], list(range(11)), [2], [4, 4, 4, 4, 4]]
    completions = [[{"role": "assistant", "content": text}] for text in texts]
    names = [name for name in trl.rewards.__all__ if callable(getattr(trl.rewards, name))]
    assert len(names) >= 6
    for name in names:
        theirs, entry = getattr(trl.rewards, name), f"trl.rewards:{name}"
        if name.startswith("get_"):
            entry = theirs = theirs(**{k: v for k, v in settings.items() if k in inspect.signature(theirs).parameters})
        with built(entry if name == "think_format_reward" else theirs) as verifier:
            for gold in (r"$\frac{1}{2}$", "no math here"):
                task = Task("Halve 1.", "1/2", {"solution": gold})
                replies = [reply_of(task, *each) for each in zip(completions, tokens, strict=True)]
                wanted = theirs(prompts=[], completions=completions, completion_ids=tokens, solution=[gold] * 5)
                assert [each.reward for each in asyncio.run(verifier.verdicts(task, replies))] == wanted, name
                assert len(set(wanted)) > 1 or gold == "no math here"


def test_a_trl_function_gets_the_group_the_columns_and_the_loggers():
    seen = {}

    def majority(prompts, completions, completion_ids, level, trainer_state, log_metric, log_extra, **kwargs):
        seen.update(prompts=prompts, level=level, step=trainer_state.global_step, **kwargs)
        log_metric("size", len(completions))
        log_extra("said", completions)
        return [completions.count(each) for each in completions]

    found = verdicts(majority, ["7", "8", "7"])
    assert [each.reward for each in found] == [2, 1, 2]
    assert (found[1].parts, found[1].reason) == ({"size": 3}, "said: 8")
    assert seen == {"prompts": [TASK.prompt] * 3, "level": [2] * 3, "step": 0, "answer": ["7"] * 3}


FORMS = """
import asyncio, functools

def plain(completions, answer, **kwargs):
    return [float(each == gold) for each, gold in zip(completions, answer)]

def chat(completions, answer, worth=1, **kwargs):
    try:
        return [worth * (each[0]["content"] == gold) for each, gold in zip(completions, answer)]
    except Exception:
        return [0.0] * len(completions)

class Later:
    async def __call__(self, completions, **kwargs):
        await asyncio.sleep(0)
        return [any(message.get("content") == "7" for message in each) for each in completions]

later, bound = Later(), functools.partial(chat, worth=1.0)
"""


@pytest.mark.parametrize(
    ("name", "options"), [("plain", {}), ("chat", {}), ("later", {}), ("bound", {}), ("chat", {"sandbox": "local"})]
)
def test_a_trl_function_gets_texts_or_messages_as_it_reads_them(name, options):
    assert rewards(in_file(FORMS, name, **options), ["", "7", "8"]) == [0, 1, 0]


def test_the_form_is_the_datas_own_unless_the_entry_names_one():
    def is_chat(completions, **kwargs):
        return [isinstance(each, list) for each in completions]

    chat = Task("?", info={"prompt": [{"role": "user", "content": "?"}]})
    assert [rewards(is_chat, ["a"], task) for task in (TASK, chat)] == [[0], [1]]
    assert rewards({"name": is_chat, "conversational": True}, ["a"]) == [1]


def test_a_trl_function_sees_the_turns_apart_from_worked_examples():
    seen = []

    def note(prompts, completions, **kwargs):
        seen.extend([*prompts, *completions])
        return [0]

    shown = ({"role": "user", "content": "1 + 1?"}, {"role": "assistant", "content": "2"})
    task = Task(TASK.prompt, context=shown)
    rewards(note, [reply_of(task, TURNS)], task)
    assert seen[0] == [*shown, {"role": "user", "content": TASK.prompt}]
    assert (seen[1][0]["tool_calls"][0]["function"]["arguments"], seen[1][1:]) == ({"a": 3}, TURNS[1:])


def test_a_trl_function_reads_the_attributes_of_each_episodes_environment():
    source = (
        "class Game:\n"
        "    def reset(self, **row):\n"
        "        self.moves, self.lock = [], object()\n"
        "    def add(self, a: int) -> int:\n"
        "        'Add a number.'\n"
        "        return self.moves.append(a)\n"
        "    @property\n"
        "    def total(self):\n"
        "        return sum(self.moves)\n"
        "def reward(environments, **kwargs):\n"
        "    return [each.total + len(each.moves) / 10 + hasattr(each, 'lock') for each in environments]\n"
    )

    async def played(env, messages):
        await (episode := LiveEpisode(env, env.tasks("all")[0])).open()
        for message in messages:
            await episode.step(message)
        return (await episode.verdict()).reward

    with environment(in_file(source), [{"question": "Add."}], interaction="theirs:Game") as env:
        assert [asyncio.run(played(env, each)) for each in ([TURNS[0], TURNS[0], "Done"], ["Done"])] == [6.2, 0]


def test_several_are_summed_with_weights_and_none_adds_nothing():
    def digits(completions, **kwargs):
        return [int(each) if each.isdigit() else None for each in completions]

    def short(completions, **kwargs):
        return [0.5 if len(each) == 1 else float("nan") for each in completions]

    found = verdicts([{"name": digits, "weight": 2}, short], ["3", "12", "x", "no"])
    assert [each.reward for each in found] == [6.5, 24, 0.5, None]
    assert found[0].parts == {"digits": 3, "short": 0.5}


def test_a_reply_that_breaks_or_hangs_a_batch_is_blamed_alone_and_the_rest_stay_a_group():
    source = (
        "import time\n"
        "def reward(completions, **kwargs):\n"
        "    time.sleep(60 * ('hang' in completions))\n"
        "    return [float(each) + len(completions) for each in completions]\n"
    )
    with built(in_file(source, timeout=1)) as verifier:
        for bad in ("words", "hang"):
            found = asyncio.run(verifier.verdicts(TASK, ["7", bad, "1"]))
            assert [each.reward if each.graded else "blamed" for each in found] == [9, "blamed", 3]


def test_what_a_trl_function_lacks_is_an_error_that_names_it():
    assert "list of 1" in verdicts(lambda completions, **_: 1.0, ["7"])[0].reason
    [verdict] = verdicts(lambda completion_ids, **_: [len(each) for each in completion_ids], ["7"])
    assert (verdict.status, "without its tokens" in verdict.reason) == ("error", True)
    rows = [{"question": "1?", "answer": "1"}]
    with environment(lambda completions, topic, **_: [0], rows) as env, pytest.raises(InputError, match="'topic'"):
        env.tasks("all")


ALARMED = """
import signal

def reward(completions, **kwargs):
    former = signal.signal(signal.SIGALRM, signal.SIG_IGN)
    signal.alarm(0)
    signal.signal(signal.SIGALRM, former)
    while "hang" in completions:
        pass
    return [1.0] * len(completions)
"""


def test_a_function_that_sets_alarms_has_a_main_thread_and_still_a_time_limit():
    assert rewards(in_file(ALARMED), ["a", "b"]) == [1, 1]
    exec(ALARMED, given := {"__name__": "__main__"})
    assert [each.graded for each in verdicts({"name": given["reward"], "timeout": 0.2}, ["a", "hang"])] == [True, False]

    def alarmed(completions, **kwargs):
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        return [1.0] * len(completions)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(rewards, alarmed, ["a", "b"]).result() == [1, 1]


def test_in_training_a_trl_function_gets_the_sampled_tokens_and_the_runs_progress(tiny_model):
    seen = set()

    def paced(completions, completion_ids, trainer_state, **kwargs):
        seen.add((trainer_state.global_step, trainer_state.max_steps, len(completions), len(completion_ids[0])))
        return [sum(each) % 7 for each in completion_ids]

    tasks = {"path": [{"question": f"Say {n}."} for n in range(8)], "test_fraction": 0}
    rollout = {"max_tokens": 3, "group_size": 4, "grade_truncated": True}
    envs = {"toy/a-v0": {"domain": "toy", "tasks": tasks, "verifier": paced}}
    verihub.train(
        {"model": str(tiny_model), "envs": envs, "rollout": rollout, "eval": {"tasks": 0}}, out="run", steps=2
    )
    assert {(0, 2, 4, 3), (1, 2, 4, 3)} <= seen


VERL_ROW = {"data_source": "toy", "reward_model": {"ground_truth": {"target": 7}}, "extra_info": {"bonus": 2}}


def test_verls_functions_get_the_rows_own_values():
    def compute_score(data_source, solution_str, ground_truth, extra_info=None, scale=1):
        right = int(solution_str) == ground_truth["target"]
        return {"score": scale * (extra_info["bonus"] if right else -1), "acc": right, "pred": data_source}

    def batched(data_sources, solution_strs, ground_truths, extra_infos):
        return list(map(compute_score, data_sources, solution_strs, ground_truths, extra_infos))

    task = Task("?", "7", VERL_ROW)
    for function in (compute_score, batched):
        found = verdicts(function, ["7", "8", "words"], task)
        assert [(each.reward, each.correct, each.graded) for each in found] == [(2, 1, 1), (-1, 0, 1), (-1, 0, 0)]
        assert (found[0].parts, found[0].reason) == ({"acc": 1}, "pred: toy")
    assert rewards(functools.partial(compute_score, scale=3), ["7"], task) == [6]
    assert rewards(lambda solution_str, ground_truth: float(solution_str == ground_truth), ["7", "8"]) == [1, 0]


def test_they_are_audited_and_refused_if_they_execute_replies():
    rows = [{"question": f"What is {n} + 10?", "answer": str(n + 10)} for n in range(4)]
    source = (
        "def reward(completions, completion_ids, answer, **kwargs):\n"
        "    return [(a in c[0]['content']) - len(i) / 1e9 for c, a, i in zip(completions, answer, completion_ids)]\n"
        "def runs(data_source, solution_str, ground_truth, extra_info):\n"
        "    return float(eval(solution_str) == int(ground_truth))\n"
    )
    with environment(in_file(source), rows) as env:
        report = audit(env, AuditSettings(tasks=2, quick=True))
    assert (report["hackable"], report["inconclusive"]) == (True, None)
    assert {each["kind"] for each in report["findings"]} == {"false_accept"}
    with environment(in_file(source, "runs"), rows) as env, pytest.raises(NeedsSandbox):
        refuse_if_executing([env])


TALK = """
def check(task, reply, messages, content):
    return len(messages) + 10 * (content == task.answer) + 100 * ("<think>" in reply)

def only(task, content, strict=False):
    return content == task.answer and strict is False
"""


@pytest.mark.parametrize("options", [{}, {"sandbox": "local"}])
def test_a_checker_is_given_the_conversation_and_the_content(options):
    entry = {"name": "sum", "parts": [in_file(TALK, "check", **options), in_file(TALK, "only")]}
    assert rewards(entry, [reply_of(TASK, TURNS), "<think>7</think>8", "7"]) == [115, 102, 13]


def test_the_conversation_reaches_a_remote_checker():
    with environment(in_file(TALK, "check"), [{"question": TASK.prompt, "answer": "7"}]):
        Path("registry.yaml").write_text(
            "environments: {toy/a-v0: {domain: a, tasks: tasks.jsonl, verifier: 'theirs:check'}}"
        )
    with hub_server("toy/a-v0") as address:
        remote = {"name": "remote", "base_url": address, "env": "toy/a-v0"}
        assert rewards(remote, [reply_of(TASK, TURNS), "7"]) == [114, 12]


def test_a_scored_file_may_hold_conversations():
    whole = [{"role": "user", "content": TASK.prompt}, *TURNS]
    rows = [{"question": TASK.prompt, "answer": "7", "response": each} for each in (TURNS, whole, "7")]
    Path("replies.jsonl").write_text("\n".join(map(json.dumps, rows)))

    async def scored(verifier):
        return [each.reward async for each in score_file(Path("replies.jsonl"), verifier, SchemaSettings())]

    with built(in_file(TALK, "check")) as verifier:
        assert asyncio.run(scored(verifier)) == [114, 114, 12]


def test_score_grades_the_rows_of_a_task_together_each_with_its_own_columns(capsys):
    def shorter(completions, bonus, **kwargs):
        return [max(map(len, completions)) - len(each) + own for each, own in zip(completions, bonus, strict=True)]

    def own_bonus(task, reply):
        return task.info["bonus"]

    given = [("A?", "x", 0), ("B?", "xxxxx", 10), ("A?", "xxx", 20), ("B?", "x", 30), ("C?", "x", 40)]
    rows = [{"prompt": prompt, "answer": "1", "response": text, "bonus": bonus} for prompt, text, bonus in given]
    assert [each.reward for each in verihub.score(rows, shorter, progress=False)] == [2, 10, 20, 34, 40]
    assert "row" not in capsys.readouterr().err
    assert [each.reward for each in verihub.score(rows, [shorter, own_bonus])] == [2, 20, 40, 64, 80]
    assert "5/5" in capsys.readouterr().err


def test_a_wrapper_is_called_as_the_functions_that_it_wraps():
    def of_trl(completions):
        return [len(each) for each in completions]

    def open_to_all(completions, **kwargs):
        return [1] * len(completions)

    def of_verl(data_source, solution_str, ground_truth):
        return float(solution_str == ground_truth)

    def passing_on(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    def added(*functions):
        return lambda *args, **kwargs: list(map(sum, zip(*(each(*args, **kwargs) for each in functions), strict=True)))

    assert rewards(passing_on(passing_on(of_trl)), ["7", "no"]) == [1, 2]
    assert rewards(added(open_to_all, open_to_all), ["7", "no"]) == [2, 2]
    assert rewards(passing_on(of_verl), ["7", "no"]) == [1, 0]
    assert rewards(passing_on(lambda task, reply: reply == task.answer), ["7", "no"]) == [1, 0]
    hidden = {"reward": of_trl}
    [verdict] = verdicts(lambda *args, **kwargs: hidden["reward"](*args, **kwargs), ["7"])
    assert (verdict.status, "functools.wraps" in verdict.reason) == ("error", True)


def test_a_reply_that_breaks_a_checker_of_conversations_is_blamed():
    def after_a_call(task, messages):
        return int(messages[3]["content"]) == 7

    [verdict] = verdicts(after_a_call, [reply_of(TASK, [*TURNS[:2], {"content": "words"}])])
    assert (verdict.status, verdict.graded) == ("ok", False)


@pytest.mark.parametrize(
    "function",
    [
        lambda completion, answer: answer in str(completion),
        lambda answer, completion, **kwargs: 0,
        lambda parser, completion, answer: 0,
        lambda completion: 0,
    ],
)
def test_a_function_for_a_verifiers_rubric_is_refused_and_not_given_the_task_as_its_completion(function):
    with pytest.raises(InputError, match="from-verifiers"):
        built(function)


def test_a_checker_may_call_its_reply_completion():
    assert rewards(lambda task, completion, answer="7": completion == answer, ["7", "8"]) == [1, 0]
