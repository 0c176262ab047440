"""Lengths of time, as PostgreSQL reads an interval."""

import re
from datetime import timedelta

import pandas as pd

# pandas knows the units from days down. These are the longer ones.
_LONG_UNIT = re.compile(
    r"(?<![-\d.])(\d+\.?\d*|\.\d+)\s*(y(?:ea)?rs?|y|mon(?:th)?s?|weeks?|w)\b", re.IGNORECASE
)


def in_days(length: str | timedelta, exact: bool = False) -> float:
    """A month has 30 days, and twelve months have 365.25.

    Raises ValueError for other text. If it must be `exact`, also for months and years.
    """
    if isinstance(length, timedelta):
        return length / timedelta(days=1)
    sizes = dict.fromkeys("ymw", 0.0)
    for size, unit in _LONG_UNIT.findall(length):
        sizes[unit[0].lower()] += float(size)
    # pandas would read ISO 8601's month, P1M, as a minute.
    if (exact and (sizes["y"] or sizes["m"])) or re.match(r"\s*-?P[^T]*M", length):
        raise ValueError(length)
    years, months = divmod(round(12 * sizes["y"]) + int(sizes["m"]), 12)
    days = 365.25 * years + 30 * (months + sizes["m"] % 1) + 7 * sizes["w"]
    rest, found = _LONG_UNIT.subn("", length)
    # pandas would read a bare 30 as nanoseconds, and "nan" as no time.
    if found and rest.strip() in ("", "P"):
        return days
    if not re.search(r"\d\s*[:a-z]", rest, re.IGNORECASE):
        raise ValueError(length)
    return days + pd.Timedelta(rest.strip()) / pd.Timedelta(days=1)
