"""What is inferred about a variable holds in the views, is shown, and can be overridden."""

import numpy as np
import pandas as pd
import pytest

from pgmiss import InputError
from tests.support.data import KEYS, grid, with_gaps

BMI = "weight / (height / 100) ^ 2"


def cohort():
    rows, random = grid(60, 8)
    is_man, size = rows["id"] % 2 == 0, len(rows)
    rows["sex"] = np.where(is_man, "M", "F")
    rows["psa"] = pd.Series(random.normal(2, 0.3, size)).where(is_man)
    rows["dose"] = pd.Series(random.choice([0, 10, 50], size)).groupby(rows["id"]).cumsum()
    rows["age"] = np.floor(np.repeat(random.uniform(30, 60, 60), 8) + rows["day"] / 100)
    rows["bedtime"] = (random.normal(0, 1, size) % 24).round(2)
    rows["height"] = np.repeat(random.normal(170, 9, 60).round(), 8)
    rows["weight"] = random.normal(80, 9, size).round(1)
    rows["pounds"] = rows["weight"] * 2.2046
    rows["bmi"] = rows["weight"] / (rows["height"] / 100) ** 2
    rows = with_gaps(rows, random)
    rows.loc[rows["id"].between(50, 57), ["sex", "psa"]] = None
    return rows.assign(died=pd.Series("yes", rows.index).where(rows.index % 80 == 7))


@pytest.fixture(scope="session")
def meaning_template(template):
    def build(db, sql):
        dataset = db.load("d", cohort(), **KEYS, variables={"bmi": {"formula": BMI}})
        dataset.train("linear", draws=2)

    return template(build)


@pytest.mark.parametrize(("view", "series"), [("imputed", "id"), ("draws", "id, draw")])
def test_fills_and_draws_obey_every_rule(meaning_template, sql, view, series):
    assert sql(f"""
        select count(psa) filter (where sex = 'F'), count(*) filter (where psa is null and sex = 'M'),
            count(died) filter (where died_imputed), bool_or(dose < before or age < younger),
            bool_and(bedtime >= 0 and bedtime <= 24 and bedtime not between 6 and 18),
            max(abs(bmi - {BMI})) < 1e-6, max(abs(pounds - 2.2046 * weight)) < 1e-6
        from (select *, lag(dose) over w as before, lag(age) over w as younger from pgmiss.d_{view}
            window w as (partition by {series} order by day)) ordered
    """) == [(0, 0, 0, False, True, True, True)]


def test_each_cell_says_why_and_its_interval_keeps_to_the_rule(meaning_template, sql):
    reasons = set(sql("select variable, status, method from pgmiss.d_cells"))
    assert reasons >= {
        ("psa", "not measured", None),
        ("died", "blank unexplained", None),
        ("bmi", "imputed", "formula"),
        ("age", "imputed", "elapsed_time"),
    }
    assert not sql("select from pgmiss.scores where variable = 'died'")
    assert not sql("select from pgmiss.d_cells where value is null and lower is not null")
    assert (
        sql.one("select max(upper - lower) from pgmiss.d_cells where method = 'elapsed_time'") == 1
    )
    assert not sql("""
        select from pgmiss.d_cells gap join pgmiss.d_cells seen using (id, variable)
        where variable = 'dose' and gap.status = 'imputed' and seen.status = 'observed'
            and case when seen.day < gap.day then gap.lower < seen.value else gap.upper > seen.value end
    """)


def test_the_catalog_the_dry_run_and_the_report_say_the_same(
    meaning_template, db, sql, cli, tmp_path
):
    notes = dict(sql("select variable, inferred from pgmiss.variables where inferred is not null"))
    assert notes.keys() - {"weight", "pounds"} == {"psa", "dose", "age", "bedtime", "died"}
    assert "not measured where sex is F" in notes["psa"]
    assert db.dry_run("e", cohort(), **KEYS, variables={"bmi": {"formula": BMI}}).inferred == notes
    cli("report", "d", "--output", tmp_path / "d.html")
    for shown in (cli("status", "d"), (tmp_path / "d.html").read_text()):
        assert all(notes[name] in shown for name in ("psa", "bedtime", "died"))


