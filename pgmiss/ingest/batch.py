"""The batch of rows that every file reader yields, before any value is parsed."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.results import count
from pgmiss.errors import InputError
from pgmiss.ingest.arrays import is_text, trimmed, true_indices
from pgmiss.ingest.column_names import match_names
from pgmiss.settings import CODES

# What a file says about its variables (type, label, missing codes and so on), by variable. The
# inner keys are the settings of `Dataset.set`.
Metadata: TypeAlias = dict[str, dict[str, Any]]
# The checked keywords of `load`, with what the file's format and the stored dataset add to them.
Options: TypeAlias = Mapping[str, Any]

BATCH_CELLS = 500_000
MAX_DEPTH = 32  # of nested JSON, XML or branching logic
# Two reserved columns that a format may add to its readings. DAY_END is the next midnight, for a
# reading that has a date but no time. WITHDRAWN is set if the row retracts a stored reading.
DAY_END, WITHDRAWN = "pgmiss day end", "pgmiss withdrawn"


def declared_codes(*settings: Mapping[str, Any]) -> dict[str, str]:
    """Each missing code in any of `settings`, with the setting that lists it."""
    return {code: key for key in CODES for each in settings for code in each.get(key) or ()}


class MalformedRow(NamedTuple):
    """A record that cannot be split into columns. `problem` continues the words "Row 7"."""

    number: int | str
    text: str
    problem: str


class Remark(NamedTuple):
    """A note for the user. With a `noun` it is counted, as in "3 records left out"."""

    text: str
    noun: str = ""

    def message(self, number: int) -> str:
        return f"{count(number, self.noun)} {self.text}" if self.noun else self.text


@dataclass(frozen=True)
class Batch:
    """Some rows of a file, with what is needed to name a row in an error."""

    columns: dict[str, pa.Array]
    row_numbers: pa.Array  # as a spreadsheet, or the DataFrame's index, would show them
    untyped: bool = False  # the format has no types, so its text may stand for numbers or dates
    delimiter: str = ","
    # After a pivot, each cell of a column comes from a different row of the file.
    cell_row_numbers: dict[str, pa.Array] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)  # from the start of the file to this batch
    malformed: Sequence[MalformedRow] = ()
    remarks: Mapping[Remark, int] = field(default_factory=dict)
    progress: float = 1  # the fraction of the file that has been read
    filtered_positions: np.ndarray | None = None

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: Sequence[Sequence[Any]], **rest: Any) -> "Batch":
        """Each row is its number, then a string or None for each name."""
        numbers, *cells = zip(*rows, strict=True) if rows else [()] * (len(names) + 1)
        columns = {n: trimmed(pa.array(c, pa.string())) for n, c in zip(names, cells, strict=True)}
        return cls(columns, pa.array(numbers, None if rows else pa.int64()), untyped=True, **rest)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def positions(self) -> np.ndarray:
        """Each row's index before any filter, which identifies it across filters."""
        return np.arange(len(self)) if self.filtered_positions is None else self.filtered_positions

    def scalar_column(self, name: str) -> pa.Array:
        """The column. Raises InputError if it holds lists, bytes or the like."""
        kind = self.columns[name].type
        is_opaque = isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind)
        if is_opaque or pa.types.is_nested(kind):
            remedy = "Convert it, or leave it out of --columns."
            raise InputError(f"Column {name!r} holds {kind}. {remedy}")
        return self.columns[name]

    def source_rows(self, column: str) -> pa.Array:
        """The number of the file's row that each cell of `column` came from."""
        return self.cell_row_numbers.get(column, self.row_numbers)

    def label(self, row: int, column: str = "") -> str:
        return f"row {self.source_rows(column)[row]}"

    def filter(self, mask: pa.Array) -> "Batch":
        if mask.true_count == len(mask):
            return self
        return replace(
            self,
            columns={name: column.filter(mask) for name, column in self.columns.items()},
            cell_row_numbers={name: n.filter(mask) for name, n in self.cell_row_numbers.items()},
            row_numbers=self.row_numbers.filter(mask),
            filtered_positions=self.positions[true_indices(mask)],
        )

    def select(self, names: Iterable[str]) -> "Batch":
        return replace(self, columns={name: self.columns[name] for name in names})

    def with_columns(self, columns: Mapping[str, pa.Array]) -> "Batch":
        return replace(self, columns=self.columns | dict(columns))

    def with_nulls(self, name: str, mask: pa.Array) -> "Batch":
        return self.with_columns({name: pc.if_else(mask, None, self.columns[name])})

    def without_codes(self, name: str, others: Iterable[str] = ()) -> "Batch":
        """Turn the file's missing codes and `others` into nulls, where codes cannot be stored."""
        if not (codes := [*declared_codes(self.metadata.get(name, {})), *others]):
            return self
        column = self.columns[name]
        values = pa.array(codes if is_text(column.type) else map(float, codes))
        return self.with_nulls(name, pc.is_in(column, values))

    def renamed(self, renames: Mapping[str, str]) -> "Batch":
        def rename(by_name: dict[str, Any]) -> dict[str, Any]:
            return {renames.get(name, name): each for name, each in by_name.items()}

        return replace(
            self,
            columns=rename(self.columns),
            cell_row_numbers=rename(self.cell_row_numbers),
            metadata=rename(self.metadata),
        )

    def respelled(self, names: Collection[str]) -> "Batch":
        """Rename each column that differs from one of `names` only in case or spacing."""
        return self.renamed(dict(zip(self.columns, match_names(self.columns, names), strict=True)))


class BatchBuilder:
    """Collects rows for a format that is parsed record by record. See `Batch.from_rows`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self.metadata = names, Metadata()
        self._clear()

    def _clear(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.malformed: list[MalformedRow] = []
        self.remarks: Counter[Remark] = Counter()

    def leave_out(self, reason: str) -> None:
        """Count a valid record that gives no row, so that none is dropped silently."""
        self.remarks[Remark(f"left out: {reason[:100]}.", "record")] += 1

    def flush(self, progress: float) -> Batch:
        """The rows since the last flush."""
        batch = Batch.from_rows(
            self._names,
            self.rows,
            metadata=self.metadata,
            malformed=self.malformed,
            remarks=self.remarks,
            progress=progress,
        )
        self._clear()
        return batch
