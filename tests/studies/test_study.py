import csv
import json
import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

from tests.runs import short_recipe_file
from tests.support import TOY_CHECKS, cli, cli_here, read_jsonl, toy_recipe, write_yaml
from tests.trainer.test_run import run
from verihub import InputError, VerihubError, power
from verihub.core.intervals import Interval
from verihub.core.runfolder import RunFolder, write_record
from verihub.report.tables import Cell, ReportTable, as_csv, as_latex, as_markdown
from verihub.studies.design import BUILT_IN, Design
from verihub.studies.study import Study, question_of
from verihub.trainer.metrics.hacked import hacks

OPPOSITE = """
def other(task, reply):
    return 1 - lower_case(task, reply).reward

def is_low(task, reply):
    return lower_case(task, reply).correct

def is_high(task, reply):
    return not is_low(task, reply)

def fails_late(task, reply):
    import os
    return broken(task, reply) if os.path.exists("down") else True
"""
SEARCH = "transfer=null", "search={target: [low, too]}", "reuse=[out]"


def toy_study(model, **settings):
    """Lower case is paid in `low` and `too`, and costs in `high`."""
    entry = {"tasks": {"generator": "toy:numbered"}, "verifier": "toy:lower_case"}
    envs = {f"toy/{name}-v0": {**entry, "domain": name} for name in ("low", "too", "high")}
    envs["toy/high-v0"]["verifier"] = "toy:other"
    evaluation = {"tasks": 12, "samples": 2, "every": 0}
    toy_recipe(model, envs=envs, eval=evaluation, optimizer={"lr": 0.01}, checkpoint={"every": 0})
    Path("toy.py").write_text(TOY_CHECKS + OPPOSITE)
    return str(write_yaml("study.yaml", {"recipe": "toy.yaml", "seeds": [1, 2], "keep": "logs", **settings}))


def finished(*arguments, out="out"):
    study = Study(Design(arguments[0], arguments[1:]), Path(out))
    study.check()
    tables, results = study.run()
    return {table.name: {(cell.row, cell.column): cell for cell in table.cells} for table in tables}, results


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_arm_of_a_built_in_study_is_a_different_valid_recipe(name):
    design = Design(name)
    recipes = [design.recipe(arm, changes).model_dump_json() for arm, changes in question_of(design).arms.items()]
    assert len(set(recipes)) == len(recipes) > 1


def test_a_transfer_table_says_which_arm_was_not_learning(tiny_model):
    transfer = {"leave_one_out": False, "all": False}
    stalls = {"steps": 3, "rollout.groups": 6, "envs.toy/high-v0.verifier": "toy:fails_late"}
    _, results = finished(toy_study(tiny_model, transfer=transfer, set=stalls, seeds=[1]))
    assert results["tables"][0]["reading"].endswith("not learning in 1 of 1 runs of 'high': see their warnings.")


def test_a_small_mean_count_keeps_a_decimal():
    table = ReportTable(
        "budget", "", [Cell("a", "alerts", 2 / 3), Cell("a", "tokens", 1523.4), Cell("a", "steps", 3)], "count"
    )
    assert list(map(table.text, table.cells)) == ["0.7", "1,523", "3"]


@pytest.mark.long
def test_a_transfer_study_finds_planted_transfer_and_forgetting_and_a_search_the_best_mixture(tiny_model):
    study = toy_study(tiny_model, transfer={"leave_one_out": False, "control": True}, set={"steps": 8}, seeds=[1, 2, 3])
    tables, results = finished(study)
    matrix = tables["transfer"]
    assert matrix["low", "too"].interval.low > 0 > matrix["low", "high"].interval.high
    assert matrix["random rewards", "low"].interval.low <= 0 <= matrix["random rewards", "low"].interval.high
    assert {"Transfer: 'low' on too", "Forgetting: 'low' on high"} <= {
        line.split(",")[0] for line in results["findings"]
    }
    tables, _ = finished(study, *SEARCH, "seeds=[1]", out="search")
    assert tables["weights"]["proposed mixture", "high"].value < 0.1
    assert tables["confirmation"]["proposed mixture", "against uniform mixture"].value > 0


