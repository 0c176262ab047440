"""Apple Health's foods, doses and percentages."""

import pytest

import pgmiss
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
