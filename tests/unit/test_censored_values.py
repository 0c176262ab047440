"""Telling numbers with censored values from other text, in a DataFrame's column."""

import numpy as np
import pandas as pd
import pytest

from pgmiss.ingest.parsing.censored import split
from tests.support.censored import LEVELS, SPELLINGS


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_each_spelling_gives_its_bounds(dtype):
    column = pd.Series([1.5, None, "NA", *SPELLINGS], dtype=object).astype(dtype)
    values, limits = split(column)
    np.testing.assert_array_equal(values, [1.5] + [np.nan] * (len(column) - 1))
    np.testing.assert_array_equal(limits.T, [(np.nan, np.nan)] * 3 + list(SPELLINGS.values()))


@pytest.mark.parametrize("values", [["<0.6"] * 9 + [2], ["BLQ"] * 9 + [2], ["Low"] * 9 + [110]])
def test_a_column_that_is_mostly_censored_is_numbers(values):
    numbers, limits = split(pd.Series(values))
    assert numbers[-1] == values[-1]
    assert (limits[0, :-1] == -np.inf).all()


@pytest.mark.parametrize("values", [*LEVELS, ["1", "2"], [1.5, 2], [None], ["1", "<2", "lost"]])
def test_any_other_column_is_left_alone(values):
    assert split(pd.Series(values)) is None
