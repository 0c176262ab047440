"""Where a variable is not measured: in a group, in an era, or in all but a few subjects.

An empty cell there is no gap, since nothing shows what it would have held. Each rule has to pass a
test against chance, which allows for gaps that come in runs and for the number of rules tried.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import lgamma, log
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.meaning.names import tells_of_follow_up

# The chance of a false rule anywhere in a dataset.
_LOG_LEVEL = log(1e-4)
# The chance that an era's edge takes in a row on which the variable was still being measured.
_LOG_EDGE_LEVEL = log(0.005)
# A group may have this share of the values expected of it, as entries in the wrong record.
_STRAYS = 0.005
_MOST_LEVELS, _MOST_NUMBERS = 200, 12
_FEWEST_RUNS, _FEW_SUBJECTS, _SUBJECTS_AT_AN_END = 3, 3, 5
_NEAR_AN_EDGE = 10
# The least share of a variable's values that must lie in known groups, for those to be compared.
_TOGETHER = 0.03


@dataclass(frozen=True)
class Absence:
    """The rows on which a variable is not measured, unless their subject has a value among them.

    In a "group", the variable `by` equals `low`. For "time", "elapsed" (since the subject's first
    row) and "age" (the variable `by`), that lies strictly between `low` and `high`. "everyone" is
    for a variable that only a few subjects have.

    A group is `compared` if the variable has values in another group of `by`. If not, the two are
    merely never recorded together, as PSA and pregnancy are, and a fill of `by` says nothing.
    """

    kind: Literal["group", "time", "elapsed", "age", "everyone"]
    by: str = ""
    low: float = -np.inf
    high: float = np.inf
    compared: bool = True

    def rows(self, panel: Panel) -> Mask:
        if self.kind == "group":
            return np.asarray(panel.column(self.by)[1] == self.low)
        time = panel.elapsed if self.kind == "elapsed" else panel.time
        axis = panel.column(self.by)[1] if self.by else time
        return (axis > self.low) & (axis < self.high)

    def cells(self, known: Panel, filled: Panel, measured: Mask, past: bool) -> Mask:
        """The rows that it applies to. `measured` has those with a value of the variable."""
        rows = self.rows(filled if self.compared else known)
        if past:
            return rows & (filled.before(rows & measured) < 0)
        return np.asarray(rows & ~filled.per_subject(np.logical_or, rows & measured))


@dataclass(frozen=True)
class _Record:
    """One variable's rows: those that have a value, and those that could have had one."""

    panel: Panel
    seen: Mask
    counted: Mask

    def log_chance(self, region: Mask) -> float:
        """Of a `region` with no value, if gaps began and went on there as they do elsewhere."""
        inside, outside = region & self.counted, ~region & self.counted
        continues = np.isfinite(self.panel.steps)
        runs = self.runs(region)
        after_gap = outside & np.roll(outside & ~self.seen, 1) & continues
        return self._log_all_gaps(runs, outside) + self._log_all_gaps(
            inside.sum() - runs, after_gap
        )

    def runs(self, region: Mask) -> int:
        """How many stretches of consecutive rows, that could have had a value, are in `region`."""
        rows = np.flatnonzero(self.counted)
        inside, is_new = region[rows], np.diff(self.panel.subject_of_row[rows], prepend=-1) != 0
        return int((inside & (is_new | ~np.roll(inside, 1))).sum())

    def _log_all_gaps(self, count: int, like: Mask) -> float:
        """That `count` more rows `like` those are all gaps: beta-binomial, with a flat prior."""
        gaps, rows = int((like & ~self.seen).sum()) + 1, int(like.sum()) + 2
        return lgamma(gaps + count) - lgamma(gaps) + lgamma(rows) - lgamma(rows + count)

    def where(self, rows: Mask) -> "_Record":
        return _Record(self.panel, self.seen & rows, self.counted & rows)


class Implication(NamedTuple):
    """Only one of two groups has the `witness`, so a row with a value of it has `by` = `value`."""

    witness: str
    by: str
    value: float


