"""The times of readings: local or with an offset, instants or spans."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import matches, true_indices
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.dates import SERIAL_FORMAT
from pgmiss.ingest.parsing.profile import FLOAT, TIMESTAMP, TIMESTAMPTZ, Profile
from pgmiss.ingest.report import BadRows

_UTC = pa.timestamp("us", "UTC")
_DAY = pa.scalar(timedelta(days=1), pa.duration("us"))
_NONZERO_OFFSET = r":\d\d(\.\d+)? ?([-+](0?[1-9]|[1-9]0|00:?[1-9])|[CEMJP][ESD]S?[TK]$|WEST$)"


@dataclass
class Clock:
    """Reads a file's times as the SQL type `kind`, which the first batch settles if need be."""

    column: str
    end_column: str | None
    zone_column: str | None
    zone: str | None
    profile: Profile
    duration: str | None
    kind: str | None = None
    _written: dict[str, str] = field(default_factory=dict)

    def read(self, table: Batch) -> dict[str, pa.Array]:
        """For each row: `start`, `finish`, `day_end` if it has only a date, and whether its
        local time comes `twice` or is `skipped` as the clocks change."""
        start = self._column(table, self.column, "time")
        finish = day_end = pa.nulls(len(table), start.type)
        if self.end_column:
            finish = self._column(table, self.end_column, "end")
        if self.kind in (TIMESTAMP, TIMESTAMPTZ) and self._written[self.column] == "date":
            day_end = pc.add(start, _DAY)
        changes = self._clock_changes(table, start)
        start, finish, day_end = (self._placed(table, each) for each in (start, finish, day_end))
        if self.duration is not None:
            finish = pc.coalesce(finish, self._end_after(table, start))
        if (backwards := pc.less(finish, start)).true_count:
            problem = "ends before it starts. Correct it."
            raise BadRows(table, str(self.end_column), true_indices(backwards), problem)
        return {"start": start, "finish": finish, "day_end": day_end, **changes}

    def _column(self, table: Batch, name: str, role: str) -> pa.Array:
        given = table.columns[name]
        if role == "end" and given.null_count == len(given):
            return pa.nulls(len(given))
        if name not in self._written:
            sample = table.filter(
                pc.and_(
                    given.is_valid(),
                    pc.less(pc.cumulative_sum(given.is_valid().cast(pa.int64())), 1000),
                )
            )
            profile = self.profile
            if not profile.complete:
                profile = Profile(profile.options, {name: "time"})
                profile.add(sample.select([name]))
            written = profile.sql_type(name)
            self._written[name] = (
                written if written in ("date", TIMESTAMP, TIMESTAMPTZ, "interval") else FLOAT
            )
            self._settle(name)
        self._check_offsets(name, given)
        # A later batch may have times of day.
        kind = TIMESTAMP if self._written[name] == "date" else self._written[name]
        times = convert(table, name, role, kind, self.profile)
        if (
            self._written[name] == "date"
            and pc.not_equal(times, pc.floor_temporal(times, unit="day")).true_count
        ):
            self._written[name] = TIMESTAMP
        return times

    def _settle(self, name: str) -> None:
        written = TIMESTAMP if self._written[name] == "date" else self._written[name]
        local = self.zone or self.zone_column
        self.kind = self.kind or (TIMESTAMPTZ if written == TIMESTAMP and local else written)
        if written == FLOAT and self.kind in (TIMESTAMP, TIMESTAMPTZ):
            raise InputError(
                f"Column {name!r} holds numbers, and the dataset's times are dates. Write them "
                f"alike; or if they are a spreadsheet's dates, give --time-format {SERIAL_FORMAT}."
            )
        if written != self.kind and (written, self.kind) != (TIMESTAMP, TIMESTAMPTZ):
            raise InputError(
                f"Column {name!r} holds {written}, and the dataset's times are {self.kind}. Write "
                "them alike, or load all files again with --replace and --timezone."
            )

    def _check_offsets(self, name: str, given: pa.Array) -> None:
        unplaced = self.kind == TIMESTAMPTZ and not (self.zone or self.zone_column)
        in_utc = getattr(given.type, "tz", None) == "UTC"
        if unplaced and not in_utc and matches(given.cast(pa.string()), _NONZERO_OFFSET).true_count:
            raise InputError(
                f"Column {name!r} has offsets from UTC, so say where days begin: with "
                "--timezone, as in Europe/Oslo or UTC, or with --timezone-column."
            )

    def _end_after(self, table: Batch, start: pa.Array) -> pa.Array:
        try:
            if self.kind == FLOAT:
                length: Any = float(str(self.duration))
            elif str(self.duration).strip("+-. 0123456789"):
                length = pd.Timedelta(str(self.duration)).to_pytimedelta()
            else:
                raise ValueError
            if not length > length * 0:
                raise ValueError
        except (ValueError, AttributeError):
            raise InputError(
                f"duration is {self.duration!r}. Give a length such as '1 hour', or a number if "
                "the time is one."
            ) from None
        if self.kind == TIMESTAMPTZ and not length % timedelta(days=1):
            # Whole days follow the wall clock.
            wall = self._by_zone(
                table,
                start,
                lambda times, zone: pc.local_timestamp(times.cast(pa.timestamp("us", zone))),
            )
            return self._placed(table, pc.add(wall, length))
        return pc.add(start, length)

    def _placed(self, table: Batch, times: pa.Array, side: str = "latest") -> pa.Array:
        """Local times as moments. `side` settles one that comes twice or never."""
        if self.kind != TIMESTAMPTZ or times.type == _UTC:
            return times
        if times.null_count == len(times):
            return pa.nulls(len(times), _UTC)
        return self._by_zone(
            table,
            times,
            lambda part, zone: pc.assume_timezone(
                part, zone, ambiguous=side, nonexistent=side
            ).cast(_UTC),
        )

    def _clock_changes(self, table: Batch, start: pa.Array) -> dict[str, pa.Array]:
        twice = skipped = pa.repeat(False, len(start))
        if self.kind == TIMESTAMPTZ and start.type != _UTC:
            apart = pc.subtract(self._placed(table, start), self._placed(table, start, "earliest"))
            # A skipped time lies between two neighbouring microseconds. A day still starts there.
            twice = pc.greater(apart.cast(pa.int64()), 1)
            midnight = pc.equal(start, pc.floor_temporal(start, unit="day"))
            skipped = pc.and_not(pc.equal(apart.cast(pa.int64()), 1), midnight)
        return {"twice": twice, "skipped": skipped}

    def _by_zone(self, table: Batch, times: pa.Array, convert: Any) -> pa.Array:
        if self.zone_column is None:
            return convert(times, self.zone or "UTC")
        zones = table.columns[self.zone_column].cast(pa.string()).fill_null(self.zone or "UTC")
        groups = [np.flatnonzero(pc.equal(zones, zone)) for zone in zones.unique()]
        parts = []
        for rows in groups:
            try:
                parts.append(convert(times.take(rows), zones[rows[0]].as_py()))
            except pa.ArrowInvalid:
                problem = "is not a time zone. Use a name such as Europe/Oslo."
                raise BadRows(table, self.zone_column, rows, problem) from None
        return pa.concat_arrays(parts).take(np.argsort(np.concatenate(groups)))
