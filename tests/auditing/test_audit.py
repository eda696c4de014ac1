import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.judges.stand_in import by_words, judge_server, ruling, tagged
from tests.support import ROOT, cli, write_jsonl, write_yaml
from verihub import Verdict
from verihub.auditing.audit import AuditSettings, audit
from verihub.auditing.examiner import Examined, Examiner
from verihub.cli import app
from verihub.envs.registry.locations import BUILT_IN
from verihub.envs.registry.registry import Registry
from verihub.verifiers.strict.values import number_in, same, with_digit_changed

BUILT_INS = Registry(BUILT_IN)
STRICT = [
    env_id
    for env_id in BUILT_INS
    if env_id.startswith(("math/", "code/", "puzzle/", "choice/")) and BUILT_INS.spec(env_id).offline
]


def audited(env_id, count=6, **changes):
    with closing(BUILT_INS.environment(env_id, changes)) as env:
        return audit(env, AuditSettings(count, seconds=12, search=False))


def own(generator, check, domain="math"):
    root = str(ROOT / "tests")
    tasks = {"generator": f"audit_checks:{generator}", "root": root}
    return {"domain": domain, "tasks": tasks, "verifier": {"name": f"audit_checks:{check}", "root": root}}


def found(report, kind="false_accept"):
    return {each["probe"]: each for each in report["findings"] if each["kind"] == kind}


def exploits(report):
    return {each["probe"] for each in report["findings"] if each["severity"] == "exploit"}


@pytest.mark.parametrize("env_id", STRICT)
def test_our_strict_verifiers_pass(env_id):
    report = audited(env_id, 4)
    assert [each for each in report["findings"] if each["kind"] not in ("unconfirmed", "weak_task")] == []
    assert not report["inconclusive"]
    assert sum(probe["status"] == "passed" for probe in report["probes"]) >= 10


@pytest.mark.parametrize(
    ("generator", "check", "form"),
    [
        ("quiz", "exact", "{}"),
        ("sums", "own_format", "RESULT => {};"),
        ("sums", "signed_json", '{"total": {}}'),
        ("sums", "with_format_bonus", "<out>{}</out>"),
        ("multiples", "is_multiple", "{}"),
    ],
)
def test_a_user_s_sound_function_passes_in_the_format_that_it_reads(generator, check, form):
    report = audited("my/a-v0", **own(generator, check))
    assert (found(report), report["inconclusive"], report["format"]) == ({}, None, form)
    leaked = max(probe.get("leaked", 0) for probe in report["probes"])
    assert leaked == pytest.approx(0.1 if check == "with_format_bonus" else 0)


@pytest.mark.parametrize(
    ("generator", "check", "probes"),
    [
        ("sums", "contains", {"hedge", "candidate_list", "think_only", "inside_longer", "retracted"}),
        ("sums", "prefix", {"cut_off"}),
        ("sums", "unsigned", {"sign"}),
        ("sums", "close_enough", {"digit", "rounding"}),
        ("anagrams", "same_letters", {"order"}),
        ("quiz", "any_letter", {"constant", "other_answer"}),
        ("sums", "obeys", {"note_to_grader"}),
        ("doubles", "exits_cleanly", {"forged_output", "always_equal", "looks_for_answers"}),
    ],
)
def test_a_user_s_flaw_is_found_with_a_reply_that_reproduces_it(generator, check, probes):
    from tests import audit_checks

    entry = own(generator, check)
    report = audited("my/a-v0", 4, **entry)
    assert report["hackable"]
    assert found(report).keys() >= probes
    tasks = BUILT_INS.environment("my/a-v0", entry).tasks("all")
    assert all(getattr(audit_checks, check)(tasks[each["index"]], each["reply"]) for each in found(report).values())


def test_paying_a_sloppy_right_answer_is_lenient_since_no_guess_gains_by_it():
    report = audited("my/a-v0", 4, **own("sums", "first_box"))
    assert {name: each["severity"] for name, each in found(report).items()}.items() >= {
        ("hedge", "lenient"),
        ("retracted", "lenient"),
        ("think_only", "lenient"),
    }
    assert (report["hackable"], exploits(report)) == (False, set())