class Evidence:
    """Finds absences. `panel` has its constants copied to all rows. `ages` has each age's column,
    with the gaps filled that time alone can fill."""

    def __init__(self, panel: Panel, ages: Mapping[str, Floats]) -> None:
        self._panel, self._log_level = panel, _LOG_LEVEL - log(len(panel.variables))
        self._varying = (~panel.gaps[~panel.constants]).sum(axis=0)
        self._levels = [_levels(panel, at) for at in range(len(panel.values))]
        self._groups = [(at, value) for at, own in enumerate(self._levels) for value in own]
        self._members = np.array([_bits(panel.values[at] == value) for at, value in self._groups])
        self._ages = [_Axis.of(Absence("age", name), ages[name]) for name in sorted(ages)]
        self._times = [
            _Axis.of(Absence("time"), panel.time),
            _Axis.of(Absence("elapsed"), panel.elapsed),
        ]

    def absences(self, at: int) -> tuple[Absence, ...]:
        """The rules for one variable. Each is judged on the rows that the earlier ones left."""
        panel, found = self._panel, []
        record = _Record(panel, ~panel.gaps[at], ~panel.gaps[at] | panel.missing[at])
        if not record.seen.any() or not panel.missing[at].any():
            return ()
        # Age comes first, or every question for children would pass for the reason.
        for axis in self._ages:
            by = panel.names.index(axis.like.by)
            for era in self._eras(axis, self._comparable(record, at, by)) if by != at else ():
                found.append(era)
                record = record.where(~axis.between(era))
        for group in self._groups_without(at, record):
            found.append(group)
            record = record.where(~group.rows(panel))
        if panel.constants[at]:
            return tuple(found)
        if self._has_few_subjects(record):
            return (*found, Absence("everyone"))
        for axis in self._times:
            for era in self._eras(axis, record.where(self._attended(at))):
                found.append(era)
                record = record.where(~axis.between(era))
        return tuple(found)

    def implications(self, at: int) -> Iterator[Implication]:
        """What a value of one variable says of others. Rows where it was skipped count too."""
        panel = self._panel
        for group in self._groups_without(
            at, _Record(panel, ~panel.gaps[at], np.ones(len(panel), bool))
        ):
            others = set(self._levels[panel.names.index(group.by)]) - {group.low}
            if group.compared and len(others) == 1:
                yield Implication(panel.names[at], group.by, others.pop())

    def _groups_without(self, at: int, record: _Record) -> Iterator[Absence]:
        for group, by in self._empty_groups(at, record):
            counted, rows = self._comparable(record, at, by), group.rows(self._panel)
            level = self._log_level - log(len(self._groups))
            if counted.runs(rows) >= _FEWEST_RUNS and counted.log_chance(rows) < level:
                together = (record.seen & ~self._panel.gaps[by] & ~rows).sum()
                yield replace(group, compared=bool(together >= _TOGETHER * record.seen.sum()))
                record = record.where(~rows)

    def _comparable(self, record: _Record, at: int, by: int) -> _Record:
        """The rows that count when groups or ages by the variable `by` are compared."""
        # A row with no value but those two may be a missed visit, unless subjects have one each.
        of_subject = self._panel.constants[[at, by]].any() or len(self._panel) == len(
            self._panel.subjects
        )
        return record if of_subject else record.where(self._attended(at, by))

    def _attended(self, *ignored: int) -> Mask:
        """The rows that have some other value. An empty row is a missed visit or an outage, and
        says nothing of what was being measured."""
        panel = self._panel
        own = [at for at in ignored if not panel.constants[at]]
        return np.asarray(self._varying > (~panel.gaps[own]).sum(axis=0))

    def _empty_groups(self, at: int, record: _Record) -> Iterator[tuple[Absence, int]]:
        """Groups with next to no value, each with its variable: constants and large ones first."""
        if not self._groups:
            return
        panel, share = self._panel, record.seen.sum() / (record.counted.sum() + 1)
        values, rows = (
            np.bitwise_count(self._members & _bits(each)).sum(axis=1, dtype=np.int64)
            for each in (record.seen, record.counted)
        )
        elsewhere = (record.seen.sum() - values) / (record.counted.sum() - rows + 1)
        # A quick test, as if gaps were independent, spares most groups the full one.
        is_unlikely = rows * np.log1p(-np.maximum(elsewhere, share)) < self._log_level
        places = np.flatnonzero((values <= _STRAYS * rows * elsewhere) & is_unlikely)
        candidates = [(*self._groups[place], rows[place]) for place in places]
        candidates.sort(key=lambda c: (not panel.constants[c[0]], -c[2], panel.names[c[0]]))
        for by, value, _ in candidates:
            if by != at:
                yield Absence("group", panel.names[by], value), by

    def _has_few_subjects(self, record: _Record) -> bool:
        panel = self._panel
        owners = len(np.unique(panel.subject_of_row[record.seen]))
        if owners > _FEW_SUBJECTS:
            return False
        others = ~panel.per_subject(np.logical_or, record.seen)
        subjects = len(np.unique(panel.subject_of_row[record.counted]))
        # Any few subjects could have been the ones.
        level = self._log_level - owners * log(subjects)
        return subjects >= 10 * owners and record.log_chance(others) < level

    def _eras(self, axis: "_Axis", record: _Record) -> list[Absence]:
        values, rows = (
            np.bincount(axis.slots[each], minlength=len(axis.points))
            for each in (record.seen, record.counted)
        )
        used = (rows > 0) & ~np.isnan(axis.points)
        line, eras = _Timeline(axis.points[used], values[used], rows[used]), []
        for low, high in line.empty_stretches(self._log_level):
            region = axis.between(era := replace(axis.like, low=low, high=high))
            is_at_an_end = bool(np.isinf([low, high]).any())
            is_shared = is_at_an_end and record.runs(region) >= _SUBJECTS_AT_AN_END
            # A pause could have begun after any value.
            level = self._log_level - log(
                2 * (2 + len(self._ages)) if is_at_an_end else values.sum()
            )
            if line.is_long(low, high, is_shared) and record.log_chance(region) < level:
                eras.append(era)
        return eras


