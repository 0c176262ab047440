"""Splitting labelled entries for cross-validation, temporal validation and early stopping."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pgmiss.core.panel import Ints, Mask
from pgmiss.prediction.entries import Entries

FOLDS = 5
# No model is trained on fewer.
MIN_LABELS = 10
_TEMPORAL_SHARE, _EARLY_STOPPING_SHARE = 0.2, 0.125
_ENOUGH_SUBJECTS = 64


class Split(NamedTuple):
    """Two masks of entries."""

    train: Mask
    test: Mask


def folds(entries: Entries, labelled: Mask, random: Generator) -> Ints:
    """Each entry's fold: grouped by subject, and stratified by the subject's mean label.

    With fewer subjects than folds, the folds are consecutive blocks of rows.
    """
    subjects = entries.inputs.subject_of_row
    counts = np.bincount(subjects[labelled], minlength=len(entries.inputs.subjects))
    present = random.permutation(np.flatnonzero(counts))
    if len(present) < FOLDS:
        return np.asarray(np.maximum(np.cumsum(labelled) - 1, 0) * FOLDS // labelled.sum())
    means = np.bincount(subjects[labelled], entries.labels[labelled])[present] / counts[present]
    blocks = random.permuted(np.tile(np.arange(FOLDS), (len(present) // FOLDS + 1, 1)), axis=1)
    fold = np.zeros(len(counts), np.int64)
    fold[present[np.argsort(means, kind="stable")]] = blocks.ravel()[: len(present)]
    return fold[subjects]


def temporal(entries: Entries) -> Split | None:
    """Test on the latest fifth, and train on the labels that were known before it began.

    None where the times allow no such split, as when every record starts at hour 0.
    """
    time, labelled = entries.inputs.time, entries.labelled
    if entries.target.per_subject:
        if not entries.target.dated:
            return None
        time = time[entries.inputs.first_of_row]
    cut = np.quantile(time[labelled], 1 - _TEMPORAL_SHARE, method="higher")
    split = Split(labelled & (entries.known_at < cut), labelled & (time >= cut))
    train, test = ((each & entries.is_scored).sum() for each in split)
    return split if train >= MIN_LABELS and test else None


def early_stopping(entries: Entries, rows: Mask, by_subject: bool, random: Generator) -> Split:
    """Hold out an eighth of `rows`.

    That is whole subjects if there are many or `by_subject`, and else each subject's latest rows.
    """
    subjects = entries.inputs.subject_of_row[rows]
    present, firsts, counts = np.unique(subjects, return_index=True, return_counts=True)
    held = np.zeros(len(entries), bool)
    if len(present) < _ENOUGH_SUBJECTS and not by_subject:
        position = np.arange(len(subjects)) - np.repeat(firsts, counts)
        held[rows] = position >= np.repeat(counts - counts * _EARLY_STOPPING_SHARE, counts)
    if not held.any():
        units = subjects if len(present) > 1 else np.arange(len(subjects))
        distinct = np.unique(units)
        count = int(np.ceil(len(distinct) * _EARLY_STOPPING_SHARE))
        held[rows] = np.isin(units, random.choice(distinct, count, replace=False))
    return Split(rows & ~held, held)
