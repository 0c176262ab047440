"""The catalog's datasets and columns as typed rows, and the queries that read them.

A row type has a field for each stored column that Python uses, and ignores the rest. So a new
setting needs a field only where Python code reads it, and never a change to a query.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pgmiss.db.query import Cursor, build, call, expect, fetch, optional, records, scalar


@dataclass(frozen=True)
class DatasetRow:
    """A row of pgmiss_private.dataset. The migrations explain its columns."""

    id: int
    name: str
    kind: str
    loaded: bool
    source_name: str
    revision: int
    tracking: str | None  # compared, to tell whether a plan of changes still holds
    refreshed_at: datetime | None
    model_id: int | None
    predictor_id: int | None
    direction: Literal["both", "past"]
    estimate: Literal["mean", "median"]
    max_gap: float | None
    step: str | None
    timezone: str | None
    keep_fresh: bool
    outcome: dict[str, object] | None
    reading_columns: dict[str, str] | None
    answer_columns: list[str] | None
    file_options: dict[str, object]
    identifiers: list[str]
    shared: dict[str, Any]


@dataclass(frozen=True)
class ColumnRow:
    """A row of pgmiss_private.dataset_column: a variable, a carried column, or a key."""

    position: int
    name: str
    type: str
    storage: str
    levels: list[str] | None
    constant: bool | None
    lower: float | None
    upper: float | None
    unit: str | None
    label: str | None
    value_labels: dict[str, str] | None
    missing_codes: list[str] | None
    refused_codes: list[str] | None
    dont_know_codes: list[str] | None
    inherited: dict[str, Any]
    skip_if: str | None
    measure: str | None
    rule: str | None
    always_measured: bool | None
    blank: str | None
    rising: bool | None
    wraps_at: float | None
    formula: str | None
    censored_column: str | None
    day_starts: str | None
    real_values: list[str] | None
    notes: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    """The outcome's settings. Lengths of time are in days, or in the time column's own numbers."""

    name: str
    label: str  # for messages, such as "hba1c >= 7"
    type: str
    storage: str
    levels: list[str] | None
    dated: bool  # the time column holds dates or timestamps
    ahead: bool  # a later value is predicted: at the horizon or, with none, in the next row
    horizon: float | None
    tolerance: float | None  # how far from the horizon a row may lie
    until: float | None  # set only where each subject has one outcome
    threshold: str | None = None
    confirm: Sequence[str] = ()  # inputs that the user says are no leaks


@dataclass(frozen=True)
class AttachedDataset(DatasetRow):
    """A dataset whose source can be read, as jobs see it."""

    period: float | None  # the step, in days or in the time column's own numbers
    definition: str  # JSON of the settings that an imputer depends on
    predictor_definition: str  # and of those that a predictor depends on
    hindsight: str | None  # a variable that would reveal the future to fills from the past
    target: Outcome | None

    @property
    def sampled_cells(self) -> int:
        """The most cells that training reads. No method gains from more; outcomes are scarce."""
        return 40_000_000 if self.outcome else 8_000_000


@dataclass(frozen=True)
class AttachedColumn(ColumnRow):
    """A key or variable of an attached dataset, with the SQL types that it has now."""

    alias: str  # its name in private views
    is_variable: bool
    sql_type: str
    filled_type: str
    filled_with_probability: bool  # it holds 0 and 1, and is filled with the probability of 1
    max_gap: float | None  # in days, or in the time column's own numbers; infinite for no limit
    has_limits: bool  # its cells may be censored, so its rows come with their bounds


@dataclass(frozen=True)
class StoredDataset(DatasetRow):
    """A dataset as a load finds it. It may be detached, or have lost its table."""

    source: str | None  # the table's SQL name; None if it was dropped
    types: dict[str, str]  # the SQL type of each of the table's columns, in order
    roles: dict[str, str]  # each catalog column's type, such as subject or continuous


def names(cursor: Cursor) -> list[str]:
    """Of the datasets that this role may see."""
    return [str(name) for (name,) in cursor.execute("select name from pgmiss.datasets")]


def require(cursor: Cursor, name: str) -> None:
    """Raise InputError if there is no such dataset."""
    call(cursor, "pgmiss_private.find", name)


def attached(cursor: Cursor, name: str) -> AttachedDataset:
    """Raises if there is no such dataset, or if it is detached."""
    query = """
        select d.*, pgmiss_private.check_attached(d), pgmiss_private.definition(d.id)::text,
            (select pgmiss_private.duration(d.id, 'step', step) where step is not null) as period,
            pgmiss_private.definition_for(d.id, true)::text as predictor_definition,
            pgmiss_private.withheld_variable(d) as hindsight,
            case when outcome is not null then outcome || to_jsonb(pgmiss_private.outcome_of(d))
                || jsonb_build_object('ahead', outcome ? 'horizon') end as target
        from pgmiss_private.find(%s) d
    """
    [record] = records(cursor, query, [name])
    if target := optional(dict[str, object], record["target"]):
        record["target"] = build(Outcome, target)
    return build(AttachedDataset, record)


def attached_columns(cursor: Cursor, dataset: AttachedDataset) -> list[AttachedColumn]:
    """The keys and the variables, in order."""
    query = """
        select live.*, c.*, pgmiss_private.has_limits(c.dataset_id, c.position),
            -- A condition that names the column needs a level to test.
            c.zero_or_one and c.position not in (
                select token.place from pgmiss_private.variables_of(%(id)s) asked,
                    pgmiss_private.condition_tokens(%(id)s, asked.skip_if) token
                where asked.skip_if is not null and token.place is not null
            ) as filled_with_probability,
            case when c.max_gap = 'none' then 'infinity' when c.max_gap is not null
                then pgmiss_private.duration(c.dataset_id, 'max_gap', c.max_gap) end as max_gap
        from pgmiss_private.columns(%(id)s) live
        join pgmiss_private.dataset_column c on (c.dataset_id, c.position) = (%(id)s, live.place)
        where live.type <> 'carried' order by live.place
    """
    return fetch(cursor, AttachedColumn, query, {"id": dataset.id})


def lock_stored(cursor: Cursor, name: str) -> StoredDataset | None:
    """Check and lock the name, and give the dataset that has it, if one does."""
    call(cursor, "pgmiss_private.check_name", name)
    call(cursor, "pgmiss_private.lock_name", name)
    query = """
        select d.*, source::text, (
                select coalesce(json_object_agg(c.name, c.base::text order by c.number), '{}')
                from pgmiss_private.relation_columns(source) c) as types,
            (select json_object_agg(c.name, c.type) from pgmiss_private.dataset_column c
                where c.dataset_id = d.id) as roles
        from pgmiss_private.dataset d,
            coalesce(pgmiss_private.source_of(d.id), to_regclass(d.source_name)) source
        where d.name = %s
    """
    return next(iter(fetch(cursor, StoredDataset, query, [name])), None)


def variables(cursor: Cursor, dataset: DatasetRow | None) -> dict[str, ColumnRow]:
    """Every column but the subject and the time, by name. Empty with no dataset."""
    query = """
        select * from pgmiss_private.dataset_column
        where dataset_id = %s and type not in ('subject', 'time')
    """
    return {row.name: row for row in fetch(cursor, ColumnRow, query, [dataset and dataset.id])}


def stored_settings(cursor: Cursor, name: str) -> dict[str, Any]:
    """Every stored column of the dataset by name, for code that goes by the table of settings.

    `columns` has the same for each of its columns, in order. `loaded_outcomes` is the table that
    was made of a file of outcomes, if there is one.
    """
    query = """
        select d.*, pgmiss_private.loaded_outcomes(d)::text as loaded_outcomes, (
            select json_agg(to_jsonb(c) order by position) from pgmiss_private.dataset_column c
            where c.dataset_id = d.id) as columns
        from pgmiss_private.find(%s) d
    """
    return records(cursor, query, [name])[0]


def source_view(cursor: Cursor, name: str) -> str:
    """The view of a dataset's source in which its keys are called subject and time."""
    query = "select pgmiss_private.object('source', id) from pgmiss_private.find(%s)"
    return expect(str, scalar(cursor, query, [name]))
