"""`load`: a file or frame becomes a table, which is then attached like any other."""

from os import PathLike
from typing import Any

import pandas as pd

from pgmiss.db import load as tables
from pgmiss.db.server import Cursor, Server, call
from pgmiss.errors import InputError
from pgmiss.readers import columns
from pgmiss.readers import tables as files
from pgmiss.results import Loaded

_ROLE_OPTIONS = {
    "categorical": "categorical",
    "ordinal": "ordinal",
    "continuous": "continuous",
    "carry": "carried",
}


def load(
    server: Server,
    name: str,
    source: str | PathLike[str] | pd.DataFrame,
    options: dict[str, Any],
    append: bool,
    replace: bool,
    encoding: str,
) -> Loaded:
    """All in one transaction. `options` are the arguments of the SQL function `attach`."""
    if append and replace:
        raise InputError("Append and replace cannot go together. Choose one.")
    with server.transaction() as cursor:
        known = tables.existing(cursor, name)
        _check_mode(name, known, append, replace)
        roles = _roles(options, known, append)
        keys = [column for column, role in roles.items() if role in ("subject", "time")]
        raw = files.read(source, keys, encoding)
        files.require(
            (each for key in _ROLE_OPTIONS for each in options.get(key) or ()), raw.columns
        )
        if len(raw.columns) < 3:
            raise InputError("There is no column but the subject and time. Add those to fill.")
        if not len(raw.labels) and not (append and known):
            raise InputError("There is a header but no row. Load a file with rows.")
        if raw.untyped and "row_name" in raw.columns and "row_name" not in roles:
            roles["row_name"] = "carried"
            options = {**options, "carry": [*(options.get("carry") or ()), "row_name"]}

        if known and append:
            return _append(cursor, known, raw, roles, options)
        rows, types = columns.convert(raw, roles)
        table = known.source if known else None
        if table:
            tables.empty_table(cursor, known, types)
        stored_in = table or tables.create_table(cursor, name, types)
        stored = tables.store(cursor, stored_in, rows, types, raw.labels)
        if not table:
            # After the rows, since building an index at once is faster than growing it.
            tables.add_key(cursor, stored_in, types)
        cursor.execute(f"analyze {stored_in}")
        call(cursor, "pgmiss_private.attach", name, stored_in, True, **options)
        for variable, levels in columns.ordered_levels(raw).items():
            if variable not in roles:
                call(cursor, "pgmiss.set_variable", name, variable, levels=levels)
        return Loaded(len(rows), stored)


def _check_mode(name: str, known: Any, append: bool, replace: bool) -> None:
    if known is None:
        return
    if not known.loaded:
        raise InputError(
            f"Dataset {name!r} is attached to {known.source_name}, which pgmiss never changes. "
            "Write to that table yourself, or choose another name."
        )
    if not append and not replace:
        raise InputError(
            f"Dataset {name!r} exists. Use --append to add rows, or --replace to replace them all."
        )
    if append and known.source is None:
        raise InputError(f"The table of dataset {name!r} was dropped. Load it with --replace.")


def _roles(options: dict[str, Any], known: Any, append: bool) -> dict[str, str]:
    """Each column's role, as far as it is stated or was stored before."""
    roles: dict[str, str] = dict(known.roles) if known else {}
    for role, option in (("subject", "subject"), ("time", "time_column")):
        before = next((column for column in roles if roles[column] == role), None)
        column = options.get(option) or before
        if column is None:
            raise InputError(f"A new dataset needs its {role} column. Name it with --{role}.")
        if before not in (None, column):
            if append:
                raise InputError(f"The dataset's {role} column is {before!r}. Leave --{role} out.")
            roles.pop(str(before))
        if role == "time" and roles.get(column) == "subject":
            raise InputError(f"Column {column!r} is given as both subject and time. Name two.")
        roles[column] = role
    for option, role in _ROLE_OPTIONS.items():
        for column in options.get(option) or ():
            if roles.get(column) not in ("subject", "time"):
                roles[column] = role
    return {column: "continuous" if role == "integer" else role for column, role in roles.items()}


def _append(
    cursor: Cursor, known: Any, raw: files.RawTable, roles: dict[str, str], options: dict[str, Any]
) -> Loaded:
    if new := [column for column in raw.columns if column not in known.types]:
        raise InputError(
            f"The dataset has no column {', '.join(map(repr, new))}. Correct the name, load all "
            f"rows with --replace, or add it to {known.source} and run attach."
        )
    rows, types = columns.convert(raw, roles, known.types)
    stored = tables.store(cursor, known.source, rows, types, raw.labels)
    if any(
        value
        for option, value in options.items()
        if option not in ("kind", "subject", "time_column")
    ):
        call(cursor, "pgmiss_private.attach", known.name, known.source, True, **options)
    return Loaded(len(rows), stored, tuple(each for each in known.types if each not in types))
