"""Loading and merging device readings, beside pandas."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import sqlalchemy
from pyarrow import Table, csv

from benchmarks.common import command, scratch_database, table, timed

_ZONE = "America/New_York"
_OPTIONS = {"kind": "readings", "subject": "id", "time": "at", "timezone": _ZONE}
_MEASURES = {"amount": ["steps"], "level": ["heart_rate", "temperature"]}
# Variable, device, and minutes between readings: 200 readings a day.
_FEEDS = [
    ("heart_rate", "watch", 15),
    ("heart_rate", "band", 30),
    ("heart_rate", "cuff", 720),
    ("temperature", "watch", 240),
    ("steps", "watch", 60),
    ("steps", "phone", 60),
]


def feed(subjects, days=100):
    """Made-up readings over a change of clocks, a hundredth of them sent twice."""
    random, parts = np.random.default_rng(0), []
    for variable, device, minutes in _FEEDS:
        at = pd.date_range(
            "2024-02-01 05:00Z", periods=days * 1440 // minutes, freq=f"{minutes}min"
        )
        part = pd.DataFrame({"at": at, "variable": variable, "device": device})
        parts.append(part.assign(end_time=(at + at.freq).where(part["variable"] == "steps")))
    one = pd.concat(parts).sort_values("at", kind="stable")
    frame = one.iloc[np.tile(np.arange(len(one)), subjects)].reset_index(drop=True)
    frame["id"] = np.repeat(np.arange(subjects), len(one))
    frame["value"] = np.round(random.gamma(9, 9, len(frame)))
    return frame.iloc[np.repeat(frame.index, 1 + (random.random(len(frame)) < 0.01))]


def group(rows):
    """The same result in pandas. It relies on this feed's intervals being aligned."""
    rows = rows.drop_duplicates(["id", "at", "variable", "device"], keep="last")
    rows = rows.assign(day=rows["at"].dt.tz_convert(_ZONE).dt.tz_localize(None).dt.floor("D"))
    amount, keys = rows["variable"] == "steps", ["id", "day", "variable"]
    levels = rows[~amount].groupby([*keys, "device"])["value"].mean().groupby(keys).mean()
    amounts = rows[amount].groupby([*keys, "at"])["value"].mean().groupby(keys).sum()
    return pd.concat([levels, amounts]).unstack().sort_index()


def loading(db, engine):
    frame = feed(50)
    slow = timed(lambda: frame.to_sql("plain", engine, index=False))[0]
    seconds = timed(lambda: db.load("frame", frame, **_OPTIONS, **_MEASURES))[0]
    return {
        "Readings": len(frame),
        "`load`, s": seconds,
        "`to_sql`, s": slow,
        "Times faster": slow / seconds,
    }


def from_files(db):
    flags = [f"--{name}={value}" for name, value in _OPTIONS.items()]
    flags += [f"--{name}={','.join(value)}" for name, value in _MEASURES.items()]
    with tempfile.TemporaryDirectory() as folder:
        for subjects in (50, 500):
            frame, file = feed(subjects), Path(folder, "feed.csv")
            csv.write_csv(Table.from_pandas(frame, preserve_index=False), file)
            yield {
                "Readings": len(frame),
                "`pgmiss load`, s": command(db, "load", f"r{subjects}", file, *flags),
                "Again with `--append`, s": command(db, "load", f"r{subjects}", file, "--append"),
            }


def merging(db, engine, connection):
    query = "select id, at, variable, device, value from pgmiss_data.r500"

    def by_copy():
        with connection.cursor().copy(f"copy ({query}) to stdout (format csv, header)") as copy:
            text = io.BytesIO(b"".join(copy))
        return group(pd.read_csv(text, engine="pyarrow"))

    connection.execute("vacuum analyze")
    seconds, ours = timed(db.dataset("r500").dedup)
    for peer, work in (
        ("`read_sql`", lambda: group(pd.read_sql(query, engine))),
        ("COPY", by_copy),
    ):
        slow, theirs = timed(work)
        np.testing.assert_allclose(ours[theirs.columns], theirs)
        yield {
            "pandas, through": peer,
            "Its seconds": slow,
            "`_dedup`, all live": seconds,
            "Times faster": slow / seconds,
        }


def scanning(db, connection):
    def seconds(query):
        return timed(lambda: connection.execute(query).fetchall(), 9)[0] * 1000

    for name in ("r50", "r500"):
        one = f"select * from pgmiss.{name}_dedup where id = 7"
        live = seconds(one)
        stored_in = timed(db.dataset(name).refresh)[0]
        connection.execute(f"create table copy_{name} as table pgmiss.{name}_dedup")
        connection.execute("vacuum analyze")
        view, plain = (
            seconds(f"select avg(steps), avg(heart_rate) from {each}")
            for each in (f"pgmiss.{name}_dedup", f"copy_{name}")
        )
        yield {
            "Subjects": name[1:],
            "Catching up, s": stored_in,
            "Scan, ms": view,
            "Plain table, ms": plain,
            "Ratio": view / plain,
            "One subject, stored, ms": seconds(one),
            "One subject, live, ms": live,
        }


def main():
    with (
        scratch_database() as db,
        psycopg.connect(db.url, autocommit=True, prepare_threshold=None) as connection,
    ):
        engine = sqlalchemy.create_engine(db.url.replace("postgresql", "postgresql+psycopg", 1))
        table([loading(db, engine)])
        table(from_files(db))
        table(merging(db, engine, connection))
        table(scanning(db, connection))
