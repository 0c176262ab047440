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
from pgmiss.ingest.batch import Batch, Options
from pgmiss.ingest.column_names import clean_names
from pgmiss.ingest.formats.columnar import frame_batches
from pgmiss.ingest.formats.statistical import date_formats
from pgmiss.ingest.formats.statistical.date_formats import Column

_CHUNK_CELLS = 5_000_000
_READERS = {
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".por": pyreadstat.read_por,
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}
# A value with one of these labels is a non-response, whether or not the file declares it missing.
_NON_RESPONSE = {
    "refused_codes": r"refused( to answer)?|refusal|declined to answer|prefer not to (say|answer)",
    "dont_know_codes": r"(do not|don\W?t) know",
    "missing_codes": r"missing|no answer|not applicable|not asked",
}


def batches(path: Path, keys: Collection[str], options: Options) -> Iterator[Batch]:
    """The option `dictionary` is a SAS catalog of formats, which holds the value labels."""
    if (suffix := path.suffix.lower()) not in _READERS:
        raise InputError(f"Cannot tell {path.name}'s format. End it in: {', '.join(_READERS)}.")
    # pyreadstat knows only some of the date formats, so `date_formats` converts them all.
    arguments: dict[str, Any] = {"disable_datetime_conversion": True}
    if "encoding" in options and suffix != ".por":
        arguments["encoding"] = options["encoding"]
    if suffix not in (".por", ".xpt"):
        arguments["user_missing"] = True
    header = _read(_READERS[suffix], path, metadataonly=True, **arguments)[1]
    clean_names(header.column_names)
    labels = header.variable_value_labels
    if "dictionary" in options:
        formats = _read(pyreadstat.read_sas7bcat, options["dictionary"])[1].value_labels
        labels = {name: formats[f] for name, f in header.variable_to_label.items() if f in formats}
    variables = [_Variable(n, header, labels.get(n, {}), suffix) for n in header.column_names]
    size = _CHUNK_CELLS // max(len(variables), 1)
    for first in count(0, size):
        frame, chunk = _read(_READERS[suffix], path, row_offset=first, row_limit=size, **arguments)
        if first and frame.empty:
            return
        frame.index = pd.RangeIndex(first + 1, first + len(frame) + 1)
        for each in variables:
            frame[each.name] = each.read(frame[each.name], chunk.missing_user_values)
        metadata = {each.name: each.settings() for each in variables}
        for batch in frame_batches(frame):
            progress = (first + batch.progress * len(frame)) / (header.number_rows or np.inf)
            yield replace(batch, metadata=metadata, progress=progress)
        if len(frame) < size or first + size == header.number_rows:
            return


def _read(reader: Any, path: Path, **arguments: Any) -> Any:
    """Call one of pyreadstat's readers, which gives a frame and the file's metadata."""
    try:
        return reader(path, **arguments)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        remedy = "Check that its extension names its format, or give its --encoding."
        raise InputError(f"Cannot read {path}: {error}. {remedy}") from None


class _Variable:
    """What the file's header says about one column, and what its values have shown so far."""

    def __init__(self, name: str, header: Any, labels: Mapping[Any, str], suffix: str) -> None:
        self.name, self._header = name, header
        self._storage = header.readstat_variable_types.get(name)
        self._labels = {self._code(value): text for value, text in labels.items()}
        self._missing_ranges = [(r["lo"], r["hi"]) for r in header.missing_ranges.get(name, ())]
        # A dict, as an ordered set.
        self._missing = {self._code(low): None for low, high in self._missing_ranges if low == high}
        self._unlabelled: set[str] = set()
        self._date_format = date_formats.find(suffix, header.original_variable_types.get(name))
        self._has_values = False

    def _code(self, value: Any) -> str:
        """A value as text. Stata's .a and SAS's .A come as a bare letter among numbers."""
        if isinstance(value, str):
            return value if self._storage == "string" else f".{value}"
        return str(int(value)) if float(value).is_integer() else repr(float(value))

    def read(self, column: Column, missing_letters: Mapping[str, Any]) -> Column:
        """One chunk of the column. Its missing codes and unlabelled values are noted."""
        if self._storage == "string":
            column = column.astype("string").str.strip().replace("", None)
        elif self._date_format:
            return self._read_dates(column, self._date_format)
        elif self.name in missing_letters:
            self._missing |= dict.fromkeys(map(self._code, missing_letters[self.name]))
            column = column.map(self._number_or_letter, na_action="ignore").astype("string")
        elif self._storage == "float" and column.dtype.kind == "f":
            # Through text, or single precision would turn 70.1 into 70.09999847.
            digits = pa.array(column.to_numpy("f4")).cast(pa.string()).cast(pa.float64())
            column = pd.Series(digits.to_numpy(), column.index)
        is_numeric = column.dtype.kind in "fiu"
        for low, high in self._missing_ranges if is_numeric or self._storage == "string" else ():
            within = column[column.between(low, high)].unique()
            self._missing |= dict.fromkeys(map(self._code, within))
        if self._labels and len(self._unlabelled) < 1000:
            seen = column.dropna().unique()
            codes = map(self._code, seen[:2000]) if is_numeric else map(str, seen)
            self._unlabelled |= set(codes) - self._labels.keys()
        return column

    def _read_dates(self, column: Column, date_format: date_formats.DateFormat) -> Column:
        """A column of dates cannot hold missing codes, so they become nulls."""
        numbers = pd.to_numeric(column, errors="coerce").astype(float)
        codes = pd.to_numeric(pd.Series(list(self._missing_codes()), dtype=str), errors="coerce")
        numbers = numbers.mask(numbers.isin(codes))
        for low, high in self._missing_ranges:
            numbers = numbers.mask(numbers.between(low, high))
        if not self._has_values:
            self._date_format = date_format = date_format.for_values(numbers)
            self._has_values = bool(numbers.notna().any())
        return date_format.read(numbers)

    def _number_or_letter(self, value: Any) -> str:
        if self._storage == "float" and not isinstance(value, str):
            value = float(str(np.float32(value)))
        return self._code(value)

    def _missing_codes(self) -> dict[str, str]:
        """Each code for a non-response, with the setting that it belongs in."""
        return dict.fromkeys(self._missing, "missing_codes") | {
            code: setting
            for code, text in self._labels.items()
            for setting, pattern in _NON_RESPONSE.items()
            if re.fullmatch(pattern, text.strip(), re.IGNORECASE)
        }

    def settings(self) -> dict[str, Any]:
        """The variable is categorical or ordinal only if all of its values have labels."""
        label, codes = self._header.column_names_to_labels.get(self.name), self._missing_codes()
        if self._date_format and self._storage != "string":
            return {"type": "carried"} | ({"label": label} if label else {})
        levels = {code: text for code, text in self._labels.items() if code not in codes}
        settings: dict[str, Any] = {s: [c for c in codes if codes[c] == s] for s in _NON_RESPONSE}
        settings |= {"label": label, "value_labels": levels}
        if len(levels) > 1 and self._unlabelled <= codes.keys():
            measure = self._storage != "string" and self._header.variable_measure.get(self.name)
            settings["type"] = "ordinal" if measure in ("ordinal", "scale") else "categorical"
        return {name: value for name, value in settings.items() if value}
