"""The rules that merge devices: Tables 4 and 5 of the multimodal GRU's paper, and `learned`."""

import numpy as np
import pandas as pd

import pgmiss
from benchmarks.common import DATA, present, scratch_database, table
from pgmiss.synthetic.readings import ZONE

OXIMETERS = "oximeters/oximeters_merged.csv.gz"
_KEYS = {"kind": "readings", "subject": "person", "time": "at", "replace": True}
_LEVELS = ["SpO2", "Pulse"]


def oximeters():
    raw = pd.read_csv(DATA / OXIMETERS).dropna().drop_duplicates(["subject", "Time"], keep="last")
    raw = raw.assign(person=raw["subject"], at=pd.to_timedelta(raw["Time"].str.strip()))
    long = raw.melt(["person", "at"], [f"{name} {n}" for name in _LEVELS for n in "1245"])
    long[["variable", "device"]] = long["variable"].str.split(expand=True)
    return long


def forecasts(db, name, frame, variables, **options):
    for rule in ("mean", "median", "quartile:1", "quartile:3"):
        dataset = db.load(name, frame, rule=rule, **_KEYS, **options)
        dataset.train("multimodal_gru", force=True)
        scores = dataset.scores().query("published and not baseline and 'forecast' < metric < 'g'")
        yield {"Rule": f"`{rule}`"} | {
            variable: " / ".join(
                f"{each:,.0f}" if each >= 100 else f"{each:#.3g}"
                for each in scores[scores["variable"] == variable]["value"]
            )
            for variable in variables
        }


def drop_outs(db, frame, seed):
    """Each device is off for each half minute with a chance of a half."""
    spell = frame.groupby(["person", "device", frame["at"].dt.floor("30s")]).ngroup()
    on = (np.random.default_rng(seed).random(spell.max() + 1) < 0.5)[spell]
    worn = frame[on].groupby(["person", "at"])["device"].agg(frozenset)
    switched = worn != worn.groupby("person").shift()
    for rule in ("mean", "median", "learned"):
        full, partial = (
            db.load("drops", rows, rule=rule, step="1 second", level=_LEVELS, **_KEYS)
            .dedup()
            .set_index(["person", "at"])
            .reindex(worn.index)
            for rows in (frame, frame[on])
        )
        error = partial - full
        jump = error.groupby("person").diff()[switched]
        yield {"Rule": f"`{rule}`"} | {
            f"{name}: {label}": each[name].abs().mean()
            for name in _LEVELS
            for label, each in (("error", error), ("jump", jump))
        }


def main():
    with scratch_database() as db:
        if present(OXIMETERS):
            frame = oximeters()
            table(forecasts(db, "oxygen", frame, _LEVELS, step="5 seconds", level=_LEVELS))
            trials = pd.DataFrame(row for seed in range(5) for row in drop_outs(db, frame, seed))
            table(trials.groupby("Rule", as_index=False, sort=False).mean().to_dict("records"))
        options = {"timezone": ZONE, "amount": ["steps"], "level": ["*"]}
        frame = pgmiss.make_readings(26, 300)
        table(forecasts(db, "wear", frame, ["sleep_minutes", "steps"], **options))
