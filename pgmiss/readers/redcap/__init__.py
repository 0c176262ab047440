"""A REDCap export of raw data, read with its data dictionary."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from pgmiss.errors import InputError
from pgmiss.readers import raw
from pgmiss.readers.raw import RawTable
from pgmiss.readers.redcap import dictionary
from pgmiss.readers.redcap.project import STRUCTURE, Project

_MAX_CELLS = 50_000_000


def _fields(options: Mapping[str, Any]) -> list[dictionary.Field]:
    if "dictionary" not in options:
        raise InputError("A REDCap export needs its data dictionary. Name it with --dictionary.")
    return dictionary.read(Path(options["dictionary"]), options.get("encoding", "utf-8"))


def defaults(path: Path, options: Mapping[str, Any], appending: bool) -> dict[str, Any]:
    times = [name.strip() for name in options.get("time_column", "day").split(",")]
    return {
        "kind": options.get("kind", "surveys"),
        "subject": options.get("subject", _fields(options)[0].name),
        "time_column": times[0],
        "time_fields": times,
    }


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[RawTable]:
    """The export is held whole, since a row's meaning depends on its record's other rows."""
    fields, parts, cells = _fields(options), [], 0
    names = {*keys, *STRUCTURE, *(n for f in fields for n in (*f.columns, f"{f.form}_complete"))}
    for part in dictionary.table_reader(path).batches(path, (), options):
        parts.append(raw.respelled(part, names))
        if (cells := cells + len(part) * len(part.columns)) > _MAX_CELLS:
            raise InputError(f"The export has over {_MAX_CELLS:,} cells. Export fewer instruments.")
    if options["subject"] not in parts[0].columns:
        raise InputError(
            f"There is no column {options['subject']!r}, the dictionary's first field. Export the "
            "project as raw data, and not with labels."
        )
    yield Project(parts, fields, options).table()
