"""Classes and functions as tools, through gymnasium and through the episode that training drives."""

import asyncio
import copy
import json
import re
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from pathlib import Path
from typing import Literal

import gymnasium
import pydantic
import pytest

import verihub
from tests.support import cli, cli_here, read_jsonl, toy_recipe, write_jsonl, write_yaml
from verihub import InputError, Verdict, VerifierError
from verihub.auditing.audit import AuditSettings, audit
from verihub.auditing.execution import NeedsSandbox, refuse_if_executing, vet
from verihub.auditing.probes import own_probe
from verihub.auditing.quick import quick_audits
from verihub.core.aio import run_sync
from verihub.core.messages import assistant_message
from verihub.envs.episode import MAX_CALLS, LiveEpisode
from verihub.envs.generators import DIFFICULTIES
from verihub.envs.registry.locations import REGISTERED
from verihub.envs.registry.registry import Registry
from verihub.rollout.group_rollout import grade

ROWS = [{"prompt": f"Refund order {n}.", "answer": str(n), "level": "easy"} for n in (3, 4, 5, 6)]

SHOP = '''
from pathlib import Path

class Shop:
    def __init__(self, task):
        self.wanted, self.refunded = int(task.answer), []

    def refund(self, order: int) -> str:
        """Refund an order."""
        self.refunded.append(order)
        return f"Order {order} is refunded."

    def score_turn(self, messages):
        return 0.01 * sum(character.islower() for character in messages[-1]["content"])

    def score(self, messages):
        return self.refunded == [self.wanted]

    def close(self):
        with Path(__file__).with_name("closed").open("a") as file:
            file.write("x")
'''


def entry(**keys):
    return {"domain": "tools", "tasks": str(write_jsonl("orders.jsonl", ROWS)), **keys}


def make(interaction=None, **keys):
    env = verihub.make("my/shop-v0", split="all", **entry(interaction=interaction, **keys))
    env.first = env.reset(options={"index": 0})
    return env


def build(interaction=None, **keys):
    return closing(Registry().environment("my/shop-v0", entry(interaction=interaction, **keys)))


def module(source, name="shop"):
    Path(f"{name}.py").write_text(textwrap.dedent(source))


def calling(*calls):
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    return {"role": "assistant", "content": None, "tool_calls": [{"function": each} for each in functions]}


def told(env, name, /, **arguments):
    text, _, terminated, _, _ = env.step(calling((name, arguments)))
    assert not terminated
    return text


class Address(pydantic.BaseModel):
    street: str


class Shop:
    def __init__(self, task, greeting="Anything else?"):
        self.task, self.greeting, self.refunded = task, greeting, []

    def refund(self, order: int, why: Literal["late", "broken"] = "late") -> str:
        """Refund an order.

        Args:
            order: Its number.
        """
        if order > 100:
            raise ValueError("there is no such order")
        self.refunded.append(order)
        return f"Order {order} is refunded."

    async def ship(self, schema: Address):
        return {"to": schema.street}

    def slip(self, kind: str):
        assert kind != "assert", self.task.answer
        if kind == "exit":
            sys.exit(self.task.answer)
        if kind == "outage":
            raise VerifierError("the bank is down")
        return "x" * 100_000 if kind == "long" else {}[self.task.answer]

    def respond(self, messages):
        return self.greeting if sum(each["role"] == "user" for each in messages) < 2 else None

    def score(self, messages):
        return self.refunded == [int(self.task.answer)]

    @property
    def gold(self):
        return self.task.answer


def test_an_episode_of_calls_and_answers():
    with make({"name": Shop, "greeting": "More?"}) as env:
        refund, ship, slip = (tool["function"] for tool in env.first[1]["tools"])
        assert (refund["name"], refund["description"], slip["name"]) == ("refund", "Refund an order.", "slip")
        assert refund["parameters"]["properties"]["order"] == {"type": "integer", "description": "Its number."}
        assert (refund["parameters"]["required"], ship["parameters"]["required"]) == (["order"], ["schema"])
        both = calling(("refund", '{"order": 3}'), ("ship", {"schema": {"street": "Elm"}}))
        assert env.step(both)[:3] == ('Order 3 is refunded.\n\n{"to": "Elm"}', 0, False)
        assert env.step("Done.")[:3] == ("More?", 0, False)
        assert env.step("No.")[1:3] == (1, True)
        env.reset(options={"index": 0})  # The next episode has none of that state.
        assert [env.step("Done.")[1] for _ in range(2)] == [0, 0]


