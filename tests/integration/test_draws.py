"""The view of multiple imputations, and pooling in SQL and in R."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import psycopg
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pgmiss
from tests.support.data import KEYS, make_visits
from tests.support.pooling import as_fits

POOLED = "select (pgmiss.pool(q, u, %s)).* from unnest(%s::float8[], %s::float8[]) t (q, u)"


@pytest.fixture(scope="module")
def drawn_template(template):
    def build(db, sql):
        visits = make_visits()
        dataset = db.load(
            "d", visits.assign(grade=visits["glucose"] // 20), **KEYS, ordinal=["grade"]
        )
        dataset.train("linear", draws=4)

    return template(build)


@pytest.fixture
def drawn(drawn_template, db):
    return db.dataset("d")


def test_each_draw_is_a_whole_copy_with_possible_values(drawn, visits):
    draws, filled = drawn.draws(), drawn.imputed()
    assert draws["draw"].value_counts().to_dict() == dict.fromkeys([1, 2, 3, 4], len(visits))
    assert draws.notna().all(axis=None)
    for _, copy in draws.groupby("draw"):
        assert_frame_equal(
            copy[visits.columns].reset_index(drop=True).where(visits.notna()),
            filled[visits.columns].where(visits.notna()),
        )
        assert (copy.groupby("id")["sex"].nunique() == 1).all()
    assert (draws.query("bmi_imputed").groupby(["id", "day"])["bmi"].nunique() > 1).all()
    assert set(draws["grade"]) == set(filled["grade"])
    assert (draws["systolic"] % 1 == 0).all()


def test_a_refresh_draws_for_the_changed_and_a_retrain_keeps_drawing(drawn, sql, cli):
    before = drawn.draws()
    sql("insert into pgmiss_data.d (id, day, bmi) values (999, 0, 25)")
    assert drawn.draws().query("id == 999")["glucose"].isna().all()
    drawn.refresh()
    assert drawn.draws().query("id == 999")["glucose"].nunique() > 1
    assert_frame_equal(drawn.draws().query("id < 999").reset_index(drop=True), before)
    drawn.rollback(drawn.status()["model_id"])
    assert_frame_equal(drawn.draws().query("id < 999").reset_index(drop=True), before)
    drawn.train("last", force=True)
    assert sql.one("select count(distinct draw) from pgmiss.d_draws") == 4
    cli("train", "d", "--draws", 0)
    assert "has no draws" in cli("export", "d", "--view", "draws", status=1)


def test_a_shift_moves_only_drawn_values(drawn, cli):
    before, filled = drawn.draws(), drawn.imputed()
    cli("train", "d", "--shift", "glucose=-7.5")
    assert_frame_equal(
        drawn.draws(), before.assign(glucose=before["glucose"] - 7.5 * before["glucose_imputed"])
    )
    assert_frame_equal(drawn.imputed(), filled)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"draws": 1}, "from 2 to 200"),
        ({"shift": {"smoking": 1}}, "for one of: bmi"),
        ({"draws": 0, "shift": {"bmi": 1}}, "applies to draws"),
    ],
)
def test_draws_that_cannot_be_made_say_why(drawn, arguments, error):
    with pytest.raises(pgmiss.InputError, match=error):
        drawn.train(**arguments)


def test_draws_are_refused_with_direction_past(drawn):
    drawn.set(direction="past")
    with pytest.raises(pgmiss.InputError, match="direction is past"):
        drawn.train()


def test_a_source_may_have_its_own_draw_and_tiny_data_can_be_drawn(db):
    rows = pd.DataFrame(
        {
            "id": [1, 1, 2, 2],
            "day": [0, 1, 0, 1],
            "draw": [1.5, None, 2.5, 4],
            "c": ["a", None, "b", "c"],
            "e": None,
        }
    )
    dataset = db.load("d", rows, **KEYS)
    dataset.train(draws=3)
    assert dataset.draws()["_draw"].tolist() == [1] * 4 + [2] * 4 + [3] * 4
    assert dataset.draws()[["draw", "c"]].notna().all(axis=None)


def test_draws_keep_a_subjects_outcome_in_the_data(db):
    random = np.random.default_rng(0)
    died, ids = 1 * (random.random(300) < 0.4), np.arange(900) // 3
    rows = pd.DataFrame(
        {
            "id": ids,
            "day": np.arange(900) % 3,
            "x": 1.5 * died[ids] + random.normal(size=900),
            "z": random.normal(size=900),
        }
    )
    rows.loc[ids % 2 == 0, "x"] = np.nan
    dataset = db.load(
        "d",
        rows,
        **KEYS,
        outcome="died",
        until=3,
        outcome_file=pd.DataFrame({"id": range(300), "died": died}),
    )
    dataset.train("linear", predictor="last", draws=5)
    made = dataset.draws().query("x_imputed")
    assert np.diff(made["x"].groupby(died[made["id"]]).mean())[0] == pytest.approx(1.5, abs=0.25)
    dataset.set(outcome=None)
    dataset.refresh()
    assert dataset.draws()["x"].notna().all()


@pytest.mark.parametrize("df", [1, 4.5, 200, 1e6, np.inf])
@pytest.mark.parametrize(("centre", "spread"), [(0, 0), (0.1, 0.01), (3, 1), (-500, 0.5)])
def test_sql_pools_as_python_does(sql, df, centre, spread):
    estimates, variances = (
        (centre + spread * np.array([-1, 0, 0.5, 2])).tolist(),
        [1.0, 0.5, 2.0, 1.5],
    )
    [row] = sql(POOLED, df, estimates, variances)
    assert_allclose(
        row, [*pgmiss.pool(as_fits(estimates, variances), df=df).iloc[0], 4], rtol=1e-5, atol=1e-12
    )


@pytest.mark.parametrize(
    ("estimates", "variances"), [([1], [1]), ([1, None], [1, 1]), ([1, 2], [1, -1])]
)
def test_sql_refuses_what_it_cannot_pool(sql, estimates, variances):
    with pytest.raises(psycopg.Error, match="draw"):
        sql(POOLED, 10, estimates, variances)


def test_a_reader_pools_its_own_subjects(drawn, sql, login):
    drawn.grant_read("reader")
    sql(
        "alter table pgmiss_data.d enable row level security; create policy few on pgmiss_data.d using (id < 9)"
    )
    means = (
        "select avg(bmi) as q, var_samp(bmi) / count(*) as u from pgmiss.d_draws {} group by draw"
    )
    query = f"select (pgmiss.pool(q, u)).* from ({means}) t"
    assert_allclose(login("reader")(query.format("")), sql(query.format("where id < 9")))


def test_a_model_of_several_classes_is_pooled(drawn):
    copies = drawn.draws().groupby("draw")
    fits = [smf.mnlogit("grade.clip(4, 6) ~ bmi", copy).fit(disp=0) for _, copy in copies]
    assert_allclose(
        pgmiss.pool(fits)["estimate"], np.mean([np.ravel(each.params) for each in fits], axis=0)
    )


def test_mice_reads_the_export_and_pools_the_same(drawn, tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(mice)"], capture_output=True).returncode
    ):
        pytest.skip("needs R with mice")
    drawn.export(tmp_path / "long.csv", "mice")
    script = """
        pooled <- mice::pool(with(mice::as.mids(read.csv("long.csv", na.strings = "")), lm(systolic ~ bmi + glucose)))
        shown <- summary(pooled, conf.int = TRUE)[c("estimate", "std.error", "2.5 %", "97.5 %", "p.value", "df")]
        write.csv(cbind(shown, pooled$pooled["fmi"]), row.names = FALSE)"""
    said = subprocess.run(
        ["Rscript", "-e", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    ours = pgmiss.pool(
        smf.ols("systolic ~ bmi + glucose", copy).fit() for _, copy in drawn.draws().groupby("draw")
    )
    assert_allclose(ours, pd.read_csv(io.StringIO(said)), rtol=1e-6)
