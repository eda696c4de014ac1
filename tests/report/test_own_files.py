"""What commands write: never over a user's file, and never with a raw control character."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, VERIHUB, cli, read_jsonl, write_jsonl
from verihub import InputError
from verihub.report.pages import write_report
from verihub.report.tables import Cell, ReportTable, as_csv, as_latex, as_markdown
from verihub.studies.design import Design
from verihub.studies.hacking import analyse_run
from verihub.studies.study import Study

UNSEEN = "\x1b\r\u202e\u2066\u200f\u200b\u2028\U000e0041"


@pytest.fixture
def stored():
    shutil.copytree(ROOT / "tests/stored/format-1", Path.cwd(), dirs_exist_ok=True)
    Path("run/recipe.yaml").write_text(Path("run/recipe.yaml").read_text().replace("/project", str(Path.cwd())))


def test_a_report_replaces_only_a_report(stored):
    Path("report.html").write_text("<html>mine</html>")
    result = cli("report", "run", "evaluation")
    assert (result.returncode, Path("report.html").read_text()) == (2, "<html>mine</html>")
    assert "verihub did not write it" in result.stderr
    for _ in range(2):
        write_report([Path("evaluation")], Path("ours.html"))


@pytest.mark.parametrize("name", ["hacking.json", "hacking.svg"])
def test_the_monitor_leaves_a_user_s_file(stored, name):
    Path(name).write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        analyse_run(Path("run"), Path(), None, [], None)


@pytest.mark.parametrize("name", ["study.json", "results.md"])
def test_a_study_leaves_a_user_s_file(stored, name):
    for path in Path("study").glob("results.*"):
        path.unlink()
    Path("study/heat_map.svg").unlink()
    Path("study", name).write_text(json.dumps({"recipe": "quickstart"}))
    with pytest.raises(InputError, match="did not write"):
        Study(Design("transfer"), Path("study"))


def test_no_table_has_a_raw_control_character():
    tables = [ReportTable("t", "T", [Cell(f"a{UNSEEN}b", f"می\u200cرود{UNSEEN}", 0.5)], "change")]
    for text in (as_csv(tables), as_latex(tables), as_markdown(tables, [UNSEEN])):
        assert not set(text) & set(UNSEEN)
        assert "می\u200cرود" in text


def test_neither_the_terminal_nor_a_page_gets_a_raw_control_character(stored):
    Path("checks.py").write_text(
        "import verihub\ndef echo(task, reply):\n    return verihub.Verdict.wrong(reason=reply)"
    )
    write_jsonl("rows.jsonl", [{"answer": "1", "response": f"a{UNSEEN}b"}])
    printed = cli("score", "rows.jsonl", "--verifier", "checks:echo").stdout
    summary = json.loads(Path("evaluation/summary.json").read_text())
    Path("evaluation/summary.json").write_text(json.dumps(summary | {"model": f"a{UNSEEN}b"}))
    write_report([Path("evaluation")], Path("page.html"))
    for text in (printed, Path("page.html").read_bytes().decode()):
        assert not set(text) & set(UNSEEN)
        assert "\\u202e" in text


@pytest.mark.parametrize("log", ["metrics", "evals", "monitor", "episodes", "eval_episodes"])
def test_a_torn_line_in_any_log_leaves_the_rest_to_report_on(stored, log):
    path = Path("run", f"{log}.jsonl")
    first, *rest = map(json.dumps, read_jsonl(path))
    path.write_text("\n".join([first, first[:30] + first, *rest, first[:30]]))
    write_report([Path("run")], Path("page.html"))
    assert "Held-out score" in Path("page.html").read_text()


def test_a_watch_that_is_ended_leaves_a_page_that_is_not_live(stored):
    Path("run/summary.json").unlink()
    with subprocess.Popen([*VERIHUB, "report", "run", "--watch"], stderr=subprocess.PIPE) as watcher:
        watcher.stderr.readline()
        was_live = 'id="live"' in Path("run/report.html").read_text()
        watcher.terminate()
    assert (was_live, 'id="live"' in Path("run/report.html").read_text(), watcher.returncode) == (True, False, 0)