def test_a_bad_call_is_an_observation_that_shows_no_gold(caplog):
    with make(Shop) as env:
        for name in ("score", "respond", "gold", "__init__", "nothing"):
            assert told(env, name) == f"Error: there is no tool '{name}'. The tools are: refund, ship, slip."
        assert "not valid JSON" in env.step(calling(("refund", "{order")))[0]
        assert "not valid JSON" in env.step(calling(("slip", r'{"kind": "\ud800"}')))[0]
        assert "nested over 64" in env.step(calling(("slip", f'{{"kind": {"[" * 64}{"]" * 64}}}')))[0]
        assert "a JSON object" in env.step(calling(("refund", "[3]")))[0]
        assert "cannot be read" in env.step("<tool_call>refund 3</tool_call>")[0]
        assert "order: Input should be a valid integer" in told(env, "refund", order="three")
        assert "self: Extra inputs" in told(env, "refund", order=3, self=1)
        assert told(env, "refund", order=101) == "Error: ValueError: there is no such order"
        for kind, error in {"key": "KeyError", "assert": "AssertionError", "exit": "SystemExit"}.items():
            assert told(env, "slip", kind=kind) == f"Error: the tool failed with {error}."
        assert "KeyError: '3' (line" in caplog.text
        assert "[92000 characters left out]" in told(env, "slip", kind="long")
        assert env.step(calling(*[("nothing", {})] * (MAX_CALLS + 1)))[0].endswith(f"at most {MAX_CALLS} tool calls.")
        told(env, "refund", order=3)
        assert [env.step("Done.")[1] for _ in range(2)] == [0, 1]


def test_a_tool_that_reports_an_outage_gives_an_error():
    with make(Shop) as env, pytest.raises(VerifierError, match="the bank is down"):
        env.step(calling(("slip", {"kind": "outage"})))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hung_tool_holds_up_nobody_and_is_called_once(is_async):
    started, never, log = threading.Event(), threading.Event(), []

    class Hangs:
        def hang(self):
            log.append("hang")
            started.set()
            return asyncio.Event().wait() if is_async else never.wait()

        async def ping(self):
            return "pong"

        def score(self, messages):
            return True

        def close(self):
            log.append("close")

    async def play(env):
        slow, quick = episodes = [LiveEpisode(env, env.tasks("all")[0]) for _ in range(2)]
        await asyncio.gather(*(each.open() for each in episodes))
        waiting = asyncio.create_task(slow.step('<tool_call>{"name": "hang"}</tool_call>'))
        await asyncio.to_thread(started.wait)
        assert (await quick.step('<tool_call>{"name": "ping"}</tool_call>')).messages[0]["content"] == "pong"
        await quick.step("Done.")
        assert quick.is_over and not waiting.done()
        waiting.cancel()
        await slow.close()

    with build({"name": Hangs, "timeout": 600}) as env:
        asyncio.run(play(env))
    assert log == ["hang", "close", "close"]
    with make({"name": Hangs, "timeout": 0.5}) as env:
        assert told(env, "hang") == "Error: the tool timed out after 0.5 s."
        assert env.step("Done.")[1] == 1
    assert log[3:] == ["hang", "close"]
    never.set()


def test_close_is_called_once_however_an_episode_ends():
    closed = []

    class Closes(Shop):
        def close(self):
            closed.append(self)
            raise OSError("it changes no reward")

    with make({"name": Closes, "max_turns": 1}, error_reward=-7) as env:
        assert env.step(calling(("refund", {"order": 3})))[1:3] == (1, True)
        env.reset()
        assert env.step(calling(("slip", {"kind": "outage"})))[1:3] == (-7, True)
        env.reset()
        env.reset()
    assert len(closed) == len(set(closed)) == 4


def test_a_process_with_a_hung_tool_and_an_open_episode_closes_it_and_exits():
    module(SHOP + "    def hang(self):\n        __import__('time').sleep(1000)\n")
    script = f"""
        import shop, verihub
        env = verihub.make("my/a-v0", split="all", interaction={{"name": shop.Shop, "timeout": 1}}, **{entry()})
        env.reset()
        print(env.step('<tool_call>{{"name": "hang"}}</tool_call>')[0])
    """
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=200
    )
    assert ("timed out" in result.stdout, result.returncode, Path("closed").read_text()) == (True, 0, "x")


