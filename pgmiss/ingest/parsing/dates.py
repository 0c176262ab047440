"""Dates as people write them. Day and month are told apart by the whole column, or not at all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import matches

ORDERS = ("dmy", "mdy", "ymd")
# The time format of days since 1899-12-30, which a spreadsheet writes if a cell is not styled
# a date.
SERIAL_FORMAT = "spreadsheet"
# The time format of numbers that only look like those.
NUMBER_FORMAT = "number"
ISO_DATE = r"\d{4}-\d\d-\d\d"
ISO_CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
ISO_ZONE = r"(Z|[-+]\d\d(:?\d\d)?)"
ISO = f"^{ISO_DATE}({ISO_CLOCK}{ISO_ZONE}?)?$"
COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: at for at, name in enumerate(_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
# Not CST, IST, BST and others that stand for several zones.
_ZONES = {"": "", "z": "Z", "utc": "Z", "gmt": "Z", "wet": "Z", "west": "+01", "cet": "+01"}
_ZONES |= {"cest": "+02", "eet": "+02", "eest": "+03", "msk": "+03", "jst": "+09", "edt": "-04"}
_ZONES |= {"est": "-05", "mdt": "-06", "mst": "-07", "pdt": "-07", "pst": "-08"}
_PART = rf"\d{{1,4}}|{'|'.join(sorted(_MONTHS, key=len, reverse=True))}"
_WRITTEN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    rf"(?P<a>{_PART})(?:st|nd|rd|th)?(?P<mark>[-/., ]+)(?P<b>{_PART})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<c>\d{1,4})\.?"
    r"(?:(?:[t:, ]+|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[ \x{a0}\x{202f}]*(?:(?P<half>[ap])\.?m\.?)? *"
    rf"(?P<zone>{'|'.join(filter(None, _ZONES))}|[-+]\d\d(?::?\d\d)?)?)?$"
)


class Written:
    """Each text's parts. `found` says which are dates at all, under any order."""

    def __init__(self, text: pa.Array) -> None:
        self._text = text
        tidy = pc.replace_substring_regex(pc.utf8_lower(text), f"{COMPACT}($|[t ])", r"\1-\2-\3\4")
        tidy = pc.replace_substring_regex(tidy, r"^(\d\d?)([a-z]{3})(\d\d)", r"\1-\2-\3")
        parts = pc.extract_regex(tidy, _WRITTEN)
        self._parts = {
            f.name: part.fill_null("") for f, part in zip(parts.type, parts.flatten(), strict=True)
        }
        self._length = {k: pc.utf8_length(part).to_numpy() for k, part in self._parts.items()}
        self._number = {k: _number(self._parts[k]) for k in ("a", "b", "c", "hour")}
        self._named = {k: _mask(pc.utf8_is_alpha(self._parts[k])) for k in "ab"}
        self.year_first = (self._length["a"] == 4) & ~self._named["a"]
        self.short_year = ~self.year_first & (self._length["c"] == 2)
        self.plain = self.year_first | self._named["a"] | self._named["b"]  # needs no order
        self._days = {order: self._day(order) for order in ORDERS}
        self.found = np.any([days > 0 for days in self._days.values()], axis=0)
        self.clocked, self.zoned = self._length["hour"] > 0, self._length["zone"] > 0

    def _day(self, order: str) -> np.ndarray:
        """As the number YYYYMMDD, or 0 where `order` gives no date."""
        by_year = self.year_first | ((order == "ymd") & ~self.plain)
        by_month = ~by_year & (self._named["a"] | ((order == "mdy") & ~self.plain))
        a, b, c = (self._number[k] for k in "abc")
        year, digits = (
            np.where(by_year, a, c),
            np.where(by_year, self._length["a"], self._length["c"]),
        )
        month, day = np.where(by_month, a, b), np.select([by_year, by_month], [c, b], a)
        # Records are of the past, but for a few appointments.
        latest = date.today().year + 10
        year = np.where(digits == 2, latest - (latest - year) % 100, year)
        sound = np.isin(digits, (2, 4)) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        sound &= ~(self._named["a"] & self._named["b"])
        return np.where(sound, year * 10_000 + month * 100 + day, 0)

    def fits(self, order: str) -> np.ndarray:
        fitting: np.ndarray = self._days[order] > 0
        return fitting

    def differ(self, one: str, other: str) -> np.ndarray:
        different: np.ndarray = (
            (self._days[one] != self._days[other]) & self.fits(one) & self.fits(other)
        )
        return different

    @property
    def swappable(self) -> np.ndarray:
        """Where day and month could have changed places."""
        day, month = self._days["dmy"] % 100, self._days["dmy"] // 100 % 100
        named = self._named["a"] | self._named["b"]
        swappable: np.ndarray = (day >= 1) & (day <= 12) & (day != month) & ~named
        return swappable

    @property
    def decisive(self) -> np.ndarray:
        """Where a day over 12 rules that out."""
        decisive: np.ndarray = np.maximum(*(self._days[o] % 100 for o in ("dmy", "mdy"))) > 12
        return decisive

    def styles(self) -> dict[str, np.ndarray]:
        """Traits that one program keeps to, each as a number: 0 where a date does not show it."""
        loose = self.found & ~self.plain
        marks = pc.index_in(self._parts["mark"], pa.array(list("-/."))).fill_null(3).to_numpy()
        traits = {
            "layout": self.found * (1 + self.year_first),
            "mark": loose * (1 + marks),
            "year": loose * self._length["c"],
            "clock": loose * self.clocked * (1 + (self._length["second"] > 0)),
        }
        first, second = (loose * (self._number[k] < 10) * self._length[k] for k in "ab")
        # 4/13 is not padded and 12/04 is, while 4/04 shows neither.
        return traits | {"a": first, "b": second, "padding": (first | second) % 3}

    def in_iso(self, order: str) -> pa.Array:
        """A text that is no date under `order` stays as it is."""
        days = pc.utf8_lpad(pa.array(self._days[order]).cast(pa.string()), 8, "0")
        days = pc.replace_substring_regex(days, r"(\d{4})(\d\d)(\d\d)", r"\1-\2-\3")
        hour, half = self._number["hour"], self._parts["half"]
        morning, evening = _mask(pc.equal(half, "a")), _mask(pc.equal(half, "p"))
        sound = self.fits(order) & ~(morning & (hour > 12))
        hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
        known = pc.index_in(self._parts["zone"], pa.array(_ZONES))
        clock = pc.binary_join_element_wise(
            pc.utf8_lpad(pa.array(hour).cast(pa.string()), 2, "0"),
            self._parts["minute"],
            pc.utf8_lpad(pc.replace_substring(self._parts["second"], ",", "."), 2, "0"),
            ":",
        )
        zone = pc.coalesce(pa.array(_ZONES.values()).take(known), self._parts["zone"])
        timed = pc.binary_join_element_wise(days, " ", clock, zone, "")
        return pc.if_else(sound, pc.if_else(self.clocked, timed, days), self._text)


