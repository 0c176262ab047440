"""Dates as people write them. The whole column decides the order of day and month: no guesses."""

from collections.abc import Callable
from datetime import date
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_mask, replaced

ORDERS = ("dmy", "mdy", "ymd")
# Two special values of --time-format: a spreadsheet's serial dates, which are days since
# 1899-12-30; and numbers that only look like those.
SERIAL_FORMAT, NUMBER_FORMAT = "spreadsheet", "number"
ISO_DATE = r"\d{4}-\d\d-\d\d"
ISO_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
ISO_ZONE = r"(Z|[-+]\d\d(:?\d\d)?)"
ISO = f"^{ISO_DATE}({ISO_TIME}{ISO_ZONE}?)?$"
ELAPSED = (
    r"(?i)^(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r" ?(?:(?P<meridiem>[ap])m)?$"
)
MIDNIGHT = r"[T ]00:00(:00(\.0+)?)?$"
COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: str(at) for at, name in enumerate(_NAMES.split(), 1) for n in (3, 9)}
_MONTHS["sept"] = "9"
# Not CST, IST, BST and others that stand for several zones.
_ZONES = {"": "", "z": "Z", "utc": "Z", "gmt": "Z", "wet": "Z", "west": "+01", "cet": "+01"}
_ZONES |= {"cest": "+02", "eet": "+02", "eest": "+03", "msk": "+03", "jst": "+09", "edt": "-04"}
_ZONES |= {"est": "-05", "mdt": "-06", "mst": "-07", "pdt": "-07", "pst": "-08"}
_PART = rf"\d{{1,4}}|{'|'.join(sorted(_MONTHS, key=len, reverse=True))}"
# The three parts of a date, a, b and c, in any order; then perhaps a time, and a zone.
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    rf"(?P<a>{_PART})(?:st|nd|rd|th)?(?P<separator>[-/., ]+)(?P<b>{_PART})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<c>\d{1,4})\.?"
    r"(?:(?:[t:, ]+|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[ \x{a0}\x{202f}]*(?:(?P<meridiem>[ap])\.?m\.?)? *"
    rf"(?P<zone>{'|'.join(filter(None, _ZONES))}|[-+]\d\d(?::?\d\d)?)?)?$"
)


class ParsedDates:
    """Strings split into the parts of a date. Each attribute is a boolean array over them.

    Attributes:
        is_date: It is a date in at least one of the ORDERS.
        is_unambiguous: It starts with a full year or names its month, so it needs no order.
        has_short_year, has_time, has_zone: How it is written.
    """

    def __init__(self, text: pa.Array) -> None:
        self._text = text
        # Put separators into 20240131 and 31jan2024.
        tidy = pc.replace_substring_regex(pc.utf8_lower(text), f"{COMPACT}($|[t ])", r"\1-\2-\3\4")
        tidy = pc.replace_substring_regex(tidy, r"^(\d\d?)([a-z]{3})(\d\d)", r"\1-\2-\3")
        parts = pc.extract_regex(tidy, _DATE)
        filled = (part.fill_null("") for part in parts.flatten())
        self._parts = dict(zip(parts.type.names, filled, strict=True))
        self._length = {k: pc.utf8_length(part).to_numpy() for k, part in self._parts.items()}
        self._number = {k: _number(self._parts[k]) for k in ("a", "b", "c", "hour")}
        self._is_name = {k: as_mask(pc.utf8_is_alpha(self._parts[k])) for k in "ab"}
        self._year_first = (self._length["a"] == 4) & ~self._is_name["a"]
        self.has_short_year = ~self._year_first & (self._length["c"] == 2)
        self.is_unambiguous = self._year_first | self._is_name["a"] | self._is_name["b"]
        self.days = {order: self._days(order) for order in ORDERS}
        self.is_date = np.any([days > 0 for days in self.days.values()], axis=0)
        self.has_time, self.has_zone = self._length["hour"] > 0, self._length["zone"] > 0

    def _days(self, order: str) -> np.ndarray:
        """Each date as the number YYYYMMDD, or 0 where `order` gives none."""
        year_first = self._year_first | ((order == "ymd") & ~self.is_unambiguous)
        month_first = ~year_first & (self._is_name["a"] | ((order == "mdy") & ~self.is_unambiguous))
        a, b, c = (self._number[k] for k in "abc")
        year, month = np.where(year_first, a, c), np.where(month_first, a, b)
        day = np.select([year_first, month_first], [c, b], a)
        digits = np.where(year_first, self._length["a"], self._length["c"])
        # A two-digit year is in the past, but for appointments up to ten years ahead.
        latest = date.today().year + 10
        year = np.where(digits == 2, latest - (latest - year) % 100, year)
        valid = np.isin(digits, (2, 4)) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        valid &= ~(self._is_name["a"] & self._is_name["b"])
        return np.where(valid, year * 10_000 + month * 100 + day, 0)

    def by_swappability(self) -> dict[bool, np.ndarray]:
        """True: where day and month could have been swapped. False: where a day is over 12."""
        day, month = self.days["dmy"] % 100, self.days["dmy"] // 100 % 100
        has_name = self._is_name["a"] | self._is_name["b"]
        swappable = (day >= 1) & (day <= 12) & (day != month) & ~has_name
        return {True: swappable, False: np.maximum(day, self.days["mdy"] % 100) > 12}

    def styles(self) -> dict[str, np.ndarray]:
        """The traits of writing that one program keeps constant, such as the separator. Each trait
        is an array of codes, with 0 where a date does not show it."""
        ambiguous = self.is_date & ~self.is_unambiguous
        separators = pc.index_in(self._parts["separator"], pa.array(list("-/."))).fill_null(3)
        # Zero padding shows in a part under 10: 4/13 has none, 12/04 has it, and 4/04 is unclear.
        first, second = (ambiguous * (self._number[k] < 10) * self._length[k] for k in "ab")
        return {
            "layout": self.is_date * (1 + self._year_first),
            "separator": ambiguous * (1 + separators.to_numpy()),
            "year digits": ambiguous * self._length["c"],
            "seconds": ambiguous * self.has_time * (1 + (self._length["second"] > 0)),
            "first padding": first,
            "second padding": second,
            "padding": (first | second) % 3,
        }

    def to_iso(self, order: str) -> pa.Array:
        """In ISO 8601. A string that is not a date in `order` stays as it is."""
        days = pc.utf8_lpad(pa.array(self.days[order]).cast(pa.string()), 8, "0")
        days = pc.replace_substring_regex(days, r"(\d{4})(\d\d)(\d\d)", r"\1-\2-\3")
        hour, meridiem = self._number["hour"], self._parts["meridiem"]
        valid = (self.days[order] > 0) & ~(as_mask(pc.equal(meridiem, "a")) & (hour > 12))
        hours = pa.array(to_24_hours(hour, meridiem)).cast(pa.string())
        seconds = pc.replace_substring(self._parts["second"], ",", ".")
        fields = (pc.utf8_lpad(each, 2, "0") for each in (hours, self._parts["minute"], seconds))
        time = pc.binary_join_element_wise(*fields, ":")
        zone = replaced(self._parts["zone"], _ZONES)
        with_time = pc.binary_join_element_wise(days, " ", time, zone, "")
        return pc.if_else(valid, pc.if_else(self.has_time, with_time, days), self._text)


