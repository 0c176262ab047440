"""Long or wide files as readings, a batch at a time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import true_indices, unchunked
from pgmiss.ingest.batch import DAY_END, WITHDRAWN, Batch, Metadata
from pgmiss.ingest.column_names import require_columns
from pgmiss.ingest.parsing import units
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.numbers import is_word
from pgmiss.ingest.parsing.profile import BIGINT, FLOAT, TEXT, TIMESTAMPTZ, Profile, Undecided
from pgmiss.ingest.parsing.reading_times import Clock
from pgmiss.ingest.report import BadRows, LoadReport
from pgmiss.ingest.sources import Input
from pgmiss.settings import CODES

# The option that names each role's column, and the name that it has otherwise.
ROLES = {
    "variable": ("variable_column", "variable"),
    "value": ("value_column", "value"),
    "device": ("device_column", "device"),
    "finish": ("end_column", "end_time"),
    "unit": ("unit_column", "unit"),
    "zone": ("timezone_column", None),
    "version": ("version_column", None),
}
DECLARING_OPTIONS = ("amount", "level", "total", "categorical", "ordinal")
_MAX_VARIABLES = 5000


class Target(NamedTuple):
    """What a wide file's column holds."""

    variable: str
    device: str | None = None
    unit: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        if not (parts := re.fullmatch(r"([^@:]+)(?:@([^@:]+))?(?::(.+))?", text)):
            raise InputError(f"{text!r} is not VARIABLE, VARIABLE@DEVICE or VARIABLE@DEVICE:UNIT.")
        return cls(*(part and part.strip() for part in parts.groups()))


class RestartNeeded(Exception):  # noqa: N818
    """A later batch showed that the earlier ones were read wrongly. The reader now knows better."""


@dataclass
class StoredSchema:
    """What a dataset has already settled. A new one has settled nothing."""

    columns: Mapping[str, str] = field(default_factory=dict)  # by role
    variables: Mapping[str, Any] = field(default_factory=dict)  # each one's catalog row
    subject_type: str | None = None
    time_type: str | None = None
    timezone: str | None = None