def test_set_overrides_what_was_inferred(meaning_template, db, sql, cli):
    cli("set", "d", "psa", "--always-measured")
    cli("set", "d", "died", "--blank", "no")
    cli("set", "d", "dose", "--not-rising")
    db.dataset("d").train("linear", draws=0)
    assert sql("select count(psa), count(*) filter (where died = 'no') from pgmiss.d_imputed") == [
        (480, 474)
    ]
    assert not sql(
        "select from pgmiss.variables where variable in ('psa', 'died', 'dose') and inferred is not null"
    )


def test_a_setting_that_cannot_hold_is_refused(meaning_template, db):
    dataset = db.dataset("d")
    for variable, setting, said in [
        ("bmi", {"formula": "wieght * 2"}, "not a variable"),
        ("bmi", {"formula": "weight *"}, "is missing"),
        ("weight", {"formula": "bmi * 3"}, "depends on itself"),
        ("sex", {"formula": "age"}, "cannot have a formula"),
        ("bedtime", {"wraps_at": -1}, "cannot wrap"),
        ("psa", {"max_gap": "soon"}, "max_gap cannot be"),
    ]:
        with pytest.raises(InputError, match=said):
            dataset.set(variable, **setting)
    with pytest.raises(InputError, match="cannot be shifted"):
        dataset.train("linear", draws=2, shift={"bmi": 1})
    assert dataset.status()["state"] == "fresh"


def test_readings_are_filled_only_near_their_own_variables_values(db, sql):
    days = pd.date_range("2024-01-01", periods=100).date
    rows = [(who, day, "steps", 5000 + 37 * n) for who in (1, 2) for n, day in enumerate(days)]
    rows = [row for row in rows if row[0] == 1 or not days[5] < row[1] < days[60]]
    rows += [(1, day, "rooms", 4) for day in days[:30]] + [(3, day, "rooms", 2) for day in days[:2]]
    rows += [(1, days[50], "psa", 2.1), (1, days[52], "psa", 2.3)]
    frame = pd.DataFrame(rows, columns=["id", "day", "variable", "value"])
    dataset = db.load("d", frame, **KEYS | {"kind": "readings"}, amount=["steps"], level=["*"])
    query = "select id, min(day), max(day) from pgmiss.d_imputed where psa is not null group by 1"
    dataset.train("linear")
    assert sql(query) == [(1, days[36], days[66])]
    reasons = "select distinct variable, status from pgmiss.d_cells where value is null"
    far, unmeasured = "beyond max gap", "not measured"
    assert set(sql(reasons)) == {
        ("psa", unmeasured),
        ("psa", far),
        ("steps", far),
        ("rooms", unmeasured),
    }
    assert sql("select id, count(rooms) from pgmiss.d_imputed group by 1 order by 1") == [
        (1, 100),
        (2, 0),
        (3, 2),
    ]
    dataset.set("psa", max_gap="3 days")
    dataset.train()
    assert sql(query) == [(1, days[47], days[55])]


def test_an_outcome_below_its_limit_is_an_outcome(db, sql):
    rows, random = grid(80, 5)
    load = np.exp((rows["sbp"] - 130) / 8 + random.normal(3, 1, len(rows))).round()
    rows["load"] = load.astype(str).mask(load < 20, "<20")
    db.load("d", rows, **KEYS, outcome="load", threshold=50).train("linear", predictor="logistic")
    risk = sql.one("select avg(probability) from pgmiss.d_predicted")
    assert risk == pytest.approx((load >= 50).mean(), abs=0.03)
    assert sql.one("select sum(missing_count) from pgmiss.d_by_question") == 0
    assert sql.one("select sum(at_training) from pgmiss.drift('d')") == 0
