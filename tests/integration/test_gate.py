"""Which models are published: against the incumbent, the baselines, and a change of unit."""

import numpy as np
import pandas as pd
import pytest

import pgmiss
from pgmiss.evaluation.comparison import compare
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from tests.support.data import KEYS, panel_of

FAST = {"alpha": 0.8, "half_life": 5}


def make(subjects=150, visits=8, seed=0):
    """Rows with gaps, and the true weights."""
    random = np.random.default_rng(seed)
    ids, days = np.divmod(np.arange(subjects * visits), visits)
    # Of one length, so that they sort alike as text.
    rows = pd.DataFrame({"id": ids + 1000, "day": days})
    for name, mean, between, within in (("weight", 80, 14, 1.5), ("sbp", 130, 15, 6)):
        own = random.normal(mean, between, subjects)[ids]
        rows[name] = (own + random.normal(0, within, len(ids))).round(1)
    truth = rows["weight"].copy()
    for name in ("weight", "sbp"):
        rows.loc[random.random(len(ids)) < 0.2, name] = np.nan
    return rows, truth


def train(rows, method="auto", incumbent=None):
    return imputer_training.train(panel_of(rows), method, FillPolicy(), {}, incumbent)


@pytest.fixture(scope="module")
def incumbent():
    return train(make()[0].query("day < 7")).model


def some(rows, share, seed=1):
    return (np.random.default_rng(seed).random(len(rows)) < share) & rows["weight"].notna()


