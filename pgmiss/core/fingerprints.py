"""Detecting that a model's training data has since been converted, rewritten or replaced.

A model stores a sample of each variable's cells, with hashes of their rows. Later, those rows are
looked up in the data, and the values are compared.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Panel, Variable, recode
from pgmiss.core.storage import Arrays, prefixed, section

_CELLS_PER_VARIABLE, _ROWS_SEARCHED = 500, 50_000
# Corrections and typing errors change values too, but only a conversion keeps their rank order.
_MIN_CHANGED, _MIN_RANK_CORRELATION, _MIN_SHIFT = 8, 0.9, 0.2
_NEARLY_ALL, _MIN_SAMPLED = 0.9, 20
# Converting a few subjects' values is most likely a correction.
_MIN_SUBJECTS = 5


@dataclass(frozen=True)
class DataChanges:
    """How the data differs from a model's training data. The lists hold names of variables."""

    rescaled: list[str]  # they have another unit, or other codes
    mixed: list[str]  # some subjects' values were converted away from the others' unit
    rewritten: list[str]  # more than a few of their values have changed
    replaced: bool  # most of the rows are gone, or have other values throughout


@dataclass(frozen=True)
class Fingerprints:
    """A sample of the cells that a model was trained on. Stored models call them "witness"."""

    keys: Arrays  # by variable: the hashes of the cells' rows
    values: Arrays  # by variable: numbers, or hashes of levels
    rows: int  # how many they were sampled from; 0 if the model stored no sample

    @classmethod
    def of_panel(cls, panel: Panel) -> Self:
        """Sample by a hash of subject and time, which spreads the cells evenly."""
        order, sample = np.argsort(panel.row_keys)[:_ROWS_SEARCHED], cls({}, {}, len(panel))
        for variable, column in zip(panel.variables, panel.values, strict=True):
            values = _comparable(variable, column[order])
            # Zero is the same in most units, so it would not show a conversion.
            kept = np.flatnonzero(np.nan_to_num(values))[:_CELLS_PER_VARIABLE]
            sample.keys[variable.name] = panel.row_keys[order[kept]]
            sample.values[variable.name] = values[kept]
        return sample

    @classmethod
    def of_model(cls, variables: tuple[Variable, ...], learned: Arrays) -> Self:
        """Release 0.3.0 stored no sample. For its imputers, their ranges and levels stand in."""
        keys, values = section(learned, "witness.keys."), section(learned, "witness.values.")
        if not values and "least" in learned:
            for each, *ends in zip(variables, learned["least"], learned["most"], strict=True):
                known = _comparable(each, np.array(range(len(each.levels)) or ends, np.float64))
                values[each.name] = known = known[~np.isnan(known)]
                keys[each.name] = np.zeros(len(known), np.uint64)
        return cls(keys, values, int(learned.get("witness.rows", [0])[0]))

    def arrays(self) -> Arrays:
        cells = prefixed("witness.keys.", self.keys) | prefixed("witness.values.", self.values)
        return cells | {"witness.rows": np.array([self.rows])}

    def compare(self, panel: Panel, representative: bool) -> DataChanges:
        """What has changed in `panel`.

        It is `representative` if it has most of the data, or a random sample. Any other panel may
        well have another distribution, so only the sampled cells that are in it count.
        """
        rescaled, mixed, rewritten, unchanged = [], [], [], []
        current, order = Fingerprints.of_panel(panel).values, np.argsort(panel.row_keys)
        for variable, column in zip(panel.variables, panel.values, strict=True):
            name = variable.name
            if name not in self.values or not len(now := current[name]):
                continue
            keys, before = self.keys[name], self.values[name]
            rows = order[np.searchsorted(panel.row_keys, keys, sorter=order) % len(order)]
            after = np.where(panel.row_keys[rows] == keys, column[rows], np.nan)
            pairs = _Pairs(variable, before, after, panel.subject_of_row[rows])
            if pairs.lost_a_level(representative) or (representative and pairs.is_rescaled(now)):
                rescaled.append(name)
            elif pairs.is_mixed():
                mixed.append(name)
            if pairs.changed.sum() >= _MIN_CHANGED:
                rewritten.append(name)
            if len(before) >= _MIN_SAMPLED and not variable.levels:
                unchanged.append(pairs.same.mean())
        expected = min(len(panel) / self.rows, 1) if self.rows and representative else 0
        return DataChanges(rescaled, mixed, rewritten, max(unchanged, default=1) < expected / 2)


def _comparable(variable: Variable, column: Floats) -> Floats:
    """Levels as hashes of their names, since their codes change when a level comes or goes."""
    if not variable.levels:
        return column
    return recode(column, pd.util.hash_array(np.array(variable.levels, object)) >> 12)


class _Pairs:
    """One variable's sampled cells at training and now; NaN for one that is no longer found."""

    def __init__(self, variable: Variable, before: Floats, after: Floats, subjects: Ints) -> None:
        self._has_levels, self._before = bool(variable.levels), before
        self._after = after = _comparable(variable, after)
        self.same = np.isclose(before, after, rtol=0 if variable.levels else 0.02, atol=0)
        self.changed = ~np.isnan(after) & ~self.same
        self._subjects = len(np.unique(subjects[self.changed]))

    def is_rescaled(self, now: Floats) -> bool:
        """Whether the whole variable has a new unit or new codes. `now` is a sample of it."""
        found = np.isfinite(self._after).sum()
        if not len(self._before) or self.same.sum() > (1 - _NEARLY_ALL) * found:
            return False
        if self._has_levels:
            return bool(np.isin(now, self._before).mean() < 0.5)
        low, high = np.quantile(self._before, [0.05, 0.95], method="nearest")
        # The median of the distinct values too, so that a code such as 999 is not taken for a unit.
        medians = np.array([np.median(now), np.median(np.unique(now))])
        shifted = np.ptp(now) and ((medians < low) | (medians > high)).all()
        return self._is_conversion() or bool(shifted)

    def is_mixed(self) -> bool:
        """Whether several subjects' values were converted away from those of the others."""
        if self._has_levels or self._subjects < _MIN_SUBJECTS or not self._is_conversion():
            return False
        if self.changed.all():
            return True
        others = np.median(self._before[~self.changed])
        before, after = (np.median(each[self.changed]) for each in (self._before, self._after))
        return bool(abs(after - others) > abs(before - others))

    def lost_a_level(self, representative: bool) -> bool:
        """Whether all of a level's cells have changed, as when it is renamed or two are swapped."""
        levels, counts = np.unique(self._before[self.changed], return_counts=True)
        left = self._before[self.same if representative else ~self.changed]
        return self._has_levels and any((counts >= _MIN_CHANGED) & ~np.isin(levels, left))

    def _is_conversion(self) -> bool:
        before, after = self._before[self.changed], self._after[self.changed]
        if len(before) < _MIN_CHANGED or not (np.ptp(before) and np.ptp(after)):
            return False
        ranks = [np.searchsorted(np.sort(each), each) for each in (before, after)]
        # The absolute value, because reversing a scale is a conversion too.
        monotone = abs(np.corrcoef(np.array(ranks, float))[0, 1]) > _MIN_RANK_CORRELATION
        return bool(monotone and np.median(np.abs(after - before)) > _MIN_SHIFT * before.std())
