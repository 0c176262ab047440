"""Loading readings, in memory that does not grow with the file."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from pgmiss.core.results import Loaded
from pgmiss.db import catalog, datasets
from pgmiss.db import readings as tables
from pgmiss.db.load import sample
from pgmiss.errors import InputError
from pgmiss.ingest.batch import Metadata
from pgmiss.ingest.load import plausibility
from pgmiss.ingest.load.plausibility import Sample
from pgmiss.ingest.load.request import Request
from pgmiss.ingest.readings import ROLES, ReadingsParser, RestartNeeded, StoredSchema

_STANDS_FOR = {"finish": "duration", "device": "device_name"}
_COLUMN_OPTIONS = {role: option for role, (option, _) in ROLES.items() if role != "unit"} | {
    "subject": "subject",
    "time": "time_column",
    "original": "original_column",
}


def load(request: Request) -> Loaded:
    cursor, name, options = request.cursor, request.name, request.options | request.settings({})
    if request.known and request.append:
        request.report.keep_censoring(request.known.file_options, options)
    settled = _stored_schema(request, options)
    reader = ReadingsParser(request.source, options, settled, request.report)
    while True:
        with suppress(RestartNeeded), cursor.connection.transaction():
            table, names, loaded = _store(request, reader)
            break
    for zone in reader.zones:
        datasets.check_timezone(cursor, zone)

    # Those that are left to '*' in carry are not even stored.
    described = {v: facts for v, facts in reader.metadata.items() if v in reader.stored}
    unused = (*_COLUMN_OPTIONS.values(), "unit_column", "units", "kind")
    settings = {k: v for k, v in request.settings(described).items() if k not in unused}
    units = {variable: row.unit for variable, row in request.stored.items()}
    is_new = not reader.present <= units.keys() or not reader.units.items() <= units.items()
    is_new |= "comparator" in names.keys() - settled.columns.keys()
    if is_new or request.has_settings(settings):
        settings |= {"kind": "readings", "version_column": "entry"}
        settings |= {_COLUMN_OPTIONS[role]: names[role] for role in _COLUMN_OPTIONS.keys() & names}
        settings |= {"found_units": reader.units, "present": sorted(reader.present)}
        datasets.attach(cursor, name, table, settings, True, request.append)
    datasets.check_spans(cursor, name)
    return loaded


def _samples(
    request: Request, table: str, names: dict[str, str], reader: ReadingsParser, variables: Metadata
) -> dict[str, Sample]:
    """By variable. An amount is left out, since its size depends on its interval."""
    rows = sample(request.cursor, table, [names[role] for role in ("subject", "variable", "value")])
    groups = {str(variable): group for variable, group in rows.to_pandas().groupby("1")}
    return {
        name: plausibility.usable(
            request, name, group["0"].to_numpy(), group["2"].to_numpy(), variables.get(name, {})
        )
        for name, group in groups.items()
        if not reader.is_amount(name)
    }


def _check_scales(
    request: Request, table: str, names: dict[str, str], reader: ReadingsParser
) -> None:
    """A variable whose file states its unit has been converted."""
    stored = _samples(request, table, names, reader, {})
    for variable, new in _samples(request, "pg_temp.pgmiss_staged", names, reader, {}).items():
        if variable in stored and variable not in reader.with_units:
            plausibility.check_scale(request, variable, new, stored[variable])


def _stored_schema(request: Request, options: dict[str, Any]) -> StoredSchema:
    cursor, known = request.cursor, request.known
    if known is None:
        return StoredSchema()
    if not request.append and "units" in options:
        datasets.clear_units(cursor, known, options["units"])
    variables = catalog.variables(cursor, known)
    columns = _stored_columns(known)
    request.check_not_renamed(columns.values())
    subject, time = (request.stored_types.get(columns[role]) for role in ("subject", "time"))
    return StoredSchema(columns, variables, subject, time, known.timezone)


def _stored_columns(known: catalog.StoredDataset) -> dict[str, str]:
    """By role, those that came from a file."""
    return {role: name for role, name in (known.reading_columns or {}).items() if name != "entry"}


def _comparator(known: catalog.StoredDataset | None, reader: ReadingsParser) -> dict[str, str]:
    """That role with its column, if the table has one or needs one."""
    columns = reader.columns | (_stored_columns(known) if known else {})
    name = columns.get("comparator", "comparator" if reader.has_censored else None)
    return {"comparator": name} if name else {}


def _store(request: Request, reader: ReadingsParser) -> tuple[str, dict[str, str], Loaded]:
    """The table, its columns by role, and what was done."""
    cursor, known, options = request.cursor, request.known, request.options
    batches: Iterator[pa.Table] = iter(reader)
    first = next(batches, None)
    batches = chain([first] if first else [], batches)
    stated = [role for role, option in _STANDS_FOR.items() if option in options]
    roles = [*reader.columns, *stated]
    datasets.check_overlooked(cursor, known, roles, reader.unused_columns, options.get("carry", []))
    table, comparator = request.table, _comparator(known, reader)
    if known and table and comparator and comparator["comparator"] not in known.types:
        known = tables.add_comparator(cursor, known, comparator["comparator"])
    if known and table and request.append:
        names = tables.column_names(_stored_columns(known) | comparator)
        for role in ("zone", "version"):
            if role in reader.columns and role not in names:
                raise InputError(
                    f"The dataset has no {ROLES[role][0]}. Load all files again with --replace."
                )
        check = partial(_check_scales, request, table, names, reader)
        read, added, corrections = tables.append(cursor, table, names, batches, check)
        return table, names, Loaded(read, added, corrections=corrections)
    if first is None:
        raise request.nothing_read("There is a header but no reading. Load a file with values.")

    names = tables.column_names(reader.columns | comparator)
    types = str(reader.subject_type), str(reader.time_type)
    if known and table and tables.fits(known, names, *types):
        # The views stay, and readers see the old rows until the commit.
        cursor.execute(f"delete from {table}")
        datasets.clear_fills(cursor, known)
        read, added, _ = tables.append(cursor, table, names, batches)
        return table, names, Loaded(read, added)
    if known and table:
        tables.reshape_table(cursor, known, names, *types)
    else:
        table = tables.create_table(cursor, request.name, names, *types)
    count = tables.copy(cursor, table, names, batches)
    tables.finish_table(cursor, table, names, count)
    return table, names, Loaded(count, count)
