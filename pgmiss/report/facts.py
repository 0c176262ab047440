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
from pgmiss.db.query import Cursor, call, expect, fetch, records, scalar
from pgmiss.db.transfer import read_frame
from pgmiss.errors import InputError

MOST_CHARTED = 12
_SAMPLED_CELLS, _TIMELINE_ROWS = 600_000, 90
# A level or a device that fewer subjects share may be someone's name.
_FEWEST_SHARING = 3


@dataclass(frozen=True)
class Summary:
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


@dataclass(frozen=True)
class PublishedModel:
    """A row of pgmiss.models."""

    is_predictor: bool
    parameters: dict[str, Any]
    summary: dict[str, Any]


class Facts:
    def __init__(self, cursor: Cursor, name: str, subject: object) -> None:
        self._cursor, self._name, self.subject = cursor, name, subject
        catalog.attached(cursor, name)
        query = "select *, now() from pgmiss.datasets where name = %s"
        [self.about] = fetch(cursor, Summary, query, [name])

    @cached_property
    def totals(self) -> dict[str, object]:
        query = "select count(*) as subjects, coalesce(sum(row_count), 0)::bigint as rows from {}"
        return records(self._cursor, sql.SQL(query).format(self._view("by_subject")))[0]

    @cached_property
    def questions(self) -> pd.DataFrame:
        """With the most missing first."""
        query = "select * from {} order by missing_share desc nulls last, variable"
        return self._read(query, self._view("by_question"))

    @cached_property
    def patterns(self) -> pd.DataFrame:
        return self._read(
            "select * from {} order by row_count desc limit 5", self._view("patterns")
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self._read(
            "select * from pgmiss.scores where dataset = {} and published", self._name
        )

    @cached_property
    def models(self) -> dict[bool, PublishedModel]:
        """The published ones, by whether they are the predictor."""
        query = "select * from pgmiss.models where dataset = %s and published"
        return {
            row.is_predictor: row
            for row in fetch(self._cursor, PublishedModel, query, [self._name])
        }

    @property
    def landmark(self) -> str | None:
        return describe_landmark(self.models[True].summary)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Those of a sample of subjects, with the time as days or units since their first row."""
        rows = _SAMPLED_CELLS // len(self.questions)
        query = """
            select array(select subject::text from (
                select {subject} as subject,
                    sum(row_count) over (order by md5({subject}::text)) - row_count as ahead
                from {view} where {subject} is not null) ordered where ahead < {rows})"""
        names = {"subject": sql.Identifier(self.about.subject_column), "rows": rows}
        chosen = scalar(self._cursor, sql.SQL(query).format(view=self._view("by_subject"), **names))
        cells = self._cells(sql.SQL("{} = any ({})").format(names["subject"], chosen))
        sharing = cells.groupby(["variable", "value_text"])["subject"].transform("nunique")
        return cells.assign(
            value_text=cells["value_text"].mask(sharing < _FEWEST_SHARING, "(rare)")
        )

    @cached_property
    def timeline(self) -> pd.DataFrame:
        """The asked subject's cells; else those of one with a fair mix of values and fills."""
        cells = self.cells
        if self.subject is not None:
            clause = call(self._cursor, "pgmiss._row_filter", self._name, str(self.subject), None)
            if (cells := self._cells(sql.SQL(expect(str, clause)))).empty:
                raise InputError(f"Dataset {self._name!r} has no such subject. Check its id.")
        ages = cells.groupby("subject")["elapsed"].rank(method="dense", ascending=False)
        coded = self.cells["variable"][self.cells["value_text"].notna()].unique()
        numbers = cells["value_text"].isna() & ~cells["variable"].isin(coded)
        cells = cells[(ages <= _TIMELINE_ROWS) & cells["value"].notna() & numbers]
        mix = cells.groupby(["subject", "variable"])["filled"].agg(["sum", "count"])
        merit: Any = np.minimum(2 * mix["sum"], mix["count"] - mix["sum"])
        if merit.empty:
            return cells
        subject = merit.groupby("subject").sum().idxmax()
        shown = merit[subject].nlargest(3).index
        chosen: pd.DataFrame = cells[(cells["subject"] == subject) & cells["variable"].isin(shown)]
        return chosen

    @cached_property
    def agreement(self) -> pd.DataFrame:
        if self.about.kind != "readings":
            return pd.DataFrame()
        query = (
            "select * from {} where lower_limit is not null order by periods desc, 1, 2, 3 limit 24"
        )
        pairs = self._read(query, self._view("agreement"))
        devices = pairs[["device", "other_device"]]
        common = set(devices[pairs["subjects"] >= _FEWEST_SHARING].to_numpy().ravel())
        rare = sorted(set(devices.to_numpy().ravel()) - common) if self.subject is None else []
        names = {device: f"device {number}" for number, device in enumerate(rare, 1)}
        return pairs.assign(**devices.replace(names))

    def _cells(self, where: sql.Composable) -> pd.DataFrame:
        cells = self._read(
            """
            select {}::text as subject, {} as moment, variable, value, value_text, lower, upper,
                status = 'observed' as observed, method is not null as filled,
                status not in ('observed', 'not applicable') as missing
            from {} where {} limit {}""",
            *map(sql.Identifier, (self.about.subject_column, self.about.time_column)),
            self._view("cells"),
            where,
            4 * _SAMPLED_CELLS,
        )
        if len(cells) and is_string_dtype(cells["moment"]):
            raise InputError(
                f"Column {self.about.time_column!r} has a date that is infinite, BC or after 9999, "
                "which cannot be charted. Correct or delete its row."
            )
        elapsed: Any = cells["moment"] - cells.groupby("subject")["moment"].transform("min")
        days = elapsed / pd.Timedelta(days=1) if elapsed.dtype.kind == "m" else elapsed
        return cells.assign(elapsed=days.astype(float)).drop(columns="moment")

    def _view(self, view: str) -> sql.Identifier:
        return sql.Identifier("pgmiss", f"{self._name}_{view}")

    def _read(self, query: str, *parts: Any) -> pd.DataFrame:
        return read_frame(self._cursor, sql.SQL(query).format(*parts))
