"""`load`: a file or frame becomes a table, which is then attached like any other."""

from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import replace as replaced
from typing import Any

import psycopg

from pgmiss.core.results import Loaded, Preview, count
from pgmiss.db import catalog, datasets
from pgmiss.db import load as tables
from pgmiss.db.catalog import StoredDataset
from pgmiss.db.query import Cursor
from pgmiss.db.server import Server
from pgmiss.errors import InputError
from pgmiss.ingest import pivot
from pgmiss.ingest.formats import redcap
from pgmiss.ingest.load import outcomes, plausibility, preview, readings, spellings, wide
from pgmiss.ingest.load.request import Request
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
                raise psycopg.Rollback
        except InputError as error:
            columns = preview.of_file(self.source, self.options)
            return Preview(columns, (*report.problems, str(error)), None)
        return Preview(columns, tuple(report.problems), loaded)

    def _store(self, cursor: Cursor, report: LoadReport) -> Loaded:
        name, options, append = self.name, dict(self.options), self.append
        known = catalog.lock_stored(cursor, name)
        _check_mode(name, known, options, append, self.replace)
        request = _request(
            cursor, name, self.source, datasets.qualified(cursor, options), known, append, report
        )
        file_ids = (
            outcomes.load(cursor, name, request.options, self.replace)
            if "outcome_file" in request.options
            else None
        )
        tables.open_aside(cursor)
        if known and not request.append:
            datasets.remember_subjects(cursor, name)
        loaded: Loaded = (readings if request.kind == "readings" else wide).load(request)
        if clash := spellings.clash(cursor, name, report.non_ascii_ids):
            report.fail(clash)
        if unmatched := outcomes.match(cursor, name, file_ids):
            report.remark(unmatched)
        if not request.append:
            plausibility.check_serial_times(request)
            asked = {key: request.options[key] for key in {"identifiers"} & request.options.keys()}
            _remember_file(cursor, name, options | asked)
            _retire_reused_ids(request, has_outcomes="outcome_file" in options)
        _keep_identifiers_out(request)
        tables.keep_aside(cursor, name, request.source.name, report.skipped_file)
        return replaced(loaded, skipped=report.skipped, remarks=report.messages)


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


def _remember_file(cursor: Cursor, name: str, options: dict[str, Any]) -> None:
    """Remember how the file was read, and drop the rows that earlier files had set aside."""
    remembered = {name for name, each in SCOPES["file"].items() if each.remembered}
    kept = {k: v for k, v in options.items() if k in remembered or k.endswith("_column")}
    datasets.update(cursor, name, file_options=kept)
    tables.clear_aside(cursor, name)


def _request(
    cursor: Cursor,
    name: str,
    source: Source,
    options: dict[str, Any],
    known: StoredDataset | None,
    append: bool,
    report: LoadReport,
) -> Request:
    append = append and known is not None
    if "timezone" in options:
        datasets.check_timezone(cursor, options["timezone"])
    stored = catalog.variables(cursor, known)
    # So that a new column is read with them too.
    options = (known.shared if known else {}) | options
    context: dict[str, Any] = {"kind": known.kind, "timezone": known.timezone} if known else {}
    context = {key: value for key, value in context.items() if value} | options
    context |= {"stored": stored, "appending": append}
    if context.get("kind") == "surveys":
        named = [
            options.get("variable_column"),
            options.get("value_column"),
            *((known and known.answer_columns) or ()),
        ]
        source = pivot.answers_as_text(source, [*filter(None, named), *pivot.DEFAULT_COLUMNS])
    opened = Input(source, context)
    if known and append and opened.format == "redcap":
        keys = {"subject": "subject", "time": "time_column"}
        opened.options = {keys[r]: c for c, r in known.roles.items() if r in keys} | opened.options
        opened.options["stored_identifiers"] = known.file_options.get("identifiers", ())
    options = options | opened.apply_defaults(append)
    kind = known.kind if known else options.get("kind")
    return Request(
        cursor, name, kind, opened, options, known, stored, known if append else None, report
    )


def _check_mode(
    name: str, known: StoredDataset | None, options: dict[str, Any], append: bool, replace: bool
) -> None:
    if append and replace:
        raise InputError("Append and replace cannot go together. Choose one.")
    if known is None:
        return
    if not known.loaded:
        raise InputError(
            f"Dataset {name!r} is attached to {known.source_name}, which pgmiss never changes. "
            "Write to that table yourself, or choose another name."
        )
    if not append and not replace:
        raise InputError(
            f"Dataset {name!r} exists. Use --append to add rows, or --replace to replace them all."
        )
    if append and known.source is None:
        raise InputError(f"The table of dataset {name!r} was dropped. Load it with --replace.")
    if options.get("kind", known.kind) != known.kind:
        raise InputError(f"Dataset {name!r} holds {known.kind}. Drop it, or choose another name.")
