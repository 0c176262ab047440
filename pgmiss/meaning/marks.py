"""Columns that are marked where something happened, and left blank where it did not."""

import numpy as np

from pgmiss.core.panel import Panel, Variable

# A measurement that was taken once or twice has one value without being a mark.
_FEWEST_MARKS = 3
# Among fewer cells, two values often agree by chance.
_FEWEST_CELLS = 4
# The share of a mark's values that may be a no, which someone wrote out against the custom.
_STRAY_NOS = 0.05
_NO_AND_YES = {("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")}


def is_mark(panel: Panel, at: int) -> bool:
    """Whether nothing says what the variable's blanks are."""
    variable, seen, blanks = panel.variables[at], panel.observed(at), panel.missing[at].sum()
    if variable.blank is not None or variable.formula or variable.name in panel.limits:
        return False
    if not len(seen) or not blanks or len(seen) + blanks < _FEWEST_CELLS:
        return False
    if not np.ptp(seen):
        return bool(variable.levels or seen[0] == 1 or len(seen) >= _FEWEST_MARKS)
    if not _is_yes_or_no(variable) or blanks < 2 * len(seen):
        return False
    nos, others = (seen == 0).sum(), np.delete(panel.missing.mean(axis=1), at)
    is_nearly_all_yes = nos <= max(1, _STRAY_NOS * len(seen)) and len(seen) >= 4 * nos
    # Where most cells of every column are empty, this one's blanks are nothing special.
    return bool(is_nearly_all_yes and len(others) and np.median(others) < 0.5)


def _is_yes_or_no(variable: Variable) -> bool:
    return tuple(each.lower() for each in variable.levels) in _NO_AND_YES
