"""The contract that every family of outcomes keeps. A new family adds a line to EXAMPLES."""

import inspect
import json
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from pgmiss.core.panel import Panel, Variable
from pgmiss.networks.lstm import LOSSES
from pgmiss.prediction import families
from pgmiss.prediction.families import Binary, Continuous, Multiclass, YesOrNo
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare

PLAIN, WORDS = Target("y"), Target("y", in_words=True)
GRADES = Variable("y", "ordinal", ("mild", "moderate", "severe"))
INTERVAL, CHANCE = {"value", "lower", "upper"}, {"value", "probability"}
NAMED = {"value_text", "probability", "probabilities"}


def category(*levels):
    return Variable("y", "categorical", levels)


# The outcome's variable and target, its family, and the columns of its predictions.
EXAMPLES = {
    "number": (Variable("y"), PLAIN, Continuous, INTERVAL),
    "threshold": (Variable("y"), Target("y", "80"), YesOrNo, CHANCE),
    "boolean": (category("false", "true"), PLAIN, YesOrNo, CHANCE),
    "grade or worse": (GRADES, Target("y", "moderate", in_words=True), YesOrNo, CHANCE),
    "two words": (category("alive", "dead"), WORDS, Binary, NAMED),
    "0 and 1 as text": (category("0", "1"), WORDS, Binary, NAMED),
    "ordinal": (GRADES, WORDS, Multiclass, NAMED),
    "category": (category('a "b"', "c", "d", "e"), WORDS, Multiclass, NAMED),
    "codes": (category("1", "2", "3"), PLAIN, Multiclass, CHANCE | {"probabilities"}),
}
every_example = pytest.mark.parametrize("example", EXAMPLES)
every_labelling = pytest.mark.parametrize("labelling", EXAMPLES, indirect=True)


def cohort(example, seed=0):
    """100 subjects with four visits. The outcome follows `x`, and a tenth of it is missing."""
    variable, random = EXAMPLES[example][0], np.random.default_rng(seed)
    x = random.normal(size=400)
    y = 80 + 10 * x + 5 * random.normal(size=400)
    if variable.levels:
        y = np.searchsorted(np.linspace(60, 100, len(variable.levels) + 1)[1:-1], y)
    values = np.array([x, np.where(random.random(400) < 0.1, np.nan, y)])
    ids = np.array([f"{seed}.{n:03d}" for n in range(100)], object)
    return Panel((Variable("x"), variable), values, np.arange(400.0) % 4, np.arange(101) * 4, ids)


@cache
def trained(example, name):
    options = {"epochs": 60} if name == "lstm" else {}
    return train(prepare(cohort(example), EXAMPLES[example][1], name, options))


@pytest.fixture
def labelling(request):
    """A family, its labels, and random scores for them."""
    panel = cohort(request.param)
    family = families.infer(EXAMPLES[request.param][1], panel)
    labels = family.labels(panel)[0][~panel.gaps[1]]
    return family, labels, np.random.default_rng(1).normal(size=(len(labels), family.outputs))


def test_every_family_has_an_example():
    defined = {
        kind
        for _, kind in inspect.getmembers(families, inspect.isclass)
        if issubclass(kind, families.Family) and not inspect.isabstract(kind)
    }
    assert {kind for _, _, kind, _ in EXAMPLES.values()} == defined


@every_example
def test_labels_keep_the_outcomes_order_and_its_gaps(example):
    (_, target, kind, _), panel = EXAMPLES[example], cohort(example)
    family = families.infer(target, panel)
    labels, known_at = family.labels(panel)
    assert type(family) is kind
    assert_array_equal(np.isnan(labels), panel.gaps[1])
    in_order = labels[np.argsort(panel.values[1])][: (~panel.gaps[1]).sum()]
    assert in_order[0] < in_order[-1]
    assert (np.diff(in_order) >= 0).all()
    assert (known_at >= panel.time)[~panel.gaps[1]].all()


@every_labelling
def test_the_gradient_is_the_losss_and_keeps_within_the_curvature(labelling):
    family, labels, scores = labelling
    step = np.random.default_rng(2).normal(size=scores.shape) * 1e-5
    change = (family.loss(scores + step, labels) - family.loss(scores - step, labels)) / 2
    # The squared error is twice the negative log-likelihood.
    factor = 2 if family.objective == "l2" else 1
    gradient = family.gradient(scores, labels)
    assert_allclose(change, factor * (gradient * step).sum(axis=1), atol=1e-10)
    moved = np.linalg.norm(family.gradient(scores + step, labels) - gradient, axis=1)
    assert (moved <= 1.001 * family.curvature * np.linalg.norm(step, axis=1)).all()
    assert family.gradient(scores.astype("f4"), labels.astype("f4")).dtype == "f4"


