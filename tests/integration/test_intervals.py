"""Prediction intervals in the view of cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pgmiss.imputation.methods.auto import PARTS


@pytest.mark.parametrize("direction", ["both", "past"])
def test_intervals_in_the_view_widen_in_a_gap_and_keep_to_bounds(db, sql, direction):
    random = np.random.default_rng(0)
    walk = random.normal(size=(30, 60)).cumsum(axis=1).ravel() + 50
    rows = pd.DataFrame(
        {
            "id": np.arange(1800) // 60,
            "day": np.arange(1800) % 60,
            "x": walk,
            "y": random.uniform(0, 1, 1800),
        }
    )
    rows.loc[rows["day"].between(20, 30) | (random.random(1800) < 0.1), ["x", "y"]] = np.nan
    dataset = db.load("d", rows, kind="visits", subject="id", time="day", direction=direction)
    dataset.set("y", lower=0.2, upper=0.8)
    dataset.train()
    cells = dataset.cells()
    assert_array_equal(cells["lower"].notna(), cells["status"] == "imputed")
    assert set(cells["method"].dropna()) <= {*PARTS, "blend"}
    assert (
        cells.query("variable == 'y'")[["lower", "upper"]].stack().dropna().between(0.2, 0.8).all()
    )
    widths = (
        cells.query("variable == 'x'").eval("width = upper - lower").groupby("day")["width"].mean()
    )
    assert widths[25] > 1.15 * widths[20]
    sql(
        "delete from pgmiss_data.d where day > 25 and id < 9; update pgmiss_data.d set x = 1 where id = 20"
    )
    assert dataset.cells().query("id == 20 and variable == 'x'")["upper"].isna().all()
    dataset.refresh()
    again = dataset.cells().query("id < 9").merge(cells, on=["id", "day", "variable"])
    assert np.allclose(again["upper_x"], again["upper_y"], equal_nan=True) == (direction == "past")
