"""A refresh after 1,000 new rows, beside a fill of all million with the same model."""

import psycopg

from benchmarks.common import cohort, hide, scratch_database, table, timed

_KEYS = {"kind": "visits", "subject": "id", "time": "day"}


def measure(dataset, source, connection):
    model = dataset.train("med_impute").model_id
    connection.execute("vacuum analyze")
    full = timed(lambda: dataset.rollback(model))[0]
    idle = timed(dataset.refresh)[0]
    # The worst spread: each new row belongs to another subject, all of whose rows are filled again.
    connection.execute(
        f"insert into {source} (id, day, systolic) select 100 * n, 99999, 120 "
        "from generate_series(1, 1000) n"
    )
    seconds, outcome = timed(dataset.refresh)
    assert outcome.subjects == 1000
    return {
        "Source": dataset.name,
        "Full fill, s": full,
        "Refresh, s": seconds,
        "Times faster": full / seconds,
        "With no change, s": idle,
    }


def main():
    truth, categorical = cohort(100_000, 10)
    frame = hide(truth, 0.2).astype({"id": int, "day": int})
    with scratch_database() as db, psycopg.connect(db.url, autocommit=True) as connection:
        loaded = db.load("loaded", frame, categorical=categorical, **_KEYS)
        connection.execute(
            "create table visits as table pgmiss_data.loaded; "
            "alter table visits add primary key (id, day)"
        )
        attached = db.attach("attached", "visits", categorical=categorical, **_KEYS)
        sources = {loaded: "pgmiss_data.loaded", attached: "visits"}
        table(measure(dataset, source, connection) for dataset, source in sources.items())
