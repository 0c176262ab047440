"""REDCap's data dictionary, as downloaded from the project's page or through the API."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch, Metadata, Options
from pgmiss.ingest.column_names import check_width
from pgmiss.ingest.formats import delimited, excel

# Each attribute of a Field, and how its column's name begins in the two layouts.
_HEADERS = {
    "name": ("variable / field name", "field name"),
    "form": ("form name",),
    "type": ("field type",),
    "label": ("field label",),
    "choice_list": ("choices", "select choices"),
    "validation": ("text validation type",),
    "lower": ("text validation min",),
    "upper": ("text validation max",),
    "identifier": ("identifier",),
    "logic": ("branching logic",),
}
_FIXED_CHOICES = {"yesno": "1, Yes | 0, No", "truefalse": "1, True | 0, False"}


@dataclass(frozen=True)
class Field:
    """One row of the dictionary. `form` is what REDCap also calls an instrument."""

    name: str
    form: str
    type: str
    label: str = ""
    choice_list: str = ""
    validation: str = ""
    lower: str = ""
    upper: str = ""
    identifier: str = ""
    logic: str = ""

    @cached_property
    def choices(self) -> dict[str, str]:
        """Each choice's label, by its code."""
        if self.type not in ("radio", "dropdown", "checkbox", *_FIXED_CHOICES):
            return {}
        listed = re.split(r"\||\\n|\n", _FIXED_CHOICES.get(self.type, self.choice_list))
        pairs = (each.partition(",") for each in listed if each.strip())
        return {code.strip(): _strip_html(label) for code, _, label in pairs}

    @cached_property
    def columns(self) -> list[str]:
        """Its columns in an export."""
        if self.type == "checkbox":
            return [checkbox_column(self.name, code) for code in self.choices]
        return [self.name]

    @property
    def status_column(self) -> str:
        """The column in which its form is 0 (incomplete), 1 (unverified) or 2 (complete)."""
        return f"{self.form}_complete"

    @property
    def is_identifier(self) -> bool:
        return self.identifier.lower() in ("y", "yes", "1", "true")

    def metadata(self) -> Metadata:
        """The settings of each of its columns. Where they have no type, the values decide."""
        label, settings = _strip_html(self.label), dict[str, Any]()
        if self.type == "checkbox":
            boxes = zip(self.columns, self.choices.values(), strict=True)
            return {n: {"type": "categorical", "label": f"{label}: {text}"} for n, text in boxes}
        if self.is_identifier or self.type in ("notes", "file", "sql"):
            settings = {"type": "carried"}
        elif self.choices:
            settings = {"type": "categorical", "value_labels": self.choices}
        elif self.type == "slider" or self.validation.startswith(("integer", "number", "float")):
            settings = {"type": "integer" if self.validation == "integer" else "continuous"}
            low, high = ("0", "100") if self.type == "slider" else ("", "")
            for bound, text in (("lower", self.lower or low), ("upper", self.upper or high)):
                if re.fullmatch(r"-?\d{1,30}([.,]\d+)?", text):
                    settings[bound] = float(text.replace(",", "."))
        elif self.validation:
            settings = {"type": "carried"}
        return {self.name: settings | ({"label": label} if label else {})}


def checkbox_column(field: str, code: str) -> str:
    """The column of one choice of a checkbox field."""
    return f"{field}___{re.sub(r'[^a-z0-9_]', '_', code.lower())}"


def _strip_html(label: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", label)).split())


def read_table(path: Path, options: Options) -> Iterator[Batch]:
    """An export or a dictionary: REDCap writes CSV, which people also save as a workbook."""
    yield from (excel if path.suffix.lower() == ".xlsx" else delimited).batches(path, (), options)


def read(options: Options) -> list[Field]:
    """The fields of the file that the option `dictionary` names. The first is the record's id."""
    if "dictionary" not in options:
        raise InputError("A REDCap export needs its data dictionary. Name it with --dictionary.")
    path, fields = Path(options["dictionary"]), list[Field]()
    for batch in read_table(path, {"encoding": options.get("encoding", "utf-8")}):
        for row in batch.malformed:
            raise InputError(f"{path}, row {row.number} {row.problem}")
        cells = {
            attribute: column.fill_null("").to_pylist()
            for name, column in batch.columns.items()
            for attribute, starts in _HEADERS.items()
            if name.casefold().replace("_", " ").startswith(starts)
        }
        if not {"name", "form", "type", "choice_list", "logic"} <= cells.keys():
            raise InputError(f"{path} is not a REDCap data dictionary. Download the project's.")
        fields += [Field(**{key: cells[key][at] for key in cells}) for at in range(len(batch))]
        check_width(len(fields))
    if not fields:
        raise InputError(f"{path} has no field. Download it from the project again.")
    return [field for field in fields if field.name and field.type != "descriptive"] or fields
