"""A REDCap export of raw data, read with its data dictionary."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.formats.redcap import dictionary, identifiers
from pgmiss.ingest.formats.redcap.dictionary import Field
from pgmiss.ingest.formats.redcap.export import STRUCTURE
from pgmiss.ingest.formats.redcap.project import Project

_MAX_CELLS = 50_000_000


def _fields(options: Mapping[str, Any]) -> list[Field]:
    if "dictionary" not in options:
        raise InputError("A REDCap export needs its data dictionary. Name it with --dictionary.")
    return dictionary.read(Path(options["dictionary"]), options.get("encoding", "utf-8"))


def defaults(path: Path, options: Mapping[str, Any], appending: bool) -> dict[str, Any]:
    fields = _fields(options)
    times = [name.strip() for name in options.get("time_column", "day").split(",")]
    asked = identifiers.asked_for(fields, {**options, "time_fields": times})
    if "subject" not in options:
        identifiers.check_record_id(fields[0], asked)
    return {
        "kind": options.get("kind", "surveys"),
        "subject": options.get("subject", fields[0].name),
        "time_column": times[0],
        "time_fields": times,
    } | ({"identifiers": asked} if asked else {})


def excluded_identifiers(options: Mapping[str, Any]) -> list[str]:
    """The columns of the identifiers that are not in `options`, as `defaults` has settled them."""
    marked = identifiers.marked(_fields(options))
    asked = options.get("identifiers", ())
    return [name for field in marked if field.name not in asked for name in field.columns]


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    """The export is held whole, since a row's meaning depends on its record's other rows."""
    fields = _fields(options)
    names = {*keys, *STRUCTURE, *(n for f in fields for n in (*f.columns, f"{f.form}_complete"))}
    read = partial(_parts, path, names)
    is_choice = any("NA" in field.choices for field in fields)
    parts = read({**options, "keeps_na": is_choice})
    if is_choice and _was_saved_by_r(parts, fields):
        parts = read(options)
    if options["subject"] not in parts[0].columns:
        raise InputError(
            f"There is no column {options['subject']!r}, the dictionary's first field. Export the "
            "project as raw data, and not with labels."
        )
    yield Project(parts, fields, options).table()


def _parts(path: Path, names: Collection[str], options: Mapping[str, Any]) -> list[Batch]:
    parts, cells = [], 0
    for part in dictionary.table_reader(path).batches(path, (), options):
        parts.append(part.respelled(names))
        if (cells := cells + len(part) * len(part.columns)) > _MAX_CELLS:
            raise InputError(f"The export has over {_MAX_CELLS:,} cells. Export fewer instruments.")
    return parts


def _was_saved_by_r(parts: list[Batch], fields: list[Field]) -> bool:
    """REDCap leaves a blank empty. R writes NA for it, and puts the choice NA in quotes."""
    columns = [each for part in parts for each in part.columns.items()]
    with_na = {name for name, column in columns if pc.equal(column, "NA").true_count}
    entered = {field.name for field in fields if field.type != "checkbox"}
    has_blanks = any(column.null_count for _, column in columns)
    chosen = {field.name for field in fields if "NA" in field.choices}
    return bool(with_na - (entered if has_blanks else chosen))
