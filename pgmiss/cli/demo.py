"""`pgmiss demo`: made-up data, end to end."""

import shlex

import click

from pgmiss.cli.common import chosen_url, main

_NAME = "demo_visits"
_QUERY = (
    "select patient, seen_on, round(cholesterol) as cholesterol, cholesterol_imputed "
    f"from pgmiss.{_NAME}_imputed order by 1, 2 limit 10"
)


@main.command()
def demo() -> None:
    """Load, fill and score a made-up cohort, on the embedded server unless --db is given."""
    from pgmiss.cli import display
    from pgmiss.client import Database
    from pgmiss.cohort import make_cohort
    from pgmiss.db.embedded import EmbeddedServer
    from pgmiss.db.server import Server

    # Not PGMISS_DATABASE_URL: made-up patients do not belong in a real database by accident.
    database = Database(Server(chosen_url() or EmbeddedServer()))
    visits = make_cohort()
    click.echo(
        f"This data is made up: {len(visits):,} clinic visits of {visits['patient'].nunique()} "
        "patients, none of them real."
    )
    with display.stages() as on_stage:
        on_stage("Loading")
        clinic = database.load(
            _NAME, visits, kind="visits", subject="patient", time="seen_on", replace=True
        )
        outcome = clinic.train(force=True, on_stage=on_stage)
    display.show_training(clinic, outcome)
    if database.server.embedded:
        click.echo(f"Connect a BI tool to {database.url}")
        click.echo("The server runs until: pgmiss stop")
    click.echo(f"Try: pgmiss psql -c {shlex.quote(_QUERY)}")
