"""Queries whose results have types.

A cursor's own rows are tuples of `object`, which mypy lets no one use unchecked. `fetch` turns rows
into dataclasses, and `expect` checks the type of a single value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast, get_origin

import psycopg
from psycopg import sql
from psycopg.rows import dict_row

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")
Row = TypeVar("Row", bound="DataclassInstance")
Cursor: TypeAlias = psycopg.Cursor[tuple[object, ...]]
Query: TypeAlias = str | sql.SQL | sql.Composed
Parameters: TypeAlias = Sequence[object] | Mapping[str, object] | None


def quoted(*names: str) -> str:
    """Names as a list of SQL identifiers. Every name from a user or a file must go through this."""
    return ", ".join(map(qualified_name, names))


def qualified_name(*parts: str) -> str:
    """One SQL identifier, made of a schema and a name."""
    return sql.Identifier(*parts).as_string()


def expect(kind: type[T], value: object) -> T:
    """`value`, checked to be a `kind`. The items of a list or dict are not checked."""
    if not isinstance(value, get_origin(kind) or kind):
        raise TypeError(f"A query gave {type(value).__name__} where {kind.__name__} was expected.")
    return cast(T, value)


def optional(kind: type[T], value: object) -> T | None:
    """Like `expect`, but NULL is allowed."""
    return None if value is None else expect(kind, value)


def scalar(cursor: Cursor, query: Query, parameters: Parameters = None) -> object:
    """The first value of the first row, or None if there is no row."""
    row = cursor.execute(query, parameters).fetchone()
    return row[0] if row else None


def call(cursor: Cursor, function: str, /, *arguments: object, **named: object) -> object:
    """The result of an SQL function."""
    slots = ["%s"] * len(arguments) + [f"{quoted(name)} => %s" for name in named]
    query = f"select {qualified_name(*function.split('.'))}({', '.join(slots)})"
    return scalar(cursor, query, [*arguments, *named.values()])


def records(cursor: Cursor, query: Query, parameters: Parameters = None) -> list[dict[str, object]]:
    """Each row as a dict. Of two columns with one name, the later wins."""
    return cursor.connection.cursor(row_factory=dict_row).execute(query, parameters).fetchall()


def build(kind: type[Row], record: Mapping[str, object]) -> Row:
    """The dataclass `kind`, from the entries that it has fields for. The others are ignored."""
    return kind(**{each.name: record[each.name] for each in fields(kind) if each.name in record})


def fetch(
    cursor: Cursor, kind: type[Row], query: Query, parameters: Parameters = None
) -> list[Row]:
    """Each row as the dataclass `kind`."""
    return [build(kind, record) for record in records(cursor, query, parameters)]