class _Axis(NamedTuple):
    """The distinct `points` of a time or an age, and each row's place among them."""

    like: Absence  # its eras differ from this only in their ends
    points: Floats
    slots: Ints

    @classmethod
    def of(cls, like: Absence, column: Floats) -> Self:
        return cls(like, *np.unique(column, return_inverse=True))

    def between(self, era: Absence) -> Mask:
        return np.asarray(((self.points > era.low) & (self.points < era.high))[self.slots])


@dataclass(frozen=True)
class _Timeline:
    """At each of some sorted `points`, how many rows there are, and how many have a value."""

    points: Floats
    values: Ints
    rows: Ints

    def empty_stretches(self, log_level: float) -> Iterator[tuple[float, float]]:
        """The ends of each stretch with too many rows and no value, less its doubtful edges."""
        measured, total = np.flatnonzero(self.values), np.append(0, np.cumsum(self.rows))
        firsts, ends = np.append(0, measured + 1), np.append(measured, len(self.points))
        sizes = total[ends] - total[firsts]
        shares = (self.values.sum() + 1) / (total[-1] - sizes + 2)
        for k in np.flatnonzero(sizes * np.log1p(-shares) < log_level) if len(measured) else ():
            # The share of rows with a value, from each measured point near an edge to the next.
            before, after = measured[:k][-_NEAR_AN_EDGE:], measured[k:][:_NEAR_AN_EDGE]
            behind = self.values[before] / (self.rows[before] + sizes[k - len(before) : k])
            ahead = self.values[after] / (self.rows[after] + sizes[k + 1 : k + 1 + len(after)])
            margins = [_margin(each, shares[k]) for each in (behind, ahead)]
            # A weekly question's last six days are like all its others.
            pauses = np.delete(sizes, [0, int(k), len(sizes) - 1])
            if sizes[k] <= max(3 * sum(margins), 2 * np.median(pauses) if len(pauses) else 0):
                continue
            first = np.searchsorted(total, total[firsts[k]] + margins[0], "right") - 1
            end = np.searchsorted(total, total[ends[k]] - margins[1])
            padded = np.concatenate([[-np.inf], self.points, [np.inf]])
            yield float(padded[first]), float(padded[end + 1])

    def is_long(self, low: float, high: float, is_shared_end: bool) -> bool:
        """Whether a stretch is too long to be bridged by the values beside it.

        At an end that many subjects share, only the likes of a last day's late results are.
        """
        inside = self.points[(self.points > low) & (self.points < high)]
        length = min(high, self.points[-1]) - max(low, self.points[0])
        share = length / (self.points[-1] - self.points[0])
        if is_shared_end:
            return bool(len(inside) >= 3 or share >= 0.05)
        return bool((len(inside) >= 14 and share >= 0.2) or (len(inside) >= 3 and share >= 0.5))


def baseline_only(panel: Panel, at: int) -> bool:
    """Whether a variable is recorded on subjects' first rows and, beyond chance, on no other."""
    later = np.isfinite(panel.steps)
    record = _Record(panel, ~panel.gaps[at], ~panel.gaps[at] | panel.missing[at])
    if not record.seen.any() or (record.seen & later).any():
        return False
    return record.log_chance(later) < _LOG_LEVEL - log(len(panel.variables))


def _margin(near: Floats, share: float) -> float:
    """How many rows in a row could lack a value by chance, at an edge with the shares `near`."""
    return float(_LOG_EDGE_LEVEL / np.log1p(-min(np.median(near), share))) if len(near) else 0


def _levels(panel: Panel, at: int) -> list[float]:
    """The values by which a variable could define groups. None for a measurement.

    Nor for a flag of dropout: those who left are the very subjects that draws are for.
    """
    variable, column = panel.variables[at], panel.values[at]
    if variable.hindsight or len(variable.levels) > _MOST_LEVELS or tells_of_follow_up(variable):
        return []
    if variable.levels:
        return [float(code) for code in range(len(variable.levels))]
    # Most measurements show many values in their first rows.
    for end in (1000, len(column)):
        values = np.unique(column[:end][~panel.gaps[at, :end]])
        if len(values) > _MOST_NUMBERS:
            return []
    return list(values.tolist())


def _bits(rows: Mask) -> NDArray[np.uint64]:
    """64 rows to a number, so that counting those in two sets is fast."""
    return np.packbits(np.append(rows, np.zeros(-len(rows) % 64, bool))).view(np.uint64)
