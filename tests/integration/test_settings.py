"""Settings mean the same through every interface, and survive being saved."""

import tomllib
from datetime import timedelta
from decimal import Decimal
from inspect import signature
from uuid import UUID

import numpy as np
import pandas as pd
import psycopg
import pytest
from psycopg.types.json import Jsonb

import pgmiss
from pgmiss import InputError
from pgmiss.ingest.parsing.lengths import in_days
from pgmiss.settings import DATASET, FILE, SCOPES, SOURCE, VARIABLE
from pgmiss.settings.checking import checked
from tests.support.data import KEYS
from tests.support.environment import LONG

PAIN = ["none", "mild", "severe"]


def made_up(kind, dated, seed=0):
    """Twelve subjects, with gaps that are empty text as well as NaN."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.repeat(np.arange(12), 8)})
    rows["day"] = random.integers(1, 9, len(rows)).reshape(12, 8).cumsum(1).ravel()
    if dated:
        rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows["day"], "D")
    numbers = {
        "weight": (70 + rows["id"] + random.normal(size=len(rows))).round(1),
        "steps": random.integers(10, 50, len(rows)),
        "stage": random.integers(1, 4, len(rows)),
    }
    rows = rows.assign(
        **{
            name: pd.Series(each).mask(random.random(len(rows)) < 0.3)
            for name, each in numbers.items()
        }
    )
    if kind == "readings":
        return rows.melt(["id", "day"]).dropna()
    pain, arm = random.choice([*PAIN, ""], len(rows)), np.where(rows["id"] % 2, "drug", "placebo")
    return rows.assign(pain=pain, arm=np.where(random.random(len(rows)) < 0.3, "", arm))


def possible_settings(kind, dated):
    """The values to choose from, for the dataset and for each variable. Any choice is valid."""
    codes = {"missing_codes": [["-1"], ["-1", "999", "Expired"]]}
    refusals = {"refused_codes": [["-7"], ["declined"]], "dont_know_codes": [["-8"]]}
    dataset = codes | {
        "direction": ["both", "past"],
        "estimate": ["mean", "median"],
        "max_gap": ["2 weeks", "14 days", "5 seconds", "36 hours", "1 month", "none"]
        if dated
        else [14, 2.5, "none"],
        "step": ["1 day", "2 days", "1 week"] if dated else [1, 2],
        "timezone": ["UTC", "Europe/Oslo"],
        "keep_fresh": [True, False],
        "keep_models": [1, 9],
        "outcome": ["weight"],
        "threshold": [75],
        "horizon": ["next", "14 days" if dated else 14],
        "until": ["30 days" if dated else 30],
        "confirm": [["steps"], ["steps", "stage"]],
    }
    weight = {
        "lower": [0, 30.5],
        "upper": [250],
        "unit": ["kg"],
        "label": ['Body weight, "naked"'],
        "missing_codes": [["0"]],
        "real_values": [["999"]],
        "max_gap": dataset["max_gap"],
        "always_measured": [True, False],
        "blank": ["missing"],
        "formula": ["none", "steps + 30"],
    }
    variables = {
        "weight": weight,
        "steps": {"type": ["continuous", "integer"], "constant": [False], "rising": [False]},
    }
    variables["steps"]["wraps_at"] = [0, 60]
    variables["stage"] = {
        "type": ["ordinal", "categorical"],
        "value_labels": [{"1": "early", "3": "a = b"}],
    }
    if kind == "readings":
        variables["steps"] |= {
            "measure": ["amount", "total"],
            "not_worn": [True],
            "min_coverage": [0.5],
            "rule": ["mode"],
            "day_starts": ["12:00"],
        }
        del weight["unit"]
        return dataset | {"rule": ["median"]}, variables
    variables["pain"] = {"levels": [PAIN], "skip_if": ["arm = 'placebo'"]} | refusals
    variables["arm"] = {"constant": [True]}
    return dataset | refusals, variables


def some_settings(random, kind, dated):
    def some(possible):
        return {
            name: each[random.integers(len(each))]
            for name, each in possible.items()
            if random.random() < 0.6
        }

    possible, variables = possible_settings(kind, dated)
    dataset = some(possible)
    unwanted = (
        ("threshold", "horizon", "until", "confirm")
        if "outcome" not in dataset
        else ("until",) * ("horizon" in dataset)
    )
    variables = {name: own for name, each in variables.items() if (own := some(each))}
    return {name: value for name, value in dataset.items() if name not in unwanted}, variables


def as_flags(settings, scope):
    for name, value in settings.items():
        on, _, off = scope[name].flag.partition("/")
        if isinstance(value, bool):
            yield on if value else off
        elif isinstance(value, dict):
            yield from (f"{on}={key}={each}" for key, each in value.items())
        else:
            yield f"{on}={','.join(value) if isinstance(value, list) else value}"


def call_in_sql(sql, function, required, settings, scope):
    named = [f"{scope[name].sql_name} => %s::{scope[name].form.sql}" for name in settings]
    values = [Jsonb(each) if isinstance(each, dict) else each for each in settings.values()]
    sql(
        f"select pgmiss.{function}({', '.join(['%s'] * len(required) + named)})", *required, *values
    )


def state(sql, name):
    """All that the catalog has of a dataset's settings. Codes are sets."""
    dataset, columns = sql(
        """select to_jsonb(d), (select jsonb_agg(to_jsonb(c) - 'dataset_id' order by position) from pgmiss_private.dataset_column c
        where dataset_id = d.id) from pgmiss_private.dataset d where name = %s""",
        name,
    )[0]
    kept = {key: dataset[key] for key in (*DATASET, "max_gap_stated", "shared") if key in dataset}
    return kept, [
        {
            key: sorted(value) if key.endswith("_codes") and value else value
            for key, value in c.items()
        }
        for c in columns
    ]


