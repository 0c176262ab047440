"""Random numbers that belong to a row, so that it draws the same in any batch."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmiss.panel import Floats


def uniform(keys: NDArray[np.uint64], stream: tuple[int, ...]) -> Floats:
    """Strictly between 0 and 1. Each `stream` is independent of the others."""
    salt = np.random.SeedSequence([len(stream), *stream]).generate_state(1, np.uint64)
    return ((pd.util.hash_array(keys ^ salt) >> np.uint64(12)) + 0.5) / 2.0**52
