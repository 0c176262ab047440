"""The Python API of a database. Each command is one call here, and most are one call in SQL."""

import os
import shutil
import subprocess
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgmiss.api.dataset import Dataset, OnStage, read_query, set_schedule
from pgmiss.core.results import Preview
from pgmiss.db import catalog, datasets, embedded, install
from pgmiss.db.query import call
from pgmiss.db.server import Server
from pgmiss.errors import DatabaseError, InputError
from pgmiss.settings import FILE, TABLE, schedules
from pgmiss.settings.merging import with_file, with_variables
from pgmiss.settings.table import FileSettings, TableSettings

if TYPE_CHECKING:
    import pandas as pd
    from sqlalchemy import Engine

# Modules that need pandas or Numba are imported where they are used, so that the commands that
# need neither start quickly.


def connect(target: "str | Engine | None" = None) -> "Database":
    """Give the database that holds, or is to hold, your datasets.

    Parameters
    ----------
    target
        A PostgreSQL URL or an SQLAlchemy engine. By default it is PGMISS_DATABASE_URL or, if that
        is not set, the embedded server.

    Returns
    -------
    Database

    Examples
    --------
    >>> db = pgmiss.connect()
    >>> db.status()["name"].tolist()
    ['clinic']
    """
    return Database(Server(target))


