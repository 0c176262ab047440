"""Inferring each column's SQL type, date order and number format from the whole of a file."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_mask, as_text, is_text, matches
from pgmiss.ingest.batch import Batch, Options
from pgmiss.ingest.parsing import bands, dates, limits, numbers
from pgmiss.ingest.parsing.distinct import DistinctValues
from pgmiss.ingest.parsing.numbers import NumberFormat
from pgmiss.ingest.parsing.sql_types import FLOAT, SQL_TYPES, TEXT, TIMESTAMP, TIMESTAMPTZ

# These mean missing even in a column of text, where na or null could be an answer.
_NULL_WORDS = ["n/a", "N/A", "#N/A", "NaN", "NULL", "<NA>", "."]
_MAX_LEVELS, _MAX_NUMBERS = 50, 20
_NUMERIC = ("number", "number-like", "limit word")
_LEADING_ZERO, _OVER_15_DIGITS = r"^0\d+$", r"^[-+]?\d{16,}$"


class ProfileNeeded(Exception):  # noqa: N818
    """A value's meaning depends on the rest of the file, which has not been profiled yet."""


@dataclass
class ColumnProfile:
    """What one column has shown so far.

    Attributes:
        counts: The rows that are "present", and those of each type, such as "number" or "date".
            Other keys, such as "leading zero", matter only for being zero or not.
        words, numbers, bands, limit_words: Samples of its distinct values: the first that were
            seen, up to a little over _MAX_LEVELS or _MAX_NUMBERS. The last are such as Low or BLQ.
        is_typed_text: The source, such as a DataFrame, has types, and gives this column as text.
        holds_answers: It has text codes, or comes from a long survey, so typed text may be numbers.
        is_timestamp: The source gives it as timestamps.
    """

    counts: Counter[str] = field(default_factory=Counter)
    words: set[str] = field(default_factory=set)
    numbers: set[str] = field(default_factory=set)
    bands: set[str] = field(default_factory=set)
    limit_words: set[str] = field(default_factory=set)
    date_orders: dates.OrderEvidence = field(default_factory=dates.OrderEvidence)
    is_typed_text: bool = False
    holds_answers: bool = False
    is_timestamp: bool = False

    def is_majority(self, *keys: str) -> bool:
        return 2 * sum(self.counts[key] for key in keys) > self.counts["present"]

    @property
    def looks_numeric(self) -> bool:
        """By most of its rows, or by nearly all of its distinct values."""
        has_few_words = len(self.numbers) > _MAX_NUMBERS and len(self.words) <= 5
        if self.is_majority("number", "number-like") or has_few_words:
            return True
        return self.is_majority(*_NUMERIC) and (
            (self.counts["number-like"] > 0 and not self.words)
            or limits.stand_for_numbers(self.limit_words, self.numbers, bool(self.words))
        )

    @property
    def censored_rows(self) -> int:
        return self.counts["limit"] + self.counts["limit word"]

    @property
    def is_censored(self) -> bool:
        """Whether it holds numbers, of which some or all are censored."""
        return self.censored_rows > 0 and self.looks_numeric and not self.has_bands

    @property
    def date_type(self) -> str:
        return TIMESTAMP if self.counts[TIMESTAMP] or self.is_timestamp else "date"

    @property
    def is_mostly_dates(self) -> bool:
        return self.is_majority("date", TIMESTAMP, TIMESTAMPTZ, "named zone")

    @property
    def has_bands(self) -> bool:
        """Whether it would pass for numbers, but holds bands such as <30 and 30-39."""
        few = len(self.bands) <= _MAX_LEVELS and len(self.numbers) <= _MAX_NUMBERS
        return few and self.looks_numeric and bands.are_bands(self.bands, len(self.numbers))

    @property
    def is_all_integers(self) -> bool:
        others = self.counts["not bigint"] + self.counts["leading zero"]
        return self.counts["number"] == self.counts["present"] and not others

    def add_numbers(self, column: pa.Array, floats: pa.Array) -> None:
        """The fast path, for a column that is all plain numbers."""
        counts, present = self.counts, len(floats) - floats.null_count
        counts.update(present=present, number=present)
        if pc.greater_equal(pc.abs(floats), 1e15).true_count:
            counts["over 15 digits"] += matches(as_text(column), _OVER_15_DIGITS).true_count
        if len(self.numbers) <= _MAX_NUMBERS:
            _sample(self.numbers, as_text(floats[:2000].unique().drop_null()[: _MAX_NUMBERS + 1]))
        if not is_text(column.type):
            counts["not bigint"] += pc.not_equal(floats, pc.trunc(floats)).true_count
            counts["not bigint"] += pc.greater_equal(pc.abs(floats), 1e18).true_count
            return
        from_zero = column.filter(pc.starts_with(column, "0"))
        counts["leading zero"] += matches(from_zero, _LEADING_ZERO).true_count
        if not counts["not bigint"]:
            counts["not bigint"] = matches(column, r"(?i)^(-?\d{1,18}|nan)$").false_count
        if numbers.may_contain(column, b".") and not counts["decimal point"]:
            for clue in ("decimal point", "ambiguous point"):
                counts[clue] += matches(column, numbers.CLUES[clue]).true_count

    def add_ids(self, column: DistinctValues) -> None:
        self.counts["present"] += len(column.indices) - column.indices.null_count
        # An id is a number only if it reads back the same, so that 007 and 7 stay two subjects.
        # pandas writes 7 as 7.0.
        is_number = matches(column.text, r"^(0|-?[1-9]\d{0,17})(\.0)?$")
        self.counts["text id"] += is_number.false_count

    def add_values(self, column: DistinctValues, codes: Collection[str], is_time: bool) -> None:
        """Classify the values in turn. `rest` has those that no pattern has matched yet."""
        counts, is_code = self.counts, pc.is_in(column.values, pa.array(list(codes), pa.string()))
        values = pc.if_else(is_code, None, column.values)
        counts["quoted NA"] += pc.equal(column.text, "NA").true_count
        counts["code"] += is_code.true_count
        counts["present"] += column.count_rows(values.is_valid())
        if (is_number := matches(values, numbers.NUMBER)).true_count:
            counts["number"] += column.count_rows(is_number)
            counts["not bigint"] += matches(values.filter(is_number), r"^-?\d{1,18}$").false_count
            counts["leading zero"] += matches(values, _LEADING_ZERO).true_count
            counts["over 15 digits"] += matches(values, _OVER_15_DIGITS).true_count
            counts["YYYYMMDD"] += column.count_rows(matches(values, f"{dates.COMPACT}$"))
            _sample(self.numbers, values.filter(is_number), _MAX_NUMBERS)
        rest = pc.if_else(is_number, None, values)
        for sql_type in ("boolean", "date", TIMESTAMP, TIMESTAMPTZ, "interval"):
            pattern = SQL_TYPES[sql_type].pattern
            if rest.null_count < len(rest) and (found := matches(rest, pattern)).true_count:
                counts[sql_type] += column.count_rows(found)
                rest = pc.if_else(found, None, rest)
        if rest.null_count < len(rest):
            if is_time or dates.ParsedDates(rest.drop_null()[:4]).is_date.all():
                rest = self._add_dates(column, values, rest, is_time)
            self._add_text(column, rest)
        if counts["number"] + counts["number-like"] and column.was_text:
            counts.update({c: matches(values, p).true_count for c, p in numbers.CLUES.items()})

    def _add_dates(
        self, column: DistinctValues, values: pa.Array, rest: pa.Array, is_time: bool
    ) -> pa.Array:
        """Count the dates in `rest`, which are not in ISO 8601, and return it without them."""
        parsed, counts = dates.ParsedDates(values), self.counts
        self.date_orders.add(parsed, column.describe)
        found = parsed.is_date & as_mask(rest.is_valid())
        counts["date"] += column.count_rows(found & ~parsed.has_time)
        counts[TIMESTAMP] += column.count_rows(found & parsed.has_time & ~parsed.has_zone)
        # Outside the time column these stay text, since a timestamptz would lose the zone's name.
        zoned = TIMESTAMPTZ if is_time else "named zone"
        counts[zoned] += column.count_rows(found & parsed.has_zone)
        return pc.if_else(found, None, rest)

    def _add_text(self, column: DistinctValues, text: pa.Array) -> None:
        is_dotted_date = matches(text, r"^\d+\.\d+\.\d\d(\d\d)?$")
        is_number_like = pc.and_not(matches(text, numbers.NUMBER_LIKE), is_dotted_date)
        has_limit, is_limit_word = matches(text, limits.WITH_LIMIT), matches(text, limits.WORD)
        is_number_like = pc.or_(is_number_like, has_limit)
        self.counts["number-like"] += column.count_rows(is_number_like)
        self.counts["limit"] += column.count_rows(has_limit)
        self.counts["limit word"] += column.count_rows(is_limit_word)
        _sample(self.limit_words, text.filter(is_limit_word))
        self.counts["comma number"] += column.count_rows(matches(text, r"^[-+]?\d*,\d+$"))
        self.counts["elapsed"] += column.count_rows(matches(text, dates.ELAPSED))
        if len(self.bands) <= _MAX_LEVELS:
            _sample(self.bands, text.filter(matches(text, bands.BAND)))
        _sample(self.words, text.filter(pc.invert(pc.or_(is_number_like, is_limit_word))))


