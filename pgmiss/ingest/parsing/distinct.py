"""A column as its distinct values. Patterns are matched on these, which are usually few."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.ingest.arrays import as_text, is_text, true_indices
from pgmiss.ingest.batch import Batch

# In any letter case, these mean missing among numbers or dates.
_MISSING = pa.array(["na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "."])


class DistinctValues:
    """`text` has the distinct values as strings, and `indices` has each row's index into it."""

    def __init__(self, batch: Batch, name: str) -> None:
        self.batch, self.name, column = batch, name, batch.scalar_column(name)
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        encoded, self.was_text = column.dictionary_encode(), is_text(column.type)
        self.indices, self.text = encoded.indices, as_text(encoded.dictionary)

    @cached_property
    def values(self) -> pa.Array:
        """`text`, with null for each word that means missing."""
        return self.with_nulls(self.text, pc.is_in(pc.utf8_lower(self.text), _MISSING))

    def with_nulls(self, text: pa.Array, is_missing: pa.BooleanArray) -> pa.Array:
        """A code that has a label stays, since it is an answer, as NA is for North America."""
        labelled = list(self.batch.metadata.get(self.name, {}).get("value_labels", ()))
        has_label = pc.is_in(text, pa.array(labelled, pa.string()))
        return pc.if_else(pc.and_not(is_missing, has_label), None, text)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.indices.drop_null().to_numpy(), minlength=len(self.text))

    def count_rows(self, mask: Any) -> int:
        """The number of rows that have one of the distinct values in `mask`."""
        return int(self._counts[true_indices(pa.array(mask))].sum())

    def describe(self, index: int) -> str:
        """A distinct value and its first row, for an error message."""
        row = pc.index(self.indices, index).as_py()
        return f"{self.batch.label(row, self.name)} ({self.text[index].as_py()[:40]!r})"
