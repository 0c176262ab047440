"""The files in jobs/ and docker/, and what BI tools do when they connect."""

import re
import subprocess

import pytest
import sqlalchemy
import yaml
from conftest import KEYS, ROOT, with_login

import pgmiss
from pgmiss.db import embedded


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
        ("cron = 2", "schedule 2: give cron as text"),
        ("cron = '@daily'\nzone = 'UTC'", "no key 'zone'"),
        ("cron = ", "line 8"),
        ("", "schedule 2: give each of"),
    ],
)
def test_one_wrong_schedule_applies_none(db, visits, csv, second, message):
    db.load("d", visits, **KEYS)
    head = "[[schedule]]\ndataset = 'd'\ntask = 'train'\n"
    with pytest.raises(pgmiss.InputError, match=message):
        db.apply_schedules(csv(f"{head}cron = '@daily'\n{head}{second}\n", "s.toml"))
    assert db.schedules().empty


def test_the_commands_in_the_units_are_ours(cli):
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


def test_composes_owner_script_makes_a_database_that_init_accepts(admin):
    psql = [(admin.server.programs or embedded.binaries()) / "psql", "-v", "ON_ERROR_STOP=1"]
    script = ["-f", ROOT / "docker/owner.sql", admin.url]
    subprocess.check_output([*psql, *script], env={"PGMISS_PASSWORD": "secret"})
    assert pgmiss.connect(with_login(admin.url, "health", "health")).install()


def test_a_read_only_role_can_reflect_and_query_the_views(clinic, sql, url):
    sql(f"grant select on {clinic.table} to reader")
    clinic.grant_read("reader")
    engine = sqlalchemy.create_engine(
        with_login(url, "reader").replace("postgresql", "postgresql+psycopg", 1),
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
