"""Long or wide files as readings, a batch at a time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.readers import tables, units
from pgmiss.readers.clocks import Clock
from pgmiss.readers.columns import FLOAT, TEXT, WHOLE, Column, has_decimal_commas, typed_column
from pgmiss.readers.tables import RawTable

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
DECLARING = ("amount", "level", "total", "categorical", "ordinal")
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


class Reread(Exception):  # noqa: N818
    """A later batch showed that the earlier ones were read wrongly. The reader now knows better."""


@dataclass
class Known:
    """What a dataset has already settled. A new one has settled nothing."""

    columns: Mapping[str, str] = field(default_factory=dict)  # by role
    variables: Mapping[str, Any] = field(default_factory=dict)  # each one's catalog row
    subject_type: str | None = None
    time_type: str | None = None
    timezone: str | None = None


class Reader:
    """`options` are those of `load`. Each batch has the columns subject, time, finish, variable,
    device, value, zone, version, original and original_unit."""

    def __init__(self, source: tables.Source, options: Mapping[str, Any], known: Known) -> None:
        self._source, self._options, self._known = source, options, known
        self.columns: dict[str, str] = {}  # the file's, by role
        for role, option in (("subject", "subject"), ("time", "time_column")):
            if not (name := options.get(option) or known.columns.get(role)):
                raise InputError(f"A new dataset needs its {role} column. Name it with --{role}.")
            self.columns[role] = name
        self.subject_type, self._decimal_comma = known.subject_type, False
        self.units = dict(options.get("units", {}))
        for variable, unit in self.units.items():
            units.parse(unit)
            if (stored := getattr(known.variables.get(variable), "unit", None)) not in (None, unit):
                raise InputError(
                    f"{variable!r} is stored in {stored}. Give this file's unit in a unit column, "
                    f"or with --map COLUMN={variable}:{unit}."
                )
        self.units |= {name: row.unit for name, row in known.variables.items() if row.unit}
        self.present: set[str] = set()
        self.zones: set[str] = set()
        self.unread: list[str] = []  # a long file's columns with no role
        self._targets: dict[str, Target] = {}
        self._twice: dict[tuple[Any, ...], float] = {}

    def __iter__(self) -> Iterator[pa.Table]:
        options, started = self._options, False
        keys = [self.columns["subject"], self.columns["time"]]
        for table in tables.batches(self._source, keys, options.get("encoding", "utf-8")):
            table = self._with_roles(table)
            if not started:
                self.clock = self._new_clock()
            if not self._decimal_comma and has_decimal_commas(table, keys[0]):
                self._decimal_comma = True
                if started:
                    raise Reread
            if (readings := self._readings(table)) is not None:
                started = True
                yield readings

    def _new_clock(self) -> Clock:
        given = self._options
        return Clock(
            self.columns["time"],
            self.columns.get("finish"),
            self.columns.get("zone"),
            given.get("timezone", self._known.timezone),
            given.get("time_format"),
            given.get("duration"),
            self._known.time_type,
        )

    def _with_roles(self, table: RawTable) -> RawTable:
        """Find the file's columns, and drop the others."""
        options, known = self._options, self._known
        mapped = {column: Target.parse(each) for column, each in options.get("map", {}).items()}
        declared = [name for option in DECLARING for name in options.get(option, ()) if name != "*"]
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
        table = tables.respelled(table, wanted)
        tables.require(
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
        used = {*self.columns.values(), *self._targets}
        self.unread = [] if self._targets else [name for name in table.columns if name not in used]
        return replace(table, columns={name: table.columns[name] for name in used})

    def _readings(self, table: RawTable) -> pa.Table | None:
        """A row with no value, such as a trailer, is no reading: its keys are not even read."""
        if not self._targets:
            table = self._without_carried(table)
        values = {
            name: typed_column(table, name, "continuous", FLOAT, self._decimal_comma)
            for name in self._targets or [self.columns["value"]]
        }
        used = reduce(pc.or_, map(pc.is_valid, values.values()))
        if not used.true_count:
            return None
        table = table.filter(used)
        shared = {"subject": self._subjects(table), **self.clock.read(table, self._decimal_comma)}
        shared |= {role: self._text(table, role) for role in ("variable", "device", "unit", "zone")}
        shared["version"], shared["row"] = self._versions(table), table.numbers
        self.zones.update(shared["zone"].drop_null().unique().to_pylist())
        if device := self._options.get("device_name"):
            shared["device"] = shared["device"].fill_null(device)
        parts = []
        for name, value in values.items():
            stated = self._targets[name]._asdict() if self._targets else {}
            own = {role: pa.repeat(text, len(table)) for role, text in stated.items() if text}
            part = pa.table(shared | own | {"value": value.filter(used)})
            parts.append(part.filter(part["value"].is_valid()) if self._targets else part)
        return self._finished(pa.concat_tables(parts).combine_chunks())

    def _without_carried(self, table: RawTable) -> RawTable:
        """Their values may be anything, text included."""
        variables, options = self._text(table, "variable"), self._options
        names = variables.drop_null().unique().to_pylist()
        declared = {name for option in DECLARING for name in options.get(option, ())}
        carried = {name for name, row in self._known.variables.items() if row.type == "carried"}
        if "*" in options.get("carry", ()):
            carried |= set(names) - set(self._known.variables)
        carried = (carried | set(options.get("carry", ()))) - declared
        self.present.update(names)
        if len(self.present) > _MAX_VARIABLES:
            raise InputError(
                f"Column {self.columns['variable']!r} has over {_MAX_VARIABLES:,} different names. "
                "Check that it is the column of variables."
            )
        return table.filter(pc.invert(pc.is_in(variables, pa.array(carried, pa.string()))))

    def _subjects(self, table: RawTable) -> pa.Array:
        name = self.columns["subject"]
        if self._known.subject_type is None and self.subject_type != TEXT:
            before = self.subject_type
            self.subject_type = Column(name, "subject", table, False, False).infer()
            if (before, self.subject_type) == (WHOLE, TEXT):
                raise Reread
        return typed_column(table, name, "subject", self.subject_type or TEXT, False)

    def _text(self, table: RawTable, role: str) -> pa.Array:
        if role not in self.columns:
            return pa.nulls(len(table), pa.string())
        return Column(self.columns[role], "carried", table, False, False).typed(TEXT)

    def _versions(self, table: RawTable) -> pa.Array:
        if "version" not in self.columns:
            return pa.nulls(len(table), pa.float64())
        column = Column(self.columns["version"], "time", table, self._decimal_comma, False)
        versions = column.typed(column.infer())
        if pa.types.is_date(versions.type):
            versions = versions.cast(pa.timestamp("us"))
        if pa.types.is_temporal(versions.type):
            versions = versions.cast(pa.int64())
        return versions.cast(pa.float64(), safe=False)

    def _finished(self, rows: pa.Table) -> pa.Table:
        if rows["variable"].null_count:
            row = rows["row"][pc.index(rows["variable"].is_null(), True).as_py()]
            raise InputError(
                f"Column {self.columns['variable']!r}, row {row}: the value is empty. Fill it in."
            )
        self.present.update(rows["variable"].unique().to_pylist())
        self._check_repeated_hour(rows.filter(rows["twice"]))
        if len(skipped := rows.filter(rows["skipped"])):
            # Exports that have 24 rows for every day put a zero in the hour that never was.
            if real := skipped.filter(pc.not_equal(skipped["value"], 0))["row"].to_pylist():
                raise InputError(
                    f"Column {self.columns['time']!r}, row {real[0]}: the clocks skipped this "
                    "time. Check --timezone, or load the times as they are, with no time zone."
                )
            rows = rows.filter(pc.invert(rows["skipped"]))
        finish = rows["finish"].cast(rows["start"].type)
        if rows["day_end"].null_count < len(rows):
            # An amount on a date is for that whole day.
            amounts = pa.array(filter(self._is_amount, self.present), pa.string())
            longest = pc.if_else(
                pc.greater(finish, rows["start"]).fill_null(False), finish, rows["day_end"]
            )
            finish = pc.if_else(pc.is_in(rows["variable"], amounts), longest, finish)
        columns = {
            name: rows[name] for name in ("subject", "variable", "device", "zone", "version")
        }
        return pa.table(columns | {"time": rows["start"], "finish": finish} | self._converted(rows))

    def _is_amount(self, variable: str) -> bool:
        named = [each for each in DECLARING if variable in self._options.get(each, ())]
        if named or variable not in self._known.variables:
            return "amount" in named or (not named and "*" in self._options.get("amount", ()))
        return bool(self._known.variables[variable].measure == "amount")

    def _check_repeated_hour(self, rows: pa.Table) -> None:
        """When clocks go back, two real readings share a local time. Neither is a correction."""
        for row in rows.to_pylist():
            key = tuple(row[role] for role in ("subject", "variable", "device", "start", "finish"))
            if self._twice.setdefault(key, row["value"]) != row["value"]:
                raise InputError(
                    f"Column {self.columns['time']!r}, row {row['row']}: this time comes twice, as "
                    "the clocks go back, and has two values. Write the times with their offsets, "
                    "or load them as they are, with no time zone."
                )

    def _converted(self, rows: pa.Table) -> dict[str, Any]:
        """A variable with no declared unit takes the first that it is seen in."""
        given = rows["value"].to_numpy()
        values, changed = given.copy(), np.zeros(len(given), bool)
        with_unit = rows.select(["variable", "unit"]).drop_null()
        for pair in (
            with_unit.group_by(["variable", "unit"], use_threads=False).aggregate([]).to_pylist()
        ):
            variable, unit = pair["variable"], pair["unit"]
            wanted = self.units.setdefault(variable, unit)
            these = pc.and_kleene(
                pc.equal(rows["variable"], variable), pc.equal(rows["unit"], unit)
            )
            at = np.flatnonzero(these.fill_null(False))
            try:
                values[at], changed[at] = units.convert(given[at], unit, wanted), unit != wanted
            except InputError as error:
                raise InputError(
                    f"Variable {variable!r}, row {rows['row'][at[0]]}: {error}"
                ) from None
        return {
            "value": values,
            "original": pa.array(given, mask=~changed),
            "original_unit": pc.if_else(changed, rows["unit"], None),
        }
