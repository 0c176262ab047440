"""How finely a variable was recorded."""

import numpy as np

from pgmiss.core.panel import Floats

_MOST_DECIMALS, _VALUES_READ = 4, 2000


def resolution(seen: Floats) -> float:
    """1 for whole numbers, 0.1 for one decimal, and so on. 0 if the values were not rounded."""
    sample = seen[:: len(seen) // _VALUES_READ + 1]
    for decimals in range(_MOST_DECIMALS + 1):
        # The tolerance is for numbers that were stored in single precision.
        if np.allclose(sample, sample.round(decimals), rtol=2e-7, atol=0):
            return 10.0**-decimals
    return 0.0
