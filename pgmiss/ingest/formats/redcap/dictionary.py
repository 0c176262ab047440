"""REDCap's data dictionary, as the project's page or the API gives it."""

import html
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.column_names import check_width
from pgmiss.ingest.formats import delimited, excel

# Each of a field's traits, and how its column's name begins in the two layouts.
_HEADERS = {
    "name": ("variable / field name", "field name"),
    "form": ("form name",),
    "type": ("field type",),
    "label": ("field label",),
    "listed": ("choices", "select choices"),
    "validation": ("text validation type",),
    "lower": ("text validation min",),
    "upper": ("text validation max",),
    "identifier": ("identifier",),
    "logic": ("branching logic",),
}
_FIXED_CHOICES = {"yesno": "1, Yes | 0, No", "truefalse": "1, True | 0, False"}


@dataclass(frozen=True)
class Field:
    name: str
    form: str
    type: str
    label: str = ""
    listed: str = ""
    validation: str = ""
    lower: str = ""
    upper: str = ""
    identifier: str = ""
    logic: str = ""

    @cached_property
    def choices(self) -> dict[str, str]:
        if self.type not in ("radio", "dropdown", "checkbox", *_FIXED_CHOICES):
            return {}
        listed = re.split(r"\||\\n|\n", _FIXED_CHOICES.get(self.type, self.listed))
        pairs = (each.partition(",") for each in listed if each.strip())
        return {code.strip(): plain(text) for code, _, text in pairs}

    @property
    def columns(self) -> list[str]:
        return (
            [box(self.name, code) for code in self.choices]
            if self.type == "checkbox"
            else [self.name]
        )

    @property
    def is_identifier(self) -> bool:
        return self.identifier.lower() in ("y", "yes", "1", "true")

    @property
    def is_number(self) -> bool:
        return self.type == "slider" or self.validation.startswith(("integer", "number", "float"))

    def described(self) -> dict[str, dict[str, Any]]:
        """Each column's settings. With no type, its values decide."""
        label, facts = plain(self.label), dict[str, Any]()
        if self.type == "checkbox":
            labels = zip(self.columns, self.choices.values(), strict=True)
            return {
                name: {"type": "categorical", "label": f"{label}: {text}"} for name, text in labels
            }
        if self.is_identifier or self.type in ("notes", "file", "sql"):
            facts = {"type": "carried"}
        elif self.choices:
            facts = {"type": "categorical", "value_labels": self.choices}
        elif self.is_number:
            ends = (
                (self.lower or "0", self.upper or "100")
                if self.type == "slider"
                else (self.lower, self.upper)
            )
            facts = {"type": "integer" if self.validation == "integer" else "continuous"}
            facts |= {
                end: float(text.replace(",", "."))
                for end, text in zip(("lower", "upper"), ends, strict=True)
                if re.fullmatch(r"-?\d{1,30}([.,]\d+)?", text)
            }
        elif self.validation:
            facts = {"type": "carried"}
        return {self.name: facts | ({"label": label} if label else {})}


def box(field: str, code: str) -> str:
    """The column of one choice of a checkbox field."""
    return f"{field}___{re.sub(r'[^a-z0-9_]', '_', code.lower())}"


def plain(label: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", label)).split())


def table_reader(path: Path) -> Any:
    return excel if path.suffix.lower() == ".xlsx" else delimited


def read(path: Path, encoding: str) -> list[Field]:
    fields = []
    for table in table_reader(path).batches(path, (), {"encoding": encoding}):
        found = {
            trait: name
            for name in table.columns
            for trait, starts in _HEADERS.items()
            if name.casefold().replace("_", " ").startswith(starts)
        }
        if table.malformed:
            raise InputError(
                f"{path}, row {table.malformed[0].number} {table.malformed[0].problem}"
            )
        if not {"name", "form", "type", "listed", "logic"} <= found.keys():
            raise InputError(f"{path} is no REDCap data dictionary. Download it from the project.")
        cells = {
            trait: table.columns[name].fill_null("").to_pylist() for trait, name in found.items()
        }
        fields += [
            Field(**{trait: cells[trait][at] for trait in cells}) for at in range(len(table))
        ]
        check_width(len(fields))
    if not fields:
        raise InputError(f"{path} has no field. Download it from the project again.")
    return [field for field in fields if field.name and field.type != "descriptive"] or fields