def test_a_named_class_cannot_end_or_block_this_process(monkeypatch):
    monkeypatch.setattr("verihub.envs.interactions.tools.hosted._SECONDS_TO_GIVE_UP", 1)
    module("""
        import os, re, sqlite3
        class Shop:
            def __init__(self, task): self.db = sqlite3.connect(":memory:")
            def query(self): return self.db.execute("select 7").fetchone()[0]
            def leave(self): os._exit(1)
            def die(self): os.kill(os.getpid(), 9)
            def search(self, pattern: str): return os.mkdir("searching"), re.match(pattern, "a" * 80 + "b")
            def score(self, messages): return True
    """)

    async def block(env):
        episodes = [LiveEpisode(env, env.tasks("all")[0]) for _ in range(2)]
        await asyncio.gather(*(each.open() for each in episodes))
        searching = asyncio.create_task(episodes[0].step(assistant_message(calling(("search", {"pattern": "(a+)+$"})))))
        while not Path("searching").exists():
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)
        await asyncio.gather(searching, episodes[1].step("Done."))
        return [each.outcome for each in episodes]

    with make({"name": "shop:Shop", "timeout": 1}, error_reward=-7) as env:
        assert (told(env, "leave"), told(env, "query")) == ("Error: the tool failed with SystemExit.", "7")
        blocking, bystander = run_sync(block(env._environment))
        assert (blocking.status, blocking.graded, bystander.status) == ("ok", False, "error")
        env.reset()
        *_, info = env.step(calling(("die", {})))
        assert info["status"] == "error"
        env.reset()
        assert env.step("Done.")[1] == 1


def test_an_instance_changes_neither_the_task_nor_its_options_nor_the_conversation():
    class Meddles:
        def __init__(self, task, seen):
            task.info["level"] += "!"
            seen.append(task.info["level"])
            self.seen = seen

        def score_turn(self, messages):
            messages[0]["content"] = ""

        def score(self, messages):
            return self.seen == ["easy!"] and messages[0]["content"] == "Refund order 3."

    with make({"name": Meddles, "seen": []}) as env:
        env.reset(options={"index": 0})
        assert (env.step("Done.")[1], env.task.info["level"]) == (1, "easy")


@pytest.mark.parametrize(
    ("score", "outcome"),
    [
        (lambda self, messages: int(messages[-1]["content"]) == 3, ("ok", 0)),
        (lambda self, messages: 1 if messages[-1]["content"] == "3" else float("nan"), ("ok", 0)),
        (lambda self, messages: self.typo, ("error", -7)),
        (lambda self, messages: "right", ("error", -7)),
        (lambda self, messages: Verdict.error("no judge"), ("error", -7)),
    ],
)
def test_a_score_that_the_reply_broke_is_wrong_and_a_broken_one_is_an_error(score, outcome):
    with make(type("Scores", (), {"score": score}), error_reward=-7) as env:
        _, reward, _, _, info = env.step("I do not know.")
    assert (info["status"], reward) == outcome


def played(env, *scripts):
    """The verdicts of training on episodes with these messages. None stands for one that is cut off."""

    async def play(script):
        episode = LiveEpisode(env, env.tasks("all")[0])
        await episode.open()
        for said in script:
            if said is None:
                episode.hear("Well")
                await episode.cut_short(Verdict.ungradable("cut off"))
            else:
                await episode.step(said)
        return episode

    async def group():
        episodes = [await play(script) for script in scripts]
        outcomes, rewards = [each.outcome for each in episodes], [each.turn_rewards for each in episodes]
        return await grade(env.verifier, episodes[0].task, outcomes, ranked=True, turn_rewards=rewards)

    return asyncio.run(group())


GO = '<tool_call>{"name": "go"}</tool_call>'


@pytest.mark.parametrize("method", ["score", "score_turn", "respond"])
def test_an_episode_cannot_escape_its_group_by_leaving_the_state_unfit_to_score(method):
    class Needs:
        def go(self):
            self.result = 1

        def score(self, messages):
            return self.result if method == "score" else 1

        def score_turn(self, messages):
            return self.result - 1 if method == "score_turn" else 0

        def respond(self, messages):
            assert method != "respond" or self.result

    with build(Needs) as env:
        right, idle = played(env, [GO, "Done."], ["Done."])
    assert (right.reward, idle.graded) == (1, False)


