"""Reading some of a dataset's subjects as a Panel, with all that publishing their fills needs."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from pgmiss.core.arranging import arrange, check_finite, encode, with_limits
from pgmiss.core.panel import Floats, Panel, Variable, VariableType
from pgmiss.db.catalog import AttachedColumn, Outcome
from pgmiss.db.plans import Plan, SqlLayout
from pgmiss.db.query import Cursor, optional, quoted
from pgmiss.db.transfer import copy_out
from pgmiss.errors import InputError

# For each variable that a sample lacks, up to this many subjects that have it are added.
_RARE_SUBJECTS = 200
_DIGEST = dict.fromkeys(("subject", "hash", "last_time", "outcome"), pa.string())
# The settings that a column and a Variable have under the same name.
_SETTINGS = ["constant", "lower", "upper", "max_gap", "always_measured", "blank", "rising"]
_SETTINGS += ["wraps_at", "formula"]


@dataclass(frozen=True)
class Snapshot:
    """Some subjects' rows at one moment."""

    layout: SqlLayout
    panel: Panel
    with_outcome: Panel  # the same, plus a subject's one outcome on each of its rows
    times: pa.Array  # each panel row's time, as PostgreSQL writes it
    digests: pa.Table  # a hash of each subject's rows, to tell later whether they have changed

    @property
    def fingerprint(self) -> str:
        """A hash of the data, which is stored with a model that was trained on it."""
        digest = hashlib.sha256(repr([each.levels for each in self.panel.variables]).encode())
        digest.update(repr(self.panel.subjects.tolist()).encode())
        for array in (self.panel.starts, self.panel.time, self.panel.values):
            digest.update(array.data)
        for name, ends in self.panel.limits.items():
            digest.update(name.encode() + ends.tobytes())
        return digest.hexdigest()[:32]

    def batches(self, rows: int) -> Iterator["Snapshot"]:
        """Whole subjects, with about that many rows each. The first has all the digests."""
        digests = self.digests
        for part in list(self.panel.batches(rows)) or [np.arange(0)]:
            panel = self.panel.take(part)
            same = self.with_outcome is self.panel
            with_outcome = panel if same else self.with_outcome.take(part)
            yield Snapshot(self.layout, panel, with_outcome, self.times.take(part), digests)
            digests = digests[:0]


def read(
    cursor: Cursor, layout: SqlLayout, subjects: Sequence[str | None] | None = None
) -> Snapshot:
    """Read those subjects, or with None all. Raises InputError for a value that cannot be used."""
    cursor.execute("set local row_security = off")
    dataset, variables = layout.dataset, layout.columns.values()
    types = {"subject": pa.string(), "time_key": pa.string(), "time": pa.float64()}
    types |= {each.alias: pa.string() if _has_levels(each) else pa.float64() for each in variables}
    types |= {f"n{each.position}": pa.bool_() for each in variables if each.skip_if}
    types |= {end: pa.float64() for each in variables for end in limit_columns(each)}
    table = _select(cursor, layout, layout.input_query, types, subjects)
    panel, times = _to_panel(table, layout)
    if dataset.period:
        _check_gaps(panel, times, dataset.period)
    with_outcome = panel
    if dataset.target and dataset.target.until is not None:
        with_outcome = _join_outcomes(cursor, layout, dataset.target, panel)
    digests = _select(cursor, layout, layout.digest_query, _DIGEST, subjects, "subject")
    return Snapshot(layout, panel, with_outcome, times, digests)


def _select(
    cursor: Cursor,
    layout: SqlLayout,
    rows: str,
    types: Mapping[str, pa.DataType],
    subjects: Sequence[str | None] | None,
    key: str = "subject_key",
) -> pa.Table:
    """The columns `types` of the query `rows`, where its column `key` is one of the subjects."""
    query = f"select {quoted(*types)} from ({rows}) input"
    if subjects is not None:
        query += f" where {key} = any ({_subject_array(cursor, layout, subjects)})"
        query += f" or {key} is null" if None in subjects else ""
    return copy_out(cursor, query, types)


def _subject_array(cursor: Cursor, layout: SqlLayout, subjects: Sequence[str | None]) -> str:
    """A literal, since COPY takes no parameters."""
    return f"{sql.quote(list(subjects), cursor)}::text[]::{layout.keys['subject'].sql_type}[]"


def read_sample(cursor: Cursor, plan: Plan, cells: int, seed: int) -> tuple[Snapshot, bool]:
    """A sample of subjects with about that many cells, and whether it is the whole plan.

    It includes a value of every variable that has one, however rare.
    """
    layout, subjects = plan.layout, plan.sample(cells, seed)
    rows = read(cursor, layout, subjects)
    lacking = [
        c for c, gaps in zip(layout.columns.values(), rows.panel.gaps, strict=True) if gaps.all()
    ]
    if subjects is None or not lacking:
        return rows, subjects is None
    observed = (f"case when {c.alias} is not null then {c.position} end" for c in lacking)
    query = f"""
        select distinct subject from (
            select subject, row_number() over (partition by place order by subject) from (
                select distinct subject_key::text as subject,
                    unnest(array_remove(array[{", ".join(observed)}], null)) as place
                from ({layout.input_query}) input) owners
        ) ranked where row_number <= {_RARE_SUBJECTS}
    """
    rare = [optional(str, subject) for (subject,) in cursor.execute(query)]
    return read(cursor, layout, [*subjects, *rare]) if rare else rows, False


