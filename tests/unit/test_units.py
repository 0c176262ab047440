"""A unit is converted by what it means in health data, or not at all."""

import numpy as np
import pytest

import pgmiss
from pgmiss.ingest.parsing import units


@pytest.mark.parametrize(
    ("value", "unit", "to", "expected"),
    [
        (16, "rpm", "breaths/min", 16),
        (90, "RPM", "count/min", 90),
        (1, "Hz", "bpm", 60),
        (100, "Mg/dL", "mg/dL", 100),
        (100, "MG/DL", "g/L", 1),
        (250, "ML", "L", 0.25),
        (50, "mcg", "mg", 0.05),
        (5, "µmol/L", "nmol/mL", 5),
        (2000, "Cal", "kJ", 8368),
        (2000, "kilocalories", "kcal", 2000),
        (98.6, "F", "°C", 37),
        (0.9, "delta_degF", "delta_degC", 0.5),
        (0.45, "L/L", "%", 45),
        (30, "mg/g", "ug/mg", 30),
        (2, "g/24h", "mg/day", 2000),
        (1.5, "mL/s/1.73m2", "mL/min/1.73 m²", 90),
        (41, "mL/min·kg", "mL/kg/min", 41),
        (6500, "cells/mm3", "10^9/L", 6.5),
        (60, "U/L", "ukat/L", 1),
        (2, "uIU/mL", "mIU/L", 2),
        (10, "cm H2O", "mmHg", 7.3556),
        (154, "LBS", "kg", 69.853),
        (800, "ms", "s", 0.8),
    ],
)
def test_conversions(value, unit, to, expected):
    assert units.convert(np.array([value]), unit, to) == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize(
    ("unit", "to"),
    [
        ("mmol/mol", "%"),
        ("%", "mmol/mol"),
        ("mg/g", "%"),
        ("mg/g", "mmol/mol"),
        ("cal", "kcal"),
        ("kJ", "cal"),
        ("rpm", "rad/s"),
        ("beats/min", "breaths/min"),
        ("degree", "%"),
        ("count", "%"),
        ("gr", "g"),
        ("hs", "min"),
        ("pint", "mL"),
        ("MU", "U"),
        ("mg%", "mg"),
        ("dB", "%"),
        ("mEq/L", "mmol/L"),
        ("{packs}/d", "{cigarettes}/d"),
        ("{log_copies}/mL", "{log_copies}/L"),
    ],
)
def test_what_could_mean_something_else_is_refused(unit, to):
    with pytest.raises(pgmiss.InputError, match=r"cannot be converted|not a known unit"):
        units.convert(np.array([48.0]), unit, to)


def test_temperatures_that_may_be_differences_are_refused():
    with pytest.raises(pgmiss.InputError, match="may be differences"):
        units.convert(np.array([0.9, -1.2]), "°F", "°C")
