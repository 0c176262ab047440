"""`load`: a file or frame becomes a table, which is then attached like any other."""

from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import replace as replaced
from typing import Any

import psycopg

from pgmiss.core.results import ColumnFacts, Loaded, Preview, count
from pgmiss.db import catalog, datasets
from pgmiss.db import load as tables
from pgmiss.db.catalog import StoredDataset
from pgmiss.db.query import Cursor
from pgmiss.db.server import Server
from pgmiss.errors import InputError
from pgmiss.ingest import pivot
from pgmiss.ingest.formats import redcap
from pgmiss.ingest.load import inferred, outcomes, plausibility, readings, spellings, wide
from pgmiss.ingest.load.request import Request
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.report import LoadReport
from pgmiss.ingest.sources import Input, Source
from pgmiss.settings import SCOPES


@dataclass(frozen=True)
class Load:
    """`options` are those of the SQL function `attach`, and the file's."""

    server: Server
    name: str
    source: Source
    options: dict[str, Any]
    append: bool
    replace: bool
    on_stage: Callable[[str], None]

    def run(self) -> Loaded:
        """All in one transaction."""
        report = LoadReport(self.options, False, self.on_stage)
        with report.skipped_file, self.server.transaction() as cursor:
            return self._store(cursor, report)

    def dry_run(self) -> Preview:
        """The load itself, past every problem that it can pass, and then undone."""
        report = LoadReport(self.options, True, self.on_stage)
        try:
            with report.skipped_file, self.server.transaction() as cursor:
                loaded = self._store(cursor, report)
                columns = datasets.describe_columns(cursor, self.name)
                problems = tuple(report.problems)
                notes = {} if problems else inferred.describe(cursor, self.name)
                raise psycopg.Rollback
        except InputError as error:
            return Preview(self._file_columns(), (*report.problems, str(error)), None)
        return Preview(columns, problems, loaded, notes)

    def _file_columns(self) -> tuple[ColumnFacts, ...]:
        """As far as the file alone tells, for a dry run that could not be taken to its end."""
        options = self.options
        roles = {options.get("subject", ""): "subject", options.get("time_column", ""): "time"}
        profile = Profile(options, roles)
        try:
            opened = Input(self.source, options)
            opened.apply_defaults()
            for table in opened.batches(()):
                profile.add(table)
        except InputError:
            return ()
        profile.complete = True
        return tuple(
            ColumnFacts(
                name, roles.get(name), None, profile.sql_type(name), profile.missing_share(name)
            )
            for name in list(profile.columns)
        )

    def _store(self, cursor: Cursor, report: LoadReport) -> Loaded:
        name, request, file_ids = self.name, self._request(cursor, report), None
        if "outcome_file" in request.options:
            file_ids = outcomes.load(cursor, name, request.options, self.replace)
        tables.open_aside(cursor)
        if request.known and not request.append:
            datasets.remember_subjects(cursor, name)
        suspect = datasets.suspect_cells(cursor, name) if request.append else 0
        loaded: Loaded = (readings if request.kind == "readings" else wide).load(request)
        plausibility.check_codes(request, suspect)
        if clash := spellings.clash(cursor, name, report.non_ascii_ids):
            report.fail(clash)
        if unmatched := outcomes.match(cursor, name, file_ids):
            report.remark(unmatched)
        if not request.append:
            plausibility.check_serial_times(request)
            self._remember_file(request)
            _retire_reused_ids(request, has_outcomes=file_ids is not None)
        _keep_identifiers_out(request)
        tables.keep_aside(cursor, name, request.source.name, report.skipped_file)
        return replaced(loaded, skipped=report.skipped, remarks=report.messages)

    def _request(self, cursor: Cursor, report: LoadReport) -> Request:
        known = catalog.lock_stored(cursor, self.name)
        self._check_mode(known)
        options, append = datasets.qualified(cursor, self.options), self.append and bool(known)
        if "timezone" in options:
            datasets.check_timezone(cursor, options["timezone"])
        stored, source = catalog.variables(cursor, known), self.source
        context: dict[str, Any] = {"stored": stored, "appending": append}
        if known:
            # So that a new column is read with them too.
            options = known.shared | options
            context["kind"] = known.kind
            if known.timezone:
                context["timezone"] = known.timezone
        context |= options
        if context.get("kind") == "surveys":
            source = pivot.answers_as_text(source, pivot.likely_columns(options, known))
        opened = Input(source, context)
        if known and append and opened.format == "redcap":
            keys = {"subject": "subject", "time": "time_column"}
            stored_keys = {keys[role]: name for name, role in known.roles.items() if role in keys}
            opened.options = stored_keys | opened.options
            opened.options["stored_identifiers"] = known.file_options.get("identifiers", ())
        options = options | opened.apply_defaults()
        kind = known.kind if known else options.get("kind")
        return Request(cursor, self.name, kind, opened, options, known, stored, append, report)

    def _check_mode(self, known: StoredDataset | None) -> None:
        if self.append and self.replace:
            raise InputError("Append and replace cannot go together. Choose one.")
        if known is None:
            return
        dataset = f"Dataset {self.name!r}"
        if not known.loaded:
            raise InputError(
                f"{dataset} is attached to {known.source_name}, which pgmiss never changes. "
                "Write to that table yourself, or choose another name."
            )
        if not self.append and not self.replace:
            raise InputError(
                f"{dataset} exists. Use --append to add rows, or --replace to replace them all."
            )
        if self.append and known.source is None:
            raise InputError(
                f"The table of dataset {self.name!r} was dropped. Load it with --replace."
            )
        if self.options.get("kind", known.kind) != known.kind:
            raise InputError(f"{dataset} holds {known.kind}. Drop it, or choose another name.")

    def _remember_file(self, request: Request) -> None:
        """Remember how the file was read, and drop the rows that earlier files had set aside."""
        remembered = {name for name, each in SCOPES["file"].items() if each.remembered}
        kept = {k: v for k, v in self.options.items() if k in remembered or k.endswith("_column")}
        if "identifiers" in request.options:  # With those that other options asked for.
            kept["identifiers"] = request.options["identifiers"]
        datasets.update(request.cursor, self.name, file_options=kept)
        tables.clear_aside(request.cursor, self.name)


def _retire_reused_ids(request: Request, has_outcomes: bool) -> None:
    """After a replace, an id may be someone else's, who must get nothing of the earlier person."""
    cursor, name = request.cursor, request.name
    if not (reused := datasets.retire_replaced(cursor, name)):
        return
    said = f"This file lacks the earlier rows of {count(reused, 'subject')}, who may be others"
    if not has_outcomes and catalog.stored_settings(cursor, name)["loaded_outcomes"]:
        request.report.fail(f"{said} under the same ids. Give their outcomes in --outcome-file.")
    request.report.remark(f"{said}, so {name}_issued no longer shows their forecasts.")


def _keep_identifiers_out(request: Request) -> None:
    """What a dictionary marked stays out of later files too, which may come without it."""
    if request.source.format == "redcap":
        unasked = redcap.excluded_identifiers(request.source.options)
        datasets.update(request.cursor, request.name, identifiers=unasked)
    elif request.known:
        new = catalog.variables(request.cursor, request.known).keys() - request.stored.keys()
        if marked := sorted(new & set(request.known.identifiers)):
            request.report.fail(
                f"The dictionary of an earlier load marks {', '.join(marked)} as identifiers, and "
                "whoever reads the dataset would see them. Give --dictionary again."
            )
