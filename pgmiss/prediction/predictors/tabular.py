"""Predictors on the table of history and missingness features."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Mask, Singles
from pgmiss.core.storage import as_array
from pgmiss.prediction.families import Family
from pgmiss.prediction.features import FeatureTable
from pgmiss.prediction.predictors.base import Predictor

_TREES: dict[str, Any] = {
    "num_leaves": 15,
    "feature_fraction": 0.2,
    "is_enable_sparse": False,
    "lambda_l2": 20,
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    # Folds run in parallel instead.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "verbosity": -1,
}
_MAX_TREES, _PATIENCE, _RATE = 2000, 2, 0.05
# As shares of the smallest penalty that sets every coefficient to 0.
_PENALTIES = np.array([1, 0.3, 0.1, 0.05, 0.025, 0.012, 0.005, 0.002], np.float32)
_ITERATIONS = 200
_FEW_ROWS, _ENOUGH_ROWS = 10_000, 30_000


class Sample(NamedTuple):
    x: Singles  # (rows, features), with NaN for what is unknown
    labels: Floats
    weights: Floats


class Tabular(Predictor):
    """A learner that sees each row's features alone."""

    def fit(self, table: FeatureTable, training: Mask, validation: Mask) -> None:
        def sample(wanted: Mask) -> Sample:
            at, x = wanted[table.rows], table.features(wanted, self.state)
            return Sample(x, labels[table.rows[at]], table.weights[at])

        family, labels = table.entries.family, table.entries.labels
        self.state = table.fit_regression(training)
        null = family.null_scores(labels[training])
        self._fit(family, sample(training), sample(validation), null)

    @abstractmethod
    def _fit(self, family: Family, train: Sample, valid: Sample, null: Floats) -> None:
        """Add to `state`. `null` has the scores of a model with only an intercept."""


class Boosted(Tabular):
    """Gradient-boosted trees from LightGBM, with early stopping."""

    name = "boosted"
    libraries = ("numpy", "numba", "lightgbm")

    def _fit(self, family: Family, train: Sample, valid: Sample, null: Floats) -> None:
        import lightgbm

        # Small data gains most from a low learning rate, and can afford one.
        rate = np.clip(_RATE * np.sqrt(train.weights.sum() / 10_000), 0.02, 0.15)
        settings = _TREES | {"seed": self.seed, "min_data_in_leaf": min(len(train.x) // 10 + 1, 40)}
        settings |= {"learning_rate": rate, "objective": family.objective, "num_class": len(null)}
        data = lightgbm.Dataset(train.x, train.labels, weight=train.weights, params=settings)
        stop = lightgbm.early_stopping(int(_PATIENCE / rate), verbose=False, min_delta=1e-5)
        checks = [data.create_valid(*valid)]
        booster = lightgbm.train(settings, data, _MAX_TREES, checks, callbacks=[stop])
        if train.weights.sum() < _FEW_ROWS:
            # Refit with the validation rows, which small data cannot spare.
            x, labels, weights = (np.concatenate([train[at], valid[at]]) for at in range(3))
            data = lightgbm.Dataset(x, labels, weight=weights)
            booster = lightgbm.train(settings, data, booster.best_iteration * 5 // 4)
        self.state["trees"] = as_array(booster.model_to_string())

    def predict(self, table: FeatureTable, wanted: Mask) -> Floats:
        import lightgbm

        x = table.features(wanted, self.state)
        booster = lightgbm.Booster(model_str=self.state["trees"].tobytes().decode())
        return np.asarray(booster.predict(x, raw_score=True, num_threads=1)).reshape(len(x), -1)


class Logistic(Tabular):
    """L1 logistic regression, or for a number the lasso. The validation rows pick the penalty."""

    name = "logistic"

    def _fit(self, family: Family, train: Sample, valid: Sample, null: Floats) -> None:
        seen = np.maximum((~np.isnan(train.x)).sum(axis=0), 1)
        centre = np.nansum(train.x, axis=0, dtype=np.float64) / seen
        spread = np.sqrt(np.nansum((train.x - centre.astype(np.float32)) ** 2, axis=0) / seen)
        self.state |= {"centre": centre, "scale": np.where(spread > 1e-6, spread, np.inf)}
        some = Sample._make(each[:: len(train.x) // _ENOUGH_ROWS + 1] for each in train)
        path = lasso_path(family, some._replace(x=self._design(some.x, np.float32)), null)
        scores = np.tensordot(self._design(valid.x, np.float32), path, 1).transpose(1, 0, 2)
        losses = [valid.weights @ family.loss(each, valid.labels) for each in scores]
        self.state["slopes"] = path[:, np.argmin(losses)]

    def predict(self, table: FeatureTable, wanted: Mask) -> Floats:
        x = table.features(wanted, self.state)
        return np.asarray(self._design(x, np.float64) @ self.state["slopes"])

    def _design(self, x: Singles, dtype: type) -> Any:
        """A column of ones, then `x` as z-scores: 0 where it is unknown, and clipped at 4."""
        result: Any = np.ones((len(x), x.shape[1] + 1), dtype, order="F")
        np.subtract(x, self.state["centre"].astype(dtype), out=result[:, 1:])
        result[:, 1:] /= self.state["scale"].astype(dtype)
        result[np.isnan(result)] = 0
        return result.clip(-4, 4, out=result)


def lasso_path(family: Family, sample: Sample, null: Floats) -> Singles:
    """The coefficients (features, penalties, outputs), by FISTA (Beck and Teboulle, 2009).

    The first feature is the intercept, which starts at `null` and has no penalty. All penalties are
    solved at once, since reading the features is what takes the time.
    """
    x, labels = sample.x, sample.labels.astype(np.float32)[:, None]
    share = (sample.weights / sample.weights.sum()).astype(np.float32)

    def gradient(slopes: Singles) -> Singles:
        by_row = family.gradient(np.tensordot(x, slopes, 1), labels)
        return np.tensordot(x.T, by_row * share[:, None, None], 1)

    # Power iteration for the Gram matrix's largest eigenvalue, which bounds the step size.
    axis = np.ones(x.shape[1], np.float32)
    for _ in range(15):
        axis = x.T @ (x @ (axis / np.linalg.norm(axis)) * share)
    step = 0.9 / (np.linalg.norm(axis) * family.curvature)
    slopes = np.zeros((x.shape[1], len(_PENALTIES), len(null)), np.float32)
    slopes[0] = null
    threshold = np.zeros_like(slopes)
    threshold[1:] = step * np.abs(gradient(slopes)).max() * _PENALTIES[:, None]
    ahead = slopes
    for done in range(_ITERATIONS):
        moved = ahead - step * gradient(ahead)
        moved -= moved.clip(-threshold, threshold)
        ahead, slopes = moved + done / (done + 3) * (moved - slopes), moved
    return slopes
