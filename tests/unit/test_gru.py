"""multimodal_gru's parts, each against a naive version, and what is promised of the whole."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pgmiss
from pgmiss.core.storage import section
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.multimodal_gru import series
from pgmiss.imputation.model import Model
from pgmiss.kernels import windows as kernel
from pgmiss.networks import grus
from pgmiss.networks.training import tensor
from tests.support.data import panel_of
from tests.support.gru import GRU, diary, error, some, started, trained


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_windows_match_a_naive_version(seed, backward):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": random.integers(0, 5, 150), "day": random.random(150) * 40})
    panel = panel_of(frame.assign(x=np.where(random.random(150) < 0.4, np.nan, frame["day"] % 3)))
    step, rows = random.choice([0.3, 1, 7]), np.sort(random.integers(0, 150, 80))
    found = series.Series(panel, panel.values, np.array([step])).windows([0], rows, backward)
    for row, window in zip(rows, found[:, 0].T, strict=True):
        ages = (panel.time[row] - panel.time) / step * (-1 if backward else 1)
        seen = (panel.subject_of_row == panel.subject_of_row[row]) & (ages > 0) & ~panel.gaps[0]
        ages, values = ages[seen], panel.values[0, seen]
        slots = pd.Series(values).groupby(np.maximum(np.ceil(ages - kernel.EDGE), 1)).mean()
        weights, mean = 0.5 ** (ages / 7), values.sum() / (len(values) + 0.5)
        last = [values[ages.argmin()], 2 / (1 + max(ages.min(), 1))] if len(ages) else [0, 0]
        recent = (weights @ values + mean) / (weights.sum() + 1)
        context = [mean, recent, *last, weights.sum(), len(values)]
        assert_allclose(window, [*slots.reindex(range(1, 8)), *context], rtol=1e-5, atol=1e-7)


def test_the_batched_grus_are_torchs():
    torch.manual_seed(0)
    weights = {name: tensor(each) for name, each in started(3).items()}
    weights["hidden_bias"].normal_()
    steps, state = torch.randn(7, 3, 5, 11), torch.randn(3, 5, 11)
    steps[:, :, -1] = 1
    for at, ours in enumerate(grus.recur(weights, steps, state)):
        gru = torch.nn.GRU(4, 5)
        parts = {
            "weight_ih_l0": weights["input"][at, :, :-1],
            "bias_ih_l0": weights["input"][at, :, -1],
            "weight_hh_l0": weights["hidden"][at],
            "bias_hh_l0": weights["hidden_bias"][at, :, 0],
        }
        gru.load_state_dict(parts)
        theirs = gru(steps[:, at, :-1].transpose(1, 2), state[at].T[None].contiguous())[1]
        assert_allclose(ours.T, theirs[0].detach(), atol=1e-5)


def test_each_gru_trains_and_stops_as_it_would_alone():
    together, steps = trained([0, 1])
    assert steps[0] > 200 > steps[1]
    for at in (0, 1):
        alone, [step] = trained([at])
        assert step == steps[at]
        assert_allclose(alone["output"][0], together["output"][at], atol=1e-3)


def test_the_split_follows_time_for_each_subject_and_variable():
    frame = diary(3, 360)
    panel = panel_of(frame.assign(twin=frame["twin"].where(frame["day"] >= 300)))
    stretches = series.split(panel, np.random.default_rng(0)).reshape(3, 3, 360)
    assert (stretches[0] == np.repeat(range(4), [180, 120, 30, 30])).all()
    assert (stretches[2] == np.repeat(range(-1, 4), [300, 30, 20, 5, 5])).all()


@pytest.mark.parametrize("variant", ["full", "S", "D", "SD"])
def test_the_joining_net_learns_from_the_other_variables(variant):
    truth = diary()
    assert error(truth, "fast", some(truth), variant=variant) < 0.35


def test_the_variants_are_smaller():
    panel = panel_of(diary(5, 30))
    full, s, d, sd = (
        Model.fit(panel, GRU, FillPolicy(), {"variant": each, "max_steps": 1}).summary()["weights"]
        for each in ("full", "S", "D", "SD")
    )
    assert full > max(s, d) >= min(s, d) > sd


@pytest.mark.parametrize("options", [{}, {"split": "paper"}, {"groups": [["slow", "fast"]]}])
def test_looking_both_ways_beats_looking_back(options):
    truth = diary()
    both, past = (
        error(truth, "slow", some(truth), direction=each, **options) for each in ("both", "past")
    )
    assert both < 0.85 * past
    assert past < 0.7 * error(truth, "slow", some(truth), "subject_mean", direction="past")


@pytest.mark.parametrize("days", [range(30, 70), range(5)], ids=["long gap", "first steps"])
def test_it_copes_with_long_gaps_and_first_steps(days):
    truth = diary(60)
    hidden = truth["day"].isin(days) & (truth["id"] % 2 == 0)
    best = min(error(truth, "slow", hidden, each) for each in ("linear", "subject_mean"))
    assert error(truth, "slow", hidden) < 1.05 * best


def test_a_weekly_variable_has_its_own_step():
    truth = diary(30, 210)
    hidden = truth["day"] % 7 > 0
    holed = truth.assign(slow=truth["slow"].mask(hidden))
    learned = pgmiss.Imputer("id", "day", method=GRU, options={"max_steps": 1}).fit(holed)
    assert learned.variables_["step"].tolist() == [7, 1, 1]
    assert error(truth, "slow", hidden) < 1.15 * error(truth, "slow", hidden, "linear")


def test_a_subject_far_from_all_others_keeps_its_level():
    truth = diary()
    far = truth[truth["id"] == 0].assign(id=99, slow=lambda rows: rows["slow"] + 300)
    hidden = some(far) & (far["day"] > 20)
    imputer = pgmiss.Imputer("id", "day", method=GRU).fit(truth)
    filled = imputer.transform(far.assign(slow=far["slow"].mask(hidden)))
    assert (filled["slow"] - far["slow"]).abs().max() < 5


def test_mean_and_median_differ_on_skewed_values():
    truth = diary().assign(fast=np.random.default_rng(2).exponential(size=2700))
    holed, hidden = truth.assign(fast=truth["fast"].mask(some(truth))), some(truth)
    for estimate, centre in (("mean", 1), ("median", np.log(2))):
        filled = pgmiss.impute(holed, subject="id", time="day", method=GRU, estimate=estimate)
        assert filled["fast"][hidden].mean() == pytest.approx(centre, abs=0.08)


def test_a_rare_level_is_filled_from_its_own_subject():
    truth = diary(40, 30).assign(
        site=lambda rows: "s" + (rows["id"] + rows["day"] // 29).astype(str)
    )
    hidden = some(truth) & truth["day"].between(3, 25)
    holed = truth.assign(site=truth["site"].mask(hidden))
    filled = pgmiss.impute(holed, subject="id", time="day", method=GRU)
    assert (filled["site"] == truth["site"])[hidden].mean() > 0.95


def test_a_new_variable_leaves_the_other_grus_as_they_were():
    frame, config = diary(), (GRU, FillPolicy(), {"max_steps": 20})
    old = Model.from_bytes(Model.fit(panel_of(frame.drop(columns="fast")), *config).to_bytes())
    panel = panel_of(frame)
    new = imputer_training.train(panel, *config, earlier=old)
    assert new.model.summary()["inherited_grus"] == 2
    for before, after in ((0, 0), (1, 2)):
        for name, weights in section(old.method.state, f"gru.{before}.weights.").items():
            assert_array_equal(new.model.method.state[f"gru.{after}.weights.{name}"], weights)
    # The kept GRUs know the first half, so they are scored on the second alone.
    assert_array_equal(old.method.trained_cells(panel), np.outer([1, 0, 1], panel.time < 45))
    cells = {each.variable: each.cells for each in new.scores}
    assert cells["slow"] < 0.7 * cells["fast"]
    again = imputer_training.train(panel, *config, earlier=new.model)
    assert again.model.summary()["inherited_grus"] == 0


@pytest.fixture(scope="module")
def forecaster():
    return Model.fit(panel_of(diary(100, 120)), GRU, FillPolicy(forecast_step=1), {})


@pytest.mark.parametrize("days", [1, 4, 60])
def test_forecast_intervals_cover_new_subjects_with_short_or_long_histories(forecaster, days):
    fresh = diary(800, days + 3, seed=5)
    history = panel_of(fresh[fresh["day"] < days])
    for each in forecaster.forecast(history):
        then = fresh[fresh["day"] == days - 1 + each.periods_ahead]
        truth = then[each.variable].to_numpy()[history.subjects.astype(int)]
        assert 0.85 < ((each.lower <= truth) & (truth <= each.upper)).mean() < 0.97
    assert each.steps_ahead == 3


@pytest.mark.parametrize(
    "options",
    [
        {"variant": "X"},
        {"hidden": 0},
        {"device": "tpu"},
        {"groups": ["slow", "fast"]},
        {"groups": [["slow", "typo"]]},
        {"groups": [["slow"], ["slow", "fast"]]},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(pgmiss.InputError, match=next(iter(options))):
        pgmiss.impute(diary(2, 5), subject="id", time="day", method=GRU, **options)


def test_torchs_threads_and_random_state_are_left_alone():
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    Model.fit(panel_of(diary(3, 20)), GRU, FillPolicy(), {"max_steps": 1})
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)
