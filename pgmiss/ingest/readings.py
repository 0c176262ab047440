"""Turning the rows of a long or wide file into readings, with one row for each value."""

import re
from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.db.catalog import ColumnRow
from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_mask, distinct_pairs, true_indices
from pgmiss.ingest.batch import DAY_END, WITHDRAWN, Batch, Metadata, Options
from pgmiss.ingest.column_names import require_columns
from pgmiss.ingest.parsing import censored, units
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.numbers import is_word
from pgmiss.ingest.parsing.profile import Profile, ProfileNeeded, infer_type
from pgmiss.ingest.parsing.reading_times import TimeParser
from pgmiss.ingest.parsing.sql_types import TEXT, TIMESTAMPTZ
from pgmiss.ingest.report import BadRows, LoadReport
from pgmiss.ingest.sources import Input

# For each role: the option that names its column, and the column's default name.
ROLES = {
    "variable": ("variable_column", "variable"),
    "value": ("value_column", "value"),
    "device": ("device_column", "device"),
    "finish": ("end_column", "end_time"),
    "unit": ("unit_column", "unit"),
    "comparator": ("comparator_column", "comparator"),
    "zone": ("timezone_column", None),
    "version": ("version_column", None),
}
# The options that declare a variable, by listing it under its measure or type.
DECLARING_OPTIONS = ("amount", "level", "total", "categorical", "ordinal")
_MAX_VARIABLES = 5000


class Target(NamedTuple):
    """What a column of a wide file holds, as --map gives it."""

    variable: str
    device: str | None = None
    unit: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        if not (parts := re.fullmatch(r"([^@:]+)(?:@([^@:]+))?(?::(.+))?", text)):
            raise InputError(f"{text!r} is not VARIABLE, VARIABLE@DEVICE or VARIABLE@DEVICE:UNIT.")
        return cls(*(part and part.strip() for part in parts.groups()))


class RestartNeeded(Exception):  # noqa: N818
    """A later batch showed that the earlier ones were misread. Discard them, and iterate again."""


class StoredSchema(NamedTuple):
    """What an existing dataset has already fixed. The defaults are those of a new dataset."""

    columns: Mapping[str, str] = {}  # by role
    variables: Mapping[str, ColumnRow] = {}
    subject_type: str | None = None
    time_type: str | None = None
    timezone: str | None = None


