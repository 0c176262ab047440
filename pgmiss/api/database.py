"""The Python API. Each CLI command is one call here, and most of these are one call in SQL."""

import os
import shutil
import subprocess
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgmiss.api.dataset import Dataset, OnStage, set_schedule
from pgmiss.core.results import Preview
from pgmiss.db import catalog, datasets, embedded, install
from pgmiss.db.query import call
from pgmiss.db.server import Server
from pgmiss.errors import DatabaseError, InputError
from pgmiss.settings import saved as settings
from pgmiss.settings.options import FileOptions, TableOptions

if TYPE_CHECKING:
    import pandas as pd
    from sqlalchemy import Engine


# Modules that need pandas or Numba are imported where they are used, so that the commands that
# need neither start quickly.

__all__ = ["Database", "Dataset", "connect"]


def connect(target: "str | Engine | None" = None) -> "Database":
    """A URL, an SQLAlchemy engine, or nothing: PGMISS_DATABASE_URL, else the embedded server."""
    return Database(Server(target))


class Database:
    """Holds no connection between calls, so there is nothing to close."""

    def __init__(self, server: Server) -> None:
        self.server = server

    @property
    def url(self) -> str:
        """The connection URL, with its password."""
        return self.server.url

    def install(self) -> bool:
        """Install or upgrade the schema. False if it was up to date."""
        with self.server.connection() as connection, connection.transaction():
            connection.execute("set transaction isolation level read committed")
            return install.install(connection)

    def load(
        self,
        name: str,
        source: "str | PathLike[str] | pd.DataFrame",
        *,
        append: bool = False,
        replace: bool = False,
        on_stage: OnStage = lambda stage: None,
        **options: Unpack[FileOptions],
    ) -> Dataset:
        """Load a file or a DataFrame into pgmiss_data.NAME: all or nothing."""
        from pgmiss.ingest.load import Load

        given = settings.arguments(options, FileOptions)
        loaded = Load(self.server, name, source, given, append, replace, on_stage).run()
        return Dataset(self, name, loaded)

    def dry_run(
        self,
        name: str,
        source: "str | PathLike[str] | pd.DataFrame",
        *,
        append: bool = False,
        replace: bool = False,
        on_stage: OnStage = lambda stage: None,
        **options: Unpack[FileOptions],
    ) -> Preview:
        """What `load` would make, and all the problems that would stop it. Nothing is changed."""
        from pgmiss.ingest.load import Load

        given = settings.arguments(options, FileOptions)
        return Load(self.server, name, source, given, append, replace, on_stage).dry_run()

    def attach(self, name: str, table: str, **options: Unpack[TableOptions]) -> Dataset:
        """Make a dataset of a table or view, named as in SQL. It is never changed."""
        given = settings.with_variables(settings.arguments(options, TableOptions), {})
        omop = {key: given.pop(key) for key in {"concepts", "censored"} & given.keys()}
        with self.server.transaction() as cursor:
            if given.pop("format", None) == "omop":
                table = str(call(cursor, "pgmiss.omop_readings", name, table, **omop))
                given |= {"kind": "readings", "subject": "person_id", "time_column": "time"}
            elif not options.get("settings") and (omop or options.get("format")):
                raise InputError("concepts and censored need --format omop, a table's only format.")
            datasets.attach(cursor, name, table, datasets.qualified(cursor, given))
        return Dataset(self, name)

    def dataset(self, name: str) -> Dataset:
        self.server.run(catalog.require, name)
        return Dataset(self, name)

    def status(self) -> "pd.DataFrame":
        """The view pgmiss.datasets."""
        return self.query("select * from pgmiss.datasets order by name")

    def problems(self) -> "pd.DataFrame":
        """The view pgmiss.problems: what is stale or has failed."""
        return self.query("select * from pgmiss.problems order by dataset")

    def jobs(self) -> "pd.DataFrame":
        return self.query("select * from pgmiss.jobs order by id")

    def schedules(self) -> "pd.DataFrame":
        return self.query("select * from pgmiss.schedules order by dataset, task")

    def wait(self, job: int, timeout: float | None = None) -> str:
        """The job's message, once it has succeeded. Raises if it did not, or after `timeout` s."""
        ending = "select status, message, error from pgmiss.jobs where id = %s"
        try:
            self.call("pgmiss.wait", job, None if timeout is None else timedelta(seconds=timeout))
        except DatabaseError as error:
            if error.sqlstate != "PM008":
                raise
        [ended] = self.server.rows(ending, job)
        if ended.status != "succeeded":
            reason = ended.error if ended.status == "failed" else ended.message
            raise DatabaseError(f"Job {job} did not succeed. {reason}", "PM008")
        return str(ended.message)

    def cancel(self, job: int) -> bool:
        """Stop a queued or running job. False if it had ended."""
        return bool(self.call("pgmiss.cancel", job))

    def apply_schedules(self, path: str | PathLike[str]) -> None:
        """Set every schedule in a TOML file, or none. The dataset "*" is each that exists now."""
        from pgmiss.settings import schedules

        entries = schedules.read(Path(path))
        with self.server.transaction() as cursor:
            everyone = [str(name) for (name,) in cursor.execute("select name from pgmiss.datasets")]
            # Those for all go first, so that a named dataset's own schedule wins.
            for entry in sorted(entries, key=lambda entry: entry["dataset"] != "*"):
                dataset = entry.pop("dataset")
                for name in everyone if dataset == "*" else [dataset]:
                    set_schedule(cursor, name, **entry)

    def work(self, **options: Any) -> list[int]:
        """Be a worker, with the options of `pgmiss worker`. Call it from the main thread.

        With `drain`, gives the ids of the jobs that failed.
        """
        from pgmiss.worker.loop import Worker, WorkerOptions

        return Worker(self.url, WorkerOptions(**options)).run()

    def query(self, query: str | sql.Composable) -> "pd.DataFrame":
        """The rows of one SELECT."""
        from pgmiss.db.transfer import read_frame

        if isinstance(query, str):
            query = sql.SQL(query.rstrip().rstrip(";") + "\n")
        with self.server.transaction(snapshot=True) as cursor:
            return read_frame(cursor, query)

    def call(self, function: str, *arguments: Any, **named: Any) -> Any:
        return self.server.run(call, function, *arguments, **named)

    def psql(self, *arguments: str) -> int:
        """Run psql on this database, and give its exit status."""
        command, environment = self.psql_command(*arguments)
        return subprocess.run(command, env=environment).returncode

    def psql_command(self, *arguments: str) -> tuple[list[str], dict[str, str]]:
        """psql's arguments and environment. The password is in the latter, out of sight of `ps`."""
        parts = conninfo_to_dict(self.url)
        password = {"PGPASSWORD": str(parts.pop("password"))} if "password" in parts else {}
        # The bundled one has no TLS, which other servers may need.
        program = None if self.server.embedded else shutil.which("psql")
        command = [program or str(embedded.binaries() / "psql"), "-d", make_conninfo("", **parts)]
        return [*command, *arguments], {**os.environ, **password}

    def stop(self) -> bool:
        """Stop the embedded server. False if it was not running."""
        if self.server.embedded is None:
            raise InputError(
                "Only the embedded server can be stopped. Leave out --db and PGMISS_DATABASE_URL."
            )
        return self.server.embedded.stop()