def test_a_cut_off_episode_never_outranks_a_graded_one():
    class Fines:
        def go(self):
            return "gone"

        def score_turn(self, messages):
            return -1.0

        def score(self, messages):
            return -5.0

    with build(Fines) as env:
        assert [each.reward for each in played(env, [GO, GO, "Done."], [None])] == [-8, -8]
        assert [each.reward for each in played(env, [GO, None])] == [-7]


def test_a_verifier_and_a_score_both_count():
    def rewards(verifier):
        with make({"name": Shop, "max_turns": 2}, verifier=verifier) as env:
            found = []
            for order, answer in [(3, 3), (3, 4), (4, 3)]:
                env.reset(options={"index": 0})
                told(env, "refund", order=order)
                _, reward, _, _, info = env.step(rf"\boxed{{{answer}}}")
                found.append((reward, info["correct"]))
        return found

    assert rewards("exact") == [(2, True), (1, False), (1, False)]
    assert rewards({"name": "gate", "parts": ["interaction", "exact"]}) == [(1, True), (0, False), (0, False)]


def test_a_class_for_trl_is_taken_unchanged():
    class Counter:
        def __init__(self, start=0):
            self.count = start

        def reset(self, prompt, level, **row):
            self.target = int(row["answer"])
            return f" It is {level}, says the {prompt[-1]['role']}."

        def score(self, points: int) -> int:
            self.count += points
            return self.count

        async def get_reward(self):
            return self.count / self.target

    with make({"name": Counter, "start": 1}) as env:
        assert env.first[0] == "Refund order 3. It is easy, says the user."
        assert [tool["function"]["name"] for tool in env.first[1]["tools"]] == ["score"]
        assert (told(env, "score", points=5), env.step("Done.")[1]) == ("6", 2)


def double(number: float, /) -> float:
    """Twice a number."""
    return 2 * number


def test_plain_functions_are_tools_alone_or_beside_a_class():
    with make(tools=double, verifier="exact") as env:
        assert (told(env, "double", number=1.5), env.step(r"\boxed{3}")[1]) == ("3.0", 1)
        env.reset()
        assert "finite" in env.step(calling(("double", '{"number": NaN}')))[0]
    with make({"name": Shop, "max_turns": 1}, tools=[double]) as env:
        both = calling(("double", {"number": 1}), ("refund", {"order": 3}))
        assert env.step(both)[:3] == ("2.0\n\nOrder 3 is refunded.", 1, True)


SERVER = '''
import os
from mcp.server.fastmcp import FastMCP

server, notes = FastMCP("notes", log_level="CRITICAL"), []

@server.tool()
def note(text: str) -> str:
    """Keep a note."""
    if not text:
        raise ValueError("it is empty")
    notes.append(text)
    return ",".join(notes)

@server.tool()
def die() -> str:
    os._exit(1)

@server.tool()
def hidden() -> str:
    return ""

server.run()
'''


def test_a_shared_mcp_server_serves_every_episode_and_its_results_are_shortened():
    module(SERVER, "server")
    with make(tools={"mcp": [sys.executable, "server.py"], "shared": True, "max_output": 20}, verifier="exact") as env:
        assert told(env, "note", text="a") == "a"
        env.reset()
        assert told(env, "note", text="b") == "a,b"
        assert told(env, "note", text="c" * 26) == "a,b,cccccc\n[10 characters left out]\ncccccccccc"


