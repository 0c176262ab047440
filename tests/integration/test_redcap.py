"""REDCap's exports: events, instruments, branching logic, missing data codes and identifiers."""

import re

import pandas as pd
import pytest

import pgmiss
from tests.support.database import NA, cells
from tests.support.exports import DAYS, DICTIONARY, EVENTS, FIELDS

HEADER = "field_name,form_name,field_type,select_choices,text_validation_type,text_validation_max,identifier,branching_logic"
TWO_EVENTS = {"events": {"base_arm_1": 0, "m6_arm_1": 182}}
GAP = "pending"


@pytest.fixture
def load(db, csv):
    def run(fields, export, name="d", first="id,a,text,,,,,", **options):
        dictionary = csv("\n".join([HEADER, first, *fields]), "dictionary.csv")
        file = csv("\n".join(export)) if isinstance(export, list) else export
        return db.load(name, file, dictionary=dictionary, **options)

    return run


def drinks(logic):
    return f"drinks,b,text,,integer,,,{logic}"


AGES = ["id,age,drinks", "1,9,", "2,100,", "3,UNK,", "4,-999,", "5,40,2"]


@pytest.mark.parametrize(
    ("age", "options"),
    [
        ("age,a,text,,integer,,,", {}),
        ("age,a,text,,,,,", {}),
        ("age,a,text,,integer,,y,", {}),
        ("age,a,text,,integer,,,", {"carry": ["age"]}),
        ("age,a,text,,integer,,,sum([x]) > 0", {}),
    ],
    ids=["number", "not validated", "identifier", "carried", "logic unread"],
)
def test_an_age_is_compared_as_a_number(load, age, options):
    dataset = load([age, drinks("[age] >= '18'")], AGES, missing_codes=[-999], **options)
    assert cells(dataset)["drinks"] == [NA, GAP, GAP, GAP, 2]


def test_an_age_from_another_event_even_if_the_first_file_has_none(load):
    fields = ["age,a,text,,integer,,,", drinks("[base_arm_1][age] >= '18'")]
    header = "id,redcap_event_name,age,drinks"
    load(fields, [header, "0,m6_arm_1,,1"], **TWO_EVENTS)
    rows = [f"{at},base_arm_1,{age},\n{at},m6_arm_1,," for at, age in enumerate((9, 100, "UNK"), 1)]
    dataset = load(fields, [header, *rows], append=True, **TWO_EVENTS)
    assert cells(dataset)["drinks"] == [1, NA, NA, GAP, GAP, GAP, GAP]


@pytest.mark.parametrize(
    ("logic", "expected"),
    [
        ("[pain] > 3", [NA, GAP, GAP, GAP]),
        ("[pain] = 'UNK'", [NA, NA, GAP, GAP]),
        ("[pain] <> ''", [GAP, GAP, GAP, NA]),
        ("[pain] = 'x' or [pain] = 2.0", [GAP, NA, GAP, GAP]),
    ],
)
@pytest.mark.parametrize("last", ["10", "x"])
def test_logic_on_choices_and_codes(load, logic, expected, last):
    fields = ['pain,a,radio,"2, Low | 10, High | x, Other",,,,', drinks(logic)]
    dataset = load(fields, ["id,pain,drinks", "1,2,", "2,10,", "3,UNK,", "4,,", f"5,{last},1"])
    assert cells(dataset)["drinks"] == [*expected, 1]


def test_what_follows_a_hidden_question_in_another_event_does_not_apply(load):
    fields = [
        "woman,a,yesno,,,,,",
        "pregnant,a,yesno,,,,,[woman] = '1'",
        drinks("[base_arm_1][pregnant] = '1'"),
    ]
    answers = ("0,", "1,", ",", "1,0")
    rows = [f"{at},base_arm_1,{each},\n{at},m6_arm_1,,," for at, each in enumerate(answers)]
    export = ["id,redcap_event_name,woman,pregnant,drinks", *rows]
    for name, options in (("d", {}), ("e", {"columns": ["drinks"]})):
        found = cells(load(fields, export, name, **TWO_EVENTS, **options))
        assert found["drinks"][1::2] == [NA, GAP, GAP, NA]


