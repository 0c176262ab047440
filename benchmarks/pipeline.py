"""From a table to a filled view, beside pandas and KNNImputer; and the time outside the method."""

import io
from functools import partial

import pandas as pd
import psycopg
import sqlalchemy

from benchmarks.common import cohort, hide, knn_imputer, scratch_database, table, timed
from pgmiss.jobs.filling import Models

_KEYS = {"kind": "visits", "subject": "id", "time": "day"}


def make_table(database, connection, subjects):
    truth, categorical = cohort(subjects, 10)
    frame = hide(truth, 0.2).astype({"id": int, "day": int})
    loaded = database.load(f"loaded{subjects}", frame, categorical=categorical, **_KEYS)
    connection.execute(
        f"create table t{subjects} as table pgmiss_data.{loaded.name}; "
        f"alter table t{subjects} add primary key (id, day); analyze t{subjects}"
    )
    return loaded, categorical


def against_pandas(database, connection):
    loaded, categorical = make_table(database, connection, 5000)
    engine = sqlalchemy.create_engine(database.url.replace("postgresql:", "postgresql+psycopg:"))
    loaded.train()

    def theirs():
        filled = knn_imputer(pd.read_sql("table t5000", engine), categorical)
        filled.to_sql("filled", engine, index=False)

    ours = timed(lambda: database.attach("d", "t5000", categorical=categorical, **_KEYS).train())[0]
    slow = timed(theirs)[0]
    engine.dispose()
    return {"`attach` and `train`, s": ours, "The peers, s": slow, "Times faster": slow / ours}


def copy_out(connection, source):
    with connection.cursor().copy(f"copy {source} to stdout") as copy:
        (text := io.BytesIO()).writelines(copy)
    return text.getvalue()


def plain_copy(connection, source, texts=None):
    """`source` out; and into tables with no index, the same or else `texts`, by their tables."""
    with connection.transaction():
        text = copy_out(connection, source)
        for like, rows in (texts or {source: text}).items():
            connection.execute(f"create table copied (like {like})")
            with connection.cursor().copy("copy copied from stdin") as copy:
                copy.write(rows)
            connection.execute("drop table copied")


def outside_the_method(database, connection, subjects):
    """A fill of everyone, with the method's own work replaced by its remembered results."""
    loaded, categorical = make_table(database, connection, subjects)
    attached = database.attach(
        f"attached{subjects}", f"t{subjects}", categorical=categorical, **_KEYS
    )
    for dataset in (loaded, attached):
        model, remembered, real = dataset.train("linear").model_id, {}, Models.fill

        def fill(self, rows, level, remembered=remembered, real=real):
            key = rows.panel.subjects[0], len(rows.panel)
            return remembered.get(key) or remembered.setdefault(key, real(self, rows, level))

        Models.fill = fill
        try:
            dataset.rollback(model)
            connection.execute("vacuum")
            ours = timed(lambda dataset=dataset, model=model: dataset.rollback(model))[0]
        finally:
            Models.fill = real
        query = "select id from pgmiss_private.dataset where name = %s"
        [number] = connection.execute(query, [dataset.name]).fetchone()
        tables = (f"pgmiss_private.{part}_{number}" for part in ("fills", "bounds", "subjects"))
        results = {name: copy_out(connection, name) for name in tables}
        plain, alike = (
            timed(partial(plain_copy, connection, f"t{subjects}", texts), 3)[0]
            for texts in (None, results)
        )
        yield {
            "Rows": 10 * subjects,
            "Source": dataset.name.rstrip("0123456789"),
            "Seconds": ours,
            "COPY, source in": plain,
            "Ratio": ours / plain,
            "COPY, results in": alike,
            "Its ratio": ours / alike,
        }


def main():
    with scratch_database() as db, psycopg.connect(db.url, autocommit=True) as connection:
        table(row for n in (10_000, 100_000) for row in outside_the_method(db, connection, n))
        table([against_pandas(db, connection)])
