"""Panel and Variable: longitudinal data as the arrays that every method works on.

Throughout the numerical code, a gap is an empty cell and is NaN, and `at` is a variable's position.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pgmiss.errors import InputError

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]  # single precision
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
VariableType = Literal["continuous", "integer", "ordinal", "categorical"]

# A variable counts as constant once this many repeated values agree, and none disagrees.
_CONSTANT_EVIDENCE = 20


@dataclass(frozen=True)
class Variable:
    """One measured column.

    With `levels`, the values are codes: positions in it. A category always has levels, and an
    ordinal has them, in order, unless it is numeric. `constant` says whether each subject has one
    value; None leaves that to `with_constants`. A `hindsight` variable, such as a final outcome,
    is not known at its row's time, so it is never an input to a fill.

    The fields after that are the user's settings of the same names. Where one is None,
    `pgmiss.meaning` infers it.
    """

    name: str
    type: VariableType = "continuous"
    levels: tuple[str, ...] = ()
    constant: bool | None = None
    lower: float | None = None
    upper: float | None = None
    hindsight: bool = False
    max_gap: float | None = None  # infinite for no limit
    always_measured: bool | None = None
    blank: str | None = None
    rising: bool | None = None
    wraps_at: float | None = None
    formula: str | None = None

    @property
    def categorical(self) -> bool:
        return self.type == "categorical"

    @property
    def discrete(self) -> bool:
        return self.type in ("categorical", "ordinal")

    def bounded(self, values: Floats) -> Floats:
        """`values` clipped to the bounds that the user set."""
        unbounded = self.lower is None and self.upper is None
        return values if unbounded else np.clip(values, self.lower, self.upper)


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows sorted by subject and then time, with one row for each subject and time."""

    variables: tuple[Variable, ...]
    values: Floats  # (variables, rows); NaN is a gap
    time: Floats  # (rows,) in days, or in the time column's own numbers
    starts: Ints  # (subjects + 1,) each subject's first row, then the number of rows
    subjects: NDArray[Any]  # (subjects,) their ids, as text
    skipped: Mask | None = None  # (variables, rows): the gaps where a question does not apply
    # For each variable with censored cells, by name: (2, rows), the lower and the upper bound of
    # each such gap, and NaN elsewhere. "<0.6" is (-inf, 0.6). A sensor's "Low", which lies below
    # every value that was measured, is (-inf, -inf), and its "High" is (inf, inf).
    limits: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.time)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.variables]

    @property
    def constants(self) -> Mask:
        """For each variable, whether it is known to be constant within a subject."""
        return np.array([bool(each.constant) for each in self.variables], bool)

    @cached_property
    def gaps(self) -> Mask:
        return np.isnan(self.values)

    @cached_property
    def missing(self) -> Mask:
        """The gaps that should have had a value."""
        return self.gaps if self.skipped is None else self.gaps & ~self.skipped

    @property
    def missing_counts(self) -> Ints:
        """For each variable, as the views count them: a censored cell was measured."""
        counts: Ints = self.missing.sum(axis=1)
        for at, name in enumerate(self.names):
            if name in self.limits:
                counts[at] -= (self.missing[at] & ~np.isnan(self.limits[name][0])).sum()
        return counts

    @cached_property
    def incomplete(self) -> Mask:
        """The rows with a gap."""
        return np.asarray(self.gaps.any(axis=0))

    @cached_property
    def subject_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.subjects)), np.diff(self.starts))

    @property
    def first_of_row(self) -> Ints:
        """For each row, the number of its subject's first row."""
        return self.starts[self.subject_of_row]

    @cached_property
    def steps(self) -> Floats:
        """Time since the row before; infinite on a subject's first row."""
        steps = np.diff(self.time, prepend=0.0)
        steps[self.starts[:-1]] = np.inf
        return steps

    @cached_property
    def elapsed(self) -> Floats:
        """Time since the subject's first row."""
        return self.time - self.time[self.first_of_row]

    @cached_property
    def level_counts(self) -> list[int]:
        """Per variable, the number of levels of a category, and 0 for anything else."""
        return [len(each.levels) if each.categorical else 0 for each in self.variables]

    @cached_property
    def subject_keys(self) -> NDArray[np.uint64]:
        """Hashes of the subjects' ids, which a model can store as an array."""
        return pd.util.hash_array(self.subjects, categorize=False)

    @cached_property
    def row_keys(self) -> NDArray[np.uint64]:
        """Hashes of each row's subject and time."""
        return self.subject_keys[self.subject_of_row] ^ pd.util.hash_array(self.time)

    def column(self, name: str) -> tuple[Variable, Floats]:
        at = self.names.index(name)
        return self.variables[at], self.values[at]

    def observed(self, at: int) -> Floats:
        """A variable's values, without its gaps."""
        return np.asarray(self.values[at][~self.gaps[at]])

    def look_up(self, keys: NDArray[np.uint64], times: Floats) -> Floats:
        """On each row, the latest of `times` whose key is its subject's, or minus infinity."""
        known = pd.Series(times, keys).groupby(level=0).max()
        found = known.reindex(self.subject_keys, fill_value=-np.inf)
        return np.asarray(found, np.float64)[self.subject_of_row]

    def extended(self, step: float) -> Self:
        """With one more row for each subject: empty, and `step` after its last."""
        ends = self.starts[1:]
        return replace(
            self,
            values=np.insert(self.values, ends, np.nan, axis=1),
            time=np.insert(self.time, ends, self.time[ends - 1] + step),
            starts=self.starts + np.arange(len(self.starts)),
            skipped=None,
            limits={k: np.insert(v, ends, np.nan, axis=1) for k, v in self.limits.items()},
        )

    def with_values(self, values: Floats) -> Self:
        return replace(self, values=values)

    def with_variable(self, variable: Variable, column: Floats) -> Self:
        """With `variable` last, in place of any other of its name."""
        others = self.only(np.array([each.name != variable.name for each in self.variables]))
        return replace(
            others,
            variables=(*others.variables, variable),
            values=np.vstack([others.values, column]),
            skipped=None if others.skipped is None else np.pad(others.skipped, ((0, 1), (0, 0))),
        )

    def without(self, hidden: Mask) -> Self:
        """With the `hidden` cells made gaps."""
        return self.with_values(np.where(hidden, np.nan, self.values))

    def only(self, keep: Mask) -> Self:
        """The variables where `keep` is true."""
        if keep.all():
            return self
        variables = tuple(each for each, kept in zip(self.variables, keep, strict=True) if kept)
        skipped = None if self.skipped is None else self.skipped[keep]
        return replace(self, variables=variables, values=self.values[keep], skipped=skipped)

    def take(self, rows: Ints) -> Self:
        """The given rows, which must be sorted."""
        owners = self.subject_of_row[rows]
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        return replace(
            self,
            values=self.values.take(rows, axis=1),
            time=self.time[rows],
            starts=np.append(firsts, len(rows)),
            subjects=self.subjects[owners[firsts]],
            skipped=None if self.skipped is None else self.skipped[:, rows],
            limits={name: ends[:, rows] for name, ends in self.limits.items()},
        )

    def sample(self, rows: int, random: np.random.Generator) -> Self:
        return self if len(self) <= rows else self.take(self.sample_rows(rows, random))

    def sample_rows(self, rows: int, random: np.random.Generator) -> Ints:
        """The numbers of about `rows` rows, from random subjects. Of a very long series, only the
        latest rows are taken."""
        if len(self) <= rows:
            return np.arange(len(self))
        order = random.permutation(len(self.subjects))
        sizes = np.minimum(np.diff(self.starts)[order], max(rows // min(len(order), 20), 1))
        quota = np.zeros(len(order), np.int64)
        quota[order] = np.where(np.cumsum(sizes) <= rows, sizes, 0)
        first_kept = (self.starts[1:] - quota)[self.subject_of_row]
        return np.flatnonzero(np.arange(len(self)) >= first_kept)

    def batches(self, rows: int) -> Iterator[Ints]:
        """Row numbers in batches of about `rows`, each of whole subjects."""
        cuts = self.starts[np.searchsorted(self.starts, np.arange(0, len(self), rows))]
        for first, end in pairwise(np.unique(np.append(cuts, len(self)))):
            yield np.arange(first, end)

    def per_subject(self, reduce: np.ufunc, column: NDArray[Any]) -> NDArray[Any]:
        """On each row, `reduce` over all of its subject's rows."""
        reduced: NDArray[Any] = reduce.reduceat(column, self.starts[:-1])[self.subject_of_row]
        return reduced

    def before(self, marked: Mask) -> Ints:
        """For each row, its subject's latest marked row at or before it, or -1."""
        latest = np.maximum.accumulate(np.where(marked, np.arange(len(self)), -1))
        return np.where(latest >= self.first_of_row, latest, -1)

    def after(self, marked: Mask) -> Ints:
        """For each row, its subject's earliest marked row at or after it, or -1."""
        rows = np.where(marked, np.arange(len(self)), len(self))
        earliest = np.minimum.accumulate(rows[::-1])[::-1]
        return np.where(earliest < self.starts[self.subject_of_row + 1], earliest, -1)

    def earlier(self, marked: Mask) -> Ints:
        """As `before`, but never the row itself."""
        return np.where(np.isinf(self.steps), -1, np.roll(self.before(marked), 1))

    def later(self, marked: Mask) -> Ints:
        """As `after`, but never the row itself."""
        return np.where(np.roll(np.isinf(self.steps), -1), -1, np.roll(self.after(marked), -1))

    def around(self, marked: Mask, past: bool) -> list[Ints]:
        """`before`, and unless only the `past` may be read, `after`."""
        return [self.before(marked)] if past else [self.before(marked), self.after(marked)]

    def never_changes(self, column: Floats, evidence: int) -> bool:
        """Whether no subject's value ever changes, over at least `evidence` repeated values."""
        # Most variables show a change in their first rows.
        for end in (1000, len(column)):
            seen = np.flatnonzero(~np.isnan(column[:end]))
            repeats = np.diff(self.subject_of_row[seen]) == 0
            if np.diff(column[seen])[repeats].any():
                return False
        return bool(repeats.sum() >= evidence)

    def distance_to(self, rows: Ints) -> Floats:
        """The time from each row to `rows`, as `before` or `after` gives them; infinite for -1."""
        return np.where(rows < 0, np.inf, np.abs(self.time - self.time[rows]))

    def far_from(self, marked: Mask, length: float, past: bool) -> Mask:
        """The rows with no marked row of their subject within `length`, which may be infinite."""
        distance = np.min([self.distance_to(each) for each in self.around(marked, past)], axis=0)
        # The slack is for times whose fraction of a day has no exact binary form.
        return np.asarray(
            distance > length + 4 * np.spacing(np.abs(self.time) + min(length, 1e300))
        )

    def subject_range(self, column: Floats, past: bool) -> tuple[Floats, Floats]:
        """On each row, its subject's lowest and highest value or NaN; with `past`, so far."""
        if not past:
            return self.per_subject(np.fmin, column), self.per_subject(np.fmax, column)
        groups, last = (
            pd.Series(column).groupby(self.subject_of_row),
            self.before(~np.isnan(column)),
        )
        low, high = groups.cummin().to_numpy(), groups.cummax().to_numpy()
        return np.where(last < 0, np.nan, low[last]), np.where(last < 0, np.nan, high[last])

    def aligned(self, trained: Sequence[Variable]) -> Self:
        """The `trained` variables, coded as in training. New levels go after the known ones."""
        present = {each.name: position for position, each in enumerate(self.variables)}
        variables, values = [], np.empty((len(trained), len(self)))
        for column, known in zip(values, trained, strict=True):
            if known.name not in present:
                raise InputError(
                    f"The model was trained with column {known.name!r}, which is missing. "
                    "Add the column, or train again."
                )
            position = present[known.name]
            variable, column[:] = _align(self.variables[position], self.values[position], known)
            variables.append(variable)
        order = [present[each.name] for each in trained]
        skipped = None if self.skipped is None else self.skipped[order]
        return replace(self, variables=tuple(variables), values=values, skipped=skipped)


def recode(column: Floats, table: ArrayLike) -> Floats:
    """`table[code]` for each code in `column`, and NaN for each gap."""
    return np.append(table, np.nan)[np.nan_to_num(column, nan=-1).astype(np.int64)]


def nearest(grid: Floats, values: Floats) -> Floats:
    """Each value rounded to the nearest point of the sorted `grid`."""
    return grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)]


