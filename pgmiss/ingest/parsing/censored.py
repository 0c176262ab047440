"""Taking the censored values, such as <0.6 and Low, out of a column of numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.panel import Floats
from pgmiss.ingest.arrays import as_mask, matches, trimmed
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing import limits, numbers
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.parsing.sql_types import FLOAT


class Censored(NamedTuple):
    """For each row, its comparator and its limit. Low and High have only the first."""

    comparators: pa.Array
    limits: pa.Array


def separate(batch: Batch, name: str, profile: Profile) -> tuple[Batch, Censored | None]:
    """The batch with null in place of the column's censored values, and those, if it has any.

    Raises BadRows for a limit that is not a number.
    """
    if not limits.may_be_in(column := batch.columns[name]):
        return batch, None
    encoded = column.dictionary_encode()
    text = trimmed(encoded.dictionary)
    if (signs := limits.comparators(text)).null_count == len(signs):
        return batch, None
    bare = pc.replace_substring_regex(text, limits.WITH_LIMIT, r"\1")
    # After a sign, 0,6 cannot be two ticked boxes.
    has_comma = matches(bare, numbers.CLUES["decimal comma"])
    bare = pc.if_else(has_comma, pc.replace_substring(bare, ",", "."), bare)
    bare = pc.if_else(matches(text, limits.WITH_LIMIT), bare, None).take(encoded.indices)
    found = convert(batch.with_columns({name: bare}), name, "continuous", FLOAT, profile)
    signs = signs.take(encoded.indices)
    return batch.with_nulls(name, signs.is_valid()), Censored(signs, found)


def split(column: "pd.Series[Any]") -> tuple[Floats, Floats] | None:
    """For a column of numbers and censored values, its numbers and its limits as a Panel has them.

    The numbers are NaN for gaps and censored cells. Any other column gives None, as do bands and
    levels such as Low, Medium and High. Raises InputError for a number such as 1,234.
    """
    if column.dtype.kind != "O" or getattr(column.dtype, "ordered", False):
        return None
    # Most columns of text show a word that rules them out in their first rows.
    for rows in (column.iloc[:100], column):
        text = trimmed(pa.array(rows.astype("string").to_numpy(object, na_value=None), pa.string()))
        name, profile = str(column.name), Profile({}, {})
        # With another delimiter than the comma, 4,5 is a number.
        batch = Batch({name: text}, pa.array(np.arange(len(text))), True, delimiter="\t")
        profile.add(batch)
        if profile.columns[name].words:
            return None
    if not profile.columns[name].is_censored:
        return None
    profile.complete = True
    batch, found = separate(batch, name, profile)
    assert found
    values = convert(batch, name, "continuous", FLOAT, profile)
    return np.array(values, np.float64), _bounds(found)


def _bounds(found: Censored) -> Floats:
    below = as_mask(pc.starts_with(found.comparators, "<"))
    far = np.where(below, -np.inf, np.inf)
    near = np.where(as_mask(found.limits.is_valid()), np.array(found.limits, np.float64), far)
    ends = np.sort([far, near], axis=0)
    return np.where(as_mask(found.comparators.is_valid()), ends, np.nan)
