"""Detecting leakage: inputs that were probably not known at the time of their row."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.errors import InputError
from pgmiss.evaluation.metrics import auroc, dense_ranks
from pgmiss.prediction.entries import Entries

# An input leaks if it alone leaves less than this unexplained: an AUROC of 0.96, or a correlation
# of that size. It must also leave under half of what a legitimate baseline does.
_MAX_UNEXPLAINED = 0.08
_FEWEST, _MAX_BINS, _MAX_ROWS = 10, 32, 50_000


def check(panel: Panel, entries: Entries, confirmed: Collection[str]) -> None:
    """Raise InputError, naming each input that seems to leak and is not `confirmed` as known."""
    outcome = entries.target.name
    if entries.inputs.never_changes(entries.own_values, 2 * _FEWEST):
        raise InputError(
            f"The outcome {outcome!r} never changes within a subject, so its last value "
            "gives it away. If each subject has one outcome, say how much of each record to "
            "predict it from: pgmiss set NAME --until LENGTH"
        )
    found = dict.fromkeys(_follow_up_times(panel), "tells how long each subject will be followed")
    found.pop(outcome, None)
    for what, test in _tests(entries).items():
        found |= dict.fromkeys(_leaking(entries, *test), f"all but gives away {what}")
    if names := [name for name in found if name not in confirmed]:
        raise InputError(
            f"Training for {outcome!r} was stopped, since an input may come from the future:"
            + "".join(f"\n  {name!r} {found[name]}." for name in names)
            + "\nIf a column is not known at the time of its row, run: pgmiss set NAME COLUMN "
            f"--type carried\nIf it is, run: pgmiss set NAME --confirm {','.join(names)}"
        )


def _tests(entries: Entries) -> dict[str, tuple[Floats, Floats, Mask]]:
    """By what must not leak: its labels, the legitimate baselines, and the entries to test on."""
    main = {"the outcome": (entries.labels, entries.lagged(1)[0], entries.is_scored)}
    if entries.target.per_subject:
        # Such as where a patient was discharged to. It must tell more than the record's length.
        at_the_end = (entries.labels, entries.progress, entries.is_last)
        return {"the outcome, at a record's last row": at_the_end} | main
    # A column that looks ahead may say little of the row's own outcome, and all of the next.
    following = np.where(entries.is_last, np.nan, np.roll(entries.own_labels, -1))
    return {"the next entry's outcome": (following, entries.responses, entries.is_scored)} | main


def _follow_up_times(panel: Panel) -> list[str]:
    """The constants that are on a subject's first row and correlate with its record's length."""
    firsts, names = panel.starts[:-1], []
    span = panel.elapsed[panel.starts[1:] - 1]
    for variable, column in zip(panel.variables, panel.values, strict=True):
        known = ~np.isnan(column[firsts])
        values, lengths = column[firsts][known], span[known]
        if variable.levels or known.sum() < 3 * _FEWEST or not (np.ptp(values) and np.ptp(lengths)):
            continue
        if not panel.never_changes(column, 0):
            continue
        spearman = np.corrcoef(pd.Series(values).rank(), pd.Series(lengths).rank())[0, 1]
        if spearman > (0.6 if (values >= lengths).all() else 0.9):
            names.append(variable.name)
    return names


def _leaking(entries: Entries, labels: Floats, baselines: Floats, tested: Mask) -> list[str]:
    """The inputs that alone predict `labels` almost perfectly, and far better than `baselines`."""
    rows = np.flatnonzero(tested & ~np.isnan(labels))
    rows = rows[:: len(rows) // _MAX_ROWS + 1]
    subjects = entries.inputs.subject_of_row[rows]
    # Split by subject, or a column that identifies subjects would seem to know their outcomes.
    halves = (subjects if len(np.unique(subjects)) >= _FEWEST else rows) % 2 == 0
    contrasts = entries.family.contrasts(labels[rows], _FEWEST)
    if not contrasts or halves.all() or not halves.any():
        return []

    def unexplained(column: Floats) -> Floats:
        bins = _bins(column[rows])
        return np.array([_unexplained(bins, each, halves) for each in contrasts])

    by_baseline = np.min([np.ones(len(contrasts)), *map(unexplained, baselines)], axis=0)
    return [
        variable.name
        for variable, column in zip(entries.inputs.variables, entries.inputs.values, strict=True)
        if (unexplained(column) < np.minimum(_MAX_UNEXPLAINED, by_baseline / 2)).any()
    ]


def _bins(column: Floats) -> Ints:
    """Each value's bin. NaN has its own, since a column may leak just by having a value."""
    seen, count = column[~np.isnan(column)], int(np.clip(len(column) // 10, 2, _MAX_BINS))
    edges = np.unique(seen)
    if len(edges) > count:
        # Narrower in the tails, where a rare outcome would show.
        shares = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
        edges = np.unique(np.quantile(seen, shares, method="nearest"))
    return np.searchsorted(edges, column)


def _unexplained(bins: Ints, contrast: Floats, halves: Mask) -> float:
    """Two-fold cross-validation of the bins' means as a predictor. 0 is perfect, 1 is chance.

    It is 1 - Somers' D for an indicator, and 1 - R² for ranks.
    """
    errors = []
    for test in (halves, ~halves):
        if not np.ptp(actual := contrast[test]):
            return 1
        counts = np.bincount(bins[~test], minlength=bins.max() + 1)
        totals = np.bincount(bins[~test], contrast[~test], len(counts))
        means = (totals + 0.01 * contrast[~test].mean()) / (counts + 0.01)
        if actual.max() == 1:
            errors.append(2 - 2 * auroc(dense_ranks(means)[bins[test]], actual))
        else:
            errors.append(np.mean((means[bins[test]] - actual) ** 2) / actual.var())
    return float(np.mean(errors))
