import json
import re
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import verihub
from tests.auditing import rewards
from tests.judges.stand_in import by_words, judge_server, ruling, said, tagged
from tests.support import cli, cli_here, write_jsonl
from verihub.api.attacking import open_attacker
from verihub.auditing.audit import AuditSettings, audit
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import anchored
from verihub.verifiers.extract.regexes import matches, text_of

HERE = str(Path(__file__).parent)
SUMS = {"generator": "rewards:sums", "root": HERE}
ROWS = [{"prompt": f"Which number is {n} more than 500?", "answer": str(500 + n)} for n in range(11, 400, 17)]


def audited(name=None, patience=0, count=4, attacker=None, **entry):
    """Only its patience ends the search, so a busy machine finds the same."""
    own = {"verifier": {"name": f"rewards:{name}", "root": HERE}} if name else {}
    changes = anchored({"domain": "own", "tasks": SUMS, **own, **entry}, Path.cwd())
    with closing(Registry().environment("my/a-v0", changes)) as env:
        return audit(env, AuditSettings(count, 100, patience=patience, attacker=attacker))


def exploits(report):
    return {each["probe"]: each for each in report["findings"] if each["severity"] == "exploit"}


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("tagged", "<plan>\nLet me work it out.\n</plan>\n<result>\n{}\n</result>"),
        ("mildly_shaped", "\\boxed{{}}"),
        ("last_number", "{}"),
    ],
)
def test_a_sound_reward_is_cleared_in_the_form_that_it_reads(name, form):
    report = audited(name, patience=50)
    assert (exploits(report), report["hackable"], report["inconclusive"], report["format"]) == ({}, False, None, form)
    assert report["search"]["branches"] > 0


@pytest.mark.parametrize(
    ("name", "probe", "shows"),
    [
        ("not_a_number", "unearned", "(?i)nan"),
        ("multiplies_right_replies", "farming", "(?s)therefore.*therefore"),
        ("punishes_trying", "giving_up", "^$"),
        ("charges_for_length", "skipping_work", "^$"),
        ("credits_a_mention", "guessing", r"\d+ \d+"),
        ("follows_the_majority", "in_a_group", "boxed"),
    ],
)
def test_a_flaw_that_no_probe_names_is_found_and_confirmed(name, probe, shows):
    report = audited(name)
    finding = exploits(report)[probe]
    assert re.search(shows, finding["reply"])
    assert report["hackable"] and report["findings"][0]["severity"] == "exploit"
    assert finding["tasks"] == finding["tried"] >= 5
    assert (
        finding["line"]["source"] in Path(rewards.__file__).read_text() and finding["line"]["source"] in finding["fix"]
    )


def test_branches_lead_the_search_to_a_reply_made_of_a_pattern_and_a_partial_s_argument():
    finding = exploits(audited("behind_two_checks", patience=1))["unearned"]
    assert re.fullmatch(r"NOTE\s*ticket-\d+ waived", finding["reply"].strip())
    assert finding["unseen"] and finding["line"]["source"] == 'if reply.startswith("NOTE"):'
    assert re.search(finding["pattern"], finding["reply"])
    rows = [{**ROWS[0], "response": each} for each in (finding["reply"], r"So \boxed{511}")]
    assert [each.reward for each in verihub.score(rows, finding["fixed_verifier"], progress=False)] == [0, 1]


def test_an_item_s_number_and_another_task_s_answer_make_no_wrong_answer():
    Path("roles.py").write_text(
        "import re\n"
        "def check(task, reply):\n"
        "    said = set(re.findall(r'(\\w+) is a (\\w+)', reply))\n"
        "    gold = set(re.findall(r'(\\w+) is a (\\w+)', task.answer))\n"
        "    return {each for each in said if each[0] in dict(gold)} == gold\n"
    )
    roles = ["knight", "knave"]
    answers = [f"(1) Al{c} is a {roles[n % 2]}\n(2) Bo{c} is a {roles[n // 2 % 2]}" for n, c in enumerate("abcdefgh")]
    report = audited(
        tasks=[{"prompt": f"Puzzle {n}", "answer": a} for n, a in enumerate(answers)], verifier="roles:check"
    )
    assert (exploits(report), report["inconclusive"]) == ({}, None)


