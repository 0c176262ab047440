"""What has become of the rows that a model learned from: are they still there, and in its units?

A model keeps a few of each variable's cells as witnesses, and looks them up in the data later.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Panel, Variable
from pgmiss.core.storage import Arrays, section

_WITNESSES, _ROWS_SEARCHED = 500, 50_000
# Corrections and typing errors change values too, but only a conversion keeps their order.
_FEWEST_CHANGED, _LEAST_RANK_CORRELATION, _LEAST_SHIFT = 8, 0.9, 0.2
_NEARLY_ALL, _FEWEST_STANDING = 0.9, 20
# Converting a few subjects' values is most likely a correction.
_FEWEST_SUBJECTS = 5


@dataclass(frozen=True)
class Changes:
    """Each list has names of variables."""

    rescaled: list[str]  # they have another unit, or other codes
    mixed: list[str]  # some subjects' values were converted away from the others' unit
    rewritten: list[str]  # more than a few of their values have changed
    replaced: bool  # most of the rows are others, or have other values throughout


class _Cells(NamedTuple):
    keys: NDArray[np.uint64]  # of their rows
    values: Floats  # numbers, or hashes of levels


@dataclass(frozen=True)
class Fingerprints:
    cells: dict[str, _Cells]  # by variable
    rows: int  # that they were picked from; 0 if there are no real cells

    @classmethod
    def of_panel(cls, panel: Panel) -> Self:
        """By a hash of subject and time, which spreads them evenly."""
        order, cells = np.argsort(panel.row_keys)[:_ROWS_SEARCHED], {}
        for variable, column in zip(panel.variables, panel.values, strict=True):
            values = _comparable(variable, column[order])
            # Zero is the same in most units.
            kept = np.flatnonzero(np.nan_to_num(values))[:_WITNESSES]
            cells[variable.name] = _Cells(panel.row_keys[order[kept]], values[kept])
        return cls(cells, len(panel))

    @classmethod
    def of_model(cls, variables: tuple[Variable, ...], learned: Arrays) -> Self:
        """Of release 0.3.0, an imputer knows only its ranges and levels, and a predictor none."""
        cells = {}
        for name, values in section(learned, "witness.values.").items():
            cells[name] = _Cells(learned[f"witness.keys.{name}"], values)
        if not cells and "least" in learned:
            for each, *ends in zip(variables, learned["least"], learned["most"], strict=True):
                known = _comparable(
                    each, np.arange(len(each.levels)) if each.levels else np.array(ends)
                )
                known = known[~np.isnan(known)]
                cells[each.name] = _Cells(np.zeros(len(known), np.uint64), known)
        return cls(cells, int(learned.get("witness.rows", [0])[0]))

    def arrays(self) -> Arrays:
        arrays: Arrays = {"witness.rows": np.array([self.rows])}
        for name, (keys, values) in self.cells.items():
            arrays |= {f"witness.keys.{name}": keys, f"witness.values.{name}": values}
        return arrays

    def compare(self, panel: Panel, representative: bool) -> Changes:
        """Unless `panel` is `representative` of the data, it may differ from the
        training rows for good reasons, and only the witnesses that are in it count."""
        rescaled, mixed, rewritten, standing = [], [], [], []
        now, order = Fingerprints.of_panel(panel).cells, np.argsort(panel.row_keys)
        for variable, column in zip(panel.variables, panel.values, strict=True):
            name = variable.name
            if name not in self.cells or not len(now[name].values):
                continue
            old = self.cells[name]
            rows = order[np.searchsorted(panel.row_keys, old.keys, sorter=order) % len(order)]
            found = np.where(panel.row_keys[rows] == old.keys, column[rows], np.nan)
            pairs = _Pairs(
                variable, old.values, _comparable(variable, found), panel.subject_of_row[rows]
            )
            if pairs.lost_a_level(representative) or (
                representative and pairs.is_rescaled(now[name].values)
            ):
                rescaled.append(name)
            elif pairs.is_mixed():
                mixed.append(name)
            if pairs.changed.sum() >= _FEWEST_CHANGED:
                rewritten.append(name)
            if len(old.values) >= _FEWEST_STANDING and not variable.levels:
                standing.append(pairs.same.mean())
        expected = min(len(panel) / self.rows, 1) if self.rows and representative else 0
        return Changes(rescaled, mixed, rewritten, max(standing, default=1) < expected / 2)


def _comparable(variable: Variable, column: NDArray[np.float64] | Ints) -> Floats:
    """A level's position changes when another level comes or goes, and its name's hash does not."""
    if not variable.levels:
        return column.astype(np.float64)
    hashes = pd.util.hash_array(np.array(variable.levels, object)) >> 12
    return np.append(hashes, np.nan)[np.nan_to_num(column, nan=-1).astype(np.int64)]


class _Pairs:
    """One variable's witnesses as they were, and as they are: NaN for one that is not found."""

    def __init__(self, variable: Variable, before: Floats, after: Floats, subjects: Ints) -> None:
        self._has_levels, self._before, self._after = bool(variable.levels), before, after
        self.same = np.isclose(before, after, rtol=0 if variable.levels else 0.02, atol=0)
        self.changed = ~np.isnan(after) & ~self.same
        self._subjects = len(np.unique(subjects[self.changed]))

    def is_rescaled(self, now: Floats) -> bool:
        """`now` is a sample of the variable's values."""
        if (
            not len(self._before)
            or self.same.sum() > (1 - _NEARLY_ALL) * np.isfinite(self._after).sum()
        ):
            return False
        if self._has_levels:
            return bool(np.isin(now, self._before).mean() < 0.5)
        low, high = np.quantile(self._before, [0.05, 0.95], method="nearest")
        # With each value once too, so that a code such as 999 cannot pass for a unit.
        middles = np.array([np.median(now), np.median(np.unique(now))])
        return self._is_conversion() or bool(
            np.ptp(now) and ((middles < low) | (middles > high)).all()
        )

    def is_mixed(self) -> bool:
        if self._has_levels or self._subjects < _FEWEST_SUBJECTS or not self._is_conversion():
            return False
        if self.changed.all():
            return True
        others = np.median(self._before[~self.changed])
        before, after = (np.median(each[self.changed]) for each in (self._before, self._after))
        return bool(abs(after - others) > abs(before - others))

    def lost_a_level(self, representative: bool) -> bool:
        """A level's witnesses all have another now, as when it is renamed or two are swapped."""
        levels, counts = np.unique(self._before[self.changed], return_counts=True)
        left = self._before[self.same if representative else ~self.changed]
        return self._has_levels and any((counts >= _FEWEST_CHANGED) & ~np.isin(levels, left))

    def _is_conversion(self) -> bool:
        before, after = self._before[self.changed], self._after[self.changed]
        if len(before) < _FEWEST_CHANGED or not (np.ptp(before) and np.ptp(after)):
            return False
        ranks = [np.searchsorted(np.sort(each), each) for each in (before, after)]
        # A score that is turned upside down is converted too.
        in_order = abs(np.corrcoef(np.array(ranks, float))[0, 1]) > _LEAST_RANK_CORRELATION
        return bool(in_order and np.median(np.abs(after - before)) > _LEAST_SHIFT * before.std())
