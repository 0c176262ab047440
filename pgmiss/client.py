"""The Python API. Each CLI command is one call here, and most of these are one call in SQL."""

import os
import shutil
import subprocess
from collections.abc import Callable
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Unpack

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.json import Jsonb

from pgmiss.db import embedded, install
from pgmiss.db.server import Cursor, Server, as_json, call, qualified
from pgmiss.errors import DatabaseError, InputError
from pgmiss.options import DATASET_CHANGES, Changes, FileOptions, Options, sql_arguments
from pgmiss.results import Loaded, Outcome

if TYPE_CHECKING:
    import pandas as pd
    from sqlalchemy import Engine

# Modules that need pandas or Numba are imported where they are used, so that the commands that
# need neither start quickly.

OnStage = Callable[[str], None]
Task = Literal["train", "refresh"]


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
        **options: Unpack[FileOptions],
    ) -> "Dataset":
        """Load CSV, gzipped CSV, Parquet or a DataFrame into pgmiss_data.NAME: all or nothing."""
        from pgmiss.loading import load

        arguments = sql_arguments(options, FileOptions)
        return Dataset(self, name, load(self.server, name, source, arguments, append, replace))

    def attach(self, name: str, table: str, **options: Unpack[Options]) -> "Dataset":
        """Make a dataset of a table or view, named as in SQL. It is never changed."""
        with self.server.transaction() as cursor:
            arguments = qualified(cursor, sql_arguments(options, Options))
            call(cursor, "pgmiss_private.attach", name, table, False, Jsonb(arguments))
        return Dataset(self, name)

    def dataset(self, name: str) -> "Dataset":
        self.call("pgmiss_private.find", name)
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
        from pgmiss.readers import schedules

        entries = schedules.read(Path(path))
        with self.server.transaction() as cursor:
            everyone = [row.name for row in cursor.execute("select name from pgmiss.datasets")]
            # Those for all go first, so that a named dataset's own schedule wins.
            for entry in sorted(entries, key=lambda entry: entry["dataset"] != "*"):
                dataset = entry.pop("dataset")
                for name in everyone if dataset == "*" else [dataset]:
                    _schedule(cursor, name, **entry)

    def work(self, **options: Any) -> None:
        """Be a worker, with the options of `pgmiss worker`. Call it from the main thread."""
        from pgmiss.worker.loop import Worker, WorkerOptions

        Worker(self.url, WorkerOptions(**options)).run()

    def query(self, query: str | sql.Composable) -> "pd.DataFrame":
        """The rows of one SELECT."""
        from pgmiss.db.transfer import read_frame

        if isinstance(query, str):
            query = sql.SQL(query.rstrip().rstrip(";") + "\n")
        with self.server.transaction(snapshot=True) as cursor:
            return read_frame(cursor, query)

    def call(self, function: str, *arguments: Any, **named: Any) -> Any:
        with self.server.transaction() as cursor:
            return call(cursor, function, *arguments, **named)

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


