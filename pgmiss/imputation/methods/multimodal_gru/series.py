"""A panel's channels as series in time: their steps, their split, and copies with more gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.evaluation.hiding import runs
from pgmiss.kernels.windows import COUNT, SUPPORT, windows

# The paper's 150, 100 and 50 of 300 days. Its last part is halved, so that forecasts are not scored
# on the cells that were used for early stopping.
GRUS, JOINING, STOPPING, TESTING = range(4)
_ENDS = np.array([1 / 2, 5 / 6, 11 / 12])
# The kinds of history: no value, 1 or 2, 3 to 6, more but all old, and more with recent ones.
_COUNTS, _RECENT_SUPPORT = np.array([0, 2, 6]), 4
HISTORIES = len(_COUNTS) + 2


@dataclass(frozen=True, eq=False)
class Series:
    """A panel's channel scores, with NaN in the gaps, and the length of each channel's step."""

    panel: Panel  # for its subjects and times
    scores: Floats  # (channels, rows)
    steps: Floats  # (channels,)

    def without(self, hidden: Mask) -> Self:
        return replace(self, scores=np.where(hidden, np.nan, self.scores))

    def windows(self, channels: Sequence[int], rows: Ints, backward: bool) -> NDArray[np.float32]:
        """Shape (FIELDS, channels, rows). `rows` must be sorted."""
        if backward:
            mirrored = len(self.panel) - 1 - rows[::-1]
            return self._reversed.windows(channels, mirrored, False)[..., ::-1]
        time, starts = self.panel.time, self.panel.starts
        found = [windows(self.scores[at], time, starts, self.steps[at], rows) for at in channels]
        return np.stack(found, axis=1)

    def ahead(self, channels: Sequence[int], rows: Ints, backward: bool) -> NDArray[np.float32]:
        """Shape (3, channels, rows): the row's own values, and those of the next two steps."""
        own = self.scores[np.ix_(np.array(channels), rows)].astype(np.float32)
        return np.concatenate([own[None], self.windows(channels, rows, not backward)[:2]])

    def history(self, rows: Ints) -> Ints:
        """Shape (channels, rows): the kind of history that each has, under HISTORIES."""
        support, count = self.windows(range(len(self.steps)), rows, False)[[SUPPORT, COUNT]]
        kind: Ints = np.searchsorted(_COUNTS, count)
        return np.where((kind == len(_COUNTS)) & (support >= _RECENT_SUPPORT), kind + 1, kind)

    def interpolated(self, estimates: Floats, rows: Ints, finest: Floats, past: bool) -> Floats:
        """`estimates` for `rows`, moved towards any value nearer than its channel's `finest`.

        Weekly values cannot teach a net about the days in between, which get a straight line.
        """
        panel, result = self.panel, estimates.copy()
        for out, column, reach in zip(result, self.scores, finest, strict=True):
            sides = panel.around(~np.isnan(column), past)
            weights = np.maximum([1 - panel.distance_to(each)[rows] / reach for each in sides], 0)
            weights /= np.maximum(weights.sum(axis=0), 1)
            out += (weights * np.nan_to_num(column[np.array(sides)[:, rows]] - out)).sum(axis=0)
        return result

    @cached_property
    def _reversed(self) -> "Series":
        panel = self.panel
        mirror = replace(panel, time=-panel.time[::-1], starts=len(panel) - panel.starts[::-1])
        return Series(mirror, self.scores[:, ::-1].copy(), self.steps)


def spacing(panel: Panel, observed: Mask, quantile: float) -> float:
    """That quantile of the times between a subject's `observed` rows."""
    for marked in (observed, np.ones(len(panel), bool)):
        rows = np.flatnonzero(marked)
        lengths = np.diff(panel.time[rows])[np.diff(panel.subject_of_row[rows]) == 0]
        if len(lengths):
            return float(np.quantile(lengths, quantile, method="lower"))
    return 1.0


def split(panel: Panel, random: np.random.Generator) -> NDArray[np.int8]:
    """(variables, rows): each observed cell's part of the split in time, or -1 for a gap.

    The part depends on the cell's rank among its subject's values, so that a variable that starts
    late is in every part. A random offset spreads subjects with few rows over all of them.
    """
    offset = random.random(len(panel.subjects))[panel.subject_of_row]
    result = np.empty(panel.gaps.shape, np.int8)
    for out, gaps in zip(result, panel.gaps, strict=True):
        earlier = np.cumsum(~gaps) - ~gaps
        place = earlier - earlier[panel.first_of_row] + offset
        count = panel.per_subject(np.add, (~gaps).astype(np.int64))
        out[:] = np.where(gaps, -1, np.searchsorted(_ENDS, place / np.maximum(count, 1)))
    return result


def added_gaps(panel: Panel, random: np.random.Generator) -> list[Mask]:
    """Masks of added gaps to train with: none, short ones, long ones, and many.

    Observed cells mostly have observed neighbours, and missing ones do not. A net trained on the
    data as it is would never see inputs like those of a real gap.
    """
    shape = panel.gaps.shape
    never = (random.random((shape[0], len(panel.subjects))) < 0.15)[:, panel.subject_of_row]
    return [
        np.zeros(shape, bool),
        runs(panel, 0.6, 0.2, random) | (random.random(shape) < 0.1),
        runs(panel, 0.93, 0.3, random) | never,
        random.random(shape) < 0.4,
    ]


def input_masks(panel: Panel, count: int, random: np.random.Generator) -> Mask:
    """Shape (variables, count): which cells of a row the joining net may read, in training.

    Half of the patterns also lack what some real row lacks, since variables go missing together.
    """
    kept = random.random((len(panel.variables), count)) < random.choice([0, 0.5, 0.7, 0.85], count)
    rows = np.flatnonzero(panel.incomplete & ~panel.gaps.all(axis=0))
    if len(rows):
        kept &= ~panel.gaps[:, random.choice(rows, count)] | (random.random(count) < 0.5)
    return kept


def sample_rows(marked: Mask, count: int, random: np.random.Generator) -> Ints:
    """`count` of the marked rows, sorted, each about equally often. Row 0 if there is none."""
    rows = np.flatnonzero(marked) if marked.any() else np.zeros(1, np.int64)
    return np.sort(np.resize(random.permutation(rows), count))