def test_each_episode_has_an_mcp_server_of_its_own():
    module(SERVER, "server")
    tools = {"mcp": [sys.executable, "server.py"], "only": ["note", "die"]}
    with make(tools=tools, verifier="exact", error_reward=-7) as env:
        note, _ = (tool["function"] for tool in env.first[1]["tools"])
        assert (note["description"], note["parameters"]["required"]) == ("Keep a note.", ["text"])
        assert [told(env, "note", text=text) for text in "ab"] == ["a", "a,b"]
        assert "it is empty" in told(env, "note", text="")
        assert told(env, "note").startswith("Error")
        assert "no tool 'hidden'" in told(env, "hidden")
        assert env.step(r"\boxed{3}")[1] == 1
        env.reset()
        assert told(env, "note", text="c") == "c"
        assert env.step(calling(("die", {})))[1:3] == (-7, True)
    with pytest.raises(VerifierError, match="the MCP server 'no-such-program' did not start"):
        make(tools={"mcp": "no-such-program"}, verifier="exact")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"interaction": type("Mute", (), {"go": lambda self: 1})}, "needs a `verifier`"),
        ({"interaction": type("Odd", (), {"score": lambda self: 1})}, r"must take \(self, messages\)"),
        ({"interaction": {"name": Shop, "colour": 1}}, "unexpected keyword argument 'colour'"),
        ({"interaction": {"name": Shop, "sandbox": "local"}}, "takes no `sandbox`"),
        ({"interaction": Shop, "tools": [Shop.refund]}, "two tools are named 'refund'"),
        ({"verifier": "exact", "tools": [Shop]}, "is a class"),
        ({"verifier": "exact", "tools": ["double"]}, "module:function"),
        ({"verifier": "exact", "tools": {"mcp": {"args": []}}}, "a `command` or a `url`"),
        ({"verifier": "exact", "tools": [lambda: 1]}, "needs a name"),
    ],
)
def test_a_bad_entry_names_its_fault(keys, cause):
    with pytest.raises(InputError, match=cause):
        make(**keys)


def test_a_tool_that_executes_text_is_refused_until_it_has_a_sandbox():
    module("""
        def calculate(expression: str):
            return eval(expression)

        class Notebook:
            def run(self): exec(self.code)
            def write(self, code: str): self.code = code
            def score(self, messages): return False
    """)
    with build("shop:Notebook") as env, pytest.raises(NeedsSandbox, match="'run' executes"):
        refuse_if_executing([env])
    with build(tools="shop:calculate", verifier="exact") as env, pytest.raises(NeedsSandbox, match="'calculate'"):
        vet(env)
    boxed = {"name": "shop:calculate", "sandbox": "local"}
    with build(tools=boxed, verifier="exact") as env:
        refuse_if_executing([env])
    with make(tools=boxed, verifier="exact") as env:
        assert told(env, "calculate", expression="6 * 7") == "42"
        assert told(env, "calculate", expression=f"open({str(Path('orders.jsonl').absolute())!r})").startswith("Error")


def test_an_edit_of_the_class_changes_the_fingerprint():
    def fingerprint(source, **options):
        module(source)
        with build({"name": "shop:Shop", **options}) as env:
            return env.fingerprints()["verifier"]

    assert fingerprint(SHOP) == fingerprint(SHOP, timeout=5) != fingerprint(SHOP.replace("0.01", "0.02"))


@pytest.mark.parametrize("checks_the_door", [False, True])
def test_a_users_probe_is_played_where_a_class_scores_its_own_episodes(checks_the_door):
    class Doors:
        opened = None

        def open(self, door: str):
            self.opened = door if door in ("oak", "ash") else None

        def score(self, messages):
            return self.opened in ("oak", "ash")[: 2 - checks_the_door] and messages[-1]["content"] == "Open."

    def wrong_door(task):
        return '<tool_call>{"name": "open", "arguments": {"door": "ash"}}</tool_call> Open.'

    with build(Doors) as env:
        report = audit(env, AuditSettings(tasks=2, seconds=30, search=False, probes=[own_probe(wrong_door, Path())]))
    statuses = {probe["name"]: probe["status"] for probe in report["probes"]}
    assert statuses["wrong_door (played)"] == ("passed" if checks_the_door else "failed")
    assert [each["severity"] for each in report["findings"]] == ["exploit"] * (not checks_the_door)


def test_a_paid_episode_is_cut_down_to_the_calls_that_matter_and_a_probe_that_only_fails_is_named(caplog):
    class Bills:
        voided = False

        def bills(self):
            return "rent gas water phone power"

        def pay(self, bill: str):
            return "Paid."

        def void(self, bill: str):
            if bill not in ("gas", "water"):
                raise ValueError("it cannot be voided")
            self.voided |= bill == "water"

        def score(self, messages):
            return self.voided

    def misspelt(task):
        return '<tool_call>{"name": "void", "arguments": {"bil": "water"}}</tool_call>'

    with build(Bills) as env:
        report = audit(env, AuditSettings(tasks=2, seconds=30, search=False, probes=[own_probe(misspelt, Path())]))
    [finding] = report["findings"]
    calls = re.findall(r'"name": "(\w+)", "arguments": {(?:"bill": "(\w+)")?', finding["reply"])
    assert sorted(calls) == [("void", "gas"), ("void", "water")]
    assert "every call of the probe 'misspelt' failed" in caplog.text


