"""JSON: one record on each line, or one document that is a record or a list of them."""

import json
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pgmiss.errors import InputError
from pgmiss.ingest.batch import BATCH_CELLS, MAX_DEPTH, Batch, MalformedRow, Options
from pgmiss.ingest.column_names import check_width, clean_names
from pgmiss.ingest.formats.files import extension, open_text

EXTENSIONS = (".json", ".jsonl", ".ndjson")
_MAX_DOCUMENT = 500_000_000
_CACHED_CELLS = 2_000_000
_FLAT_TYPES = frozenset((str, type(None)))


class Record(NamedTuple):
    number: int
    content: Any  # a MalformedRow, if the line is not JSON
    progress: float


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return found


# Numbers stay strings, so that no digit is lost.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_unique_keys
)


def read(path: Path, options: Options) -> Iterator[Record]:
    """Each line of a .jsonl or .ndjson file, or else the whole document. Lists are unpacked."""
    with open_text(path, options) as file:
        if extension(path) in EXTENSIONS[1:]:
            lines = iter(partial(file.text.readline, _MAX_DOCUMENT + 1), "")
            for number, line in enumerate(lines, 1):
                _check_size(len(line))
                if number % 1000 == 1:
                    progress = file.progress
                if text := line.strip("\ufeff\x1a \t\r\n"):
                    for item in _decode(number, text):
                        yield Record(number, item, progress)
            return
        _check_size(file.size)
        _check_size(len(text := file.text.read(_MAX_DOCUMENT + 1)))
    items = _decode(1, text.removeprefix("\ufeff"))
    del text
    for number, item in enumerate(items, 1):
        if isinstance(item, MalformedRow):
            raise InputError(f"{path} {item.problem} With a record on each line, name it .jsonl.")
        yield Record(number, item, number / len(items))


def _check_size(size: int) -> None:
    if size > _MAX_DOCUMENT:
        raise InputError("A JSON document is over 500 MB. Write it with a record on each line.")


def _decode(number: int, text: str) -> list[Any]:
    try:
        decoded = _DECODER.decode(text)
    except ValueError as error:
        return [MalformedRow(number, text, f"is not JSON: {error}. Correct it.")]
    except RecursionError:
        raise too_deep(number) from None
    return decoded if isinstance(decoded, list) else [decoded]


def too_deep(number: int) -> InputError:
    return InputError(f"Record {number} is nested over {MAX_DEPTH} levels deep. Flatten it.")


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    """A nested object gives columns such as vitals.pulse. A list stays text.

    Any record may bring a new column, so a first pass collects the names. A small file is kept in
    memory for the second.
    """
    columns, cached = dict[str, Any](), list[Record]()
    for at, record in enumerate(_flat_records(path, options)):
        if isinstance(record.content, dict) and not record.content.keys() <= columns.keys():
            columns |= record.content
            check_width(len(columns))
        cached.append(record)
        if not (is_small := at * max(len(columns), 10) < _CACHED_CELLS):
            cached.clear()
    if not columns:
        raise InputError(f"{path} has no JSON object. In .jsonl, write one on each line.")
    names = clean_names(list(columns))
    records = iter(cached) if is_small else _flat_records(path, options)
    while part := list(islice(records, BATCH_CELLS // max(len(names), 10))):
        rows = [[n, *map(each.get, columns)] for n, each, _ in part if isinstance(each, dict)]
        malformed = [each for _, each, _ in part if isinstance(each, MalformedRow)]
        yield Batch.from_rows(names, rows, malformed=malformed, progress=part[-1].progress)


def _flat_records(path: Path, options: Options) -> Iterator[Record]:
    """Each record's content is a dict of strings and nulls, or a MalformedRow."""
    for record in read(path, options):
        number, content, progress = record
        if isinstance(content, dict):
            is_flat = _FLAT_TYPES.issuperset(map(type, content.values()))
            yield record if is_flat else Record(number, _flatten(content, number), progress)
        elif isinstance(content, MalformedRow):
            yield record
        else:
            malformed = MalformedRow(number, json.dumps(content), "is not an object. Remove it.")
            yield Record(number, malformed, progress)


def _flatten(
    record: dict[str, Any], number: int, prefix: str = "", depth: int = 0
) -> dict[str, Any]:
    if depth > MAX_DEPTH:
        raise too_deep(number)
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner = _flatten(value, number, f"{prefix}{key}.", depth + 1)
        else:
            is_flat = type(value) in _FLAT_TYPES
            inner = {prefix + key: value if is_flat else json.dumps(value, ensure_ascii=False)}
        if not cells.keys().isdisjoint(inner):
            raise InputError(f"Record {number} has {prefix + key!r} twice. Rename one.")
        cells |= inner
    return cells