def _sample(seen: set[str], values: pa.Array, limit: int = _MAX_LEVELS) -> None:
    """Add `values` until it is known that there are over `limit` distinct ones."""
    if len(seen) <= limit:
        seen.update(unicodedata.normalize("NFC", each) for each in values[: limit + 1].to_pylist())


class Profile:
    """Evidence about a file's columns. `add` every batch, then set `complete`.

    `roles` has, where it is known, each column's role (subject, time or carried) or its type as a
    variable.
    """

    def __init__(self, options: Options, roles: Mapping[str, str]) -> None:
        self.options, self.roles, self.rows, self.complete = options, dict(roles), 0, False
        self.columns: dict[str, ColumnProfile] = defaultdict(ColumnProfile)
        self._delimiter = ","

    def add(self, batch: Batch, codes: Mapping[str, Collection[str]] | None = None) -> None:
        """`codes` has each column's missing codes that are words."""
        self.rows, self._delimiter = self.rows + len(batch), batch.delimiter
        for name, array in batch.columns.items():
            column, role, words = self.columns[name], self.roles.get(name), (codes or {}).get(name)
            column.is_typed_text |= is_text(array.type) and not batch.untyped
            column.holds_answers |= bool(words) or name in batch.cell_row_numbers
            column.is_timestamp |= pa.types.is_timestamp(array.type)
            if role == "subject":
                column.add_ids(DistinctValues(batch, name))
            elif role == "time" or (floats := numbers.as_floats(array)) is None:
                column.add_values(DistinctValues(batch, name), words or (), role == "time")
            else:
                column.add_numbers(array, floats)

    def number_format(self, batch: Batch, name: str) -> NumberFormat:
        """Raises ProfileNeeded if this batch depends on it, and the profile is not complete."""
        if decimal := self.options.get("decimal"):
            return NumberFormat(decimal == ",", "." if decimal == "," else ",")
        if not is_text((column := batch.columns[name]).type):
            return NumberFormat()
        if self.complete:
            return self._inferred_number_format(name)
        has_points = batch.delimiter != "," and numbers.may_contain(column, b".")
        is_ambiguous = has_points and matches(column, numbers.AMBIGUOUS_POINT).true_count
        if is_ambiguous or numbers.may_contain(column, b","):
            raise ProfileNeeded
        return NumberFormat()

    @cached_property
    def _clues(self) -> set[str]:
        """A file has one number format, so the clues of all its numeric columns are pooled."""
        numeric = [c for c in self.columns.values() if c.is_majority(*_NUMERIC)]
        return {clue for column in numeric for clue in numbers.CLUES if column.counts[clue]}

    def _inferred_number_format(self, name: str) -> NumberFormat:
        clues, counts = self._clues, self.columns[name].counts
        if "thousands point" in clues and "decimal point" not in clues:
            return NumberFormat(decimal_comma=True, thousands=".")
        # In a comma-separated file, "1,2" is as likely to be two ticked boxes.
        if "decimal comma" in clues and self._delimiter != ",":
            return NumberFormat(decimal_comma=True, refuse_ambiguous_point=True)
        if "decimal point" in clues:
            return NumberFormat(thousands=None if "decimal comma" in clues else ",")
        has_others = counts["ambiguous point"] < counts["present"] and self._delimiter != ","
        return NumberFormat(refuse_ambiguous_point=self._delimiter == ";" or has_others)

    def date_order(self, name: str) -> str:
        """Raises InputError if it is ambiguous. Other columns follow the time's, if they can."""
        if not self.complete:
            raise ProfileNeeded
        evidence, stated = self.columns[name].date_orders, self.options.get("date_order")
        time = next((each for each in self.roles if self.roles[each] == "time"), name)
        if not stated and time != name and self.columns[time].date_orders.needs_order:
            stated = None if (order := self.date_order(time)) in evidence.ruled_out else order
        return evidence.decide(name, stated)

    @cached_property
    def null_words(self) -> pa.Array:
        """What means missing in a column of text. A quoted NA does only if the file also quotes it
        among numbers."""
        quotes_na = any(c.counts["quoted NA"] and c.looks_numeric for c in self.columns.values())
        return pa.array(_NULL_WORDS + ["NA"] * quotes_na)

    def missing_share(self, name: str) -> float:
        return 1 - self.columns[name].counts["present"] / max(self.rows, 1)

    def sql_type(self, name: str) -> str:
        column, role = self.columns[name], self.roles.get(name)
        counts, present = column.counts, column.counts["present"]
        if role == "subject":
            return TEXT if column.is_typed_text or counts["text id"] else "bigint"
        if role == "time":
            return self._time_type(column)
        is_numeric_answers = column.holds_answers and 2 * counts["number"] >= present
        is_numbers = role == "continuous" or is_numeric_answers or column.is_censored
        if column.is_typed_text and not is_numbers:
            return TEXT
        if not present:
            return TEXT if role in ("categorical", "carried") else FLOAT
        if number_type := self._number_type(name):
            return number_type
        for sql_type in ("boolean", "interval", TIMESTAMPTZ):
            if counts[sql_type] == present and not (sql_type == "boolean" and counts["code"]):
                return sql_type
        if counts["date"] + counts[TIMESTAMP] == present and self._has_certain_dates(name):
            return column.date_type
        return FLOAT if role == "continuous" or (role is None and column.looks_numeric) else TEXT

    def _number_type(self, name: str) -> str | None:
        """None unless every value is a number."""
        counts, role = self.columns[name].counts, self.roles.get(name)
        commas = counts["comma number"]
        if commas and self.options.get("decimal") != ",":
            commas *= self._inferred_number_format(name).decimal_comma
        if counts["number"] + commas != counts["present"]:
            return None
        if role in (None, "categorical", "carried") and counts["leading zero"]:
            return TEXT
        if role in ("categorical", "ordinal", "carried") and not counts["not bigint"] + commas:
            return "bigint"
        # A measurement is never a bigint, in which an INSERT of 70.5 would silently become 71.
        return "numeric" if counts["over 15 digits"] else FLOAT

    def _has_certain_dates(self, name: str) -> bool:
        """A two-digit year is not certain: in a birth date, it could be of either century."""
        if not self.columns[name].date_orders.has_short_years:
            with suppress(InputError):
                return bool(self.date_order(name))
        return False

    def _time_type(self, column: ColumnProfile) -> str:
        """The type of most of its values, so that the others are the ones to be refused."""
        counts, form = column.counts, self.options.get("time_format")
        has_fractions = counts["not bigint"] + counts["comma number"]
        if form == dates.SERIAL_FORMAT:
            return TIMESTAMP if has_fractions else column.date_type
        if form and form != dates.NUMBER_FORMAT and not column.is_timestamp:
            local = TIMESTAMP if dates.has_time_of_day(form) else "date"
            return TIMESTAMPTZ if "%z" in form else local
        if counts["YYYYMMDD"] == counts["present"] > 0 and not form:
            return "date"
        rows = {
            FLOAT if has_fractions else "bigint": counts["number"] + counts["comma number"],
            column.date_type: counts["date"] + counts[TIMESTAMP],
            TIMESTAMPTZ: counts[TIMESTAMPTZ],
            "interval": counts["interval"] + counts["elapsed"],
        }
        return max(rows, key=rows.__getitem__)


def infer_type(batch: Batch, name: str, role: str, options: Options) -> str:
    """A column's SQL type, as far as one batch shows."""
    profile = Profile(options, {name: role})
    profile.add(batch.select([name]))
    return profile.sql_type(name)
