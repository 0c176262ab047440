"""Converting a column to an SQL type, and checking that every value fits it."""

import unicodedata
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.panel import MAX_MAGNITUDE
from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_text, matches, true_indices
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing import dates, numbers
from pgmiss.ingest.parsing.numbers import NUMBER, Marks
from pgmiss.ingest.parsing.profile import (
    BIGINT,
    ELAPSED,
    FLOAT,
    NUMERIC,
    TIMESTAMP,
    TIMESTAMPTZ,
    Distinct,
    Profile,
    has_clock,
)
from pgmiss.ingest.report import BadRows


@dataclass(frozen=True)
class _Form:
    pattern: str
    arrow: pa.DataType | None
    wanted: str


_STAMP = dates.ISO_DATE + dates.ISO_CLOCK
_FORMS = {
    "smallint": _Form(r"^-?\d{1,5}$", pa.int16(), "a small whole number"),
    "integer": _Form(r"^-?\d{1,10}$", pa.int32(), "a whole number"),
    BIGINT: _Form(r"^-?\d{1,19}$", pa.int64(), "a whole number"),
    FLOAT: _Form(NUMBER, pa.float64(), "a number"),
    "real": _Form(NUMBER, pa.float32(), "a number"),
    NUMERIC: _Form(NUMBER, pa.float64(), "a number"),
    "boolean": _Form(r"(?i)^(true|false)$", pa.bool_(), "true or false"),
    "date": _Form(f"^{dates.ISO_DATE}$", pa.date32(), "a date such as 2024-01-31"),
    TIMESTAMP: _Form(
        f"^({dates.ISO_DATE}|{_STAMP})$", pa.timestamp("us"), "a time such as 2024-01-31 08:30"
    ),
    TIMESTAMPTZ: _Form(
        f"^{_STAMP}{dates.ISO_ZONE}$",
        pa.timestamp("us", "UTC"),
        "a time with an offset, such as +01:00",
    ),
    "interval": _Form(r"^-?\d{1,18} microseconds$", None, "a length of time, such as 47:59"),
}
NUMBER_TYPES = ("smallint", "integer", BIGINT, FLOAT, "real", NUMERIC)
_KEYS = ("subject", "time")
# The years 1927 to 2173, and so no day of a study. A mark after five digits is a decimal one.
_SERIAL = r"^[1-9]\d{4}([.,]\d+)?$"


def convert(
    table: Batch, name: str, role: str | None, kind: str, profile: Profile, stored: bool = False
) -> pa.Array:
    """The column in Arrow's type for `kind`, or as text where there is none. With `stored`, `kind`
    is that of an existing table. Raises BadRows."""
    column = table.columns[name]
    if not column.null_count or role not in _KEYS:
        if pa.types.is_timestamp(column.type) and kind == (
            TIMESTAMPTZ if column.type.tz else TIMESTAMP
        ):
            return column.cast(_FORMS[kind].arrow, safe=False)
        if kind == BIGINT and column.type == pa.int64():
            return column
        if kind == FLOAT and role not in _KEYS:
            marks = profile.marks(name, table)
            floats = (
                None
                if marks.doubtful_point or marks.thousands == "."
                else numbers.as_floats(column)
            )
            if floats is not None and not pc.greater(pc.abs(floats), MAX_MAGNITUDE).true_count:
                return floats
    return _Column(table, name, role, profile, stored).convert(kind)