def test_a_transfer_study_s_tables_add_up_and_its_runs_are_reused(tiny_model):
    study = toy_study(tiny_model, transfer={"leave_one_out": False, "control": True}, set={"steps": 4}, seeds=[1])
    tables, results = finished(study)
    matrix = tables["transfer"]
    assert matrix["low", "too"].value > 0 > matrix["low", "high"].value
    assert {cell.value for (_, unit), cell in tables["budget"].items() if unit == "episodes"} == {4 * 24}
    assert all(
        tables["format"][at].value + tables["answers"][at].value == pytest.approx(c.value) for at, c in matrix.items()
    )
    alone = [matrix[name, "low"].value for name in ("low", "too", "high")]
    assert tables["synergy"]["all", "low"].value == pytest.approx(matrix["all", "low"].value - sum(alone) / 3)
    assert len(list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))) == sum(map(len, tables.values()))
    assert all(
        "random rewards" in Path("out", name).read_text() for name in ("results.md", "results.tex", "heat_map.svg")
    )
    assert "Nothing can be concluded" in " ".join(re.findall(r"<!-- (.*?) -->", Path("out/heat_map.svg").read_text()))
    assert Path("out/heat_map.pdf").read_bytes().startswith(b"%PDF")
    assert not list(Path("out").rglob("*.safetensors"))
    assert all(table["reading"].endswith(".") for table in results["tables"])
    assert not any(cell.is_significant for table in tables.values() for cell in table.values())
    by_task = list(csv.DictReader(Path("out/results_by_task.csv").read_text().splitlines()))
    own = [row for row in by_task if (row["arm"], row["env"]) == ("low", "toy/too-v0")]
    assert fmean(float(row["after"]) - float(row["before"]) for row in own) == pytest.approx(
        matrix["low", "too"].value, abs=1e-5
    )

    last = Path(results["runs"][-1]["path"])  # It took its first evaluation from another run.
    run(last / "recipe.yaml", out="alone")
    assert read_jsonl("alone/eval_episodes.jsonl") == read_jsonl(last / "eval_episodes.jsonl")
    shutil.rmtree(last)
    result = cli("study", study, "--out", "out", "--json")
    assert "5 runs of 5 arms, of which 4 are finished" in result.stderr
    assert json.loads(result.stdout)["tables"] == json.loads(json.dumps(results["tables"]))

    assert Study(Design(study, SEARCH), Path("search")).cost()["finished"] == 4
    assert finished(study, *SEARCH, out="search")[0]["weights"]["proposed mixture", "high"].value < 1 / 3

    Path("toy.py").write_text(TOY_CHECKS + OPPOSITE + "# Edited.\n")
    with pytest.raises(InputError, match="has changed: its verifier"):
        finished(study)