def test_an_append_refuses_a_stored_comparison_of_text(load):
    fields = ["age,a,text,,integer,,,", drinks("[age] >= '18'")]
    load(fields, [*AGES, "6,old,"], carry=["age"], skip_if={"drinks": """not ("age" >= '18')"""})
    with pytest.raises(pgmiss.InputError, match=r"as text.*--replace"):
        load(fields, AGES, append=True)


CODED = [
    'sym,a,checkbox,"1, Cough | 2, Fever",,,,',
    'region,a,radio,"EU, Europe | NA, North America",,,,',
    "kg,a,text,,,,,",
]
BOXES = "id,sym___1,sym___2,sym____999,sym___miss,region,kg"


@pytest.mark.parametrize("header", [BOXES, re.sub("_+", "_", BOXES).upper()])
def test_a_projects_own_codes_are_gaps_in_every_sort_of_field(load, header):
    rows = ["1,1,0,0,0,NA,70", "2,0,0,1,0,-999,-999", "3,0,0,0,1,MISS,MISS", "4,0,0,0,0,EU,"]
    codes = {"missing_codes": [-999], "refused_codes": ["MISS"]}
    expected = {
        "sym___1": [1, GAP, GAP, 0],
        "sym___2": [0, GAP, GAP, 0],
        "region": ["North America", GAP, "refused", "Europe"],
        "kg": [70, GAP, "refused", GAP],
    }
    assert cells(load(CODED, [header, *rows], **codes)) == expected
    assert cells(load(CODED, [BOXES, "5" + rows[1][1:]], append=True)) == {
        name: [*values, GAP] for name, values in expected.items()
    }


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("1,0,0,0,0,-999,70,1", "'region', row 2: '-999' is none of the field's choices"),
        ("1,0,0,0,0,EU,-999,1", "'kg', row 2: '-999' has a column"),
        ("1,0,0,0,0,EU,70,888", "'age', row 2: '888' is outside"),
    ],
)
def test_a_code_that_was_not_given_is_refused(load, row, why):
    with pytest.raises(pgmiss.InputError, match=f"{why}.*--missing-codes"):
        load([*CODED, "age,a,text,,integer,120,,"], [f"{BOXES},age", row])


def test_a_missing_code_is_not_read_as_a_time(load):
    fields = ["seen,a,text,,date_ymd,,,", "sent,a,text,,date_ymd,,,", "kg,a,text,,number,,,"]
    dataset = load(fields, ["id,seen,sent,kg", "1,UNK,2024-01-02,70"], time="seen,sent")
    assert dataset.imputed()["seen"].tolist() == [pd.Timestamp("2024-01-02")]


@pytest.mark.parametrize(
    "rows",
    [
        ["1,NA,NA", "2,1,70", "3,,71"],
        ['1,"NA",NA', "2,1,70", "3,NA,71"],
        pd.DataFrame({"id": [1, 2, 3], "site": ["NA", 1, None], "kg": ["NA", 70, 71]}),
    ],
    ids=["REDCap", "R", "xlsx"],
)
def test_the_choice_na_is_an_answer(load, tmp_path, rows):
    if isinstance(rows, list):
        export = ["id,site,kg", *rows]
    else:
        rows.to_excel(export := tmp_path / "d.xlsx", index=False, engine="xlsxwriter")
    fields = ['site,a,radio,"1, Europe | NA, North America",,,,', "kg,a,text,,number,,,"]
    assert cells(load(fields, export)) == {
        "site": ["North America", "Europe", GAP],
        "kg": [GAP, 70, 71],
    }


@pytest.mark.parametrize(
    ("second", "remedy", "options"),
    [
        ("m6_arm_1,a,1,14,", "--event", TWO_EVENTS),
        ("base_arm_1,b,1,,3", "--forms", {"forms": ["a"]}),
    ],
)
def test_instance_numbers_of_two_series_are_refused_as_times(load, second, remedy, options):
    fields = ["hb,a,text,,number,,,", drinks("")]
    header = "id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,hb,drinks"
    export = [header, "1,base_arm_1,a,1,13,", f"1,{second}"]
    with pytest.raises(pgmiss.InputError, match=f"Row 3: .*counted from 1.*{remedy}"):
        load(fields, export, time="redcap_repeat_instance")
    time = {} if "events" in options else {"time": "redcap_repeat_instance"}
    assert cells(load(fields, export, **time, **options))["hb"] == [13, 14][: 1 + (not time)]


