"""Converting a column to an SQL type, and checking that every value fits it."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.arranging import MAX_MAGNITUDE
from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_text, matches
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.parsing import dates, limits, numbers
from pgmiss.ingest.parsing.dates import SERIAL_FORMAT
from pgmiss.ingest.parsing.distinct import DistinctValues
from pgmiss.ingest.parsing.profile import Profile
from pgmiss.ingest.parsing.sql_types import FLOAT, NUMBER_TYPES, SQL_TYPES, TIMESTAMP, TIMESTAMPTZ
from pgmiss.ingest.report import refuse_rows

_KEYS, _TIMES = ("subject", "time"), ("time", "end")
# A serial date of 1927 to 2173, which is too large for a study day. After five digits, a point or
# comma can only be a decimal one.
_SERIAL = r"^[1-9]\d{4}([.,]\d+)?$"
_SERIAL_OF_1970 = 25_569


def convert(
    batch: Batch, name: str, role: str | None, sql_type: str, profile: Profile, stored: bool = False
) -> pa.Array:
    """The column in the Arrow type for `sql_type`, or as text where Arrow has no exact one.

    `role` is subject, time, end (of a span), name (of a variable, device and so on), or the type
    of a variable. With `stored`, `sql_type` is that of an existing table, which changes the remedy
    in errors. Raises BadRows for the values that do not fit.
    """
    column = batch.columns[name]
    # Fast paths, for columns that need no parsing.
    if not column.null_count or role not in _KEYS:
        is_timestamp = pa.types.is_timestamp(column.type)
        if is_timestamp and sql_type == (TIMESTAMPTZ if column.type.tz else TIMESTAMP):
            return column.cast(SQL_TYPES[sql_type].arrow, safe=False)
        if sql_type == "bigint" and column.type == pa.int64():
            return column
    if sql_type == FLOAT and role not in _KEYS:
        _, thousands, refuse_point = profile.number_format(batch, name)
        floats = None if refuse_point or thousands == "." else numbers.as_floats(column)
        if floats is not None and not pc.greater(pc.abs(floats), MAX_MAGNITUDE).true_count:
            return floats
    return _Converter(batch, name, role, profile, stored).convert(sql_type)


class _Converter(DistinctValues):
    """Parses each distinct value once."""

    def __init__(
        self, batch: Batch, name: str, role: str | None, profile: Profile, stored: bool
    ) -> None:
        super().__init__(batch, name)
        self._role, self._profile, self._stored = role, profile, stored

    def convert(self, sql_type: str) -> pa.Array:
        distinct = self._parse(sql_type) if sql_type in SQL_TYPES else self._clean_text()
        rows = distinct.take(self.indices)
        if self._role in _KEYS:
            problem = "is empty. Every row needs a subject and a time: fill it in."
            refuse_rows(self.batch, self.name, rows.is_null(), problem)
        return rows

    def _clean_text(self) -> pa.Array:
        text = self.text
        self._refuse(matches(text, r"\x00"), "holds a NUL character. Remove it.")
        if self._role == "subject" and self.batch.untyped:
            self._refuse(
                matches(text, r"(?i)^\d([.,]\d+)?e\+\d\d$"),
                "is an id that a spreadsheet has rounded, so it could stand for several subjects. "
                "Export the file again, with the ids as text.",
            )
        if self._role in _KEYS:
            return pc.if_else(pc.equal(text, ""), None, text)
        if not self.batch.untyped or self._role == "name":
            return text
        if pc.string_is_ascii(text).false_count:
            # Some systems write an accent as a separate character.
            text = pa.array(unicodedata.normalize("NFC", each) for each in text.to_pylist())
        return self.with_nulls(text, pc.is_in(text, self._profile.null_words))

    def _parse(self, sql_type: str) -> pa.Array:
        text, (pattern, arrow_type, _) = self._normalize(sql_type), SQL_TYPES[sql_type]
        self._refuse_misfits(pc.invert(matches(text, pattern)), sql_type)
        if sql_type == "interval":
            return pc.replace_substring(text, " microseconds", "").cast(pa.int64()).cast(arrow_type)
        try:
            parsed = text.cast(arrow_type)
        except pa.ArrowInvalid:  # It fits the pattern, but is out of range, like 30 February.
            self._refuse_misfits(pa.array(_uncastable(text, arrow_type)), sql_type)
            raise
        if pa.types.is_floating(arrow_type) and self._role != "carried":
            problem = f"is infinite, or beyond {MAX_MAGNITUDE:g}. Correct it, or leave it empty."
            self._refuse(pc.greater(pc.abs(parsed), MAX_MAGNITUDE), problem)
        return text if sql_type == "numeric" else parsed

    def _normalize(self, sql_type: str) -> pa.Array:
        """The values in the one spelling that Arrow parses, as far as they can be put in it."""
        if sql_type in NUMBER_TYPES:
            text = self._number_format().normalize(self.values)
            if sql_type in (FLOAT, "real", "numeric"):
                return text
            return pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0*)?$", r"\1")
        if sql_type == "interval":
            return _elapsed_to_microseconds(self.values)
        if sql_type == "boolean":
            return self.values
        if sql_type == "date":
            return pc.replace_substring_regex(self._iso_dates(), dates.MIDNIGHT, "")
        return pc.replace_substring_regex(self._iso_dates(), r"(\.\d{6})\d+", r"\1")

    def _number_format(self) -> numbers.NumberFormat:
        if self._role != "subject":
            return self._profile.number_format(self.batch, self.name)
        self._refuse(
            matches(self.text, r"^[-+]?0\d"),
            "has a leading zero, but the stored ids are numbers, so it could pass for another "
            "subject. Load all rows with --replace, which keeps such ids as text.",
        )
        return numbers.NumberFormat()

    def _iso_dates(self) -> pa.Array:
        form, column = self._profile.options.get("time_format"), self.batch.columns[self.name]
        has_format = form and form != dates.NUMBER_FORMAT and not pa.types.is_temporal(column.type)
        if has_format and self._role in _TIMES:
            return self._from_serials() if form == SERIAL_FORMAT else self._from_format(str(form))
        if not matches(self.values, dates.ISO).false_count:
            return self.values
        return dates.ParsedDates(self.values).to_iso(self._profile.date_order(self.name))

    def _from_serials(self) -> pa.Array:
        is_serial = matches(self.values, _SERIAL)
        # A spreadsheet that left some dates as text may have swapped day and month in the others.
        self._refuse(
            pc.invert(pc.or_(is_serial, matches(self.values, dates.ISO))),
            "is not a spreadsheet's number for a date, such as 45322. Write every time alike.",
        )
        days = pc.replace_substring(pc.if_else(is_serial, self.values, None), ",", ".")
        seconds = pc.multiply(pc.subtract(days.cast(pa.float64()), _SERIAL_OF_1970), 86_400)
        times = pc.round(seconds).cast(pa.int64()).cast(pa.timestamp("s"))
        return pc.coalesce(as_text(times), self.values)

    def _from_format(self, form: str) -> pa.Array:
        if "%Y" not in form and "%y" not in form:
            raise InputError(f"The time format {form!r} has no year. Write it as %d/%m/%Y.")
        # Even dates that fit the format may have had day and month swapped by a spreadsheet.
        evidence, text = dates.OrderEvidence(), self.values.to_pandas()
        evidence.add(dates.ParsedDates(self.values), self.describe)
        evidence.decide(self.name, "dmy")
        try:
            times = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form)
        except (ValueError, OverflowError, re.error) as error:
            raise InputError(f"The time format cannot be used: {error}. Correct it.") from None
        parsed = pa.array(times, from_pandas=True)
        problem = f"is not a time of the form {form}. Correct the value, or --time-format."
        self._refuse(pc.and_(parsed.is_null(), self.values.is_valid()), problem)
        return as_text(parsed if dates.has_time_of_day(form) else parsed.cast(pa.date32()))

    def _refuse_misfits(self, wrong: pa.BooleanArray, sql_type: str) -> None:
        """Refuse the values that are not of the type, with the remedy that suits them best."""
        if not wrong.true_count:
            return
        problem = f"is not {SQL_TYPES[sql_type].description}. "
        if sql_type in NUMBER_TYPES and self._role != "subject":
            self._refuse(
                pc.and_(wrong, matches(self.text, limits.WITH_LIMIT)),
                f"{problem}It is censored, and this column cannot keep bounds: say what to store "
                "with --censored limit or missing, or name the column in --categorical or --carry.",
            )
            self._refuse(
                pc.and_(wrong, matches(self.text, r"^[-+]?\d+(,[\d.,]+|(\.\d{3})+(,\d+)?)$")),
                f"{problem}Its separator could be for decimals or for thousands: name the decimal "
                "one, with --decimal , or --decimal .",
            )
        is_serial = pc.and_(matches(self.text, _SERIAL), self._role in _TIMES)
        hint = f"If the numbers are a spreadsheet's dates, give --time-format {SERIAL_FORMAT}."
        if sql_type in ("date", TIMESTAMP):
            self._refuse(pc.and_(wrong, is_serial), problem + hint)
        elif is_serial.true_count:
            problem += f"{hint} "
        if self._stored:
            problem += "Correct it, or load all rows with --replace, which infers the types anew."
        elif self._role in _TIMES:
            problem += "Write every time alike, or give their form, as in --time-format %d/%m/%Y."
        else:
            problem += "Correct it, or name it in --missing-codes. If the column is not numeric, "
            problem += "name the column in --categorical or --carry."
        self._refuse(wrong, problem)

    def _refuse(self, wrong: pa.BooleanArray, problem: str) -> None:
        """Raise BadRows for the rows that have a distinct value in `wrong`, if there is one."""
        if wrong.true_count:
            refuse_rows(self.batch, self.name, wrong.take(self.indices), problem)


def _uncastable(text: pa.Array, arrow_type: pa.DataType) -> np.ndarray:
    """A mask of the values that fail to cast. Arrow does not say which, so bisect."""
    try:
        text.cast(arrow_type)
    except pa.ArrowInvalid:
        if (half := len(text) // 2) == 0:
            return np.ones(1, bool)
        halves = text[:half], text[half:]
        return np.concatenate([_uncastable(each, arrow_type) for each in halves])
    return np.zeros(len(text), bool)


def _elapsed_to_microseconds(text: pa.Array) -> pa.Array:
    """Rewrite each elapsed time, such as 47:59 or 9:05 PM, as `as_text` writes a duration."""
    *parts, meridiem = pc.extract_regex(text, dates.ELAPSED).flatten()
    # A zero in front, since the seconds may be empty.
    padded = (pc.binary_join_element_wise("0", part, "") for part in parts)
    hours, minutes, seconds = (np.asarray(part.cast(pa.float64())) for part in padded)
    total = (dates.to_24_hours(hours, meridiem) * 60 + minutes) * 60 + seconds
    count = pa.array(np.round(total * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
    return pc.coalesce(as_text(count.cast(pa.duration("us"))), text)