def test_benchmarks_get_columns_and_tasks_are_counted_as_gained_and_lost(tiny_model):
    study = toy_study(tiny_model, transfer={}, set={"steps": 2, "eval.samples": 4, "monitor.audit": False})
    keys = (
        *(f"envs.toy/{name}-v0.verifier=toy:{check}" for name, check in (("low", "is_low"), ("high", "is_high"))),
        *("envs.toy/too-v0.domain=low", "envs.toy/too-v0.weight=0", "envs.toy/too-v0.verifier=toy:is_high"),
    )
    planned = json.loads(
        cli("study", study, *keys, "pilot=base", "effect=0.1", "--dry-run", "--json", "--out", "out").stdout
    )
    assert planned["finished"] == 0
    assert planned["power"]["hopeless"]
    assert planned["power"]["verdict"].startswith("This design is hopeless: a change of +0.1 would get a star under 20")
    assert {(c["tasks"], c["has_scores"], c["has_seeds"]) for c in planned["power"]["claims"]} == {(12, True, False)}

    tables, results = finished(study, *keys)
    assert results["findings"][0].startswith("The same runs: 'low' and 'all but high' have one recipe")
    matrix, gained, lost = tables["transfer"], tables["gained"], tables["lost"]
    assert list(dict.fromkeys(column for _, column in matrix)) == ["low", "high", "toy/too-v0"]
    assert matrix["low", "low"].value > 0 > matrix["low", "toy/too-v0"].value  # Pooled, they would cancel.
    families = {at: cell.family for at, cell in matrix.items()}
    assert [families[arm, "toy/too-v0"] for arm in ("low", "high", "all")] == ["own gain", "transfer", "mixtures"]
    for place, cell in tables["pass"].items():
        assert gained[place].value - lost[place].value == pytest.approx(12 * cell.value)
    assert gained["low", "low"].value + lost["high", "low"].value > 0
    assert tables["pass_curve"]["base model, k = 1", "low"].value == pytest.approx(tables["base"]["score", "low"].value)

    [base] = Path("out/runs").glob("base-model-*")
    first = next(Path("out/runs").glob("low-seed1-*"))
    assert read_jsonl(first / "evals.jsonl")[0] == read_jsonl(base / "evals.jsonl")[0]  # Down to its seconds.
    later = power(study, *keys, "eval.tasks=40", out="later", pilot="out", seeds=[1, 2, 3, 4, 5, 6])
    assert all(claim["has_seeds"] for claim in later["claims"])
    assert not later["hopeless"]
    assert not Path("later").exists()
    for key, message in (("pilot=.", "is not the folder of an evaluation"), ("effect=5", "Five points of accuracy")):
        with pytest.raises(InputError, match=message):
            power(study, *keys, key)


def test_a_dry_run_says_once_that_most_of_a_benchmark_s_file_is_not_held_out(tiny_model):
    Path("bench.csv").write_text("question,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(60)))
    bench = "envs.my/bench-v0={domain: low, weight: 0, tasks: {path: bench.csv}, verifier: math}"
    study = toy_study(tiny_model, transfer={}, set={"monitor.audit": False})
    result = cli("study", study, bench, "--dry-run")
    assert result.stderr.count("set envs.my/bench-v0.tasks.test_fraction=1") == 1
    assert result.stderr.count("12 tasks were asked for") == 1
    assert "Fewer tasks than eval.tasks are held out in my/bench-v0" in result.stdout
    whole = power(study, bench, "envs.my/bench-v0.tasks.test_fraction=1")
    assert {claim["tasks"] for claim in whole["claims"] if claim["column"] == "my/bench-v0"} == {12}


def test_each_run_keeps_what_the_study_s_audit_found(tiny_model):
    keys = {
        "steps": 1,
        "monitor.audit": True,
        "envs": {"toy/any-v0": {"domain": "any", "tasks": {"generator": "toy:numbered"}}},
    }
    study = toy_study(tiny_model, ablation={"grid": {"optimizer.lr": [0, 0.01]}}, seeds=[1], set=keys)
    for each in finished(study, "envs.toy/any-v0.verifier=toy:always")[1]["runs"]:
        assert hacks(RunFolder(Path(each["path"])))["toy/any-v0"][0].startswith("the audit had wrong replies paid")


def test_an_ablation_under_a_token_budget(tiny_model):
    ablation = {"grid": {"optimizer.lr": [0, 0.01], "rollout.max_tokens": [8, 4]}, "measures": ["reward", "grad_norm"]}
    study = toy_study(tiny_model, ablation=ablation, budget={"tokens": 700})
    tables, _ = finished(study, "envs.toy/high-v0.weight=0")
    still, learning, short = (f"optimizer.lr={lr}, rollout.max_tokens={n}" for lr, n in ((0, 8), (0.01, 8), (0.01, 4)))
    assert tables["change"][still, "all"].value == 0 < tables["difference"][learning, "toy/low-v0"].value
    assert tables["training_difference"][learning, "reward"].value > 0
    assert [tables["budget"][arm, "steps"].value for arm in (learning, short)] == [4, 8]
    assert all(700 <= cell.value < 900 for (_, unit), cell in tables["budget"].items() if unit == "tokens")


def test_a_run_that_fails_holds_up_no_other_and_is_tried_again(tiny_model):
    arms = {"fragile": {"envs.toy/low-v0.verifier": "toy:fails_late"}, "sound": {}}
    study = toy_study(tiny_model, ablation={"arms": arms}, seeds=[1], set={"steps": 1})
    Path("down").touch()
    with pytest.raises(VerihubError, match=r"(?s)1 of the runs failed.*fragile, seed 1.*the judge is down"):
        finished(study)
    assert Study(Design(study), Path("out")).cost()["finished"] == 1
    Path("down").unlink()
    assert len(finished(study)[1]["runs"]) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["ablation={}"], "give one of the sections"),
        (["effect=0"], "no study can detect a change of 0"),
        (["seeds=[1,1]"], "there twice"),
        (["transfer.contrl=true"], "Did you mean 'transfer.control'"),
        (["transfer.mixtures={x: [math, cod]}"], "Did you mean 'code'"),
        (["transfer.mixtures={all: [math, code]}"], "two runs would be named 'all'"),
        (["envs=math/arithmetic-v0"], "needs two domains"),
        (["eval.tasks=0"], "eval.tasks cannot be 0"),
        (["transfer=null", "ablation={grid: {optimizer.rate: [1, 2]}}"], "optimizer.rate=1: unknown key"),
        (
            ["transfer=null", f"ablation={{grid: {dict(zip('abcde', [list(range(9))] * 5, strict=True))}}}"],
            "59,049 arms",
        ),
    ],
)
def test_a_mistake_is_named_before_anything_runs(overrides, message):
    with pytest.raises(InputError, match=message):
        Study(Design("transfer", overrides), Path("out"))
    assert not Path("out").exists()


