"""The surveys that the benchmarks of outcomes share."""

import pandas as pd

import pgmiss
from benchmarks.common import DATA
from pgmiss.ingest.frame import Roles

SOCCER, COVID = "soccermon/master_dataset.csv.gz", "covid_ema/clean_ema.csv"


def paper_cohort():
    """Made up, in the shape of the LSTM paper's."""
    frame = pgmiss.make_surveys(5970, 65, entries=74, missing=0.7)
    return frame.rename(columns={"athlete": "id"})


def soccer():
    """The days with an answer, without the columns that look ahead."""
    frame = pd.read_csv(DATA / SOCCER, parse_dates=["date"]).dropna(subset="readiness")
    frame = frame.drop(columns=frame.filter(like="within").columns)
    return frame.rename(columns={"player_id": "id"}).sort_values(["id", "date"], ignore_index=True)


def covid():
    raw = pd.read_csv(DATA / COVID)
    frame = raw.filter(regex=r"^Q\d+$").assign(id=raw["ID"], date=pd.to_datetime(raw["time"]))
    return frame.drop_duplicates(["id", "date"]).sort_values(["id", "date"], ignore_index=True)


def as_panel(frame):
    return Roles("id", "date").settle(frame).read(frame)[0]
