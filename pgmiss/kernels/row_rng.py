"""Counter-based random numbers, keyed by row, so that a row draws the same in any batch."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats
from pgmiss.kernels.runtime import kernel


def uniform(keys: NDArray[np.uint64], stream: tuple[int, ...], count: int = 1) -> Floats:
    """(count, keys), strictly between 0 and 1. Each `stream` is independent of the others."""
    salts = hashlib.shake_128(np.array(stream, "<i8").tobytes()).digest(8 * count)
    return _mixed(keys, np.frombuffer(salts, "<u8"))


@kernel
def _mixed(keys: NDArray[np.uint64], salts: NDArray[np.uint64]) -> Floats:
    """The finaliser of SplitMix64."""
    result = np.empty((len(salts), len(keys)))
    for line, salt in enumerate(salts):
        for at, key in enumerate(keys):
            x = key + salt
            x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            result[line, at] = (((x ^ (x >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
    return result