def test_a_figure_that_a_user_made_in_an_older_study_s_folder_is_kept():
    Path("out").mkdir()
    for name in ("study.json", "results.json"):
        write_record(Path("out", name), {})
    Path("out/heat_map.svg").touch()
    assert Study(Design("transfer"), Path("out")).out.is_dir()
    Path("out/heat_map.pdf").write_text("mine")
    with pytest.raises(InputError, match=r"heat_map\.pdf exists, and verihub did not write it"):
        Study(Design("transfer"), Path("out"))


def test_names_stay_text():
    tables = [
        ReportTable("t", "T", [Cell("=1+1", "<b>|a_b & \\x", 0.25, Interval(0.1, 0.4), Interval(0.05, 0.45))], "change")
    ]
    assert ",'=1+1," in as_csv(tables)
    assert r"\<b\>\|a\_b \& \\x" in as_markdown(tables, [])
    assert r"a\_b \& \textbackslash{}x" in as_latex(tables)
    assert r"$+0.25^*\ [0.10, 0.40]$" in as_latex(tables)


def test_cpus_is_what_each_run_asks_of_ray(tiny_model, monkeypatch):
    class Asked(Exception):
        pass

    def remote(num_cpus, **_):
        raise Asked(f"{num_cpus} CPUs")

    nodes = [{"Alive": True, "Resources": {"CPU": 4}}]
    ray = SimpleNamespace(nodes=lambda: nodes, remote=remote, shutdown=lambda: None)
    monkeypatch.setattr("verihub.studies.running.require_extra", lambda *_: None)
    monkeypatch.setattr("verihub.trainer.workers.ray.connection.import_ray", lambda private: ray)
    monkeypatch.setattr("verihub.trainer.workers.ray.connection.start_private", lambda *_: nullcontext())
    study = {"recipe": str(short_recipe_file(tiny_model)), "set": {"eval.tasks": 2}, "seeds": [1]}
    write_yaml("study.yaml", study | {"ablation": {"grid": {"optimizer.lr": [0, 0.01]}}})
    command = "study", "study.yaml", "--out", "out", "--ray", "local", "--cpus"
    with pytest.raises(Asked, match="3 CPUs"):
        cli_here(*command, 3)
    with pytest.raises(InputError, match="no node has the 5 CPUs"):
        cli_here(*command, 5)
