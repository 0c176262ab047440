"""The Python API of one dataset."""

from collections.abc import Callable, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Unpack, overload

from psycopg import sql
from psycopg.types.json import Jsonb

from pgmiss.core.results import JobResult, Loaded
from pgmiss.db import catalog, datasets
from pgmiss.db.query import Cursor, call, expect, records
from pgmiss.db.server import Server, as_json
from pgmiss.errors import InputError
from pgmiss.settings import CHANGES, SOURCE, VARIABLE, defaults
from pgmiss.settings.checking import checked
from pgmiss.settings.merging import from_file, with_variables
from pgmiss.settings.schedules import Schedule
from pgmiss.settings.table import Changes, VariableSettings

if TYPE_CHECKING:
    import pandas as pd

    from pgmiss.jobs.assessment import Evaluation

# Modules that need pandas or Numba are imported where they are used, so that the commands that
# need neither start quickly.

OnStage = Callable[[str], None]
Task = Literal["train", "refresh"]


class Dataset:
    """One dataset, as `Database.load`, `Database.attach` or `Database.dataset` gives it.

    Attributes
    ----------
    name : str
    loaded : Loaded or None
        On the object that `load` gave, what that load did.
    """

    def __init__(self, server: Server, name: str, loaded: Loaded | None = None) -> None:
        self.server, self.name, self.loaded = server, name, loaded

    def __repr__(self) -> str:
        return f"<pgmiss.Dataset {self.name}>"

    @overload
    def set(self, variable: None = None, **changes: Unpack[Changes]) -> None: ...
    @overload
    def set(self, variable: str, **changes: Unpack[VariableSettings]) -> None: ...
    def set(self, variable: str | None = None, **changes: object) -> None:
        """Change settings of the dataset, or of one variable.

        A change that the published fills may not obey withdraws them until the next `train`.

        Parameters
        ----------
        variable
            The variable to change. With none, the dataset's own settings are changed.
        **changes
            The new settings. None clears one.

        Examples
        --------
        >>> clinic.set(direction="past", max_gap="2 years")
        >>> clinic.set("bmi", lower=10, upper=80)
        >>> clinic.status()["state"]
        'needs training'
        """
        scope, other = (CHANGES, VARIABLE) if variable is None else (VARIABLE, CHANGES)
        for name in changes.keys() & other.keys() - scope.keys():
            raise InputError(
                f"{name} is a setting of a variable. Name one."
                if variable is None
                else f"{name} is a setting of the whole dataset. Name no variable."
            )
        given, reset = checked(changes, scope), [k for k, v in changes.items() if v is None]
        if given.get("unit") and self.status()["kind"] == "readings":
            from pgmiss.ingest.parsing import units

            units.parse(given["unit"])
        if given.get("formula", "none") != "none":
            from pgmiss.meaning import expressions

            expressions.parse(given["formula"])
        with self.server.transaction() as cursor:
            given = datasets.qualified(cursor, given)
            if "outcome_file" not in given:
                datasets.change_settings(cursor, self.name, variable, given, reset)
                return
            from pgmiss.ingest.load import outcomes

            file_ids = outcomes.load(cursor, self.name, given)
            datasets.change_settings(cursor, self.name, None, given, reset)
            outcomes.match(cursor, self.name, file_ids)

    def unmatched_outcomes(self) -> str | None:
        """How many outcomes of a file or table have no subject, and how many subjects no outcome.
        None if all match.

        Examples
        --------
        >>> print(clinic.unmatched_outcomes())
        None
        """
        return self.server.run(datasets.match_outcomes, self.name, required=False)

    def settings(self) -> str:
        """All of the dataset's settings.

        Returns
        -------
        str
            TOML, for `apply_settings` and for the keyword `settings` of `load` and `attach`.

        Examples
        --------
        >>> print(clinic.settings())
        kind = "visits"
        subject = "patient"
        time = "seen_on"
        ...
        """
        from pgmiss.settings.saved import as_toml

        return as_toml(self.server.run(catalog.stored_settings, self.name))

    def apply_settings(self, path: str | PathLike[str]) -> None:
        """Apply all the settings in the TOML file at `path`, or none if one of them is wrong.

        Those that the file leaves out stay as they are.

        Examples
        --------
        >>> from pathlib import Path
        >>> written = Path("clinic.toml").write_text("keep_models = 9")
        >>> clinic.apply_settings("clinic.toml")
        >>> clinic.status()["keep_models"]
        9
        """
        given = with_variables(from_file(Path(path), SOURCE), {})
        # Which columns are the keys is settled by load or attach.
        given = {k: v for k, v in given.items() if k != "subject" and not k.endswith("_column")}
        with self.server.transaction() as cursor:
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
        """Fit a model in this process, score it on hidden cells, and publish its fills.

        A model that is worse than the published one, or than a baseline, is stored and not
        published. What is left out is as it was for the last model.

        Parameters
        ----------
        method
            The imputation method. The first time, the default is "auto".
        seed
            For hiding cells and for the method. The default is 0.
        force
            Publish the model even if it is worse.
        draws
            How many multiple imputations to keep in NAME_draws, such as 20.
        shift
            What to add to a variable's drawn values, for a sensitivity analysis.
        predictor, predictor_options
            The model of the dataset's outcome, and its options.
        cluster
            The address of a Dask scheduler, to run batches and tuning folds.
        on_stage
            Called with a few words as each stage begins, for a progress display.
        **options
            Options of the method, such as ``k=10``.

        Returns
        -------
        JobResult

        Examples
        --------
        >>> result = clinic.train("subject_mean", force=True)
        >>> result.published, clinic.status()["method"]
        (True, 'subject_mean')
        """
        given = {"method": method, "options": options or None, "seed": seed, "force": force or None}
        given |= {"predictor": predictor, "predictor_options": predictor_options or None}
        given |= {"draws": draws, "shift": shift or None}
        return self._run("train", given, on_stage, cluster)

    def refresh(
        self, *, cluster: str | None = None, on_stage: OnStage = lambda stage: None
    ) -> JobResult:
        """Fill the subjects whose rows have changed, with the published model.

        Parameters
        ----------
        cluster, on_stage
            As for `train`.

        Returns
        -------
        JobResult

        Examples
        --------
        >>> clinic.refresh().message
        'Nothing has changed in the data.'
        """
        return self._run("refresh", {}, on_stage, cluster)

    def rollback(
        self,
        model_id: int | None = None,
        *,
        cluster: str | None = None,
        on_stage: OnStage = lambda stage: None,
    ) -> JobResult:
        """Publish a stored model, and fill the dataset with it.

        Parameters
        ----------
        model_id
            One of those that `models` lists. By default it is the one that was published before.
        cluster, on_stage
            As for `train`.

        Returns
        -------
        JobResult

        Examples
        --------
        >>> first = clinic.status()["model_id"]
        >>> second = clinic.train("mean", force=True)
        >>> clinic.rollback().model_id == first
        True
        """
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
        """Leave `train` to a worker.

        Parameters
        ----------
        method, seed, force, draws, shift, predictor, predictor_options, **options
            As for `train`.

        Returns
        -------
        int
            The job's id, for `Database.wait` and `Database.cancel`.

        Examples
        --------
        >>> job = clinic.queue_train("med_impute", k=10)
        >>> db.cancel(job)
        True
        """
        given = (method, _json(options), seed, force, predictor, _json(predictor_options))
        return expect(int, self._call("train", *given, draws, _json(shift)))

    def queue_refresh(self) -> int:
        """Leave `refresh` to a worker, and return the job's id.

        Examples
        --------
        >>> job = clinic.queue_refresh()
        >>> db.jobs()["status"].iloc[-1]
        'queued'
        """
        return expect(int, self._call("refresh"))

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
        """Have a worker run a task at set times. It replaces that task's earlier schedule.

        Parameters
        ----------
        task
            "train" or "refresh".
        cron
            A cron line, such as ``"0 2 * * *"`` for two o'clock each night.
        timezone
            The time zone of the cron line.
        method, predictor, predictor_options, **options
            As for `train`.

        Returns
        -------
        datetime
            The next run.

        Examples
        --------
        >>> next_run = clinic.schedule("train", "0 2 * * *", timezone="Europe/Oslo")
        >>> db.schedules()["cron"].tolist()
        ['0 2 * * *']
        """
        how = (method, options, predictor, predictor_options)
        return self.server.run(
            set_schedule, self.name, Schedule(self.name, task, cron, timezone, *how)
        )

    def unschedule(self, task: Task | None = None) -> bool:
        """Remove the schedule of `task`, or all of them. Returns False if there was none.

        Examples
        --------
        >>> clinic.unschedule("train")
        False
        """
        return bool(self._call("unschedule", task))

    def evaluate(self, methods: Sequence[str] | None = None, *, seed: int = 0) -> "Evaluation":
        """Compare methods on hidden cells, and test whether missingness predicts the outcome.

        Nothing is stored or published.

        Parameters
        ----------
        methods
            The methods to compare. By default they are auto, med_impute and the baselines.
        seed
            For hiding cells and for the methods.

        Returns
        -------
        Evaluation
            Its attributes are `scores`, `signal` and `message`.

        Examples
        --------
        >>> sorted(set(clinic.evaluate(["linear", "mean"]).scores["method"]))
        ['linear', 'mean']
        """
        from pgmiss.jobs import tasks

        methods = [methods] if isinstance(methods, str) else methods
        return tasks.evaluate(self.server, self.name, methods or defaults.COMPARED, seed)

    def report(self, output: str | PathLike[str] | None = None, *, subject: object = None) -> Path:
        """Write one HTML page about the gaps, the fills and how far to trust them.

        Parameters
        ----------
        output
            The file to write. By default it is NAME.html.
        subject
            The subject whose timeline to show. The page names no other.

        Returns
        -------
        pathlib.Path

        Examples
        --------
        >>> clinic.report().name
        'clinic.html'
        """
        from pgmiss.report import render

        with self.server.transaction(snapshot=True) as cursor:
            page = render(cursor, self.name, subject)
        (path := Path(output or f"{self.name}.html")).write_text(page, "utf-8")
        return path

    def drift(self) -> "pd.DataFrame":
        """Each variable's missing share at training, now, and in the rows added since.

        Examples
        --------
        >>> "bmi" in clinic.drift()["variable"].tolist()
        True
        """
        return read_query(self.server, sql.SQL("select * from pgmiss.drift({})").format(self.name))

    def view(self, view: str) -> "pd.DataFrame":
        """Read the whole of one of the dataset's views.

        Parameters
        ----------
        view
            The end of the view's name, such as "by_subject" for NAME_by_subject.

        Returns
        -------
        pandas.DataFrame
            In order of subject and time.

        Examples
        --------
        >>> len(clinic.view("by_subject"))
        60
        """
        from pgmiss.db import export, transfer

        with self.server.transaction(snapshot=True) as cursor:
            return transfer.read_frame(cursor, export.view_query(cursor, self.name, view))

    def imputed(self) -> "pd.DataFrame":
        """The view NAME_imputed: the rows with their gaps filled, and a flag for each fill.

        Examples
        --------
        >>> int(clinic.imputed()["bmi"].isna().sum())
        0
        """
        return self.view("imputed")

    def cells(self) -> "pd.DataFrame":
        """The view NAME_cells: each cell's value, status, method and interval.

        Examples
        --------
        >>> sorted(set(clinic.cells()["status"]))
        ['imputed', 'observed']
        """
        return self.view("cells")

    def missingness(self) -> "pd.DataFrame":
        """The view NAME_missingness: what is missing in each row.

        Examples
        --------
        >>> gaps = clinic.missingness()
        >>> int(gaps["bmi_missing"].sum()) == int(clinic.imputed()["bmi_imputed"].sum())
        True
        """
        return self.view("missingness")

    def dedup(self) -> "pd.DataFrame":
        """The view NAME_dedup: readings merged to one value for each variable and period.

        Examples
        --------
        >>> feed = pgmiss.make_readings(3, 5)
        >>> keys = {"subject": "person", "time": "at", "timezone": "Europe/Oslo"}
        >>> wear = db.load("wear", feed, kind="readings", **keys, amount=["steps"], carry=["*"])
        >>> wear.dedup().columns.tolist()
        ['person', 'at', 'steps'...]
        """
        return self.view("dedup")

    def draws(self) -> "pd.DataFrame":
        """The view NAME_draws: the multiple imputations, each a whole copy of the rows.

        Examples
        --------
        >>> result = clinic.train(draws=2, force=True)
        >>> clinic.draws()["draw"].unique().tolist()
        [1, 2]
        """
        return self.view("draws")

    def predicted(self) -> "pd.DataFrame":
        """The view NAME_predicted: the outcome as predicted from each row.

        Examples
        --------
        >>> clinic.set(outcome="systolic", horizon="next")
        >>> result = clinic.train(predictor="last")
        >>> len(clinic.predicted()) == len(clinic.imputed())
        True
        """
        return self.view("predicted")

    def forecast(self) -> "pd.DataFrame":
        """The view NAME_forecast: what is predicted from each subject's latest row.

        Examples
        --------
        >>> clinic.set(outcome="systolic", horizon="next")
        >>> result = clinic.train(predictor="last")
        >>> len(clinic.forecast())
        60
        """
        return self.view("forecast")

    def export(self, output: str | PathLike[str] | IO[bytes], view: str = "imputed") -> None:
        """Write a view to a file.

        Parameters
        ----------
        output
            A path that ends in .csv, .csv.gz, .xlsx or .parquet; or an open binary file, for CSV.
        view
            The end of the view's name.

        Examples
        --------
        >>> clinic.export("cells.parquet", view="cells")
        """
        from pgmiss.db import export

        with self.server.transaction(snapshot=True) as cursor:
            query = export.view_query(cursor, self.name, view)
            if isinstance(output, str | PathLike):
                export.write_file(cursor, query, Path(output))
            else:
                export.write_csv(cursor, query, output)

    def status(self) -> dict[str, Any]:
        """This dataset's row of pgmiss.datasets.

        Examples
        --------
        >>> clinic.status()["state"]
        'fresh'
        """
        with self.server.transaction(snapshot=True) as cursor:
            catalog.require(cursor, self.name)
            return records(cursor, "select * from pgmiss.datasets where name = %s", [self.name])[0]

    def variables(self) -> "pd.DataFrame":
        """This dataset's rows of pgmiss.variables: types, settings and what was learned.

        Examples
        --------
        >>> clinic.variables().set_index("variable").loc["bmi", "type"]
        'continuous'
        """
        return self._catalog("variables", "position")

    def models(self) -> "pd.DataFrame":
        """This dataset's rows of pgmiss.models: the stored models, published or not.

        Examples
        --------
        >>> clinic.models()[["method", "published"]]
           method  published
        0  linear       True
        """
        return self._catalog("models", "model_id")

    def scores(self) -> "pd.DataFrame":
        """This dataset's rows of pgmiss.scores: each model's errors, beside the baselines'.

        Examples
        --------
        >>> sorted(set(clinic.scores()["method"]))
        ['last', 'linear', 'mean', 'subject_mean']
        """
        return self._catalog("scores", "model_id, variable nulls first, metric, value")

    def grant_read(self, role: str) -> None:
        """Let `role` read the views, as far as it may read the source.

        Examples
        --------
        >>> clinic.grant_read("reader")
        """
        self._call("grant_read", role)

    def revoke_read(self, role: str) -> None:
        """Undo `grant_read` for `role`.

        Examples
        --------
        >>> clinic.revoke_read("reader")
        """
        self._call("revoke_read", role)

    def forget(self, subject: object) -> str:
        """Remove `subject` from all that pgmiss stores, models included.

        Returns a message that says what is left for you to do.

        Examples
        --------
        >>> message = clinic.forget(7)
        >>> 7 in clinic.imputed()["patient"].tolist()
        False
        """
        return str(self._call("forget", str(subject)))

    def detach(self) -> None:
        """Drop the views and fills, so that the source can be altered. `attach` undoes it.

        Examples
        --------
        >>> clinic.detach()
        >>> clinic.status()["state"]
        'detached'
        """
        self._call("detach")

    def drop(self) -> None:
        """Remove the dataset and its models, and its table if `load` made it.

        Examples
        --------
        >>> clinic.drop()
        >>> len(db.status())
        0
        """
        self._call("drop_dataset")

    def _call(self, function: str, *arguments: object) -> object:
        return self.server.run(call, f"pgmiss.{function}", self.name, *arguments)

    def _run(
        self, task: str, given: dict[str, Any], on_stage: OnStage, cluster: str | None
    ) -> JobResult:
        from pgmiss.jobs import tasks

        arguments = {name: value for name, value in given.items() if value is not None}
        with self.server.session() as server:
            return tasks.run_here(server, self.name, task, as_json(arguments), on_stage, cluster)

    def _catalog(self, view: str, order: str) -> "pd.DataFrame":
        query = sql.SQL("select * from {} where dataset = {} order by {}")
        return read_query(
            self.server, query.format(sql.Identifier("pgmiss", view), self.name, sql.SQL(order))
        )


def read_query(server: Server, query: sql.Composable) -> "pd.DataFrame":
    from pgmiss.db.transfer import read_frame

    with server.transaction(snapshot=True) as cursor:
        return read_frame(cursor, query)


def set_schedule(cursor: Cursor, name: str, entry: Schedule) -> datetime:
    """Gives the next run."""
    when = (entry.task, entry.cron, entry.timezone)
    how = (entry.method, _json(entry.options), entry.predictor, _json(entry.predictor_options))
    return expect(datetime, call(cursor, "pgmiss.schedule", name, *when, *how))


def _json(options: dict[str, Any] | None) -> Jsonb | None:
    return Jsonb(as_json(options)) if options else None
