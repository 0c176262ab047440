"""Finding inputs that carry the future."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Mask, Panel
from pgmiss.errors import InputError
from pgmiss.evaluation.outcomes import auroc
from pgmiss.prediction.cases import Cases

# An input gives the outcome away if it leaves less than this unexplained: an AUROC of 0.96, or a
# correlation of that size. And it must leave under half of what the last answer does.
_UNEXPLAINED = 0.08
_FEWEST, _BINS, _MOST_ROWS = 10, 32, 50_000


def check(panel: Panel, cases: Cases, confirmed: Collection[str]) -> None:
    """Raise InputError, naming each input of `cases` that is too good to be true."""
    target = cases.target
    _check_it_changes(cases)
    found = dict.fromkeys(_follow_ups(panel), "tells how long each subject will be followed")
    found.pop(target.name, None)
    views = {"the outcome": (cases.labels, cases.latest, cases.is_judged)}
    if target.until is None:
        # A column that looks ahead may say little of the row's own outcome, and all of the next.
        following = np.where(cases.is_last, np.nan, np.roll(cases.outcomes, -1))
        next_one = (following, cases.outcome_lines, np.ones(len(cases), bool))
        views = {"the next entry's outcome": next_one, **views}
    else:
        # Such as where a patient went. It must tell more than how far the record had come.
        at_the_end = (cases.labels, cases.progress, cases.is_last)
        views = {"the outcome, at a record's last row": at_the_end, **views}
    for what, (labels, latest, counted) in views.items():
        for name in _giveaways(cases, labels, latest, counted):
            found[name] = f"all but gives away {what}"
    if names := [name for name in found if name not in confirmed]:
        raise InputError(
            f"Training for {target.name!r} was stopped, since an input may come from the future:"
            + "".join(f"\n  {name!r} {found[name]}." for name in names)
            + "\nIf a column is not known at the time of its row, run: pgmiss set NAME COLUMN "
            f"--type carried\nIf it is, run: pgmiss set NAME --confirm {','.join(names)}"
        )


def _check_it_changes(cases: Cases) -> None:
    if cases.inputs.never_changes(cases.answers, 2 * _FEWEST):
        raise InputError(
            f"The outcome {cases.target.name!r} never changes within a subject, so its last value "
            "gives it away. For one outcome a subject, say how much of each record to predict it "
            "from: pgmiss set NAME --until LENGTH"
        )


def _follow_ups(panel: Panel) -> list[str]:
    """Numbers that are on a subject's first row already, and follow the length of its record."""
    if len(panel.subjects) < 3 * _FEWEST:
        return []
    firsts, names = panel.starts[:-1], []
    last = panel.time[panel.starts[1:] - 1]
    span = last - panel.time[firsts]
    for variable, column in zip(panel.variables, panel.values, strict=True):
        known = ~np.isnan(column[firsts])
        values, lengths = column[firsts][known], span[known]
        if variable.levels or known.sum() < 3 * _FEWEST or not (np.ptp(values) and np.ptp(lengths)):
            continue
        if (np.fmax.reduceat(column, firsts) > np.fmin.reduceat(column, firsts)).any():
            continue
        likeness = np.corrcoef(pd.Series(values).rank(), pd.Series(lengths).rank())[0, 1]
        if likeness > (0.6 if (values >= lengths).all() else 0.9):
            names.append(variable.name)
    return names


def _giveaways(cases: Cases, labels: Floats, latest: Floats, counted: Mask) -> list[str]:
    rows = np.flatnonzero(counted & ~np.isnan(labels))
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    owners = cases.inputs.subject_of_row[rows]
    # By subject, or a column that tells subjects apart would seem to know their outcomes.
    halves = (owners if len(np.unique(owners)) >= _FEWEST else rows) % 2 == 0
    classes = len(cases.coding.classes)
    truths = [1.0 * (labels[rows] == each) for each in range(classes)][-cases.outputs :]
    truths = [each for each in truths if min(each.sum(), (1 - each).sum()) >= _FEWEST]
    if not classes and len(rows) >= 3 * _FEWEST and np.ptp(labels[rows]):
        truths = [pd.Series(labels[rows]).rank().to_numpy(np.float64)]
    if not truths or halves.all() or not halves.any():
        return []

    def unexplained(column: Floats) -> Floats:
        bins = _bins(column[rows])
        return np.array([_unexplained(bins, truth, halves, bool(classes)) for truth in truths])

    by_last = np.min([np.ones(len(truths)), *map(unexplained, latest)], axis=0)
    return [
        variable.name
        for variable, column in zip(cases.inputs.variables, cases.inputs.values, strict=True)
        if (unexplained(column) < np.minimum(_UNEXPLAINED, by_last / 2)).any()
    ]


def _bins(column: Floats) -> np.ndarray:
    """A gap is a bin of its own, since a column may give the outcome away by being there."""
    seen, count = column[~np.isnan(column)], int(np.clip(len(column) // 10, 2, _BINS))
    edges = np.unique(seen)
    if len(edges) > count:
        # Closer towards the ends, where a rare outcome would show.
        shares = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
        edges = np.unique(np.quantile(seen, shares, method="nearest"))
    return np.searchsorted(edges, column)


def _unexplained(bins: np.ndarray, truth: Floats, halves: Mask, binary: bool) -> float:
    """Each half is guessed by the bins' means in the other. 0 is perfect, and 1 is chance."""
    left = []
    for half in (halves, ~halves):
        counts = np.bincount(bins[~half], minlength=bins.max() + 1)
        totals = np.bincount(bins[~half], truth[~half], len(counts))
        means, own = (totals + 0.01 * truth[~half].mean()) / (counts + 0.01), truth[half]
        if not np.ptp(own):
            return 1
        if not binary:
            left.append(np.mean((means[bins[half]] - own) ** 2) / own.var())
            continue
        left.append(2 - 2 * auroc(np.unique(means, return_inverse=True)[1][bins[half]], own))
    return float(np.mean(left))
