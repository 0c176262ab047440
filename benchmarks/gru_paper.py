"""Tables 6 and 7 of the multimodal GRU's paper, on LifeSnaps."""

from functools import partial

import numpy as np
import pandas as pd

import pgmiss
from benchmarks.common import DATA, hide, present, table, timed

LIFESNAPS = "lifesnaps/daily_fitbit_sema_df_unprocessed.csv.gz"
VARIABLES = [
    *("steps", "calories", "bpm", "resting_hr", "rmssd", "nightly_temperature"),
    *("minutesAsleep", "minutesAwake", "sleep_efficiency", "full_sleep_breathing_rate"),
]
COMPARED = ("collaborative", "regression", "knn")
METHODS = (*COMPARED, "linear", "subject_mean", "med_impute", "multimodal_gru")
SEEDS = range(3)


def lifesnaps():
    raw = pd.read_csv(DATA / LIFESNAPS, parse_dates=["date"])
    raw = raw.assign(day=(raw["date"] - raw["date"].min()).dt.days)
    return raw.sort_values(["id", "day"], ignore_index=True)[["id", "day", *VARIABLES]]


def without_days(truth, seed):
    """Without a fifth of the days, in runs of three."""
    off = np.repeat(np.random.default_rng(seed).random(len(truth) // 3 + 1) < 0.2, 3)[: len(truth)]
    return truth.assign(**truth[VARIABLES].mask(pd.Series(off), axis=0))


def trial(truth, holed, method, **options):
    """The errors on the hidden cells, the fitted imputer, and the seconds to fit and to fill."""
    imputer = pgmiss.Imputer("id", "day", method=method, options=options)
    fitting = timed(partial(imputer.fit, holed))[0]
    filling, filled = timed(partial(imputer.transform, holed), 3)
    return (filled - truth).where(holed.isna())[VARIABLES], imputer, fitting, filling


def rmse(truth, errors):
    return float(np.sqrt(np.nanmean((pd.concat(errors) / truth[VARIABLES].std()) ** 2)))


def main():
    if not present(LIFESNAPS):
        return
    truth = lifesnaps()
    patterns = {
        "10% of cells": [hide(truth, 0.1, seed) for seed in SEEDS],
        "50% of cells": [hide(truth, 0.5, seed) for seed in SEEDS],
        "runs of days": [without_days(truth, seed) for seed in SEEDS],
    }
    trials = {
        (pattern, method): [trial(truth, holed, method) for holed in frames]
        for pattern, frames in patterns.items()
        for method in METHODS
    }
    errors = {key: [each[0] for each in done] for key, done in trials.items()}
    overall = {key: rmse(truth, each) for key, each in errors.items()}
    table(
        {"Hidden": pattern}
        | {method: overall[pattern, method] for method in METHODS}
        | {"Under the best of the first three": f"{1 - overall[pattern, METHODS[-1]] / best:.0%}"}
        for pattern in patterns
        for best in [min(overall[pattern, method] for method in COMPARED)]
    )

    first, shown = next(iter(patterns)), (*COMPARED, "multimodal_gru")
    each_variable = {
        method: (pd.concat(errors[first, method]) ** 2).mean() ** 0.5 for method in shown
    }
    rows = [
        {"Variable": name} | {method: float(each_variable[method][name]) for method in shown}
        for name in VARIABLES
    ]
    for label, at in (("Fit, ms", 2), ("Fill, ms", 3)):
        times = {m: 1000 * np.median([each[at] for each in trials[first, m]]) for m in shown}
        rows.append({"Variable": label} | times)
    table(rows)

    rows = []
    variants = [{"variant": each} for each in ("full", "S", "D", "SD")]
    for options in (*variants, {"split": "paper"}):
        done = [trial(truth, holed, "multimodal_gru", **options) for holed in patterns[first]]
        model = done[0][1].model_
        rows.append(
            {
                "Options": " ".join(f"`{name}={value}`" for name, value in options.items()),
                "RMSE": rmse(truth, [each[0] for each in done]),
                "Weights": model.summary()["weights"],
                "Fill, ms": 1000 * np.median([each[3] for each in done]),
                "Size, kB": len(model.to_bytes()) // 1000,
            }
        )
    table(rows)
