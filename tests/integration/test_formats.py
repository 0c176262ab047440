"""The field's own formats, on made-up exports in their layouts."""

import json
from datetime import date

import pytest

import pgmiss
from pgmiss.ingest.formats import apple_health
from tests.support.database import NA, cells
from tests.support.exports import (
    DAYS,
    DICTIONARY,
    EVENTS,
    FIELDS,
    bundle,
    export_zip,
    loinc,
    observation,
    quantity,
    record,
)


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


def test_apple_health(db, tmp_path, monkeypatch):
    monkeypatch.setattr(apple_health, "_CHUNK", 500)
    pressure = record("BloodPressureSystolic", 120, "mmHg", "01 09:00")
    body = [
        record("StepCount", 4000, "count", "01 08:00", "01 12:00"),
        record("StepCount", 6000, "count", "01 20:00", "01 23:00", "Ph\x0bone"),
        record("BodyMass", 70, "kg", "01 07:00"),
        record("BodyMass", 154.3235835, "lb", "02 07:00"),
        record("OxygenSaturation", 0.97, "%", "01 07:00"),
        record("VO2Max", 41, "mL/min·kg", "01 07:00"),
        *(record("DietaryEnergyConsumed", n, "Cal", "01 12:00") for n in (100, 100, 250)),
        record(
            "SleepAnalysis", "HKCategoryValueSleepAnalysisAsleepCore", "", "01 23:00", "02 03:00"
        ),
        record("SleepAnalysis", "HKCategoryValueSleepAnalysisAwake", "", "02 03:00", "02 04:00"),
        record("SomethingNew", 1, "count", "01 07:00"),
        f"<Correlation>{pressure}</Correlation>{pressure}",
        '<Workout><WorkoutStatistics startDate="a" startDate="b"/></Workout>',
    ]
    file = export_zip(tmp_path, "".join(body))
    with pytest.raises(pgmiss.InputError, match="--timezone"):
        db.load("d", file)
    dataset = db.load("d", file, timezone="America/Los_Angeles", rename={"step_count": "steps"})
    first, second = (row.dropna().to_dict() for _, row in dataset.dedup().iloc[:, 2:].iterrows())
    assert first == pytest.approx(
        {"steps": 10_000, "body_mass": 70, "oxygen_saturation": 97, "vo2_max": 41, "dietary_energy_consumed": 450,
         "sleep_minutes": 60, "blood_pressure_systolic": 120})  # fmt: skip
    assert second == pytest.approx({"body_mass": 70, "sleep_minutes": 180})
    assert "1 record left out: HKQuantityTypeIdentifierSomethingNew." in dataset.loaded.remarks
    with pytest.raises(pgmiss.InputError, match="--subject-id"):
        db.load("d", file, append=True)
    again = {"append": True, "rename": {"step_count": "steps"}}
    assert db.load("d", file, subject_id="me", **again).loaded.rows_stored == 0
    assert db.load("d", file, subject_id="you", **again).dedup()["subject"].nunique() == 2


@pytest.mark.parametrize(
    ("body", "prolog", "message"),
    [
        ("&a;", '<!DOCTYPE HealthData [<!ENTITY a "aaaa">]>', "entities"),
        ("&a;", '<!DOCTYPE HealthData SYSTEM "other.dtd">', "undefined entity"),
        ("<a>" * 99, "", "nested"),
        ("<Record", "", "damaged"),
    ],
    ids=range(4),
)
def test_apple_health_expands_no_entity(db, tmp_path, body, prolog, message):
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", export_zip(tmp_path, body, prolog))


