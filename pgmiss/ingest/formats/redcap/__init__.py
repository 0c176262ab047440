"""A REDCap export of raw data, read with the project's data dictionary.

`dictionary` reads the fields, and `export` holds the cells. `reshape` makes rows with a subject
and a time from them, with the help of `times`, `identifiers`, and `skip_if`, which translates the
logic that `branching` parses.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch, Options
from pgmiss.ingest.formats.redcap import dictionary, identifiers
from pgmiss.ingest.formats.redcap.branching import EVENT
from pgmiss.ingest.formats.redcap.export import INSTANCE, INSTRUMENT
from pgmiss.ingest.formats.redcap.reshape import Reshaper

_MAX_CELLS = 50_000_000


def defaults(path: Path, options: Options) -> dict[str, Any]:
    """--time may list several fields. The first names the column, and `time_fields` has all."""
    fields = dictionary.read(options)
    times = [name.strip() for name in options.get("time_column", "day").split(",")]
    requested = identifiers.requested(fields, {**options, "time_fields": times})
    kind, subject = options.get("kind", "surveys"), options.get("subject", fields[0].name)
    implied = {"kind": kind, "subject": subject, "time_column": times[0], "time_fields": times}
    return implied | ({"identifiers": requested} if requested else {})


def excluded_identifiers(options: Options) -> list[str]:
    """The columns of the identifiers that were not requested. `options` include the `defaults`."""
    marked, requested = identifiers.marked(dictionary.read(options)), options.get("identifiers", ())
    return [name for field in marked if field.name not in requested for name in field.columns]


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    """The export is held in memory, since a row's meaning depends on its record's other rows."""
    fields = dictionary.read(options)
    names = {*keys, EVENT, INSTRUMENT, INSTANCE}
    names |= {name for field in fields for name in (*field.columns, field.status_column)}
    na_is_a_choice = any("NA" in field.choices for field in fields)
    parts = _read(path, names, {**options, "keep_na": na_is_a_choice})
    if na_is_a_choice and _was_saved_by_r(parts, fields):
        parts = _read(path, names, options)
    if options["subject"] not in parts[0].columns:
        raise InputError(
            f"There is no column {options['subject']!r}, the dictionary's first field. Export the "
            "project as raw data, and not with labels."
        )
    yield Reshaper(parts, fields, options).batch()


def _read(path: Path, names: Collection[str], options: Options) -> list[Batch]:
    parts, cells = [], 0
    for part in dictionary.read_table(path, options):
        parts.append(part.respelled(names))
        if (cells := cells + len(part) * len(part.columns)) > _MAX_CELLS:
            raise InputError(f"The export has over {_MAX_CELLS:,} cells. Export fewer instruments.")
    return parts


def _was_saved_by_r(parts: list[Batch], fields: list[dictionary.Field]) -> bool:
    """REDCap leaves a blank empty. R writes NA for it, and quotes the choice NA. So NA in a column
    where nobody could have entered it shows that R wrote the file."""
    columns = [each for part in parts for each in part.columns.items()]
    with_na = {name for name, column in columns if pc.equal(column, "NA").true_count}
    if any(column.null_count for _, column in columns):
        return bool(with_na - {field.name for field in fields if field.type != "checkbox"})
    return bool(with_na - {field.name for field in fields if "NA" in field.choices})
