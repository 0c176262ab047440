"""Loading each format beside pandas' reader and `to_sql`; and the memory of very large files."""

import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyreadstat
import sqlalchemy
from pyarrow import csv

from benchmarks.common import cohort, command, hide, scratch_database, table, timed

_KEYS = {"kind": "visits", "subject": "id", "time": "day"}
_FORMATS = {
    "csv": (lambda frame, path: frame.to_csv(path, index=False), pd.read_csv),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "xlsx": (
        lambda frame, path: frame.to_excel(path, index=False),
        lambda path: pd.read_excel(path, engine="calamine"),
    ),
    "sav": (pyreadstat.write_sav, pd.read_spss),
}
_RECORD = (
    '<Record type="HKQuantityTypeIdentifierHeartRate" sourceName="Watch" sourceVersion="10.1" '
    'unit="count/min" creationDate="{0}" startDate="{0}" endDate="{0}" value="{1}">\n'
    ' <MetadataEntry key="HKMetadataKeyHeartRateMotionContext" value="0"/>\n</Record>\n'
)


def formats(database, folder, frame):
    engine = sqlalchemy.create_engine(database.url.replace("postgresql:", "postgresql+psycopg:"))
    for ending, (write, read) in _FORMATS.items():
        write(frame, path := folder / f"visits.{ending}")
        ours = timed(lambda path=path, name=ending: database.load(name, path, **_KEYS))[0]
        peer = timed(lambda p=path, r=read, name=ending: r(p).to_sql(name, engine, index=False))[0]
        yield {"Format": ending, "`load`, s": ours, "pandas, s": peer, "Times faster": peer / ours}
    engine.dispose()


def write_until(path, frame, size):
    with path.open("wb") as file:
        while file.tell() < size:
            options = csv.WriteOptions(include_header=not file.tell())
            csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file, options)
            frame = frame.assign(id=frame["id"] + frame["id"].nunique())
    return path


def write_export(path, size):
    with path.open("w") as file:
        file.write('<HealthData locale="en_GB">\n')
        times = pd.date_range("2020-01-01", periods=size // 300, freq="30s")
        for at, time in enumerate(times.astype(str)):
            file.write(_RECORD.format(f"{time} +0000", 60 + at % 40))
        file.write("</HealthData>\n")
    return path


def large(database, folder, frame, size):
    keys = ("--subject=id", "--time=day")
    long = frame.melt(["id", "day"], var_name="question", value_name="answer").sort_values("id")
    for label, make, options in (
        ("visits", lambda: write_until(folder / "a.csv", frame, size), ("--kind=visits", *keys)),
        (
            "long survey",
            lambda: write_until(folder / "a.csv", long, size),
            ("--kind=surveys", *keys),
        ),
        ("Apple Health", lambda: write_export(folder / "export.xml", size), ()),
    ):
        yield label, command(database, "load", "large", make(), *options)
        database.dataset("large").drop()


def main():
    frame = hide(cohort(10_000, 10)[0], 0.2).astype({"id": int, "day": int})
    with scratch_database() as database, tempfile.TemporaryDirectory() as folder:
        database.load("warm", frame[:100], **_KEYS)
        table(formats(database, Path(folder), frame))
        small, big = (dict(large(database, Path(folder), frame, n)) for n in (10**8, 10**9))
    table({"Seconds": label, "100 MB": small[label], "1 GB": big[label]} for label in small)
