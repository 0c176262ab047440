"""Whole runs beside peers that need the outside scorer, and the packages pypots and miceforest."""

import subprocess
import sys
from dataclasses import replace

import numpy as np

import pgmiss
from benchmarks.auto import SCORER, scorer
from benchmarks.common import DATA, command, scratch_database, table, timed

_SCRIPT = """
import sys, miceforest, pandas
rows = pandas.read_csv(sys.argv[1]).astype({"sex": "category"})
rows = rows.drop(columns=["id", "day"]).rename(columns=lambda name: name.replace(".", "_"))
kernel = miceforest.ImputationKernel(rows, mean_match_candidates=0, random_state=0)
kernel.mice(3)
kernel.complete_data().to_csv(sys.stdout)
"""


def whole_process():
    file = DATA / "pbcseq/pbcseq.csv"
    with scratch_database() as database:
        database.load("d", file, kind="visits", subject="id", time="day").train()
        runs = (
            lambda: command(database, "train", "d", "--force"),
            lambda: subprocess.check_output([sys.executable, "-c", _SCRIPT, file]),
        )
        turns = [[timed(run)[0] for run in runs] for _ in range(9)]
    ours, theirs = np.median(turns, axis=0).tolist()
    return {
        "`pgmiss train`, s": ours,
        "A miceforest script, s": theirs,
        "Times faster": theirs / ours,
    }


def physionet():
    panels, peers = scorer()
    data = panels.PANELS["physionet"]()
    hidden = panels.hide(data, "cells10", 0)
    holed = data.frame.assign(**data.frame[data.variables].mask(hidden))

    def ours(given):
        keys = {"subject": "subject", "time": "time", "categorical": data.categorical}
        return pgmiss.impute(given.frame, method="med_impute", **keys)

    ours(replace(data, frame=holed[:500]))
    for name, fill in (
        ("med_impute", ours),
        ("linear", peers.linear),
        ("SAITS, 30 epochs", peers.saits),
    ):
        seconds, filled = timed(lambda fill=fill: fill(replace(data, frame=holed)))
        yield {"Method": name, "Seconds": seconds, "RMSE": panels.score(data, hidden, filled)[1]}


def main():
    if not SCORER.exists():
        print("Skipped: there is no scorer in PGMISS_BENCH_SCORER.")
        return
    table([whole_process()])
    table(physionet())
