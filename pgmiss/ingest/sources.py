"""A file or DataFrame of any format, as batches that can be read more than once."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import is_text
from pgmiss.ingest.batch import Batch, Metadata
from pgmiss.ingest.column_names import clean_names, require_columns
from pgmiss.ingest.formats import columnar, json_records
from pgmiss.ingest.formats.text_files import ending
from pgmiss.ingest.parsing.time_of_day import Midnight, with_time_of_day

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_KEPT_BYTES = 128 << 20
_ENDINGS = {
    "xlsx": (".xlsx", ".xlsm", ".xls"),
    "parquet": (".parquet", ".pq"),
    "json": (".json", *json_records.LINE_ENDINGS),
    "statistical": (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt"),
    "apple-health": (".zip", ".xml"),
}
# Imported only when needed. Each has `batches`, and a field's own format also `defaults`.
_MODULES = {
    "csv": "delimited",
    "xlsx": "excel",
    "parquet": "columnar",
    "json": "json_records",
    "statistical": "statistical",
    "redcap": "redcap",
    "apple-health": "apple_health",
    "fhir": "fhir",
}


class Input:
    """`options` are those of `load`."""

    def __init__(self, source: Source, options: Mapping[str, Any]) -> None:
        self.source, self.options = source, dict(options)
        self._kept: dict[tuple[str, ...], list[Batch]] = {}
        if isinstance(source, pd.DataFrame):
            self.format, self.name = "frame", "a DataFrame"
            return
        self.path = Path(source)
        self.name = self.path.name
        with self._explained():
            self.path.stat()
            self.format = options.get("format") or self._format()
        self._reader = import_module(f"pgmiss.ingest.formats.{_MODULES[self.format]}")

    def _format(self) -> str:
        found = next((name for name in _ENDINGS if ending(self.path) in _ENDINGS[name]), "csv")
        if found == "json":
            for record in json_records.read(self.path, self.options.get("encoding", "utf-8")):
                if isinstance(record.content, dict):
                    return "fhir" if "resourceType" in record.content else found
        if self.path.is_dir():
            return "fhir"
        return "redcap" if "dictionary" in self.options and found != "statistical" else found

    @property
    def has_fixed_schema(self) -> bool:
        """Whether the format settles which columns there are, and what its units mean."""
        return self.format in ("apple-health", "fhir")

    def apply_defaults(self, appending: bool) -> dict[str, Any]:
        """The options that the format implies, such as the subject's column."""
        implied = (
            {"subject": self.options.get("subject", "subject")}
            if "subject_id" in self.options
            else {}
        )
        if self.format != "frame" and hasattr(self._reader, "defaults"):
            with self._explained():
                implied |= self._reader.defaults(self.path, self.options, appending)
        self.options |= implied
        return implied

    def batches(self, keys: Collection[str]) -> Iterator[Batch]:
        """At least one. `keys` are the subject and the time, and tell which row is the header."""
        if tuple(keys) in self._kept:
            yield from self._kept[tuple(keys)]
            return
        kept, size, midnight = list[Batch](), 0, Midnight()
        with self._explained():
            for table in self._read(keys):
                table = self._as_asked(table, list(keys))
                if len(keys) == 2:
                    midnight.check(table, *keys)
                size += sum(column.nbytes for column in table.columns.values())
                kept = [*kept, table] if size < _KEPT_BYTES else []
                yield table
        if kept:
            self._kept[tuple(keys)] = kept
        elif not size:
            raise InputError(f"{self.name} is empty. Load a file with rows.")

    def _read(self, keys: Collection[str]) -> Iterator[Batch]:
        if isinstance(self.source, pd.DataFrame):
            return columnar.frame_batches(self.source)
        before = {new: old for old, new in self.options.get("rename", {}).items()}
        written = [before.get(key, key) for key in keys]["subject_id" in self.options :]
        tables: Iterator[Batch] = self._reader.batches(self.path, written, self.options)
        return tables

    def _as_asked(self, table: Batch, keys: list[str]) -> Batch:
        options = self.options
        if renames := options.get("rename"):
            table = _renamed(table, renames, options.get("variable_column"))
        chosen = [*keys, *options.get("columns", ()), *filter(None, [options.get("time_of_day")])]
        table = table.respelled(chosen)
        if "subject_id" in options and keys:
            if keys[0] in table.columns:
                raise InputError(f"There is a column {keys[0]!r}. Leave --subject-id out.")
            table = table.with_columns({keys[0]: pa.repeat(options["subject_id"], len(table))})
        require_columns(chosen, table.columns)
        if "columns" in options:
            kept = {*chosen, *_carried_gates(table.metadata, chosen)}
            table = table.select(name for name in table.columns if name in kept)
        if "time_of_day" in options and keys:
            table = with_time_of_day(table, keys[1], options["time_of_day"])
        return table

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns what libraries raise on a bad file into our own errors."""
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self.options.get('encoding', 'utf-8')} text. Save it in "
                "UTF-8, or give its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except FileNotFoundError as error:
            raise InputError(f"There is no file {error.filename}. Check the path.") from None
        except (OSError, EOFError, LookupError, pa.ArrowException, BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot read {self.name}: {error}. Check the file.") from None


def _carried_gates(described: Metadata, chosen: Collection[str]) -> list[str]:
    """The carried columns that the file's own skip_if needs, for those that are `chosen`."""
    conditions = " ".join(described.get(name, {}).get("skip_if", "") for name in chosen)
    carried = (name for name, facts in described.items() if facts.get("type") == "carried")
    return [name for name in carried if f'"{name}"' in conditions]


def _renamed(table: Batch, renames: Mapping[str, str], variable: str | None) -> Batch:
    """Columns, and in long rows the variables."""
    table = table.respelled(renames)
    names = clean_names([renames.get(name, name) for name in table.columns])
    columns = dict(zip(names, table.columns.values(), strict=True))
    for name in {variable or "", "variable", "question"} & columns.keys():
        if is_text(columns[name].type):
            found = pc.index_in(columns[name], pa.array(renames))
            columns[name] = pc.coalesce(pa.array(renames.values()).take(found), columns[name])
    described = {renames.get(name, name): facts for name, facts in table.metadata.items()}
    return replace(table, columns=columns, metadata=described)
