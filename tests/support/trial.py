"""A synthetic trial with each sort of categorical variable, for the tests of shares."""

import numpy as np
import pandas as pd
from scipy.special import expit

PAIN = ["none", "mild", "moderate", "severe"]
CODED = ["fell", "pregnant", "drug", "pain", "grade"]


def study(subjects=800, visits=6, seed=0):
    """A trial with each sort of variable that has levels. `fell` is a number, 0 or 1."""
    random, rows = np.random.default_rng(seed), subjects * visits
    ids, day = np.divmod(np.arange(rows), visits)
    frailty, treated, woman = random.normal(size=subjects)[ids], ids % 2 == 0, ids % 4 < 2
    pain = frailty + random.normal(0, 0.7, rows) * (1 + treated) - 0.15 * day * treated
    drug = random.integers(0, 6, rows) + 6 * (random.random(rows) < np.where(treated, 0.9, 0.1))
    columns = {
        "id": ids,
        "day": day,
        "arm": np.where(treated, "treated", "control"),
        "sex": np.where(woman, "f", "m"),
        "risk": frailty + random.normal(0, 0.4, rows),
        "fell": 1.0 * (random.random(rows) < expit(-2.3 + frailty / 2 + 0.2 * day * treated)),
        "pregnant": pd.array(woman & (random.random(rows) < 0.2), "boolean"),
        "drug": [f"drug {each}" for each in drug],
        "pain": pd.Categorical.from_codes(np.digitize(pain, [0, 0.5, 1.8]), PAIN, ordered=True),
        "grade": 1.0 + np.digitize(frailty + random.normal(0, 0.8, rows), [-1.5, -0.5, 0.5, 1.5]),
    }
    return pd.DataFrame(columns)


def with_gaps(truth, chance, names=CODED):
    random = np.random.default_rng(1)
    return truth.assign(**{n: truth[n].mask(random.random(len(truth)) < chance) for n in names})


def at_random(truth):
    return with_gaps(truth, expit(-0.6 + 0.8 * truth["risk"]))


def worst_error(truth, filled, rows=slice(None)):
    """The largest error of any level's share among those rows."""
    errors = [abs(filled["fell"][rows].mean() - truth["fell"][rows].mean())]
    for name in CODED[1:]:
        true, shown = (each[name][rows].value_counts(normalize=True) for each in (truth, filled))
        errors.append(true.sub(shown, fill_value=0).abs().max())
    return max(errors)