@every_labelling
def test_the_lstm_minimises_the_same_loss(labelling):
    family, labels, scores = labelling
    losses = LOSSES[family.objective](torch.tensor(scores.T[None]), torch.tensor(labels[None]))
    assert_allclose(losses[0], family.loss(scores, labels))


@every_labelling
def test_null_scores_predict_the_mean_and_pooling_averages(labelling):
    family, labels, scores = labelling
    null = family.expected(family.null_scores(labels)[None])[0]
    assert_allclose(null, family.observed(labels).mean(axis=0), atol=0.005)
    pooled = family.expected(family.pool(np.array([scores, 3 - scores])))
    assert_allclose(pooled, (family.expected(scores) + family.expected(3 - scores)) / 2)


@every_labelling
def test_metrics_match_scikit_learn(labelling):
    family, labels, scores = labelling
    expected, observed = family.expected(scores), family.observed(labels)
    twins = {
        "mae": lambda: metrics.mean_absolute_error(observed, expected),
        "rmse": lambda: metrics.root_mean_squared_error(observed, expected),
        "auroc": lambda: metrics.roc_auc_score(observed, expected),
        "macro_f1": lambda: metrics.f1_score(labels, expected.argmax(axis=1), average="macro"),
        "brier": lambda: metrics.brier_score_loss(labels, expected),
    }
    found = family.metrics(expected, observed)
    assert len(found) >= 2
    assert found == pytest.approx({name: twins[name]() for name in found})


@every_labelling
def test_associations_contrasts_and_strata_follow_the_labels(labelling):
    family, labels, scores = labelling
    observed, even = family.observed(labels), [np.ones(len(labels))]
    assert family.associations(observed, observed, even) == pytest.approx([1])
    noise = family.associations(family.expected(scores), observed, even)
    assert noise == pytest.approx([family.association[1]], abs=0.1)
    contrasts = family.contrasts(labels, 10)
    assert len(contrasts) == family.outputs
    for each in contrasts:
        assert set(each) == {0, 1} or (each.argsort() == labels.argsort()).all()
    assert family.contrasts(labels[:15], 10) == []
    assert 2 <= len(np.unique(family.strata(labels))) <= 5


@pytest.mark.parametrize("name", ["boosted", "logistic", "lstm"])
@pytest.mark.parametrize("example", {each[2]: key for key, each in EXAMPLES.items()}.values())
def test_each_predictor_beats_the_mean_on_new_subjects(example, name):
    model, new = trained(example, name).model, cohort(example, seed=1)
    observed = model.family.observed(model.family.labels(new)[0][~new.gaps[1]])
    errors = model.predict(new).expected[~new.gaps[1]] - observed
    assert np.mean(errors**2) < 0.8 * observed.var(axis=0).mean()


@every_example
def test_a_stored_model_gives_the_familys_columns(example):
    model, new = trained(example, "logistic").model, cohort(example, seed=1)
    stored = OutcomeModel.from_bytes(model.to_bytes())
    assert stored.family == model.family
    made = stored.predict(new)
    assert_array_equal(made.expected, model.predict(new).expected)
    table = pa.table(made.columns)
    assert (set(table.column_names), len(table)) == (EXAMPLES[example][3], len(new))
    assert set(stored.predict(new.take(np.arange(0))).columns) == set(made.columns)
    for row, expected in zip(table.to_pylist(), made.expected, strict=True):
        if "lower" in row:
            assert row["lower"] < row["value"] == expected[0] < row["upper"]
            continue
        by_class = dict(zip(model.family.classes, expected, strict=True))
        assert (
            row["probability"] == by_class[row.get("value_text") or row["value"]] == max(expected)
        )
        if "probabilities" in row:
            assert json.loads(row["probabilities"]) == pytest.approx(by_class)


def test_the_stated_levels_probability_is_shown_whichever_is_likelier():
    made = trained("two words", "logistic").model.predict(cohort("two words"), "alive")
    assert_array_equal(made.columns["probability"], made.expected[:, 0])
    assert set(made.columns["value_text"].to_pylist()) == {"alive", "dead"}