def calendar(days: Floats) -> list[Ints]:
    """The day of the week, and the hour of the day."""
    return [(np.floor(days * n + 1e-6) % cycle).astype(np.int64) for n, cycle in ((1, 7), (24, 24))]


def with_constants(panel: Panel) -> Panel:
    """Infer `constant` from the data, for each variable where it is None."""
    variables = []
    for variable, column in zip(panel.variables, panel.values, strict=True):
        if variable.constant is None:
            variable = replace(variable, constant=panel.never_changes(column, _CONSTANT_EVIDENCE))
        variables.append(variable)
    return replace(panel, variables=tuple(variables))


def last_values(panel: Panel, column: Floats, past: bool) -> Floats:
    """`column` carried forward within each subject; and unless `past`, backward before that."""
    rows = panel.before(~np.isnan(column))
    if not past:
        rows = np.where(rows < 0, panel.after(~np.isnan(column)), rows)
    return np.where(rows < 0, np.nan, column[rows])


def spread_constants(panel: Panel, past: bool) -> Panel:
    """Copy each constant variable's value into its subject's gaps."""
    if not panel.constants.any():
        return panel
    values = panel.values.copy()
    for at in np.flatnonzero(panel.constants):
        values[at] = last_values(panel, values[at], past)
    return panel.with_values(values)


def _align(variable: Variable, column: Floats, known: Variable) -> tuple[Variable, Floats]:
    if not variable.levels:
        return known, column
    new = sorted(set(variable.levels) - set(known.levels))
    if new and not known.categorical:
        raise InputError(
            f"Column {known.name!r} is ordinal, and has levels that the model was not trained "
            "with. Train again."
        )
    levels = (*known.levels, *new)
    codes = {level: code for code, level in enumerate(levels)}
    return replace(known, levels=levels), recode(column, [codes[each] for each in variable.levels])
