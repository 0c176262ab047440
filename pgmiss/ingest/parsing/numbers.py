"""Numbers as people write them, with a decimal point or comma and any thousands separator."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.ingest.arrays import is_text, matches

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Meant as a number, but not safe to read as one: <19, 1,234, 5% and the like.
NUMBER_LIKE = r"^[-+<>≤≥=~−$€£( ]*\d[\d.,'’ \x{a0}\x{202f}]*[-%)€]?$"  # noqa: RUF001
AMBIGUOUS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"  # 1.234 may be about one, or over a thousand.
_SPACES = r"[ '’\x{a0}\x{202f}]"  # noqa: RUF001
_POINT = r"^[-+]?(\d*\.(\d{1,2}|\d{4,})|(0?|\d{4,})\.\d+|\d{1,3}(,\d{3})+(\.\d+|,\d{3}))$"
# The values that show which separators a file uses.
CLUES = {
    "decimal comma": rf"^[-+]?(\d+({_SPACES}\d{{3}})*,(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}),\d+)$",
    "decimal point": _POINT,
    "thousands point": r"^[-+]?\d{1,3}(\.\d{3})+,\d+$",
    "ambiguous point": AMBIGUOUS_POINT,
}


class NumberFormat(NamedTuple):
    decimal_comma: bool = False
    thousands: str | None = None  # besides spaces and apostrophes, which always group thousands
    refuse_ambiguous_point: bool = False

    def normalize(self, text: pa.Array) -> pa.Array:
        """Rewrite with a decimal point and no other separator, wherever the meaning is certain."""
        text = pc.replace_substring(text, "−", "-")  # noqa: RUF001
        for separator in filter(None, (_SPACES, self.thousands and f"[{self.thousands}]")):
            grouped = matches(text, rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([.,]\d+)?$")
            if grouped.true_count:
                ungrouped = pc.replace_substring_regex(text, rf"{separator}(\d{{3}})", r"\1")
                text = pc.if_else(grouped, ungrouped, text)
        if self.refuse_ambiguous_point:
            # With a tilde, it no longer parses as a number.
            text = pc.replace_substring_regex(text, f"({AMBIGUOUS_POINT})", r"~\1")
        if self.decimal_comma:
            text = pc.replace_substring_regex(text, r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", r"\1.\2")
        return text


def as_floats(column: pa.Array) -> pa.Array | None:
    """The fast path: None unless the column holds only plain numbers. NaN becomes null."""
    kind = column.type
    if not (is_text(kind) or pa.types.is_integer(kind) or kind == pa.float64()):
        return None
    try:
        column[:64].cast(pa.float64())  # A few first, since Arrow is slow to fail on many.
        floats = column.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    is_nan = pc.is_nan(floats)
    return pc.if_else(is_nan, None, floats) if is_nan.true_count else floats


def is_word(code: str) -> bool:
    """Whether a missing code is text, such as Expired, and not a number, such as -99."""
    return not re.fullmatch(r"[-+]?\d+(\.\d+)?", code)


def may_contain(text: pa.Array, character: bytes) -> bool:
    """Search the array's buffer, which is many times faster than searching each value. The buffer
    of a slice has more than its own values, so only False is certain."""
    return is_text(text.type) and character in (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