class Dataset:
    """One dataset. `loaded` says what the load did, on the object that `load` gives back."""

    def __init__(self, database: Database, name: str, loaded: Loaded | None = None) -> None:
        self.database, self.name, self.loaded = database, name, loaded

    def __repr__(self) -> str:
        return f"<pgmiss.Dataset {self.name}>"

    def set(self, variable: str | None = None, **changes: Unpack[Changes]) -> None:
        """Change the dataset's settings, or one variable's. None clears a setting.

        A change that the published fills may not obey withdraws them until the next train.
        """
        for setting in changes:
            if (setting in DATASET_CHANGES) != (variable is None):
                raise InputError(
                    f"{setting} is a setting of the whole dataset. Name no variable."
                    if variable
                    else f"{setting} is no setting of the dataset. Name a variable."
                )
        if (unit := changes.get("unit")) and self.status()["kind"] == "readings":
            from pgmiss.readers import units

            units.parse(unit)
        target = (
            ("pgmiss.set_variable", self.name, variable)
            if variable
            else ("pgmiss.set_dataset", self.name)
        )
        reset = [setting for setting, value in changes.items() if value is None]
        arguments = sql_arguments(changes, Changes)
        with self.database.server.transaction() as cursor:
            if "outcome_file" in arguments:
                from pgmiss.loading import outcomes

                outcomes.load(cursor, self.name, arguments)
            call(cursor, *target, reset=reset, **arguments)

    def train(
        self,
        method: str | None = None,
        *,
        seed: int | None = None,
        force: bool = False,
        predictor: str | None = None,
        predictor_options: dict[str, Any] | None = None,
        on_stage: OnStage = lambda stage: None,
        **options: Any,
    ) -> Outcome:
        """Fit and score in this process, and publish unless the model is worse than the last.

        `options` go to the method. With no method, it and its options are the last model's;
        and so for the `predictor` of an outcome.
        """
        given = {"method": method, "options": options or None, "seed": seed, "force": force or None}
        given |= {"predictor": predictor, "predictor_options": predictor_options or None}
        return self._run("train", given, on_stage)

    def refresh(self, *, on_stage: OnStage = lambda stage: None) -> Outcome:
        """Fill the subjects that changed, with the published model."""
        return self._run("refresh", {}, on_stage)

    def rollback(
        self, model_id: int | None = None, *, on_stage: OnStage = lambda stage: None
    ) -> Outcome:
        """Publish a stored model: by default, the one before."""
        return self._run("rollback", {"model_id": model_id}, on_stage)

    def queue_train(
        self,
        method: str | None = None,
        *,
        seed: int | None = None,
        force: bool = False,
        predictor: str | None = None,
        predictor_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> int:
        """Leave `train` to a worker. Gives the job's id."""
        given = (method, _json(options), seed, force, predictor, _json(predictor_options))
        return int(self.database.call("pgmiss.train", self.name, *given))

    def queue_refresh(self) -> int:
        return int(self.database.call("pgmiss.refresh", self.name))

    def schedule(
        self,
        task: Task,
        cron: str,
        *,
        timezone: str = "UTC",
        method: str | None = None,
        predictor: str | None = None,
        predictor_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> datetime:
        """Have a worker run `task` on a cron line. Gives the next run."""
        with self.database.server.transaction() as cursor:
            recipe = (method, options, predictor, predictor_options)
            return _schedule(cursor, self.name, task, cron, timezone, *recipe)

    def unschedule(self, task: Task | None = None) -> bool:
        return bool(self.database.call("pgmiss.unschedule", self.name, task))

    def drift(self) -> "pd.DataFrame":
        """Each variable's missing share at training, now, and in the rows added since."""
        return self.database.query(sql.SQL("select * from pgmiss.drift({})").format(self.name))

    def view(self, view: str) -> "pd.DataFrame":
        """All of the view NAME_`view`, by subject and time."""
        from pgmiss.db import export, transfer

        with self.database.server.transaction(snapshot=True) as cursor:
            return transfer.read_frame(cursor, export.view_query(cursor, self.name, view))

    def imputed(self) -> "pd.DataFrame":
        return self.view("imputed")

    def cells(self) -> "pd.DataFrame":
        return self.view("cells")

    def missingness(self) -> "pd.DataFrame":
        return self.view("missingness")

    def dedup(self) -> "pd.DataFrame":
        return self.view("dedup")

    def predicted(self) -> "pd.DataFrame":
        return self.view("predicted")

    def forecast(self) -> "pd.DataFrame":
        return self.view("forecast")

    def export(self, output: str | PathLike[str] | IO[bytes], view: str = "imputed") -> None:
        """Write a view as CSV; or, by the file's ending, as gzipped CSV or Parquet."""
        from pgmiss.db import export

        with self.database.server.transaction(snapshot=True) as cursor:
            query = export.view_query(cursor, self.name, view)
            if isinstance(output, str | PathLike):
                export.write_file(cursor, query, Path(output))
            else:
                export.write_csv(cursor, query, output)

    def status(self) -> dict[str, Any]:
        """This dataset's row of pgmiss.datasets."""
        with self.database.server.transaction(snapshot=True) as cursor:
            call(cursor, "pgmiss_private.find", self.name)
            row = cursor.execute("select * from pgmiss.datasets where name = %s", [self.name])
            return dict(row.fetchall()[0]._asdict())

    def variables(self) -> "pd.DataFrame":
        return self._catalog("variables", "position")

    def models(self) -> "pd.DataFrame":
        return self._catalog("models", "model_id")

    def scores(self) -> "pd.DataFrame":
        return self._catalog("scores", "model_id, variable nulls first, metric, value")

    def grant_read(self, role: str) -> None:
        """Let `role` read the views, as far as it may read the source."""
        self.database.call("pgmiss.grant_read", self.name, role)

    def revoke_read(self, role: str) -> None:
        self.database.call("pgmiss.revoke_read", self.name, role)

    def detach(self) -> None:
        """Drop the views and fills, so that the source can be altered. `attach` undoes it."""
        self.database.call("pgmiss.detach", self.name)

    def drop(self) -> None:
        """Remove the dataset and its models, and its table if `load` made it."""
        self.database.call("pgmiss.drop_dataset", self.name)

    def _run(self, task: str, given: dict[str, Any], on_stage: OnStage) -> Outcome:
        from pgmiss.worker import tasks

        arguments = {name: value for name, value in given.items() if value is not None}
        return tasks.run_here(self.database.server, self.name, task, as_json(arguments), on_stage)

    def _catalog(self, view: str, order: str) -> "pd.DataFrame":
        query = sql.SQL("select * from {} where dataset = {} order by {}")
        return self.database.query(
            query.format(sql.Identifier("pgmiss", view), self.name, sql.SQL(order))
        )


def _schedule(
    cursor: Cursor,
    name: str,
    task: str,
    cron: str,
    timezone: str = "UTC",
    method: str | None = None,
    options: dict[str, Any] | None = None,
    predictor: str | None = None,
    predictor_options: dict[str, Any] | None = None,
) -> datetime:
    recipe = (method, _json(options), predictor, _json(predictor_options))
    next_run: datetime = call(cursor, "pgmiss.schedule", name, task, cron, timezone, *recipe)
    return next_run


def _json(options: dict[str, Any] | None) -> Jsonb | None:
    return Jsonb(as_json(options)) if options else None