class Database:
    """A database, as `pgmiss.connect` gives it. It holds no connection, so it needs no closing."""

    def __init__(self, server: Server) -> None:
        self.server = server

    @property
    def url(self) -> str:
        """The connection URL, with its password."""
        return self.server.url

    def install(self) -> bool:
        """Install or upgrade the schema. Returns False if it was up to date.

        Examples
        --------
        >>> db.install()
        False
        """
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
        **settings: Unpack[FileSettings],
    ) -> Dataset:
        """Load a file or a DataFrame into the table pgmiss_data.NAME: all of it, or nothing.

        Parameters
        ----------
        name
            The dataset's name, which starts the names of its views.
        source
            A file's path, or a DataFrame.
        append
            Add the rows to an existing dataset. Rows that it has already count once.
        replace
            Replace all the rows of an existing dataset.
        on_stage
            Called with a few words as each stage begins, for a progress display.
        **settings
            The settings of a dataset, a source and a file. A new dataset needs `kind`, `subject`
            and `time`.

        Returns
        -------
        Dataset
            Its attribute `loaded` says what was read, stored and set aside.

        Examples
        --------
        >>> visits = pgmiss.make_cohort(20, 4)
        >>> trial = db.load("trial", visits, kind="visits", subject="patient", time="seen_on")
        >>> trial.loaded.rows_stored == len(visits)
        True
        """
        from pgmiss.ingest.load import Load

        load = Load(self.server, name, source, with_file(settings, FILE), append, replace, on_stage)
        return Dataset(self.server, name, load.run())

    def dry_run(
        self,
        name: str,
        source: "str | PathLike[str] | pd.DataFrame",
        *,
        append: bool = False,
        replace: bool = False,
        on_stage: OnStage = lambda stage: None,
        **settings: Unpack[FileSettings],
    ) -> Preview:
        """Show what `load` would make, and all the problems that would stop it. Nothing changes.

        Parameters
        ----------
        name, source, append, replace, on_stage, **settings
            As for `load`.

        Returns
        -------
        Preview
            Its attributes are `columns`, `problems` and `loaded`.

        Examples
        --------
        >>> db.dry_run("clinic", pgmiss.make_cohort(20, 4)).problems
        ("Dataset 'clinic' exists. Use --append to add rows, or --replace to replace them all.",)
        """
        from pgmiss.ingest.load import Load

        load = Load(self.server, name, source, with_file(settings, FILE), append, replace, on_stage)
        return load.dry_run()

    def attach(self, name: str, table: str, **settings: Unpack[TableSettings]) -> Dataset:
        """Make a dataset of your own table or view, which pgmiss never changes.

        Call it again to take in columns that were added or renamed.

        Parameters
        ----------
        name
            The dataset's name, which starts the names of its views.
        table
            The table or view, named as in SQL.
        **settings
            The settings of a dataset, a source and a table. A new dataset needs `kind`, `subject`
            and `time`.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> db.attach("own", "public.visits", kind="visits", subject="patient", time="seen_on")
        <pgmiss.Dataset own>
        """
        given = with_variables(with_file(settings, TABLE), {})
        omop = {key: given.pop(key) for key in {"concepts", "censored"} & given.keys()}
        with self.server.transaction() as cursor:
            if given.pop("format", None) == "omop":
                table = str(call(cursor, "pgmiss.omop_readings", name, table, **omop))
                given |= {"kind": "readings", "subject": "person_id", "time_column": "time"}
            elif omop and not settings.get("settings"):
                raise InputError("concepts and censored need --format omop, a table's only format.")
            datasets.attach(cursor, name, table, datasets.qualified(cursor, given))
        return Dataset(self.server, name)

    def dataset(self, name: str) -> Dataset:
        """The existing dataset `name`. Raises InputError if there is none.

        Examples
        --------
        >>> db.dataset("clinic")
        <pgmiss.Dataset clinic>
        """
        self.server.run(catalog.require, name)
        return Dataset(self.server, name)

    def status(self) -> "pd.DataFrame":
        """The view pgmiss.datasets: each dataset's settings, published model and state.

        Examples
        --------
        >>> db.status()[["name", "state"]]
             name  state
        0  clinic  fresh
        """
        return self.query("select * from pgmiss.datasets order by name")

    def problems(self) -> "pd.DataFrame":
        """The view pgmiss.problems: what is stale or has failed, with the remedy.

        Examples
        --------
        >>> clinic.set(direction="past")
        >>> db.problems()["remedy"].tolist()
        ['pgmiss train clinic']
        """
        return self.query("select * from pgmiss.problems order by dataset")

    def jobs(self) -> "pd.DataFrame":
        """The view pgmiss.jobs: queued, running and ended jobs, oldest first.

        Examples
        --------
        >>> db.jobs()[["task", "status"]]
            task     status
        0  train  succeeded
        """
        return self.query("select * from pgmiss.jobs order by id")

    def schedules(self) -> "pd.DataFrame":
        """The view pgmiss.schedules, with each one's next run.

        Examples
        --------
        >>> next_run = clinic.schedule("refresh", "0 * * * *")
        >>> db.schedules()["task"].tolist()
        ['refresh']
        """
        return self.query("select * from pgmiss.schedules order by dataset, task")

    def wait(self, job: int, timeout: float | None = None) -> str:
        """Wait for a worker to finish a job.

        Parameters
        ----------
        job
            The id that `Dataset.queue_train` or `Dataset.queue_refresh` gave.
        timeout
            The most seconds to wait.

        Returns
        -------
        str
            The job's message.

        Raises
        ------
        DatabaseError
            If the job failed or was cancelled, if no worker runs, or after `timeout`.

        Examples
        --------
        >>> last = int(db.jobs()["id"].max())
        >>> print(db.wait(last, timeout=60))
        Published model 1...
        """
        patience = None if timeout is None else timedelta(seconds=timeout)
        try:
            self.server.run(call, "pgmiss.wait", job, patience)
        except DatabaseError as error:
            if error.sqlstate != "PM008":
                raise
        query = "select status, message, error from pgmiss.jobs where id = %s"
        [(status, message, failure)] = self.server.rows(query, job)
        if status != "succeeded":
            reason = failure if status == "failed" else message
            raise DatabaseError(f"Job {job} did not succeed. {reason}", "PM008")
        return str(message)

    def cancel(self, job: int) -> bool:
        """Stop the queued or running job whose id is `job`. Returns False if it had ended.

        Examples
        --------
        >>> db.cancel(clinic.queue_refresh())
        True
        """
        return bool(self.server.run(call, "pgmiss.cancel", job))

    def apply_schedules(self, path: str | PathLike[str]) -> None:
        """Set every schedule in the TOML file at `path`, or none if one of them is wrong.

        The dataset "*" stands for each that exists now.

        Examples
        --------
        >>> from pathlib import Path
        >>> text = 'schedule = [{dataset = "*", task = "train", cron = "0 2 * * *"}]'
        >>> written = Path("nightly.toml").write_text(text)
        >>> db.apply_schedules("nightly.toml")
        """
        entries = schedules.read(Path(path))
        with self.server.transaction() as cursor:
            everyone = catalog.names(cursor)
            # Those for all go first, so that a named dataset's own schedule wins.
            for entry in sorted(entries, key=lambda entry: entry.dataset != "*"):
                for name in everyone if entry.dataset == "*" else [entry.dataset]:
                    set_schedule(cursor, name, entry)

    def work(
        self,
        *,
        drain: bool = False,
        lease: float = 30,
        grace: float = 20,
        check_every: float = 5,
        metrics_host: str = "127.0.0.1",
        metrics_port: int | None = None,
        cluster: str | None = None,
    ) -> list[int]:
        """Be a worker: run jobs and schedules, and keep datasets fresh.

        It starts processes, so call it from the main thread, under ``if __name__ == "__main__":``.

        Parameters
        ----------
        drain
            Do what is due, and then return.
        lease
            For how many seconds a worker that has gone silent keeps its job.
        grace
            For how many seconds a job may go on after SIGTERM, before it is handed back.
        check_every
            The seconds between looks for datasets that need a refresh.
        metrics_host, metrics_port
            Where to serve /health and /metrics. With no port, they are not served.
        cluster
            The address of a Dask scheduler, to run batches and tuning folds.

        Returns
        -------
        list of int
            With `drain`, the ids of the jobs that failed.

        Examples
        --------
        >>> db.work(drain=True)
        []
        """
        from pgmiss.worker.loop import Worker, WorkerOptions

        options = WorkerOptions(
            drain, lease, grace, check_every, metrics_host, metrics_port, cluster
        )
        return Worker(self.url, options).run()

    def query(self, query: str | sql.Composable) -> "pd.DataFrame":
        """Run one SELECT.

        Parameters
        ----------
        query
            SQL as text, or as composed by `psycopg.sql`.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> db.query("select count(distinct patient) as patients from pgmiss.clinic_imputed")
           patients
        0        60
        """
        if isinstance(query, str):
            query = sql.SQL(query.rstrip().rstrip(";") + "\n")
        return read_query(self.server, query)

    def psql(self, *arguments: str) -> int:
        """Run psql on this database with `arguments`, and return its exit status.

        Examples
        --------
        >>> db.psql("--quiet", "-c", "analyze pgmiss_data.clinic")
        0
        """
        command, environment = self.psql_command(*arguments)
        return subprocess.run(command, env=environment).returncode

    def psql_command(self, *arguments: str) -> tuple[list[str], dict[str, str]]:
        """The command that runs psql with `arguments`, and its environment.

        The password is in the environment, out of sight of `ps`.

        Examples
        --------
        >>> command, environment = db.psql_command("-c", "select 1")
        >>> command[-2:]
        ['-c', 'select 1']
        """
        parts = conninfo_to_dict(self.url)
        password = {"PGPASSWORD": str(parts.pop("password"))} if "password" in parts else {}
        # The bundled one has no TLS, which other servers may need.
        program = None if self.server.embedded else shutil.which("psql")
        command = [program or str(embedded.binaries() / "psql"), "-d", make_conninfo("", **parts)]
        return [*command, *arguments], {**os.environ, **password}

    def stop(self) -> bool:
        """Stop the embedded server. Returns False if it was not running.

        Examples
        --------
        >>> pgmiss.connect().stop()  # doctest: +SKIP
        True
        """
        if self.server.embedded is None:
            raise InputError(
                "Only the embedded server can be stopped. Leave out --db and PGMISS_DATABASE_URL."
            )
        return self.server.embedded.stop()
