"""Apple Health's export."""

import pytest

import pgmiss
from pgmiss.ingest.formats import apple_health
from tests.support.exports import export_zip, record

ZONE = {"timezone": "America/Los_Angeles"}


def food(kcal, start="01 12:00", end=None, source="Diet"):
    return record("DietaryEnergyConsumed", kcal, "kcal", start, end, source)


def dose(units, start, end=None, source="Pump"):
    return record("InsulinDelivery", units, "IU", start, end, source)


def meal(*foods):
    return f"<Correlation>{''.join(foods)}</Correlation>"


BASAL = [dose(12, "01 00:00", "01 12:00"), dose(24, "01 12:00", "02 12:00")]


@pytest.mark.parametrize(
    ("records", "days"),
    [
        ([food(n, end="01 12:01") for n in (500, 120, 120)], [740]),
        ([food(80), food(300), food(80)], [460]),
        ([food(500, end="01 13:00"), food(100, "01 12:30", "01 13:30")], [600]),
        ([food(500), food(120, source="Other")], [620]),
        ([food(80), food(80, source="Relay"), food(80, source="Relay")], [160]),
        ([food(80), meal(food(80), food(80), food(300)), food(80)], [460]),
        ([*BASAL, dose(5, "01 08:00", "01 08:02"), dose(4, "02 00:00", source="Pen")], [29, 16]),
        ([record("StepCount", 900, "count", "01 08:00", "01 09:00", s) for s in "AAB"], [900]),
    ],
    ids=range(8),
)
def test_each_food_and_dose_counts_once(db, tmp_path, records, days):
    dataset = db.load("d", export_zip(tmp_path, "".join(records)), rule="median", **ZONE)
    assert dataset.dedup().iloc[:, 2].tolist() == pytest.approx(days)
    again = export_zip(tmp_path, "".join(records[::-1]))
    db.load("d", again, append=True, subject_id="me", rule="mean")
    assert dataset.dedup().iloc[:, 2].tolist() == pytest.approx(days)


def test_an_append_gives_the_rule_to_doses_that_have_none(db, tmp_path):
    file = export_zip(tmp_path, "".join([*BASAL, dose(5, "01 08:00", "01 08:02")]))
    dataset = db.load("d", file, **ZONE)
    dataset.set("insulin_delivery", rule=None)
    assert dataset.dedup()["insulin_delivery"].tolist() == [24, 12]
    db.load("d", file, append=True, subject_id="me")
    assert dataset.dedup()["insulin_delivery"].tolist() == [29, 12]
    with pytest.raises(pgmiss.InputError, match="sum, which is for amounts"):
        dataset.set("insulin_delivery", measure="level")
    assert db.load("e", file, level=["insulin_delivery"], **ZONE).dedup().iloc[1, 2] == 24


def test_percentages_and_records_that_only_a_correlation_has(db, tmp_path):
    records = [
        record("OxygenSaturation", 98, "%", "01 07:00"),
        record("OxygenSaturation", 0.96, "%", "01 08:00"),
        meal(record("BloodPressureSystolic", 120, "mmHg", "01 09:00")),
        record("WalkingAsymmetryPercentage", 3, "%", "01 07:00"),
    ]
    file = export_zip(tmp_path, "".join(records))
    with pytest.raises(pgmiss.InputError, match="Row 4 has a walking_asymmetry_percentage outside"):
        db.load("d", file, **ZONE)
    merged = db.load("d", file, skip_bad_rows=True, **ZONE).dedup()
    assert merged.iloc[0, 2:].to_dict() == {"oxygen_saturation": 97, "blood_pressure_systolic": 120}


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
         "blood_pressure_systolic": 120})  # fmt: skip
    assert second == pytest.approx({"body_mass": 70, "sleep_minutes": 240})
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
