"""Loading rows that have a column for each variable."""

from dataclasses import replace
from typing import Any

from psycopg.types.json import Jsonb

from pgmiss.db import load as tables
from pgmiss.db.server import Cursor, call, one
from pgmiss.errors import InputError
from pgmiss.readers import answers, columns
from pgmiss.readers import tables as files
from pgmiss.results import Loaded

_ROLE_OPTIONS = {
    "categorical": "categorical",
    "ordinal": "ordinal",
    "continuous": "continuous",
    "carry": "carried",
}


def load(
    cursor: Cursor,
    name: str,
    source: files.Source,
    options: dict[str, Any],
    known: Any,
    append: bool,
) -> Loaded:
    for option in ("map", "device_name", "duration"):
        if option in options:
            raise InputError(f"{option} is a setting of readings. Leave it out.")
    encoding, time_format = options.pop("encoding", "utf-8"), options.pop("time_format", None)
    roles = _roles(options, known, append)
    keys = [column for column, role in roles.items() if role in ("subject", "time")]
    raw, answer_columns = _read(cursor, name, source, keys, encoding, options, known)
    raw = _with_stand_ins(cursor, files.respelled(raw, roles), roles, options, known)
    if "outcome" in options and "outcome_table" not in options:
        raw = files.respelled(raw, [options["outcome"]])
    named = [each for key in _ROLE_OPTIONS for each in options.get(key) or ()]
    files.require((each for each in named if each != options.get("outcome")), raw.columns)
    if len(raw.columns) < 3:
        raise InputError("There is no column but the subject and time. Add those to fill.")
    if not len(raw) and not append:
        raise InputError("There is a header but no row. Load a file with rows.")
    if raw.untyped and "row_name" in raw.columns and "row_name" not in roles:
        roles["row_name"] = "carried"
        options = {**options, "carry": [*(options.get("carry") or ()), "row_name"]}

    if append:
        return _append(cursor, known, raw, roles, options, time_format)
    rows, types = columns.convert(raw, roles, None, time_format)
    table = known.source if known else None
    if table:
        tables.empty_table(cursor, known, types)
    stored_in = table or tables.create_table(cursor, name, types)
    stored = tables.store(cursor, stored_in, rows, types, raw.labels)
    if not table:
        # After the rows, since building an index at once is faster than growing it.
        tables.add_key(cursor, stored_in, types)
    cursor.execute(f"analyze {stored_in}")
    call(cursor, "pgmiss_private.attach", name, stored_in, True, Jsonb(options))
    cursor.execute(
        "update pgmiss_private.dataset set answer_columns = %s where name = %s",
        [answer_columns, name],
    )
    for variable, levels in columns.ordered_levels(raw).items():
        if variable not in roles:
            call(cursor, "pgmiss.set_variable", name, variable, levels=levels)
    return Loaded(len(rows), stored)


def _read(
    cursor: Cursor,
    name: str,
    source: files.Source,
    keys: list[str],
    encoding: str,
    options: dict[str, Any],
    known: Any,
) -> tuple[files.RawTable, list[str] | None]:
    """The rows, made wide if they are a survey's answers; and then the columns that held those."""
    if (known.kind if known else options.get("kind")) != "surveys":
        return files.read(source, keys, encoding), None
    given = {key: options.pop(key) for key in ("variable_column", "value_column") if key in options}
    usual = [*given.values(), *((known and known.answer_columns) or ()), *answers.USUAL_NAMES]
    raw = files.respelled(files.read(answers.as_text(source, usual), keys, encoding), usual)
    found = one(
        cursor,
        "select pgmiss_private.find_answer_columns("
        "(select d from pgmiss_private.dataset d where name = %s), %s, %s)",
        [name, Jsonb(given), list(raw.columns)],
    )[0]
    if not found:
        return raw, None
    carried = options.pop("carry", ())
    options["carry"] = [each for each in carried if each not in raw.columns]
    return answers.widened(raw, found[0], found[1], left_out=[*carried, "row_name"]), found


def _with_stand_ins(
    cursor: Cursor, raw: files.RawTable, roles: dict[str, str], options: dict[str, Any], known: Any
) -> files.RawTable:
    """In a column of numbers, a word for a refusal becomes the number that stands for it."""
    query = "select * from pgmiss_private.dataset_column where dataset_id = %s"
    stored = {row.name: row for row in cursor.execute(query, [known.id if known else None])}
    changed, numeric = dict(raw.columns), set(raw.numeric)
    for setting in ("refused_codes", "dont_know_codes"):
        number = call(cursor, "pgmiss_private.stand_in", setting)
        for name, values in raw.columns.items():
            column = stored.get(name)
            codes = [*options.get(setting, ()), *(getattr(column, setting, None) or ())]
            if not codes or roles.get(name) in ("subject", "time", "carried"):
                continue
            if column.storage == "number" if column else answers.holds_numbers(values, options):
                changed[name] = answers.with_stand_in(changed[name], codes, number)
                numeric.add(name)
    return replace(raw, columns=changed, numeric=numeric)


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
    cursor: Cursor,
    known: Any,
    raw: files.RawTable,
    roles: dict[str, str],
    options: dict[str, Any],
    time_format: str | None,
) -> Loaded:
    if new := [column for column in raw.columns if column not in known.types]:
        raise InputError(
            f"The dataset has no column {', '.join(map(repr, new))}. Correct the name, load all "
            f"rows with --replace, or add it to {known.source} and run attach."
        )
    rows, types = columns.convert(raw, roles, known.types, time_format)
    stored = tables.store(cursor, known.source, rows, types, raw.labels)
    if any(
        value
        for option, value in options.items()
        if option not in ("kind", "subject", "time_column")
    ):
        call(cursor, "pgmiss_private.attach", known.name, known.source, True, Jsonb(options))
    return Loaded(len(rows), stored, tuple(each for each in known.types if each not in types))