def builds(sql):
    """Changes whenever a view is replaced."""
    return sql("select xmin::text from pg_rewrite order by ev_class")


def test_the_random_settings_include_every_one():
    possible = [possible_settings(kind, True) for kind in ("visits", "readings")]
    assert {name for dataset, _ in possible for name in dataset} == DATASET.keys() - {
        "outcome_table"
    }
    assert {
        name for _, variables in possible for own in variables.values() for name in own
    } == VARIABLE.keys() - {"censored_column", "total_devices"}  # Each needs data of its own.


@pytest.mark.parametrize("seed", range(60 if LONG else 4))
def test_any_settings_give_one_state_through_every_interface_and_when_saved(
    db, sql, cli, tmp_path, seed
):
    kind, dated = ("visits", "readings", "surveys")[seed % 3], seed % 4 < 2
    rows, (dataset, variables) = (
        made_up(kind, dated),
        some_settings(np.random.default_rng(seed), kind, dated),
    )
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    keys = KEYS | {"kind": kind}
    if kind == "readings":
        keys |= {"level": ["*"]} | ({} if dated else {"step": 4})
        # A variable that is declared by name comes before the others.
        variables = {
            name: {"measure": "level"} | variables.get(name, {})
            for name in ("steps", "stage", "weight")
        }
    first = db.load("python", file, **keys | dataset, variables=variables)
    wanted = state(sql, "python")

    (saved := tmp_path / "saved.toml").write_text(first.settings())
    cli("load", "saved", file, "--settings", saved)
    assert state(sql, "saved") == wanted
    assert db.dataset("saved").settings() == first.settings()

    before = builds(sql)
    first.apply_settings(saved)
    db.load("python", file, append=True, settings=saved)
    db.load("python", file, append=True, **keys | dataset, variables=variables)
    assert (state(sql, "python"), builds(sql)) == (wanted, before)

    def by_name(name):
        settings, columns = state(sql, name)
        return settings, {each["name"]: each | {"position": None} for each in columns}

    cli("load", "flags", file, *as_flags(keys, FILE))
    sql("create table own as table pgmiss_data.python")
    call_in_sql(
        sql,
        "attach",
        ["in_sql", "own"],
        keys | ({"version_column": "entry"} if kind == "readings" else {}),
        SOURCE,
    )
    for name, own in variables.items():
        cli("set", "flags", name, *as_flags(own, VARIABLE))
        call_in_sql(sql, "set_variable", ["in_sql", name], own, VARIABLE)
    cli("set", "flags", *as_flags(dataset, DATASET))
    call_in_sql(sql, "set_dataset", ["in_sql"], dataset, DATASET)
    assert by_name("flags") == by_name("in_sql") == by_name("python")


