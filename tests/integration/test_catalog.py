"""The typed rows match the real catalog, and connections are reused safely."""

from dataclasses import fields, is_dataclass
from datetime import timedelta
from types import UnionType
from typing import Literal, get_args, get_origin

import pytest

import pgmiss
from pgmiss.db import catalog, queue
from pgmiss.db.query import expect, scalar
from pgmiss.db.registry import ModelRow
from pgmiss.db.server import Server
from tests.support.data import KEYS

PYTHON_TYPES = {
    "integer": "int",
    "bigint": "int",
    "double precision": "float",
    "boolean": "bool",
    "text": "str",
    "ARRAY": "list",
    "jsonb": "dict",
    "uuid": "UUID",
    "timestamp with time zone": "datetime",
}
BACKEND = "select pg_backend_pid()"


def classes_of(annotation):
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {type(each) for each in parts}
    if origin is UnionType or type(None) in parts:
        return {kind for part in parts for kind in classes_of(part)}
    return {origin or annotation}


def check_values(row):
    for field in fields(row):
        value, allowed = getattr(row, field.name), classes_of(field.type)
        allowed |= {int} if float in allowed else set()
        assert isinstance(value, tuple(allowed)), f"{type(row).__name__}.{field.name}"
        if is_dataclass(value):
            check_values(value)


@pytest.mark.parametrize(
    ("row_type", "table"),
    [
        (catalog.DatasetRow, "dataset"),
        (ModelRow, "model"),
        (catalog.ColumnRow, "dataset_column"),
        (queue.Job, "job"),
    ],
)
def test_each_field_has_its_stored_columns_type(sql, row_type, table):
    query = """select column_name, data_type, is_nullable = 'YES' from information_schema.columns
        where table_schema = 'pgmiss_private' and table_name = %s"""
    stored = {
        name: {PYTHON_TYPES.get(kind)} | ({"NoneType"} if nullable else set())
        for name, kind, nullable in sql(query, table)
    }
    if table == "job":
        # It is read with its dataset's name, and only while it holds a lease.
        stored |= {"dataset": {"str"}, "lease": {"UUID"}}
    if table == "model":
        # Only the first release stored a model with no verdict.
        stored["verdict"] = {"str"}
    declared = {f.name: {kind.__name__ for kind in classes_of(f.type)} for f in fields(row_type)}
    assert declared == {name: stored.get(name) for name in declared}


def test_rows_hold_what_they_declare_and_ignore_a_new_setting(db, sql, visits):
    db.load("d", visits, **KEYS, step=400, outcome="glucose", threshold=7, horizon=400)
    for table in ("dataset", "dataset_column", "job"):
        sql(f"alter table pgmiss_private.{table} add new_setting text default 'x'")
    with db.server.transaction() as cursor:
        dataset = catalog.attached(cursor, "d")
        rows = [
            dataset,
            catalog.lock_stored(cursor, "d"),
            queue.claim_new(cursor, "d", "refresh", {}, "test", timedelta(seconds=1)),
            *catalog.attached_columns(cursor, dataset),
            *catalog.variables(cursor, dataset).values(),
        ]
    for row in rows:
        check_values(row)
    assert (dataset.period, dataset.target.threshold, dataset.target.horizon) == (400, "7", 400)


def test_a_value_of_another_type_is_refused():
    assert expect(list[int], [1]) == [1]
    with pytest.raises(TypeError, match="NoneType where int"):
        expect(int, None)


def test_a_session_reuses_its_connection_until_the_server_ends_it(direct_url, sql):
    with Server(direct_url).session() as server:
        first = server.run(scalar, BACKEND)
        assert server.run(scalar, BACKEND) == first
        assert sql.one("select pg_terminate_backend(%s, 10000)", first)
        assert server.run(scalar, BACKEND) != first


@pytest.mark.parametrize(
    "statement",
    [
        "set local row_security = off; table guarded",
        "insert into guarded values (1)",
        "copy guarded from stdin",
    ],
)
def test_each_refusal_by_row_security_gives_the_remedy(db, sql, statement):
    sql("""create table guarded (n integer);
        alter table guarded enable row level security, force row level security""")
    with pytest.raises(pgmiss.DatabaseError, match="BYPASSRLS"):
        db.server.run(scalar, statement)


def test_a_missing_right_is_not_taken_for_row_security(db):
    with pytest.raises(pgmiss.DatabaseError, match="have the owner grant it"):
        db.server.run(scalar, "table pg_authid")
