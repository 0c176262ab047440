"""`load`: a file or frame becomes a table, which is then attached like any other."""

from collections.abc import Callable
from dataclasses import replace as replaced
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from pgmiss.db import load as tables
from pgmiss.db.server import Cursor, Server, call, qualified
from pgmiss.errors import InputError
from pgmiss.loading import outcomes, preview, readings, wide
from pgmiss.loading.request import Request
from pgmiss.options import ABOUT_THE_FILE
from pgmiss.readers import answers
from pgmiss.readers.ledger import Ledger
from pgmiss.readers.sources import Input, Source
from pgmiss.results import Loaded, Preview, count

# These are about one file, and would do harm to the next.
_ONCE = ("outcome_file", "subject_id", "same_scale", "add_columns", "time_fields", "dictionary")


def load(
    server: Server,
    name: str,
    source: Source,
    options: dict[str, Any],
    mode: tuple[bool, bool],
    on_stage: Callable[[str], None],
) -> Loaded:
    """All in one transaction. `options` are those of the SQL function `attach`, and the file's.
    `mode` is whether to append, and whether to replace."""
    ledger = Ledger(options, False, on_stage)
    with ledger.aside, server.transaction() as cursor:
        return _load(cursor, name, source, options, *mode, ledger)


def dry_run(
    server: Server,
    name: str,
    source: Source,
    options: dict[str, Any],
    mode: tuple[bool, bool],
    on_stage: Callable[[str], None],
) -> Preview:
    """The load itself, past every problem that it can pass, and then undone."""
    ledger = Ledger(options, True, on_stage)
    try:
        with ledger.aside, server.transaction() as cursor:
            loaded = _load(cursor, name, source, dict(options), *mode, ledger)
            found = Preview(preview.of_dataset(cursor, name), tuple(ledger.problems), loaded)
            raise psycopg.Rollback
    except InputError as error:
        return Preview(preview.of_file(source, options), (*ledger.problems, str(error)), None)
    return found


def _load(
    cursor: Cursor,
    name: str,
    source: Source,
    options: dict[str, Any],
    append: bool,
    replace: bool,
    ledger: Ledger,
) -> Loaded:
    known = tables.existing(cursor, name)
    _check_mode(name, known, options, append, replace)
    request = _request(cursor, name, source, qualified(cursor, options), known, append, ledger)
    if "outcome_file" in request.options:
        outcomes.load(cursor, name, request.options, replace)
    tables.open_aside(cursor)
    loaded: Loaded = (readings if request.kind == "readings" else wide).load(request)
    if not request.append:
        layout = {k: v for k, v in options.items() if k in ABOUT_THE_FILE or k.endswith("_column")}
        cursor.execute(
            "with d as (update pgmiss_private.dataset set file_options = %s where name = %s "
            "returning id) delete from pgmiss_private.skipped_row where dataset_id = (table d)",
            [Jsonb({k: v for k, v in layout.items() if k not in _ONCE}), name],
        )
    tables.keep_aside(cursor, name, request.source.name, ledger.aside)
    remarks = (
        count(n, "value" if " of " in text[:6] else "record") + text[2:]
        if text[:2] == "{}"
        else text
        for text, n in ledger.remarks.items()
    )
    return replaced(loaded, skipped=ledger.skipped, remarks=tuple(remarks))


def _request(
    cursor: Cursor,
    name: str,
    source: Source,
    options: dict[str, Any],
    known: Any,
    append: bool,
    ledger: Ledger,
) -> Request:
    append = append and known is not None
    if "timezone" in options:
        call(cursor, "pgmiss_private.check_timezone", options["timezone"])
    stored = tables.variables(cursor, known)
    context = {"kind": known.kind, "timezone": known.timezone} if known else {}
    context = {key: value for key, value in context.items() if value} | options
    context["stored_units"] = {n: row.unit for n, row in stored.items() if row.unit and append}
    if context.get("kind") == "surveys":
        named = [
            options.get("variable_column"),
            options.get("value_column"),
            *((known and known.answer_columns) or ()),
        ]
        source = answers.as_text(source, [*filter(None, named), *answers.USUAL_NAMES])
    opened = Input(source, context)
    if append and opened.format == "redcap":
        keys = {"subject": "subject", "time": "time_column"}
        opened.options = {keys[r]: c for c, r in known.roles.items() if r in keys} | opened.options
    options = options | opened.settled(append)
    kind = known.kind if known else options.get("kind")
    return Request(cursor, name, kind, opened, options, known, stored, append, ledger)


def _check_mode(
    name: str, known: Any, options: dict[str, Any], append: bool, replace: bool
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