class ReadingsParser:
    """Iterates over tables with the columns subject, time, finish, variable, device, value, zone,
    version, original, original_unit and comparator. A value of NaN retracts a stored reading. With
    a comparator, the value is a limit, or null for Low and High.

    The attributes fill in as the file is read.

    Attributes:
        columns: The file's column for each role.
        has_censored: Whether a reading has a comparator.
        unused_columns: The columns of a long file that have no role.
        present: The variables in the file.
        stored: Those of them that have readings to store, which leaves out the carried ones.
        with_units: The variables whose readings state a unit.
        units: The unit that each variable is stored in.
        zones: The time zones that the rows name.
    """

    def __init__(
        self, source: Input, options: Options, schema: StoredSchema, report: LoadReport
    ) -> None:
        self._source, self._options, self._schema, self._report = source, options, schema, report
        self.columns: dict[str, str] = {}
        for role, option in (("subject", "subject"), ("time", "time_column")):
            if not (name := options.get(option) or schema.columns.get(role)):
                raise InputError(f"A new dataset needs its {role} column. Name it with --{role}.")
            self.columns[role] = name
        self._keys, report.subject = list(self.columns.values()), self.columns["subject"]
        self.subject_type, self._profile = schema.subject_type, Profile(options, {})
        self.units, self.metadata = self._first_units(), Metadata()
        self.unused_columns: list[str] = []
        self.has_censored = False
        self.present, self.stored, self.with_units, self.zones = (set[str]() for _ in range(4))
        self._declared = [name for option in DECLARING_OPTIONS for name in options.get(option, ())]
        self._targets: dict[str, Target] = {}  # by column, if the file is wide
        self._ambiguous_values: dict[tuple[Any, ...], float] = {}
        codes = [code for row in schema.variables.values() for code in row.missing_codes or ()]
        self._words = dict.fromkeys(filter(is_word, [*options.get("missing_codes", ()), *codes]))

    def _first_units(self) -> dict[str, str]:
        stored = {name: row.unit for name, row in self._schema.variables.items() if row.unit}
        for variable, unit in (stated := dict(self._options.get("units", {}))).items():
            if not self._source.has_fixed_schema:
                units.parse(unit)
            if stored.get(variable, unit) != unit:
                raise InputError(
                    f"{variable!r} is stored in {stored[variable]}. Give this file's unit in a "
                    f"unit column, or with --map COLUMN={variable}:{unit}."
                )
        return stated | stored

    def __iter__(self) -> Iterator[pa.Table]:
        """The file is read once, unless a value such as 01/02/2024 needs a profile of it all."""
        self._report.reset()
        try:
            for at, batch in enumerate(self._source.batches(self._keys)):
                self._report.count_batch(batch)
                batch = self._drop_non_values(self._assign_roles(batch))
                if at == 0:
                    self._times = self._time_parser()
                if readings := self._report.skipping_bad_rows(batch, self._readings):
                    self._note_censored(readings, is_first=at == 0)
                    yield readings
        except ProfileNeeded:
            self._profile_whole_file()
            raise RestartNeeded from None
        self._report.check_skipped()

    def _note_censored(self, readings: pa.Table, is_first: bool) -> None:
        """The table's columns are settled with the first batch, so a later need is a restart."""
        if readings["comparator"].null_count == len(readings):
            return
        for each in readings["variable"].filter(readings["comparator"].is_valid()).value_counts():
            self._report.count_censored(each["values"].as_py(), each["counts"].as_py())
        has_column = self.has_censored or "comparator" in {*self.columns, *self._schema.columns}
        self.has_censored = True
        if not has_column and not is_first:
            raise RestartNeeded

    @property
    def time_type(self) -> str | None:
        return self._times.sql_type

    def is_amount(self, variable: str) -> bool:
        """By the options, or else the file, or else the dataset, or else a '*' in --amount."""
        if variable in self._declared:
            return variable in self._options.get("amount", ())
        if measure := self.metadata.get(variable, {}).get("measure"):
            return bool(measure == "amount")
        if stored := self._schema.variables.get(variable):
            return stored.measure == "amount"
        return "*" in self._options.get("amount", ())

    @property
    def _value_columns(self) -> list[str]:
        return list(self._targets or [self.columns["value"]])

    def _time_parser(self) -> TimeParser:
        time, end, zones = self.columns["time"], *map(self.columns.get, ("finish", "zone"))
        zone = self._options.get("timezone", self._schema.timezone)
        duration, sql_type = self._options.get("duration"), self._schema.time_type
        return TimeParser(time, end, zones, zone, self._profile, duration, sql_type)

    def _profile_whole_file(self) -> None:
        times = [self.columns[r] for r in ("time", "finish", "version") if r in self.columns]
        self._profile = Profile(self._options, dict.fromkeys(times, "time"))
        for batch in self._source.batches(self._keys):
            self._report.on_stage(f"Reading ({batch.progress:.0%})")
            batch = self._assign_roles(batch).select([*times, *self._value_columns])
            self._profile.add(batch, dict.fromkeys(batch.columns, self._words))
        self._profile.complete = True

    def _assign_roles(self, batch: Batch) -> Batch:
        """Find the column of each role, and drop the others."""
        options, schema = self._options, self._schema
        mapped = {column: Target.parse(each) for column, each in options.get("map", {}).items()}
        candidates = {
            role: [options[option]] if option in options else [schema.columns.get(role), default]
            for role, (option, default) in ROLES.items()
        }
        if "comparator" in options.get("carry", ()) and "comparator_column" not in options:
            del candidates["comparator"]
        names = [name for each in candidates.values() for name in each if name]
        batch = batch.respelled([*mapped, *self._declared, *schema.variables, *names])
        stated = [options[option] for option, _ in ROLES.values() if option in options]
        require_columns([*mapped, *stated], batch.columns)
        for role, choices in candidates.items():
            if name := next((each for each in choices if each in batch.columns), None):
                self.columns[role] = name
        if mapped or not {"variable", "value"} <= set(self.columns):
            self._find_targets(batch, mapped)
        used = {*self.columns.values(), *self._targets, DAY_END, WITHDRAWN}
        self.unused_columns = [] if self._targets else [n for n in batch.columns if n not in used]
        # A skipped row is recorded with all of its columns.
        return batch.select(n for n in batch.columns if n in used or self._report.skip_bad_rows)

    def _find_targets(self, batch: Batch, mapped: dict[str, Target]) -> None:
        """A wide file's columns of values: those in --map, and those named after a variable."""
        stored = [name for name, row in self._schema.variables.items() if row.type != "carried"]
        # With --map, the name of a stored variable is not enough.
        named = [name for name in self._declared + ([] if mapped else stored) if name != "*"]
        self._targets = {name: Target(name) for name in named if name in batch.columns} | mapped
        if not self._targets:
            raise InputError(
                "The file has no columns variable and value, and none named as a variable. "
                "Name them with --variable and --value; or, for a wide file, use --map. "
                f"The columns are: {', '.join(list(batch.columns)[:60])}."
            )
        for role in ("variable", "value", "unit", "comparator"):
            self.columns.pop(role, None)

    def _drop_non_values(self, batch: Batch) -> Batch:
        """Drop the rows of carried variables, and turn missing codes into nulls."""
        self.metadata = batch.metadata if self._source.has_fixed_schema else {}
        if not self._targets:
            batch = self._report.skipping_bad_rows(batch, self._drop_carried)
        for name in self._value_columns:
            batch = batch.without_codes(name)
            if beside := self.columns.get("comparator"):
                join = partial(censored.joined, name=name, beside=beside, profile=self._profile)
                batch = self._report.skipping_bad_rows(batch, join)
            variables = self.columns.get("variable")
            batch = self._report.replace_non_numbers(batch, name, self._words, variables)
        return batch

    def _drop_carried(self, batch: Batch) -> Batch:
        """A carried variable's values are not parsed, since they may be anything, even text."""
        variables, stored = self._text(batch, "variable"), self._schema.variables
        if WITHDRAWN in batch.columns:
            # Only a variable that has stored readings can have one retracted.
            retractable = pa.array(stored if self._schema.subject_type else (), pa.string())
            keep = pc.or_(batch.columns[WITHDRAWN].is_null(), pc.is_in(variables, retractable))
            batch, variables = batch.filter(keep), variables.filter(keep)
        self.present.update(names := variables.drop_null().unique().to_pylist())
        if len(self.present) > _MAX_VARIABLES:
            raise InputError(
                f"Column {self.columns['variable']!r} has over {_MAX_VARIABLES:,} different names. "
                "Check that it is the column of variables."
            )
        carried = {name for name, row in stored.items() if row.type == "carried"}
        carried |= set(carry := self._options.get("carry", ()))
        if "*" in carry:
            carried |= set(names) - set(stored)
        dropped = pa.array(carried.difference(self._declared), pa.string())
        return batch.filter(pc.invert(pc.is_in(variables, dropped)))

    def _readings(self, batch: Batch) -> pa.Table | None:
        """A row with no value, such as a footer, gives no reading and needs no valid keys."""
        values = {n: censored.as_readings(batch, n, self._profile) for n in self._value_columns}
        has_value = reduce(pc.or_, map(_is_reading, values.values()))
        if not has_value.true_count:
            return None
        if self._report.skip_bad_rows and has_value.false_count:
            # So that such a row is recorded as skipped, if its keys are invalid.
            self._subjects(batch), self._times.parse(batch)
        batch = batch.filter(has_value)
        shared, parts = self._shared_columns(batch), []
        for name, value in values.items():
            target = self._targets[name]._asdict() if self._targets else {}
            own = {role: pa.repeat(text, len(batch)) for role, text in target.items() if text}
            cells = {role: column.filter(has_value) for role, column in value.items()}
            part = pa.table(shared | own | cells)
            parts.append(part.filter(_is_reading(cells)) if self._targets else part)
        return self._finish(batch, pa.concat_tables(parts).combine_chunks())

    def _shared_columns(self, batch: Batch) -> dict[str, pa.Array]:
        """What all the values of a row have in common. `row` is its index in the batch."""
        shared = {"subject": self._subjects(batch), **self._times.parse(batch)}
        if DAY_END in batch.columns:
            shared["day_end"] = convert(batch, DAY_END, None, TIMESTAMPTZ, self._profile)
        shared |= {role: self._text(batch, role) for role in ("variable", "device", "unit", "zone")}
        self.zones.update(shared["zone"].drop_null().unique().to_pylist())
        if device := self._options.get("device_name"):
            shared["device"] = shared["device"].fill_null(device)
        return shared | {"version": self._versions(batch), "row": pa.array(np.arange(len(batch)))}

    def _subjects(self, batch: Batch) -> pa.Array:
        name = self.columns["subject"]
        if self._schema.subject_type is None and (before := self.subject_type) != TEXT:
            self.subject_type = infer_type(batch, name, "subject", {})
            if before and self.subject_type == TEXT:
                raise RestartNeeded
        return convert(batch, name, "subject", self.subject_type or TEXT, self._profile)

    def _text(self, batch: Batch, role: str) -> pa.Array:
        if role not in self.columns:
            return pa.nulls(len(batch), pa.string())
        return convert(batch, self.columns[role], "name", TEXT, self._profile)

    def _versions(self, batch: Batch) -> pa.Array:
        """As floats, whether the file has numbers or times."""
        if not (name := self.columns.get("version")):
            return pa.nulls(len(batch), pa.float64())
        versions = convert(batch, name, "time", infer_type(batch, name, "time", {}), self._profile)
        if pa.types.is_date(versions.type):
            versions = versions.cast(pa.timestamp("us"))
        if pa.types.is_temporal(versions.type):
            versions = versions.cast(pa.int64())
        return versions.cast(pa.float64(), safe=False)

    def _finish(self, batch: Batch, readings: pa.Table) -> pa.Table:
        if readings["variable"].null_count:
            unnamed = readings["row"].filter(readings["variable"].is_null()).to_numpy()
            raise BadRows(batch, self.columns["variable"], unnamed, "is empty. Fill it in.")
        self._check_censored(batch, readings)
        self.stored.update(readings["variable"].unique().to_pylist())
        self.present |= self.stored
        readings = self._check_daylight_saving(batch, readings)
        start, day_end = readings["start"], readings["day_end"]
        finish = readings["finish"].cast(start.type)
        if day_end.null_count < len(readings):
            # An amount that has only a date, and no later end, is for that whole day.
            amounts = pa.array(filter(self.is_amount, self.present), pa.string())
            extended = pc.if_else(pc.greater(finish, start).fill_null(False), finish, day_end)
            finish = pc.if_else(pc.is_in(readings["variable"], amounts), extended, finish)
        kept = ("subject", "variable", "device", "zone", "version", "comparator")
        columns = {name: readings[name] for name in kept}
        return pa.table(columns | {"time": start, "finish": finish} | self._values(batch, readings))

    def _check_censored(self, batch: Batch, readings: pa.Table) -> None:
        """Refuse a censored value of a variable that has levels, which cannot keep bounds."""
        if readings["comparator"].null_count == len(readings):
            return
        kinds, stored = ("categorical", "ordinal"), self._schema.variables
        names = [name for kind in kinds for name in self._options.get(kind, ())]
        names += [n for n, row in stored.items() if row.type in kinds and n not in self._declared]
        has_levels = pc.is_in(readings["variable"], pa.array(names, pa.string()))
        if len(wrong := readings.filter(pc.and_(has_levels, readings["comparator"].is_valid()))):
            column = self.columns.get("value", wrong["variable"][0].as_py())
            problem = "is censored, and its variable has levels. Give --censored limit or missing."
            raise BadRows(batch, column, wrong["row"].to_numpy(), problem)

    def _check_daylight_saving(self, batch: Batch, readings: pa.Table) -> pa.Table:
        """Refuse local times that cannot be placed. Returns the readings at times that exist."""
        # In the repeated hour, two real readings share a local time. Neither is a correction.
        for row in readings.filter(readings["ambiguous"]).to_pylist():
            key = tuple(row[role] for role in ("subject", "variable", "device", "start", "finish"))
            if self._ambiguous_values.setdefault(key, row["value"]) != row["value"]:
                problem = "comes twice, as the clocks go back, and has two values. Write the times "
                problem += "with their offsets, or load them as they are, with no time zone."
                raise BadRows(batch, self.columns["time"], np.array([row["row"]]), problem)
        if not len(skipped := readings.filter(readings["nonexistent"])):
            return readings
        # Exports that have 24 rows for every day put a zero in the skipped hour, which is dropped.
        if len(nonzero := skipped["row"].filter(pc.not_equal(skipped["value"].fill_null(1), 0))):
            problem = "does not exist: the clocks skipped this time. Check --timezone, or load "
            problem += "the times as they are, with no time zone."
            raise BadRows(batch, self.columns["time"], nonzero.to_numpy(), problem)
        return readings.filter(pc.invert(readings["nonexistent"]))

    def _values(self, batch: Batch, readings: pa.Table) -> dict[str, Any]:
        """The values in each variable's unit, and the originals of those that were converted.

        A variable with no declared unit takes the first one that it is seen in.
        """
        original, rows = readings["value"].to_numpy(), readings["row"].to_numpy()
        values, converted = original.copy(), np.zeros(len(original), bool)
        with_unit = readings.select(["variable", "unit"]).drop_null()
        for variable, unit in distinct_pairs(*with_unit.columns):
            wanted = self.units.get(variable, unit)
            # A format's own units are trusted, even those that Pint does not know.
            if unit != wanted or not self._source.has_fixed_schema:
                same = pc.equal(readings["variable"], variable), pc.equal(readings["unit"], unit)
                at = true_indices(pc.and_kleene(*same))
                try:
                    values[at] = units.convert(original[at], unit, wanted)
                except InputError as error:
                    column = self.columns.get("unit", variable)
                    problem = f"does not suit {variable!r}. {error}"
                    raise BadRows(batch, column, rows[at], problem) from None
                converted[at] = unit != wanted
            self.units[variable] = wanted
            self.with_units.add(variable)
        # Low and High have no number, and NaN would take them back.
        empty = np.isnan(original)
        converted &= ~empty
        if WITHDRAWN in batch.columns:
            values[as_mask(batch.columns[WITHDRAWN].is_valid())[rows]] = np.nan
        return {
            "value": pa.array(values, mask=empty),
            "original": pa.array(original, mask=~converted),
            "original_unit": pc.if_else(converted, readings["unit"], None),
        }


def _is_reading(cells: Mapping[str, pa.Array]) -> pa.Array:
    return pc.or_(cells["value"].is_valid(), cells["comparator"].is_valid())
