"""Numbers as people write them. Commas and points are told apart by the whole file."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.ingest.arrays import is_text, matches

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Meant as a number, but not safely read as one: <19, 1,234, 5% and the like.
NEARLY_NUMBER = r"^[-+<>≤≥=~−$€£( ]*\d[\d.,'’ \x{a0}\x{202f}]*[-%)€]?$"  # noqa: RUF001
CENSORED = r"^[<>≤≥]=?\s*([-+]?[\d.,]+)$"
_SPACES = r"[ '’\x{a0}\x{202f}]"  # noqa: RUF001
# What a text shows of its file's way with numbers.
SIGNS = {
    "comma": rf"^[-+]?(\d+({_SPACES}\d{{3}})*,(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}),\d+)$",
    "point": r"^[-+]?(\d*\.(\d{1,2}|\d{4,})|(0?|\d{4,})\.\d+|\d{1,3}(,\d{3})+(\.\d+|,\d{3}))$",
    "points in thousands": r"^[-+]?\d{1,3}(\.\d{3})+,\d+$",
    "doubtful point": r"^[-+]?[1-9]\d{0,2}\.\d{3}$",
}


class Marks(NamedTuple):
    decimal_comma: bool = False
    thousands: str | None = None
    doubtful_point: bool = False  # 1.234 may well be a thousand

    def plain(self, text: pa.Array) -> pa.Array:
        """With a decimal point and nothing else, wherever the meaning is certain."""
        text = pc.replace_substring(text, "−", "-")  # noqa: RUF001
        for mark in filter(None, (_SPACES, self.thousands and f"[{self.thousands}]")):
            grouped = matches(text, rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+([.,]\d+)?$")
            if grouped.true_count:
                bare = pc.replace_substring_regex(text, rf"{mark}(\d{{3}})", r"\1")
                text = pc.if_else(grouped, bare, text)
        if self.doubtful_point:
            # The sign keeps it from being read.
            text = pc.replace_substring_regex(text, f"({SIGNS['doubtful point']})", r"~\1")
        if self.decimal_comma:
            text = pc.replace_substring_regex(text, r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", r"\1.\2")
        return text


def as_floats(column: pa.Array) -> pa.Array | None:
    """The quick way, for a column that is all plain numbers. NaN becomes null."""
    kind = column.type
    if not (is_text(kind) or pa.types.is_integer(kind) or kind == pa.float64()):
        return None
    try:
        # Arrow is slow to fail on many values.
        column[:64].cast(pa.float64())
        floats = column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    gaps = pc.is_nan(floats)
    return pc.if_else(gaps, None, floats) if gaps.true_count else floats


def is_word(code: str) -> bool:
    return not re.fullmatch(r"[-+]?\d+(\.\d+)?", code)


def has(text: pa.Array, character: bytes) -> bool:
    """Whether any value might hold it. Many times faster than a search of each."""
    return is_text(text.type) and character in (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
