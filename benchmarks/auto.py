"""`auto` on six public panels under three patterns of hidden cells, beside peers in the same run.

The panels, patterns, scoring and peers are an outside scorer's, in the folder PGMISS_BENCH_SCORER.
The peers need the packages miceforest and pypots, and SAITS takes hours to train to its end.
PGMISS_BENCH_PEERS=0 takes their recorded errors.
"""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pgmiss
from benchmarks.common import DATA, table, timed
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.ingest.frame import Roles

SCORER = Path(os.environ.get("PGMISS_BENCH_SCORER", DATA.parent / "yardstick"))
KEYS = {"subject": "subject", "time": "time"}


def scorer():
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(SCORER))
    import panels
    import peers

    return panels, peers


def trust(data, holed, hidden):
    """The share of hidden numbers within their interval, and each variable's bias in standard
    errors, which are clustered by subject."""
    layout = Roles(*KEYS.values(), data.categorical).settle(holed)
    panel, places = layout.read(holed)
    fills = imputer_training.train(panel, "auto", FillPolicy(), {}).model.fill(panel)
    inside, biases = [], []
    for at, name in enumerate(layout.columns):
        if name in data.continuous and (cells := hidden[name].to_numpy()).any():
            truth, rows = data.frame[name].to_numpy()[cells], places[cells]
            lower, upper = fills.bounds[:, at, rows]
            inside.append((lower <= truth) & (truth <= upper))
            errors = fills.values[at, rows] - truth
            by_subject = np.bincount(panel.subject_of_row[rows], errors - errors.mean())
            biases.append(errors.sum() / np.linalg.norm(by_subject))
    return np.concatenate(inside).mean(), biases


def main():
    if not SCORER.exists():
        print("Skipped: there is no scorer in PGMISS_BENCH_SCORER.")
        return
    panels, peers = scorer()
    seed, live = (
        int(os.environ.get("PGMISS_BENCH_SEED", 0)),
        os.environ.get("PGMISS_BENCH_PEERS") != "0",
    )
    recorded = (
        pd.read_csv(SCORER / "peer_scores.csv").groupby(["panel", "pattern"])[["mae", "rmse"]].min()
    )
    pgmiss.impute(pgmiss.make_cohort(100), subject="patient", time="seen_on")
    rows, seconds, biases = [], {}, []
    for name, read in panels.PANELS.items():
        data = read()
        for pattern in panels.PATTERNS:
            hidden = panels.hide(data, pattern, seed)
            holed = data.frame.assign(**data.frame[data.variables].mask(hidden))
            ours = partial(pgmiss.impute, holed, **KEYS, categorical=data.categorical)
            methods = {f"auto, {each}": partial(ours, estimate=each) for each in ("median", "mean")}
            for peer in (
                "subject_median",
                "subject_mean",
                "linear",
                *("miceforest", "saits", "saits_full") * live,
            ):
                methods[peer] = partial(peers.PEERS[peer], replace(data, frame=holed))
            filled = []
            for method, fill in methods.items():
                took, result = timed(fill)
                seconds[method] = seconds.get(method, 0) + took
                filled.append(result)
            # A category's error is that of its likeliest level, which the median gives.
            filled[1] = filled[1].assign(**filled[0][data.categorical])
            errors = [panels.score(data, hidden, each) for each in filled]
            # The recorded ones are for seed 0, and include peers that are not run here.
            best = np.min(errors[2:] + [recorded.loc[name, pattern]] * (seed == 0), axis=0)
            covered, bias = trust(data, holed, hidden)
            biases += bias
            row = {
                "Panel": name,
                "Hidden": pattern,
                "MAE": errors[0][0],
                "Best peer's MAE": best[0],
            }
            rows.append(
                row
                | {"RMSE": errors[1][1], "Best peer's RMSE": best[1], "Covered": f"{covered:.1%}"}
            )
    table(rows)
    # PhysioNet has no recorded run of SAITS to its end, and a brief one would flatter `auto`.
    found = pd.DataFrame(rows).query("Panel != 'physionet'")
    for error in ("MAE", "RMSE"):
        ratios = found[error] / found[f"Best peer's {error}"]
        lowest = f"lowest in {(ratios < 1).sum()} of {len(ratios)}"
        print(f"{error}, but for physionet: {lowest}; {1 - ratios.mean():.1%} lower on average.")
    beyond = [int((np.abs(biases) > limit).sum()) for limit in (1.96, 3)]
    print(
        f"Of {len(biases)} biases, {beyond[0]} pass 1.96 standard errors, and {beyond[1]} pass 3."
    )
    table([{f"{method}, s": took for method, took in seconds.items()}])
