"""What a whole file shows of its columns: their SQL types, and its way with numbers and dates."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.errors import InputError
from pgmiss.ingest.arrays import as_text, is_text, matches, true_indices
from pgmiss.ingest.batch import Batch
from pgmiss.ingest.column_names import near_duplicates
from pgmiss.ingest.parsing import bands, dates, numbers
from pgmiss.ingest.parsing.numbers import Marks

FLOAT, BIGINT, NUMERIC, TEXT = "double precision", "bigint", "numeric", "text"
TIMESTAMP, TIMESTAMPTZ = "timestamp without time zone", "timestamp with time zone"

ELAPSED = (
    r"(?i)^(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r" ?(?:(?P<half>[ap])m)?$"
)
# These mean missing in any column of a file. The others below may be answers in a column of text.
BLANKS = pa.array(["n/a", "N/A", "#N/A", "NaN", "NULL", "<NA>", "."])
_MISSING = pa.array(["na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "."])
_MOST_LEVELS = 50
_SORTS = {
    "boolean": r"(?i)^(true|false)$",
    "date": f"^{dates.ISO_DATE}$",
    TIMESTAMP: f"^{dates.ISO_DATE}{dates.ISO_CLOCK}$",
    TIMESTAMPTZ: f"^{dates.ISO_DATE}{dates.ISO_CLOCK}{dates.ISO_ZONE}$",
    "interval": r"^-?\d+ microseconds$",
}


class Undecided(Exception):  # noqa: N818
    """A value's meaning depends on the rest of the file, which has not been profiled."""


class Distinct:
    """A column as its distinct values, in text. Checks run on these, which are mostly few."""

    def __init__(self, table: Batch, name: str) -> None:
        self.table, self.name, column = table, name, table.columns[name]
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            raise InputError(
                f"Column {name!r} holds {column.type}. Convert it, or leave it out of --columns."
            )
        coded = column.dictionary_encode()
        self.picks, self.text = coded.indices, as_text(coded.dictionary)

    @cached_property
    def values(self) -> pa.Array:
        """Without the words for missing."""
        return self.blanked(self.text, pc.is_in(pc.utf8_lower(self.text), _MISSING))

    def blanked(self, text: pa.Array, missing: pa.BooleanArray) -> pa.Array:
        """A code that has a label is an answer, as NA is for North America."""
        labelled = list(self.table.metadata.get(self.name, {}).get("value_labels", ()))
        return pc.if_else(
            pc.and_not(missing, pc.is_in(text, pa.array(labelled, pa.string()))), None, text
        )

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.picks.drop_null().to_numpy(), minlength=len(self.text))

    def rows(self, chosen: Any) -> int:
        return int(self._counts[true_indices(pa.array(chosen))].sum())

    def show(self, pick: int) -> str:
        row = pc.index(self.picks, pick).as_py()
        return f"{self.table.label(row, self.name)} ({self.text[pick].as_py()[:40]!r})"


@dataclass
class _Evidence:
    rows: Counter[str] = field(default_factory=Counter)  # of each sort of value
    words: set[str] = field(default_factory=set)  # a few of those that are no number
    figures: set[str] = field(default_factory=set)  # and of those that are
    bands: set[str] = field(default_factory=set)  # and of those such as <30 or 30-39
    orders: dates.Orders = field(default_factory=dates.Orders)
    text: bool = False  # a frame's text, which stays text unless it has to be something else
    coded: bool = False  # or unless it is answers, of which most may be numbers
    stamped: bool = False


