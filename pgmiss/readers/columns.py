"""Choosing each column's SQL type, and checking that every value fits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.panel import MAX_MAGNITUDE
from pgmiss.readers.tables import RawTable

FLOAT, WHOLE, EXACT, TEXT = "double precision", "bigint", "numeric", "text"
NAIVE, ZONED = "timestamp without time zone", "timestamp with time zone"

# These mean missing anywhere but in a column of text.
_MISSING = pa.array(["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "."])
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Meant as a number, but not safely read as one: <19, 1,234, 5% and the like.
_NEARLY_NUMBER = r"^[-+<>≤≥=~−$€£( ]*\d[\d.,'’ \x{a0}\x{202f}]*[%)€]?$"  # noqa: RUF001
_DOTTED_DATE = r"^\d+\.\d+\.\d+$"
_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ELAPSED = r"^(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
_ZONE = r"(Z|[-+]\d\d(:?\d\d)?)"


@dataclass(frozen=True)
class _Form:
    pattern: str
    arrow: pa.DataType | None
    wanted: str


_FORMS = {
    "smallint": _Form(r"^-?\d{1,5}$", pa.int16(), "a small whole number"),
    "integer": _Form(r"^-?\d{1,10}$", pa.int32(), "a whole number"),
    WHOLE: _Form(r"^-?\d{1,19}$", pa.int64(), "a whole number"),
    FLOAT: _Form(_NUMBER, pa.float64(), "a number"),
    "real": _Form(_NUMBER, pa.float32(), "a number"),
    EXACT: _Form(_NUMBER, pa.float64(), "a number"),
    "boolean": _Form(r"(?i)^(true|false)$", None, "true or false"),
    "date": _Form(f"^{_DATE}$", pa.date32(), "a date such as 2024-01-31"),
    NAIVE: _Form(f"^{_DATE}({_CLOCK})?$", pa.timestamp("us"), "a time such as 2024-01-31 08:30"),
    ZONED: _Form(
        f"^{_DATE}{_CLOCK}{_ZONE}$",
        pa.timestamp("us", "UTC"),
        "a time with an offset, such as +01:00",
    ),
    "interval": _Form(r"^-?\d+ microseconds$", None, "a length of time, such as 47:59"),
}
_NUMBER_TYPES = ("smallint", "integer", WHOLE, FLOAT, "real", EXACT)


def convert(
    table: RawTable,
    roles: Mapping[str, str],
    stored: Mapping[str, str] | None = None,
    time_format: str | None = None,
) -> tuple[pa.Table, dict[str, str]]:
    """The table as COPY takes it, and each column's SQL type: the subject, the time, the rest.

    `roles` has subject, time, carried or a variable's type, where known. With `stored`, the
    columns must fit those types.
    """
    keys = [name for role in ("subject", "time") for name in roles if roles[name] == role]
    values, types = {}, {}
    decimal_comma = has_decimal_commas(table, keys[0])
    for name in dict.fromkeys([*keys, *table.columns]):
        column = Column(
            name,
            roles.get(name),
            table,
            decimal_comma,
            stored is not None,
            time_format if name == keys[1] else None,
        )
        types[name] = stored[name] if stored else column.infer()
        values[name] = column.fit(types[name])
    return pa.table(values), types


def typed_column(
    table: RawTable,
    name: str,
    role: str,
    kind: str,
    decimal_comma: bool,
    time_format: str | None = None,
) -> pa.Array:
    """As `Column.typed`, sparing a frame's sound columns the way through text."""
    column, form = table.columns[name], _FORMS.get(kind)
    if form and form.arrow and (not column.null_count or role not in ("subject", "time")):
        if pa.types.is_timestamp(column.type) and kind == (ZONED if column.type.tz else NAIVE):
            return column.cast(form.arrow, safe=False)
        if column.type == form.arrow == pa.int64():
            return column
        if (
            column.type == form.arrow == pa.float64()
            and not pc.invert(pc.less(pc.abs(column), MAX_MAGNITUDE)).true_count
        ):
            return column
    return Column(name, role, table, decimal_comma, False, time_format).typed(kind)


def ordered_levels(table: RawTable) -> dict[str, list[str]]:
    """The levels of each ordered categorical column of text."""
    return {
        name: column.dictionary.to_pylist()
        for name, column in table.columns.items()
        if pa.types.is_dictionary(column.type)
        and column.type.ordered
        and is_text(column.type.value_type)
    }


def has_decimal_commas(table: RawTable, subject: str) -> bool:
    """Whether a column of numbers shows that commas are no thousands separators: 1,5 or 0,125."""
    return table.delimiter != "," and any(
        _matches(column, r"^-?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)$").true_count
        and 2 * _matches(column, r"^-?\d+(,\d+)?$").true_count > len(column) - column.null_count
        for name, column in table.columns.items()
        if name != subject
    )


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _matches(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, pattern)


