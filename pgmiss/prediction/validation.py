"""Cross-validation by subject, and temporal validation, of predictors and their blends."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from pgmiss.core.executors import map_folds
from pgmiss.core.panel import Floats, Mask
from pgmiss.evaluation.metrics import Score
from pgmiss.prediction import predictors, splits
from pgmiss.prediction.blend import Blend, spline_basis
from pgmiss.prediction.scoring import HeldOut
from pgmiss.prediction.splits import FOLDS, Split
from pgmiss.prediction.training_set import TrainingSet

# The names of the validations in pgmiss.scores.
BY_SUBJECT, TEMPORAL = "unseen subjects", "forward in time"
# By validation, the calibrated scores of the table's rows, with NaN where it tests none.
Results = dict[str, Floats]


class Validation:
    """Fits each predictor in `names` on every split, and keeps its held-out scores.

    Any blend of them can then be evaluated without fitting a predictor again.
    """

    def __init__(self, data: TrainingSet, names: list[str]) -> None:
        model, entries, rows = data.model, data.table.entries, data.table.rows
        self._table, self._family = data.table, model.family
        self._labels, self._is_scored = entries.labels[rows], entries.is_scored[rows]
        self.basis = spline_basis(entries.progress[:, rows], model.learned["stages"])
        labelled, temporal = entries.labelled, splits.temporal(entries)
        fold = splits.folds(entries, labelled, np.random.default_rng(model.seed))
        folds = [Split(labelled & (fold != k), labelled & (fold == k)) for k in range(FOLDS)]
        self._scores = _run_splits(data, names, [*folds, temporal] if temporal else folds)
        # The folds' scores come fold by fold. This puts them back in the order of the rows.
        self._order = np.argsort(np.argsort(fold[rows], kind="stable"))
        self._fold, self._temporal = fold[rows], temporal and [each[rows] for each in temporal]
        self._subjects = entries.inputs.subject_of_row[rows]

    def out_of_fold(self, members: list[str]) -> Floats:
        """(members, rows, outputs): each row's scores from the fit that lacked its fold."""
        return np.array([self._scores[name][self._order] for name in members])

    def blend(self, members: list[str], rows: Mask | slice = slice(None)) -> Blend:
        """The blend of `members` that is fitted to their out-of-fold scores on `rows`."""
        given = self.basis[rows], self._labels[rows], self._table.weights[rows]
        return Blend.fit(self._family, self.out_of_fold(members)[:, rows], *given)

    def evaluate(self, members: list[str]) -> Results:
        """The held-out scores of the blend of `members`."""
        held = self.out_of_fold(members)
        if len(members) == 1 and not np.ptp(self.basis[self._is_scored], axis=0).any():
            blended = self.blend(members)(held, self.basis)
        else:
            # A blend of several, or one whose spline varies among the scored rows, has enough
            # parameters to overfit. So it is cross-fitted: each fold gets the other folds' blend.
            blended = np.empty_like(held[0])
            for test in (self._fold == k for k in np.unique(self._fold)):
                blended[test] = self.blend(members, ~test)(held[:, test], self.basis[test])
        results = {BY_SUBJECT: blended}
        if self._temporal:
            train, test = self._temporal
            later = np.array([self._scores[name][len(blended) :] for name in members])
            results[TEMPORAL] = np.full_like(blended, np.nan)
            results[TEMPORAL][test] = self.blend(members, train)(later, self.basis[test])
        return results

    def held_out(self, scores: Floats) -> HeldOut:
        """Calibrated `scores` of all the table's rows, beside what was observed."""
        table, family = self._table, self._family
        weights = np.broadcast_to(table.sampling_weights, len(scores))
        rows = weights, self._subjects, table.entries.label_keys[table.rows]
        return HeldOut(family.observed(self._labels), family.expected(scores), *rows)

    def scored(self, results: Results) -> dict[str, HeldOut]:
        """By validation, the predictions that count in its metrics."""
        return {
            validation: self.held_out(scores)[self._is_scored & ~np.isnan(scores[:, 0])]
            for validation, scores in results.items()
        }

    def metrics(self, name: str, results: Results) -> Iterator[Score]:
        """The rows of pgmiss.scores for the predictor `name`."""
        for validation, held in self.scored(results).items():
            # With too few subjects the folds are blocks of rows, and no subject is unseen.
            if validation == BY_SUBJECT and len(np.unique(self._subjects)) < FOLDS:
                continue
            for metric in self._family.metrics(held.expected, held.observed).items():
                yield Score(name, self._family.target.name, *metric, len(held.keys), validation)


def _run_splits(data: TrainingSet, names: list[str], parts: list[Split]) -> dict[str, Floats]:
    """By predictor, (rows, outputs): the scores of each split's test rows, split after split."""

    def test(job: tuple[str, Split]) -> Floats:
        name, split = job
        return data.fit(name, split.train).predict(data.table, split.test)

    scores = iter(map_folds(partial(predictors.in_parallel, names, test), product(names, parts)))
    return {name: np.vstack([next(scores) for _ in parts]) for name in names}
