"""Repeated weights and blood pressures, for the tests of which model is published."""

import numpy as np
import pandas as pd


def make_weights(subjects=150, visits=8, seed=0):
    """Rows with gaps, and the true weights."""
    random = np.random.default_rng(seed)
    ids, days = np.divmod(np.arange(subjects * visits), visits)
    # Of one length, so that they sort alike as text.
    rows = pd.DataFrame({"id": ids + 1000, "day": days})
    for name, mean, between, within in (("weight", 80, 14, 1.5), ("sbp", 130, 15, 6)):
        own = random.normal(mean, between, subjects)[ids]
        rows[name] = (own + random.normal(0, within, len(ids))).round(1)
    truth = rows["weight"].copy()
    for name in ("weight", "sbp"):
        rows.loc[random.random(len(ids)) < 0.2, name] = np.nan
    return rows, truth