def _check_gaps(panel: Panel, times: pa.Array, period: float) -> None:
    """Raise if periods are absent: the views add a row for each, except in a huge gap."""
    long = np.flatnonzero(np.isfinite(panel.steps) & (panel.steps > 10 * period))
    if len(long):
        raise InputError(
            f"Subject {panel.subjects[panel.subject_of_row[long[0]]]} skips too many "
            f"periods before time {times[long[0]]}. Look for a wrong time, or "
            "choose a longer step."
        )


def _join_outcomes(cursor: Cursor, layout: SqlLayout, outcome: Outcome, panel: Panel) -> Panel:
    """The panel with each subject's one outcome on all of its rows."""
    query = f"""
        select answer, conflict
        from unnest({_subject_array(cursor, layout, panel.subjects.tolist())})
            with ordinality asked (subject, at)
        left join {layout.table("outcomes")} using (subject) order by at
    """
    kind = pa.string() if _has_levels(outcome) else pa.float64()
    table = copy_out(cursor, query, {"answer": kind, "conflict": pa.bool_()})

    def where(row: int) -> str:
        return f"subject {panel.subjects[row]}"

    if (conflict := pc.index(table["conflict"], True).as_py()) >= 0:
        raise InputError(
            f"Column {outcome.name!r}, {where(conflict)}: the outcome has two values. With until, "
            "each subject has one. Correct it, or use a horizon."
        )
    variable, values = _column(_variable(outcome), table["answer"], where)
    return panel.with_variable(variable, values[panel.subject_of_row])


def _variable(column: AttachedColumn | Outcome) -> Variable:
    return Variable(column.name, cast(VariableType, column.type), tuple(column.levels or ()))


def _column(
    variable: Variable, column: pa.ChunkedArray, where: Callable[[int], str]
) -> tuple[Variable, Floats]:
    if column.type == pa.string():
        return encode(variable, *_distinct(column), where)
    check_finite(variable.name, values := column.to_numpy(), where)
    return variable, values


def _has_levels(column: AttachedColumn | Outcome) -> bool:
    return column.type == "categorical" or column.storage != "number"


def _to_panel(table: pa.Table, layout: SqlLayout) -> tuple[Panel, pa.Array]:
    keys, columns = layout.keys, layout.columns.values()

    def where(row: int) -> str:
        subject, time = (table[key][row].as_py() for key in ("subject", "time_key"))
        return f"subject {'NULL' if subject is None else subject} at time {time or 'NULL'}"

    for role, key in keys.items():
        empty = pc.index(pc.is_null(table[role], nan_is_null=True), True).as_py()
        if empty >= 0:
            raise InputError(
                f"Column {key.name!r}, {where(empty)}: the value is empty. Every row needs a "
                "subject and a time: fill it in, or delete the row."
            )
    time = table["time"].to_numpy()
    check_finite(keys["time"].name, time, where)
    variables, values, limits = [], np.empty((len(columns), len(table))), {}
    for line, c in zip(values, columns, strict=True):
        variable = replace(_variable(c), **{name: getattr(c, name) for name in _SETTINGS})
        if c.name == layout.dataset.hindsight:
            variable = replace(variable, constant=True, hindsight=True)
        variable, line[:] = _column(variable, table[c.alias], where)
        variables.append(variable)
        if c.has_limits:
            limits[c.name] = np.array([table[end].to_numpy() for end in limit_columns(c)])
            # The number of a censored cell is its limit, if it has one.
            line[~np.isnan(limits[c.name][0])] = np.nan
    panel, places = arrange(variables, values, time, *_distinct(table["subject"]), where)
    for name, ends in limits.items():
        panel = with_limits(panel, name, _usable(layout, name, ends, where), places, where)
    rows = np.empty(len(panel), np.int64)
    rows[places] = np.arange(len(places))
    if any(each.skip_if for each in columns):
        skipped = np.zeros(panel.values.shape, bool)
        for line, gaps, c in zip(skipped, panel.gaps, columns, strict=True):
            if c.skip_if:
                line[:] = gaps & table[f"n{c.position}"].to_numpy()[rows]
        panel = replace(panel, skipped=skipped)
    return panel, table["time_key"].combine_chunks().take(rows)


def limit_columns(column: AttachedColumn) -> tuple[str, ...]:
    """The columns for the bounds of a variable's censored cells, in its rows and in its fills."""
    return (f"lo{column.position}", f"up{column.position}") if column.has_limits else ()


def _usable(layout: SqlLayout, name: str, ends: Floats, where: Callable[[int], str]) -> Floats:
    """Without the bounds that nothing lies between, which text such as "haemolysed" gives.

    The views show such a cell as a conflict. A loaded table's rows may be read from its fills,
    which could not show that, so there it raises InputError.
    """
    if (unusable := ends[0] > ends[1]).any() and layout.dataset.loaded:
        raise InputError(
            f"Column {layout.columns[name].censored_column!r}, {where(int(unusable.argmax()))}: "
            f"the text is no limit, or {name!r} is beyond it. Correct one of them, or empty it."
        )
    return np.where(unusable, np.nan, ends)


def _distinct(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    coded = column.combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()
