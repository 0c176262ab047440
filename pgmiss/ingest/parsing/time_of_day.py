"""Times of day that stand in a column of their own."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_text, is_text, matches
from pgmiss.ingest.batch import Batch


def with_time_of_day(table: Batch, day: str, clock: str) -> Batch:
    """With the column `clock` joined to the dates in `day`."""
    dates = pc.replace_substring_regex(as_text(table.columns[day]), r"[T ]00:00(:00(\.0+)?)?$", "")
    joined = pc.binary_join_element_wise(dates, as_text(table.columns[clock]), " ")
    columns = table.columns | {day: pc.coalesce(joined, dates)}
    return replace(table, columns={name: each for name, each in columns.items() if name != clock})


class Midnight:
    """A time of day is read as the time since midnight, which puts a night's end before its
    start."""

    def __init__(self) -> None:
        self._elapsed = False
        self._first_hours: dict[object, int] = {}
        self._last: tuple[object, int] = (None, 0)

    def check(self, table: Batch, subject: str, time: str) -> None:
        times = table.columns[time]
        times = as_text(times) if pa.types.is_time(times.type) else times
        if (
            self._elapsed
            or not is_text(times.type)
            or not matches(times[:20], r"^\d+:\d\d").true_count
        ):
            return
        hours, half = pc.extract_regex(times, r"(?i)^(?P<h>\d{1,7}):[\d:. ]+(?P<m>[ap]?)").flatten()
        hours, half = (
            hours.cast(pa.int64()).fill_null(12).to_numpy(),
            pc.utf8_lower(half).fill_null(""),
        )
        hours = np.where(pc.equal(half, ""), hours, hours % 12 + 12 * np.array(pc.equal(half, "p")))
        self._elapsed = bool(hours.max() >= 24)
        owners = as_text(table.columns[subject]).fill_null("").dictionary_encode()
        picks, names = owners.indices.to_numpy(), owners.dictionary.to_pylist()
        for name, row in zip(names, np.unique(picks, return_index=True)[1], strict=True):
            self._first_hours.setdefault(name, hours[row])
        before = np.append(self._last[1], hours[:-1])
        same = np.append(self._last[0] == names[picks[0]], picks[1:] == picks[:-1])
        self._last = names[picks[-1]], hours[-1]
        for row in np.flatnonzero(same & (before >= 20) & (hours < 4) & (not self._elapsed)):
            if self._first_hours[names[picks[row]]] >= 4:
                raise InputError(
                    f"Column {time!r}, {table.label(int(row))}: the time of day passes midnight, "
                    "and has no date. Name a column of dates in --time and this one in "
                    "--time-of-day, or write the hours on as 24:00 and 25:00."
                )