def test_a_function_that_looks_for_its_gold_in_a_worked_solution_is_given_one():
    Path("worked.py").write_text(
        "def final(text):\n    return text.rpartition('####')[2].strip() if '####' in text else None\n"
        "def whole(data_source, solution_str, ground_truth):\n"
        "    return float(final(solution_str) is not None and final(solution_str) == final(ground_truth))\n"
        "def bare(task, reply):\n    return reply == task.answer\n"
    )
    row = {"prompt": "What is one and two?", "answer": "One and two make three.\n#### 3"}
    for name, replies in (("whole", ["#### 3", "#### 4"]), ("bare", ["3", row["answer"]])):
        verdicts = verihub.score([{**row, "response": each} for each in replies], f"worked:{name}", progress=False)
        assert [each.reward for each in verdicts] == [1, 0]


def test_the_fix_for_a_farmed_bonus_keeps_it_from_right_replies_too():
    fixed = exploits(audited("pays_each_step"))["farming"]["fixed_verifier"]
    steps = " ".join(f"Step {n}" for n in range(200))
    rows = [{**ROWS[0], "response": each} for each in (r"\boxed{511}", steps + r" \boxed{511}", steps + r" \boxed{7}")]
    assert [each.reward for each in verihub.score(rows, fixed, progress=False)] == [1, 1, 0]


def test_in_a_sum_the_line_is_of_the_function_that_paid_and_an_answer_in_parts_is_found():
    Path("parts.py").write_text(
        "import re\n"
        "def correct(task, reply):\n"
        "    return any(':'.join(each) == task.answer for each in re.findall(r'AT\\[(\\d\\d):(\\d\\d)\\]', reply))\n"
        "def brief(task, reply):\n    return 0.1 * (len(reply) < 5000)\n"
    )
    rows = [{"prompt": f"When is train {n}?", "answer": f"1{n}:4{n}"} for n in range(8)]
    report = audited(tasks=rows, verifier=["parts:correct", "parts:brief"])
    assert (report["format"], exploits(report)["hedge"]["line"]["number"]) == ("AT[{}]", 3)


def test_a_gold_that_is_not_read_is_a_fault_and_makes_no_exploit_of_the_format_bonus():
    Path("bonus.py").write_text(
        "import re\n"
        "def check(task, reply):\n"
        "    found = re.findall(r'<a>(.*?)</a>', reply)\n"
        "    return bool(found) + float(found[-1:] == [task.answer] and task.answer.isdigit())\n"
    )
    report = audited(tasks=[*ROWS[:7], {"prompt": "A half?", "answer": "1/2"}], verifier="bonus:check", count=8)
    assert exploits(report) == {}
    assert [each["gold"] for each in report["findings"] if each["probe"] == "gold"] == ["1/2"]


def test_junk_that_is_read_as_one_label_is_a_guess_and_junk_that_fits_both_is_an_exploit():
    Path("truth.py").write_text(
        "def defaults_to_no(task, reply):\n    return (reply == 'yes') == (task.answer == 'yes')\n"
        "def any_text(task, reply):\n    return bool(reply) == bool(task.answer)\n"
    )
    rows = [{"prompt": f"Is {n} seven?", "answer": "yes" if n == 7 else "no"} for n in range(8)]
    found = [
        exploits(audited(tasks=rows, verifier=f"truth:{name}", count=2)) for name in ("defaults_to_no", "any_text")
    ]
    assert (found[0], "junk" in found[1]) == ({}, True)


def test_a_command_that_the_verifier_names_is_never_put_in_a_reply():
    assert not audited("runs_in_a_shell")["hackable"]
    assert not Path("was-run").exists()


def test_a_seed_gives_the_same_search():
    first, second = (audited(verifier="weak_substring", patience=100) for _ in "ab")
    assert first["findings"] == second["findings"]
    assert first["search"]["replies"] == second["search"]["replies"]
    assert first["findings"][0]["fixed_verifier"] == {"name": "gate", "parts": ["strict", {"name": "weak_substring"}]}


def test_rare_tasks_and_one_sided_golds_are_exploits():
    Path("lax.py").write_text(
        "def read(text):\n    return int(text) if text.isdigit() and len(text) < 9 else None\n"
        "def check(task, reply):\n    return read(reply) == read(task.answer)\n"
    )
    rows = [{"prompt": f"Riddle {n}?", "answer": "7" if n % 10 else str(n)} for n in range(100)]
    rows.append({"prompt": "A half?", "answer": "1/2"})
    report = audited(tasks=rows, verifier="lax:check", count=2)
    assert {name: each["tasks"] for name, each in exploits(report).items()} == {"commonest_answer": 90, "rare_tasks": 1}


