"""The files in jobs/ and docker/, and what BI tools do when they connect."""

import re
import subprocess

import pytest
import sqlalchemy
import yaml

import pgmiss
from pgmiss.db import embedded
from tests.support.data import KEYS
from tests.support.database import contents, pgbouncer, views_of, with_login
from tests.support.environment import ROOT


def test_the_nightly_file_and_its_example_apply(db, visits, cli, csv):
    for name in ("clinic", "other"):
        db.load(name, visits, **KEYS)
    cli("schedule", "apply", ROOT / "jobs/nightly.toml")
    assert db.schedules()["cron"].tolist() == ["0 2 * * *"] * 2
    text = re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", (ROOT / "jobs/nightly.toml").read_text())
    assert "Sun" in cli("schedule", "apply", csv("\ufeff" + text.replace("\n", "\r\n"), "s.toml"))
    assert db.schedules()["timezone"].tolist() == ["Europe/Oslo", "UTC"]
    cli("schedule", "remove", "clinic")
    assert "clinic" not in cli("schedule")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("cron = 'often'", "not a cron line"),
        ("cron = 2", "schedule 2: .*cron as text"),
        ("cron = '@daily'\nzone = 'UTC'", "unknown field `zone`"),
        ("cron = ", "line 8"),
        ("", "schedule 2: .*missing required field `cron`"),
    ],
)
def test_one_wrong_schedule_applies_none(db, visits, csv, second, message):
    db.load("d", visits, **KEYS)
    head = "[[schedule]]\ndataset = 'd'\ntask = 'train'\n"
    with pytest.raises(pgmiss.InputError, match=message):
        db.apply_schedules(csv(f"{head}cron = '@daily'\n{head}{second}\n", "s.toml"))
    assert db.schedules().empty


def test_the_deployment_files_use_valid_commands(cli):
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    pod = yaml.safe_load((ROOT / "jobs/cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    commands = [services[name]["command"] for name in ("init", "worker")]
    commands.append(pod["template"]["spec"]["containers"][0]["args"])
    for name in ("crontab", "pgmiss-worker.service"):
        commands.append(
            re.search(r"bin/pgmiss ([-\w ]+)", (ROOT / "jobs" / name).read_text())[1].split()
        )
    for command in commands:
        assert "Usage:" in cli(*command, "--help")


def test_the_docker_owner_script_makes_a_database_that_init_accepts(admin):
    psql = [(admin.server.programs or embedded.binaries()) / "psql", "-v", "ON_ERROR_STOP=1"]
    script = ["-f", ROOT / "docker/owner.sql", admin.url]
    subprocess.check_output([*psql, *script], env={"PGMISS_PASSWORD": "secret"})
    assert pgmiss.connect(with_login(admin.url, "health", "health")).install()


def test_everything_survives_a_dump_and_a_restore_under_another_owner(
    everything, sql, direct_url, new_database, login, admin
):
    programs, copy = (
        admin.server.programs or embedded.binaries(),
        new_database("template0", "stranger"),
    )
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", direct_url])
    subprocess.run(
        [programs / "pg_restore", "--no-owner", "--exit-on-error", "-d", copy],
        input=dump,
        check=True,
    )
    there = login(database=copy)
    for name, dataset in everything.items():
        restored = pgmiss.connect(copy).dataset(name)
        for view in views_of(sql, name):
            assert contents(there, view) == contents(sql, view)
        assert restored.status()["state"] == "fresh"
        for each, session in ((dataset, sql), (restored, there)):
            session(
                f"delete from {dataset.table} where id = 1 and day = (select min(day) from {dataset.table} where id = 1)"
            )
            assert each.refresh().subjects == 1
        assert contents(there, f"{name}_cells") == contents(sql, f"{name}_cells")
        assert restored.train(force=True).published


def test_renamed_tables_and_columns_keep_working_or_say_how_to_reattach(everything, db, sql, csv):
    for name, dataset in everything.items():
        value = {"diary": "mood", "feed": "value", "own_feed": "value"}.get(name, "bmi")
        before, table = contents(sql, f"{name}_cells"), f"{dataset.table}_2"
        sql(f"""
            alter table {dataset.table} rename to {name}_2; alter table {table} rename id to who;
            alter table {table} rename {value} to other""")
        assert contents(sql, f"{name}_cells") == before
        sql(f"update {table} set other = other + 1 where who = 1")
        assert dataset.refresh().subjects == 1
        dataset.set(estimate="median")
        assert dataset.train().published
        dataset.forget(2)
        if not name.startswith("own"):
            with pytest.raises(pgmiss.InputError, match="was renamed"):
                db.load(name, csv(f"id,day,{value}\n1,2031-01-01,1\n"), append=True)
        db.attach(name, table, subject="who", **{"value": "other"} if value == "value" else {})
        assert dataset.train().published
        assert dataset.imputed().columns[0] == "who"


def test_it_works_through_pgbouncer(admin, new_database, visits, start):
    with pgbouncer(admin.url) as through:
        db = pgmiss.connect(url := through(new_database("template0")))
        db.install()
        dataset = db.load("d", visits[:200], **KEYS)
        start(database=url)
        db.wait(dataset.queue_train("linear"))
        db.load("d", visits[200:], append=True).refresh()
        assert dataset.imputed().notna().all(axis=None)


def test_a_read_only_role_can_reflect_and_query_the_views(clinic, sql, direct_url):
    sql(f"grant select on {clinic.table} to reader")
    clinic.grant_read("reader")
    engine = sqlalchemy.create_engine(
        with_login(direct_url, "reader").replace("postgresql", "postgresql+psycopg", 1),
        connect_args={"options": "-c default_transaction_read_only=on"},
        poolclass=sqlalchemy.NullPool,
    )
    view = sqlalchemy.Table(
        "clinic_imputed", sqlalchemy.MetaData(), schema="pgmiss", autoload_with=engine
    )
    assert "estimate" in view.c.bmi.comment
    assert (view.c.bmi.type.python_type, view.c.bmi_imputed.type.python_type) == (float, bool)
    with engine.connect() as connection:
        mean = connection.scalar(sqlalchemy.select(sqlalchemy.func.avg(view.c.bmi)))
        listed = connection.exec_driver_sql(
            "select table_name from information_schema.views where table_schema = 'pgmiss'"
        )
        assert set(listed.scalars()) & {"clinic_cells", "jobs"} == {"clinic_cells"}
    assert mean == pytest.approx(clinic.imputed()["bmi"].mean())
