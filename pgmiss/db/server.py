"""Finding the database, and running transactions on it."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import namedtuple_row, tuple_row

from pgmiss.db import install
from pgmiss.db.embedded import EmbeddedServer
from pgmiss.db.query import Cursor, T
from pgmiss.errors import DatabaseError, InputError, PgmissError

if TYPE_CHECKING:
    from sqlalchemy import Engine

P = ParamSpec("P")

# Prepared statements outlive a transaction, which breaks behind PgBouncer.
_CONNECT: dict[str, Any] = {"prepare_threshold": None, "client_encoding": "utf8"}
# A server that vanishes is noticed within a minute or so. A URL can give other values.
_PATIENCE = {
    "connect_timeout": 20,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# Local to each transaction, for the same reason. Values travel as text, which these make exact.
_SETTINGS = (
    "set local datestyle = 'ISO, YMD'; set local intervalstyle = postgres; "
    "set local extra_float_digits = 1; set local jit = off; "
    "set local standard_conforming_strings = on"
)
_INPUT_STATES = ("PM001", "PM002", "PM003", "PM004")
_REMEDIES = {
    "55P03": "Another session is using this dataset. Nothing was changed: try again.",
    "42501": "Connect as a role with that right, or have the owner grant it.",
    "42P01": "Check the name. One with capitals needs double quotes, as in SQL.",
    "53100": "The server's disk is full. Nothing was changed: free some space, and try again.",
    "2BP01": "Drop the objects that depend on it first.",
}


class Server:
    """A URL, an SQLAlchemy engine, PGMISS_DATABASE_URL, or else the embedded server.

    With `persistent`, connections are kept for reuse, and the schema is checked each time. With
    `idle_seconds`, the server ends a transaction that a frozen process leaves open so long.
    """

    def __init__(
        self,
        target: "str | Engine | EmbeddedServer | None" = None,
        persistent: bool = False,
        idle_seconds: float = 0,
    ) -> None:
        self._settings = _SETTINGS
        if idle_seconds:
            self._settings += (
                f"; set local idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}"
            )
        self._persistent = persistent
        self._idle: list[psycopg.Connection[Any]] | None = [] if persistent else None
        if target is None:
            target = os.environ.get("PGMISS_DATABASE_URL") or EmbeddedServer()
        self.embedded = target if isinstance(target, EmbeddedServer) else None
        self._engine: Engine | None = None
        self._url = ""
        self._checked = False
        if isinstance(target, str):
            self._url = _plain_url(target)
        elif not isinstance(target, EmbeddedServer):
            self._url = _plain_url(target.url.render_as_string(hide_password=False))
            self._engine = target if target.driver == "psycopg" else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine gets the URL."""
        return Server, (self.url,)

    @property
    def url(self) -> str:
        """With the password. The embedded server is started, so that the URL works."""
        if self.embedded is None:
            return self._url
        with self.transaction():
            return self.embedded.url()

    @contextmanager
    def transaction(self, snapshot: bool | str = False) -> Iterator[Cursor]:
        """A transaction on an up-to-date schema. With `snapshot`, read-only and of one
        moment: now, or that of the exported snapshot which it names."""
        with self.connection() as connection:
            if not self._checked:
                with connection.transaction():
                    install.require(connection, upgrade=self.embedded is not None)
                self._checked = not self._persistent
            level = "repeatable read, read only" if snapshot else "read committed"
            with connection.transaction(), connection.cursor(row_factory=tuple_row) as cursor:
                shared = sql.quote(snapshot) if isinstance(snapshot, str) else ""
                cursor.execute(
                    f"set transaction isolation level {level}; "
                    f"{shared and f'set transaction snapshot {shared}; '}{self._settings}"
                )
                yield cursor

    @contextmanager
    def connection(self) -> Iterator[psycopg.Connection[Any]]:
        """A bare connection, with the driver's errors turned into ours."""
        try:
            connection = self._take_idle() or self._connect()
            try:
                yield connection
            finally:
                if (idle := self._idle) is None:
                    connection.close()
                else:
                    idle.append(connection)
        except psycopg.Error as error:
            raise _translate(error) from None

    def run(
        self, work: Callable[Concatenate[Cursor, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """Call `work` with a cursor and the arguments, in a transaction of its own."""
        with self.transaction() as cursor:
            return work(cursor, *arguments, **named)

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        with self.transaction(snapshot=True) as cursor:
            cursor.row_factory = namedtuple_row
            return cursor.execute(query, parameters or None).fetchall()

    @contextmanager
    def reusing(self) -> Iterator[None]:
        """Keep connections for reuse until the block ends. A new connection starts with empty
        caches, which costs more than most transactions do."""
        if self._idle is not None:
            yield
            return
        self._idle = []
        with closing(self):
            yield

    def close(self) -> None:
        """Close the kept connections, and keep no more."""
        idle, self._idle = self._idle, None
        for connection in idle or ():
            connection.close()

    def _take_idle(self) -> psycopg.Connection[Any] | None:
        """A kept connection that still answers: the server may have ended it meanwhile."""
        with suppress(IndexError):  # Another thread may take the last one first.
            while self._idle:
                connection = self._idle.pop()
                with suppress(psycopg.OperationalError):
                    connection.pgconn.exec_(b"")
                if connection.info.transaction_status == TransactionStatus.IDLE:
                    return connection
                connection.close()
        return None

    def _connect(self) -> psycopg.Connection[Any]:
        if self.embedded:
            return self.embedded.connect(**_CONNECT)
        if self._engine is None:
            patience: dict[str, Any] = {k: v for k, v in _PATIENCE.items() if k not in self._url}
            return psycopg.connect(self._url, **_CONNECT | patience)
        from sqlalchemy.exc import DBAPIError

        # Through the engine, which may hold certificates or tokens that its URL does not.
        try:
            pooled = self._engine.raw_connection()
        except DBAPIError as error:
            raise error.orig or error from None
        connection = pooled.driver_connection
        assert isinstance(connection, psycopg.Connection)
        pooled.detach()
        connection.prepare_threshold = None
        return connection


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """With infinity, a valid half-life, as text: jsonb has no such number."""
    text = json.dumps(
        values, default=lambda each: each.item() if hasattr(each, "item") else str(each)
    )
    return dict(json.loads(text, parse_constant=str))


def _plain_url(url: str) -> str:
    """`url` as libpq takes it. No message quotes it, since it may hold a password."""
    url = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", url.strip())
    try:
        parts = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        parts = {}
    # A stray @ or / in a password makes its other half pass for the host, port or database.
    misread = any("@" in str(parts.get(key, "")) for key in ("host", "port", "dbname"))
    if not parts or misread:
        raise InputError(
            "The database URL is not valid. Write it as postgresql://user:password@host:port/name, "
            "with special characters percent-encoded."
        )
    return url


def _translate(error: psycopg.Error) -> PgmissError:
    state, report = error.sqlstate, error.diag
    if state is None and not isinstance(error, psycopg.OperationalError):
        return InputError(f"PostgreSQL cannot take this request: {error}. Check names and values.")
    if state is None:
        return DatabaseError(
            f"The database connection failed: {str(error).strip()}\n"
            "Check that the server is running, and --db or PGMISS_DATABASE_URL."
        )
    remedy = _REMEDIES.get(state) or report.message_hint
    if "row-level security" in (report.message_primary or ""):
        remedy = (
            "Filling needs every row. Connect as the table's owner without FORCE ROW LEVEL "
            "SECURITY, or as a role with BYPASSRLS."
        )
    message = "\n".join(filter(None, (report.message_primary, report.message_detail, remedy)))
    return InputError(message) if state in _INPUT_STATES else DatabaseError(message, state)
