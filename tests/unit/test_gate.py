"""Whether a new imputer may replace the published one, and how changed data is recognised."""

import numpy as np
import pandas as pd
import pytest

from pgmiss.evaluation.comparison import compare
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from tests.support.data import panel_of
from tests.support.weights import make_weights


def train(rows, method="auto", incumbent=None):
    return imputer_training.train(panel_of(rows), method, FillPolicy(), {}, incumbent)


@pytest.fixture(scope="module")
def incumbent():
    return train(make_weights()[0].query("day < 7")).model


def some(rows, share, seed=1):
    return (np.random.default_rng(seed).random(len(rows)) < share) & rows["weight"].notna()


CORRUPTIONS = {
    "a code in old rows": lambda r: r["weight"].mask(some(r, 0.03), 999),
    "a code in most rows": lambda r: r["weight"].mask(some(r, 0.6), 999),
    "a lost decimal point": lambda r: r["weight"].mask(some(r, 0.05), r["weight"] * 10),
    "zeros for gaps": lambda r: r["weight"].mask(some(r, 0.15), 0),
    "a code in all new rows": lambda r: r["weight"].mask(some(r, 1) & (r["day"] == 7), 999),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_model_trained_on_corrupt_rows_is_held_back_unless_it_fills_as_well(
    incumbent, corruption
):
    rows, truth = make_weights()
    rows = rows.assign(weight=CORRUPTIONS[corruption], new=rows["sbp"].shift())
    panel, gaps = panel_of(rows), rows["weight"].isna()
    assert not incumbent.fingerprints.compare(panel, representative=True).rescaled
    trained = train(rows, incumbent=incumbent)
    new, old = (
        np.sqrt(np.mean((each.fill(panel).values[0] - truth)[gaps] ** 2))
        for each in (trained.model, incumbent)
    )
    assert new < 1.3 * old or "'weight'" in trained.verdict.concern


@pytest.mark.parametrize(
    ("corruption", "said"),
    [
        (lambda r: r["weight"].mask(some(r, 0.03, seed=4), 999), "rewritten"),
        (lambda r: r["weight"].sample(frac=1, random_state=0).to_numpy(), "harder to fill"),
        (lambda r: r["weight"] * 0 + 80, "all the same"),
        (lambda r: r["weight"].mask(r["id"] < 1040, r["weight"] * 2.2), "mixes units"),
    ],
)
def test_rewritten_history_is_found_though_the_new_model_fits_it_better(
    incumbent, corruption, said
):
    assert (
        said
        in train(make_weights()[0].assign(weight=corruption), incumbent=incumbent).verdict.concern
    )


@pytest.mark.parametrize("known", ["day < 3", "day > 4"])
def test_children_who_outgrow_the_published_model_get_a_new_one(known):
    rows = make_weights()[0].eval("weight = weight / 20 * 1.5 ** day")
    assert train(rows, incumbent=train(rows.query(known)).model).verdict.publish


@pytest.mark.parametrize("change", ["nothing", "a visit", "subjects", "others", "heavier people"])
def test_a_retrain_on_good_rows_is_published(incumbent, change):
    rows, more = make_weights()[0], make_weights(seed=5)[0]
    rows = {
        "nothing": rows.query("day < 7"),
        "a visit": rows,
        "subjects": pd.concat([rows, more.assign(id=more["id"] + 999)]),
        "others": more,
        "heavier people": pd.concat(
            [rows, more.assign(id=more["id"] + 999, weight=more["weight"] + 90)]
        ),
    }[change]
    assert train(rows, incumbent=incumbent).verdict.publish


def test_the_stored_model_itself_is_run():
    rows, later = make_weights()[0], make_weights(seed=5)[0]
    old = train(rows, "mean").model
    later = later.assign(id=later["id"] + 999, weight=later["weight"] + 30, sbp=later["sbp"] + 30)
    # One config, so only the stored model's real errors can tell the two apart.
    words = train(pd.concat([rows, later]), "mean", old).verdict.reason.replace(",", "").split()
    at = words.index("against")
    assert float(words[at - 1]) < 0.9 * float(words[at + 1])


@pytest.mark.parametrize(
    ("spreads", "measure"),
    [((0.8,) * 3, None), ((1,) * 3, None), ((1.15,) * 3, "RMSE"), ((1.4, 0.3, 0.3), "RMSE of 'x'")],
)
def test_only_a_clear_loss_counts_and_a_loss_on_one_variable_is_enough(spreads, measure):
    random = np.random.default_rng(1)
    rows = pd.DataFrame(random.normal(size=(3000, 3)), columns=list("xyz"))
    panel = panel_of(rows.assign(id=np.arange(3000) // 5, day=np.arange(3000)))
    new, old = (
        panel.values + np.array(size)[:, None] * random.normal(size=panel.values.shape)
        for size in (spreads, (1, 1, 1))
    )
    found = compare(panel, ~panel.gaps, (new, old), squared=True, margin=0.03)
    assert (found.measure if found.worse else None) == measure


def test_the_overall_score_is_that_of_the_real_gaps():
    rows = make_weights(400)[0]
    random, first = np.random.default_rng(0), rows["day"] == 0
    rows["sbp"] = rows["sbp"].fillna(130)
    for name in "abc":
        rows[name] = random.normal(size=400)[rows["id"] - 1000]
    rows["a"] = rows["a"].where(first | (rows["day"] == 1))

    def rmse(rows, variable=None):
        scores = train(rows, "linear").scores
        [found] = (
            s for s in scores if (s.method, s.metric, s.variable) == ("linear", "rmse", variable)
        )
        return found.value

    assert rmse(rows) == pytest.approx(rmse(rows, "weight") / rows["weight"].std(), rel=0.01)
    # A constant that some subjects lack is estimated for them, and no copy speaks for that.
    assert rmse(rows.assign(b=rows["b"].where(rows["id"] % 4 > 0)), "b") > 0.7


def test_conversions_and_new_codes_are_found_and_edits_are_not():
    rows = make_weights()[0].assign(
        sex=lambda rows: np.where(rows["id"] % 2, "female", "male"),
        smokes=lambda rows: np.where(rows["id"] % 5, "never", "daily"),
        fell=lambda rows: rows["day"] % 2,
    )
    fingerprints = train(rows, "linear").model.fingerprints

    def found(rows, representative=True):
        changes = fingerprints.compare(panel_of(rows), representative)
        return {name: each for name, each in vars(changes).items() if each and name != "rewritten"}

    site, smokers = rows[rows["id"] < 1008], rows[rows["smokes"] == "daily"]
    assert found(site.assign(sbp=site["sbp"] / 7.5), False) == {"mixed": ["sbp"]}
    assert found(site.assign(sbp=site["sbp"] / 7.5)[:32], False) == {}
    assert found(rows.assign(sex=rows["sex"].str[0])) == {"rescaled": ["sex"]}
    assert found(rows.assign(fell=1 - rows["fell"])) == {"rescaled": ["fell"]}
    assert found(smokers.assign(smokes="current"), False) == {"rescaled": ["smokes"]}
    assert found(rows.round()) == found(rows[rows["weight"] > 105], False) == {}
    assert found(rows.assign(day=rows["day"] * 30)) == {"replaced": True}
    assert found(make_weights(seed=9)[0]) == {"replaced": True}
