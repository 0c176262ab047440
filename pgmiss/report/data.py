"""What the report shows, read from a dataset's views."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype
from psycopg import sql

from pgmiss.core.results import describe_landmark
from pgmiss.db import catalog
from pgmiss.db.query import Cursor, call, expect, fetch, qualified_name, quoted, records, scalar
from pgmiss.db.transfer import read_frame
from pgmiss.errors import InputError

_SAMPLED_CELLS, _TIMELINE_ROWS = 600_000, 90
# A level or a device that fewer subjects share may be someone's name.
_FEWEST_SHARING = 3


@dataclass(frozen=True)
class DatasetStatus:
    """The dataset's row of pgmiss.datasets, and the time of the report."""

    name: str
    kind: str
    state: str
    stale: bool
    subject_column: str
    time_column: str
    time_unit: str
    outcome: str | None
    model_id: int | None
    method: str | None
    now: datetime


class ReportData:
    """`subject` is the one to chart, or None for any."""

    def __init__(self, cursor: Cursor, name: str, subject: object) -> None:
        self._cursor, self._name, self.subject = cursor, name, subject
        catalog.attached(cursor, name)
        query = "select *, now() from pgmiss.datasets where name = %s"
        [self.dataset] = fetch(cursor, DatasetStatus, query, [name])
        query = "select count(*) as subjects, coalesce(sum(row_count), 0)::bigint as rows from "
        [self.totals] = records(cursor, query + self._view("by_subject"))
        self.variables = self._read(
            "by_question", "order by missing_share desc nulls last, variable"
        )
        # The commonest sets of variables that are missing together.
        self.patterns = self._read("patterns", "order by row_count desc limit 5")
        query = f"select * from pgmiss.scores where dataset = {sql.quote(name)} and published"
        self.scores = read_frame(cursor, query)
        query = "select variable, inferred from pgmiss.variables "
        query += "where dataset = %s and inferred is not null order by position"
        self.inferred = records(cursor, query, [name])
        self.parameters = self._of_published("parameters", is_predictor=False)
        self.predictor_summary = self._of_published("summary", is_predictor=True)
        self.landmark = describe_landmark(self.predictor_summary)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The cells of a sample of subjects, with rare levels masked."""
        subject = quoted(self.dataset.subject_column)
        query = f"""
            select array(select subject::text from (
                select {subject} as subject,
                    sum(row_count) over (order by md5({subject}::text)) - row_count as ahead
                from {self._view("by_subject")} where {subject} is not null
            ) ordered where ahead < {_SAMPLED_CELLS // len(self.variables)})"""
        chosen = sql.quote(scalar(self._cursor, query), self._cursor)
        cells = self._cells(f"{subject} = any ({chosen})")
        sharing = cells.groupby(["variable", "value_text"])["subject"].transform("nunique")
        return cells.assign(
            value_text=cells["value_text"].mask(sharing < _FEWEST_SHARING, "(rare)")
        )

    @cached_property
    def timeline(self) -> pd.DataFrame:
        """One subject's latest cells of up to three numeric variables.

        Unless a subject was asked for, it is one with a good mix of observed and filled values.
        """
        cells = self.cells
        if self.subject is not None:
            clause = call(self._cursor, "pgmiss._row_filter", self._name, str(self.subject), None)
            if (cells := self._cells(expect(str, clause))).empty:
                raise InputError(f"Dataset {self._name!r} has no such subject. Check its id.")
        recency = cells.groupby("subject")["elapsed"].rank(method="dense", ascending=False)
        coded = self.cells["variable"][self.cells["value_text"].notna()].unique()
        numbers = cells["value_text"].isna() & ~cells["variable"].isin(coded)
        cells = cells[(recency <= _TIMELINE_ROWS) & cells["value"].notna() & numbers]
        mix = cells.groupby(["subject", "variable"])["filled"].agg(["sum", "count"])
        balance: Any = np.minimum(2 * mix["sum"], mix["count"] - mix["sum"])
        if balance.empty:
            return cells
        subject = balance.groupby("subject").sum().idxmax()
        shown = balance[subject].nlargest(3).index
        chosen: pd.DataFrame = cells[(cells["subject"] == subject) & cells["variable"].isin(shown)]
        return chosen

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """Pairs of devices. One that few subjects have gets a number in place of its name."""
        if self.dataset.kind != "readings":
            return pd.DataFrame()
        pairs = self._read(
            "agreement", "where lower_limit is not null order by periods desc, 1, 2, 3 limit 24"
        )
        devices = pairs[["device", "other_device"]]
        common = set(devices[pairs["subjects"] >= _FEWEST_SHARING].to_numpy().ravel())
        rare = sorted(set(devices.to_numpy().ravel()) - common) if self.subject is None else []
        names = {device: f"device {number}" for number, device in enumerate(rare, 1)}
        return pairs.assign(**devices.replace(names))

    def _cells(self, where: str) -> pd.DataFrame:
        """`elapsed` is the time since the subject's first row, in days or the time's own units."""
        query = f"""
            select {quoted(self.dataset.subject_column)}::text as subject,
                {quoted(self.dataset.time_column)} as moment,
                variable, value, value_text, lower, upper,
                status = 'observed' as observed, method is not null as filled,
                status not in ('observed', 'not applicable') as missing
            from {self._view("cells")} where {where} limit {4 * _SAMPLED_CELLS}"""
        cells = read_frame(self._cursor, query)
        if len(cells) and is_string_dtype(cells["moment"]):
            raise InputError(
                f"Column {self.dataset.time_column!r} has a date that is infinite, BC or after "
                "9999, which cannot be charted. Correct or delete its row."
            )
        elapsed: Any = cells["moment"] - cells.groupby("subject")["moment"].transform("min")
        days = elapsed / pd.Timedelta(days=1) if elapsed.dtype.kind == "m" else elapsed
        return cells.assign(elapsed=days.astype(float)).drop(columns="moment")

    def _of_published(self, column: str, is_predictor: bool) -> dict[str, Any]:
        """That column of the published imputer or predictor. Empty if there is none."""
        query = f"select {column} from pgmiss.models "
        query += "where dataset = %s and published and is_predictor = %s"
        return expect(dict[str, Any], scalar(self._cursor, query, [self._name, is_predictor]) or {})

    def _read(self, view: str, clauses: str) -> pd.DataFrame:
        return read_frame(self._cursor, f"select * from {self._view(view)} {clauses}")

    def _view(self, view: str) -> str:
        return qualified_name("pgmiss", f"{self._name}_{view}")
