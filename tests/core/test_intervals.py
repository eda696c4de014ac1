"""Intervals keep within what is possible, are never falsely certain, and cover the truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from verihub.core.intervals import score_interval, wilson
from verihub.scoring.held_out import change
from verihub.studies.ablation import _late_grid
from verihub.studies.claims import change_table, level_table

SCORES = st.sampled_from([0.0, 0.25, 0.5, 1.0])


def moved(before, after):
    return change(*({"score": 0, "task_scores": dict(enumerate(map(float, own)))} for own in (before, after)))


@given(st.lists(st.tuples(SCORES, SCORES), min_size=2, max_size=8))
def test_a_change_s_interval_is_possible_and_has_a_width(pairs):
    found = moved(*zip(*pairs, strict=True))
    low, high = found["interval"]
    assert -1 <= low <= found["score"] <= high <= 1
    assert high - low > 0.1


@pytest.mark.parametrize("value", [0, 0.5, 1, -3, 40])
def test_a_few_equal_scores_have_a_width(value):
    low, high = score_interval([value] * 6)
    assert low <= value <= high
    assert high - low > 0.3


def test_rewards_that_are_never_positive_have_no_positive_end():
    assert score_interval([0, -0.1, -9]).high <= 0


@pytest.mark.parametrize(("right", "tasks"), [(0, 6), (3, 6), (80, 100), (100, 100)])
def test_right_and_wrong_answers_get_wilson_s_interval(right, tasks):
    assert score_interval([1] * right + [0] * (tasks - right)) == pytest.approx(wilson(right / tasks, tasks))


@pytest.mark.parametrize("tasks", [6, 64])
@pytest.mark.parametrize(("before", "after", "samples"), [(0.02, 0.1, 1), (0.1, 0.9, 1), (0.5, 0.5, 1), (0.05, 0.2, 4)])
def test_a_change_s_interval_covers_the_truth(before, after, samples, tasks):
    rng = np.random.default_rng(0)
    draws = rng.binomial(samples, [[before], [after]], (400, 2, tasks)) / samples
    assert np.mean([low <= after - before <= high for low, high in (moved(*each)["interval"] for each in draws)]) > 0.92


def test_the_demo_s_smallest_gain_is_detected():
    assert moved([1] + [0] * 63, [0] + [1] * 17 + [0] * 46)["interval"].low > 0.1


def test_a_study_s_intervals_are_possible_and_have_a_width():
    [cell] = change_table("", "", {("", ""): np.zeros((2, 6))}).cells
    assert cell.corrected.low <= cell.interval.low < -0.3
    seeds = [[{"envs": {"a": {"extracted": share}}}] for share in (0.125, 0.5)]
    [cell] = level_table("", "", {("", ""): _late_grid(seeds, "extracted", False)}).cells
    assert 0 <= cell.interval.low < cell.value < cell.interval.high <= 1