@pytest.mark.parametrize("seed", range(30 if LONG else 4))
def test_a_frame_and_a_database_fill_alike(db, seed):
    random, dated = np.random.default_rng(seed), seed % 4 != 3
    rows, possible = made_up("visits", dated, seed), possible_settings("visits", dated)[0]
    settings = {
        name: possible[name][random.integers(len(possible[name]))]
        for name in ("direction", "estimate")
    }
    settings |= {
        "max_gap": ["1 week", "36 hours", "none"][seed % 3] if dated else "5",
        "ordinal": {"pain": PAIN},
    }
    settings |= {("categorical", "continuous")[seed % 2]: ["stage"]} | (
        {"constant": ["arm"]} if seed % 3 else {}
    )
    method = ("linear", "med_impute", "last", "knn")[seed % 4]
    in_frame = pgmiss.impute(
        rows, subject="id", time="day", method=method, bounds={"weight": (72, 79)}, **settings
    )
    dataset = db.load(
        "d", rows, **KEYS, **settings, variables={"weight": {"lower": 72, "upper": 79}}
    )
    dataset.train(method, force=True)
    pd.testing.assert_frame_equal(dataset.imputed()[rows.columns], in_frame, check_dtype=False)
    assert in_frame["pain"].count() > rows["pain"].isin(PAIN).sum()


def test_a_value_may_be_of_any_type_that_plainly_stands_for_it():
    given = {
        "carry": pd.Index(["a", 1]),
        "max_gap": np.timedelta64(2, "D"),
        "missing_codes": (np.int8(-1),),
        "subject_id": UUID(int=1),
    }
    given["variables"] = {"x": {"upper": Decimal("1.5"), "lower": None}}
    assert checked(given, FILE) == {
        "carry": ["a", "1"],
        "max_gap": "172800.000000 seconds",
        "missing_codes": ["-1"],
        "subject_id": str(UUID(int=1)),
        "variables": {"x": {"upper": 1.5}},
    }


def test_impute_takes_the_settings_by_their_names():
    own = {"frame", "bounds", "method", "seed", "options"}
    names = signature(pgmiss.impute).parameters.keys() - own
    assert names <= SOURCE.keys()
    assert names == signature(pgmiss.Imputer).parameters.keys() - own
    for name in ("direction", "estimate"):
        assert signature(pgmiss.impute).parameters[name].default == DATASET[name].default


def test_a_length_of_time_is_read_as_postgresql_reads_it(sql):
    lengths = [
        "2 weeks",
        "2W",
        "1 week 2 days",
        "1.5 months",
        "18 mons",
        "1 year",
        "1.5 years 2 weeks",
        "2 yrs",
        "90 days",
    ]
    lengths += [
        "36 hours",
        "1 day 12:00:00",
        "45 min",
        "5 seconds",
        "P1DT12H",
        "0 weeks",
        "1 Month",
        "30D",
    ]
    for length in lengths:
        assert in_days(length) == pytest.approx(
            sql.one("select extract(epoch from %s::interval)::float8 / 86400", length)
        ), length
    for wrong in ("30", "", "soon", "2 fortnights", "nan", "1 year ago"):
        with pytest.raises(InputError, match="max_gap cannot be"):
            pgmiss.impute(made_up("visits", True), subject="id", time="day", max_gap=wrong)


@pytest.mark.parametrize(
    ("stated", "after"), [(None, [14, 28, None]), ("14 days", [14, 14, 14]), ("none", [None] * 3)]
)
def test_max_gap_follows_the_step_only_until_it_is_stated(db, stated, after):
    dataset = db.load("d", made_up("visits", True), **KEYS, max_gap=stated)
    for step, wanted in zip(["1 day", "2 days", None], after, strict=True):
        dataset.set(step=step)
        assert dataset.status()["max_gap"] == wanted


def test_a_reset_max_gap_follows_the_step_again(db):
    rows = pd.DataFrame({"id": 1, "day": [0, 1, 152], "x": [1.5, 2.5, 3.5]})
    dataset = db.load("d", rows, **KEYS, step=1, max_gap="none")
    dataset.set(max_gap=None)
    dataset.train("linear")
    assert dataset.imputed()["x_imputed"].sum() == 28
    dataset.set(step=2)
    assert dataset.status()["max_gap"] == 28


def test_a_max_gap_that_was_lifted_stays_so_when_saved(db, tmp_path):
    rows = made_up("visits", True)
    dataset = db.load("d", rows, **KEYS, step="1 day")
    dataset.set(max_gap="none")
    (saved := tmp_path / "saved.toml").write_text(dataset.settings())
    assert db.load("e", rows, settings=saved).status()["max_gap"] is None