PRIVATE = [
    "name,a,text,,,,y,",
    'tribe,a,checkbox,"1, Secret",,,Y,',
    "seen,a,text,,date_ymd,,y,",
    "kg,a,text,,number,,,[name] <> ''",
]
PEOPLE = ["id,redcap_survey_identifier,name,tribe___1,seen,kg", "1,Ann,Ann,1,2024-01-02,", "2,,,0,2024-01-03,"]  # fmt: skip


def test_identifiers_are_stored_nowhere(load, sql):
    dataset = load(PRIVATE, [*PEOPLE, "3,Ann"], skip_bad_rows=True)
    assert cells(dataset) == {"kg": [GAP, NA]}
    assert "left out: name, tribe, seen, redcap_survey_identifier." in dataset.loaded.remarks[0]
    assert sql("table pgmiss_data.d") == [(1, 0, None, True), (2, 0, None, None)]
    assert sql("select content from pgmiss.skipped_rows") == [({"text": ""},)]


@pytest.mark.parametrize("mode", [{"replace": True}, {"append": True, "add_columns": True}])
def test_identifiers_stay_out_of_a_file_that_comes_without_its_dictionary(load, db, csv, mode):
    dataset = load([*PRIVATE[:3], "kg,a,text,,number,,,"], PEOPLE, time="seen")
    with pytest.raises(pgmiss.InputError, match=r"marks name as identifiers.*--dictionary"):
        db.load("d", csv("id,seen,name,kg\n5,2024-02-01,Cy,70\n"), **mode)
    assert "name" not in dataset.imputed()


@pytest.mark.parametrize("option", ["identifiers", "carry"])
def test_identifiers_that_are_asked_for_stay_with_each_append(load, option):
    dataset = load(PRIVATE, PEOPLE[:2], time="seen", **{option: ["name"]})
    assert "sees these identifiers: name, seen." in dataset.loaded.remarks[1]
    load(PRIVATE, [PEOPLE[0], "3,,Bo,0,2024-01-04,70"], append=True)
    assert dataset.imputed()["name"].tolist() == ["Ann", "Bo"]
    assert "name" not in load(PRIVATE, PEOPLE, time="seen", replace=True).imputed()
    with pytest.raises(pgmiss.InputError, match="no field 'kg' as an identifier"):
        load(PRIVATE, PEOPLE, "e", identifiers=["kg"])


@pytest.mark.parametrize(("skip_if", "second"), [({}, None), ({"kg": "name is null"}, "Bo")])
def test_an_append_adds_to_stored_identifiers_only_if_a_condition_needs_them(
    load, sql, skip_if, second
):
    load([each.replace(",y,", ",,") for each in PRIVATE], PEOPLE[:2], skip_if=skip_if)
    dataset = load(PRIVATE, [PEOPLE[0], "3,,Bo,0,2024-01-04,"], append=True)
    assert sql("select name from pgmiss_data.d order by id") == [("Ann",), (second,)]
    assert cells(dataset)["kg"] == [GAP, GAP]
    assert "Earlier rows still have the identifiers" in dataset.loaded.remarks[-1]


def test_a_record_id_that_is_an_identifier(load):
    fields = ["study,a,text,,,,,", drinks("")]
    export = ["id,redcap_event_name,study,drinks", "MRN7,base_arm_1,S1,2", "MRN7,m6_arm_1,,3"]
    options = TWO_EVENTS | {"first": "id,a,text,,,,y,"}
    with pytest.raises(pgmiss.InputError, match="--subject id"):
        load(fields, export, **options)
    rows = load(fields, export, subject="study", **options).imputed()
    assert (rows["study"].tolist(), "id" in rows) == (["S1", "S1"], False)
    assert load(fields, export, "e", subject="id", **options).imputed()["id"][0] == "MRN7"
    assert load(fields, export, "e", append=True, **options).loaded.rows_stored == 0


