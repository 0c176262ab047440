"""Times of day that have no date, or have it in another column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_text, is_text, matches
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing.dates import MIDNIGHT, to_24_hours

_HOUR = r"(?i)^(?P<hour>\d{1,7}):[\d:. ]+(?P<meridiem>[ap]?)"


def join_date_and_time(batch: Batch, date_column: str, time_column: str) -> Batch:
    """Append the times of day to the dates, and drop their own column."""
    dates = pc.replace_substring_regex(as_text(batch.scalar_column(date_column)), MIDNIGHT, "")
    joined = pc.binary_join_element_wise(dates, as_text(batch.scalar_column(time_column)), " ")
    batch = batch.with_columns({date_column: pc.coalesce(joined, dates)})
    return batch.select(name for name in batch.columns if name != time_column)


class RolloverCheck:
    """Refuses times of day, with no date, that roll over midnight.

    They are read as time since midnight, which would put the end of a night before its start. A
    rollover is a step from after 20:00 to before 04:00, in a subject who started after 04:00.
    """

    def __init__(self) -> None:
        self._is_elapsed_time = False  # An hour of 24 or more shows that they are not times of day.
        self._first_hours: dict[object, int] = {}
        self._last_subject, self._last_hour = None, 0

    def check(self, batch: Batch, subject: str, time: str) -> None:
        times = batch.columns[time]
        times = as_text(times) if pa.types.is_time(times.type) else times
        has_hours = is_text(times.type) and matches(times[:20], r"^\d+:\d\d").true_count
        if self._is_elapsed_time or not has_hours:
            return
        hours, meridiem = pc.extract_regex(times, _HOUR).flatten()
        hours = to_24_hours(hours.cast(pa.int64()).fill_null(12).to_numpy(), meridiem)
        self._is_elapsed_time = bool(hours.max() >= 24)
        subjects = as_text(batch.scalar_column(subject)).fill_null("").dictionary_encode()
        codes, ids = subjects.indices.to_numpy(), subjects.dictionary.to_pylist()
        for id, row in zip(ids, np.unique(codes, return_index=True)[1], strict=True):
            self._first_hours.setdefault(id, hours[row])
        previous = np.append(self._last_hour, hours[:-1])
        same_subject = np.append(self._last_subject == ids[codes[0]], codes[1:] == codes[:-1])
        self._last_subject, self._last_hour = ids[codes[-1]], hours[-1]
        for row in np.flatnonzero(same_subject & (previous >= 20) & (hours < 4)):
            if not self._is_elapsed_time and self._first_hours[ids[codes[row]]] >= 4:
                raise InputError(
                    f"Column {time!r}, {batch.label(int(row))}: the time of day passes midnight, "
                    "and has no date. Name a column of dates in --time and this one in "
                    "--time-of-day, or continue the hours as 24:00 and 25:00."
                )
