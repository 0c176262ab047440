"""How people write a value that lies beyond a limit: <0.6, >=500, or a sensor's Low and High.

sql/rows/censored.sql has the same patterns, for attached tables.
"""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.ingest.arrays import is_text, matches

SIGN = r"(?:<=?|>=?|≤|≥|=<|=>)"
# The number is left to the file's number format.
WITH_LIMIT = rf"^{SIGN}[\s\x{{a0}}]*([-+−]?[.,]?\d[\d.,'’ \x{{a0}}]*(?:[eE][-+]?\d+)?)$"  # noqa: RUF001
# ND is left out, since it stands for "not done" as often as for "not detected".
_BELOW = (
    r"low?|not detected|undetect(ed|able)|bl[oq]q?|bql|bdl"
    r"|(<|below) ?(l?lo[dq]|m?dl|(detection )?limit|range)"
)
_ABOVE = r"hi(gh)?|alo?q|aql|(>|above) ?(ulo?q|limit|range)"
_BELOW, _ABOVE = f"(?i)^({_BELOW})$", f"(?i)^({_ABOVE})$"
WORD = f"{_BELOW}|{_ABOVE}"
CENSORED = f"{WITH_LIMIT}|{WORD}"
# The words that also serve as a category's levels.
_LEVEL = r"(?i)low?|hi(gh)?|.*detect(ed|able)|.*range"
_CODE = r"-\d+|\d|([789])\1+|9+[78]"
_PLAIN = b"0123456789.,-+ eEnNaA"


def may_be_in(column: pa.Array) -> bool:
    """A fast search of the array's buffer. Only False is certain."""
    data = column.buffers()[2] if is_text(column.type) else None
    return data is not None and bool(data.to_pybytes().translate(None, _PLAIN))


def comparators(text: pa.Array) -> pa.Array:
    """For each censored value <, <=, > or >=, and null for any other. Low gives <."""
    has_limit, is_equal = matches(text, WITH_LIMIT), matches(text, "^(.?=|≤|≥)")
    below = pc.or_(pc.and_(has_limit, matches(text, "^=?[<≤]")), matches(text, _BELOW))
    signs = pc.binary_join_element_wise(
        pc.if_else(below, "<", ">"), pc.if_else(is_equal, "=", ""), ""
    )
    return pc.if_else(pc.or_(has_limit, matches(text, WORD)), signs, None)


def spelled(signs: pa.Array, limits: pa.Array) -> pa.Array:
    """The one spelling that is stored: <0.6 or >=90, and with no limit Low or High."""
    words = pc.if_else(matches(signs, "[<≤]"), "Low", "High")
    return pc.coalesce(pc.binary_join_element_wise(signs, limits.cast(pa.string()), ""), words)


def stand_for_numbers(words: Collection[str], numbers: Collection[str], others: bool) -> bool:
    """Whether a column's `words`, such as Low, are measurements and not levels.

    `numbers` are its distinct numbers, and `others` says whether it has other words, as Medium.
    """
    if others:
        return len(numbers) > 5
    if not any(re.fullmatch(_LEVEL, word) for word in words):
        return True
    return len(numbers) > 2 or not all(re.fullmatch(_CODE, number) for number in numbers)