def test_redcap_events_choices_checkboxes_and_branching(db, csv):
    dictionary = csv(DICTIONARY.format("[base_arm_1][sex] = '0'"), "dictionary.csv")
    dataset = db.load("d", csv(EVENTS), dictionary=dictionary, events=DAYS)
    assert cells(dataset) == {
        "sex": [1, NA, 0, NA],
        "smoker": [1, 0, 1, "pending"],
        "daily": [10, NA, "pending", "pending"],
        "aches___a": [1, 0, 0, "pending"],
        "aches____1": [0, 0, 0, "pending"],
        "brand___1": [0, NA, 1, NA],
        "pregnant": [NA, NA, "pending", "pending"],
    }
    variables = dataset.variables().set_index("variable")
    assert variables.loc[["late", "sex"], "type"].tolist() == ["carried", "categorical"]
    assert variables.loc[["sex", "aches____1"], "label"].tolist() == ["Sex", "Aches: None, really"]
    assert variables.loc["daily", ["type", "lower", "upper"]].tolist() == ["integer", 0, 80]
    assert any("'late' is carried" in remark for remark in dataset.loaded.remarks)
    assert (
        db.load(
            "d", csv(EVENTS), dictionary=dictionary, events=DAYS, append=True
        ).loaded.rows_stored
        == 0
    )
    dataset.train("mean")
    assert dataset.imputed()["pregnant"][:2].isna().all()
    assert len(db.load("e", csv(EVENTS), dictionary=dictionary, time="seen").imputed()) == 3


def test_redcap_repeating_instruments_take_in_the_undated_form(db, csv):
    export = f"""record_id,redcap_repeat_instrument,redcap_repeat_instance,{FIELDS}
        1,,,A,1,2,,,,,,,,,
        1,visit,1,,,,2024-01-01,0,,0,1,0,,,2
        1,visit,2,,,,2024-01-09,0,,1,0,0,,,2
        2,,,B,0,2,,,,,,,,,
        2,visit,1,,,,2024-01-03,0,,0,0,0,1,,2
    """
    options = {"dictionary": csv(DICTIONARY.format("[sex] = '0'"), "dictionary.csv")}
    for name, time in (("d", "seen"), ("e", "redcap_repeat_instance")):
        found = cells(db.load(name, csv(export), time=time, **options))
        assert (found["sex"], found["pregnant"]) == ([1, 1, 0], [NA, NA, 1])
    found = cells(db.load("f", csv(export), time="seen", forms=["visit"], **options))
    assert "sex" not in found
    assert found["pregnant"] == [NA, NA, 1]
    with pytest.raises(pgmiss.InputError, match="row 7: the value is empty"):
        db.load("g", csv(export + "3,,,C,0,2,,,,,,,,,"), time="seen", **options)


@pytest.mark.parametrize(
    ("export", "options", "message"),
    [
        (EVENTS, {}, "--time, of: seen.*base_arm_1, later_arm_1"),
        (EVENTS, {"events": {"base_arm_1": 0}}, "'later_arm_1' has no time"),
        (EVENTS, {"events": DAYS, "forms": ["vist"]}, "no instrument 'vist'"),
        (EVENTS.replace("record_id", "Record"), {}, "raw data"),
    ],
    ids=range(4),
)
def test_redcap_says_what_it_needs(db, csv, export, options, message):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load(
            "d", csv(export), dictionary=csv(DICTIONARY.format(""), "dictionary.csv"), **options
        )


def test_a_censored_value_keeps_its_bounds_in_any_field_of_numbers(load):
    fields = ["crp,a,text,,number_comma_decimal,,,", "ldl,a,text,,,,,"]
    dataset = load(fields, ["id,crp,ldl", '1,"4,5",<40', '2,"<0,6",90'])
    assert cells(dataset) == {"crp": [4.5, "censored"], "ldl": ["censored", 90]}
