"""Boosted trees: grown by LightGBM, and kept as arrays for `kernels.trees`."""

import re
from typing import Any

import numpy as np

from pgmiss.core.panel import Floats, Mask, Singles
from pgmiss.core.storage import Arrays
from pgmiss.kernels.trees import evaluate

_PARAMS: dict[str, Any] = {
    "feature_fraction": 0.4,
    "min_data_in_leaf": 30,
    "lambda_l2": 10,
    # Random thresholds. Exact ones would recover a cell's value from its leave-one-out mean.
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 3000,
    "boost_from_average": False,
    # The Fair loss is absolute error with a rounded tip.
    "fair_c": 0.2,
    # The channels run in parallel instead.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "is_enable_sparse": False,
    "feature_pre_filter": False,
    "verbosity": -1,
}
_MAX_TREES, _PATIENCE, _MANY_ROWS = 300, 15, 25_000
# In a split's decision_type.
_DEFAULT_LEFT, _HAD_NAN = 2, 2


def grow(features: Singles, target: Floats, held_out: Mask, absolute: bool, seed: int) -> Any:
    """A booster for `features` (features, rows), with early stopping on the `held_out` rows."""
    import lightgbm

    many = len(target) > _MANY_ROWS
    loss, metric = ("fair", "l1") if absolute else ("l2", "l2")
    params = _PARAMS | {"objective": loss, "metric": metric, "seed": seed}
    params |= {"learning_rate": 0.14 if many else 0.1, "num_leaves": 32 if many else 16}
    training = lightgbm.Dataset(features[:, ~held_out].T, target[~held_out], params=params)
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=1e-4)
    valid = training.create_valid(features[:, held_out].T, target[held_out])
    return lightgbm.train(
        params, training, _MAX_TREES, [valid], callbacks=[stopping], keep_training_booster=True
    )


def as_arrays(booster: Any) -> Arrays:
    """The arrays that `evaluate` takes. LightGBM's text format is much faster to get than JSON."""
    text = booster.model_to_string()
    counts = np.array(re.findall(r"^num_leaves=(.*)", text, re.MULTILINE), np.int64)
    trees, size = np.arange(len(counts)), counts.max()
    real = np.arange(size - 1) < counts[:, None] - 1

    def field(name: str, present: Mask = real) -> Floats:
        table, channels = np.zeros(present.shape), re.findall(f"\n{name}=(.*)", text)
        table[present] = np.array(" ".join(channels).split(), np.float64)
        return table

    # A child is a later split, or ~n for leaf n. Counted from the end, leaves follow the splits.
    left, right = (field(f"{side}_child").astype(np.int64) for side in ("left", "right"))
    under, first = np.ones((2, len(counts), 2 * size - 1), np.int64) * [[[1]], [[0]]]
    for node in reversed(range(size - 1)):
        under[:, node] = under[trees, left[:, node]] + under[trees, right[:, node]]
    for node in range(size - 1):
        at = trees[real[:, node]]
        first[at, left[at, node]] = first[at, node]
        first[at, right[at, node]] = first[at, node] + under[at, left[at, node]]
    stay = 0xFFFFFFFF ^ ((1 << first[trees[:, None], right]) - (1 << first[:, : size - 1]))

    exact, kind = field("threshold").clip(max=3e38), field("decision_type").astype(np.int64)
    single = exact.astype(np.float32)
    below = np.where(single <= exact, single, np.nextafter(single, np.float32(-np.inf)))
    # A feature that had no NaN in training reads it as 0.
    nan_goes_right = np.where(kind >> 2 == _HAD_NAN, kind & _DEFAULT_LEFT == 0, exact < 0)
    splits = np.stack([field("split_feature"), stay, nan_goes_right], axis=-1) * real[..., None]

    leaves, used = np.zeros((len(counts), size), np.float32), np.arange(size) < counts[:, None]
    tree, leaf = np.nonzero(used)
    leaves[tree, first[tree, ~leaf]] = field("leaf_value", used)[used]
    thresholds = np.where(real, below, np.float32(np.inf))
    return {"splits": splits.astype(np.uint32), "thresholds": thresholds, "leaves": leaves}


def predict(trees: Arrays, features: Singles) -> Floats:
    if not trees:
        return np.zeros(features.shape[1])
    features = np.ascontiguousarray(features)
    return evaluate(features, trees["splits"], trees["thresholds"], trees["leaves"])
