"""JSON: a record on each line, or one document."""

import json
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pgmiss.errors import InputError
from pgmiss.ingest.batch import BATCH_CELLS, Batch, MalformedRow
from pgmiss.ingest.column_names import check_width, clean_names
from pgmiss.ingest.formats.text_files import ending, open_text

LINE_ENDINGS = (".jsonl", ".ndjson")
MAX_DEPTH = 32
_MAX_DOCUMENT = 500_000_000
_KEPT_CELLS = 2_000_000
_PLAIN = frozenset((str, type(None)))


class Record(NamedTuple):
    number: int
    content: Any  # a MalformedRow, if the line is not JSON
    done: float


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has one key twice")
    return found


# Numbers stay as they were written, so that no digit is lost.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_once_each
)


def read(path: Path, encoding: str) -> Iterator[Record]:
    """Each line, or else the whole document. A list gives its items."""
    with open_text(path, encoding) as opened:
        if ending(path) in LINE_ENDINGS:
            done = 0.0
            for number, line in enumerate(iter(lambda: _within(opened.file.readline), ""), 1):
                done = opened.done if number % 1000 == 1 else done
                if text := line.strip("\ufeff\x1a \t\r\n"):
                    found = _parsed(number, text)
                    for item in found if isinstance(found, list) else [found]:
                        yield Record(number, item, done)
            return
        if opened.size > _MAX_DOCUMENT:
            raise _too_long()
        document = _parsed(1, _within(opened.file.read).removeprefix("\ufeff"))
    if isinstance(document, MalformedRow):
        raise InputError(f"{path} {document.problem} With a record on each line, name it .jsonl.")
    items = document if isinstance(document, list) else [document]
    yield from (Record(at, item, at / len(items)) for at, item in enumerate(items, 1))


def _within(reader: Any) -> str:
    text: str = reader(_MAX_DOCUMENT + 1)
    if len(text) > _MAX_DOCUMENT:
        raise _too_long()
    return text


def _too_long() -> InputError:
    return InputError("A JSON document is over 500 MB. Write it with a record on each line.")


def _parsed(number: int, text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        return MalformedRow(number, text, f"is not JSON: {error}. Correct it.")
    except RecursionError:
        raise too_deep(number) from None


def too_deep(number: int | str) -> InputError:
    return InputError(f"Record {number} is nested over {MAX_DEPTH} deep. Flatten it.")


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    """A nested object gives columns such as vitals.pulse. A list stays text."""
    encoding, found, kept = options.get("encoding", "utf-8"), dict[str, Any](), list[Record]()
    # Any record may be the first to have a column.
    for at, record in enumerate(_flattened(path, encoding)):
        if isinstance(record.content, dict) and not record.content.keys() <= found.keys():
            found |= record.content
            check_width(len(found))
        kept.append(record)
        if not (small := at * max(len(found), 10) < _KEPT_CELLS):
            kept.clear()
    if not found:
        raise InputError(f"{path} has no JSON object. It needs one for each row.")
    names = clean_names(list(found))
    records = iter(kept) if small else _flattened(path, encoding)
    while part := list(islice(records, BATCH_CELLS // max(len(names), 10))):
        rows, broken = [], []
        for number, content, _ in part:
            if isinstance(content, dict):
                rows.append([number, *map(content.get, found)])
            elif isinstance(content, MalformedRow):
                broken.append(content)
            else:
                broken.append(MalformedRow(number, json.dumps(content), "is no object. Remove it."))
        yield Batch.from_rows(names, rows, malformed=broken, progress=part[-1].done)


def _flattened(path: Path, encoding: str) -> Iterator[Record]:
    for record in read(path, encoding):
        number, content, done = record
        plain = not isinstance(content, dict) or _PLAIN.issuperset(map(type, content.values()))
        yield record if plain else Record(number, _flat(content, number), done)


def _flat(record: dict[str, Any], number: int, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    if depth > MAX_DEPTH:
        raise too_deep(number)
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner = _flat(value, number, f"{prefix}{key}.", depth + 1)
        else:
            plain = value is None or isinstance(value, str)
            inner = {prefix + key: value if plain else json.dumps(value, ensure_ascii=False)}
        if not cells.keys().isdisjoint(inner):
            raise InputError(f"Record {number} has {prefix + key!r} twice. Rename one.")
        cells |= inner
    return cells