class Column:
    """Checks run on the distinct values, which in most columns are few."""

    def __init__(
        self,
        name: str,
        role: str | None,
        table: RawTable,
        decimal_comma: bool,
        appending: bool,
        time_format: str | None = None,
    ) -> None:
        self.name, self.role, self.label = name, role, table.label
        self.decimal_comma, self.appending = decimal_comma, appending
        column = table.columns[name]
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        self.source_type = column.type
        # A frame's or Parquet file's text stays text, unless it has to be something else.
        self.guess = table.untyped or not is_text(column.type) or role in ("time", "continuous")
        self.guess |= name in table.numeric
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            raise InputError(f"Column {name!r} holds {column.type}. Convert it, or remove it.")
        coded = (
            column.cast(pa.string()) if column.type == pa.null() else column
        ).dictionary_encode()
        self.picks, self.text = coded.indices, _as_text(coded.dictionary)
        if time_format and is_text(column.type):
            self.text = self._in_iso(time_format)

    @cached_property
    def values(self) -> pa.Array:
        """The distinct values, without the words for missing."""
        return pc.if_else(pc.is_in(pc.utf8_lower(self.text), _MISSING), None, self.text)

    @cached_property
    def numbers(self) -> pa.Array:
        """`values`, with a decimal point."""
        if not self.decimal_comma:
            return self.values
        # Beside decimal commas, 1.234 may well be a thousand. The sign keeps it from being read.
        doubtful = pc.replace_substring_regex(self.values, r"^(-?[1-9]\d{0,2}\.\d{3})$", r"~\1")
        return pc.replace_substring_regex(doubtful, r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", r"\1.\2")

    def infer(self) -> str:
        if not self.guess:
            return TEXT
        if self.role == "subject":
            # Only ids that read back the same, so that 007 and 7 stay two subjects.
            return WHOLE if self._all(self.text, r"^(0|-?[1-9]\d{0,17})$") else TEXT
        if self.values.null_count == len(self.values):
            return TEXT if self.role in ("categorical", "carried") else FLOAT
        if self._all(self.numbers, _NUMBER):
            return self._number_type()
        dated = pa.types.is_timestamp(self.source_type)
        for kind in ("boolean", NAIVE if dated else "date", NAIVE, ZONED, "interval"):
            pattern = _FORMS[kind].pattern
            if self._all(self.values, pattern) and (self.role, kind) != ("time", "boolean"):
                return kind
        if self.role == "time":
            patterns = {kind: _FORMS[kind].pattern for kind in (NAIVE, FLOAT, ZONED)}
            patterns["interval"] = _ELAPSED
            return max(patterns, key=lambda kind: self._share(patterns[kind]))
        numeric = self._share(f"{_NEARLY_NUMBER}|{_NUMBER}") - self._share(_DOTTED_DATE)
        if self.role == "continuous" or (self.role is None and numeric > 0.5):
            return FLOAT
        return TEXT

    def _number_type(self) -> str:
        labelled = self.role in ("categorical", "ordinal", "carried")
        if (
            self.role in (None, "categorical", "carried")
            and _matches(self.values, r"^0\d+$").true_count
        ):
            return TEXT
        if (labelled or self.role == "time") and self._all(self.numbers, r"^-?\d{1,18}$"):
            return WHOLE
        # Not bigint for a measurement, in which an INSERT of 70.5 would silently become 71.
        return EXACT if _matches(self.numbers, r"^[-+]?\d{16,}$").true_count else FLOAT

    def fit(self, kind: str) -> pa.Array:
        """The column's rows, as text that is valid for `kind`."""
        text, parsed = self._checked(kind)
        return self._rows(parsed.cast(pa.string()) if kind == FLOAT else text)

    def typed(self, kind: str) -> pa.Array:
        """The column's rows, in Arrow's type for `kind`."""
        text, parsed = self._checked(kind)
        if kind == "interval":
            parsed = (
                pc.replace_substring(text, " microseconds", "")
                .cast(pa.int64())
                .cast(pa.duration("us"))
            )
        return self._rows(parsed)

    def _checked(self, kind: str) -> tuple[pa.Array, pa.Array]:
        """The distinct values, as text and parsed."""
        form = _FORMS.get(kind)
        if form is None:
            self._refuse_any(_matches(self.text, r"\x00"), "holds a NUL character. Remove it.")
            return self.text, self.text
        text = self._normalised(kind)
        self._refuse_any(pc.invert(_matches(text, form.pattern)), self._not_a(form))
        parsed = text if form.arrow is None else self._parse(text, form)
        if pa.types.is_floating(parsed.type) and self.role != "carried":
            self._refuse_any(
                pc.greater(pc.abs(parsed), MAX_MAGNITUDE),
                f"is infinite, or beyond {MAX_MAGNITUDE:g}. Correct it, or leave it empty.",
            )
        return text, parsed

    def _rows(self, distinct: pa.Array) -> pa.Array:
        if is_text(distinct.type) and self.role in ("subject", "time"):
            distinct = pc.if_else(pc.equal(distinct, ""), None, distinct)
        rows = distinct.take(self.picks)
        if self.role in ("subject", "time") and rows.null_count:
            empty = pc.index(rows.is_null(), True).as_py()
            self._refuse(empty, "is empty. Every row needs a subject and a time: fill it in.")
        return rows

    def _in_iso(self, time_format: str) -> pa.Array:
        if "%Y" not in time_format and "%y" not in time_format:
            raise InputError(f"The time format {time_format!r} has no year. Write it as %d/%m/%Y.")
        try:
            zoned = "%z" in time_format
            times = pd.to_datetime(
                self.text.to_pandas(), format=time_format, errors="coerce", utc=zoned
            )
        except ValueError as error:
            raise InputError(f"The time format cannot be used: {error}. Correct it.") from None
        parsed = pa.array(times, from_pandas=True)
        self._refuse_any(
            parsed.is_null(), f"is not a time of the form {time_format}. Correct one of them."
        )
        with_clock = any(f"%{code}" in time_format for code in "HIXc")
        return _as_text(parsed if with_clock else parsed.cast(pa.date32()))

    def _normalised(self, kind: str) -> pa.Array:
        if self.role == "subject" and kind in _NUMBER_TYPES:
            self._refuse_any(
                _matches(self.text, r"^[-+]?0\d"),
                "has a leading zero, but the stored ids are numbers, so it could pass for another "
                "subject. Load all rows together with --replace, which keeps such ids as text.",
            )
        if kind in (FLOAT, "real", EXACT):
            return self.numbers
        if kind in _NUMBER_TYPES:
            return pc.replace_substring_regex(self.numbers, r"^\+?(-?\d+)(\.0*)?$", r"\1")
        if kind == "interval":
            return _in_microseconds(self.values)
        if kind == "date":
            return pc.replace_substring_regex(self.values, r"[T ]00:00(:00(\.0+)?)?$", "")
        return pc.replace_substring_regex(self.values, r"(\.\d{6})\d+", r"\1")

    def _not_a(self, form: _Form) -> str:
        if self.appending:
            remedy = "Correct it, or load all rows with --replace, which chooses the types anew."
        elif self.role == "time":
            remedy = (
                "Write every time as a number, in ISO 8601 or as elapsed H:MM, or give their form, "
                "as in --time-format %d/%m/%Y."
            )
        else:
            remedy = (
                "Correct it or leave it empty, and use no thousands separators. If the column is "
                "not one of numbers, name it in --categorical or --carry."
            )
        return f"is not {form.wanted}. {remedy}"

    def _parse(self, text: pa.Array, form: _Form) -> pa.Array:
        try:
            return text.cast(form.arrow)
        except pa.ArrowInvalid:
            # Arrow does not say which value failed, so halve until one is left.
            first, end = 0, len(text)
            while end - first > 1:
                middle = (first + end) // 2
                try:
                    text[first:middle].cast(form.arrow)
                    first = middle
                except pa.ArrowInvalid:
                    end = middle
            self._refuse(pc.index(self.picks, first).as_py(), self._not_a(form))

    def _all(self, text: pa.Array, pattern: str) -> bool:
        return not (_matches(text[:8], pattern).false_count or _matches(text, pattern).false_count)

    def _share(self, pattern: str) -> float:
        rows = _matches(self.values, pattern).take(self.picks)
        return float(rows.true_count / max(rows.true_count + rows.false_count, 1))

    def _refuse_any(self, wrong: pa.BooleanArray, problem: str) -> None:
        if wrong.true_count:
            self._refuse(pc.index(wrong.take(self.picks), True).as_py(), problem)

    def _refuse(self, row: int, problem: str) -> NoReturn:
        pick = self.picks[row].as_py()
        value = "the value" if pick is None else repr(self.text[pick].as_py()[:40])
        raise InputError(f"Column {self.name!r}, {self.label(row, self.name)}: {value} {problem}")


def _in_microseconds(text: pa.Array) -> pa.Array:
    """`text` with each elapsed time, such as 47:59, written as a duration is."""
    parts = pc.extract_regex(text, _ELAPSED)
    hours, minutes, seconds = (
        pc.binary_join_element_wise("0", part, "").cast(pa.float64()) for part in parts.flatten()
    )
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    count = pc.round(pc.multiply(total, 1e6)).cast(pa.int64(), safe=False)
    return pc.coalesce(_as_text(count.cast(pa.duration("us"))), text)


def _as_text(values: pa.Array) -> Any:
    kind = values.type
    if pa.types.is_duration(kind):
        count = values.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.string())
        return pc.binary_join_element_wise(count, "microseconds", " ")
    if pa.types.is_timestamp(kind) and kind.tz:
        values = values.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_floating(kind) and pc.all(pc.equal(values, pc.trunc(values))).as_py():
        # A gap turns pandas' integers to floats, and Arrow would write a large one as 1e+10.
        try:
            values = values.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    return values.cast(pa.string())