def test_fhir_observations_and_their_corrections(db, csv):
    absent = {"dataAbsentReason": {"coding": [{"code": "not-performed"}]}}
    resources = [
        observation(
            "a",
            "85354-9",
            {"component": [loinc("8480-6") | quantity(120, "mm[Hg]"), loinc("8462-4") | absent]},
        ),
        observation("b", "29463-7", quantity(70, "kg")),
        observation("c", "29463-7", quantity(158.7328288, "[lb_av]")),
        observation("d", "29463-7", quantity(700, "kg"), status="entered-in-error"),
        observation("e", "6690-2", quantity(5, "10*3/uL")),
        observation("f", "6690-2", quantity(7, "10*9/L"), "2024-01-02"),
        observation("g", "55423-8", quantity(9000, "{steps}"), "2024-01-02"),
        observation("h", "72166-2", {"valueCodeableConcept": {"text": "Never"}}),
    ]
    dataset = db.load(
        "d",
        csv(bundle(*resources), "d.json"),
        amount=["steps"],
        level=["*"],
        timezone="America/New_York",
    )

    def days():
        return [
            row.dropna().to_dict() for _, row in dataset.dedup().drop(columns="time").iterrows()
        ]

    first = {"subject": "p1", "systolic": 120, "body_weight": pytest.approx(71), "loinc_6690_2": 5}
    assert days() == [first, {"subject": "p1", "loinc_6690_2": pytest.approx(7), "steps": 9000}]
    assert len(dataset.loaded.remarks) == 4
    assert dataset.variables().set_index("variable").loc["loinc_6690_2", "label"] == "Test 6690-2"
    subject = {"subject": {"reference": "https://example.org/fhir/Patient/p1/_history/2"}}
    later = [
        resources[2] | {"status": "entered-in-error"},
        resources[3],
        resources[4] | quantity(6, "10*3/uL"),
    ]
    file = csv("\n".join(json.dumps(each | subject) for each in later), "Observation.ndjson")
    assert db.load("d", file, append=True).loaded.corrections == 2
    assert db.load("d", file, append=True).loaded.rows_stored == 0
    assert days()[0] == first | {"body_weight": 70, "loinc_6690_2": 6}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (quantity(19, "kg", comparator="<"), "'<19'.*--censored"),
        (quantity(5, "mmol/L"), "cannot be converted"),
        ({"effectiveDateTime": "2024-01"}, "row 2 .Observation b.: '2024-01'"),
        ({"subject": {}}, "'subject', row 2"),
        ({"code": 7}, "Row 2 .* is not valid FHIR R4: Observation.code must be an object"),
    ],
)
def test_fhir_refuses_what_it_cannot_place(db, csv, change, message):
    good = observation("a", "29463-7", quantity(70, "kg"))
    file = csv(bundle(good, good | {"id": "b"} | change), "d.json")
    with pytest.raises(pgmiss.InputError, match=message):
        db.load("d", file, level=["*"])
    assert db.load("d", file, level=["*"], skip_bad_rows=True).loaded.skipped == 1


def test_fhir_questionnaire_responses_from_a_folder(db, csv, tmp_path):
    def response(day, form, items, status="completed"):
        keys = {
            "subject": {"reference": "Patient/p1"},
            "authored": day,
            "questionnaire": f"http://example.org/{form}|2",
        }
        return json.dumps(
            {"resourceType": "QuestionnaireResponse", "status": status, "item": items} | keys
        )

    def item(link, *answers):
        return {"linkId": link, "answer": list(answers)}

    declined = {"extension": [{"url": "http://hl7.org/fhir/StructureDefinition/data-absent-reason", "valueCode": "asked-declined"}]}  # fmt: skip
    often = {"valueCoding": {"code": "LA1", "display": "Often"}}
    lines = [
        response(
            "2024-01-01",
            "a",
            [{"linkId": "g", "item": [item("1", often), item("2", {"valueInteger": 0})]}],
        ),
        response(
            "2024-01-01",
            "b",
            [item("1", {"valueBoolean": False, "item": [item("1.1", quantity(2, "m"))]})],
        ),
        response("2024-01-02T09:00:00+01:00", "a", [item("1"), item("2", declined)]),
        response("2024-01-02T09:00:00+01:00", "b", [item("1.1", quantity(150, "cm"))]),
        response("2024-01-03", "a", [item("2", {"valueInteger": 9})], "entered-in-error"),
    ]
    (tmp_path / "bulk").mkdir()
    csv("\n".join(lines), "bulk/QuestionnaireResponse.ndjson")
    assert cells(db.load("d", tmp_path / "bulk")) == {
        "a_1": ["Often", "pending"],
        "a_2": [0, "refused"],
        "b_1": [0, "pending"],
        "b_1.1": [2, 1.5],
    }