@dataclass
class Orders:
    """What one column's dates say of their order. Each finding is kept with a row that shows it."""

    against: dict[str, str] = field(default_factory=dict)
    differing: dict[tuple[str, str], str] = field(default_factory=dict)
    # By trait, and by whether the date could be swapped: a row for each style.
    styles: dict[tuple[str, bool], dict[int, str]] = field(default_factory=dict)
    needed: bool = False
    short_years: bool = False

    def add(self, written: Written, show: Callable[[int], str]) -> None:
        def note(findings: dict[Any, str], key: object, rows: np.ndarray) -> None:
            if key not in findings and rows.any():
                findings[key] = show(int(rows.argmax()))

        self.needed |= bool((written.found & ~written.plain).any())
        self.short_years |= bool((written.found & written.short_year).any())
        for at, order in enumerate(ORDERS):
            note(self.against, order, written.found & ~written.fits(order))
            for other in ORDERS[at + 1 :]:
                note(self.differing, (order, other), written.differ(order, other))
        groups = ((True, written.swappable), (False, written.decisive))
        for trait, styles in written.styles().items():
            for swappable, rows in groups:
                findings = self.styles.setdefault((trait, swappable), {})
                for style in np.unique(styles[rows & (styles > 0)]).tolist():
                    note(findings, style, rows & (styles == style))

    def settle(self, column: str, stated: str | None) -> str:
        if not self.needed:
            return "dmy"
        if pair := self._mixed(stated):
            raise InputError(
                f"Column {column!r} mixes day-first and month-first dates, or seems to: compare "
                f"{pair[0]} with {pair[1]}. A spreadsheet does this when it opens another "
                "country's dates. Export the file again, or write them all as 2024-01-31."
                + (
                    ""
                    if self._mixed("dmy") or len(self.against) == len(ORDERS)
                    else " If they share an order, give --date-order."
                )
            )
        possible = [stated] if stated else [each for each in ORDERS if each not in self.against]
        for (one, other), row in self.differing.items():
            if one in possible and other in possible:
                raise InputError(
                    f"Column {column!r}, {row} could be in the order {one} or {other}, and no "
                    f"other row tells. Say which with --date-order {one} or {other}, or give "
                    "--time-format."
                )
        return possible[0]

    def _mixed(self, stated: str | None) -> tuple[str, str] | None:
        """A spreadsheet rewrites the dates that it can read its own way, and leaves the others.
        So where only the dates that could be swapped have some style, the others vouch for none."""
        if len(self.against) == len(ORDERS) and not stated:
            return self.against["mdy"], self.against["dmy"]
        for (trait, swappable), doubtful in self.styles.items():
            sure = self.styles[trait, False]
            own = [row for style, row in doubtful.items() if style not in sure]
            if swappable and sure and own and (len(own) == len(doubtful) or not stated):
                return own[0], next(iter(sure.values()))
        return None


def _mask(chosen: pa.Array) -> np.ndarray:
    mask: np.ndarray = chosen.to_numpy(zero_copy_only=False)
    return mask


def _number(part: pa.Array) -> np.ndarray:
    month = pa.array(_MONTHS.values()).take(pc.index_in(part, pa.array(_MONTHS)))
    digits = pc.if_else(matches(part, r"^\d"), part, "0").cast(pa.int64())
    number: np.ndarray = pc.coalesce(month, digits).to_numpy()
    return number
