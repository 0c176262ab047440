"""One subject and twenty from every view, at two sizes; and whole scans beside the source's."""

import numpy as np
import psycopg

import pgmiss
from benchmarks.common import scratch_database, table, timed
from benchmarks.shapes import panel

_KEYS = {"subject": "id", "time": "day"}
_WHO = {"one": "= 77", "20": f"in ({', '.join(str(40 * n + 1) for n in range(20))})"}
_VIEWS = {
    "visits": ("imputed", "cells", "missingness", "by_subject"),
    "attached": ("imputed", "cells"),
    "surveys": ("imputed", "cells", "missingness", "predicted", "forecast", "issued", "draws"),
    "readings": ("imputed", "dedup", "dedup_cells"),
}


def make(database, connection, subjects):
    frame = panel(subjects, 10, 13)
    database.load("visits", frame, kind="visits", **_KEYS).train("linear")
    connection.execute(
        "create table own as table pgmiss_data.visits; alter table own add primary key (id, day)"
    )
    database.attach("attached", "own", kind="visits", **_KEYS).train("linear")
    few = frame.iloc[: len(frame) // 5, :6]
    surveys = database.load(
        "surveys", few, kind="surveys", step=4, outcome="x0", horizon="next", **_KEYS
    )
    surveys.train("linear", predictor="last", draws=2)
    database.load(
        "readings", few, kind="readings", step=4, level=list(few.columns[2:]), **_KEYS
    ).train("linear")
    connection.execute("vacuum analyze")


def milliseconds(connection, query):
    return 1000 * timed(lambda: connection.execute(query).fetchall(), 7)[0]


def scans(connection):
    for label, columns in (
        ("one mean", "avg(x0)"),
        ("13 means", ", ".join(f"avg(x{n})" for n in range(13))),
    ):
        for name, source in (("visits", "pgmiss_data.visits"), ("attached", "own")):
            ours, plain = (
                milliseconds(connection, f"select {columns} from {each}")
                for each in (f"pgmiss.{name}_imputed", source)
            )
            kind = name.replace("visits", "loaded")
            yield {
                "Source": kind,
                "Query": label,
                "`_imputed`, ms": ours,
                "The source, ms": plain,
                "Ratio": ours / plain,
            }


def main():
    pgmiss.impute(pgmiss.make_cohort(20), subject="patient", time="seen_on")
    found = {}
    for subjects in (10_000, 100_000):
        with (
            scratch_database() as db,
            psycopg.connect(db.url, autocommit=True, prepare_threshold=None) as connection,
        ):
            make(db, connection, subjects)
            for name, views in _VIEWS.items():
                for view in views:
                    times = [
                        milliseconds(
                            connection, f"select * from pgmiss.{name}_{view} where id {who}"
                        )
                        for who in _WHO.values()
                    ]
                    found.setdefault(f"{name}: `_{view}`", []).append(times)
            if subjects == 100_000:
                table(scans(connection))
    header = [f"{who}, {size}, ms" for who in _WHO for size in ("small", "large")]
    table(
        {"View": view} | dict(zip(header, np.ravel(times, "F").tolist(), strict=True))
        for view, times in found.items()
    )
