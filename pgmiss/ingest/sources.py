"""A file or DataFrame of any format, as batches that can be read more than once."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import is_text, replaced
from pgmiss.ingest.batch import Batch, Metadata, Options
from pgmiss.ingest.column_names import clean_names, require_columns
from pgmiss.ingest.formats import columnar, json_records
from pgmiss.ingest.formats.files import extension
from pgmiss.ingest.parsing.time_of_day import RolloverCheck, join_date_and_time

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_CACHED_BYTES = 128 << 20
# Each format's module in `formats`, which is imported only when needed, and its file extensions.
_READERS = {
    "csv": ("delimited", ()),
    "xlsx": ("excel", (".xlsx", ".xlsm", ".xls")),
    "parquet": ("columnar", (".parquet", ".pq")),
    "json": ("json_records", json_records.EXTENSIONS),
    "statistical": ("statistical", (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")),
    "redcap": ("redcap", ()),
    "apple-health": ("apple_health", (".zip", ".xml")),
    "fhir": ("fhir", ()),
}


class Input:
    """A source, with the options that pick and rename its columns applied.

    A source that is small enough is kept in memory after it has been read once.
    """

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, dict(options)
        self._cache: dict[tuple[str, ...], list[Batch]] = {}
        if isinstance(source, pd.DataFrame):
            self.format, self.name = "frame", "a DataFrame"
            return
        self.path = Path(source)
        self.name = self.path.name
        with self._explain_io_errors():
            self.path.stat()
            self.format = options.get("format") or self._detect_format()
        self._reader = import_module(f"pgmiss.ingest.formats.{_READERS[self.format][0]}")

    def _detect_format(self) -> str:
        formats = (name for name, (_, known) in _READERS.items() if extension(self.path) in known)
        found = next(formats, "csv")
        if found == "json":
            for record in json_records.read(self.path, self.options):
                if isinstance(record.content, dict):
                    return "fhir" if "resourceType" in record.content else found
        if self.path.is_dir():
            return "fhir"
        return "redcap" if "dictionary" in self.options and found != "statistical" else found

    @property
    def has_fixed_schema(self) -> bool:
        """Whether the format itself defines the columns, the variables and their units."""
        return self.format in ("apple-health", "fhir")

    def apply_defaults(self) -> dict[str, Any]:
        """Add the options that the format implies, such as the subject column, and return them."""
        implied = {}
        if "subject_id" in self.options:
            implied["subject"] = self.options.get("subject", "subject")
        if self.format != "frame" and hasattr(self._reader, "defaults"):
            with self._explain_io_errors():
                implied |= self._reader.defaults(self.path, self.options)
        self.options |= implied
        return implied

    def batches(self, keys: Collection[str]) -> Iterator[Batch]:
        """At least one batch. `keys` are the subject and time columns, or none if unknown."""
        if (keys := tuple(keys)) in self._cache:
            yield from self._cache[keys]
            return
        cached, size, rollover = list[Batch](), 0, RolloverCheck()
        with self._explain_io_errors():
            for batch in self._read(keys):
                batch = self._apply_options(batch, keys)
                if len(keys) == 2:
                    rollover.check(batch, *keys)
                size += sum(column.nbytes for column in batch.columns.values())
                cached = [*cached, batch] if size < _CACHED_BYTES else []
                yield batch
        if cached:
            self._cache[keys] = cached
        elif not size:
            raise InputError(f"{self.name} is empty. Load a file with rows.")

    def _read(self, keys: tuple[str, ...]) -> Iterator[Batch]:
        if isinstance(self.source, pd.DataFrame):
            yield from columnar.frame_batches(self.source)
            return
        old_names = {new: old for old, new in self.options.get("rename", {}).items()}
        keys = keys[1:] if "subject_id" in self.options else keys
        in_file = [old_names.get(key, key) for key in keys]
        yield from self._reader.batches(self.path, in_file, self.options)

    def _apply_options(self, batch: Batch, keys: tuple[str, ...]) -> Batch:
        options = self.options
        if renames := options.get("rename"):
            batch = _rename(batch, renames, options.get("variable_column"))
        named = [*keys, *options.get("columns", ()), *filter(None, [options.get("time_of_day")])]
        batch = batch.respelled(named)
        if "subject_id" in options and keys:
            if keys[0] in batch.columns:
                raise InputError(f"There is a column {keys[0]!r}. Leave --subject-id out.")
            batch = batch.with_columns({keys[0]: pa.repeat(options["subject_id"], len(batch))})
        require_columns(named, batch.columns)
        if "columns" in options:
            kept = {*named, *_skip_if_inputs(batch.metadata, named)}
            batch = batch.select(name for name in batch.columns if name in kept)
        if "time_of_day" in options and keys:
            batch = join_date_and_time(batch, keys[1], options["time_of_day"])
        return batch

    @contextmanager
    def _explain_io_errors(self) -> Iterator[None]:
        """Turn failures to read, decompress or decode the file into InputError. Only a file can
        cause these, whereas a KeyError or the like is a bug, and must stay one."""
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self.options.get('encoding', 'utf-8')} text. Save it in "
                "UTF-8, or give its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None
        except FileNotFoundError as error:
            raise InputError(f"There is no file {error.filename}. Check the path.") from None
        except (OSError, EOFError, BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot read {self.name}: {error}. Check the file.") from None


def _skip_if_inputs(metadata: Metadata, names: Collection[str]) -> list[str]:
    """The carried columns that the file's own skip_if conditions for `names` refer to."""
    conditions = " ".join(metadata.get(name, {}).get("skip_if", "") for name in names)
    carried = (name for name, settings in metadata.items() if settings.get("type") == "carried")
    return [name for name in carried if f'"{name}"' in conditions]


def _rename(batch: Batch, renames: Mapping[str, str], variable_column: str | None) -> Batch:
    """Rename columns; and in a long file, the variables or questions that its rows name."""
    batch = batch.respelled(renames)
    names = clean_names([renames.get(name, name) for name in batch.columns])
    batch = batch.renamed({**renames, **dict(zip(batch.columns, names, strict=True))})
    for name in {variable_column or "", "variable", "question"} & batch.columns.keys():
        if is_text((column := batch.columns[name]).type):
            batch = batch.with_columns({name: replaced(column, renames)})
    return batch
