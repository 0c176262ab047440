"""What each part of a fill costs, and the same fill on a Dask cluster of this machine's
processes."""

import os
import time
from unittest.mock import patch

import psycopg
from distributed import LocalCluster

from benchmarks.common import scratch_database, table
from benchmarks.shapes import panel

# As docs/scale.md starts a Dask worker.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_MMAP_THRESHOLD_": "33554432"}


def stages(dataset, model, cluster):
    marks = {}
    dataset.rollback(
        model, cluster=cluster, on_stage=lambda stage: marks.setdefault(stage, time.perf_counter())
    )
    return {
        "Batches, s": marks["Publishing"] - marks["Filling"],
        "Publishing, s": time.perf_counter() - marks["Publishing"],
    }


def main():
    with scratch_database() as db, psycopg.connect(db.url, autocommit=True) as connection:
        dataset = db.load("d", panel(100_000, 10, 13), kind="visits", subject="id", time="day")
        model = dataset.train().model_id
        query = (
            "select sum(pg_total_relation_size(oid)) / 1e6 from pg_class where relkind = 'r' and "
            "relnamespace = %s::regnamespace"
        )
        sizes = {
            s: float(connection.execute(query, [s]).fetchone()[0])
            for s in ("pgmiss_data", "pgmiss_private")
        }
        rows = [{"On": "threads"} | stages(dataset, model, None)]
        cores = len(os.sched_getaffinity(0))
        options = {
            "threads_per_worker": 1,
            "dashboard_address": None,
            "env": {"PGMISS_THREADS": "1"},
        }
        with (
            patch.dict(os.environ, _ALLOCATOR),
            LocalCluster(n_workers=cores, host="127.0.0.1", **options) as cluster,
        ):
            stages(dataset, model, cluster.scheduler_address)
            connection.execute("vacuum")
            rows.append(
                {"On": f"{cores} Dask workers"} | stages(dataset, model, cluster.scheduler_address)
            )
        table(rows)
        table(
            [{"The source, MB": sizes["pgmiss_data"], "The results, MB": sizes["pgmiss_private"]}]
        )