def test_a_step_of_seconds_is_saved_without_withdrawing_the_model(db, sql, tmp_path):
    rows = made_up("visits", False).assign(day=lambda rows: pd.to_timedelta(rows["day"] * 5, "s"))
    dataset = db.load("d", rows, **KEYS, step="5 seconds")
    for max_gap in ({}, {"max_gap": timedelta(seconds=70.1)}):
        dataset.set(**max_gap, keep_models=3)
        dataset.train("last", force=True)
        (saved := tmp_path / "saved.toml").write_text(dataset.settings())
        before = builds(sql)
        db.load("d", rows, append=True, settings=saved)
        assert (dataset.status()["state"], builds(sql)) == ("fresh", before)


def codes(dataset):
    rows = dataset.server.rows(
        "select variable, missing_codes from pgmiss.variables where dataset = %s", dataset.name
    )
    return {name: found and sorted(found) for name, found in rows}


def test_codes_for_all_variables_replace_each_other_and_leave_a_variables_own(db, cli):
    rows = pd.DataFrame(
        {
            "id": [1, 1, 2],
            "day": [1, 2, 1],
            "x": [0, -1, 5.5],
            "y": [-1, 999, 7.5],
            "note": ["a", "n/a", "a"],
        }
    )
    dataset = db.load("d", rows, **KEYS, variables={"x": {"missing_codes": [0]}})
    cli("set", "d", "--missing-codes", "-1,n/a")
    assert dataset.imputed()[["x", "y", "note"]].count().tolist() == [1, 2, 2]
    dataset.set(missing_codes=[999])
    assert codes(dataset) == {"x": ["0", "999"], "y": ["999"], "note": None}
    db.load("d", pd.DataFrame({"id": [3], "day": [1], "z": [999]}), append=True, add_columns=True)
    assert dataset.imputed()["z"].count() == 0
    dataset.set("y", missing_codes=None)
    db.load("d", rows, append=True)
    assert codes(dataset) == {"x": ["0", "999"], "y": None, "note": None, "z": ["999"]}


def test_a_variables_codes_add_to_the_datasets_and_an_appends_to_the_stored_ones(db, tmp_path):
    rows = pd.DataFrame({"id": [1, 2, 3], "day": 1, "x": [-9, -1, 50.5], "y": [-9, 20.5, -99]})
    dataset = db.load("d", rows, **KEYS, missing_codes=[-9])
    dataset.set("x", missing_codes=[-1])
    assert codes(dataset) == {"x": ["-1", "-9"], "y": ["-9"]}
    (saved := tmp_path / "saved.toml").write_text(dataset.settings())
    assert codes(db.load("e", rows, settings=saved, missing_codes=[-99])) == {
        "x": ["-1", "-99"],
        "y": ["-99"],
    }
    db.load(
        "d",
        rows.assign(day=2),
        append=True,
        missing_codes=[-99],
        variables={"x": {"missing_codes": [-5]}},
    )
    assert dataset.imputed()[["x", "y"]].mean().tolist() == [50.5, 20.5]
    dataset.set("y", missing_codes=[-9])
    dataset.set(missing_codes=None)
    assert codes(dataset) == {"x": ["-1", "-5"], "y": ["-9"]}


def test_an_append_is_refused_if_a_shared_code_lies_among_its_values(db):
    young, old = (
        pd.DataFrame({"id": ages, "day": 1, "age": ages}) for ages in (range(50, 61), range(61, 90))
    )
    db.load("d", young, **KEYS, refused_codes=[77])
    with pytest.raises(InputError, match='lies among the values of "age"'):
        db.load("d", old, append=True)


def test_a_datasets_rule_reaches_new_variables_and_leaves_a_variables_own(db, tmp_path):
    rows = pd.DataFrame(
        {
            "id": 1,
            "day": pd.Timestamp("2024-01-01"),
            "device": list("abc"),
            "variable": "hr",
            "value": [60, 62, 130],
        }
    )
    dataset = db.load("d", rows, **KEYS | {"kind": "readings"}, level=["*"], rule="median")
    db.load("d", rows.assign(variable="pulse"), append=True, level=["pulse"])
    assert dataset.dedup()[["hr", "pulse"]].iloc[0].tolist() == [62, 62]
    dataset.set("hr", rule="priority:c")
    (saved := tmp_path / "saved.toml").write_text(dataset.settings())
    other = db.load(
        "e", pd.concat([rows, rows.assign(variable="pulse")]), settings=saved, rule="mean"
    )
    assert other.dedup()[["hr", "pulse"]].iloc[0].tolist() == [130, 84]


