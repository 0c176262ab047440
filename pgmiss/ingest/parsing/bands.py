"""Telling bands, such as the age groups <30 and 30-39, from censored values, such as <0.6."""

import re
from collections.abc import Collection

_NUMBER = r"(\d+(?:[.,]\d+)?)"
_RANGE = rf"{_NUMBER} ?(?:-|–|to) ?{_NUMBER}"  # noqa: RUF001
_BELOW, _ABOVE = rf"[<≤]=?\s*{_NUMBER}", rf"[>≥]=?\s*{_NUMBER}"
BAND = rf"^({_RANGE}|{_BELOW}|{_ABOVE}|{_NUMBER} ?\+)$"


def are_bands(labels: Collection[str], plain_numbers: int) -> bool:
    """Whether a column's distinct `labels`, which all match BAND, divide up a scale.

    `plain_numbers` is how many of its other distinct values are numbers, like the 0 among 0, 1-2,
    3-5 and >5. An assay's limits leave its range between them, whereas those of bands meet.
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
