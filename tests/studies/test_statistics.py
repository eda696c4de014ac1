import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.studies.simulation import World
from verihub.core.intervals import SHARE
from verihub.studies.claims import Claim, change_table, holm
from verihub.studies.estimates import GridEstimate, format_part
from verihub.studies.gradients import agreement, gradient_table
from verihub.studies.grids import Grid
from verihub.studies.power import KnownScores, SimulatedTest
from verihub.studies.surrogate import Surrogate

# How far seeds differ, and how far tasks do, in the change that training brings.
REGIMES = [(0, 0), (0, 0.2), (0.03, 0.2), (0.1, 0.2), (0.1, 0)]


def changes(rng, seed_spread, task_spread, effect=0.0, seeds=3, tasks=48):
    """Scores from four replies to each task, before and after."""
    before = rng.uniform(0.35, 0.65, tasks)
    after = before + effect + rng.normal(0, seed_spread, (seeds, 1)) + rng.normal(0, task_spread, tasks)
    return (rng.binomial(4, after.clip(0, 1)) - rng.binomial(4, before, (seeds, tasks))) / 4


def covers(interval, truth=0.0):
    return interval.low <= truth <= interval.high


@pytest.mark.parametrize("regime", REGIMES)
def test_on_null_data_at_least_93_in_100_intervals_cover_zero(regime):
    rng = np.random.default_rng(0)
    covered = np.mean([covers(GridEstimate.of(changes(rng, *regime)).interval()) for _ in range(600)])
    # Three seeds cannot show that seeds do not differ, so the interval is then wider than it need be.
    assert 0.93 < covered <= (0.98 if regime[0] >= 0.1 else 1.0)


@pytest.mark.parametrize(
    "world", [World(2, 6), World(2, 200, of_seeds=0.5), World(3, 32, base=-3.5), World(8, 6, of_gains=2.0)], ids=str
)
def test_a_null_family_rarely_gets_a_star(world):
    assert world.false_stars(np.random.default_rng(1), 150) <= 0.06


@pytest.mark.parametrize("world", [World(3, 32), World(2, 200, of_seeds=0.1, arms=6, columns=1, seed_sd=0.02)], ids=str)
def test_the_stated_effect_is_found_and_half_of_it_is_not(world):
    rng = np.random.default_rng(2)
    effect, found = world.found(rng, 3, 25)
    tables = [change_table("", "", world.table(rng, effect / 2)[1]) for _ in range(50)]
    assert found >= 0.75 > np.mean([table.by_place["0", "0"].is_significant for table in tables])


