"""`load`: a file or frame becomes a table, which is then attached like any other."""

from typing import Any

from pgmiss.db import load as tables
from pgmiss.db.server import Server, qualified
from pgmiss.errors import InputError
from pgmiss.loading import outcomes, readings, wide
from pgmiss.readers.tables import Source
from pgmiss.results import Loaded


def load(
    server: Server, name: str, source: Source, options: dict[str, Any], append: bool, replace: bool
) -> Loaded:
    """All in one transaction. `options` are those of the SQL function `attach`, and the file's."""
    if append and replace:
        raise InputError("Append and replace cannot go together. Choose one.")
    with server.transaction() as cursor:
        known = tables.existing(cursor, name)
        if known is not None:
            _check_mode(name, known, append, replace)
        kind = readings if (known.kind if known else options.get("kind")) == "readings" else wide
        if known and options.get("kind", known.kind) != known.kind:
            raise InputError(
                f"Dataset {name!r} holds {known.kind}. Drop it, or choose another name."
            )
        options = qualified(cursor, options)
        if "outcome_file" in options:
            outcomes.load(cursor, name, options, replace)
        loaded: Loaded = kind.load(cursor, name, source, options, known, append and bool(known))
        return loaded


def _check_mode(name: str, known: Any, append: bool, replace: bool) -> None:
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
