"""Predictors on the table of history and missingness features."""

from typing import Any, ClassVar

import numpy as np

from pgmiss.core.panel import Floats, Mask, Singles
from pgmiss.core.storage import as_array
from pgmiss.prediction.blend import chances, losses
from pgmiss.prediction.history import Table, fit_own, own_features
from pgmiss.prediction.predictors.base import Predictor, first_guess

_TREES: dict[str, Any] = {
    "num_leaves": 15,
    "feature_fraction": 0.2,
    "is_enable_sparse": False,
    "lambda_l2": 20,
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    # Folds run side by side instead.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_MOST_TREES, _PATIENCE, _RATE = 2000, 2, 0.05
# As shares of the least penalty that leaves no feature in.
_PENALTIES = np.array([1, 0.3, 0.1, 0.05, 0.025, 0.012, 0.005, 0.002], np.float32)
_ROUNDS = 200
_FEW_ROWS, _ENOUGH_ROWS = 10_000, 30_000


class Tabular(Predictor):
    def fit(self, table: Table, training: Mask, validation: Mask) -> None:
        self.state = fit_own(table, training)
        own = own_features(table, self.state)
        picks = [np.flatnonzero(each[table.rows]) for each in (training, validation)]
        x = [np.vstack([table.features[:, at], own[:, at]]).T for at in picks]
        y = [table.cases.labels[table.rows[at]] for at in picks]
        weights = [table.weights[at] for at in picks]
        base = first_guess(table.cases, training)
        self._learn(x, y, weights, len(table.cases.coding.classes), base)

    def predict(self, table: Table, wanted: Mask) -> Floats:
        at, own = wanted[table.rows], own_features(table, self.state)
        return self._scores(np.vstack([table.features[:, at], own[:, at]]).T)

    def _learn(
        self, x: list[Singles], y: list[Floats], weights: list[Floats], classes: int, base: Floats
    ) -> None:
        """Each list has the training rows, then the validation rows."""
        raise NotImplementedError

    def _scores(self, x: Singles) -> Floats:
        raise NotImplementedError


class Boosted(Tabular):
    """LightGBM, stopped early."""

    name: ClassVar[str] = "boosted"
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "numba", "lightgbm")

    def _learn(
        self, x: list[Singles], y: list[Floats], weights: list[Floats], classes: int, base: Floats
    ) -> None:
        import lightgbm

        settings = _TREES | {"seed": self.seed, "min_data_in_leaf": min(len(y[0]) // 10 + 1, 40)}
        # Few rows are cheap to learn slowly, and gain most from it.
        settings["learning_rate"] = np.clip(_RATE * np.sqrt(weights[0].sum() / 10_000), 0.02, 0.15)
        settings |= {"objective": {0: "l2", 2: "binary"}.get(classes, "multiclass")}
        settings |= {"num_class": len(base), "feature_pre_filter": False}
        patience = int(_PATIENCE / settings["learning_rate"])
        training = lightgbm.Dataset(x[0], y[0], weight=weights[0], params=settings)
        booster = lightgbm.train(
            settings,
            training,
            _MOST_TREES,
            [training.create_valid(x[1], y[1], weights[1])],
            callbacks=[lightgbm.early_stopping(patience, verbose=False, min_delta=1e-5)],
        )
        if weights[0].sum() < _FEW_ROWS:
            # The validation rows are worth learning from too.
            everything = lightgbm.Dataset(
                np.vstack(x), np.concatenate(y), weight=np.concatenate(weights)
            )
            booster = lightgbm.train(settings, everything, booster.best_iteration * 5 // 4)
        self.state["trees"] = as_array(booster.model_to_string())

    def _scores(self, x: Singles) -> Floats:
        import lightgbm

        booster = lightgbm.Booster(model_str=self.state["trees"].tobytes().decode())
        return np.asarray(booster.predict(x, raw_score=True, num_threads=1)).reshape(len(x), -1)


class Logistic(Tabular):
    """L1 logistic regression, or for a number the lasso. The validation rows pick the penalty."""

    name: ClassVar[str] = "logistic"

    def _learn(
        self, x: list[Singles], y: list[Floats], weights: list[Floats], classes: int, base: Floats
    ) -> None:
        seen = np.maximum((~np.isnan(x[0])).sum(axis=0), 1)
        centre = np.nansum(x[0], axis=0, dtype=np.float64) / seen
        spread = np.sqrt(np.nansum((x[0] - centre.astype(np.float32)) ** 2, axis=0) / seen)
        self.state |= {"centre": centre, "scale": np.where(spread > 1e-6, spread, np.inf)}
        some = slice(None, None, len(y[0]) // _ENOUGH_ROWS + 1)
        path = lasso_path(
            self._standard(x[0][some], np.float32), y[0][some], weights[0][some], classes, base
        )
        scores = np.tensordot(self._standard(x[1], np.float32), path, 1)
        errors = [weights[1] @ losses(each, y[1], classes) for each in scores.transpose(1, 0, 2)]
        self.state["slopes"] = path[:, np.argmin(errors)]

    def _scores(self, x: Singles) -> Floats:
        scores: Floats = self._standard(x, np.float64) @ self.state["slopes"]
        return scores

    def _standard(self, x: Singles, kind: type) -> Any:
        """With a first column of ones. A gap is the mean, and no outlier goes far."""
        result: Any = np.ones((len(x), x.shape[1] + 1), kind, order="F")
        np.subtract(x, self.state["centre"].astype(kind), out=result[:, 1:])
        result[:, 1:] /= self.state["scale"].astype(kind)
        result[np.isnan(result)] = 0
        return result.clip(-4, 4, out=result)


def lasso_path(x: Singles, y: Floats, weights: Floats, classes: int, base: Floats) -> Singles:
    """(features, penalties, outputs), by FISTA. The first feature is 1, and has no penalty.

    All penalties are solved at once, since reading `x` is what takes the time.
    """
    share = (weights / weights.sum()).astype(np.float32)[:, None, None]
    truth = (y[:, None] == np.arange(classes)[-len(base) :] if classes else y[:, None])[:, None]
    truth = truth.astype(np.float32)

    def gradient(slopes: Singles) -> Singles:
        scores = np.tensordot(x, slopes, 1)
        fitted = chances(scores)[..., -len(base) :] if classes else scores
        return np.tensordot(x.T, (fitted - truth) * share, 1)

    axis = np.ones(x.shape[1], np.float32)
    for _ in range(15):
        axis = x.T @ (x @ (axis / np.linalg.norm(axis)) * share.ravel())
    step = 0.9 / (np.linalg.norm(axis) * {0: 1, 2: 0.25}.get(classes, 0.5))
    slopes = np.zeros((x.shape[1], len(_PENALTIES), len(base)), np.float32)
    slopes[0] = base
    limit = np.zeros_like(slopes)
    limit[1:] = step * np.abs(gradient(slopes)).max() * _PENALTIES[:, None]
    ahead = slopes
    for done in range(_ROUNDS):
        moved = ahead - step * gradient(ahead)
        moved -= moved.clip(-limit, limit)
        ahead, slopes = moved + done / (done + 3) * (moved - slopes), moved
    return slopes