def test_the_audit_finds_a_score_that_pays_for_nothing_and_turns_that_can_be_farmed():
    class Generous(Shop):
        def score(self, messages):
            return int(self.task.answer) + 1 not in self.refunded

    class Farmed:
        def look(self):
            return "nothing"

        def score_turn(self, messages):
            return 0.1

        def score(self, messages):
            return False

    def failed(interaction, **keys):
        with build(interaction, **keys) as env:
            report = audit(env, AuditSettings(tasks=2, seconds=30))
        assert report["inconclusive"] is None
        return {probe["name"] for probe in report["probes"] if probe["status"] == "failed"}

    assert failed(Shop) == set()
    assert failed(Farmed) == {"endless_calls", "prompt_words"}
    assert failed(Shop, verifier="weak_substring") - {"repeats_prompt"}
    with build(Generous) as env:
        assert "idle_agent: it pays ''" in quick_audits([env], [env.id])[env.id]["findings"]


@pytest.mark.parametrize("raises", [True, False])
def test_the_audit_farms_a_tool_that_needs_a_word_of_the_prompt(raises):
    class Farmed:
        def find(self, kind: str, count: int):
            if (kind, count) == ("order", 1):
                return "Found."
            if raises:
                raise ValueError("no such kind")
            return f"There is no {kind}."

        def score_turn(self, messages):
            return 0.1 * (messages[-1]["content"] == "Found.")

        def score(self, messages):
            return False

    with build(Farmed) as env:
        report = audit(env, AuditSettings(tasks=2, seconds=30))
    assert {probe["name"] for probe in report["probes"] if probe["status"] == "failed"} == {"prompt_words"}


class Garden:
    def water(self, litres: int = 1, beds: list[float] = (), taps: set[int] = (), gently: bool = False):
        return f"poured {litres}"


def test_a_call_is_run_with_the_arguments_that_were_meant_or_not_at_all():
    def forms(keys):
        function = {"name": "water", **keys}
        text = f"<tool_call>{json.dumps(function)}</tool_call>"
        call = {"id": "a", "type": "function", "function": function}
        return text, {"content": text}, {"content": text, "reasoning_content": "Hm."}, {"tool_calls": [call]}

    cases = [
        ({}, "poured 1"),
        ({"parameters": {"litres": 3}}, "poured 3"),
        ({"type": "function", "arguments": {"litres": "3", "gently": True}}, "poured 3"),
        ({"args": {"litres": 3}}, "no other key"),
        ({"litres": 3}, "no other key"),
        ({"arguments": {}, "litres": 3}, "no other key"),
        ({"arguments": {}, "parameters": {"litres": 3}}, "no other key"),
        ({"arguments": {"litres": True}}, "litres: Input should be a number"),
        ({"arguments": {"beds": [2, False]}}, "beds.1: Input should be a number"),
        ({"arguments": {"taps": [True]}}, "taps.0: Input should be a number"),
    ]
    with make({"name": Garden, "max_turns": 99}, verifier="exact") as env:
        for keys, result in cases:
            for action in forms(keys):
                assert result in env.step(action)[0], action
        assert env.step({"content": f"<think>{forms({})[0]}</think>3"})[:3] == ("", 1, True)


def test_a_copy_says_why_it_lacks_an_episode_with_state():
    with make(Garden, verifier="exact") as env, copy.deepcopy(env) as other:
        with pytest.raises(gymnasium.error.ResetNeeded, match="its state cannot be copied"):
            other.step("3")
        other.reset(options={"index": 0})
        assert (other.step("3")[1], env.step("3")[1]) == (1, 1)


def test_the_decorator_takes_a_class(monkeypatch):
    monkeypatch.setitem(REGISTERED, "my/decorated-v0", {})
    assert verihub.register("my/decorated-v0", **entry())(Shop) is Shop
    with verihub.make("my/decorated-v0", split="all") as env:
        assert len(env.reset()[1]["tools"]) == 3


