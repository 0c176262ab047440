"""Installing and upgrading the schema: tables by Alembic, then the functions and views of sql/."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from pgmiss.db import signatures
from pgmiss.errors import DatabaseError, InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has sql/ and migrations/ inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_schema" if (_PACKAGE / "_schema").is_dir() else _PACKAGE.parent

_PRELUDE = """
select pg_advisory_xact_lock(hashtext('pgmiss.install'), 0);
set local search_path = pg_catalog, pg_temp;
set local standard_conforming_strings = on;
"""
_SCHEMA = """
create schema pgmiss;
comment on schema pgmiss is 'Imputed views, their catalog, and the functions that manage them.';
"""


@cache
def _revisions() -> list[str]:
    """From the file names, since importing Alembic would slow every command."""
    return sorted(path.name.split("_")[0] for path in (_ROOT / "migrations/versions").glob("*.py"))


def _read(file: str) -> str:
    return (_ROOT / "sql" / file).read_text("utf-8")


@cache
def _functions() -> str:
    files = map(_read, _read("order.txt").split())
    return "\n".join([signatures.settings_table(), signatures.public_functions(), *files])


def _digest() -> str:
    return hashlib.sha256(_functions().encode()).hexdigest()


def _upgrade(installed: str | None) -> str:
    """The SQL that brings a database from revision `installed`, or from nothing, to this release.

    It drops the functions that are there and defines them anew, with their grants. So only a
    change to a table, or the removal of a public function, needs a migration.
    """
    public = re.findall(r"create or replace (?:function|aggregate) pgmiss\.(\w+)", _functions())
    return (
        _read("install/before.sql").replace("{public_functions}", "|".join(sorted(set(public))))
        + _migrations(installed)
        + _functions()
        + f"insert into pgmiss_private.installation values (true, '{_digest()}') "
        "on conflict (only_row) do update set sql_digest = excluded.sql_digest;\n"
    )


def _installed(connection: psycopg.Connection[Any]) -> tuple[str, str] | None:
    """The revision and digest. Raises if a newer pgmiss installed them."""
    with connection.cursor(row_factory=tuple_row) as cursor:
        if not cursor.execute(
            "select from pg_tables "
            "where (schemaname, tablename) = ('pgmiss_private', 'installation')"
        ).rowcount:
            return None
        revision, digest = cursor.execute(
            "select version_num, sql_digest "
            "from pgmiss.alembic_version, pgmiss_private.installation"
        ).fetchall()[0]
    if revision not in _revisions():
        raise DatabaseError(
            f"This database has pgmiss schema {revision}, which is newer than this pgmiss knows "
            f"({_revisions()[-1]}). Upgrade pgmiss."
        )
    return revision, digest


def require(connection: psycopg.Connection[Any], upgrade: bool) -> None:
    """Make sure that the schema is this release's: by installing it, or else by raising."""
    found = _installed(connection)
    if found == (_revisions()[-1], _digest()):
        return
    if not upgrade:
        state = "is from another release" if found else "is not installed"
        raise DatabaseError(f"The pgmiss schema in this database {state}. Run: pgmiss init")
    install(connection)


def install(connection: psycopg.Connection[Any]) -> bool:
    """Install or upgrade, within the caller's READ COMMITTED transaction. False if up to date.

    Of two at once, the second waits and then finds nothing to do.
    """
    if connection.info.server_version < 150_000:
        raise DatabaseError("pgmiss needs PostgreSQL 15 or later. Upgrade the server.")
    connection.execute(_PRELUDE)
    found = _installed(connection)
    if found == (_revisions()[-1], _digest()):
        return False
    connection.execute(_upgrade(found[0] if found else None))
    return True


def script(installed: str | None = None) -> str:
    """Everything that `install` runs on a database at revision `installed`, or without pgmiss."""
    if installed not in (None, *_revisions()):
        raise InputError(
            f"There is no revision {installed!r}. Give the one in pgmiss.alembic_version."
        )
    return f"begin;{_PRELUDE}{_upgrade(installed)}commit;\n"


def _migrations(installed: str | None) -> str:
    """Alembic writes the SQL and we run it, so that it joins our transaction and our lock."""
    from io import StringIO

    from alembic import command
    from alembic.config import Config

    output = StringIO()
    config = Config(output_buffer=output)
    config.set_main_option("script_location", str(_ROOT / "migrations").replace("%", "%%"))
    command.upgrade(config, f"{installed or 'base'}:head", sql=True)
    return ("" if installed else _SCHEMA) + output.getvalue()