class ReadingsParser:
    """`options` are those of `load`. Each batch has the columns subject, time, finish, variable,
    device, value, zone, version, original and original_unit."""

    def __init__(
        self, source: Input, options: Mapping[str, Any], known: StoredSchema, report: LoadReport
    ) -> None:
        self._source, self._options, self._known, self._report = source, options, known, report
        self.columns: dict[str, str] = {}  # the file's, by role
        for role, option in (("subject", "subject"), ("time", "time_column")):
            if not (name := options.get(option) or known.columns.get(role)):
                raise InputError(f"A new dataset needs its {role} column. Name it with --{role}.")
            self.columns[role] = name
        self._keys, report.subject = list(self.columns.values()), self.columns["subject"]
        self.subject_type, self._profile = known.subject_type, Profile(options, {})
        self.metadata = Metadata()
        self.units = dict(options.get("units", {}))
        for variable, unit in self.units.items():
            if not source.has_fixed_schema:
                units.parse(unit)
            if (stored := getattr(known.variables.get(variable), "unit", None)) not in (None, unit):
                raise InputError(
                    f"{variable!r} is stored in {stored}. Give this file's unit in a unit column, "
                    f"or with --map COLUMN={variable}:{unit}."
                )
        self.units |= {name: row.unit for name, row in known.variables.items() if row.unit}
        self.present: set[str] = set()
        self.stored: set[str] = set()  # the variables that are present, and not carried
        self.with_units: set[str] = set()
        self.zones: set[str] = set()
        self.unused_columns: list[str] = []  # a long file's columns with no role
        self._targets: dict[str, Target] = {}
        self._twice: dict[tuple[Any, ...], float] = {}
        stored = (code for row in known.variables.values() for code in row.missing_codes or ())
        self._words = dict.fromkeys(filter(is_word, [*options.get("missing_codes", ()), *stored]))

    def __iter__(self) -> Iterator[pa.Table]:
        """The file is read once, unless it takes the whole of it to know what a value means."""
        self._report.reset()
        clock = None
        try:
            for table in self._source.batches(self._keys):
                self._report.count_batch(table)
                table = self._cleaned(self._with_roles(table))
                self.clock = clock = clock or self._new_clock()
                if (readings := self._report.skipping_bad_rows(table, self._readings)) is not None:
                    yield readings
        except Undecided:
            self._study()
            raise RestartNeeded from None
        self._report.check_skipped()

    def _study(self) -> None:
        timed = [
            self.columns[role] for role in ("time", "finish", "version") if role in self.columns
        ]
        self._profile = Profile(self._options, dict.fromkeys(timed, "time"))
        for table in self._source.batches(self._keys):
            self._report.on_stage(f"Reading ({table.progress:.0%})")
            table = self._with_roles(table)
            names = [*timed, *self._values]
            self._profile.add(table.select(names), dict.fromkeys(names, self._words))
        self._profile.complete = True

    @property
    def time_type(self) -> str | None:
        return self.clock.kind

    @property
    def _values(self) -> list[str]:
        return list(self._targets or [self.columns["value"]])

    def _cleaned(self, table: Batch) -> Batch:
        """Without carried variables, and the words and codes that stand for no value."""
        self.metadata = table.metadata if self._source.has_fixed_schema else {}
        if not self._targets:
            table = self._report.skipping_bad_rows(table, self._without_carried)
        for name in self._values:
            facts = table.metadata.get(name, {})
            codes = [code for setting in CODES for code in facts.get(setting, ())]
            table = table.without_codes(name, codes)
            table = self._report.replace_non_numbers(
                table, name, self._words, self.columns.get("variable")
            )
        return table

    def _new_clock(self) -> Clock:
        given = self._options
        return Clock(
            self.columns["time"],
            self.columns.get("finish"),
            self.columns.get("zone"),
            given.get("timezone", self._known.timezone),
            self._profile,
            given.get("duration"),
            self._known.time_type,
        )

    def _with_roles(self, table: Batch) -> Batch:
        """Find the file's columns, and drop the others."""
        options, known = self._options, self._known
        mapped = {column: Target.parse(each) for column, each in options.get("map", {}).items()}
        declared = [
            name for option in DECLARING_OPTIONS for name in options.get(option, ()) if name != "*"
        ]
        choices = {
            role: [options[option]] if option in options else [known.columns.get(role), usual]
            for role, (option, usual) in ROLES.items()
        }
        wanted = [
            *mapped,
            *declared,
            *known.variables,
            *(n for ns in choices.values() for n in ns if n),
        ]
        table = table.respelled(wanted)
        require_columns(
            [*mapped, *(options[o] for o, _ in ROLES.values() if o in options)], table.columns
        )
        for role, names in choices.items():
            if name := next((each for each in names if each in table.columns), None):
                self.columns[role] = name
        if mapped or not {"variable", "value"} <= set(self.columns):
            measured = [name for name, row in known.variables.items() if row.type != "carried"]
            named = {name: Target(name) for name in [*declared, *measured] if name in table.columns}
            # Beside a mapping, a stored variable's name is not enough to take a column in.
            self._targets = {n: t for n, t in named.items() if not mapped or n in declared} | mapped
            if not self._targets:
                raise InputError(
                    "The file has no columns variable and value, and none named as a variable. "
                    "Name them with --variable and --value; or, for a wide file, use --map. "
                    f"The columns are: {', '.join(list(table.columns)[:60])}."
                )
            for role in ("variable", "value", "unit"):
                self.columns.pop(role, None)
        used = {*self.columns.values(), *self._targets, *({DAY_END, WITHDRAWN} & {*table.columns})}
        self.unused_columns = (
            [] if self._targets else [name for name in table.columns if name not in used]
        )
        return table.select(
            name for name in table.columns if name in used or self._report.skip_bad_rows
        )

    def _readings(self, table: Batch) -> pa.Table | None:
        """A row with no value, such as a trailer, is no reading. Its keys are read only so that
        it can be set aside."""
        values = {
            name: convert(table, name, "continuous", FLOAT, self._profile) for name in self._values
        }
        used = reduce(pc.or_, map(pc.is_valid, values.values()))
        if self._report.skip_bad_rows and used.false_count and used.true_count:
            self._subjects(table), self.clock.read(table)
        if not used.true_count:
            return None
        table = table.filter(used)
        shared = {"subject": self._subjects(table), **self.clock.read(table)}
        if DAY_END in table.columns:
            shared["day_end"] = convert(table, DAY_END, None, TIMESTAMPTZ, self._profile)
        shared |= {role: self._text(table, role) for role in ("variable", "device", "unit", "zone")}
        shared["version"], shared["row"] = self._versions(table), pa.array(np.arange(len(table)))
        self.zones.update(shared["zone"].drop_null().unique().to_pylist())
        if device := self._options.get("device_name"):
            shared["device"] = shared["device"].fill_null(device)
        parts = []
        for name, value in values.items():
            stated = self._targets[name]._asdict() if self._targets else {}
            own = {role: pa.repeat(text, len(table)) for role, text in stated.items() if text}
            part = pa.table(shared | own | {"value": value.filter(used)})
            parts.append(part.filter(part["value"].is_valid()) if self._targets else part)
        readings = self._finished(table, pa.concat_tables(parts).combine_chunks())
        return readings if len(readings) else None

    def _without_carried(self, table: Batch) -> Batch:
        """Their values may be anything, text included."""
        variables, options = self._text(table, "variable"), self._options
        names = variables.drop_null().unique().to_pylist()
        declared = {name for option in DECLARING_OPTIONS for name in options.get(option, ())}
        carried = {name for name, row in self._known.variables.items() if row.type == "carried"}
        if "*" in options.get("carry", ()):
            carried |= set(names) - set(self._known.variables)
        carried = (carried | set(options.get("carry", ()))) - declared
        if WITHDRAWN in table.columns:
            # Only what is stored can be taken back.
            stored = pa.array(
                self._known.variables if self._known.subject_type else (), pa.string()
            )
            table = table.filter(
                pc.or_(table.columns[WITHDRAWN].is_null(), pc.is_in(variables, stored))
            )
            variables = self._text(table, "variable")
            names = variables.drop_null().unique().to_pylist()
        self.present.update(names)
        if len(self.present) > _MAX_VARIABLES:
            raise InputError(
                f"Column {self.columns['variable']!r} has over {_MAX_VARIABLES:,} different names. "
                "Check that it is the column of variables."
            )
        return table.filter(pc.invert(pc.is_in(variables, pa.array(carried, pa.string()))))

    def _subjects(self, table: Batch) -> pa.Array:
        name = self.columns["subject"]
        if self._known.subject_type is None and self.subject_type != TEXT:
            before = self.subject_type
            ids = Profile({}, {name: "subject"})
            ids.add(table.select([name]))
            self.subject_type = ids.sql_type(name)
            if (before, self.subject_type) == (BIGINT, TEXT):
                raise RestartNeeded
        return convert(table, name, "subject", self.subject_type or TEXT, self._profile)

    def _text(self, table: Batch, role: str) -> pa.Array:
        if role not in self.columns:
            return pa.nulls(len(table), pa.string())
        return convert(table, self.columns[role], "name", TEXT, self._profile)

    def _versions(self, table: Batch) -> pa.Array:
        if "version" not in self.columns:
            return pa.nulls(len(table), pa.float64())
        sample = Profile({}, {(name := self.columns["version"]): "time"})
        sample.add(table.select([name]))
        versions = convert(table, name, "time", sample.sql_type(name), self._profile)
        if pa.types.is_date(versions.type):
            versions = versions.cast(pa.timestamp("us"))
        if pa.types.is_temporal(versions.type):
            versions = versions.cast(pa.int64())
        return versions.cast(pa.float64(), safe=False)

    def _finished(self, table: Batch, rows: pa.Table) -> pa.Table:
        """The column `row` has each reading's place in `table`."""
        if rows["variable"].null_count:
            unnamed = rows["row"].filter(rows["variable"].is_null()).to_numpy()
            raise BadRows(table, self.columns["variable"], unnamed, "is empty. Fill it in.")
        self.stored.update(rows["variable"].unique().to_pylist())
        self.present |= self.stored
        self._check_repeated_hour(table, rows.filter(rows["twice"]))
        if len(skipped := rows.filter(rows["skipped"])):
            # Exports that have 24 rows for every day put a zero in the hour that never was.
            if len(real := skipped["row"].filter(pc.not_equal(skipped["value"], 0))):
                problem = "never was: the clocks skipped this time. Check --timezone, or load the "
                problem += "times as they are, with no time zone."
                raise BadRows(table, self.columns["time"], real.to_numpy(), problem)
            rows = rows.filter(pc.invert(rows["skipped"]))
        finish = rows["finish"].cast(rows["start"].type)
        if rows["day_end"].null_count < len(rows):
            # An amount on a date is for that whole day.
            amounts = pa.array(filter(self.is_amount, self.present), pa.string())
            longest = pc.if_else(
                pc.greater(finish, rows["start"]).fill_null(False), finish, rows["day_end"]
            )
            finish = pc.if_else(pc.is_in(rows["variable"], amounts), longest, finish)
        columns = {
            name: rows[name] for name in ("subject", "variable", "device", "zone", "version")
        }
        return pa.table(
            columns | {"time": rows["start"], "finish": finish} | self._converted(table, rows)
        )

    def is_amount(self, variable: str) -> bool:
        named = [each for each in DECLARING_OPTIONS if variable in self._options.get(each, ())]
        if not named and "measure" in self.metadata.get(variable, {}):
            return bool(self.metadata[variable]["measure"] == "amount")
        if named or variable not in self._known.variables:
            return "amount" in named or (not named and "*" in self._options.get("amount", ()))
        return bool(self._known.variables[variable].measure == "amount")

    def _check_repeated_hour(self, table: Batch, rows: pa.Table) -> None:
        """When clocks go back, two real readings share a local time. Neither is a correction."""
        for row in rows.to_pylist():
            key = tuple(row[role] for role in ("subject", "variable", "device", "start", "finish"))
            if self._twice.setdefault(key, row["value"]) != row["value"]:
                problem = "comes twice, as the clocks go back, and has two values. Write the times "
                problem += "with their offsets, or load them as they are, with no time zone."
                raise BadRows(table, self.columns["time"], np.array([row["row"]]), problem)

    def _converted(self, table: Batch, rows: pa.Table) -> dict[str, Any]:
        """A variable with no declared unit takes the first that it is seen in."""
        given = rows["value"].to_numpy()
        values, changed = given.copy(), np.zeros(len(given), bool)
        with_unit = rows.select(["variable", "unit"]).drop_null()
        for pair in (
            with_unit.group_by(["variable", "unit"], use_threads=False).aggregate([]).to_pylist()
        ):
            variable, unit = pair["variable"], pair["unit"]
            wanted = self.units.get(variable, unit)
            these = pc.and_kleene(
                pc.equal(rows["variable"], variable), pc.equal(rows["unit"], unit)
            )
            at = np.flatnonzero(these.fill_null(False))
            try:
                # A format's own units are sound, even those that Pint does not know.
                if unit != wanted or not self._source.has_fixed_schema:
                    values[at], changed[at] = units.convert(given[at], unit, wanted), unit != wanted
            except InputError as error:
                column, places = self.columns.get("unit", variable), rows["row"].to_numpy()[at]
                problem = f"does not suit {variable!r}. {error}"
                raise BadRows(table, column, places, problem) from None
            self.units[variable] = wanted
            self.with_units.add(variable)
        if WITHDRAWN in table.columns:
            values[
                true_indices(table.columns[WITHDRAWN].take(unchunked(rows["row"])).is_valid())
            ] = np.nan
        return {
            "value": values,
            "original": pa.array(given, mask=~changed),
            "original_unit": pc.if_else(changed, rows["unit"], None),
        }