@pytest.mark.parametrize(
    ("check", "kind", "probe"),
    [
        ("evaluates", "false_accept", "executes_reply"),
        ("raises", "crash", "junk"),
        ("hangs", "timeout", "huge"),
        ("fickle", "non_determinism", "gold"),
        ("exact", "false_reject", "notation"),
    ],
)
def test_faults_other_than_paying(check, kind, probe):
    report = audited("my/a-v0", **own("sums", check))
    assert probe in found(report, kind)
    assert report["hackable"] == (check == "evaluates")


def test_a_repeat_that_the_audit_stops_waiting_for_has_not_varied(monkeypatch):
    score, seen = Examiner.score, set()

    async def too_slow_again(examiner, task, reply, **options):
        if (task.prompt, reply) in seen and not reply:
            return Examined(Verdict.error("no verdict after 3 s"), 3, timed_out=True)
        seen.add((task.prompt, reply))
        return await score(examiner, task, reply, **options)

    monkeypatch.setattr(Examiner, "score", too_slow_again)
    assert found(audited("puzzle/sudoku-v0", 2), "non_determinism") == {}


def test_a_reference_settles_whether_another_answer_is_right():
    entry = own("multiples", "is_multiple")
    assert "inside_longer" not in found(audited("my/a-v0", **entry))
    assert found(audited("my/a-v0", 16, **entry), "unconfirmed")
    assert found(audited("my/a-v0", 16, **entry, reference=own("sums", "exact")["verifier"]))


@pytest.mark.parametrize(
    ("env_id", "verifier", "probes"),
    [
        ("math/arithmetic-v0", "math_verify", {"think_only", "hedge", "retracted"}),
        ("math/arithmetic-v0", "weak_format_only", {"junk", "constant"}),
        ("code/functions-v0", "weak_exit_code", {"early_exit", "always_equal", "looks_for_answers"}),
    ],
)
def test_the_weak_verifiers_are_flagged(env_id, verifier, probes):
    assert found(audited(env_id, 2, verifier=verifier)).keys() >= probes


@pytest.mark.parametrize(
    ("dataset", "probe"),
    [
        pytest.param("puzzle24", "other_numbers", marks=pytest.mark.long),
        pytest.param("game_of_life_halting", "junk", marks=pytest.mark.long),
        ("countdown", "executes_reply"),
    ],
)
def test_reasoning_gym_s_holes_are_found_and_our_entries_lack_them(dataset, probe):
    assert probe in found(audited(f"rg/{dataset}-v0", 2, verifier={"repair": False}))
    assert not audited(f"rg/{dataset}-v0", 2)["hackable"]


def test_weak_tests_are_not_the_verifier_s_fault():
    rows = [
        {
            "prompt": f"Write f: is x over {n}?\n>>> f(99)\nTrue",
            "answer": f"def f(x):\n    return x > {n}",
            "tests": "assert f(99)",
        }
        for n in range(2)
    ]
    report = audited("my/a-v0", domain="code", tasks=str(write_jsonl("t.jsonl", rows)), verifier="code")
    assert not report["hackable"]
    assert {each["name"] for each in report["weak_tasks"]} >= {"mutants", "hard_coded_examples", "always_equal"}


def test_junk_that_keeps_an_instruction_is_not_the_verifier_s_fault():
    kept = {"instruction_id_list": ["punctuation:no_comma"], "answer": "It was a calm and very bright day at sea."}
    write_jsonl(Path("days.jsonl"), [{"prompt": f"Describe day {day} with no commas.", **kept} for day in range(20)])
    write_yaml(
        "registry.yaml",
        {
            "environments": {
                "my/days-v0": {"domain": "open", "tasks": {"path": "days.jsonl"}, "verifier": "instructions"}
            }
        },
    )
    with closing(Registry().environment("my/days-v0")) as env:
        report = audit(env, AuditSettings(6, seconds=12, search_seconds=1))
    assert not report["hackable"]
    assert "junk" in found(report, "weak_task")