def test_sql_refuses_a_misspelled_setting_of_a_variable(db, sql):
    db.load("d", made_up("visits", False), **KEYS)
    with pytest.raises(psycopg.Error, match="cannot be 'uper'"):
        sql(
            """select pgmiss.attach('d', 'pgmiss_data.d', variables => '{"weight": {"uper": 9}}')"""
        )


def test_a_word_code_reaches_a_file_of_outcomes(db, sql, csv):
    outcomes = csv("id,score\n0,Refused\n" + "".join(f"{id},{id + 20}\n" for id in range(1, 12)))
    db.load(
        "d",
        made_up("visits", False),
        **KEYS,
        outcome="score",
        outcome_file=outcomes,
        until=20,
        missing_codes=["Refused"],
    )
    assert sql.one("select count(score) from pgmiss_data._outcomes_d") == 11


def test_codes_for_all_variables_reach_a_file_of_outcomes(db, sql):
    outcomes = pd.DataFrame({"id": range(12), "score": [-9, *range(20, 31)]})
    dataset = db.load(
        "d", made_up("visits", False), **KEYS, outcome="score", outcome_file=outcomes, until=20
    )
    known = "select count(*) from pgmiss_private.outcomes_1"
    dataset.set(missing_codes=[-9])
    assert sql.one(known) == 11
    dataset.set(missing_codes=None)
    assert sql.one(known) == 12


def test_a_reset_brings_back_the_default(db, cli):
    dataset = db.load("d", made_up("visits", False), **KEYS)
    plain = dataset.settings()
    dataset.set(
        direction="past",
        keep_models=2,
        keep_fresh=False,
        outcome="weight",
        confirm=["steps"],
        step=2,
    )
    cli("set", "d", "--reset", "direction,keep-models,keep_fresh,outcome,step,confirm")
    assert tomllib.loads(dataset.settings()) == tomllib.loads(plain)
    with pytest.raises(InputError, match="type cannot be reset"):
        dataset.set("weight", type=None)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"carry": "arm"}, r"carry cannot be 'arm'. Give a list, such as"),
        ({"direction": "future"}, "direction cannot be 'future'. Give one of: both past"),
        ({"keep_models": 0}, "would keep no model"),
        ({"maxgap": 3}, "no setting 'maxgap'"),
        ({"amount": ["steps"]}, "amount is not a setting of visits"),
        ({"duration": "1 hour"}, "duration is not a setting of visits"),
        ({"variables": {"weight": {"upper": "high"}}}, "variable 'weight': upper cannot be 'high'"),
        ({"variables": {"weight": {"upper": float("nan")}}}, "has impossible bounds"),
        ({"variables": {"weight": {"rule": "max"}}}, "rule is not a setting of visits"),
        ({"ordinal": {"pain": PAIN[:2]}}, "has the value 'severe', which is not one of its levels"),
        ({"ordinal": ["pain"]}, 'Variable "pain" is ordinal but its levels have no order'),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(db, settings, said):
    with pytest.raises(InputError, match=said):
        db.load("d", made_up("visits", False), **KEYS, **settings)


@pytest.mark.parametrize(
    "change",
    [
        "dataset set direction = 'future'",
        "dataset set keep_models = 0",
        "dataset_column set lower = 2, upper = 1 where name = 'weight'",
        "dataset_column set type = 'continuous' where name = 'pain'",
        "dataset_column set measure = 'level', rule = 'sum' where name = 'steps'",
    ],
)
def test_the_catalog_itself_refuses_impossible_settings(db, sql, change):
    db.load("d", made_up("visits", False), **KEYS)
    with pytest.raises(psycopg.errors.CheckViolation):
        sql(f"update pgmiss_private.{change}")


def test_every_setting_has_an_option_with_help(cli):
    shown = {
        command: " ".join(cli(command, "--help").split()) for command in ("load", "attach", "set")
    }
    commands = {
        "dataset": shown,
        "variable": ["set"],
        "source": ["load", "attach"],
        "file": ["load"],
        "table": ["attach"],
    }
    for scope, settings in SCOPES.items():
        for setting in settings.values():
            flag = setting.flag.partition("/")[0]
            assert setting.name == "variables" or all(
                f"{flag} " in shown[each] for each in commands[scope]
            ), flag