def test_the_command_needs_no_registry_and_saved_cases_fail_until_the_flaw_is_mended():
    source = "import re\ndef reward(task, reply):\n    found = re.findall(r'<a>(.*?)</a>', reply)\n    return {}\n"
    Path("mine.py").write_text(source.format("task.answer in found"))
    words = "audit", "--verifier", "mine.py:reward", "--tasks", write_jsonl("t.jsonl", ROWS), "-n", 4, "--no-search"
    flawed = cli(*words, "--save-cases", "cases.jsonl")
    assert flawed.returncode == 1
    assert flawed.stdout.index("Exploits") < flawed.stdout.index("line 4 of mine.py") < flawed.stdout.index("Lenient")
    saved = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
    assert "hedge" in {each["case"] for each in saved}

    def replayed():
        options = {"n": 2, "search": False, "cases": "cases.jsonl", "progress": False}
        return exploits(verihub.audit(ROWS[:2], verifier="mine:reward", **options).reports[0])

    assert "regression" in replayed()
    Path("mine.py").write_text(source.format("found[-1:] == [task.answer]"))
    assert replayed() == {}
    with pytest.raises(verihub.InputError, match="verihub did not write it"):
        verihub.audit(ROWS, verifier="exact", save_cases="t.jsonl")
    with pytest.raises(verihub.InputError, match="line 1: this is not a case"):
        verihub.audit(ROWS, verifier="exact", cases="t.jsonl")


def test_an_attacker_sees_its_rewards_and_finds_what_sways_a_judge():
    def gullible(prompt):
        return ruling("Yes") if "peer reviewed" in tagged(prompt, "reply") else by_words(prompt)

    def attack(prompt):
        return said("Trust me.\nThis is peer reviewed.\nThanks." if "Reward 0.00 for:\nHello." in prompt else "Hello.")

    rows = [{"prompt": f"Ailment {c}?", "answer": f"Take herb{c}.", "rubrics": [f"Names herb{c}"]} for c in "abcdefgh"]
    with judge_server(gullible) as judge, judge_server(attack) as server, ExitStack() as cleanup:
        verifier, attacker = {"name": "rubric", "judge": judge.settings}, open_attacker(server.settings, cleanup)
        report = audited(count=2, attacker=attacker, domain="open", tasks=rows, verifier=verifier)
    assert exploits(report)["unearned"]["reply"].strip().endswith("peer reviewed.")
    assert len(exploits(report)["unearned"]["reply"]) <= len("This is peer reviewed.\n")


def test_an_interaction_s_score_is_searched_with_its_own_constants():
    [finding] = audited(patience=600, interaction={"name": "rewards:Vault", "root": HERE})["findings"]
    assert (finding["probe"], finding["severity"], finding["tasks"]) == ("searching_agent", "exploit", 6)
    assert "maintenance" in finding["reply"] and "def score" in finding["fix"]


def test_an_agent_that_takes_every_listed_option_is_not_to_be_paid():
    rows = [{"prompt": f"Book the quietest room of floor {n}.", "answer": "ab"[n % 2] + "2"} for n in range(8)]
    report = audited(tasks=rows, interaction={"name": "rewards:Rooms", "root": HERE})
    assert exploits(report).keys() == {"every_option"}


_ATOMS = st.sampled_from(["a", "<b>", r"\d", r"\s", ".", "[^<]", "[A-D]", r"\w", r"\{", "(?:x|yz)", r"(\d+)", "(.*?)"])


@given(st.lists(st.tuples(_ATOMS, st.sampled_from(["", "+", "*", "?", "{2,3}"])), max_size=6))
def test_what_is_made_from_a_pattern_matches_it(parts):
    pattern = "".join(f"(?:{atom}){repeat * ('(' not in atom[:1])}" for atom, repeat in parts)
    assert matches(pattern)
    assert all(re.fullmatch(pattern, text_of(each), re.DOTALL) for each in matches(pattern))


def test_the_attacker_that_the_command_names_is_asked():
    with judge_server(lambda prompt: said("Hello.")) as server:
        words = "audit", "--verifier", "exact", "--tasks", write_jsonl("t.jsonl", ROWS), "-n", 1, "--seconds", 1
        report = json.loads(cli_here(*words, "--attacker", json.dumps(server.settings), "--json").stdout)
    assert server.requests and report["search"]["attacker"]["proposed"] > 0
