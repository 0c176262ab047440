"""pgbench reads the views and writes the sources, while three workers retrain and refresh."""

import os
import subprocess
import time

from pgmiss.db import embedded
from tests.support.database import with_login
from tests.support.environment import LONG
from tests.support.processes import until

SECONDS = 600 if LONG else 8
SIZE = """
    select sum(pg_total_relation_size(oid))::bigint from pg_class
    where relnamespace = 'pgmiss_private'::regnamespace and relkind = 'r' and relname !~ '^issued'
"""
# They keep to a fixed set of keys, so that nothing has a reason to grow.
WRITES = """
    \\set id random(1, 5)
    \\set n random(0, 30)
    \\set x random(20, 90)
    update pgmiss_data.visits set bmi = nullif(:x, 20) where id = :id * 5 and extract(day from day) = :n;
    update own_visits set glucose = nullif(:x, 21) where id = :id * 5 and extract(day from day) = :n;
    delete from pgmiss_data.feed where id = :id and device = 'bench' || :n;
    insert into pgmiss_data.feed (id, day, variable, device, value)
        select :id, min(day) + :n * interval '12 hours', 'weight', 'bench' || :n, :x from pgmiss_data.feed where id = :id;
    delete from pgmiss_data.diary where id = :id and extract(day from day) = :n;
    insert into pgmiss_data.diary (id, day, condition)
        select :id, min(day) + :n * interval '1 day', :x % 10 from pgmiss_data.diary where id = :id on conflict do nothing;
"""


def test_under_load_nothing_fails_or_blocks_and_storage_is_bounded(
    everything, sql, admin, direct_url, start, tmp_path
):
    reads = ["\\set id random(1, 5)"]
    for name, dataset in everything.items():
        sql(f"grant select on {dataset.table} to reader")
        dataset.grant_read("reader")
        reads += [
            f"select count(t::text) from pgmiss.{name}_imputed t;",
            f"select * from pgmiss.{name}_cells where id = :id;",
        ]
    reads += [
        "select * from pgmiss.diary_forecast;",
        "select * from pgmiss.visits_draws where id = :id;",
        "table pgmiss.datasets;",
    ]
    workers = [start() for _ in range(3)]

    def pgbench(role, script, rate, settings):
        (file := tmp_path / f"{role}.sql").write_text(script)
        program = (admin.server.programs or embedded.binaries()) / "pgbench"
        arguments = [
            "--no-vacuum",
            "--client=2",
            f"--rate={rate}",
            "--latency-limit=5000",
            f"--time={SECONDS}",
            f"--file={file}",
        ]
        return subprocess.Popen(
            [program, *arguments, with_login(direct_url, role)], env=os.environ | {"PGOPTIONS": settings},
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        )  # fmt: skip

    # Any wait for a lock is then an error.
    benches = [
        pgbench("reader", "\n".join(reads), 2, "-c lock_timeout=1"),
        pgbench("owner", WRITES, 20, ""),
    ]
    sizes = []
    while all(each.poll() is None for each in benches):
        for dataset in everything.values():
            dataset.queue_train(force=True)
        sizes.append(sql.one(SIZE))
        time.sleep(5 if LONG else 2)
    for each in benches:
        said = each.communicate()[0]
        print(said)
        assert (each.returncode, "error" in said, "number of failed transactions: 0 " in said) == (
            0,
            False,
            True,
        )

    until(
        lambda: (
            not sql("select from pgmiss.jobs where finished_at is null")
            and not sql("table pgmiss.problems")
        )
    )
    assert sql("select error from pgmiss.jobs where status <> 'succeeded' or attempts > 1") == []
    assert sql.one("select deadlocks from pg_stat_database where datname = current_database()") == 0
    assert [each.poll() for each in workers] == [None] * 3
    assert (
        sql.one(
            "select max(n) from (select count(*) n from pgmiss.models group by dataset, is_predictor) kept"
        )
        <= 6
    )
    for (log,) in sql("select tablename from pg_tables where tablename ~ '^(changes|unmerged)_'"):
        until(lambda log=log: not sql(f"table pgmiss_private.{log}"))
    if LONG:
        third = len(sizes) // 3
        print("Bytes:", max(sizes[:third]), max(sizes[third:-third]), max(sizes[-third:]))
        print("Jobs:", sql.one("select max(id) from pgmiss.jobs"))
        assert max(sizes[-third:]) < 1.2 * max(sizes[third:-third])
