"""Loading readings, in memory that does not grow with the file."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
from psycopg.types.json import Jsonb

from pgmiss.db import readings as tables
from pgmiss.db.server import Cursor, call
from pgmiss.errors import InputError
from pgmiss.readers.readings import DECLARING, ROLES, Known, Reader, Reread
from pgmiss.readers.tables import Source
from pgmiss.results import Loaded

_ABOUT_THE_FILE = ("encoding", "time_format", "map", "device_name", "duration", "units", "kind")
_STANDS_FOR = {"finish": "duration", "device": "device_name"}
_COLUMN_OPTIONS = {role: option for role, (option, _) in ROLES.items() if role != "unit"} | {
    "subject": "subject",
    "time": "time_column",
    "original": "original_column",
}


def load(
    cursor: Cursor, name: str, source: Source, options: dict[str, Any], known: Any, append: bool
) -> Loaded:
    if "timezone" in options:
        call(cursor, "pgmiss_private.check_timezone", options["timezone"])
    settled = _settled(cursor, known, options, append)
    reader = Reader(source, options, settled)
    while True:
        try:
            with cursor.connection.transaction():
                table, names, loaded = _store(cursor, name, reader, known, append, options)
            break
        except Reread:
            continue
    for zone in reader.zones:
        call(cursor, "pgmiss_private.check_timezone", zone)

    about_columns = (*_COLUMN_OPTIONS.values(), "unit_column")
    settings = {k: v for k, v in options.items() if k not in (*_ABOUT_THE_FILE, *about_columns)}
    if not append or _changes_settings(settings, reader, known, settled):
        columns = {option: names[role] for role, option in _COLUMN_OPTIONS.items() if role in names}
        settings |= {"kind": "readings", "version_column": "entry", **columns}
        settings |= {"units": reader.units, "present": sorted(reader.present)}
        call(cursor, "pgmiss_private.attach", name, table, True, Jsonb(settings))
    call(cursor, "pgmiss_private.check_spans", name)
    return loaded


def _settled(cursor: Cursor, known: Any, options: dict[str, Any], append: bool) -> Known:
    if known is None:
        return Known()
    if not append and "units" in options:
        reset = "update pgmiss_private.dataset_column set unit = null "
        reset += "where dataset_id = %s and name = any (%s)"
        cursor.execute(reset, [known.id, list(options["units"])])
    query = "select * from pgmiss_private.dataset_column where dataset_id = %s and position > 2"
    variables = {row.name: row for row in cursor.execute(query, [known.id])}
    columns = {role: name for role, name in known.reading_columns.items() if name != "entry"}
    if append and (lost := set(columns.values()) - set(known.types)):
        raise InputError(
            f"Column {lost.pop()!r} of {known.source} was renamed. Run attach again, naming it."
        )
    types = [known.types[columns[role]] if append else None for role in ("subject", "time")]
    return Known(columns, variables, types[0], types[1], known.timezone)


def _store(
    cursor: Cursor, name: str, reader: Reader, known: Any, append: bool, options: dict[str, Any]
) -> tuple[str, dict[str, str], Loaded]:
    """The table, its columns by role, and what was done."""
    batches: Iterator[pa.Table] = iter(reader)
    first = next(batches, None)
    batches = chain([first] if first else [], batches)
    stated = [role for role, option in _STANDS_FOR.items() if option in options]
    cursor.execute(
        "select pgmiss_private.check_overlooked(%s, %s, %s, %s)",
        [known and known.id, [*reader.columns, *stated], reader.unread, options.get("carry", [])],
    )
    table = known and known.source
    if append:
        names = tables.column_names(
            {r: n for r, n in known.reading_columns.items() if n != "entry"}
        )
        for role in ("zone", "version"):
            if role in reader.columns and role not in names:
                raise InputError(
                    f"The dataset has no {ROLES[role][0]}. Load all files again with --replace."
                )
        read, added, corrections = tables.append(cursor, table, names, batches)
        return table, names, Loaded(read, added, corrections=corrections)
    if first is None:
        raise InputError("There is a header but no reading. Load a file with values.")

    names, types = (
        tables.column_names(reader.columns),
        (str(reader.subject_type), str(reader.clock.kind)),
    )
    if table and tables.fits(known, names, *types):
        # The views stay, and readers see the old rows until the commit.
        cursor.execute(f"delete from {table}")
        if call(cursor, "pgmiss_private.source_of", known.id):
            call(cursor, "pgmiss_private.clear_fills", known.id)
        read, added, _ = tables.append(cursor, table, names, batches)
        return table, names, Loaded(read, added)
    if table:
        tables.reshape_table(cursor, known, names, *types)
    else:
        table = tables.create_table(cursor, name, names, *types)
    count = tables.copy(cursor, table, names, batches)
    tables.finish_table(cursor, table, names, count)
    return table, names, Loaded(count, count)


def _changes_settings(settings: dict[str, Any], reader: Reader, known: Any, settled: Known) -> bool:
    """Rebuilding the views would lock out readers, and merge every subject again."""
    stored = settled.variables
    repeated = {"step": known.step, "timezone": known.timezone}
    return (
        not reader.present <= set(stored)
        or any(name in stored and stored[name].unit != unit for name, unit in reader.units.items())
        or any(
            any(
                name != "*"
                and (name not in stored or option not in (stored[name].measure, stored[name].type))
                for name in value
            )
            if option in DECLARING
            else value != repeated.get(option)
            for option, value in settings.items()
        )
    )
