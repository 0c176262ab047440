"""`pgmiss demo`: made-up data, end to end."""

import shlex
from typing import TYPE_CHECKING, Any, Literal

import click

from pgmiss.cli.common import chosen_url, main

if TYPE_CHECKING:
    import pandas as pd

    from pgmiss.api.database import Database

_QUERIES = (
    "select patient, seen_on, round(cholesterol) as cholesterol, cholesterol_imputed "
    "from pgmiss.demo_visits_imputed order by 1, 2 limit 10",
    "select athlete, target_time, probability from pgmiss.demo_surveys_forecast limit 10",
    "select * from pgmiss.demo_surveys_by_question",
    "select * from pgmiss.demo_readings_dedup_cells where person = 1 order by 2, 3 limit 10",
    "select * from pgmiss.demo_readings_agreement",
    "select * from pgmiss.demo_readings_forecast where person = 1",
)


@main.command()
def demo() -> None:
    """Load, fill and score made-up data, on the embedded server unless --db is given."""
    from pgmiss.api.database import Database
    from pgmiss.db.embedded import EmbeddedServer
    from pgmiss.db.server import Server
    from pgmiss.synthetic.readings import ZONE, make_readings
    from pgmiss.synthetic.surveys import make_surveys
    from pgmiss.synthetic.visits import make_cohort

    # Not PGMISS_DATABASE_URL: made-up patients do not belong in a real database by accident.
    database = Database(Server(chosen_url() or EmbeddedServer()))
    visits, surveys, readings = make_cohort(), make_surveys(), make_readings()
    click.echo(
        f"This data is made up: {len(visits):,} clinic visits of {visits['patient'].nunique()} "
        "patients, none of them real."
    )
    _show(database, "visits", visits, "auto", subject="patient", time="seen_on")
    click.echo(
        f"So is this: {len(surveys):,} daily surveys of {surveys['athlete'].nunique()} athletes. "
        "The outcome is whether tomorrow's condition is 6 or more."
    )
    outcome = {"outcome": "condition", "threshold": 6, "horizon": "1 day"}
    _show(
        database,
        "surveys",
        surveys,
        "auto",
        subject="athlete",
        time="date",
        step="1 day",
        **outcome,
    )
    click.echo(
        f"And this: {len(readings):,} readings of {readings['person'].nunique()} people, who "
        f"each have up to {readings['device'].nunique()} devices."
    )
    _show(
        database,
        "readings",
        readings,
        "multimodal_gru",
        subject="person",
        time="at",
        timezone=ZONE,
        amount=["steps"],
        level=["heart_rate", "sleep_minutes", "weight"],
    )
    if database.server.embedded:
        click.echo(f"Connect a BI tool to {database.url}")
        click.echo("The server runs until: pgmiss stop")
    for query in _QUERIES:
        click.echo(f"Try: pgmiss psql -c {shlex.quote(query)}")


def _show(
    database: "Database",
    kind: Literal["visits", "surveys", "readings"],
    frame: "pd.DataFrame",
    method: str,
    **options: Any,
) -> None:
    from pgmiss.cli import display
    from pgmiss.db.embedded import default_home

    with display.stages() as on_stage:
        on_stage("Loading")
        dataset = database.load(f"demo_{kind}", frame, kind=kind, replace=True, **options)
        outcome = dataset.train(method, force=True, on_stage=on_stage)
    display.show_training(dataset, outcome)
    (folder := default_home() / "reports").mkdir(parents=True, exist_ok=True)
    click.echo(
        f"Open the report: {dataset.report(folder / f'{dataset.name}.html').absolute().as_uri()}\n"
    )
