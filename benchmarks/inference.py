"""Whether pooled 95% intervals cover the truth, with 30% missing at random. Needs no database."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, signal, special

import pgmiss
from benchmarks.common import table
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from pgmiss.inference.draws import MultipleImputer
from pgmiss.ingest.frame import Roles

RUNS, DRAWS, SLOPE = 600, 10, 0.5
# The column with gaps, and its true mean.
SCENARIOS = {
    "outcome missing": ("y", 1.0),
    "covariate missing": ("x", 0.0),
    "skewed outcome missing": ("y", 1.0),
    "yes-or-no covariate missing": ("x", 0.5),
    "outcome missing after dropout": ("y", 1.0),
}


def study(scenario, seed, subjects=100, visits=5):
    """y = 1 + x / 2 + errors. Both have a level for each subject, and a drift."""
    random, shape = np.random.default_rng(seed), (subjects, visits)

    def training_set():
        drift = signal.lfilter([0.8], [1, -0.6], random.normal(size=(subjects, visits + 20)))
        return 0.6 * random.normal(size=(subjects, 1)) + 0.8 * drift[:, -visits:]

    x, errors = training_set(), 0.8 * training_set()
    x = 1.0 * (x > 0) if "yes-or-no" in scenario else x
    errors = np.exp(errors * 0.75) - np.exp(0.18) if "skewed" in scenario else errors
    columns = {"x": x, "y": 1 + SLOPE * x + errors}
    lacking = SCENARIOS[scenario][0]
    # Gaps follow what is observed: the other column, or the outcome at the visit before.
    cause, luck = columns["y" if lacking == "x" else "x"], random.random(shape)
    if "dropout" in scenario:
        cause = np.column_stack([np.full(subjects, -np.inf), columns["y"][:, :-1]])
        gone = np.maximum.accumulate(luck < special.expit(cause - 2.85), axis=1)
    else:
        shift = optimize.brentq(lambda at: special.expit(cause + at).mean() - 0.3, -9, 9)
        gone = luck < special.expit(cause + shift)
    columns[lacking] = np.where(gone, np.nan, columns[lacking])
    keys = {
        "id": np.repeat(np.arange(subjects), visits),
        "day": np.tile(np.arange(visits), subjects),
    }
    return pd.DataFrame(keys | {name: each.ravel() for name, each in columns.items()})


def analyse(frame, lacking):
    """The mean of the column with gaps, and the slope, with errors clustered by subject."""
    clustered = {
        "cov_type": "cluster",
        "cov_kwds": {"groups": frame["id"].to_numpy()},
        "use_t": True,
    }
    x = np.column_stack([np.ones(len(frame)), frame["x"]])
    return [
        sm.OLS(frame[lacking].to_numpy(), x[:, :1]).fit(**clustered),
        sm.OLS(frame["y"].to_numpy(), x).fit(**clustered),
    ]


def imputations(frame, count, seed):
    layout = Roles("id", "day").settle(frame)
    panel, places = layout.read(frame)
    fills = Model.fit(panel, "linear", FillPolicy(), {}).fill(panel)
    for cells in MultipleImputer.fit(panel, count, {}, seed, None).draw(panel, fills):
        fills.values[fills.filled] = cells
        yield layout.write(frame, fills, places)


def run(scenario, seed, draws=DRAWS):
    """For the mean and the slope: the pooled error, and whether two intervals cover the truth."""
    frame, (lacking, mean) = study(scenario, seed), SCENARIOS[scenario]
    fits = zip(*(analyse(each, lacking) for each in imputations(frame, draws, seed)), strict=True)
    results = []
    for each, rows, truth in zip(
        fits, analyse(frame.dropna(), lacking), (mean, SLOPE), strict=True
    ):
        pooled, (low, high) = pgmiss.pool(each).iloc[-1], rows.conf_int()[-1]
        covers = pooled["lower"] <= truth <= pooled["upper"]
        results.append([pooled["estimate"] - truth, covers, low <= truth <= high])
    return results


def main(runs=RUNS):
    # Many small studies: one process for each core, and one thread in each.
    os.environ["PGMISS_THREADS"] = "1"
    rows = []
    for scenario in SCENARIOS:
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            results = np.array(
                list(pool.map(run, [scenario] * runs, range(runs), chunksize=10)), float
            )
        row = {"Scenario": scenario}
        for name, (bias, ours, theirs) in zip(("Mean", "Slope"), results.mean(axis=0), strict=True):
            row |= {f"{name}: bias": f"{bias:+.3f}", f"{name}: covered": f"{ours:.1%}"}
            row[f"{name}: by complete rows"] = f"{theirs:.1%}"
        rows.append(row)
    table(rows)
