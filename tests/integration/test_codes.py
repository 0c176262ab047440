"""Spikes of codes: the rule, in SQL and in Python, and what loads, views and jobs do about them."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from pgmiss.errors import InputError
from pgmiss.meaning.codes import spikes
from tests.support.data import KEYS

ROWS = 600


def columns():
    """By name, a column and its codes."""
    random = np.random.default_rng(0)

    def mixed(values, *codes, share=0.05):
        return np.where(random.random(ROWS) < share, random.choice(codes, ROWS), values)

    def normal(mean, deviation, digits=0):
        return random.normal(mean, deviation, ROWS).round(digits)

    def whole(low, high):
        return random.integers(low, high + 1, ROWS).astype(float)

    skewed = random.lognormal(4.8, 0.5, ROWS).round()
    coded = {
        "weight": (normal(80, 15, 1), 999),
        "height": (normal(170, 9), 0, 999.9),
        "pulse": (normal(75, 14), 255),
        "bmi": (normal(27, 5, 1), -9, 99),
        "mood": (whole(1, 5), 7, 8, 9),
        "stress": (whole(1, 5), 97, 98, 99),
        "pain": (whole(0, 10), -1, 77, 88),
        "agreement": (whole(1, 7), 9),
        "smoker": (whole(0, 1), 9),
        "change": (whole(-3, 3), -99),
        "steps": (mixed(skewed * 50, 0, share=0.3), -1, 65535),
        "triglycerides": (np.append(skewed[1:], 1200), 999),
        "temperature": (normal(37, 0.5, 1), 123.4),
        "lactate": (skewed / 100, -1, 9999),
    }
    real = {
        "drinks": random.poisson(1.5, ROWS),
        "cigarettes": mixed(normal(20, 4), 0, share=0.2),
        "minutes_asleep": mixed(normal(420, 50), 0),
        "tail": mixed(random.gamma(2, 4000, ROWS).round(), 0, share=0.2),
        "spo2": np.minimum(normal(97, 2), 100),
        "saturation": whole(94, 99),
        "cgm": np.clip(skewed * 1.4, 40, 400),
        "arm": whole(0, 2) * 50,
        "scale": whole(-3, 3),
        "poles": random.choice([-3, -2, -1, 1, 2, 3], ROWS),
        "slider": mixed(whole(0, 100), 0, 50, 100, share=0.4),
        "sitting": mixed(normal(650, 40), 1440),
        "clock": random.choice([21, 22, 23, 0, 1], ROWS),
        "difference": normal(5, 3),
        "typos": np.append(normal(80, 15)[2:], [999, 8000]),
        "doubling": 2 ** whole(0, 3),
        "age": whole(18, 99),
    }
    common = {"resting_hr": 0, "beats": 255}
    return (
        {name: (mixed(normal(75, 12), code, share=0.6), [code]) for name, code in common.items()}
        | {name: (mixed(*given), sorted(given[1:])) for name, given in coded.items()}
        | {name: (values.astype(float), []) for name, values in real.items()}
    )


def cohort(*names):
    keys = {"id": np.arange(ROWS) // 6, "day": np.arange(ROWS) % 6}
    return pd.DataFrame(keys | {name: columns()[name][0] for name in names})


def test_codes_are_found_and_real_values_pass():
    found = {name: spikes(values, name) for name, (values, _) in columns().items()}
    assert found == {name: codes for name, (_, codes) in columns().items()}


@pytest.mark.parametrize("share", [0.5, 0.8, 0.95])
def test_random_gaps_make_no_spike(share):
    random = np.random.default_rng(1)
    for name, (values, codes) in columns().items():
        gaps = random.random(ROWS) < share
        assert set(spikes(np.where(gaps, np.nan, values), name)) <= set(codes), name


def test_one_subjects_extreme_value_is_no_spike():
    subjects = np.arange(ROWS) // 6
    values = np.append(np.random.default_rng(0).gamma(2, 2, 99), 250)[subjects]
    assert spikes(values, "crp", subjects) == []


def test_sql_has_the_same_rule(sql):
    random = np.random.default_rng(2)
    query = "select pgmiss_private.spikes(%s, %s::int[], '{}', pgmiss_private.kind_by_name(%s))"
    for name, (column, _) in columns().items():
        for size in (0, 12, 40, 150, ROWS):
            values, subjects = column[:size], random.integers(0, random.choice([2, 50]), size)
            found = sql.one(query, values.tolist(), subjects.tolist(), name)
            assert found == spikes(values, name, subjects), (name, size)


def test_one_refusal_has_the_options_that_settle_every_variable(cli, sql, csv):
    file = csv(cohort("height", "smoker", "pulse", "drinks").to_csv(index=False))
    load = ["load", "d", file, "--kind", "visits", "--subject", "id", "--time", "day"]
    said = cli(*load, status=1)
    assert "--real-values height=0,999.9 --real-values smoker=9 --real-values pulse=255" in said
    options = shlex.split(re.search("mean missing: (.*)", said)[1])
    cli(*load, *options[:4], "--real-values", "pulse=255")
    query = (
        "select min(height) > 100, max(height) < 250, max(smoker), max(pulse) from pgmiss.d_imputed"
    )
    assert sql(query) == [(True, True, 1, 255)]
    assert sql.one("select type from pgmiss.variables where variable = 'smoker'") == "categorical"


def test_an_append_is_judged_beside_the_stored_rows(db, sql):
    db.load("d", cohort("weight").query("weight < 999"), **KEYS)
    new = pd.DataFrame({"id": [200, 201], "day": 0, "weight": 999})
    with pytest.raises(InputError, match="--codes weight=999"):
        db.load("d", new, append=True)
    db.load("d", new, append=True, codes={"weight": 999})
    assert sql("select weight from pgmiss.d_imputed where id >= 200") == [(None,), (None,)]


def test_readings_are_refused_too(db, sql):
    readings = cohort("pulse", "steps").melt(["id", "day"])
    options = KEYS | {"kind": "readings", "step": 1, "level": ["pulse"], "amount": ["steps"]}
    with pytest.raises(InputError, match="--codes steps=-1,65535 --codes pulse=255"):
        db.load("d", readings, **options)
    db.load("d", readings, **options, codes={"pulse": 255, "steps": "-1,65535"})
    assert sql("select max(pulse) < 255, min(steps) from pgmiss.d_dedup") == [(True, 0)]


@pytest.mark.parametrize("kind", ["visits", "surveys"])
def test_attached_codes_are_gaps_until_the_user_rules(db, cli, sql, kind):
    db.load(
        "file", cohort("height", "pulse"), **KEYS, real_values={"height": "0,999.9", "pulse": 255}
    )
    sql({
        "visits": "create table own as select id, day, height::real, pulse::smallint from pgmiss_data.file",
        "surveys": """create table own as select id, day, question, answer::text from pgmiss_data.file,
            lateral (values ('height', height), ('pulse', pulse)) answers (question, answer)""",
    }[kind])  # fmt: skip
    sql("select pgmiss.attach('d', 'own', kind => %s, subject => 'id', time_column => 'day')", kind)
    suspect = "select count(*) from pgmiss.d_cells where status = 'suspect code'"
    coded = (
        "select count(*) filter (where height in (0, 999.9)) + count(*) filter (where pulse = 255)"
    )
    assert sql.one(suspect) == sql.one(f"{coded} from pgmiss_data.file")
    db.dataset("d").train("linear")
    assert sql.one("select min(height) > 100 and max(height) < 250 from pgmiss.d_imputed")

    remedies = "select remedy from pgmiss.problems where problem ~ 'look like codes' order by 1"
    height, pulse = (re.findall("pgmiss ([^;]*)", remedy) for (remedy,) in sql(remedies))
    cli(*shlex.split(height[0]))
    cli(*shlex.split(pulse[1]))
    assert sql(remedies) == []
    assert sql.one(suspect) == 0
    assert sql("select max(height) < 250, max(pulse) from pgmiss.d_imputed") == [(True, 255)]


def test_a_refresh_finds_codes_that_arrive_later(clinic, sql):
    sql(
        f"insert into {clinic.table} (id, day, bmi) select 1, 5000 + n, 999 from generate_series(1, 3) n"
    )
    model = clinic.status()["model_id"]
    clinic.refresh()
    cells = (
        "select status, value < 60 from pgmiss.clinic_cells where variable = 'bmi' and day > 5000"
    )
    assert sql(cells) == [("suspect code", True)] * 3
    assert (clinic.status()["state"], clinic.status()["model_id"]) == ("fresh", model)

    sql(f"delete from {clinic.table} where day > 5000")
    clinic.train("linear", force=True)
    assert sql("select problem from pgmiss.problems") == []


def test_an_append_is_refused_only_for_its_own_codes(db, sql):
    dataset = db.load("d", cohort("weight").query("weight < 999"), **KEYS)
    sql("update pgmiss_data.d set weight = 999 where id < 9 and day = 0")
    dataset.train("last")
    new = pd.DataFrame({"id": [200], "day": 0})
    db.load("d", new.assign(weight=80), append=True)
    with pytest.raises(InputError, match="--codes weight=999"):
        db.load("d", new.assign(day=1, weight=999), append=True)