class _Column(Distinct):
    def __init__(
        self, table: Batch, name: str, role: str | None, profile: Profile, stored: bool
    ) -> None:
        super().__init__(table, name)
        self._role, self._profile, self._stored = role, profile, stored

    def convert(self, kind: str) -> pa.Array:
        distinct = self._parsed(kind, _FORMS[kind]) if kind in _FORMS else self._as_text()
        rows = distinct.take(self.picks)
        if self._role in _KEYS and rows.null_count:
            problem = "is empty. Every row needs a subject and a time: fill it in."
            raise BadRows(self.table, self.name, true_indices(rows.is_null()), problem)
        return rows

    def _as_text(self) -> pa.Array:
        text = self.text
        self._refuse_any(matches(text, r"\x00"), "holds a NUL character. Remove it.")
        if self._role == "subject" and self.table.untyped:
            self._refuse_any(
                matches(text, r"(?i)^\d([.,]\d+)?e\+\d\d$"),
                "is an id that a spreadsheet has rounded, so it could stand for several subjects. "
                "Export the file again, with the ids as text.",
            )
        if self._role in _KEYS:
            return pc.if_else(pc.equal(text, ""), None, text)
        if self.table.untyped and self._role != "name":
            # Some systems write an accent apart from its letter.
            if pc.string_is_ascii(text).false_count:
                text = pa.array(unicodedata.normalize("NFC", each) for each in text.to_pylist())
            return self.blanked(text, pc.is_in(text, self._profile.blanks))
        return text

    def _parsed(self, kind: str, form: _Form) -> pa.Array:
        text = self._normalised(kind)
        if (wrong := pc.invert(matches(text, form.pattern))).true_count:
            self._refuse_misfits(wrong, kind)
        if form.arrow is None:
            return (
                pc.replace_substring(text, " microseconds", "")
                .cast(pa.int64())
                .cast(pa.duration("us"))
            )
        try:
            parsed = text.cast(form.arrow)
        except pa.ArrowInvalid:
            self._refuse_misfits(pa.array(_unparsable(text, form.arrow)), kind)
        if pa.types.is_floating(parsed.type) and self._role != "carried":
            self._refuse_any(
                pc.greater(pc.abs(parsed), MAX_MAGNITUDE),
                f"is infinite, or beyond {MAX_MAGNITUDE:g}. Correct it, or leave it empty.",
            )
        return text if kind == NUMERIC else parsed

    def _normalised(self, kind: str) -> pa.Array:
        if kind in NUMBER_TYPES:
            marks = (
                Marks() if self._role == "subject" else self._profile.marks(self.name, self.table)
            )
            if self._role == "subject":
                self._refuse_any(
                    matches(self.text, r"^[-+]?0\d"),
                    "has a leading zero, but the stored ids are numbers, so it could pass for "
                    "another subject. Load all rows with --replace, which keeps such ids as text.",
                )
            plain = marks.plain(self.values)
            if kind in (FLOAT, "real", NUMERIC):
                return plain
            return pc.replace_substring_regex(plain, r"^\+?(-?\d+)(\.0*)?$", r"\1")
        if kind == "interval":
            return _in_microseconds(self.values)
        if kind == "boolean":
            return self.values
        text = self._in_iso()
        if kind == "date":
            return pc.replace_substring_regex(text, r"[T ]00:00(:00(\.0+)?)?$", "")
        return pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")

    def _in_iso(self) -> pa.Array:
        form, given = self._profile.options.get("time_format"), self.table.columns[self.name]
        is_formatted = form and form != dates.NUMBER_FORMAT and not pa.types.is_temporal(given.type)
        if is_formatted and self._role in ("time", "end"):
            return (
                self._from_serials() if form == dates.SERIAL_FORMAT else self._by_format(str(form))
            )
        if not matches(self.values, dates.ISO).false_count:
            return self.values
        return dates.Written(self.values).in_iso(self._profile.date_order(self.name))

    def _from_serials(self) -> pa.Array:
        serial = matches(self.values, _SERIAL)
        # A spreadsheet that left some dates as text may have swapped day and month in the others.
        self._refuse_any(
            pc.invert(pc.or_(serial, matches(self.values, dates.ISO))),
            "is not a spreadsheet's number for a date, such as 45322. Write every time alike.",
        )
        days = pc.replace_substring(pc.if_else(serial, self.values, None), ",", ".")
        seconds = pc.round(pc.multiply(pc.subtract(days.cast(pa.float64()), 25_569), 86_400))
        return pc.coalesce(as_text(seconds.cast(pa.int64()).cast(pa.timestamp("s"))), self.values)

    def _by_format(self, form: str) -> pa.Array:
        if "%Y" not in form and "%y" not in form:
            raise InputError(f"The time format {form!r} has no year. Write it as %d/%m/%Y.")
        # Even a date that fits the format may have been swapped.
        orders = dates.Orders()
        orders.add(dates.Written(self.values), self.show)
        orders.settle(self.name, "dmy")
        try:
            times = pd.to_datetime(
                self.values.to_pandas(), format=form, errors="coerce", utc="%z" in form
            )
        except (ValueError, OverflowError) as error:
            raise InputError(f"The time format cannot be used: {error}. Correct it.") from None
        parsed = pa.array(times, from_pandas=True)
        self._refuse_any(
            pc.and_(parsed.is_null(), self.values.is_valid()),
            f"is not a time of the form {form}. Correct one of them.",
        )
        return as_text(parsed if has_clock(form) else parsed.cast(pa.date32()))

    def _refuse_misfits(self, wrong: pa.BooleanArray, kind: str) -> NoReturn:
        """Each sort of misfit has its own remedy."""
        problem = f"is not {_FORMS[kind].wanted}. "
        if kind in NUMBER_TYPES and self._role != "subject":
            self._refuse_any(
                pc.and_(wrong, matches(self.text, numbers.CENSORED)),
                f"{problem}It is a limit: say what to store with --censored limit or --censored "
                "missing, or name the column in --categorical or --carry.",
            )
            self._refuse_any(
                pc.and_(wrong, matches(self.text, r"^[-+]?\d+(,[\d.,]+|(\.\d{3})+(,\d+)?)$")),
                f"{problem}Its marks could be for decimals or for thousands: give the decimal "
                "one, with --decimal , or --decimal . as the case is.",
            )
        if kind in ("date", TIMESTAMP) and self._role in ("time", "end"):
            self._refuse_any(
                pc.and_(wrong, matches(self.text, _SERIAL)),
                f"{problem}If it is a spreadsheet's number for one, give --time-format "
                f"{dates.SERIAL_FORMAT}.",
            )
        elif self._role in ("time", "end") and matches(self.text, _SERIAL).true_count:
            problem += "If the numbers are a spreadsheet's dates, give "
            problem += f"--time-format {dates.SERIAL_FORMAT}. "
        if self._stored:
            problem += "Correct it, or load all rows with --replace, which chooses the types anew."
        elif self._role in ("time", "end"):
            problem += "Write every time alike, or give their form, as in --time-format %d/%m/%Y."
        else:
            problem += (
                "Correct it, or name it in --missing-codes. If the column is not one of numbers, "
                "name that in --categorical or --carry."
            )
        self._refuse_any(wrong, problem)
        raise AssertionError

    def _refuse_any(self, wrong: pa.BooleanArray, problem: str) -> None:
        if wrong.true_count:
            raise BadRows(self.table, self.name, true_indices(wrong.take(self.picks)), problem)


def _unparsable(text: pa.Array, kind: pa.DataType) -> np.ndarray:
    """Arrow does not say which values failed, so halve until they are alone."""
    try:
        text.cast(kind)
    except pa.ArrowInvalid:
        if len(text) == 1:
            return np.ones(1, bool)
        half = len(text) // 2
        return np.concatenate([_unparsable(text[:half], kind), _unparsable(text[half:], kind)])
    return np.zeros(len(text), bool)


def _in_microseconds(text: pa.Array) -> pa.Array:
    """`text` with each elapsed time, such as 47:59, written as a duration is."""
    *parts, half = pc.extract_regex(text, ELAPSED).flatten()
    hours, minutes, seconds = (
        pc.binary_join_element_wise("0", part, "").cast(pa.float64()) for part in parts
    )
    hours = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hours, 12)), 0.0, hours)
    evening = pc.and_(pc.equal(pc.utf8_lower(half), "p"), pc.less(hours, 12))
    hours = pc.if_else(evening, pc.add(hours, 12), hours)
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    count = pc.round(pc.multiply(total, 1e6)).cast(pa.int64(), safe=False)
    return pc.coalesce(as_text(count.cast(pa.duration("us"))), text)
