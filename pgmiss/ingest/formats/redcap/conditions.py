"""From branching logic to skip_if, which can name only the columns of its own row."""

import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pgmiss.errors import InputError
from pgmiss.ingest.batch import Metadata
from pgmiss.ingest.column_names import MAX_NAME_BYTES
from pgmiss.ingest.formats.json_records import MAX_DEPTH
from pgmiss.ingest.formats.redcap.branching import EVENT, Comparison, Logic, UnsupportedError
from pgmiss.ingest.formats.redcap.dictionary import Field
from pgmiss.ingest.formats.redcap.export import Column, Export, Rows

_MAX_LENGTH = 1500
# One with a leading zero is stored as text.
_STORED_NUMBER = r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?"


class Conditions:
    """A comparison is left to the database if it would come out as in REDCap. Any other is worked
    out here, into a carried column that says only whether it holds.

    `described` has the fields that were read so far, and `held` the columns that the dataset has
    or its settings name.
    """

    def __init__(
        self,
        export: Export,
        described: Metadata,
        held: Collection[str],
        options: Mapping[str, Any],
    ) -> None:
        self._export, self._described, self._held, self._options = export, described, held, options
        self._stored = options["stored"] if options.get("appending") else {}
        self._columns: dict[str, Column] = {}
        self._marks: dict[str, Column] = {}
        self._depth = 0

    def skip_if(self, field: Field, logic: Logic) -> str:
        """Raises UnsupportedError."""
        worked_out = [each for each in logic.comparisons() if not self._is_direct(field, each)]
        condition = logic.condition(lambda each: _test(each, each not in worked_out))
        if len(condition) > _MAX_LENGTH:
            raise UnsupportedError
        # A stored field keeps its condition, so it needs the columns that it has, and no others.
        stored = next(filter(None, map(self._stored.get, field.columns)), None)
        for each in logic.comparisons():
            if _column(each) in self._held or (each in worked_out and stored is None):
                self._columns[_column(each)] = self._results(each)
            if _copy(each) in self._held:
                self._columns[_copy(each)] = self._export.answers(each.gate)
            if stored and each.is_ordering:
                self._check_stored(field, each, stored.skip_if or "")
        return f"not ({condition})"

    def columns(self) -> dict[str, Column]:
        """Those to add. A field that turned out to be carried needs none."""
        conditions = " ".join(facts.get("skip_if", "") for facts in self._described.values())
        return {
            name: column
            for name, column in self._columns.items()
            if name in self._held or f'"{name}"' in conditions
        }

    def _is_direct(self, field: Field, comparison: Comparison) -> bool:
        export, (name, event), value = self._export, comparison.gate, comparison.value
        if event is None and name == EVENT:
            return True
        if event is not None or name not in self._described:
            return False
        gate = export.field_of[name]
        if gate.form != field.form and export.repeated.any():
            return False
        if gate.type == "checkbox":
            return not value or comparison.is_numeric
        carried = self._described[name].get("type") == "carried"
        # In REDCap a missing data code is a value, and no blank.
        if carried or name in self._options.get("carry", ()) or value in ("", *export.codes(name)):
            return False
        values = export.values(name)
        if not values.str.fullmatch(_STORED_NUMBER).all():
            return value in gate.choices and not comparison.is_ordering
        # Choices that nobody has picked yet are stored as text.
        is_text = values.empty and bool(gate.choices)
        return comparison.is_numeric and not (is_text and comparison.is_ordering)

    def _results(self, comparison: Comparison) -> Column:
        """Blank where it is unknown, so that rows of one time do not disagree."""
        if not comparison.value:
            answers = self._export.answers(comparison.gate)
            return answers.mask(answers.notna(), "true")
        return self._truth(comparison).astype("string").str.lower()

    def _truth(self, comparison: Comparison) -> Rows:
        """NA where the answer is missing. A blank is not missing if its question was hidden."""
        export, gate = self._export, comparison.gate
        answers, codes = export.answers(gate), export.codes(gate.column)
        known = answers.notna() & (comparison.value in codes or ~answers.isin(codes))
        known |= answers.isna() & export.looked_up(gate, self._hidden(gate.column)).notna()
        return comparison.of(answers).astype("boolean").where(known | (not comparison.value))

    def _hidden(self, name: str) -> Column:
        """Blank but where a column's question is known not to be asked."""
        export, field = self._export, self._export.field_of.get(name)
        if name not in self._marks and field and field.logic and self._depth < MAX_DEPTH:
            # Set first, since logic may go round in a circle.
            self._marks[name], self._depth = export.blank, self._depth + 1
            with suppress(UnsupportedError):
                shown = export.logic(field).holds(self._truth).fillna(True).astype(bool)
                self._marks[name] = export.blank.where(shown, "hidden")
            self._depth -= 1
        return self._marks.get(name, export.blank)

    def _check_stored(self, field: Field, comparison: Comparison, condition: str) -> None:
        for name in {comparison.gate.column, _copy(comparison)} & self._stored.keys():
            if f'"{name}" {comparison.sign}' in condition and self._stored[name].storage == "text":
                raise InputError(
                    f"The dataset's skip_if for {field.name!r} compares {name!r} as text, in which "
                    "9 is more than 18. Load all rows with --replace."
                )


def _test(comparison: Comparison, is_direct: bool) -> str:
    if is_direct:
        return comparison.on(comparison.gate.column)
    name = _column(comparison)
    return f""""{name}" = 'true'""" if comparison.value else comparison.on(name)


def _copy(comparison: Comparison) -> str:
    """The name of a column that holds the answer itself, from whichever row."""
    return f"{comparison.gate.event or 'event'}.{comparison.gate.column}"


def _column(comparison: Comparison) -> str:
    test = f"{comparison.sign} {comparison.value}" if comparison.value else "is given"
    name = f"{_copy(comparison)} {test}"
    if name.isascii() and '"' not in name and len(name) <= MAX_NAME_BYTES:
        return name.strip()
    return f"{comparison.gate.column[:50]}.{zlib.crc32(name.encode()):08x}"
