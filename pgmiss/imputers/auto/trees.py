"""Boosted trees: grown by LightGBM, and kept as arrays for `kernels.trees`."""

from typing import Any

import numpy as np

from pgmiss.kernels.trees import evaluate
from pgmiss.panel import Floats, Mask, Singles
from pgmiss.storage import Arrays

_SETTINGS: dict[str, Any] = {
    "feature_fraction": 0.4,
    "min_data_in_leaf": 30,
    "lambda_l2": 10,
    # Random thresholds. Exact ones learn to read a value out of the mean that leaves it out.
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 3000,
    "boost_from_average": False,
    # The Fair loss is absolute error with a rounded tip.
    "fair_c": 0.2,
    # Variables run side by side instead.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "is_enable_sparse": False,
    "feature_pre_filter": False,
    "verbosity": -1,
}
_MOST_TREES, _PATIENCE, _MANY_ROWS = 300, 15, 25_000


def grow(features: Singles, target: Floats, held: Mask, absolute: bool, seed: int) -> Any:
    """A LightGBM booster for `features` (features, rows), stopped by the `held` rows."""
    import lightgbm

    many = len(target) > _MANY_ROWS
    settings = _SETTINGS | {
        "learning_rate": 0.14 if many else 0.1,
        "num_leaves": 32 if many else 16,
    }
    settings |= {"objective": "fair" if absolute else "l2", "metric": "l1" if absolute else "l2"}
    settings["seed"] = seed
    learned = lightgbm.Dataset(features[:, ~held].T, target[~held], params=settings)
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=1e-4)
    checked = learned.create_valid(features[:, held].T, target[held])
    return lightgbm.train(settings, learned, _MOST_TREES, [checked], callbacks=[stopping])


def as_arrays(booster: Any) -> Arrays:
    trees = booster.dump_model()["tree_info"]
    size = max(tree["num_leaves"] for tree in trees)
    splits = np.zeros((len(trees), size - 1, 3), np.uint32)
    thresholds = np.full((len(trees), size - 1), np.inf, np.float32)
    leaves = np.zeros((len(trees), size), np.float32)

    def walk(at: int, node: dict[str, Any], first: int) -> int:
        """Number the leaves under `node` from `first`, and give the next number."""
        if "leaf_value" in node:
            leaves[at, first] = node["leaf_value"]
            return first + 1
        middle, threshold = walk(at, node["left_child"], first), min(node["threshold"], 3e38)
        # A feature that had no NaN in training reads it as 0.
        left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        stay = 0xFFFFFFFF ^ ((1 << middle) - (1 << first))
        splits[at, node["split_index"]] = node["split_feature"], stay, not left
        single = np.float32(threshold)
        below = single if float(single) <= threshold else np.nextafter(single, np.float32(-np.inf))
        thresholds[at, node["split_index"]] = below
        return walk(at, node["right_child"], middle)

    for at, tree in enumerate(trees):
        walk(at, tree["tree_structure"], 0)
    return {"splits": splits, "thresholds": thresholds, "leaves": leaves}


def predict(trees: Arrays, features: Singles) -> Floats:
    if not trees:
        return np.zeros(features.shape[1])
    return evaluate(
        np.ascontiguousarray(features), trees["splits"], trees["thresholds"], trees["leaves"]
    )
