"""Loading rows that have a column for each variable, in memory that does not grow with the file.

The file is read twice: for its types, and then for its rows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from pgmiss.core.results import Loaded, count
from pgmiss.db import datasets
from pgmiss.db import load as tables
from pgmiss.db.catalog import StoredDataset
from pgmiss.errors import InputError
from pgmiss.ingest import pivot
from pgmiss.ingest.batch import Batch, Metadata
from pgmiss.ingest.column_names import check_storable, require_columns
from pgmiss.ingest.load import censored_columns, plausibility
from pgmiss.ingest.load.censored_columns import is_named_as_one
from pgmiss.ingest.load.plausibility import Sample
from pgmiss.ingest.load.request import Request
from pgmiss.ingest.parsing import censored
from pgmiss.ingest.parsing.conversion import convert
from pgmiss.ingest.parsing.numbers import is_word
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.parsing.sql_types import NUMBER_TYPES, TEXT
from pgmiss.ingest.report import LoadReport
from pgmiss.settings import CODES, SOURCE

# The shorthands that give columns a type, such as carry.
_ROLE_OPTIONS = {n: str(s.means[1]) for n, s in SOURCE.items() if s.means and s.means[0] == "type"}
# What R and pandas call the row numbers that they write, or read back.
_ROW_NAMES = ("row_name", "Unnamed: 0", "...1")


def load(request: Request) -> Loaded:
    cursor, known, rows = request.cursor, request.known, _Rows(request)
    request.check_not_renamed(known.roles if known else ())
    if known and request.append:
        request.report.keep_censoring(known.file_options, request.options)
    types = rows.infer_types()
    new = {
        name: kind
        for name, kind in types.items()
        if request.append and name not in request.stored_types
    }
    unasked = [name for name in new if name not in rows.besides.values()]
    if unasked and not request.options.get("add_columns"):
        request.report.fail(
            f"The dataset has no column {', '.join(map(repr, unasked))}. Correct the name, leave "
            "it out of --columns, or take it in with --add-columns."
        )
    table = request.table
    if table and new:
        tables.add_columns(cursor, table, new)
    elif known and table and not request.append:
        tables.empty_table(cursor, known, types)
    stored_in = table or tables.create_table(cursor, request.name, types)
    staging = tables.Staging(cursor, stored_in, types, rows.besides)
    for columns, numbers in rows.converted(types):
        staging.add(columns, numbers)
    request.report.check_skipped()
    if not staging.rows and not request.append:
        raise request.nothing_read(
            "There is a header but no row that can be used. Load a file with rows."
        )
    request.report.on_stage("Storing")
    staging.close()
    _check_values(request, staging, stored_in, types, rows)
    corrected, stored = _resolve_conflicts(request, staging), staging.store()
    if not table:
        # After the rows, since building an index at once is faster than growing it.
        tables.add_key(cursor, stored_in, types)
    if not request.append:
        tables.analyze_keys(cursor, stored_in, types)
    if new or request.has_settings(rows.settings):
        datasets.attach(cursor, request.name, stored_in, rows.settings, True, request.append)
    if request.append:
        datasets.check_spans(cursor, request.name, appended=True)
    else:
        datasets.update(cursor, request.name, answer_columns=rows.answer_columns)
    absent = tuple(name for name in request.stored_types if name not in types)
    return Loaded(
        staging.entries if rows.answer_columns else staging.rows, stored, absent, corrected
    )


class _Rows:
    """A file's batches, made wide if they are a survey's answers."""

    def __init__(self, request: Request) -> None:
        self._request, self.settings = request, request.settings({})
        self.roles = _roles(self.settings, request.known, request.append)
        self._keys = [
            n for role in ("subject", "time") for n in self.roles if self.roles[n] == role
        ]
        self._profile = Profile(request.options, self.roles)
        self._pivot: pivot.AnswerPivot | None = None
        self.answer_columns: list[str] | None = None
        self.besides: dict[str, str] = {}  # each variable's censored_column
        self._left_out: list[str] = []
        request.report.subject = self._keys[0]

    def _batches(self, report: LoadReport) -> Iterator[Batch]:
        outcome = [self._request.options[o] for o in {"outcome"} & self._request.options.keys()]
        for at, table in enumerate(self._request.source.batches(self._keys)):
            report.count_batch(table)
            if self._request.kind == "surveys":
                table = self._with_answer_names(table, first=not at and not self._profile.complete)
            parts = (
                self._pivot.to_wide(report.skipping_bad_rows(table, self._pivot.check_questions))
                if self._pivot
                else [table]
            )
            yield from (part.respelled([*self.roles, *outcome]) for part in parts)

    def _with_answer_names(self, table: Batch, first: bool) -> Batch:
        request = self._request
        table = table.respelled(pivot.likely_columns(request.options, request.known))
        if first:
            given = {k: v for k, v in request.options.items() if k in pivot.OPTIONS}
            found = datasets.find_answer_columns(
                request.cursor, request.name, given, [*table.columns]
            )
            if found:
                carried = [n for n in request.options.get("carry", ()) if n in table.columns]
                self.answer_columns, self._left_out = found, carried
                self._pivot = pivot.AnswerPivot(found[0], found[1], [*carried, *_ROW_NAMES])
        return table

    def _word_codes(self, name: str, facts: dict[str, Any]) -> dict[str, str]:
        """The column's codes that are no numbers, each with its setting."""
        if name in self._keys:
            return {}
        stated = self.settings["variables"].get(name, {})
        codes = self._request.codes(name, self.settings, stated, facts)
        return {code: setting for code, setting in codes.items() if is_word(code)}

    def infer_types(self) -> dict[str, str]:
        """Each column's SQL type: the subject's, the time's, then the others'."""
        request, profile, described = self._request, self._profile, Metadata()
        quiet = LoadReport({"skip_bad_rows": request.report.skip_bad_rows}, request.report.dry_run)
        with quiet.skipped_file:
            for table in self._batches(quiet):
                request.report.on_stage(f"Reading ({table.progress:.0%})")
                check_storable(profile.columns.keys() | table.columns.keys())
                described |= table.metadata
                profile.add(
                    table, {n: self._word_codes(n, described.get(n, {})) for n in table.columns}
                )
        profile.complete, names = True, list(dict.fromkeys([*self._keys, *profile.columns]))
        questions = self._pivot.questions if self._pivot else set()
        names.sort(key=lambda name: name if name in questions else "")
        for name in _ROW_NAMES:
            if name in names and name not in self.roles and profile.columns[name].is_all_integers:
                names.remove(name)
        self._describe_columns(names, described)
        return self._with_censored_columns(
            {name: request.stored_types.get(name) or profile.sql_type(name) for name in names}
        )

    def _with_censored_columns(self, types: dict[str, str]) -> dict[str, str]:
        request, variables = self._request, self.settings["variables"]
        known = censored_columns.stated(request, variables)
        self.besides = censored_columns.choose(request, self._profile, types, known)
        for name, beside in self.besides.items():
            if beside not in request.stored_types:
                variables[name] = variables.get(name, {}) | {"censored_column": beside}
        types = censored_columns.with_columns(types, self.besides, request.stored_types)
        check_storable(types.keys() | request.stored_types.keys())
        return types

    def _describe_columns(self, names: list[str], described: Metadata) -> None:
        request, profile = self._request, self._profile
        facts = {name: described.get(name, {}) for name in names[2:]}
        for name in names[2:]:
            column = profile.columns[name]
            # Neither is a category, however few their values.
            if name in _ROW_NAMES or (column.is_mostly_dates and profile.sql_type(name) == TEXT):
                facts[name] = {"type": "carried"} | facts[name]
            elif name not in self.roles and column.has_bands and not is_named_as_one(name):
                facts[name] = {"type": "categorical"} | facts[name]
        self.settings = settings = request.settings({n: each for n, each in facts.items() if each})
        settings["carry"] = [
            name for name in settings.get("carry", ()) if name not in self._left_out
        ]
        for option in pivot.OPTIONS if request.kind == "surveys" else ():
            settings.pop(option, None)
        profile.roles = self.roles = _roles(settings, request.known, request.append)
        named = (each for key in _ROLE_OPTIONS for each in settings.get(key, ()))
        besides = censored_columns.stated(request, settings["variables"]).values()
        present = [*names, *request.stored_types, *besides]
        require_columns((each for each in named if each != settings.get("outcome")), present)
        if len(names) < 3:
            raise InputError("There is no column but the subject and time. Add those to fill.")

    def converted(self, types: dict[str, str]) -> Iterator[tuple[dict[str, pa.Array], pa.Array]]:
        request, report = self._request, self._request.report
        stand_ins = {key: datasets.numeric_code(request.cursor, key) for key in CODES}
        for table in self._batches(report):
            table = report.skipping_bad_rows(table, self._joined)
            for name in table.columns.keys() & types.keys() - set(self._keys):
                if types[name] != TEXT:
                    words = self._word_codes(name, table.metadata.get(name, {})).items()
                    numeric = types[name] in NUMBER_TYPES
                    given = {
                        w: str(n) if numeric and (n := stand_ins[key]) else None for w, key in words
                    }
                    table = report.replace_non_numbers(table, name, given)
            yield report.skipping_bad_rows(table, partial(self._convert, types=types))

    def _joined(self, table: Batch) -> Batch:
        """With the file's own censored columns written into their variables' cells."""
        for name, beside in self.besides.items():
            if beside in table.columns:
                table = censored.joined(table, name, beside, self._profile)
        return table

    def _convert(self, table: Batch, types: dict[str, str]) -> tuple[dict[str, pa.Array], pa.Array]:
        stored = self._request.stored_types
        table = censored_columns.moved(table, self.besides, self._profile)
        columns = {
            name: convert(table, name, self.roles.get(name), kind, self._profile, name in stored)
            for name, kind in types.items()
            if name in table.columns
        }
        for name, beside in self.besides.items():
            if beside in columns:
                self._request.report.count_censored(name, len(columns[beside].drop_null()))
        return columns, table.row_numbers


