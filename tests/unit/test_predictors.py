"""The predictors and their kernels, with no database."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import pgmiss
from pgmiss.core.panel import Panel, Variable
from pgmiss.kernels import history
from pgmiss.kernels.lstm import BEGINS, MASKED
from pgmiss.networks.lstm_layers import Layer
from pgmiss.prediction import families, predictors, splits
from pgmiss.prediction.entries import Entries
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.predictors import tabular
from pgmiss.prediction.predictors.lstm import Lstm
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare
from pgmiss.settings import defaults
from tests.support.predictors import GOOD, area, as_panel, fitted, surveys

NEXT = replace(GOOD, ahead=True)
CHOICES = [
    {"missingness": "indicators"},
    {"missingness": "fcs", "imputations": 2},
    {"lagged": False},
    {"scaling": "minmax"},
    {"scaling": "none"},
    {"padding": "partial"},
]


@pytest.fixture
def series():
    random = np.random.default_rng(0)
    column = np.where(random.random(60) < 0.3, np.nan, random.normal(size=60))
    starts = np.array([0, 1, 25, 60])
    return column, starts, np.repeat(starts[:-1], np.diff(starts)), random


@pytest.mark.parametrize("lagged", [False, True])
def test_summaries_match_a_naive_version(series, lagged):
    column, starts, firsts, random = series
    time, rows = random.random(60).cumsum(), np.arange(0, 60, 2)

    def faded(values, half_life):
        return (
            np.average(values, weights=0.5 ** (np.arange(len(values))[::-1] / half_life))
            if len(values)
            else np.nan
        )

    for row, found in zip(
        rows, history.summarise(column, time, starts, rows, lagged).T, strict=True
    ):
        seen = [at for at in range(firsts[row], row + 1 - lagged) if not np.isnan(column[at])]
        x, expected = column[seen], dict.fromkeys(history.SUMMARIES, np.nan) | {"count": len(seen)}
        if seen:
            expected |= {
                "last": x[-1],
                "age": time[row] - time[seen[-1]],
                "mean": x.mean(),
                "least": x.min(),
                "most": x.max(),
            }
            expected |= {"above_first": x[-1] - x[0]}
            for name, half_life in (("fast", history.FAST), ("slow", history.SLOW)):
                expected |= {
                    name: faded(x, half_life),
                    f"above_{name}": x[-1] - faded(x[:-1], half_life),
                }
        if len(seen) > 1:
            expected |= {"previous": x[-2], "change": x[-1] - x[-2], "spread": x.std(ddof=1)}
        assert_allclose(found, list(expected.values()), atol=1e-5)


def test_a_subjects_own_models_match_a_naive_version(series):
    column, starts, firsts, random = series
    x, slots = (
        np.column_stack([np.ones(60), random.normal(size=(60, 2))]),
        random.integers(0, 3, 60),
    )
    regressed, near = (
        history.subject_regression(x, column, starts),
        history.subject_neighbours(x, column, starts)[0],
    )
    habits, keep = history.slot_means(column, slots, slots, starts, True), 0.5 ** (1 / history.SLOW)
    for row in range(60):
        seen = np.array([at for at in range(firsts[row], row) if not np.isnan(column[at])], int)
        if not len(seen):
            assert regressed[row] == habits[row] == 0
            assert np.isnan(near[row])
            continue
        # The Gaussian process whose slopes are a random walk.
        both, steps = x[[*seen, row]], np.arange(len(seen) + 1)
        prior = both * history.prior_variance(3) @ both.T + both * history.drift_variance(
            3
        ) @ both.T * np.minimum.outer(steps, steps)
        assert regressed[row] == pytest.approx(
            prior[-1, :-1] @ np.linalg.solve(prior[:-1, :-1] + np.eye(len(seen)), column[seen])
        )
        weights = (
            0.5 ** ((row - seen) / history.HALF_LIFE)
            / (1 + ((x[seen] - x[row]) ** 2).sum(axis=1)) ** 2
        )
        assert near[row] == pytest.approx(np.average(column[seen], weights=weights))
        above = np.array(
            [
                column[at] - np.average(column[seen[: n + 1]], weights=keep ** -np.arange(n + 1.0))
                for n, at in enumerate(seen)
            ]
        )
        alike = above[slots[seen] == slots[row]]
        fading = keep ** np.arange(len(alike))[::-1]
        assert habits[row] == pytest.approx(fading @ alike / (fading.sum() + 2))


def stepwise(inputs, weight, kept, marks, state):
    """An LSTM layer in plain torch. `state` has the hidden and the cell."""
    goes_on, masked = (marks != BEGINS).to(inputs.dtype), marks == MASKED
    (hidden, cell), outputs = state.clone(), []
    for given, share, keep, skip in zip(inputs, kept, goes_on, masked, strict=True):
        hidden, cell = hidden * keep, cell * keep
        gates = torch.addmm(given, weight, hidden)
        i, f, o = gates[: -len(cell)].sigmoid().chunk(3)
        new = f * cell + i * gates[-len(cell) :].tanh() * share
        hidden, cell = torch.where(skip, hidden, o * new.tanh()), torch.where(skip, cell, new)
        outputs.append(hidden)
    state.copy_(torch.stack([hidden, cell]).detach())
    return torch.stack(outputs)


def layer(seed=0):
    torch.manual_seed(seed)
    inputs, weight = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((9, 20, 3), (20, 5))
    )
    return inputs, weight, (torch.rand(9, 5, 3) > 0.4).double() / 0.6, torch.randn(2, 5, 3).double()


def test_the_fused_layer_and_its_gradient_match_plain_torch():
    inputs, weight, kept, state = layer()
    marks, slopes, results = torch.zeros(9, 3, dtype=torch.uint8), torch.randn(9, 5, 3), []
    marks[4, 0], marks[0, 1], marks[2:5, 2], marks[8, 1] = BEGINS, BEGINS, MASKED, MASKED
    for recur in (Layer.apply, stepwise):
        outputs = recur(inputs, weight, kept, marks, moved := state.clone())
        results.append(
            [outputs, moved, *torch.autograd.grad((outputs * slopes).sum(), (inputs, weight))]
        )
    for ours, theirs in zip(*results, strict=True):
        assert_allclose(ours.detach(), theirs.detach(), atol=3e-3)


def test_without_dropout_a_layer_is_torchs_lstm():
    inputs, weight, kept, state = layer()
    theirs, order = (
        torch.nn.LSTM(20, 5, bias=False).double(),
        [*range(10), *range(15, 20), *range(10, 15)],
    )
    theirs.load_state_dict({"weight_ih_l0": torch.eye(20)[order], "weight_hh_l0": weight[order]})
    ours = stepwise(inputs, weight, kept * 0 + 1, torch.zeros(9, 3), state * 0)
    assert_allclose(ours.detach(), theirs(inputs.mT)[0].mT.detach(), atol=1e-12)


def test_recurrent_dropout_drops_the_update_and_never_the_memory():
    inputs, weight, kept, state = layer()
    inputs = inputs.detach().index_fill(1, torch.arange(5, 10), 50)  # The forget gate is open.
    Layer.apply(
        inputs, weight, kept * 0, torch.zeros(9, 3, dtype=torch.uint8), moved := state.clone()
    )
    assert_allclose(moved[1], state[1], atol=1e-3)


@pytest.mark.parametrize("padding", ["minimal", "partial", "complete"])
def test_batches_hold_each_row_once_and_in_order(padding):
    entries = prepare(surveys(30), GOOD, "lstm", {}).table.entries
    model, everything = Lstm(0, padding=padding), np.ones(len(entries), bool)
    model.fit_inputs(entries, everything)
    stream = model.sequences(entries, everything, np.random.default_rng(0))
    rows, marks = (each.flatten(0, 1).T.flatten().numpy() for each in stream.batches())
    assert sorted(rows[rows >= 0]) == list(range(len(entries)))
    assert (np.diff(rows[rows >= 0])[marks[rows >= 0][1:] != BEGINS] == 1).all()
    assert (marks[np.isin(rows, entries.inputs.starts[:-1])] == BEGINS).all()
    time, starts = entries.inputs.time, entries.inputs.starts
    spans = {
        "minimal": len(entries),
        "partial": (time[starts[1:] - 1] - time[starts[:-1]] + 1).sum(),
        "complete": 30 * (np.ptp(time) + 1),
    }
    assert len(stream.rows) == spans[padding]


def test_the_lstms_inputs_are_the_papers():
    frame = pgmiss.make_surveys(30, 4, entries=20)
    frame["rare"] = np.where(np.arange(len(frame)) % 30 == 0, 1.5, np.nan)
    entries = prepare(as_panel(frame), GOOD, "lstm", {}).table.entries
    (model := Lstm(0)).fit_inputs(entries, np.ones(len(entries), bool))
    frame = frame.set_index("athlete").loc[entries.inputs.subjects.astype(int)]
    lagged = frame["condition"].groupby("athlete").shift()
    lines = [frame[name] for name in ("sleep_quality", "fatigue", "mood")] + [
        frame.iloc[:, 2:].isna().sum(axis=1),
        lagged,
    ]
    inputs = model.inputs(entries)
    assert_allclose(
        inputs[:, [0, 1, 2, 4, 5]].T,
        [((x - x.mean()) / x.std(ddof=0)).fillna(0) for x in lines],
        atol=1e-5,
    )
    assert_array_equal(inputs[:, 3], frame["in_pain"] == frame["in_pain"].value_counts().idxmin())
    assert_array_equal(inputs[:, 6:].ravel(), lagged >= 6)


@pytest.mark.parametrize("name", ["lstm", "boosted", "logistic"])
def test_nothing_is_fitted_on_other_subjects(name):
    options = {"missingness": "fcs", "imputations": 1, "epochs": 1}
    table, states = prepare(surveys(), GOOD, name, options if name == "lstm" else {}).table, []
    owners = table.entries.inputs.subject_of_row
    for shift in (0, 100):
        inputs = table.entries.inputs
        values = inputs.values + shift * np.outer(np.array(inputs.level_counts) == 0, owners >= 50)
        entries = replace(
            table.entries,
            inputs=inputs.with_values(values),
            labels=np.where(owners >= 50, shift > 0, table.entries.labels),
        )
        model = predictors.create(name, 0, options)
        model.fit(replace(table, entries=entries), owners < 40, (owners >= 40) & (owners < 50))
        states.append(model.state)
    for key, value in states[0].items():
        assert_array_equal(value, states[1][key])


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in defaults.PREDICTORS), *(("lstm", each) for each in CHOICES)],
)
@pytest.mark.parametrize("target", [GOOD, NEXT], ids=["same", "next"])
def test_a_saved_model_reads_no_later_row_and_no_other_subject(name, options, target):
    panel = surveys(20)
    model = fitted(
        panel, name, target, **options | ({"epochs": 3} if name in ("lstm", "auto") else {})
    ).model
    whole, first = model.predict(panel), panel.starts[panel.subject_of_row]
    some = np.flatnonzero((np.arange(len(panel)) - first < 6) & (panel.subject_of_row % 2 == 0))
    assert_array_equal(
        OutcomeModel.from_bytes(model.to_bytes()).predict(panel.take(some)).expected,
        whole.expected[some],
    )
    if not target.ahead:
        values = panel.values.copy()
        values[0, panel.starts[1:] - 1] = np.resize([np.nan, 1, 10], 20)
        changed = model.predict(panel.with_values(values))
        assert_array_equal(changed.expected, whole.expected[changed.rows])


def test_each_beats_the_last_answer_and_the_blend_is_calibrated():
    trained = fitted(surveys(150), "auto")
    for name in ("auto", "lstm", "boosted", "logistic"):
        assert area(trained, name) > area(trained, "last") + 0.05
        assert area(trained, name, "forward in time") > area(trained, "last", "forward in time")
    fresh = surveys(600, seed=1)
    chance, truth = trained.model.predict(fresh).expected[:, 1], fresh.values[0] >= 6
    for band in np.array_split(np.argsort(chance), 5):
        assert abs(chance[band].mean() - truth[band].mean()) < 0.05


def test_noise_scores_as_chance():
    panel = surveys(100)
    panel.values[0] = np.random.default_rng(0).integers(1, 11, len(panel))
    assert abs(area(fitted(panel, "auto", epochs=3), "auto") - 0.5) < 0.04


def test_threads_change_nothing(monkeypatch):
    saved = []
    for threads in ("1", "3"):
        monkeypatch.setenv("PGMISS_THREADS", threads)
        saved.append(fitted(surveys(20), "auto", epochs=2).model.to_bytes())
    assert saved[0] == saved[1]


@pytest.mark.parametrize("target", [GOOD, NEXT, Target("condition"), Target("in_pain")], ids=str)
@pytest.mark.parametrize(("subjects", "rows"), [(1, 40), (3, 8), (14, 2)])
def test_few_subjects_and_few_rows(subjects, rows, target, monkeypatch):
    monkeypatch.setattr("pgmiss.prediction.predictors.tabular._MAX_TREES", 20)
    frame = pgmiss.make_surveys(200, 4, missing=0.05)[: subjects * rows]
    frame = frame.assign(
        athlete=np.arange(len(frame)) % subjects, date=np.arange(len(frame)) // subjects
    )
    trained = train(prepare(as_panel(frame), target, "auto", {"epochs": 1}))
    made = trained.model.predict(as_panel(frame))
    assert len(made.columns["value"]) == len(made.rows) > 0
    assert np.isfinite(made.expected).all()
    assert any(each.validation == "unseen subjects" for each in trained.scores) == (subjects >= 5)


def test_forward_in_time_learns_no_outcome_from_the_tested_time():
    time = np.arange(107.0)
    variables, ids = (Variable("x"), Variable("y")), np.array(["a"], object)
    panel = Panel(variables, np.array([time, time]), time, np.array([0, 107]), ids)
    family = families.infer(Target("y", ahead=True, horizon=7), panel)
    learned, tested = splits.temporal(Entries.of(panel, family))
    assert (time[learned].max() + 7, time[tested].min()) == (79, 80)


def test_the_l1_path_matches_scikit_learn():
    random = np.random.default_rng(0)
    x = np.column_stack([np.ones(500), random.normal(size=(500, 8))]).astype(np.float32)
    y = 1.0 * (x[:, 1] - x[:, 2] + random.logistic(size=500) > 0.5)
    family = families.create(Target("y"), "01", ordered=False, centre=0, scale=1)
    null = np.log([y.mean() / (1 - y.mean())])
    ours = tabular.lasso_path(family, tabular.Sample(x, y, np.ones(500)), null)[:, 1, 0]
    penalty = 0.3 * np.abs(x.T @ (y - y.mean())).max()
    theirs = LogisticRegression(
        l1_ratio=1, C=1 / penalty, solver="saga", tol=1e-8, max_iter=9999
    ).fit(x[:, 1:], y)
    assert_allclose(ours, [*theirs.intercept_, *theirs.coef_[0]], atol=1e-3)
    assert np.flatnonzero(ours).tolist() == [0, 1, 2]


def test_fcs_draws_keep_the_spread_and_the_correlation():
    from pgmiss.imputation.methods.base import FillPolicy
    from pgmiss.imputation.methods.fcs import Fcs

    panel = surveys(300, missing=0.001)
    holed = panel.without(
        np.outer(np.arange(6) % 3 == 1, np.random.default_rng(0).random(len(panel)) < 0.5)
    )
    (fcs := Fcs(FillPolicy(), 2)).fit(holed)
    first, second = fcs.draw(holed, 0), fcs.draw(holed, 1)
    assert (first != second).any()
    for at in (1, 4):
        rows = holed.gaps[at] & ~panel.gaps[at]
        assert set(first[at]) == set(panel.values[at, rows])
        assert first[at, rows].std() == pytest.approx(panel.values[at, rows].std(), rel=0.06)
        ours, true = (np.corrcoef(x[at, rows], x[0, rows])[0, 1] for x in (first, panel.values))
        assert ours == pytest.approx(true, abs=0.07)
