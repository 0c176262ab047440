"""An export's cells, and which of them are REDCap's missing data codes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.column_names import fold_name
from pgmiss.ingest.formats.redcap import branching
from pgmiss.ingest.formats.redcap.branching import EVENT, Gate, Logic, UnsupportedError
from pgmiss.ingest.formats.redcap.dictionary import Field, box
from pgmiss.settings import CODES

Column: TypeAlias = "pd.Series[Any]"
Rows: TypeAlias = "pd.Series[bool]"

INSTRUMENT, INSTANCE = "redcap_repeat_instrument", "redcap_repeat_instance"
STRUCTURE = (EVENT, INSTRUMENT, INSTANCE)
# The missing data codes that REDCap offers, which are HL7's null flavours.
_NULL_FLAVOURS = "NI INV UNK NASK ASKU NAV MSK NA NAVU NP QS QI TRC UNC DER PINF NINF OTH"
_OFFERED = dict.fromkeys(_NULL_FLAVOURS.split(), "missing_codes") | {"ASKU": "dont_know_codes"}
_LIKELY_CODE = r"-?(7{2,}|8{2,}|9{2,}[6-8]?)|-[1-9]"


class Export:
    """`cells` has each column as text, by its name. `options` are those of `load`."""

    def __init__(
        self, parts: Sequence[Batch], fields: list[Field], options: Mapping[str, Any]
    ) -> None:
        self._options, subject = options, options["subject"]
        index = pd.Index(pa.concat_arrays([part.row_numbers for part in parts]).to_numpy())
        # A dictionary, since a DataFrame is slow to change a column at a time.
        self.cells: dict[str, Column] = {
            name: pd.Series(pa.chunked_array([p.columns[name] for p in parts]), index, dtype="str")
            for name in parts[0].columns
        }
        self.blank: Column = pd.Series(None, index, dtype="str")
        self.fields = [f for f in fields if f.name != subject and self.columns(f)]
        self.field_of = {name: field for field in fields for name in field.columns}
        self._tidy_numbers()
        if (record_id := fields[0].name) != subject and record_id in self.cells:
            # Another id than the record's is entered once, on one instrument.
            entered = self.cells[subject].groupby(self.cells[record_id]).transform("first")
            self.cells[subject] = self.cells[subject].fillna(entered)
        self.records, self.events = self.cells[subject].fillna(""), self.get(EVENT).fillna("")
        self.repeated = self.get(INSTRUMENT).notna()
        instances = self.get(INSTANCE).mask(self.repeated).fillna("")
        self.visits = self.records + "\n" + self.events + "\n" + instances

    def _tidy_numbers(self) -> None:
        # As pandas saves a column with gaps.
        coded = {name for field in self.fields if field.choices for name in field.columns}
        coded |= {f"{field.form}_complete" for field in self.fields}
        for name in (coded | self._code_boxes.keys()) & self.cells.keys():
            self.cells[name] = self.cells[name].str.removesuffix(".0")
        for field in self.fields:
            if "comma_decimal" in field.validation:
                self.cells[field.name] = self.cells[field.name].str.replace(",", ".")

    def get(self, name: str) -> Column:
        return self.cells.get(name, self.blank)

    def columns(self, field: Field) -> list[str]:
        return [name for name in field.columns if name in self.cells]

    def answered(self, form: str) -> Rows:
        """REDCap exports 0 for every box of a form, and computes fields, even if nobody opened
        it."""
        answered = self.get(f"{form}_complete").isin(["1", "2"])
        for field in self.fields:
            for name in self.columns(field) if field.form == form and field.type != "calc" else ():
                column = self.cells[name]
                answered |= column == "1" if field.type == "checkbox" else column.notna()
        return answered

    def logic(self, field: Field) -> Logic:
        """Raises UnsupportedError, also if it needs a field that was not exported."""
        logic = branching.parse(field.logic)
        if any(each.gate.column not in self.cells for each in logic.comparisons()):
            raise UnsupportedError
        return logic

    def answers(self, gate: Gate) -> Column:
        """What branching logic finds for `gate` on each row."""
        return self.looked_up(gate, self.cells[gate.column])

    def looked_up(self, gate: Gate, column: Column) -> Column:
        """For each row, `column` on the row that has its `gate`."""
        plain = column.mask(self.repeated)
        if gate.event is None:
            return column.fillna(plain.groupby(self.visits).transform("first"))
        return plain.where(self.events == gate.event).groupby(self.records).transform("first")

    def codes(self, name: str) -> dict[str, str]:
        """The values that mean no answer in a column, each with its setting. The dictionary does
        not list a project's own, so they are as given now, or for an earlier file."""
        field, stored = self.field_of.get(name), self._options.get("stored", {}).get(name)
        stated = self._options.get("variables", {}).get(name, {})
        codes = {c: key for c, key in _OFFERED.items() if not field or c not in field.choices}
        for given in (stored._asdict() if stored else {}, self._options, stated):
            codes |= {code: setting for setting in CODES for code in given.get(setting) or ()}
        return codes

    def values(self, name: str) -> Column:
        """A column's answers: neither blanks nor codes."""
        column = self.cells[name].dropna()
        return column[~column.isin(self.codes(name))]

    @cached_property
    def _code_boxes(self) -> dict[str, str]:
        """The columns that are no choice of their checkbox field, each with that field. REDCap
        writes one for each missing data code."""
        boxed = {fold_name(f.name): f.name for f in self.fields if f.type == "checkbox"}
        statuses = {f"{field.form}_complete" for field in self.fields}
        # Other programs change the case of a name, and run its underscores together.
        owners = {
            name: fold_name(name.partition("___")[0])
            if "___" in name
            else fold_name(name).rpartition(" ")[0]
            for name in self.cells.keys() - self.field_of.keys() - statuses
        }
        return {name: boxed[owner] for name, owner in owners.items() if owner in boxed}

    def has_ticked_code(self, field: Field) -> Rows:
        ticked = pd.Series(False, self.blank.index)
        for name in (name for name, owner in self._code_boxes.items() if owner == field.name):
            ticked |= self.cells[name] == "1"
        return ticked

    @cached_property
    def _boxed_codes(self) -> set[str]:
        return {name.lower().removeprefix(owner) for name, owner in self._code_boxes.items()}

    def check_codes(self, field: Field, facts: Mapping[str, Any]) -> None:
        """Refuses a value that the project shows to be no answer, and that is no known code."""
        values = self.values(field.name).drop_duplicates()
        remedy = "--continuous"
        if field.choices:
            suspect, why = ~values.isin(field.choices), "is none of the field's choices"
            remedy = "--categorical"
        else:
            suspect = values.map(lambda value: box("", value)).isin(self._boxed_codes)
            why = "has a column beside each checkbox's choices"
            if not suspect.any():
                numbers = pd.to_numeric(values.where(values.str.fullmatch(_LIKELY_CODE)))
                low, high = facts.get("lower", -float("inf")), facts.get("upper", float("inf"))
                suspect, why = (numbers < low) | (numbers > high), "is outside the field's range"
        for row, value in values[suspect].head(1).items():
            raise InputError(
                f"Column {field.name!r}, row {row}: {value[:40]!r} {why}. If it is one of the "
                "project's missing data codes, give them all in --missing-codes. If not, check "
                f"that the export is raw data and the dictionary current, or name it in {remedy}."
            )
