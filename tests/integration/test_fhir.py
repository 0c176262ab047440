"""FHIR observations and questionnaire responses."""

import json

import pytest

import pgmiss
from tests.support.database import cells
from tests.support.exports import bundle, loinc, observation, quantity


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
        (quantity(19, "kg", comparator="ad"), "'ad19' is not a number"),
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


def test_a_quantitys_comparator_is_kept(db, sql, csv):
    file = csv(bundle(observation("a", "29463-7", quantity(19, "kg", comparator="<="))), "d.json")
    db.load("d", file, level=["*"])
    assert sql("select comparator, value from pgmiss_data.d") == [("<", 19)]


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


MODIFIED = {"modifierExtension": [{"url": "http://example.org/target", "valueBoolean": True}]}
PERIOD = {"effectivePeriod": {"start": "2024-01-01T10:00:00Z", "end": "2024-01-01T10:05:00Z"}}


def pulse(id, value, **more):
    return observation(id, "8867-4", quantity(value, "/min"), **more)


def pulses(db, csv, text, **options):
    dataset = db.load("d", csv(text, "d.json"), level=["*"], **options)
    return dataset.dedup()["heart_rate"].tolist(), " ".join(dataset.loaded.remarks)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"focus": [{"display": "Fetus"}]}, "focus"),
        ({"extension": [{"url": "http://hl7.org/fhir/StructureDefinition/observation-focusCode"}]}, "focus"),
        (MODIFIED, "modifierExtension target"),
        ({"implicitRules": "http://example.org/rules"}, "implicitRules"),
    ],
)  # fmt: skip
def test_fhir_skips_and_retracts_what_is_not_the_subjects_value(db, csv, change, said):
    own, other = pulse("a", 70, focus=[{"reference": "urn:uuid:u1"}]), pulse("b", 150)
    found, remarks = pulses(db, csv, bundle(own, other | change))
    assert (found, said in remarks) == ([70], True)
    assert pulses(db, csv, bundle(other), append=True)[0] == [110]
    assert pulses(db, csv, bundle(other | change), append=True)[0] == [70]
    with pytest.raises(pgmiss.InputError, match=f"no reading.*{said}"):
        pulses(db, csv, bundle(other | change), replace=True)


def test_fhir_an_observation_of_a_fetus_retracts_none_of_the_mothers(db, csv):
    period = PERIOD | {"effectiveDateTime": None}
    text = bundle(pulse("a", 70, **period), pulse("b", 150, focus=[{"display": "Fetus"}], **period))
    assert pulses(db, csv, text)[0] == pulses(db, csv, text, append=True)[0] == [70]


def test_fhir_modifiers_of_components_and_entries_and_the_order_of_a_history(db, csv):
    parts = [loinc("8867-4") | quantity(200, "/min") | MODIFIED]
    found = json.loads(
        bundle(pulse("c", 300), pulse("a", 70), pulse("a", 700), observation("b", "1-1", {"component": parts}))
    )  # fmt: skip
    found["entry"][0] |= MODIFIED
    assert pulses(db, csv, json.dumps(found | {"type": "history"}))[0] == [70]


def response(day, *answers, **more):
    items = [{"linkId": f"q{at}", "answer": [answer]} for at, answer in enumerate(answers)]
    keys = {"subject": {"reference": "Patient/p1"}, "authored": f"2024-01-0{day}"}
    return {"resourceType": "QuestionnaireResponse", "item": items} | keys | more


def test_fhir_surveys_leave_out_modified_answers_and_relatives(db, csv):
    one, smokes = {"valueInteger": 1}, {"valueCodeableConcept": {"text": "Daily"}}
    text = bundle(
        response(1, one, one),
        response(2, one, one | MODIFIED),
        response(3, one, one, **MODIFIED),
        observation("a", "72166-2", smokes, focus=[{"reference": "RelatedPerson/father"}]),
    )
    dataset = db.load("d", csv(text, "d.json"), kind="surveys")
    assert cells(dataset) == {"q0": [1, 1], "q1": [1, "pending"]}


def test_fhir_an_answer_that_cannot_be_converted_is_refused(db, csv):
    text = bundle(response(1, quantity(6.5, "%")), response(2, quantity(48, "mmol/mol")))
    with pytest.raises(pgmiss.InputError, match=r"Row 2 .*'mmol/mol' cannot be converted"):
        db.load("d", csv(text, "d.json"))
