"""The cells of an export, and which of them are missing data codes."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch, Options, declared_codes
from pgmiss.ingest.column_names import fold_name
from pgmiss.ingest.formats.redcap import branching
from pgmiss.ingest.formats.redcap.branching import EVENT, Column, Mask
from pgmiss.ingest.formats.redcap.dictionary import Field, checkbox_column

INSTRUMENT, INSTANCE = "redcap_repeat_instrument", "redcap_repeat_instance"
# The missing data codes that REDCap offers, which are HL7's null flavours.
_NULL_FLAVOURS = "NI INV UNK NASK ASKU NAV MSK NA NAVU NP QS QI TRC UNC DER PINF NINF OTH"
_BUILT_IN = dict.fromkeys(_NULL_FLAVOURS.split(), "missing_codes") | {"ASKU": "dont_know_codes"}
_LIKELY_CODE = r"-?(7{2,}|8{2,}|9{2,}[6-8]?)|-[1-9]"


class Export:
    """An export has a row for each record, event and repeat instance.

    Attributes:
        cells: Each column as text, indexed by row number. A dict, since a DataFrame is slow to
            change a column at a time.
        fields: The dictionary's fields that were exported, without the subject's.
        is_repeat: The rows of repeating instruments.
        visits: A key that such rows share with the main row of their record and event.
    """

    def __init__(self, parts: Sequence[Batch], fields: list[Field], options: Options) -> None:
        self._options, subject = options, options["subject"]
        index = pd.Index(pa.concat_arrays([part.row_numbers for part in parts]).to_numpy())
        self.cells: dict[str, Column] = {
            name: pd.Series(pa.chunked_array([p.columns[name] for p in parts]), index, dtype="str")
            for name in parts[0].columns
        }
        self.nulls: Column = pd.Series(None, index, dtype="str")
        self.fields = [f for f in fields if f.name != subject and self.columns(f)]
        self.field_of = {name: field for field in fields for name in field.columns}
        self._code_boxes = self._find_code_boxes()
        self._code_suffixes = {n.lower().removeprefix(f) for n, f in self._code_boxes.items()}
        self._normalize_numbers()
        if (record_id := fields[0].name) != subject and record_id in self.cells:
            # An id other than the record's is entered once, on one instrument.
            entered = self.cells[subject].groupby(self.cells[record_id]).transform("first")
            self.cells[subject] = self.cells[subject].fillna(entered)
        self.records, self.events = self.cells[subject].fillna(""), self.get(EVENT).fillna("")
        self.is_repeat = self.get(INSTRUMENT).notna()
        instances = self.get(INSTANCE).mask(self.is_repeat).fillna("")
        self.visits = self.records + "\n" + self.events + "\n" + instances

    def _find_code_boxes(self) -> dict[str, str]:
        """REDCap gives a checkbox field an extra column for each missing data code, such as
        aches___unk. Returns those columns, each with its field's name."""
        checkboxes = {fold_name(f.name): f.name for f in self.fields if f.type == "checkbox"}
        others = self.cells.keys() - self.field_of.keys() - {f.status_column for f in self.fields}
        return {name: checkboxes[stem] for name in others if (stem := _stem(name)) in checkboxes}

    def _normalize_numbers(self) -> None:
        # pandas saves the code 1 as 1.0 in a column with gaps.
        coded = {name for field in self.fields if field.choices for name in field.columns}
        coded |= {field.status_column for field in self.fields} | self._code_boxes.keys()
        for name in coded & self.cells.keys():
            self.cells[name] = self.cells[name].str.removesuffix(".0")
        for field in self.fields:
            if "comma_decimal" in field.validation and field.name in self.cells:
                self.cells[field.name] = self.cells[field.name].str.replace(",", ".")

    def get(self, name: str) -> Column:
        return self.cells.get(name, self.nulls)

    def columns(self, field: Field) -> list[str]:
        return [name for name in field.columns if name in self.cells]

    def any_ticked(self, names: Sequence[str]) -> Mask:
        ticked = self.nulls.notna()
        for name in names:
            ticked |= self.cells[name] == "1"
        return ticked

    def was_filled_in(self, form: str) -> Mask:
        """The rows in which somebody entered something in `form`. Even in a form that nobody
        opened, REDCap exports 0 for every checkbox, and computes the calculated fields."""
        filled = self.get(f"{form}_complete").isin(["1", "2"])
        for field in self.fields:
            for name in self.columns(field) if field.form == form and field.type != "calc" else ():
                column = self.cells[name]
                filled |= column == "1" if field.type == "checkbox" else column.notna()
        return filled

    def logic(self, field: Field) -> branching.Logic:
        """Raises UnsupportedError, also if the logic needs a field that was not exported."""
        logic = branching.parse(field.logic)
        if any(each.column not in self.cells for each in branching.comparisons(logic)):
            raise branching.UnsupportedError
        return logic

    def look_up(self, comparison: branching.Comparison, values: "Column | None" = None) -> Column:
        """For each row, the cell that `comparison` refers to, which may be on another row of the
        record. With `values`, their cell on that row."""
        values = self.cells[comparison.column] if values is None else values
        main = values.mask(self.is_repeat)
        if comparison.event is None:
            return values.fillna(main.groupby(self.visits).transform("first"))
        return main.where(self.events == comparison.event).groupby(self.records).transform("first")

    def missing_codes(self, name: str) -> dict[str, str]:
        """A column's missing data codes, each with the setting that it belongs in. The dictionary
        does not list a project's own codes, so they come from the options, or an earlier load."""
        field, stored = self.field_of.get(name), self._options.get("stored", {}).get(name)
        stated = self._options.get("variables", {}).get(name, {})
        codes = {c: key for c, key in _BUILT_IN.items() if not field or c not in field.choices}
        for given in (vars(stored) if stored else {}, self._options, stated):
            codes |= declared_codes(given)
        return codes

    def answers(self, name: str) -> Column:
        """A column without its blanks and missing data codes."""
        column = self.cells[name].dropna()
        return column[~column.isin(self.missing_codes(name))]

    def has_ticked_code(self, field: Field) -> Mask:
        return self.any_ticked([n for n, owner in self._code_boxes.items() if owner == field.name])

    def check_undeclared_codes(self, field: Field, settings: Mapping[str, Any]) -> None:
        """Refuse a value that the project shows is not an answer, and that is not a known code."""
        values, option = self.answers(field.name).drop_duplicates(), "--continuous"
        if field.choices:
            suspect, why = ~values.isin(field.choices), "is none of the field's choices"
            option = "--categorical"
        else:
            suspect = values.map(lambda value: checkbox_column("", value)).isin(self._code_suffixes)
            why = "has a column beside each checkbox's choices"
            if not suspect.any():
                numbers = pd.to_numeric(values.where(values.str.fullmatch(_LIKELY_CODE)))
                low, high = settings.get("lower", -inf), settings.get("upper", inf)
                suspect, why = (numbers < low) | (numbers > high), "is outside the field's range"
        for row, value in values[suspect].head(1).items():
            raise InputError(
                f"Column {field.name!r}, row {row}: {value[:40]!r} {why}. If it is one of the "
                "project's missing data codes, give them all in --missing-codes. If not, check "
                f"that the export is raw data and the dictionary current, or name it in {option}."
            )


def _stem(column: str) -> str:
    """The field of a checkbox's column, folded: other programs change the case of a name, and run
    its underscores together."""
    field, separator, _ = column.partition("___")
    return fold_name(field) if separator else fold_name(column).rpartition(" ")[0]
