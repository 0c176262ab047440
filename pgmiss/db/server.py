"""Finding the database, and running transactions on it."""

import json
import os
import re
import selectors
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from pgmiss.db import install
from pgmiss.db.embedded import EmbeddedServer
from pgmiss.db.query import Cursor, T
from pgmiss.errors import DatabaseError, InputError, PgmissError

if TYPE_CHECKING:
    from sqlalchemy import Engine

P = ParamSpec("P")
Connection: TypeAlias = psycopg.Connection[Any]

# Prepared statements outlive a transaction, which breaks behind PgBouncer.
_CONNECT: dict[str, Any] = {"prepare_threshold": None, "client_encoding": "utf8"}
# A server that vanishes is noticed within a minute or so. A URL can give other values.
_TIMEOUTS = {
    "connect_timeout": 20,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# Local to each transaction, also for PgBouncer. They make values exact when sent as text.
_SETTINGS = (
    "set local datestyle = 'ISO, YMD'; set local intervalstyle = postgres; "
    "set local extra_float_digits = 1; set local jit = off; "
    "set local standard_conforming_strings = on"
)
# The SQLSTATEs with which our SQL functions refuse data or settings.
_INPUT_STATES = ("PM001", "PM002", "PM003", "PM004")
_REMEDIES = {
    "55P03": "Another session is using this dataset. Nothing was changed: try again.",
    "42501": "Connect as a role with that right, or have the owner grant it.",
    "42P01": "Check the name. One with capitals needs double quotes, as in SQL.",
    "53100": "The server's disk is full. Nothing was changed: free some space, and try again.",
    "2BP01": "Drop the objects that depend on it first.",
}
# Row-level security has no SQLSTATE of its own. So its refusals of a query, a new row and a COPY
# are told by the server routine that raised them, which unlike the message is never translated.
_ROW_SECURITY = {
    ("42501", "check_enable_rls"),
    ("42501", "ExecWithCheckOptions"),
    ("0A000", "DoCopy"),
}


class Server:
    """Runs transactions on one database, and turns the driver's errors into ours.

    Args:
        target: A URL, an SQLAlchemy engine or an embedded server. With None, it is
            PGMISS_DATABASE_URL, or else the default embedded server.
        keep_connections: Reuse connections until `close`. Otherwise each transaction has its own.
        recheck_schema: Check the schema's version before each transaction, not only the first.
        idle_seconds: Have PostgreSQL end a transaction that a frozen process leaves idle so long.
    """

    def __init__(
        self,
        target: "str | Engine | EmbeddedServer | None" = None,
        *,
        keep_connections: bool = False,
        recheck_schema: bool = False,
        idle_seconds: float = 0,
    ) -> None:
        if target is None:
            target = os.environ.get("PGMISS_DATABASE_URL") or EmbeddedServer()
        self._target = _plain_url(target) if isinstance(target, str) else target
        self.embedded = target if isinstance(target, EmbeddedServer) else None
        self._keep_connections, self._recheck_schema = keep_connections, recheck_schema
        self._schema_checked = False
        self._idle: list[Connection] = []
        self._idle_lock = threading.Lock()
        self._settings = _SETTINGS
        if idle_seconds:
            self._settings += (
                f"; set local idle_in_transaction_session_timeout = {idle_seconds * 1000:.0f}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker gets only the URL."""
        return Server, (self.url,)

    @property
    def url(self) -> str:
        """With the password. The embedded server is started, so that the URL works."""
        if isinstance(self._target, EmbeddedServer):
            with self.transaction():
                return self._target.url()
        if isinstance(self._target, str):
            return self._target
        return _plain_url(self._target.url.render_as_string(hide_password=False))

    def session(self) -> AbstractContextManager["Server"]:
        """A copy that reuses its connections, for a `with` block of many transactions.

        A new connection costs more than most transactions, and must compile our functions again.
        """
        if self._keep_connections:
            return nullcontext(self)
        return closing(Server(self._target, keep_connections=True))

    @contextmanager
    def transaction(self, snapshot: bool | str = False) -> Iterator[Cursor]:
        """A transaction on an up-to-date schema.

        With `snapshot` it is read-only and sees one moment: now, or that of the exported snapshot
        with that name. One opened inside another is independent of it.
        """
        level = "repeatable read, read only" if snapshot else "read committed"
        setup = [f"set transaction isolation level {level}", self._settings]
        if isinstance(snapshot, str):
            setup.insert(1, f"set transaction snapshot {sql.quote(snapshot)}")
        with self.connection() as connection:
            if self._recheck_schema or not self._schema_checked:
                with connection.transaction():
                    install.require(connection, upgrade=self.embedded is not None)
                self._schema_checked = True
            with connection.transaction(), connection.cursor(row_factory=tuple_row) as cursor:
                cursor.execute("; ".join(setup))
                yield cursor

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """A connection that nothing else is using, with no check of the schema."""
        try:
            connection = self._take_idle() or self._connect()
            try:
                yield connection
            finally:
                self._release(connection)
        except psycopg.Error as error:
            raise _translate(error) from None

    def run(
        self, work: Callable[Concatenate[Cursor, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """Call `work` with a cursor and the arguments, in a transaction of its own."""
        with self.transaction() as cursor:
            return work(cursor, *arguments, **named)

    def rows(self, query: str, *parameters: object) -> list[tuple[object, ...]]:
        """The rows of one read-only query, as tuples to print or to unpack."""
        with self.transaction(snapshot=True) as cursor:
            return cursor.execute(query, parameters or None).fetchall()

    def close(self) -> None:
        """Close the idle connections now, and the others when their transactions end."""
        with self._idle_lock:
            self._keep_connections = False
            while self._idle:
                self._idle.pop().close()

    def _take_idle(self) -> Connection | None:
        with self._idle_lock:
            while self._idle:
                if not _ended_by_server(connection := self._idle.pop()):
                    return connection
                connection.close()
        return None

    def _release(self, connection: Connection) -> None:
        with self._idle_lock:
            if (
                self._keep_connections
                and connection.info.transaction_status == TransactionStatus.IDLE
            ):
                self._idle.append(connection)
            else:
                connection.close()

    def _connect(self) -> Connection:
        target = self._target
        if isinstance(target, EmbeddedServer):
            return target.connect(**_CONNECT)
        if not isinstance(target, str) and target.driver == "psycopg":
            return _connect_through(target)
        timeouts: dict[str, Any] = {k: v for k, v in _TIMEOUTS.items() if k not in self.url}
        return psycopg.connect(self.url, **_CONNECT | timeouts)


def _connect_through(engine: "Engine") -> Connection:
    """An engine may hold certificates or tokens that its URL does not."""
    from sqlalchemy.exc import DBAPIError

    try:
        pooled = engine.raw_connection()
    except DBAPIError as error:
        raise error.orig or error from None
    connection = pooled.driver_connection
    assert isinstance(connection, psycopg.Connection)
    pooled.detach()
    connection.prepare_threshold = None
    return connection


def _ended_by_server(idle: Connection) -> bool:
    """An idle connection has something to read when the server has closed it."""
    with selectors.DefaultSelector() as selector:
        selector.register(idle, selectors.EVENT_READ)
        return bool(selector.select(0))


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` as jsonb can hold them. Infinity, which is a valid half-life, becomes text."""
    text = json.dumps(
        values, default=lambda each: each.item() if hasattr(each, "item") else str(each)
    )
    return dict(json.loads(text, parse_constant=str))


def _plain_url(url: str) -> str:
    """`url` without SQLAlchemy's driver name. No message quotes it: it may hold a password."""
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
    """Our exception for the driver's, with a remedy."""
    state, report = error.sqlstate, error.diag
    if state is None and isinstance(error, psycopg.DataError | psycopg.ProgrammingError):
        # The driver refused a value before sending it, such as text that holds a NUL.
        return InputError(f"PostgreSQL cannot take this request: {error}. Check names and values.")
    if state is None:
        return DatabaseError(
            f"The database connection failed: {str(error).strip()}\n"
            "Check that the server is running, and --db or PGMISS_DATABASE_URL."
        )
    remedy = _REMEDIES.get(state) or report.message_hint
    if (state, report.source_function) in _ROW_SECURITY:
        remedy = (
            "Filling needs every row. Connect as the table's owner without FORCE ROW LEVEL "
            "SECURITY, or as a role with BYPASSRLS."
        )
    message = "\n".join(filter(None, (report.message_primary, report.message_detail, remedy)))
    return InputError(message) if state in _INPUT_STATES else DatabaseError(message, state)
