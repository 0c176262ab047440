"""Loading a file with one outcome for each subject."""

from typing import Any

import pyarrow as pa
from psycopg import sql

from pgmiss.db import catalog, datasets
from pgmiss.db import load as tables
from pgmiss.db.query import Cursor, optional
from pgmiss.db.transfer import copy_in
from pgmiss.errors import InputError
from pgmiss.ingest.arrays import is_text
from pgmiss.ingest.batch import declared_codes
from pgmiss.ingest.load import spellings
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.numbers import is_word
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.parsing.sql_types import TEXT
from pgmiss.ingest.sources import Input


def load(cursor: Cursor, name: str, options: dict[str, Any], replace: bool = False) -> list[str]:
    """Store the outcome_file of `options`, and put its outcome_table there in its place.

    Only the subject and the outcome are read. They replace those subjects' earlier outcomes.
    Gives the file's ids, for `match`.
    """
    source, known = options.pop("outcome_file"), catalog.lock_stored(cursor, name)
    subject: str | None = options.get("subject")
    outcome: str | None = options.get("outcome")
    if known:
        subject = subject or next(c for c, role in known.roles.items() if role == "subject")
        outcome = outcome or optional(str, (known.outcome or {}).get("column"))
    if not subject or not outcome or subject == outcome or "outcome_table" in options:
        raise InputError(
            "A file of outcomes needs --subject and --outcome to name two of its columns, and no "
            "--outcome-table."
        )
    table = sql.Identifier("pgmiss_data", f"_outcomes_{name}")
    stored = tables.column_types(cursor, table.as_string())
    about = {key: options[key] for key in {"encoding", "decimal"} & options.keys()}
    profile, parts = Profile(about, {subject: "subject"}), []
    # These become nulls, since a column of numbers cannot store them.
    words = list(filter(is_word, declared_codes((known.shared if known else {}) | options)))
    for part in Input(source, about).batches([subject, outcome]):
        if part.malformed:
            raise InputError(f"Row {part.malformed[0].number} {part.malformed[0].problem}")
        part = part.without_codes(outcome, words if is_text(part.columns[outcome].type) else ())
        parts.append(part.select([subject, outcome]))
        profile.add(parts[-1])
    profile.complete = True
    # Text, so that the dataset's own type decides whether 007 is 7.
    types = {subject: TEXT, outcome: stored.get(outcome) or profile.sql_type(outcome)}
    rows = pa.concat_tables(
        pa.table(
            {
                n: convert(part, n, profile.roles.get(n), types[n], profile, n in stored)
                for n in types
            }
        )
        for part in parts
    )
    _check_one_each(rows, pa.concat_arrays([part.row_numbers for part in parts]))
    ids: list[str] = rows[subject].to_pylist()

    if not stored:
        tables.create_table(cursor, f"_outcomes_{name}", types)
    else:
        new = {column: kind for column, kind in types.items() if column not in stored}
        tables.add_columns(cursor, table.as_string(), new)
    cursor.execute(
        # Literals, since the driver would take a % in a name for a parameter.
        sql.SQL("update {0} set {2} = null where {3} or {1} = any ({4}::text[])").format(
            table,
            sql.Identifier(subject),
            sql.Identifier(outcome),
            replace,
            ids,
        )
    )
    # A row may still hold an earlier outcome of another name.
    emptied = sql.SQL("delete from {} t where jsonb_strip_nulls(to_jsonb(t)) - %s = '{{}}'")
    cursor.execute(emptied.format(table), [subject])
    copy_in(cursor, table.as_string(), rows)
    options["outcome_table"] = table.as_string()
    return ids


def match(cursor: Cursor, name: str, file_ids: list[str] | None) -> str | None:
    """Once rows or outcomes have come: how many of each lack the other, if any do.

    Raises InputError if an id is misspelled, or if none of a new file's is a subject's.
    """
    if clash := spellings.clash(cursor, name, file_ids or ()):
        raise InputError(clash)
    return datasets.match_outcomes(cursor, name, file_ids is not None, file_ids)


def _check_one_each(rows: pa.Table, numbers: pa.Array) -> None:
    distinct = rows.to_pandas().dropna().drop_duplicates()
    if distinct.empty:
        raise InputError(f"The file has no value of {rows.column_names[1]!r}. Check the column.")
    repeats = distinct.index[distinct.iloc[:, 0].duplicated(keep=False)]
    if len(repeats):
        listed = ", ".join(f"row {numbers[at]}" for at in repeats[:10])
        raise InputError(
            f"A subject has two different outcomes: {listed}. "
            "Nothing was loaded. Keep one for each."
        )
