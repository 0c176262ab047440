"""The times of readings: local or with an offset, instants or spans."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_mask, matches, true_indices
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.dates import SERIAL_FORMAT
from pgmiss.ingest.parsing.lengths import in_days
from pgmiss.ingest.parsing.profile import Profile, infer_type
from pgmiss.ingest.parsing.sql_types import FLOAT, TIMESTAMP, TIMESTAMPTZ, UTC
from pgmiss.ingest.report import BadRows, refuse_rows

_DAY = timedelta(days=1)
_MAX_DAYS = 100_000  # of a duration, so that adding it to a time cannot overflow
_NONZERO_OFFSET = r":\d\d(\.\d+)? ?([-+](0?[1-9]|[1-9]0|00:?[1-9])|[CEMJP][ESD]S?[TK]$|WEST$)"


@dataclass
class TimeParser:
    """Parses a file's times to `sql_type`, which for a new dataset the first batch decides.

    A local time is in the zone that its row has in `zone_column`, or else in `zone`. `duration` is
    the length of each reading that has no end.
    """

    column: str
    end_column: str | None
    zone_column: str | None
    zone: str | None
    profile: Profile
    duration: str | None
    sql_type: str | None = None
    _file_types: dict[str, str] = field(default_factory=dict)  # how each column is written

    def parse(self, batch: Batch) -> dict[str, pa.Array]:
        """For each row: `start`, `finish`, `day_end` if it has only a date, and whether its local
        time is `ambiguous` or `nonexistent` because of a change to or from daylight saving."""
        local = self._parse_column(batch, self.column, "time")
        finish = day_end = pa.nulls(len(batch), local.type)
        if self.end_column:
            finish = self._parse_column(batch, self.end_column, "end")
        if self.sql_type in (TIMESTAMP, TIMESTAMPTZ) and self._file_types[self.column] == "date":
            day_end = pc.add(local, _DAY)
        start, finish, day_end = (self._localize(batch, each) for each in (local, finish, day_end))
        flags = self._daylight_saving_flags(batch, local, start)
        if self.duration is not None:
            finish = pc.coalesce(finish, self._add_duration(batch, start))
        backwards = pc.less(finish, start)
        refuse_rows(batch, str(self.end_column), backwards, "ends before it starts. Correct it.")
        return {"start": start, "finish": finish, "day_end": day_end, **flags}

    def _parse_column(self, batch: Batch, name: str, role: str) -> pa.Array:
        column = batch.columns[name]
        if role == "end" and column.null_count == len(column):
            return pa.nulls(len(column))
        if name not in self._file_types:
            self._file_types[name] = self._infer_file_type(batch, name)
            self._check_type(name)
        self._check_offsets(name, column)
        # Dates are parsed as timestamps, since a later batch may have times of day.
        has_dates = self._file_types[name] == "date"
        parsed_as = TIMESTAMP if has_dates else self._file_types[name]
        times = convert(batch, name, role, parsed_as, self.profile)
        if has_dates and _is_midnight(times).false_count:
            self._file_types[name] = TIMESTAMP
        return times

    def _infer_file_type(self, batch: Batch, name: str) -> str:
        if self.profile.complete:
            found = self.profile.sql_type(name)
        else:
            present = as_mask(batch.columns[name].is_valid())
            sample = batch.filter(pa.array(present & (present.cumsum() < 1000)))
            found = infer_type(sample, name, "time", self.profile.options)
        return found if found in ("date", TIMESTAMP, TIMESTAMPTZ, "interval") else FLOAT

    def _check_type(self, name: str) -> None:
        """Decide the dataset's type if it has none, and check that the column suits it."""
        found = TIMESTAMP if self._file_types[name] == "date" else self._file_types[name]
        can_localize = found == TIMESTAMP and (self.zone or self.zone_column)
        self.sql_type = self.sql_type or (TIMESTAMPTZ if can_localize else found)
        if found == FLOAT and self.sql_type in (TIMESTAMP, TIMESTAMPTZ):
            raise InputError(
                f"Column {name!r} holds numbers, and the dataset's times are dates. Write them "
                f"alike; or if they are a spreadsheet's dates, give --time-format {SERIAL_FORMAT}."
            )
        if found != self.sql_type and (found, self.sql_type) != (TIMESTAMP, TIMESTAMPTZ):
            raise InputError(
                f"Column {name!r} holds {found}, and the dataset's times are {self.sql_type}. "
                "Write them alike, or load all files again with --replace and --timezone."
            )

    def _check_offsets(self, name: str, column: pa.Array) -> None:
        needs_zone = self.sql_type == TIMESTAMPTZ and not (self.zone or self.zone_column)
        may_be_local = needs_zone and getattr(column.type, "tz", None) != "UTC"
        if may_be_local and matches(column.cast(pa.string()), _NONZERO_OFFSET).true_count:
            raise InputError(
                f"Column {name!r} has offsets from UTC, so say where days begin: with "
                "--timezone, as in Europe/Oslo or UTC, or with --timezone-column."
            )

    def _add_duration(self, batch: Batch, start: pa.Array) -> pa.Array:
        length = _parse_duration(str(self.duration), self.sql_type == FLOAT)
        if self.sql_type != TIMESTAMPTZ or not isinstance(length, timedelta) or length % _DAY:
            return pc.add(start, length)
        # Whole days follow the wall clock, so they may last 23 or 25 hours.
        return self._localize(batch, pc.add(self._per_zone(batch, start, _to_wall_clock), length))

    def _localize(self, batch: Batch, times: pa.Array, side: str = "latest") -> pa.Array:
        """Local times in UTC. `side` resolves one that is ambiguous or nonexistent."""
        if self.sql_type != TIMESTAMPTZ or times.type == UTC:
            return times
        if times.null_count == len(times):
            return pa.nulls(len(times), UTC)
        localize = partial(pc.assume_timezone, ambiguous=side, nonexistent=side)
        return self._per_zone(batch, times, lambda part, zone: localize(part, zone).cast(UTC))

    def _daylight_saving_flags(
        self, batch: Batch, local: pa.Array, latest: pa.Array
    ) -> dict[str, pa.Array]:
        ambiguous = nonexistent = pa.repeat(False, len(local))
        if self.sql_type == TIMESTAMPTZ and local.type != UTC:
            # The two sides of a nonexistent time are one microsecond apart. A nonexistent midnight
            # is accepted, since its day still starts there.
            apart = pc.subtract(latest, self._localize(batch, local, "earliest")).cast(pa.int64())
            ambiguous = pc.greater(apart, 1)
            nonexistent = pc.and_not(pc.equal(apart, 1), _is_midnight(local))
        return {"ambiguous": ambiguous, "nonexistent": nonexistent}

    def _per_zone(
        self, batch: Batch, times: pa.Array, function: Callable[[pa.Array, str], pa.Array]
    ) -> pa.Array:
        """Apply `function` to the times of each zone, and put the results back in order."""
        default = self.zone or "UTC"
        if self.zone_column is None:
            return function(times, default)
        zones = batch.scalar_column(self.zone_column).cast(pa.string()).fill_null(default)
        groups = [true_indices(pc.equal(zones, zone)) for zone in zones.unique()]
        parts = []
        for rows in groups:
            try:
                parts.append(function(times.take(rows), zones[rows[0]].as_py()))
            except pa.ArrowInvalid:
                problem = "is not a time zone. Use a name such as Europe/Oslo."
                raise BadRows(batch, self.zone_column, rows, problem) from None
        return pa.concat_arrays(parts).take(np.argsort(np.concatenate(groups)))


def _is_midnight(times: pa.Array) -> pa.BooleanArray:
    return pc.equal(times, pc.floor_temporal(times, unit="day"))


def _to_wall_clock(times: pa.Array, zone: str) -> pa.Array:
    return pc.local_timestamp(times.cast(pa.timestamp("us", zone)))


def _parse_duration(text: str, time_is_a_number: bool) -> float | timedelta:
    with suppress(ValueError):
        if time_is_a_number:
            if 0 < float(text) < np.inf:
                return float(text)
        elif 0 < (days := in_days(text, exact=True)) < _MAX_DAYS and timedelta(days):
            return timedelta(days)
    remedy = "Give a length such as '1 hour', or a number if the time is one."
    raise InputError(f"duration is {text!r}. {remedy}")