SPOILERS = {
    "a code in old rows": lambda r: r["weight"].mask(some(r, 0.03), 999),
    "a code in most rows": lambda r: r["weight"].mask(some(r, 0.6), 999),
    "a lost decimal point": lambda r: r["weight"].mask(some(r, 0.05), r["weight"] * 10),
    "zeros for gaps": lambda r: r["weight"].mask(some(r, 0.15), 0),
    "a code in all new rows": lambda r: r["weight"].mask(some(r, 1) & (r["day"] == 7), 999),
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_model_of_spoiled_rows_is_held_back_unless_it_fills_as_well(incumbent, spoiler):
    rows, truth = make()
    rows = rows.assign(weight=SPOILERS[spoiler], new=rows["sbp"].shift())
    panel, gaps = panel_of(rows), rows["weight"].isna()
    assert not incumbent.fingerprints.compare(panel, representative=True).rescaled
    trained = train(rows, incumbent=incumbent)
    new, old = (
        np.sqrt(np.mean((each.fill(panel).values[0] - truth)[gaps] ** 2))
        for each in (trained.model, incumbent)
    )
    assert new < 1.3 * old or "'weight'" in trained.verdict.concern


@pytest.mark.parametrize(
    ("spoiler", "said"),
    [
        (lambda r: r["weight"].mask(some(r, 0.03, seed=4), 999), "rewritten"),
        (lambda r: r["weight"].sample(frac=1, random_state=0).to_numpy(), "harder to fill"),
        (lambda r: r["weight"] * 0 + 80, "all the same"),
        (lambda r: r["weight"].mask(r["id"] < 1040, r["weight"] * 2.2), "mixes units"),
    ],
)
def test_rewritten_history_is_found_though_the_new_model_fits_it_better(incumbent, spoiler, said):
    assert said in train(make()[0].assign(weight=spoiler), incumbent=incumbent).verdict.concern


@pytest.mark.parametrize("known", ["day < 3", "day > 4"])
def test_children_who_outgrow_the_published_model_get_a_new_one(known):
    rows = make()[0].eval("weight = weight / 20 * 1.5 ** day")
    assert train(rows, incumbent=train(rows.query(known)).model).verdict.publish


@pytest.mark.parametrize("change", ["nothing", "a visit", "subjects", "others", "heavier people"])
def test_a_retrain_on_good_rows_is_published(incumbent, change):
    rows, more = make()[0], make(seed=5)[0]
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
    rows, later = make()[0], make(seed=5)[0]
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
def test_only_a_clear_loss_counts_and_one_variables_is_enough(spreads, measure):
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
    rows = make(400)[0]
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


def weight_error(dataset, truth):
    rows = dataset.imputed()
    return np.sqrt(np.mean((rows["weight"] - truth)[rows["weight_imputed"]] ** 2))


def spoil(sql):
    sql(
        "update pgmiss_data.d set weight = 999 where weight is not null and (id * 8 + day) % 31 = 0"
    )


@pytest.mark.parametrize("change", ["nothing", "a new variable", "a bound"])
def test_spoiled_rows_leave_the_good_model_filling_and_are_a_problem(db, sql, cli, change):
    rows, truth = make()
    dataset = db.load("d", rows, **KEYS)
    dataset.train(draws=2)
    spoil(sql)
    dataset.refresh()
    before = weight_error(dataset, truth)
    if change == "a new variable":
        db.load(
            "d", rows[["id", "day"]].assign(pulse=rows["sbp"] / 2), append=True, add_columns=True
        )
    elif change == "a bound":
        dataset.set("sbp", upper=135)
    outcome = dataset.train()
    assert not outcome.published
    assert weight_error(dataset, truth) == pytest.approx(before, rel=0.01)
    assert "held back" in cli("status", status=1)
    assert sql.one("select pgmiss_private.keep_fresh('d')") is None
    assert sql.one("select count(*) from pgmiss.scores where published")
    if change == "a bound":
        for view in ("imputed", "draws"):
            assert sql.one(f"select max(sbp) from pgmiss.d_{view} where sbp_imputed") == 135
    sql("update pgmiss_data.d set weight = null where weight = 999")
    assert dataset.train().published
    cli("status")


def test_a_model_that_loses_to_a_baseline_is_published_only_by_force(db, sql):
    rows, truth = make()
    dataset = db.load("d", rows, **KEYS)
    outcome = dataset.train("knn", k=3)
    assert "worse than the baseline subject_mean" in outcome.message
    assert (outcome.published, dataset.status()["method"]) == (False, "subject_mean")
    assert weight_error(dataset, truth) < 2
    again = dataset.train()
    assert again.model_id == outcome.model_id
    tried = sql(
        "select method, options from pgmiss.models where model_id = %s", again.trained_model_id
    )
    assert tried == [("knn", {"k": 3})]
    assert dataset.train(force=True).published
    assert dataset.status()["method"] == "knn"
    assert not dataset.train().published
    assert "such as subject_mean" in sql.one("select problem from pgmiss.problems")


CONVERSIONS = {
    "to a smaller unit": lambda rows: rows.assign(weight=rows["weight"] * 2.2),
    "within the old range": lambda rows: rows.assign(weight=rows["weight"] * 0.85),
    "with an offset": lambda rows: rows.assign(weight=rows["weight"] - 40),
    "with other people": lambda _: (
        make(seed=3)[0].eval("weight = weight / 6.35").eval("id = id + 999")
    ),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_refresh_retrains_after_a_change_of_unit(db, conversion):
    dataset = db.load("d", make()[0], **KEYS)
    first = dataset.train("med_impute", **FAST, force=True).model_id
    db.load("d", CONVERSIONS[conversion](make()[0]), replace=True)
    dataset.train("subject_mean", force=True)
    with pytest.raises(pgmiss.DatabaseError, match="'weight' changed its unit"):
        dataset.rollback(first)
    db.load("d", make()[0], replace=True)
    outcome = dataset.refresh()
    assert outcome.published
    assert "This refresh retrained, since 'weight' changed" in outcome.message


def test_an_update_of_the_unit_is_refused_where_pgmiss_may_not_retrain(clinic, sql):
    clinic.set(keep_fresh=False)
    sql(f"update {clinic.table} set glucose = glucose / 18.0")
    with pytest.raises(pgmiss.DatabaseError, match=r"'glucose' changed its unit.*pgmiss train"):
        clinic.refresh()
    assert clinic.train().published
    seen, filled = sql("select avg(glucose) from pgmiss.clinic_imputed group by glucose_imputed")
    assert filled[0] == pytest.approx(seen[0], rel=0.1)


def test_conversions_and_new_codes_are_found_and_edits_are_not():
    rows = make()[0].assign(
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
    assert found(make(seed=9)[0]) == {"replaced": True}


def test_new_subjects_however_many_and_unlike_are_filled_by_the_published_model(db):
    dataset = db.load("d", make(50)[0], **KEYS)
    first = dataset.train("linear").model_id
    db.load("d", make(seed=1)[0].eval("id = id + 500").eval("weight = weight + 30"), append=True)
    assert dataset.refresh().model_id == first


def test_other_rows_are_learned_anew_unless_the_model_is_to_stay(db):
    dataset = db.load("d", make()[0], **KEYS)
    first = dataset.train("linear").model_id
    for keep_fresh, seed in ((False, 1), (True, 2)):
        dataset.set(keep_fresh=keep_fresh)
        db.load("d", make(seed=seed)[0], replace=True)
        assert (dataset.refresh().model_id == first) != keep_fresh


@pytest.mark.parametrize("change", ["y = y * 10", "y = 1 - y"])
def test_a_change_in_a_table_of_outcomes_is_noticed_and_learned(db, sql, change):
    db.load("d", make()[0], **KEYS)
    y = "avg(weight)" if "10" in change else "(avg(weight) > 90)::int"
    sql(f"create table ends as select id, {y} as y from pgmiss_data.d group by 1")
    dataset = db.attach(
        "d", "pgmiss_data.d", outcome="y", outcome_table="ends", until=3, confirm=["weight"]
    )
    dataset.train("linear", predictor="logistic")
    sql("delete from ends where id = 1000")
    assert sql("select state, changed_subjects from pgmiss.datasets") == [("needs refresh", 1)]
    assert dataset.refresh().subjects == 1
    sql(f"update ends set {change}")
    assert "'y' changed its unit or codes" in dataset.refresh().message
    means = dataset.predicted()[["prediction", "observed"]].mean()
    assert means["prediction"] == pytest.approx(means["observed"], rel=0.05)
