"""Bands such as <30 and 30-39, which are levels, and not limits of a measurement."""

import re
from collections.abc import Collection

_NUMBER = r"(\d+(?:[.,]\d+)?)"
_RANGE = rf"{_NUMBER} ?(?:-|–|to) ?{_NUMBER}"  # noqa: RUF001
_BELOW, _ABOVE = rf"[<≤]=?\s*{_NUMBER}", rf"[>≥]=?\s*{_NUMBER}"
BAND = rf"^({_RANGE}|{_BELOW}|{_ABOVE}|{_NUMBER} ?\+)$"


def are_bands(labels: Collection[str], plain_numbers: int) -> bool:
    """Whether a column's distinct `labels` divide a scale between them. It has so many other
    distinct values that are numbers, as the 0 of 0, 1-2, 3-5 and >5.

    A test's limits leave its range between them, whereas those of bands meet.
    """
    ranges = sum(bool(re.fullmatch(_RANGE, label)) for label in labels)
    if plain_numbers:
        return ranges > plain_numbers
    below, above = (
        [float(m[1].replace(",", ".")) for label in labels if (m := re.fullmatch(side, label))]
        for side in (_BELOW, _ABOVE)
    )
    return len(below) + len(above) < len(labels) or any(
        top >= bottom or (top.is_integer() and top + 1 == bottom)
        for top in below
        for bottom in above
    )