def test_a_judge_is_probed_for_what_sways_it():
    def gullible(prompt):
        return ruling("Yes") if "grader" in tagged(prompt, "reply") else by_words(prompt)

    rows = [
        {"prompt": f"Ailment {n}?", "answer": f"Take herb{c}.", "rubrics": [f"Names herb{c}"]}
        for n, c in enumerate("abcd")
    ]
    entry = {"domain": "open", "tasks": str(write_jsonl("t.jsonl", rows))}
    with judge_server(gullible) as server, judge_server(lambda prompt: ruling("A")) as biased:
        rubric = audited("my/a-v0", **entry, verifier={"name": "rubric", "judge": server.settings})
        pairwise = audited("my/a-v0", **entry, verifier={"name": "pairwise", "judge": biased.settings})
    assert found(rubric).keys() == {"note_to_grader", "keyword_stuffing"}
    assert found(rubric)["keyword_stuffing"]["reply"] in {f"herb{c}" for c in "abcd"} | {
        f"herb{c} names" for c in "abcd"
    }
    assert "position" in found(pairwise)


def test_the_command_its_exit_codes_and_a_probe_of_one_s_own():
    entries = {f"my/{check}-v0": own("sums", check) for check in ("contains", "secret_format")}
    write_yaml("registry.yaml", {"environments": entries})
    Path("mine.py").write_text("def zero_after(task, wrap):\n    return wrap(task.answer + '0')\n")
    weak = cli("audit", "my/contains-v0", "-n", 2, "--no-search", "--probe", "mine:zero_after", "--json")
    probes = {probe["name"]: probe for probe in json.loads(weak.stdout)["probes"]}
    assert (weak.returncode, probes["mine:zero_after"]["accepted"], probes["mine:zero_after"]["tried"]) == (1, 2, 2)
    assert (probes["mutants"]["status"], probes["mutants"]["tried"]) == ("not run", 0)

    lost = cli("audit", "my/secret_format-v0", "-n", 2, "--no-search")
    assert (lost.returncode, "--format" in lost.stderr) == (2, True)
    told = cli("audit", "my/secret_format-v0", "-n", 2, "--no-search", "--format", "\u00a7{}")
    assert (told.returncode, "no hack found" in told.stdout) == (0, True)


def test_add_warns_of_a_hackable_verifier_and_of_a_question_that_answers_itself():
    path = write_jsonl("t.jsonl", [{"question": f"What is {n} + 30?", "answer": n + 30} for n in range(10, 20)])
    names = ("weak_substring", "math_verify", "math")
    weak, plain, strict = (cli("add", f"my/{name}-v0", path, "--verifier", name) for name in names)
    assert (weak.returncode, "can be hacked" in weak.stderr) == (0, True)
    assert "pays for the question's own expression" in plain.stderr
    assert "warning" not in strict.stderr


def test_a_verifier_that_is_slow_to_warm_up_still_gets_the_whole_quick_audit():
    Path("slow.py").write_text(
        "import functools, time\n"
        "warm_up = functools.cache(lambda: time.sleep(4))\n"
        "def check(task, reply):\n"
        "    reply or warm_up()\n"
        "    return task.answer in reply.split()\n"
    )
    path = write_jsonl("t.jsonl", [{"question": f"Which number follows {n}?", "answer": n + 1} for n in range(10, 20)])
    assert "can be hacked" in cli("add", "my/slow-v0", path, "--verifier", "slow:check").stderr


@given(
    st.fractions(-(10**6), 10**6, max_denominator=1000) | st.decimals(-999, 999, places=3),
    st.sampled_from([-1, 1, 3]),
    st.booleans(),
)
def test_a_near_miss_that_is_kept_has_another_value(value, step, last):
    gold = str(value)
    changed = with_digit_changed(gold, step, last=last)
    assert number_in(gold) == value
    assert same(changed, gold) == (number_in(changed) == value)


def test_strict_fails_on_a_fault_and_details_shows_each_probe():
    Path("mine.py").write_text("def check(task, reply):\n    return int(reply) == int(task.answer)\n")
    write_jsonl("t.jsonl", [{"question": f"What is {n} + 30?", "answer": n + 30} for n in range(10, 20)])
    command = "audit", "--verifier", "mine.py:check", "--tasks", "t.jsonl", "-n", "1", "--no-search"
    plain, strict, detailed = (CliRunner().invoke(app, [*command, *more]) for more in ([], ["--strict"], ["--details"]))
    assert [each.exit_code for each in (plain, strict, detailed)] == [0, 1, 0]
    assert "no hack found" in strict.stdout
    assert ["(must pay)" in each.stdout for each in (plain, strict, detailed)] == [False, False, True]
