"""A fault of the file gets an error that names it. A bug of ours is not blamed on the file."""

import json
import zipfile
from copy import deepcopy

import pandas as pd
import pyarrow as pa
import pytest

import pgmiss
from pgmiss.ingest.formats import columnar, delimited, statistical
from pgmiss.ingest.formats.fhir import elements
from pgmiss.ingest.parsing import dates, units
from pgmiss.ingest.sources import Input
from tests.support.exports import loinc, observation, quantity

FRAME = pd.DataFrame({"id": [1], "day": [0], "x": [2.5]})
ABSENT = {"extension": [{"url": "data-absent-reason", "valueCode": "asked-declined"}]}
PARTS = [loinc("1-1") | {"valueBoolean": True}, {"code": {"text": "a"}, "_valueInteger": ABSENT}]
OBSERVATION = observation(
    "a", "29463-7", quantity(70, "kg"), component=PARTS, device={"display": "scale"},
    category=[{"coding": [{"code": "survey"}]}], effectivePeriod={"end": "2024-01-02"},
)  # fmt: skip
ANSWER = {"valueCoding": {"code": "a"}, "item": [{"linkId": "2", "answer": [quantity(2, "m")]}]}
RESPONSE = {"resourceType": "QuestionnaireResponse", "item": [{"linkId": "1", "answer": [ANSWER]}]}


def read(source, keys=(), **options):
    return list(Input(source, options).batches(keys))


@pytest.fixture
def fhir(tmp_path):
    def read_resources(*resources, kind="readings"):
        (file := tmp_path / "d.ndjson").write_text("\n".join(map(json.dumps, resources)))
        [batch] = read(file, kind=kind, format="fhir")
        return batch

    return read_resources


def nested_items(depth):
    return {"linkId": "1", "item": [nested_items(depth - 1)] if depth else []}


@pytest.mark.parametrize(
    ("resource", "problem"),
    [
        (OBSERVATION | {"subject": "Patient/1"}, "Observation.subject must be an object"),
        (OBSERVATION | {"code": {"coding": {}}}, "Observation.code.coding must be an array"),
        (OBSERVATION | {"code": {}}, "needs a coding or a text"),
        (OBSERVATION | {"component": [{"valueBoolean": "true"}]}, "component[0].valueBoolean must be true or false"),
        (OBSERVATION | {"valueQuantity": {"unit": "k\0g"}}, "valueQuantity.unit holds a NUL"),
        (OBSERVATION | {"modifierExtension": [{}]}, "modifierExtension[0].url is missing"),
        (OBSERVATION | {"effectiveDateTime": "9999-12-31"}, "9999-12-31 is out of range"),
        (RESPONSE | {"item": [{"text": "a"}]}, "QuestionnaireResponse.item[0].linkId is missing"),
        (RESPONSE | {"item": [nested_items(99)]}, "nested over 32"),
    ],
    ids=range(9),
)  # fmt: skip
def test_a_malformed_resource_gives_no_row_and_names_its_element(fhir, resource, problem):
    batch = fhir(resource, kind="readings" if "code" in resource else "surveys")
    assert len(batch) == 0
    assert problem in batch.malformed[0].problem


def test_a_null_element_is_an_absent_one(fhir):
    batch = fhir(OBSERVATION | {"valueBoolean": None, "component": None, "device": None})
    assert batch.columns["value"].to_pylist() == ["70"]


def paths(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield [key]
        yield from ([key, *rest] for rest in paths(value[key]))


@pytest.mark.parametrize(
    ("resource", "kind"),
    [(OBSERVATION, "readings"), (OBSERVATION, "surveys"), (RESPONSE, "surveys")],
)
def test_any_element_of_any_shape_is_read_or_set_aside(fhir, resource, kind):
    damaged = []
    for *parents, key in paths(resource):
        for value in (None, True, "a", [], {}, ["a"], [{}]):
            damaged.append(holder := deepcopy(resource))
            for parent in parents:
                holder = holder[parent]
            holder[key] = value
    assert not fhir(resource, kind=kind).malformed
    assert len(damaged) / 2 < len(fhir(*damaged, kind=kind).malformed) < len(damaged)


@pytest.mark.parametrize("bug", [KeyError, AttributeError, OverflowError, pa.ArrowInvalid])
@pytest.mark.parametrize(
    ("name", "write", "module", "function"),
    [
        ("d.json", lambda file: file.write_text(json.dumps(OBSERVATION)), elements, "patient_id"),
        ("d.csv", FRAME.to_csv, delimited, "name_columns"),
        ("d.parquet", FRAME.to_parquet, columnar, "_batch"),
        ("d.dta", FRAME.to_stata, statistical, "frame_batches"),
    ],
)
def test_a_bug_in_a_reader_surfaces(tmp_path, monkeypatch, bug, name, write, module, function):
    def fail(*arguments):
        raise bug("ours")

    write(tmp_path / name)
    monkeypatch.setattr(module, function, fail)
    with pytest.raises(bug, match="ours"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("d.csv", {"encoding": "utf-9"}, "unknown encoding: utf-9. Check --encoding"),
        ("d.csv", {"format": "statistical"}, "Cannot tell d.csv's format"),
        ("d.csv", {"format": "fhir", "timezone": "Mars"}, "'Mars' is not a time zone"),
        *((f"d.{end}", {}, "Cannot read") for end in ("parquet", "sav", "xlsx", "zip", "csv.gz")),
    ],
)
def test_a_file_that_cannot_be_opened_is_explained(tmp_path, name, options, message):
    (tmp_path / name).write_text("id,day,x\n1,0,2\n")
    with pytest.raises(pgmiss.InputError, match=message):
        read(tmp_path / name, **options)


@pytest.mark.parametrize("name", ["d.xlsx", "d.zip"])
def test_an_archive_in_an_unknown_compression_is_explained(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("export.xml", "<HealthData/>")
        archive.infolist()[0].compress_type = 9  # Deflate64, which Windows uses for large files
    with pytest.raises(pgmiss.InputError, match=r"Cannot read .*compression"):
        read(tmp_path / name)


def test_a_time_of_day_that_holds_lists_is_refused():
    with pytest.raises(pgmiss.InputError, match="'at' holds list"):
        read(FRAME.assign(at=[[1]]), ["id", "day"], time_of_day="at")


def test_a_unit_with_a_factor_of_zero_is_refused():
    with pytest.raises(pgmiss.InputError, match="not a known unit"):
        units.parse("g/0.0h")


def test_an_hour_over_12_is_not_wrapped_into_the_afternoon():
    times = pa.array([f"13/01/2024 {hour}:05 PM" for hour in (1, 12, 13, 99)])
    hours = [each[11:13] for each in dates.ParsedDates(times).to_iso("dmy").to_pylist()]
    assert hours == ["13", "12", "13", "99"]
