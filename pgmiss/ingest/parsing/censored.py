"""Taking the censored values, such as <0.6 and Low, out of a column of numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.panel import Floats
from pgmiss.ingest.arrays import as_mask, as_text, matches, series_as_text, trimmed
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing import limits, numbers
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.parsing.sql_types import FLOAT, TEXT
from pgmiss.ingest.report import refuse_rows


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


def as_readings(batch: Batch, name: str, profile: Profile) -> dict[str, pa.Array]:
    """The column as "value" and "comparator". A censored value has < or >, and its limit."""
    batch, found = separate(batch, name, profile)
    values = convert(batch, name, "continuous", FLOAT, profile)
    if not found:
        return {"value": values, "comparator": pa.nulls(len(batch), pa.string())}
    signs = pc.utf8_slice_codeunits(found.comparators, 0, 1)
    return {"value": pc.coalesce(values, found.limits), "comparator": signs}


def joined(batch: Batch, name: str, beside: str, profile: Profile) -> Batch:
    """The batch with what the column `beside` says of each number written into that number's cell.

    It may hold a censored value, or only the comparator where the number is the limit. Raises
    BadRows for other text, and for a number that is beyond its limit.
    """
    if name not in batch.columns:
        batch = batch.with_columns({name: pa.nulls(len(batch), pa.string())})
    text = trimmed(convert(batch, beside, "carried", TEXT, profile))
    is_sign, is_whole = matches(text, f"^{limits.SIGN}$"), matches(text, limits.CENSORED)
    is_known = pc.or_(pc.or_(is_sign, is_whole), pc.equal(text, "="))
    problem = f"is no comparator or limit of {name!r}. Correct it, or rename the column."
    refuse_rows(batch, beside, pc.invert(is_known), problem)
    if not is_sign.true_count + is_whole.true_count:
        return batch
    _, found = separate(batch.with_columns({beside: text}), beside, profile)
    if found and (floats := numbers.as_floats(batch.columns[name])) is not None:
        is_below = pc.starts_with(found.comparators, "<")
        beyond = pc.if_else(is_below, *(f(floats, found.limits) for f in (pc.greater, pc.less)))
        refuse_rows(batch, name, beyond, f"is beyond its limit in {beside!r}. Correct one of them.")
    own = trimmed(as_text(batch.columns[name]))
    signed = limits.spelled(pc.if_else(is_sign, text, None), own)
    # A cell that is censored by itself needs no second sign.
    signed = pc.if_else(matches(own, limits.CENSORED).fill_null(False), own, signed)
    return batch.with_columns({name: pc.coalesce(pc.if_else(is_whole, text, None), signed, own)})


def split(column: "pd.Series[Any]") -> tuple[Floats, Floats] | None:
    """For a column of numbers and censored values, its numbers and its limits as a Panel has them.

    The numbers are NaN for gaps and censored cells. Any other column gives None, as do bands and
    levels such as Low, Medium and High. Raises InputError for a number such as 1,234.
    """
    if not (profiled := profile_censored(column)):
        return None
    name, (batch, profile) = str(column.name), profiled
    batch, found = separate(batch, name, profile)
    assert found
    values = convert(batch, name, "continuous", FLOAT, profile)
    return np.array(values, np.float64), _bounds(found)


def profile_censored(column: "pd.Series[Any]") -> tuple[Batch, Profile] | None:
    """The column as a batch with its profile, if it has only numbers and some censored values."""
    if column.dtype.kind != "O" or getattr(column.dtype, "ordered", False):
        return None
    # Most columns of text show a word that rules them out in their first rows.
    for rows in (column.iloc[:100], column):
        name, text, profile = str(column.name), series_as_text(rows), Profile({}, {})
        # With another delimiter than the comma, 4,5 is a number.
        batch = Batch({name: text}, pa.array(np.arange(len(text))), True, delimiter="\t")
        profile.add(batch)
        if profile.columns[name].words:
            return None
    profile.complete = True
    return (batch, profile) if profile.columns[name].is_censored else None


def _bounds(found: Censored) -> Floats:
    below = as_mask(pc.starts_with(found.comparators, "<"))
    far = np.where(below, -np.inf, np.inf)
    near = np.where(as_mask(found.limits.is_valid()), np.array(found.limits, np.float64), far)
    ends = np.sort([far, near], axis=0)
    return np.where(as_mask(found.comparators.is_valid()), ends, np.nan)
