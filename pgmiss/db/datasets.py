"""Changing and checking a dataset, through the SQL functions that hold the catalog's rules."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from psycopg import sql
from psycopg.types.json import Jsonb

from pgmiss.core.results import ColumnFacts
from pgmiss.db.catalog import DatasetRow
from pgmiss.db.query import Cursor, call, expect, optional, quoted, scalar


def attach(
    cursor: Cursor,
    name: str,
    table: str,
    settings: Mapping[str, object],
    loaded: bool = False,
    appended: bool = False,
) -> None:
    """Make or change a dataset, and build its views. `loaded` says that pgmiss made the table.

    After `appended` rows, codes add to the stored ones, and views are rebuilt only if they change.
    """
    given = {**settings, "appended": True} if appended else settings
    call(cursor, "pgmiss_private.attach", name, table, loaded, Jsonb(given), appended)


def reattach(cursor: Cursor, name: str, settings: Mapping[str, object]) -> None:
    """Apply settings to an attached dataset, which keeps its source."""
    query = """
        select pgmiss_private.check_attached(d), pgmiss_private.attach(d.name,
            pgmiss_private.source_of(d.id), d.loaded, %s, true) from pgmiss_private.lock(%s) d
    """
    cursor.execute(query, [Jsonb(settings), name])


def change_settings(
    cursor: Cursor, name: str, variable: str | None, given: Mapping[str, object], reset: list[str]
) -> None:
    """Change one variable's settings or, with no variable, the dataset's."""
    call(cursor, "pgmiss_private.change_settings", name, variable, Jsonb(given), reset)


def update(cursor: Cursor, name: str, **columns: object) -> None:
    """Store facts about a load that no SQL function sets. A dict is stored as jsonb."""
    assignments = ", ".join(f"{quoted(column)} = %s" for column in columns)
    values = [Jsonb(each) if isinstance(each, dict) else each for each in columns.values()]
    query = f"update pgmiss_private.dataset set {assignments} where name = %s"
    cursor.execute(query, [*values, name])


def qualified(cursor: Cursor, options: dict[str, Any]) -> dict[str, Any]:
    """Add its schema to the name of outcome_table: our functions ignore the search path."""
    if "outcome_table" not in options:
        return options
    query = "select identity from pg_identify_object('pg_class'::regclass, %s::regclass, 0)"
    return options | {"outcome_table": scalar(cursor, query, [options["outcome_table"]])}


def clear_fills(cursor: Cursor, dataset: DatasetRow) -> None:
    """Delete the published results. A detached dataset has none."""
    if call(cursor, "pgmiss_private.source_of", dataset.id):
        call(cursor, "pgmiss_private.clear_fills", dataset.id)


def clear_units(cursor: Cursor, dataset: DatasetRow, variables: Iterable[str]) -> None:
    query = "update pgmiss_private.dataset_column set unit = null "
    cursor.execute(query + "where dataset_id = %s and name = any (%s)", [dataset.id, [*variables]])


def remember_subjects(cursor: Cursor, name: str) -> None:
    """Before the rows are replaced, keep what `retire_replaced` compares the new ones with."""
    call(cursor, "pgmiss_private.remember_subjects", name)


def retire_replaced(cursor: Cursor, name: str) -> int:
    """Retire the forecasts of subject ids that may now be other people's, and count those ids."""
    return optional(int, call(cursor, "pgmiss_private.retire_replaced", name)) or 0


def match_outcomes(
    cursor: Cursor, name: str, required: bool, file_ids: list[str] | None = None
) -> str | None:
    """A remark on outcomes with no subject and subjects with no outcome. None if all match.

    If a match is `required`, raises InputError when no outcome has a subject. With `file_ids`,
    only the outcomes of those ids count.
    """
    query = "select pgmiss_private.match_outcomes(%s, %s, %b::text[])"
    return optional(str, scalar(cursor, query, [name, required, file_ids]))


def check_timezone(cursor: Cursor, zone: str) -> None:
    call(cursor, "pgmiss_private.check_timezone", zone)


def check_spans(cursor: Cursor, name: str, appended: bool = False) -> None:
    """Raise InputError if the step would add millions of empty periods, as a wrong year does."""
    call(cursor, "pgmiss_private.check_spans", name, appended)


def check_overlooked(
    cursor: Cursor,
    dataset: DatasetRow | None,
    roles: list[str],
    unread: list[str],
    carry: list[str],
) -> None:
    """Raise InputError if an `unread` column of readings looks like an end, a device or a unit."""
    call(cursor, "pgmiss_private.check_overlooked", dataset and dataset.id, roles, unread, carry)


def find_answer_columns(
    cursor: Cursor, name: str, options: Mapping[str, object], present: list[str]
) -> list[str] | None:
    """The columns of questions and of answers, if a survey has one row for each answer."""
    query = """
        select pgmiss_private.find_answer_columns(
            (select d from pgmiss_private.dataset d where name = %s), %s, %s)
    """
    return optional(list[str], scalar(cursor, query, [name, Jsonb(options), present]))


def numeric_code(cursor: Cursor, setting: str) -> int | None:
    """The number that a numeric column holds in place of a word among the codes of `setting`."""
    return optional(int, call(cursor, "pgmiss_private.code_sentinel", setting))


def describe_columns(cursor: Cursor, name: str) -> tuple[ColumnFacts, ...]:
    """For a dry run: the keys, and then the other columns in order."""
    query = sql.SQL("""
        select c.name, case when c.is_variable then 'variable' else c.type end,
            case when c.is_variable then concat_ws(', ', c.type, known.measure, known.unit) end,
            c.sql_type, q.missing_share
        from pgmiss_private.dataset d cross join pgmiss_private.columns(d.id) c
        join pgmiss_private.dataset_column known
            on (known.dataset_id, known.position) = (d.id, c.place)
        left join {} q on q.variable = c.name
        where d.name = {} order by c.type = 'subject' desc, c.type = 'time' desc, c.place
    """).format(sql.Identifier("pgmiss", f"{name}_by_question"), name)
    return tuple(map(ColumnFacts._make, cursor.execute(query)))


class Ruling(NamedTuple):
    """A variable's suspect codes, and the lists that would say that they are codes, or real."""

    variable: str
    suspect: list[str]
    as_codes: list[str]
    as_real: list[str]


def review_appended(cursor: Cursor, name: str) -> None:
    """Look for new codes and spellings in the rows that were just appended."""
    call(cursor, "pgmiss_private.review", name, screened=True)


def suspect_cells(cursor: Cursor, name: str) -> int:
    return expect(int, call(cursor, "pgmiss_private.suspect_cells", name))


def open_rulings(cursor: Cursor, name: str) -> list[Ruling]:
    query = """
        select variable, suspect, as_codes, as_real from pgmiss_private.ruling
        where dataset_id = (pgmiss_private.find(%s)).id order by position
    """
    return list(map(Ruling._make, cursor.execute(query, [name])))
