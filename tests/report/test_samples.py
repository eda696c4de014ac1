"""What is kept of a log or a curve that is too large for a page."""

import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import write_jsonl
from verihub.core.intervals import Interval
from verihub.report.charts import MAX_STEPS, Chart, ChartLine
from verihub.report.curves import Point
from verihub.report.differences import differing_settings
from verihub.report.episodes import sample_episodes, sample_held_out
from verihub.report.heat_map import heat_map
from verihub.report.tables import Cell, ReportTable

EPISODE = {"env": "a", "index": 0, "prompt": "Why?", "reply": "So. " * 100, "status": "ok"}


def test_a_large_log_is_sampled_evenly_in_whole_groups():
    write_jsonl("log", ({**EPISODE, "step": n // 16, "group": n // 8} for n in range(8000)))
    groups, method = sample_episodes(Path("log"), 1 << 20)
    steps = [group["step"] for group in groups]
    assert (bool(method), {len(group["episodes"]) for group in groups}, steps) == (True, {8}, sorted(steps))
    assert {step // 50 for step in steps} == set(range(10))


@settings(max_examples=25)
@given(st.integers(1, 12), st.integers(1, 20), st.integers(5_000, 200_000), st.booleans())
def test_a_held_out_task_is_kept_at_the_first_and_the_last_step(tmp_path_factory, evaluations, tasks, budget, is_torn):
    places = [(5 * step, env, index) for step in range(evaluations) for env in "ab" for index in range(tasks)]
    path = tmp_path_factory.mktemp("log") / "log"
    write_jsonl(path, ({**EPISODE, "step": s, "env": e, "index": i} for s, e, i in places for _ in range(2)))
    path.write_text(path.read_text() + '{"step": 999, "env' * is_torn)
    groups = sample_held_out(path, budget).groups
    steps = {}
    for group in groups:
        steps.setdefault((group["env"], group["index"]), []).append(group["step"])
    [kept] = set(map(tuple, steps.values()))
    assert (kept[0], kept[-1], {len(group["episodes"]) for group in groups}) == (0, places[-1][0], {2})
    assert len(kept) <= 2 or len(steps) == 2 * tasks
    assert {env for env, _ in steps} == {"a", "b"} or len(steps) == 1


def test_a_very_long_curve_keeps_its_own_values_and_its_extremes():
    values = [round(rng.random(), 3) for rng in [random.Random(0)] for _ in range(40_000)]
    values[12_345], values[23_456] = 7.0, -7.0
    record = Chart("t", [ChartLine("", "#000000", [Point(*pair) for pair in enumerate(values)])]).record()
    assert len(record["steps"]) <= MAX_STEPS + 2
    assert {0, 12_345, 23_456, 39_999} <= set(record["steps"])
    assert record["lines"][0]["values"] == [values[step] for step in record["steps"]]


def test_only_settings_that_differ_are_listed_and_they_never_look_the_same():
    one = {"seed": 1, "lora": None, "system": "x" * 500, "envs": {"a": {"weight": 1, "domain": "d"}}}
    other = {"seed": 1, "lora": {"rank": 8}, "system": "x" * 501, "envs": {"a": {"weight": 2, "domain": "d"}}}
    rows = [[each.text for each in row] for row in differing_settings("run", {"1": one, "2": other}).entries]
    assert [rows[0], rows[2:]] == [["lora", "not set", '{"rank": 8}'], [["envs.a.weight", "1", "2"]]]
    assert rows[1][1] != rows[1][2]


@pytest.mark.parametrize(("corrected", "is_strong"), [(Interval(-0.1, 1), False), (Interval(0.5, 1), True)])
def test_a_heat_map_s_file_is_strong_only_where_there_is_evidence(corrected, is_strong):
    heat_map(Path("map.svg"), ReportTable("t", "T", [Cell("a", "b", 0.9, corrected, corrected)], "change"))
    assert ("fill: #4d9bf7" in Path("map.svg").read_text()) == is_strong
