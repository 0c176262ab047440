"""What every reader gives: batches of named columns, not yet interpreted."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.results import count
from pgmiss.errors import InputError

# Each variable's settings, named as in `Dataset.set`.
Described: TypeAlias = dict[str, dict[str, Any]]

MAX_COLUMNS = 750
MAX_FILE_COLUMNS = 20_000
MAX_NAME_BYTES = 63
TITLE_ROWS = 20
BATCH_CELLS = 500_000
# Columns by which a format says that a reading has only a date, or takes back an earlier one.
DAY_END, WITHDRAWN = "pgmiss day end", "pgmiss withdrawn"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Broken(NamedTuple):
    """A record that does not split into columns."""

    number: int | str
    text: str
    problem: str


class Remark(NamedTuple):
    """With a `noun`, the text follows a count of such things."""

    text: str
    noun: str = ""

    def said(self, number: int) -> str:
        return f"{count(number, self.noun)} {self.text}" if self.noun else self.text


@dataclass(frozen=True)
class RawTable:
    """With `untyped`, every column is text that has yet to be interpreted."""

    columns: dict[str, pa.Array]
    numbers: pa.Array  # of each row, as a spreadsheet or the DataFrame's index has it
    untyped: bool = False
    delimiter: str = ","
    # For a column whose cells were gathered from other rows, the numbers of those.
    origins: dict[str, pa.Array] = field(default_factory=dict)
    described: Described = field(default_factory=dict)  # by the file, up to this batch
    broken: Sequence[Broken] = ()
    remarks: Mapping[Remark, int] = field(default_factory=dict)
    done: float = 1  # the share of the file that has been read
    kept: np.ndarray | None = None  # after a filter, the rows' places in their batch

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self)) if self.kept is None else self.kept

    def label(self, row: int, column: str = "") -> str:
        return f"row {self.origins.get(column, self.numbers)[row]}"

    def filter(self, kept: pa.Array) -> "RawTable":
        if kept.true_count == len(kept):
            return self
        return replace(
            self,
            columns={name: column.filter(kept) for name, column in self.columns.items()},
            origins={name: column.filter(kept) for name, column in self.origins.items()},
            numbers=self.numbers.filter(kept),
            kept=self.places[rows_of(kept)],
        )

    def select(self, names: Iterable[str]) -> "RawTable":
        return replace(self, columns={name: self.columns[name] for name in names})

    def with_columns(self, columns: Mapping[str, pa.Array]) -> "RawTable":
        return replace(self, columns=self.columns | dict(columns))


def from_rows(names: Sequence[str], rows: Sequence[Sequence[Any]], **facts: Any) -> RawTable:
    """Each row is its number, then a text or None for each name."""
    numbers, *cells = zip(*rows, strict=True) if rows else [()] * (len(names) + 1)
    columns = {n: trimmed(pa.array(c, pa.string())) for n, c in zip(names, cells, strict=True)}
    return RawTable(columns, pa.array(numbers, None if rows else pa.int64()), untyped=True, **facts)


class Text(NamedTuple):
    file: IO[str]
    raw: IO[bytes]
    size: int

    @property
    def done(self) -> float:
        return self.raw.tell() / self.size if self.size else 0


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    with path.open("rb") as raw:
        stream = pa.input_stream(raw, COMPRESSIONS.get(path.suffix.lower()))
        with TextIOWrapper(stream, encoding, newline="") as file:
            yield Text(file, raw, path.stat().st_size if path.is_file() else 0)


def ending(path: Path) -> str:
    """Such as .csv, also for a file that is compressed."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def rows_of(chosen: pa.Array) -> np.ndarray:
    return np.flatnonzero(chosen.fill_null(False).to_numpy(zero_copy_only=False))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def matches(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, pattern)


def beyond_ascii(column: pa.Array) -> list[str]:
    """Its distinct texts that have other characters."""
    if not is_text(column.type):
        return []
    text = column.cast(pa.large_string())
    return list(text.filter(pc.invert(pc.string_is_ascii(text))).unique().to_pylist())


def trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if empty.true_count else text


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def without(table: RawTable, name: str, codes: Collection[str]) -> RawTable:
    """With a file's own missing codes made gaps, where they cannot be kept as codes."""
    if not codes:
        return table
    column = table.columns[name]
    found = pc.is_in(column, pa.array(codes if is_text(column.type) else map(float, codes)))
    return table.with_columns({name: pc.if_else(found, None, column)})


def respelled(table: RawTable, names: Collection[str]) -> RawTable:
    """With each column that is one of `names` but for case and spacing renamed to it."""
    new = dict(zip(table.columns, spelled(table.columns, names), strict=True))

    def renamed(by_name: dict[str, Any]) -> dict[str, Any]:
        return {new.get(name, name): each for name, each in by_name.items()}

    return replace(
        table,
        columns=renamed(table.columns),
        origins=renamed(table.origins),
        described=renamed(table.described),
    )


def plain_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def spelled(found: Collection[str], names: Collection[str]) -> list[str]:
    wanted = {plain_name(name): name for name in names if name not in found}
    folded = [plain_name(name) for name in found]
    return [
        wanted[fold] if fold in wanted and folded.count(fold) == 1 and name not in names else name
        for name, fold in zip(found, folded, strict=True)
    ]


def same_but_spelling(names: Iterable[str]) -> tuple[str, str] | None:
    first: dict[str, str] = {}
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".?:")
        if first.setdefault(plain, name) != name:
            return first[plain], name
    return None


def find_header(rows: Sequence[Sequence[str]], keys: Collection[str]) -> int | None:
    """The first row that names all the keys; or with none, the first of the fullest."""
    if not keys:
        counts = [sum(map(bool, row)) for row in rows]
        return next((at for at, n in enumerate(counts) if n > max(counts) / 2), None)
    return next((at for at, row in enumerate(rows) if set(keys) <= set(spelled(row, keys))), None)


def under_header(header: Sequence[str], cells: Sequence[pa.Array]) -> dict[str, pa.Array]:
    """R and pandas write their row names under an empty header. Spreadsheets add empty columns."""
    header = [header[0] or "row_name", *header[1:]]
    for at, column in enumerate(cells):
        if not header[at] and column.null_count < len(column):
            raise InputError(f"Column {at + 1} has no name. Name it, or remove it.")
    names = check_names([name for name in header if name])
    return dict(zip(names, (c for name, c in zip(header, cells, strict=True) if name), strict=True))


def require(names: Iterable[str], columns: Collection[str]) -> None:
    for name in names:
        if name not in columns:
            shown = ", ".join(each[:MAX_NAME_BYTES] for each in islice(columns, 60))
            raise InputError(f"There is no column {name!r}. The columns are: {shown}.")


def check_width(width: int, limit: int = MAX_COLUMNS) -> None:
    if width > limit:
        remedy = "Name those you need in --columns" if limit == MAX_COLUMNS else "Remove some"
        raise InputError(f"There are {width:,} columns; the limit is {limit:,}. {remedy}.")


def check_names(names: Sequence[str]) -> list[str]:
    check_width(len(names), MAX_FILE_COLUMNS)
    seen: dict[str, None] = {}
    for place, name in enumerate(map(str.strip, names)):
        if not name or "\0" in name:
            raise InputError(f"Column {place + 1} has no usable name. Name it, or remove it.")
        if name in seen:
            raise InputError(f"Two columns are named {name!r}. Rename one.")
        seen[name] = None
    return list(seen)


def check_storable(names: Collection[str]) -> None:
    check_width(len(names))
    for name in names:
        if len(name.encode()) > MAX_NAME_BYTES:
            raise InputError(
                f"Column {name[:200]!r} has a name over {MAX_NAME_BYTES} bytes, which PostgreSQL "
                "would cut. Shorten it, or give it another with --rename."
            )