def _roles(options: dict[str, Any], known: StoredDataset | None, append: bool) -> dict[str, str]:
    """Each column's role, as far as it is stated or was stored before."""
    roles: dict[str, str] = dict(known.roles) if known else {}
    for role, option in (("subject", "subject"), ("time", "time_column")):
        before = next((column for column in roles if roles[column] == role), None)
        column = options.get(option) or before
        if column is None:
            raise InputError(f"A new dataset needs its {role} column. Name it with --{role}.")
        if before not in (None, column):
            if append:
                raise InputError(
                    f"The dataset's {role} column is {before!r}. Leave --{role} out, and if the "
                    f"file calls it otherwise, give --rename {column}={before}."
                )
            roles.pop(str(before))
        if role == "time" and roles.get(column) == "subject":
            raise InputError(f"Column {column!r} is given as both subject and time. Name two.")
        roles[column] = role
    for option, role in _ROLE_OPTIONS.items():
        for column in options.get(option) or ():
            if roles.get(column) not in ("subject", "time"):
                roles[column] = role
    return {column: "continuous" if role == "integer" else role for column, role in roles.items()}


def _check_values(
    request: Request, staging: tables.Staging, table: str, types: dict[str, str], rows: _Rows
) -> None:
    measured = (name for name in types if rows.roles.get(name) in (None, "continuous"))
    names = [name for name in measured if types[name] in NUMBER_TYPES]
    columns, variables = [*list(types)[:2], *names], rows.settings["variables"]

    def samples(source: str, selected: list[str]) -> dict[str, Sample]:
        subjects, _, *values = tables.sample(request.cursor, source, selected).columns
        ids = subjects.to_numpy()
        return {
            name: plausibility.usable(request, name, ids, each.to_numpy(), variables.get(name, {}))
            for name, each in zip(names, values, strict=True)
        }

    staged = samples("pg_temp.pgmiss_staged", [staging.aliases[name] for name in columns])
    stored = samples(table, columns) if request.append else {}
    for name, new in staged.items():
        if name not in rows.roles:
            plausibility.check_serial_column(request, name, new.values)
        if request.append:
            plausibility.check_scale(request, name, new, stored[name])


def _resolve_conflicts(request: Request, staging: tables.Staging) -> int:
    """Gives the number of stored rows that were corrected."""
    if not (listed := staging.conflicts()):
        return 0
    if "repeats" not in request.options:
        request.report.fail(
            f"Rows with the same subject and time disagree:\n{listed}\nNothing was loaded. Correct "
            "them, or say which value stands with --repeats first or --repeats last."
        )
    overruled, corrected = staging.overrule(keep := request.options.get("repeats", "first"))
    said = f"{count(overruled, 'row')} lost a value to the {keep} of a subject and time."
    request.report.remark(f"{said} See pgmiss.skipped_rows.")
    return corrected