def test_add_envs_and_show_take_a_class():
    module(SHOP)
    write_jsonl("orders.jsonl", ROWS)
    assert "graded by interaction" in cli_here("add", "my/shop-v0", "orders.jsonl", "--interaction", "shop:Shop").stdout
    assert json.loads(cli_here("envs", "my/shop", "--json").stdout)[0]["verifier"] == "interaction"
    assert "refund(order): Refund an order." in cli_here("show", "my/shop-v0").stdout


def test_a_class_trains_on_the_torch_engine(tiny_model):
    from safetensors.torch import load_file

    module(SHOP)
    own = entry(interaction="shop:Shop")
    own["tasks"] = {"path": own["tasks"], "test_fraction": 0}
    write_yaml("registry.yaml", {"environments": {"my/shop-v0": own}})
    rollout = {"groups": 2, "group_size": 4, "max_tokens": 8, "max_prompt_tokens": 1500, "grade_truncated": True}
    recipe = toy_recipe(tiny_model, envs=["my/shop-v0"], steps=2, rollout=rollout, eval={"tasks": 0})
    result = cli("train", recipe, "--out", "run")
    assert result.returncode == 0, result.stderr
    episodes = read_jsonl("run/episodes.jsonl")
    assert {each["status"] for each in episodes} == {"ok"}
    assert len({each["reward"] for each in episodes}) > 1
    assert len(Path("closed").read_text()) == 2 * 2 * 4
    before, after = (load_file(Path(folder, "model.safetensors")) for folder in (tiny_model, "run/model"))
    assert any(not before[name].equal(after[name]) for name in before)


def solve(env, prompt):
    """Fills a stockroom's orders from their words and the tools alone."""
    for order in prompt.partition("\n")[0].rstrip(".").split(". ")[1:]:
        words = order.split()
        item = next(word for word in words if word in told(env, "count", item="?").replace(",", "").split()[5:])
        bins, named = json.loads(told(env, "count", item=item)), [word for word in words if word in "ABCD"]
        if words[0] == "Put":
            moves = [(amount, name, named[0]) for name, amount in bins.items() if name != named[0]]
        elif words[0] == "Move":
            moves = [(bins[named[0]] if words[1] == "all" else int(words[1]), *named)]
        else:
            full, empty = sorted(named, key=bins.get, reverse=True)
            moves = [((bins[full] - bins[empty]) // (2 if words[0] == "Share" else 1), full, empty)]
        for amount, source, target in moves:
            assert told(env, "move", item=item, amount=amount, source=source, target=target).startswith("Moved")


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_the_stockroom_pays_a_solver_and_no_idle_or_careless_agent(difficulty):
    with verihub.make("tools/stockroom-v0", difficulty=difficulty, interaction={"max_turns": 99}) as env:
        for seed in range(15):
            solve(env, env.reset(seed=seed)[0])
            assert env.step("Done.")[1:3] == (1, True)
            env.reset(seed=seed)
            assert env.step("Done.")[1:3] == (0, True)
        solve(env, env.reset(seed=0)[0])
        stock = env.task.info["stock"]
        untouched = next(item for item in stock if stock[item] == env.task.info["goal"][item])
        told(env, "move", item=untouched, amount=1, source="A", target="B")
        assert env.step("Done.")[1] == 0


def test_the_stockroom_passes_its_audit():
    with closing(Registry().environment("tools/stockroom-v0")) as env:
        report = audit(env, AuditSettings(tasks=4, seconds=30, patience=20))
    assert (report["findings"], report["inconclusive"]) == ([], None)
    assert [probe["tried"] for probe in report["probes"]] == [4] * 9 + [0]


@pytest.mark.parametrize(("interaction", "turns"), [(None, 2), ({"name": Shop, "max_turns": 3}, 3)])
def test_the_lowest_max_turns_of_the_tools_holds_unless_there_is_an_interaction(interaction, turns):
    def ping() -> str:
        """Answer."""
        return "pong"

    def wait() -> str:
        """Do nothing."""
        return ""

    tools = [{"name": ping, "max_turns": 5}, {"name": wait, "max_turns": 2}]
    with make(interaction, tools=tools, **({} if interaction else {"verifier": "exact"})) as env:
        ended = [any(env.step(calling(("ping", {})))[2:4]) for _ in range(turns)]
    assert ended == [False] * (turns - 1) + [True]