class OrderEvidence:
    """What one column's dates show of their order. Each finding keeps a row to quote in errors."""

    def __init__(self) -> None:
        self.needs_order = self.has_short_years = False
        self.ruled_out: dict[str, str] = {}
        self._disagreements: dict[tuple[str, str], str] = {}  # where two orders give two dates
        self._styles: dict[tuple[str, bool], dict[int, str]] = {}  # by trait and swappability

    def add(self, dates: ParsedDates, describe_row: Callable[[int], str]) -> None:
        def note(findings: dict[Any, str], key: object, rows: np.ndarray) -> None:
            if key not in findings and rows.any():
                findings[key] = describe_row(int(rows.argmax()))

        self.needs_order |= bool((dates.is_date & ~dates.is_unambiguous).any())
        self.has_short_years |= bool((dates.is_date & dates.has_short_year).any())
        for order, days in dates.days.items():
            note(self.ruled_out, order, dates.is_date & (days == 0))
        for pair in combinations(ORDERS, 2):
            one, other = (dates.days[order] for order in pair)
            note(self._disagreements, pair, (one != other) & (one > 0) & (other > 0))
        groups = dates.by_swappability()
        for trait, styles in dates.styles().items():
            for swappable, rows in groups.items():
                findings = self._styles.setdefault((trait, swappable), {})
                for style in np.unique(styles[rows & (styles > 0)]).tolist():
                    note(findings, style, rows & (styles == style))

    def decide(self, column: str, stated: str | None) -> str:
        """The column's order. Raises InputError if it is ambiguous, or the column mixes two."""
        if not self.needs_order:
            return "dmy"
        if pair := self._mixed_orders(stated):
            is_certain = self._mixed_orders("dmy") or len(self.ruled_out) == len(ORDERS)
            raise InputError(
                f"Column {column!r} mixes day-first and month-first dates, or seems to: compare "
                f"{pair[0]} with {pair[1]}. A spreadsheet does this when it opens another "
                "country's dates. Export the file again, or write them all as 2024-01-31."
                + ("" if is_certain else " If they share an order, give --date-order.")
            )
        possible = [stated] if stated else [each for each in ORDERS if each not in self.ruled_out]
        for (one, other), row in self._disagreements.items():
            if one in possible and other in possible:
                raise InputError(
                    f"Column {column!r}, {row} could be in the order {one} or {other}, and no "
                    f"other row decides it. Say which with --date-order {one} or {other}, or give "
                    "--time-format."
                )
        return possible[0]

    def _mixed_orders(self, stated: str | None) -> tuple[str, str] | None:
        """Two rows that seem to be in different orders.

        A spreadsheet rewrites the dates that it can read in its own order, and leaves the rest. So
        a style that only the swappable dates have is a sign that they were swapped.
        """
        if len(self.ruled_out) == len(ORDERS) and not stated:
            return self.ruled_out["mdy"], self.ruled_out["dmy"]
        for (trait, swappable), styles in self._styles.items():
            certain = self._styles[trait, False]
            suspect = [row for style, row in styles.items() if style not in certain]
            if swappable and certain and suspect and (len(suspect) == len(styles) or not stated):
                return suspect[0], next(iter(certain.values()))
        return None


def to_24_hours(hours: np.ndarray, meridiem: pa.Array) -> np.ndarray:
    """`meridiem` has the a or p of AM and PM, or nothing. An hour over 12 stays as it is."""
    am, pm = (as_mask(pc.equal(pc.utf8_lower(meridiem), letter)) for letter in "ap")
    return np.where((am | pm) & (hours <= 12), hours % 12 + 12 * pm, hours)


def has_time_of_day(time_format: str) -> bool:
    return any(f"%{code}" in time_format for code in "HIXc")


def _number(part: pa.Array) -> np.ndarray:
    """A part's digits, or the number of the month that it names. 0 if it is empty."""
    return np.asarray(replaced(part, _MONTHS | {"": "0"}).cast(pa.int64()))
