"""Evaluating boosted trees of up to 32 leaves, many rows at a time.

Each split clears the bits of the leaves that a row cannot reach, and the lowest bit left is its
leaf (Lucchese et al., QuickScorer, 2015). That has no branch, so it vectorises.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Singles
from pgmiss.kernels.runtime import kernel

_BLOCK = 512


@kernel
def evaluate(
    features: Singles,
    splits: NDArray[np.uint32],
    thresholds: Singles,
    leaves: Singles,
) -> Floats:
    """The sum over trees, for `features` (features, rows).

    `splits` is (trees, splits, 3): the feature, the leaves that stay if a row goes right, and
    whether NaN goes right. `leaves` is (trees, leaves), from left to right.
    """
    assert splits.shape == (len(leaves), leaves.shape[1] - 1, 3)
    assert thresholds.shape == splits.shape[:2]
    for feature in splits[:, :, 0].flat:
        assert feature < len(features)
    result, reachable = np.zeros(features.shape[1]), np.empty(_BLOCK, np.uint32)
    everywhere, last = np.uint32(0xFFFFFFFF), np.uint32(1 << min(leaves.shape[1] - 1, 31))
    for first in range(0, len(result), _BLOCK):
        size = min(_BLOCK, len(result) - first)
        sums = result[first : first + size]
        for tree in range(len(leaves)):
            reachable[:] = everywhere
            for split in range(splits.shape[1]):
                values = features[splits[tree, split, 0], first : first + size]
                right, threshold = splits[tree, split, 1], thresholds[tree, split]
                if splits[tree, split, 2]:
                    for row in range(size):
                        reachable[row] &= everywhere if values[row] <= threshold else right
                else:
                    for row in range(size):
                        reachable[row] &= right if values[row] > threshold else everywhere
            own = leaves[tree]
            for row in range(size):
                sums[row] += own[trailing_zeros(reachable[row] | last)]
    return result
