"""Blanks that have a value, levels in several spellings, and numbers that are codes of things."""

import json

import numpy as np
import pandas as pd
import pytest

from pgmiss.errors import InputError
from pgmiss.meaning.identifiers import holds_codes
from pgmiss.meaning.spellings import same_levels
from tests.support.data import KEYS
from tests.support.database import NA, cells

DIARY = """id,day,smoker,cigarettes,died,fell
1,1,yes,10,,1
1,2,yes,,,
1,4,,,yes,
2,1,Unknown,-1,,1
"""


def test_a_blank_has_its_value_only_where_the_cell_is_plainly_empty(db, sql, csv):
    diary = db.load(
        "d",
        csv(DIARY),
        **KEYS,
        step=1,
        blank={"smoker": "no", "cigarettes": 0, "died": "no", "fell": 0},
        codes={"smoker": "Unknown", "cigarettes": -1},
        skip_if={"cigarettes": "smoker = 'no'"},
    )
    assert cells(diary) == {
        "smoker": ["yes", "yes", "pending", "no", "pending"],
        "cigarettes": [10, 0, "pending", NA, "pending"],
        "died": ["no", "no", "pending", "yes", "no"],
        "fell": [1, 0, "pending", 0, 1],
    }
    assert sql.one("select type from pgmiss.variables where variable = 'fell'") == "categorical"
    diary.train("last")
    assert sql.one("select died from pgmiss.d_imputed where day = 3") == "no"
    diary.set("died", blank="missing")
    assert cells(diary)["died"].count("pending") == 4


def test_a_blank_yields_to_a_repeated_row_and_must_fit_its_column(db, sql):
    sql("create table own (id int, day int, fell int, note text)")
    sql("insert into own values (1, 1, 1, 'a'), (1, 1, null, 'a'), (1, 2, null, '')")
    own = db.attach("d", "own", **KEYS)
    for wrong in ("no", 0.5, "NaN"):
        with pytest.raises(InputError, match="cannot be"):
            own.set("fell", blank=wrong)
    own.set("fell", blank=0.0)
    own.set("note", blank="it's {none}")
    assert cells(own) == {"fell": [1, 0], "note": ["a", "it's {none}"]}
    with pytest.raises(InputError, match="skip_if"):
        own.set("fell", skip_if="note = 3")


def test_a_blank_is_refused_where_a_code_was_stored_as_one(db, csv):
    file = csv("id,day,falls\n1,1,2\n1,2,\n1,3,Lost\n")
    with pytest.raises(InputError, match="--dont-know-codes"):
        db.load("d", file, **KEYS, blank={"falls": 0}, missing_codes=["Lost"])
    falls = db.load("d", file, **KEYS, blank={"falls": 0}, dont_know_codes=["Lost"])
    assert cells(falls) == {"falls": [2, 0, "don't know"]}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"Male": 9, "male": 2, "MALE ": 1, "F": 1, "f": 1}, {"male": "Male", "MALE ": "Male", "f": "F"}),
        ({"AA": 5, "Aa": 9, "aa": 2, "Aa ": 1, "A/a": 1, "a/a": 1, "AaBb": 1, "aabb": 1}, {"Aa ": "Aa"}),
    ],
)  # fmt: skip
def test_spellings_are_the_same_in_sql_and_python(sql, counts, expected):
    assert same_levels(counts) == expected
    assert sql.one("select pgmiss_private.same_levels(%s)", json.dumps(counts)) == expected


def test_spellings_are_one_level_whatever_names_them(db, csv):
    header = "id,day,sex,pain,smoker,cigarettes\n"
    rows = "1,1,Male,mild,No,\n1,2,male,Mild,no,\n2,1,Male,SEVERE,no,\n2,2,unknown,mild,Yes,5\n"
    visits = db.load(
        "d",
        csv(header + rows),
        **KEYS,
        ordinal={"pain": ["Mild", "Severe"]},
        skip_if={"cigarettes": "smoker = 'No'"},
        codes={"sex": "Unknown"},
    )
    db.load("d", csv(header + "3,1,MALE,severe,NO,\n"), append=True)
    assert cells(visits) == {
        "sex": ["Male", "Male", "Male", "pending", "Male"],
        "pain": ["Mild", "Mild", "Severe", "Mild", "Severe"],
        "smoker": ["No", "No", "No", "Yes", "No"],
        "cigarettes": [NA, NA, NA, 5, NA],
    }
    visits.set("sex", levels=["Male", "male"])
    assert cells(visits)["sex"] == ["Male", "male", "Male", "pending", "Male"]


def test_a_refresh_keeps_the_spelling_that_the_model_knows(clinic, sql):
    levels = "select distinct smoking from pgmiss.clinic_imputed order by 1"
    before = sql(levels)
    sql(f"update {clinic.table} set smoking = upper(smoking) || ' ' where id > 20")
    clinic.refresh()
    assert sql(levels) == before


def test_codes_of_things_are_told_from_measurements_in_sql_and_python(sql):
    whole, icd = [10001, 94110, 60614], [250, 401.9, 272.04]
    codes = dict.fromkeys(["zip", "Postcode", "ZIP5", "snomed", "concept_id", "siteID"], whole)
    codes |= dict.fromkeys(["icd9", "ICD-9-CM", "diag_1", "dx2", "age_group_code"], icd)
    measured = dict.fromkeys(["icd_shocks", "diagnosis_age", "age_at_diagnosis", "lipid"], whole)
    measured |= {"cd4": whole, "dx": [0.123, -0.5], "site": icd, "icd": [0, 1], "zip_code": []}
    for name, values in (codes | measured).items():
        numbers = np.array(values, float)
        in_sql = sql.one("select pgmiss_private.holds_codes(%s, %s)", name, numbers.tolist())
        assert holds_codes(name, numbers) == in_sql == (name in codes), name


@pytest.mark.parametrize("kind", ["visits", "readings"])
def test_codes_of_things_are_never_averaged(db, sql, kind):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.arange(200) // 4, "day": np.arange(200) % 4}).assign(
        icd9=random.choice([250, 401.9, 272.4, np.nan], 200),
        zip=random.integers(10_000, 99_000, 200),
        site_id=random.integers(1, 5, 200),
    )
    options = KEYS | {"kind": kind, "continuous": ["site_id"]}
    if kind == "readings":
        rows, options = rows.melt(["id", "day"]).dropna(), options | {"step": 1, "level": ["*"]}
    db.load("d", rows, **options).train("linear")
    assert sql("select variable, type, inferred ~ 'those of codes' from pgmiss.variables where variable <> 'site_id' order by 1") == [
        ("icd9", "categorical", True), ("zip", "carried", True),
    ]  # fmt: skip
    assert sql.one("select type from pgmiss.variables where variable = 'site_id'") == "continuous"
    assert sql.one("select bool_and(icd9 in (250, 401.9, 272.4)) from pgmiss.d_imputed")
