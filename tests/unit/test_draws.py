"""Multiple imputation and pooling, with no database."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pgmiss
from benchmarks import inference
from pgmiss.core.fills import CONSTANT, Fills, Origin
from pgmiss.core.panel import Variable
from pgmiss.inference.draws import MultipleImputer
from tests.support.censoring import censor, grid, trial
from tests.support.pooling import as_fits


def test_draws_keep_the_covariance_across_visits():
    frame = inference.study("outcome missing", 0, 1500)
    truth = inference.study("covariate missing", 0, 1500)["y"].to_numpy().reshape(-1, 5)
    [draw] = (each["y"].to_numpy().reshape(-1, 5) for each in inference.imputations(frame, 1, 0))
    assert_allclose(np.cov(draw.T), np.cov(truth.T), atol=0.07)


def test_pooled_intervals_cover_where_complete_rows_do_not():
    bias, ours, theirs = np.mean(
        [inference.run("covariate missing", seed, 5) for seed in range(40)], axis=0
    ).T
    assert (abs(bias) < 0.03).all()
    assert (ours >= 0.85).all()
    assert theirs[0] < 0.8


def drawn(sampler, panel):
    """(draws, rows): the first variable, if every gap has a fill."""
    sources, origins = (
        panel.gaps.astype(np.uint8),
        (Origin("observed"), Origin("imputed"), CONSTANT),
    )
    fills = Fills(panel.variables, np.nan_to_num(panel.values), sources, np.empty(0), origins)
    copies = np.tile(panel.values, (sampler.count, 1, 1))
    copies[:, panel.gaps] = sampler.draw(panel, fills)
    return copies[:, 0]


def test_draws_of_a_censored_variable_have_its_true_distribution():
    truth = trial(lambda scores: 5 + scores, subjects=400)
    hidden = np.zeros_like(truth.gaps)
    hidden[0] = np.random.default_rng(1).random(len(truth)) < 0.2
    panel = censor(truth.without(hidden), 4.5)
    copies = drawn(MultipleImputer.fit(panel, 4, {}, 0, None), panel)
    assert (copies[:, panel.gaps[0] & ~hidden[0]] < 4.5).all()
    assert (copies[:, hidden[0]] < 4.5).mean() == pytest.approx(
        (truth.values[0] < 4.5).mean(), abs=0.05
    )
    assert_allclose(
        [copies.mean(), copies.std()], [truth.values[0].mean(), truth.values[0].std()], atol=0.05
    )


@pytest.mark.parametrize("older", [False, True])
def test_no_shift_or_rounding_takes_a_censored_draw_out_of_its_bounds(older):
    truth = trial(lambda scores: np.ceil(8 * np.exp(scores)), Variable("y", "integer"), 60)
    panel = censor(truth, 5, 20, words=not older)
    sampler = MultipleImputer.fit(truth if older else panel, 3, {"y": 2.5}, 0, None)
    kept = {k: v for k, v in sampler.state.items() if not (older and ".censored." in k)}
    copies = drawn(replace(sampler, state=kept), panel)
    assert_array_equal(copies < 5, np.tile(truth.values[0] < 5, (3, 1)))
    assert_array_equal(copies > 20, np.tile(truth.values[0] > 20, (3, 1)))
    assert (copies > 0).all()
    assert (copies[0] != copies[1]).any()


def test_a_variable_with_no_measured_value_is_drawn_below_its_limit():
    panel = censor(grid(y=np.ones((20, 3)), x=np.random.default_rng(0).random((20, 3))), 2)
    copies = drawn(MultipleImputer.fit(panel, 2, {}, 0, None), panel)
    assert ((copies > 0) & (copies < 2)).all()


def test_rubins_rules_by_hand():
    row = pgmiss.pool(as_fits([1, 2, 3], [0.5, 1, 1.5]), df=10).iloc[0]
    degrees = 1 / ((4 / 7) ** 2 / 2 + 13 / (11 * 10 * 3 / 7))
    assert row[["estimate", "std_error", "df"]].tolist() == pytest.approx(
        [2, (7 / 3) ** 0.5, degrees]
    )
    assert row["upper"] == pytest.approx(2 + stats.t.ppf(0.975, degrees) * (7 / 3) ** 0.5)


def test_a_mixed_models_variances_are_pooled_in_their_own_unit():
    random, ids = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    frame = pd.DataFrame({"id": ids, "t": np.tile(np.arange(6), 40)})
    level, slope = random.normal(0, [[30], [10]], (2, 40))[:, ids]
    copies = (frame.assign(y=level + slope * frame["t"] + random.normal(0, 20, 240)) for _ in "12")
    fits = [smf.mixedlm("y ~ t", each, groups="id", re_formula="~t").fit() for each in copies]
    before, pooled = fits[0].params.copy(), pgmiss.pool(fits)
    shown = [[*each.fe_params, *each.cov_re.to_numpy()[np.tril_indices(2)]] for each in fits]
    assert_allclose(pooled["estimate"], np.mean(shown, axis=0))
    assert pooled[:2].notna().all(axis=None)
    assert pooled[2:].drop(columns="estimate").isna().all(axis=None)
    assert fits[0].params.equals(before)


def test_a_fit_with_no_standard_errors_is_refused():
    with pytest.raises(pgmiss.InputError, match="has no params and bse"):
        pgmiss.pool([SimpleNamespace(params=[1.0])] * 2)