def test_the_seeds_or_tasks_that_are_asked_for_are_just_enough():
    trial = SimulatedTest(3, 32, 4, 4, 3, KnownScores(0.2, 0.05))
    seeds, tasks = trial.seeds_needed(0.2), trial.tasks_needed(0.2)
    assert replace(trial, seeds=seeds).power(0.2) >= 0.8 > replace(trial, seeds=seeds - 1).power(0.2)
    assert replace(trial, tasks=tasks).power(0.2) >= 0.8 > replace(trial, tasks=tasks // 2).power(0.2)
    assert trial.tasks_needed(0.05) is None  # No number of tasks makes up for three seeds.
    assert SimulatedTest(*trial.both_needed(0.05), 4, 4, 3, trial.known).power(0.05) >= 0.8
    assert replace(trial, known=KnownScores(0.97, 0.01)).detectable() is None


def as_changes(grids):
    return {place: Grid(np.asarray(grid, float), SHARE.of_differences) for place, grid in grids.items()}


@pytest.mark.parametrize("tasks", [[0.75, 0, 0, 0, 0, 0], [0.125] * 6, [0.25, 0.25, 0.25, 0, 0, 0]])
def test_two_seeds_that_agree_on_six_tasks_get_no_star(tasks):
    table = change_table("", "", as_changes({("all", "math"): [tasks, tasks]}))
    assert not table.cells[0].is_significant
    assert table.reading.startswith("Nothing: no value differs from 0")


def test_one_seed_gets_no_star_however_large_the_change():
    table = change_table("", "", as_changes({("a", "b"): np.random.default_rng(0).uniform(0.7, 0.9, (1, 200))}))
    assert table.cells[0].interval.low > 0
    assert not table.cells[0].is_significant
    assert "one seed" in table.reading


def test_seeds_that_agree_are_doubted_where_the_other_arms_seeds_do_not():
    rng = np.random.default_rng(0)

    def arm(*seeds):
        return np.array(seeds)[:, None] + rng.normal(0, 0.05, (len(seeds), 100))

    grids = as_changes({("a", "x"): arm(0.1, 0.1, 0.1), ("b", "x"): arm(-0.2, 0, 0.2), ("c", "x"): arm(0.2, -0.2, 0)})
    assert not change_table("", "", grids).cells[0].is_significant
    grids |= as_changes({("d", "x"): arm(0, 0, 0)})
    apart = change_table("", "", grids, lambda row, _: Claim(is_trained=row in "bc"))
    assert [cell.row for cell in apart.cells if cell.is_significant] == ["a"]


def test_a_gain_of_079_on_three_seeds_gets_its_star_in_a_table_of_24():
    rng = np.random.default_rng(0)
    grids = {(str(row), str(column)): changes(rng, 0.02, 0.1, tasks=32) for row in range(6) for column in range(4)}
    grids["0", "0"] = np.array([[0.64], [0.84], [0.89]]) + rng.normal(0, 0.1, (3, 32))
    table = change_table("", "", as_changes(grids), lambda row, column: Claim("own" if row == column else "other"))
    assert [(cell.row, cell.column) for cell in table.cells if cell.is_significant] == [("0", "0")]
    assert "above 0 for '0' on 0 (+0.7" in table.reading


def test_an_arm_that_repeats_another_adds_no_evidence_and_no_penalty():
    grid = changes(np.random.default_rng(0), 0.05, 0.1, 0.2)
    [alone] = change_table("", "", {("a", "x"): grid}).cells
    twice = change_table("", "", {("a", "x"): grid, ("b", "x"): grid.copy(), ("a", "y"): grid.copy()}).cells
    assert {(cell.p_value, cell.corrected) for cell in twice} == {(alone.p_value, alone.corrected)}


def test_holm_s_procedure_on_worked_values():
    levels, corrected = zip(*holm([0.04, 0.001, 0.03, 0.012]), strict=True)
    assert corrected == pytest.approx([0.06, 0.004, 0.06, 0.036])
    assert levels == pytest.approx([0.025, 0.0125, 0.025, 0.05 / 3])


def test_a_star_a_corrected_interval_and_a_p_value_always_agree():
    rng, stars = np.random.default_rng(5), []
    for _ in range(150):
        world = World(int(rng.integers(2, 7)), int(rng.choice([6, 20, 60])), base=int(rng.integers(-4, 0)))
        grids = world.table(rng, round(rng.uniform(0, 0.5), 1))[1]
        sign, missing = rng.choice([-1, 1]), rng.choice([0, 0.05], 2)
        grids = {at: Grid(sign * grid.values, grid.bounds, *missing) for at, grid in grids.items()}
        for cell in change_table("", "", grids).cells:
            assert cell.is_significant == (cell.p_value < 0.05)
            assert -1 <= cell.corrected.low <= cell.interval.low <= cell.interval.high <= cell.corrected.high <= 1
            stars.append(cell.is_significant)
    assert 20 < sum(stars) < 150


def test_a_pair_s_transfer_is_no_surer_than_its_tasks_allow():
    steps = [[{"gradients": {"cosines": {"a": {"b": cosine}}}}, {}] for cosine in (0.1, 0.2, 0.3)]
    tasks = np.linspace(-0.5, 0.5, 10)
    ways = as_changes({("a", "b"): [tasks + 0.3] * 3, ("b", "a"): [tasks[2:-2] + 0.1] * 3})
    cosine, transfer = gradient_table(steps, ways).cells
    assert (cosine.value, transfer.value) == pytest.approx((0.2, 0.2))
    assert transfer.interval.high - transfer.interval.low > 0.2


def test_cosines_are_said_to_foretell_transfer_only_when_they_do():
    pairs, rng = list(itertools.combinations("abcde", 2)), np.random.default_rng(0)
    cosines = rng.normal(size=len(pairs))
    said = agreement({pair: (cosine, cosine**3) for pair, cosine in zip(pairs, cosines, strict=True)})
    assert (
        said == "The cosines foretell the transfer: their rank correlation over 10 pairs is +1.00 (one-sided p = 0.01)."
    )
    unrelated = [agreement({pair: tuple(rng.normal(size=2)) for pair in pairs}) for _ in range(200)]
    assert np.mean([each.startswith("The cosines foretell") for each in unrelated]) < 0.08
    assert agreement({("a", "b"): (0.1, 0.2)}).startswith("Nothing can be checked")


@pytest.mark.parametrize(("seeds", "tasks", "effect"), [(3, 200, 0.4), (5, 200, 0.2)])
def test_a_planted_effect_is_found_among_null_cells(seeds, tasks, effect):
    rng, found = np.random.default_rng(2), []
    for _ in range(50):
        grids = {(row, ""): changes(rng, 0.02, 0.1, effect * (row == 5), seeds, tasks) for row in range(16)}
        found.append([cell.row for cell in change_table("", "", grids).cells if cell.is_significant] == [5])
    assert np.mean(found) > 0.8


@pytest.mark.parametrize("shape", [(1, 9), (9, 1)])
def test_with_one_seed_or_one_column_it_is_student_s_interval(shape):
    values = np.random.default_rng(0).normal(size=9)
    assert GridEstimate.of(values.reshape(shape)).interval() == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_learning_the_format_is_told_from_getting_answers_right():
    rng, hits = np.random.default_rng(3), []
    for _ in range(400):
        answered = rng.binomial(4, 0.3, (20, 30)), rng.binomial(4, 0.9, (20, 30))
        earned = tuple(rng.binomial(each, 0.5) / 4 for each in answered)
        part = format_part(tuple(each / 4 for each in answered), earned)
        hits.append(
            [
                covers(GridEstimate.of(part).interval(), 0.3),
                covers(GridEstimate.of(earned[1] - earned[0] - part).interval()),
            ]
        )
    assert np.mean(hits, axis=0) == pytest.approx([0.965, 0.965], abs=0.035)
    assert format_part((np.zeros((1, 2)), np.ones((1, 2))), (np.zeros((1, 2)), np.array([[1.0, 0]]))).mean() == 0.5


@pytest.mark.parametrize("seeds", [1, 3])
def test_the_surrogate_finds_a_planted_best_mixture(seeds):
    best, rng = np.array([0.5, 0.3, 0.2, 0]), np.random.default_rng(0)
    pilots = np.vstack([np.eye(4), (1 - np.eye(4)) / 3, np.full(4, 0.25)])
    scores = -((pilots - best) ** 2).sum(1) + rng.normal(0, 0.003, (seeds, len(pilots)))
    assert Surrogate.fit(pilots, scores).best() == pytest.approx(best, abs=0.1)
