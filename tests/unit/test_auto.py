"""`auto`, its kernels, and every method's intervals. test_contract.py has what all methods share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgmiss
from pgmiss.core.panel import Variable
from pgmiss.evaluation.hiding import hide
from pgmiss.evaluation.holdout import Holdout
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods import METHODS
from pgmiss.imputation.methods.auto import PARTS, Auto, trees
from pgmiss.imputation.methods.auto.context import ChannelContext, Context
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.regressions import solve_subsets
from pgmiss.imputation.model import Model
from pgmiss.ingest.frame import Roles
from pgmiss.kernels import context, row_rng, smoother
from tests.support.data import brief

MODEL = np.array([0.4, 0.3, 0.2, 0.1, 9, 1.5])
STARTS = np.array([0, 1, 30, 70])
OWNERS = np.repeat(np.arange(3), np.diff(STARTS))
directions = pytest.mark.parametrize("past", [False, True])


@pytest.fixture
def series():
    random = np.random.default_rng(0)
    time = random.exponential(size=70).cumsum()
    steps = np.where(np.isin(np.arange(70), STARTS), np.inf, np.diff(time, prepend=0))
    return np.where(random.random(70) < 0.3, np.nan, random.normal(size=70).round(1)), time, steps


def covariance(time):
    apart = np.abs(time[:, None] - time)
    shared = MODEL[0] + MODEL[1] * np.exp(-apart / MODEL[4]) + MODEL[2] * np.exp(-apart / MODEL[5])
    return shared * (OWNERS[:, None] == OWNERS) + MODEL[3] * np.eye(70)


def others(column, row, past):
    rows = np.flatnonzero((OWNERS[row] == OWNERS) & ~np.isnan(column))
    return rows[rows < row] if past else rows[rows != row]


def cohort(subjects=500, seed=0):
    frame = pgmiss.make_cohort(subjects, 8, gaps=False, seed=seed)
    return Roles("patient", "seen_on").settle(frame).read(frame)[0]


def holes(panel, seed=0):
    random = np.random.default_rng(seed)
    return (random.random(panel.values.shape) < 0.15) | (random.random(len(panel)) < 0.12)


@directions
def test_the_smoother_is_the_gaussian_conditional(series, past):
    column, time, steps = series
    whole, found = covariance(time), np.array(smoother.smooth(column, steps, MODEL, past))
    for row in range(70):
        rows = others(column, row, past)
        weights = np.linalg.solve(whole[np.ix_(rows, rows)], whole[rows, row])
        assert_allclose(
            found[:, row],
            [weights @ column[rows], np.sqrt(whole[row, row] - weights @ whole[rows, row])],
            atol=1e-9,
        )


def test_likelihood_whitening_and_simulation_match_the_covariance(series):
    column, time, steps = series
    column, whole = np.nan_to_num(column), covariance(time)
    white = np.linalg.solve(np.linalg.cholesky(whole), column)
    assert_allclose(smoother.whiten(column[:, None].copy(), steps, MODEL)[:, 0], white)
    assert smoother.deviance(column, steps, MODEL) == pytest.approx(
        np.linalg.slogdet(whole)[1] + white @ white
    )
    effects = np.array(
        [smoother.simulate(each.reshape(4, 70), steps, MODEL) for each in np.eye(280)]
    )
    assert_allclose(effects.T @ effects, whole, atol=1e-12)


def test_the_fit_is_as_likely_as_the_truth():
    steps = np.tile([np.inf, *[1.0] * 39], 100)
    column = smoother.simulate(np.random.default_rng(0).normal(size=(4, 4000)), steps, MODEL)
    assert (
        smoother.deviance(column, steps, smoother.fit(column, steps, 1.0))
        < smoother.deviance(column, steps, MODEL) + 20
    )


@directions
def test_a_cell_s_surroundings_match_their_twins(series, past):
    column, time, _ = series
    random, everything = np.random.default_rng(1), np.arange(70)
    related, slots = (
        np.where(random.random((2, 70)) < 0.3, np.nan, random.normal(size=(2, 70))).astype("f4"),
        everything % 3,
    )
    own = context.series_features(column, time, STARTS, everything, past)[0]
    alike = context.similar_rows(column, related, np.array([2.0, 1.0]), STARTS, everything, past)[0]
    habits = context.slot_effects(column, slots, STARTS, past)
    for row in everything:
        rows, expected = others(column, row, past), dict.fromkeys(context.SERIES_FEATURES, np.nan)
        before, after, expected["count"] = rows[rows < row][::-1], rows[rows > row], len(rows)
        for side, name, age in ((before, "before", "since"), (after, "after", "until")):
            expected |= dict(zip((name, f"second_{name}"), column[side], strict=False))
            expected |= dict(zip([age], abs(time[side] - time[row]), strict=False))
        if len(rows):
            near = np.sort(column[[*before[: context.WINDOW], *after[: context.WINDOW]]])
            expected |= {
                "line": np.interp(time[row], time[rows], column[rows]),
                "mean": column[rows].mean(),
                "spread": column[rows].std(),
            }
            expected |= {
                "median": np.median(near),
                "low": near[len(near) // 4],
                "high": near[::-1][len(near) // 4],
            }
            expected["ties"] = np.mean(near == near[len(near) // 2])
        assert_allclose(own[:, row], list(expected.values()), atol=1e-5)
        given = ~np.isnan(related[:, row])
        distances = 1 + np.array([2, 1])[given] @ np.nan_to_num(
            (related[given][:, rows] - related[given, row, None]) ** 2, nan=1
        )
        assert_allclose(
            alike[row],
            np.average(column[rows], weights=distances**-2.0)
            if len(rows) and given.any()
            else np.nan,
            atol=1e-5,
        )
        same = column[rows[slots[rows] == slots[row]]]
        assert habits[row] == pytest.approx(
            (same - column[rows].mean()).sum() / (len(same) + context.PRIOR_COUNT)
            if len(same)
            else 0,
            abs=1e-9,
        )


def test_each_row_takes_the_slopes_of_its_pattern():
    inputs = np.array([[1, np.nan, 1, np.nan], [2, 2, np.nan, np.nan], [1, 1, 1, 1]], "f4")
    assert context.regress(inputs, np.arange(12, dtype="f4").reshape(4, 3)).tolist() == [
        9 + 20 + 11,
        14 + 8,
        3 + 5,
        2,
    ]


@pytest.mark.parametrize("rows", [300, 26_000])
def test_trees_as_arrays_give_what_lightgbm_does(rows):
    random = np.random.default_rng(0)
    features = random.normal(size=(5, rows)).round(1).astype("f4")
    features[:3][random.random((3, rows)) < 0.2] = np.nan
    target = np.nan_to_num(features[0], nan=2) * features[3] + np.isnan(features[1]) + features[4]
    booster = trees.grow(features, target, np.arange(rows) % 5 == 0, False, 0)
    features[3:, ::7] = np.nan
    assert_allclose(
        trees.predict(trees.as_arrays(booster), features), booster.predict(features.T), atol=1e-5
    )


def test_luck_is_uniform_and_its_streams_are_independent():
    keys = cohort().row_keys
    numbers = np.vstack([row_rng.uniform(keys, (0, 1), 2), row_rng.uniform(keys, (1, 0))])
    assert_allclose(np.sort(numbers), np.tile(np.linspace(0, 1, len(keys)), (3, 1)), atol=0.03)
    assert_allclose(np.corrcoef(numbers), np.eye(3), atol=0.05)
    assert_array_equal(row_rng.uniform(keys[5:9], (1, 0))[0], numbers[2, 5:9])


def test_no_feature_reads_its_own_cell():
    panel = cohort(60)
    state, rows = (
        Model.fit(panel, "auto", FillPolicy(), {}).method.state,
        np.arange(3, len(panel), 8),
    )
    described = []
    for values in (panel.values[2, rows], 20, np.nan):
        changed = panel.values.copy()
        changed[2, rows] = values
        around = Context(panel.with_values(changed), state, FillPolicy())
        described.append(ChannelContext(around, 2).describe(rows).features)
    assert_allclose(described[1], described[0], atol=1e-4)
    assert_allclose(described[2], described[0], atol=1e-4)


def test_auto_is_the_default_beats_the_others_and_has_no_bias():
    truth = cohort()
    hidden, numbers = holes(truth), np.array(truth.level_counts) == 0
    holed, errors = truth.without(hidden), {}
    for method in ("auto", "med_impute", "linear"):
        errors[method] = (
            Model.fit(holed, method, FillPolicy(), {}).fill(holed).values - truth.values
        ) / truth.values.std(axis=1)[:, None]
    sizes = {
        method: np.sqrt(np.mean(each[hidden & numbers[:, None]] ** 2))
        for method, each in errors.items()
    }
    assert sizes["auto"] < 0.98 * min(sizes["med_impute"], sizes["linear"])
    for error, cells in zip(errors["auto"][numbers], hidden[numbers], strict=True):
        assert abs(error[cells].mean()) < 3.5 * error[cells].std() / np.sqrt(cells.sum()) + 0.002
    assert pgmiss.Imputer("id", "day").method == "auto"


def test_it_learns_what_no_line_shows():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": np.arange(3000) // 5, "day": np.arange(3000) % 5, "x": random.uniform(-2, 2, 3000)}
    )
    truth, hidden = frame["x"] ** 2, random.random(3000) < 0.2
    filled = pgmiss.impute(frame.assign(y=truth.mask(hidden)), subject="id", time="day")
    assert (filled["y"] - truth)[hidden].abs().mean() < 0.1 * truth.std()


@pytest.mark.parametrize("direction", ["both", "past"])
def test_a_patient_beyond_all_others_keeps_their_level_and_a_slip_does_not_spread(
    visits, direction
):
    imputer = pgmiss.Imputer("id", "day", direction=direction).fit(visits)
    later = visits[:8].assign(
        id=[998] * 4 + [999] * 4,
        day=[0, 300, 600, 900] * 2,
        glucose=[600, 620, None, 610, 95, 9500, None, 98],
    )
    extreme, slip = imputer.transform(later)["glucose"].iloc[[2, 6]]
    assert 540 < extreme <= 620
    assert slip < 150


def test_a_slip_in_training_moves_no_one_else_s_fill():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(3000) // 5,
            "day": np.arange(3000) % 5,
            "ph": random.normal(7.4, 0.05, 3000),
        }
    )
    frame.loc[::7, "ph"], frame.loc[1, "ph"] = np.nan, 735
    assert pgmiss.impute(frame, subject="id", time="day")["ph"][7::7].mean() == pytest.approx(
        7.4, abs=0.005
    )


def test_what_goes_missing_together_is_hidden_together():
    panel = cohort()
    panel = panel.without(
        np.outer(np.isin(np.arange(13), (6, 7)), np.random.default_rng(0).random(len(panel)) < 0.5)
    )
    hidden = hide(panel, 0.1, np.random.default_rng(0))
    assert hidden[7, hidden[6]].mean() > 0.7
    assert hidden.sum() / (~panel.gaps).sum() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_s_intervals_cover_nine_in_ten(method):
    truth = cohort(300)
    hidden = holes(truth)
    model = imputer_training.train(truth.without(hidden), method, FillPolicy(), brief(method)).model
    fills = Model.from_bytes(model.to_bytes()).fill(truth.without(hidden))
    lower, upper = fills.bounds
    assert_array_equal(~np.isnan(lower), hidden & (np.array(truth.level_counts) == 0)[:, None])
    cells = ~np.isnan(lower)
    assert 0.87 < ((lower <= truth.values) & (truth.values <= upper))[cells].mean() < 0.93
    assert ((lower <= fills.values) & (fills.values <= upper))[cells].all()


def test_a_category_s_probability_is_how_often_it_is_right():
    truth = cohort(1500)
    hidden = holes(truth)
    fills = imputer_training.train(truth.without(hidden), "auto", FillPolicy(), {}).model.fill(
        truth.without(hidden)
    )
    cells = ~np.isnan(fills.probability)
    said, right = fills.probability[cells], (fills.values == truth.values)[cells]
    assert said.min() < 0.7
    for band in np.array_split(np.argsort(said), 5):
        assert abs(said[band].mean() - right[band].mean()) < 0.04


@pytest.mark.parametrize("direction", ["both", "past"])
def test_intervals_in_the_view_widen_in_a_gap_and_keep_to_bounds(db, sql, direction):
    random = np.random.default_rng(0)
    walk = random.normal(size=(30, 60)).cumsum(axis=1).ravel() + 50
    rows = pd.DataFrame(
        {
            "id": np.arange(1800) // 60,
            "day": np.arange(1800) % 60,
            "x": walk,
            "y": random.uniform(0, 1, 1800),
        }
    )
    rows.loc[rows["day"].between(20, 30) | (random.random(1800) < 0.1), ["x", "y"]] = np.nan
    dataset = db.load("d", rows, kind="visits", subject="id", time="day", direction=direction)
    dataset.set("y", lower=0.2, upper=0.8)
    dataset.train()
    cells = dataset.cells()
    assert_array_equal(cells["lower"].notna(), cells["status"] == "imputed")
    assert set(cells["method"].dropna()) <= {*PARTS, "blend"}
    assert (
        cells.query("variable == 'y'")[["lower", "upper"]].stack().dropna().between(0.2, 0.8).all()
    )
    widths = (
        cells.query("variable == 'x'").eval("width = upper - lower").groupby("day")["width"].mean()
    )
    assert widths[25] > 1.15 * widths[20]
    sql(
        "delete from pgmiss_data.d where day > 25 and id < 9; update pgmiss_data.d set x = 1 where id = 20"
    )
    assert dataset.cells().query("id == 20 and variable == 'x'")["upper"].isna().all()
    dataset.refresh()
    again = dataset.cells().query("id < 9").merge(cells, on=["id", "day", "variable"])
    assert np.allclose(again["upper_x"], again["upper_y"], equal_nan=True) == (direction == "past")


@pytest.mark.parametrize("optional", [0, 3, 5])
def test_each_subset_is_solved_as_if_alone(optional):
    random = np.random.default_rng(0)
    matrix, right = np.cov(random.normal(size=(5, 30))), random.normal(size=5)
    solutions = solve_subsets(matrix, right, optional)
    assert len(solutions) == 2**optional
    for pattern, found in enumerate(solutions):
        kept = [at for at in range(5) if at >= optional or pattern >> at & 1]
        wanted = np.zeros(5)
        wanted[kept] = np.linalg.solve(matrix[np.ix_(kept, kept)], right[kept])
        assert found == pytest.approx(wanted)


def test_with_ample_rows_one_model_is_scored_on_cells_that_it_never_saw(monkeypatch):
    panel, taught, fit = cohort(), [], Auto.fit
    monkeypatch.setattr(Auto, "fit", lambda self, rows: taught.append(rows) or fit(self, rows))
    monkeypatch.setattr("pgmiss.evaluation.holdout._SCORED_ROWS", 3000)

    def error(trained):
        return next(s.value for s in trained.scores if s.method == "auto" and s.metric == "rmse")

    twice = imputer_training.train(panel, "auto", FillPolicy(), {})
    assert len(taught) == 2
    monkeypatch.setattr(Auto, "single_fit_rows", len(panel))
    once = imputer_training.train(panel, "auto", FillPolicy(), {})
    [seen] = taught[2:]
    holdout = Holdout.of(panel, 0, False)
    rows, hidden = holdout.rows, holdout.hidden
    varying = np.array([not each.constant for each in seen.variables])
    assert len(seen) == len(panel)
    assert np.array_equal(seen.gaps[:, rows][varying], hidden[varying])
    assert error(once) == pytest.approx(error(twice), rel=0.05)
    assert once.model.learned.keys() == twice.model.learned.keys()
    incumbent = imputer_training.train(panel, "mean", FillPolicy(), {}).model
    assert imputer_training.train(panel, "auto", FillPolicy(), {}, incumbent).verdict.publish


def test_hidden_cells_leave_a_rare_variable_a_value(monkeypatch):
    monkeypatch.setattr(Auto, "single_fit_rows", 0)
    panel = cohort(60).only(np.arange(13) < 3)
    rare = np.full(len(panel), np.nan)
    rare[[-20, -1]] = 3.5, 4.5
    panel = panel.with_variable(Variable("rare"), rare)
    incumbent = imputer_training.train(panel.take(np.arange(80)), "mean", FillPolicy(), {}).model
    for seed in range(6):
        model = imputer_training.train(panel, "auto", FillPolicy(seed=seed), {}, incumbent).model
        assert np.isfinite(model.fill(panel).values).all()
