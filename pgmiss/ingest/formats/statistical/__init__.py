"""SPSS, Stata and SAS files, through ReadStat, with their labels and missing codes."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch, Metadata
from pgmiss.ingest.column_names import clean_names
from pgmiss.ingest.formats import columnar
from pgmiss.ingest.formats.statistical import date_formats

_CHUNK_CELLS = 5_000_000
_READERS: dict[str, Any] = {
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".por": pyreadstat.read_por,
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}
# A value with one of these labels is no answer, whether or not the file declares it missing.
_NO_ANSWER = {
    "refused_codes": r"refused( to answer)?|refusal|declined to answer|prefer not to (say|answer)",
    "dont_know_codes": r"(do not|don\W?t) know",
    "missing_codes": r"missing|no answer|not applicable|not asked",
}


def batches(path: Path, keys: Collection[str], options: Mapping[str, Any]) -> Iterator[Batch]:
    path.stat()
    try:
        yield from _batches(path, options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check that its ending names its format, or give its "
            "--encoding."
        ) from None


def _batches(path: Path, options: Mapping[str, Any]) -> Iterator[Batch]:
    # The library knows only some of the formats for dates.
    suffix, given = path.suffix.lower(), dict[str, Any](disable_datetime_conversion=True)
    if "encoding" in options and suffix != ".por":
        given["encoding"] = options["encoding"]
    if suffix not in (".por", ".xpt"):
        given["user_missing"] = True
    about = _READERS[suffix](path, metadataonly=True, **given)[1]
    clean_names(about.column_names)
    labels = dict(about.variable_value_labels)
    if "dictionary" in options:
        formats = pyreadstat.read_sas7bcat(options["dictionary"])[1].value_labels
        labels = {name: formats[f] for name, f in about.variable_to_label.items() if f in formats}
    variables = [_Variable(n, about, labels.get(n, {}), suffix) for n in about.column_names]
    size = _CHUNK_CELLS // max(len(variables), 1)
    for first in count(0, size):
        frame, chunk = _READERS[suffix](path, row_offset=first, row_limit=size, **given)
        if first and frame.empty:
            return
        frame.index = pd.RangeIndex(first + 1, first + len(frame) + 1)
        for each in variables:
            frame[each.name] = each.read(frame[each.name], chunk.missing_user_values)
        described: Metadata = {each.name: each.described() for each in variables}
        for table in columnar.frame_batches(frame):
            done = (first + table.progress * len(frame)) / (about.number_rows or float("inf"))
            yield replace(table, metadata=described, progress=done)
        if len(frame) < size or first + size == about.number_rows:
            return


class _Variable:
    """What the file says of one column, and what its values have shown so far."""

    def __init__(self, name: str, about: Any, labels: Mapping[Any, str], suffix: str) -> None:
        self.name, self._about = name, about
        self._stored_as = about.readstat_variable_types.get(name)
        self._labels = {self._code(value): text for value, text in labels.items()}
        self._ranges = about.missing_ranges.get(name, ())
        self._missing = {self._code(r["lo"]): None for r in self._ranges if r["lo"] == r["hi"]}
        self._unlabelled: set[str] = set()
        self._date_format = date_formats.find(suffix, about.original_variable_types.get(name))
        self._has_values = False

    def _code(self, value: Any) -> str:
        """Stata's .a and SAS's .A come as a bare letter among numbers."""
        if isinstance(value, str):
            return value if self._stored_as == "string" else f".{value}"
        return str(int(value)) if float(value).is_integer() else repr(float(value))

    def read(self, column: "pd.Series[Any]", letters: Mapping[str, Any]) -> "pd.Series[Any]":
        if self._stored_as == "string":
            column = column.astype("string").str.strip().replace("", None)
        elif self._date_format:
            return self._read_dates(column, self._date_format)
        elif self.name in letters:
            self._missing |= dict.fromkeys(map(self._code, letters[self.name]))
            column = column.map(self._as_written, na_action="ignore").astype("string")
        elif self._stored_as == "float" and column.dtype.kind == "f":
            # Single precision would turn 70.1 into 70.09999847.
            digits = pa.array(column.to_numpy("f4")).cast(pa.string()).cast(pa.float64())
            column = pd.Series(digits.to_numpy(), column.index)
        if column.dtype.kind in "fiu" or self._stored_as == "string":
            for span in self._ranges:
                within = column[column.between(span["lo"], span["hi"])]
                self._missing |= dict.fromkeys(map(self._code, within.unique()))
        if self._labels and len(self._unlabelled) < 1000:
            seen = column.dropna().unique()
            if column.dtype.kind in "fiu":
                seen = pd.Index(map(self._code, seen[:2000])).to_numpy()
            self._unlabelled |= {str(each) for each in seen} - self._labels.keys()
        return column

    def _read_dates(
        self, column: "pd.Series[Any]", form: date_formats.DateFormat
    ) -> "pd.Series[Any]":
        """A column of dates cannot hold codes, so those for no answer become gaps."""
        numbers = pd.to_numeric(column, errors="coerce").astype(float)
        codes = pd.to_numeric(pd.Series(list(self._reasons()), dtype=str), errors="coerce")
        numbers = numbers.mask(numbers.isin(codes))
        for span in self._ranges:
            numbers = numbers.mask(numbers.between(span["lo"], span["hi"]))
        if not self._has_values:
            self._date_format = form = form.settled(np.asarray(numbers, np.float64))
            self._has_values = bool(numbers.notna().any())
        return form.read(numbers)

    def _as_written(self, value: Any) -> str:
        if self._stored_as == "float" and not isinstance(value, str):
            value = float(pa.scalar(value, pa.float32()).cast(pa.string()).as_py())
        return self._code(value)

    def _reasons(self) -> dict[str, str]:
        """The codes for no answer, each with its setting."""
        return dict.fromkeys(self._missing, "missing_codes") | {
            code: setting
            for code, text in self._labels.items()
            for setting, pattern in _NO_ANSWER.items()
            if re.fullmatch(pattern, text.strip(), re.IGNORECASE)
        }

    def described(self) -> dict[str, Any]:
        label, reasons = self._about.column_names_to_labels.get(self.name), self._reasons()
        if self._date_format and self._stored_as != "string":
            return {"type": "carried"} | ({"label": label} if label else {})
        facts: dict[str, Any] = {
            setting: [code for code in reasons if reasons[code] == setting]
            for setting in _NO_ANSWER
        }
        facts["label"] = label
        facts["value_labels"] = {c: text for c, text in self._labels.items() if c not in reasons}
        measure = self._about.variable_measure.get(self.name)
        if len(facts["value_labels"]) > 1 and self._unlabelled <= reasons.keys():
            ordered = measure in ("ordinal", "scale") and self._stored_as != "string"
            facts["type"] = "ordinal" if ordered else "categorical"
        return {setting: value for setting, value in facts.items() if value}