class Profile:
    """`roles` has subject, time, carried or a variable's type, where known."""

    def __init__(self, options: Mapping[str, Any], roles: Mapping[str, str]) -> None:
        self.options, self.roles, self.rows, self.complete = options, dict(roles), 0, False
        self.columns: dict[str, _Evidence] = defaultdict(_Evidence)
        self._delimiter = ","

    def add(self, table: Batch, codes: Mapping[str, Collection[str]] | None = None) -> None:
        """`codes` are each column's words for no answer."""
        self.rows, self._delimiter = self.rows + len(table), table.delimiter
        for name, column in table.columns.items():
            seen, words = self.columns[name], (codes or {}).get(name, ())
            seen.text |= is_text(column.type) and not table.untyped
            seen.coded |= bool(words) or name in table.cell_row_numbers
            seen.stamped |= pa.types.is_timestamp(column.type)
            keyed = self.roles.get(name) in ("subject", "time")
            if keyed or (floats := numbers.as_floats(column)) is None:
                self._add_distinct(seen, Distinct(table, name), words)
            else:
                self._add_numbers(seen, column, floats)

    def _add_numbers(self, seen: _Evidence, column: pa.Array, floats: pa.Array) -> None:
        rows, present = seen.rows, len(floats) - floats.null_count
        rows.update(present=present, number=present)
        rows["long"] += pc.greater_equal(pc.abs(floats), 1e15).true_count and (
            matches(as_text(column), r"^[-+]?\d{16,}$").true_count
        )
        if len(seen.figures) <= 20:
            seen.figures.update(as_text(floats[:2000].unique().drop_null()[:21]).to_pylist())
        if not is_text(column.type):
            rows["fraction"] += pc.not_equal(floats, pc.trunc(floats)).true_count
            rows["fraction"] += pc.greater_equal(pc.abs(floats), 1e18).true_count
            return
        rows["padded"] += matches(column.filter(pc.starts_with(column, "0")), r"^0\d+$").true_count
        if not rows["fraction"]:
            rows["fraction"] = matches(column, r"(?i)^(-?\d{1,18}|nan)$").false_count
        if numbers.has(column, b".") and not rows["point"]:
            for sign in ("point", "doubtful point"):
                rows[sign] += matches(column, numbers.SIGNS[sign]).true_count

    def _add_distinct(self, seen: _Evidence, column: Distinct, codes: Collection[str]) -> None:
        rows, role, values = seen.rows, self.roles.get(column.name), column.values
        if role == "subject":
            rows["present"] += len(column.picks) - column.picks.null_count
            # Only ids that read back the same, so that 007 and 7 stay two subjects. pandas
            # writes 7 as 7.0.
            rows["not an id"] += matches(column.text, r"^(0|-?[1-9]\d{0,17})(\.0)?$").false_count
            return
        rows["quoted NA"] += pc.equal(column.text, "NA").true_count
        coded = pc.is_in(values, pa.array(list(codes), pa.string()))
        rows["code"], values = rows["code"] + coded.true_count, pc.if_else(coded, None, values)
        rows["present"] += column.rows(values.is_valid())
        number = matches(values, numbers.NUMBER)
        if number.true_count:
            rows["number"] += column.rows(number)
            rows["fraction"] += matches(values.filter(number), r"^-?\d{1,18}$").false_count
            rows["padded"] += matches(values, r"^0\d+$").true_count
            rows["long"] += matches(values, r"^[-+]?\d{16,}$").true_count
            rows["compact"] += column.rows(matches(values, f"{dates.COMPACT}$"))
        others = pc.if_else(number, None, values)
        for sort, pattern in _SORTS.items():
            if others.null_count < len(others) and (found := matches(others, pattern)).true_count:
                rows[sort] += column.rows(found)
                others = pc.if_else(found, None, others)
        if others.null_count < len(others):
            others = self._add_dates(seen, column, values, others)
            nearly = pc.and_not(
                matches(others, numbers.NEARLY_NUMBER), matches(others, r"^\d+\.\d+\.\d\d(\d\d)?$")
            )
            rows["nearly"] += column.rows(nearly)
            rows["with comma"] += column.rows(matches(others, r"^[-+]?\d*,\d+$"))
            rows["elapsed"] += column.rows(matches(others, ELAPSED))
            if len(seen.bands) <= _MOST_LEVELS:
                found = others.filter(matches(others, bands.BAND))
                seen.bands.update(found[: _MOST_LEVELS + 1].to_pylist())
            if len(seen.words) <= _MOST_LEVELS:
                words = others.filter(pc.invert(nearly))[: _MOST_LEVELS + 1].to_pylist()
                seen.words.update(unicodedata.normalize("NFC", word) for word in words)
        if rows["number"] + rows["nearly"]:
            if len(seen.figures) <= 20:
                seen.figures.update(values.filter(number)[:21].to_pylist())
            for sign, pattern in (
                numbers.SIGNS.items() if is_text(column.table.columns[column.name].type) else ()
            ):
                rows[sign] += matches(values, pattern).true_count

    def _add_dates(
        self, seen: _Evidence, column: Distinct, values: pa.Array, others: pa.Array
    ) -> pa.Array:
        """Gives `others` without those that are dates."""
        timed = self.roles.get(column.name) == "time"
        if not timed and not dates.Written(others.drop_null()[:4]).found.all():
            return others
        written = dates.Written(values)
        seen.orders.add(written, column.show)
        loose = written.found & others.is_valid().to_numpy(zero_copy_only=False)
        seen.rows["date"] += column.rows(loose & ~written.clocked)
        seen.rows[TIMESTAMP] += column.rows(loose & written.clocked & ~written.zoned)
        # Elsewhere a zone's name stays as it was written, since the moment alone would lose it.
        seen.rows[TIMESTAMPTZ if timed else "named zone"] += column.rows(loose & written.zoned)
        return pc.if_else(loose, None, others)

    def marks(self, name: str, table: Batch) -> Marks:
        if stated := self.options.get("decimal"):
            return Marks(stated == ",", "." if stated == "," else ",")
        column = table.columns[name]
        if not is_text(column.type):
            return Marks()
        if self.complete:
            return self._marks(name)
        if numbers.has(column, b",") or (
            table.delimiter != ","
            and numbers.has(column, b".")
            and matches(column, numbers.SIGNS["doubtful point"]).true_count
        ):
            raise Undecided
        return Marks()

    @cached_property
    def _signs(self) -> set[str]:
        return {
            sign
            for seen in self.columns.values()
            if 2 * (seen.rows["number"] + seen.rows["nearly"]) > seen.rows["present"]
            for sign in numbers.SIGNS
            if seen.rows[sign]
        }

    def _marks(self, name: str) -> Marks:
        signs, rows = self._signs, self.columns[name].rows
        if "points in thousands" in signs and "point" not in signs:
            return Marks(True, ".")
        # Between commas, 1,2 is as often two ticked boxes.
        if "comma" in signs and self._delimiter != ",":
            return Marks(True, None, True)
        if "point" in signs:
            return Marks(thousands=None if "comma" in signs else ",")
        some_whole = rows["doubtful point"] < rows["present"] and self._delimiter != ","
        return Marks(doubtful_point=self._delimiter == ";" or some_whole)

    def date_order(self, name: str) -> str:
        """Raises InputError if it is in doubt. Other columns follow the time's, if they can."""
        if not self.complete:
            raise Undecided
        orders, stated = self.columns[name].orders, self.options.get("date_order")
        time = next((each for each in self.roles if self.roles[each] == "time"), name)
        if not stated and time != name and self.columns[time].orders.needed:
            stated = self.date_order(time)
            stated = None if stated in orders.against else stated
        return orders.settle(name, stated)

    @cached_property
    def blanks(self) -> pa.Array:
        """A quoted NA is text, unless the file quotes it among numbers too."""
        quoted = any(s.rows["quoted NA"] and self._mostly(s) for s in self.columns.values())
        return pa.concat_arrays([BLANKS, pa.array(["NA"] * quoted, pa.string())])

    def is_mostly_dates(self, name: str) -> bool:
        rows = self.columns[name].rows
        return (
            2 * sum(rows[k] for k in ("date", TIMESTAMP, TIMESTAMPTZ, "named zone"))
            > rows["present"]
        )

    def has_bands(self, name: str) -> bool:
        """Whether it would pass for numbers, and holds bands."""
        seen = self.columns[name]
        few = len(seen.bands) <= _MOST_LEVELS and len(seen.figures) <= 20
        return few and self._mostly(seen) and bands.are_bands(seen.bands, len(seen.figures))

    def near_duplicate_levels(self, name: str) -> tuple[str, str] | None:
        """Two of a category's levels that look like one."""
        levels = self.columns[name].words
        return near_duplicates(sorted(levels)) if len(levels) <= _MOST_LEVELS else None

    def is_all_integers(self, name: str) -> bool:
        rows = self.columns[name].rows
        return rows["number"] == rows["present"] and not rows["fraction"] + rows["padded"]

    def missing_share(self, name: str) -> float:
        return 1 - self.columns[name].rows["present"] / max(self.rows, 1)

    def sql_type(self, name: str) -> str:
        seen, role = self.columns[name], self.roles.get(name)
        rows, present = seen.rows, seen.rows["present"]
        if role == "subject":
            return TEXT if seen.text or rows["not an id"] else BIGINT
        if role == "time":
            return self._time_type(seen)
        if (
            seen.text
            and role != "continuous"
            and not (seen.coded and 2 * rows["number"] >= present)
        ):
            return TEXT
        if not present:
            return TEXT if role in ("categorical", "carried") else FLOAT
        commas = rows["with comma"] and (
            self.options.get("decimal") == "," or self._marks(name).decimal_comma
        )
        if rows["number"] + (commas and rows["with comma"]) == present:
            if role in (None, "categorical", "carried") and rows["padded"]:
                return TEXT
            if role in ("categorical", "ordinal", "carried") and not rows["fraction"] + commas:
                return BIGINT
            # Not bigint for a measurement, in which an INSERT of 70.5 would silently become 71.
            return NUMERIC if rows["long"] else FLOAT
        for kind in ("boolean", "interval", TIMESTAMPTZ):
            if rows[kind] == present and not (kind == "boolean" and rows["code"]):
                return kind
        if rows["date"] + rows[TIMESTAMP] == present and self._has_sure_dates(name):
            return TIMESTAMP if rows[TIMESTAMP] or seen.stamped else "date"
        return FLOAT if role == "continuous" or (role is None and self._mostly(seen)) else TEXT

    def _mostly(self, seen: _Evidence) -> bool:
        """Whether it is meant as numbers: by most of its rows, or by most of its distinct
        values."""
        figures = seen.rows["number"] + seen.rows["nearly"]
        return 2 * figures > seen.rows["present"] or (
            len(seen.figures) > 20 and len(seen.words) <= 5
        )

    def _has_sure_dates(self, name: str) -> bool:
        """The century of a birth date in two digits is anyone's guess."""
        try:
            return not self.columns[name].orders.short_years and bool(self.date_order(name))
        except InputError:
            return False

    def _time_type(self, seen: _Evidence) -> str:
        rows = seen.rows
        if (form := self.options.get("time_format")) == dates.SERIAL_FORMAT:
            clocked = rows["fraction"] + rows["with comma"] + rows[TIMESTAMP] + seen.stamped
            return TIMESTAMP if clocked else "date"
        if form and form != dates.NUMBER_FORMAT and not seen.stamped:
            return TIMESTAMPTZ if "%z" in form else TIMESTAMP if has_clock(form) else "date"
        if rows["compact"] == rows["present"] > 0 and not form:
            return "date"
        shares = {
            FLOAT if rows["fraction"] + rows["with comma"] else BIGINT: rows["number"]
            + rows["with comma"],
            TIMESTAMP if rows[TIMESTAMP] or seen.stamped else "date": rows["date"]
            + rows[TIMESTAMP],
            TIMESTAMPTZ: rows[TIMESTAMPTZ],
            "interval": rows["interval"] + rows["elapsed"],
        }
        return max(shares, key=lambda kind: shares[kind])


def has_clock(time_format: str) -> bool:
    return any(f"%{code}" in time_format for code in "HIXc")
