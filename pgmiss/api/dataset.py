"""The Python API of one dataset."""

from collections.abc import Callable, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Unpack

from psycopg import sql
from psycopg.types.json import Jsonb

from pgmiss.core.results import JobResult, Loaded
from pgmiss.db import catalog, datasets
from pgmiss.db.query import Cursor, call, expect, records
from pgmiss.db.server import as_json
from pgmiss.errors import InputError
from pgmiss.settings import defaults
from pgmiss.settings import saved as settings
from pgmiss.settings.options import DATASET_CHANGES, Changes, Options, sql_arguments

if TYPE_CHECKING:
    import pandas as pd

    from pgmiss.api.database import Database
    from pgmiss.jobs.assessment import Evaluation

# Modules that need pandas or Numba are imported where they are used, so that the commands that
# need neither start quickly.

OnStage = Callable[[str], None]
Task = Literal["train", "refresh"]


class Dataset:
    """One dataset. `loaded` says what the load did, on the object that `load` gives back."""

    def __init__(self, database: "Database", name: str, loaded: Loaded | None = None) -> None:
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
            from pgmiss.ingest.parsing import units

            units.parse(unit)
        target = (
            ("pgmiss.set_variable", self.name, variable)
            if variable
            else ("pgmiss.set_dataset", self.name)
        )
        reset = [setting for setting, value in changes.items() if value is None]
        arguments = sql_arguments(changes, Changes)
        with self.database.server.transaction() as cursor:
            if "outcome_file" not in arguments:
                call(cursor, *target, reset=reset, **arguments)
                return
            from pgmiss.ingest.load import outcomes

            file_ids = outcomes.load(cursor, self.name, arguments)
            call(cursor, *target, reset=reset, **arguments)
            outcomes.match(cursor, self.name, file_ids)

    def unmatched_outcomes(self) -> str | None:
        """How many outcomes of a file or table have no subject, and how many subjects no outcome.
        None if all match."""
        return self.database.server.run(datasets.match_outcomes, self.name, required=False)

    def settings(self) -> str:
        """As TOML, for `apply_settings` or for the `settings` of `load` and `attach`."""
        with self.database.server.transaction(snapshot=True) as cursor:
            return settings.saved(cursor, self.name)

    def apply_settings(self, path: str | PathLike[str]) -> None:
        """All that a TOML file has, or none. Those that it leaves out stay as they are."""
        given = settings.with_variables(settings.arguments({"settings": path}, Options), {})
        # Which columns are the keys is settled by load or attach.
        given = {k: v for k, v in given.items() if k != "subject" and not k.endswith("_column")}
        with self.database.server.transaction() as cursor:
            datasets.reattach(cursor, self.name, datasets.qualified(cursor, given))

    def train(
        self,
        method: str | None = None,
        *,
        seed: int | None = None,
        force: bool = False,
        draws: int | None = None,
        shift: dict[str, float] | None = None,
        predictor: str | None = None,
        predictor_options: dict[str, Any] | None = None,
        cluster: str | None = None,
        on_stage: OnStage = lambda stage: None,
        **options: Any,
    ) -> JobResult:
        """Fit and score in this process, and publish unless the model is worse than the last.

        `options` go to the method. With no method, it and its options are the last model's;
        and so for the `predictor` of an outcome, and for the number of `draws` and their `shift`.
        `cluster` is the address of a Dask scheduler, for the batches and the folds.
        """
        given = {"method": method, "options": options or None, "seed": seed, "force": force or None}
        given |= {"predictor": predictor, "predictor_options": predictor_options or None}
        given |= {"draws": draws, "shift": shift or None}
        return self._run("train", given, on_stage, cluster)

    def refresh(
        self, *, cluster: str | None = None, on_stage: OnStage = lambda stage: None
    ) -> JobResult:
        """Fill the subjects that changed, with the published model."""
        return self._run("refresh", {}, on_stage, cluster)

    def rollback(
        self,
        model_id: int | None = None,
        *,
        cluster: str | None = None,
        on_stage: OnStage = lambda stage: None,
    ) -> JobResult:
        """Publish a stored model: by default, the one before."""
        return self._run("rollback", {"model_id": model_id}, on_stage, cluster)

    def queue_train(
        self,
        method: str | None = None,
        *,
        seed: int | None = None,
        force: bool = False,
        draws: int | None = None,
        shift: dict[str, float] | None = None,
        predictor: str | None = None,
        predictor_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> int:
        """Leave `train` to a worker. Gives the job's id."""
        given = (method, _json(options), seed, force, predictor, _json(predictor_options))
        return int(self.database.call("pgmiss.train", self.name, *given, draws, _json(shift)))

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
            config = (method, options, predictor, predictor_options)
            return set_schedule(cursor, self.name, task, cron, timezone, *config)

    def unschedule(self, task: Task | None = None) -> bool:
        return bool(self.database.call("pgmiss.unschedule", self.name, task))

    def evaluate(self, methods: Sequence[str] | None = None, *, seed: int = 0) -> "Evaluation":
        """Score methods on hidden cells, and test whether missingness predicts the outcome."""
        from pgmiss.jobs import tasks

        methods = [methods] if isinstance(methods, str) else methods
        return tasks.evaluate(self.database.server, self.name, methods or defaults.COMPARED, seed)

    def report(self, output: str | PathLike[str] | None = None, *, subject: object = None) -> Path:
        """Write one HTML page, by default NAME.html. It names no subject but `subject`."""
        from pgmiss.report import render

        with self.database.server.transaction(snapshot=True) as cursor:
            page = render(cursor, self.name, subject)
        (path := Path(output or f"{self.name}.html")).write_text(page, "utf-8")
        return path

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

    def draws(self) -> "pd.DataFrame":
        return self.view("draws")

    def predicted(self) -> "pd.DataFrame":
        return self.view("predicted")

    def forecast(self) -> "pd.DataFrame":
        return self.view("forecast")

    def export(self, output: str | PathLike[str] | IO[bytes], view: str = "imputed") -> None:
        """Write a view as CSV; or, by the file's ending, as gzipped CSV, xlsx or Parquet."""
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
            catalog.require(cursor, self.name)
            return records(cursor, "select * from pgmiss.datasets where name = %s", [self.name])[0]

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

    def forget(self, subject: object) -> str:
        """Remove a subject from all that pgmiss stores, models included. Says what is left to
        do."""
        return str(self.database.call("pgmiss.forget", self.name, str(subject)))

    def detach(self) -> None:
        """Drop the views and fills, so that the source can be altered. `attach` undoes it."""
        self.database.call("pgmiss.detach", self.name)

    def drop(self) -> None:
        """Remove the dataset and its models, and its table if `load` made it."""
        self.database.call("pgmiss.drop_dataset", self.name)

    def _run(
        self, task: str, given: dict[str, Any], on_stage: OnStage, cluster: str | None
    ) -> JobResult:
        from pgmiss.jobs import tasks

        arguments = {name: value for name, value in given.items() if value is not None}
        with self.database.server.session() as server:
            return tasks.run_here(server, self.name, task, as_json(arguments), on_stage, cluster)

    def _catalog(self, view: str, order: str) -> "pd.DataFrame":
        query = sql.SQL("select * from {} where dataset = {} order by {}")
        return self.database.query(
            query.format(sql.Identifier("pgmiss", view), self.name, sql.SQL(order))
        )


def set_schedule(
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
    config = (method, _json(options), predictor, _json(predictor_options))
    return expect(datetime, call(cursor, "pgmiss.schedule", name, task, cron, timezone, *config))


def _json(options: dict[str, Any] | None) -> Jsonb | None:
    return Jsonb(as_json(options)) if options else None