@pytest.fixture
def cdm(sql):
    sql("""
        create schema cdm;
        create table cdm.concept as select * from (values
            (3025315, 'Body weight', '29463-7'), (9529, 'kilogram', 'kg'), (8739, 'pound (US)', '[lb_us]')
        ) c (concept_id, concept_name, concept_code);
        create table cdm.measurement (
            measurement_id serial primary key, person_id integer, measurement_concept_id integer, measurement_date date,
            value_as_number numeric, unit_concept_id integer, measurement_source_value varchar(50),
            operator_concept_id integer, measurement_datetime timestamp, unit_source_value varchar(50));
        insert into cdm.measurement values
            (default, 1, 3025315, '2024-01-01', 70, 9529, null), (default, 1, 3025315, '2024-01-01', 72, 9529, null),
            (default, 1, 3025315, '2024-01-02', 150, 8739, null), (default, 1, 3025315, '2024-01-02', null, 9529, null),
            (default, 1, 0, '2024-01-01', 5, 0, 'Local A'), (default, 1, 0, '2024-01-01', 9, 0, 'Local B');
    """)


def test_omop_is_attached_in_place(cli, db, sql, cdm, login):
    attach = ("attach", "d", "cdm.measurement", "--format", "omop", "--level", "*")
    cli(*attach)
    merged = db.dataset("d").dedup()
    assert [name.rsplit("_", 1)[0] for name in merged.columns[2:]] == ["body_weight", "body_weight_3025315_as_lb_us", "local_a", "local_b"]  # fmt: skip
    assert merged.iloc[:, 2:].fillna(0).to_numpy().tolist() == [[71, 0, 5, 9], [0, 150, 0, 0]]
    sql("insert into cdm.measurement values (default, 1, 3025315, '2024-01-03', 70000, 8504, null, null), (default, 1, 3025315, '2024-01-04', 19, 9529, null, 4171756)")  # fmt: skip
    assert (
        sql("select status from pgmiss.d_dedup_cells where time > '2024-01-02'")
        == [("conflict",)] * 2
    )
    assert "--censored" in cli(*attach, status=1)
    sql("update cdm.concept set concept_name = 'Mass' where concept_id = 3025315")
    cli(*attach, "--censored", "limit")
    assert sql("select time, body_weight_3025315 from pgmiss.d_dedup order by 1")[-1] == (
        date(2024, 1, 4),
        19,
    )
    assert "GRANT SELECT ON cdm.measurement" in cli("grant", "d", "reader", status=1)
    sql("grant select on cdm.measurement to reader")
    cli("grant", "d", "reader")
    assert login("reader").one("select count(*) from pgmiss.d_imputed") == 4
    cli("drop", "d")
    sql("alter table cdm.measurement drop value_as_number")


def test_omop_concepts_can_be_chosen(db, cdm):
    dataset = db.attach("d", "cdm.measurement", format="omop", concepts=["Local A"], level=["*"])
    assert len(dataset.variables()) == 1
    with pytest.raises(pgmiss.InputError, match="Concept 7 has no"):
        db.attach("e", "cdm.measurement", format="omop", concepts=[7], level=["*"])
    with pytest.raises(pgmiss.InputError, match='no column "measurement_id"'):
        db.attach("e", "cdm.concept", format="omop")
