"""Splitting labelled rows, and scoring predictions of an outcome."""

from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel

FOLDS = 5
_FORWARD_SHARE, _VALIDATION_SHARE = 0.2, 0.125
_ENOUGH_SUBJECTS = 64


class Split(NamedTuple):
    learned: Mask
    tested: Mask


def folds(panel: Panel, labelled: Mask, strata: Floats, random: np.random.Generator) -> Ints:
    """Each row's fold. Subjects are dealt out in the order of their mean `strata`, so that each
    fold has its share of a rare outcome. With too few subjects, the folds are stretches of rows.
    """
    owners = panel.subject_of_row[labelled]
    counts = np.bincount(owners, minlength=len(panel.subjects))
    present = random.permutation(np.flatnonzero(counts))
    if len(present) < FOLDS:
        return np.asarray(np.maximum(np.cumsum(labelled) - 1, 0) * FOLDS // len(owners))
    means = np.bincount(owners, strata[labelled])[present] / counts[present]
    deals = random.permuted(np.tile(np.arange(FOLDS), (len(present) // FOLDS + 1, 1)), axis=1)
    fold = np.zeros(len(counts), np.int64)
    fold[present[np.argsort(means, kind="stable")]] = deals.ravel()[: len(present)]
    return fold[panel.subject_of_row]


def forward(begins: Floats, known_at: Floats, labelled: Mask) -> Split:
    """The latest fifth is tested, by a model of the outcomes that were known before it began."""
    cut = np.quantile(begins[labelled], 1 - _FORWARD_SHARE, method="higher")
    return Split(labelled & (known_at < cut), labelled & (begins >= cut))


def hold_back(panel: Panel, rows: Mask, by_subject: bool, random: np.random.Generator) -> Mask:
    """An eighth of `rows`, to stop training by: whole subjects if there are enough, and else each
    subject's latest."""
    owners = panel.subject_of_row[rows]
    present, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    held = np.zeros(len(panel), bool)
    if len(present) < _ENOUGH_SUBJECTS and not by_subject:
        place = np.arange(len(owners)) - np.repeat(firsts, counts)
        held[rows] = place >= np.repeat(counts - counts * _VALIDATION_SHARE, counts)
    if not held.any():
        units = owners if len(present) > 1 else np.arange(len(owners))
        distinct = np.unique(units)
        count = int(np.ceil(len(distinct) * _VALIDATION_SHARE))
        held[rows] = np.isin(units, random.choice(distinct, count, replace=False))
    return held


def auroc(ranks: Ints, yes: Floats, weights: Floats | float = 1) -> float:
    """`ranks` are whole numbers from 0, in the order of the scores. `yes` is 1 or 0."""
    above, below = np.bincount(ranks, yes * weights), np.bincount(ranks, (1 - yes) * weights)
    return float(above @ (np.cumsum(below) - below / 2) / (above.sum() * below.sum()))


def class_metrics(chances: Floats, labels: Floats) -> dict[str, float]:
    """With over two classes, AUROC is the mean of each one's against the rest."""
    classes = np.arange(chances.shape[1])
    truth, said = 1.0 * (labels[:, None] == classes), chances.argmax(axis=1)[:, None] == classes
    judged = slice(1, None) if len(classes) == 2 else slice(None)
    areas = [
        auroc(np.unique(chance, return_inverse=True)[1], yes)
        for yes, chance in zip(truth.T[judged], chances.T[judged], strict=True)
        if 0 < yes.sum() < len(yes)
    ]
    hits, mentions = (truth * said).sum(axis=0), (truth + said).sum(axis=0)
    return ({"auroc": float(np.mean(areas))} if areas else {}) | {
        "macro_f1": float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0])),
        "brier": float(((chances - truth)[:, judged] ** 2).sum(axis=1).mean()),
    }
