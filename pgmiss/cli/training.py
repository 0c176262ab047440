"""Commands that fill datasets and report on them."""

import json
from typing import Any

import click

from pgmiss import defaults
from pgmiss.cli.common import database, dataset, main


def _parse_options(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs:
        key, _sign, text = pair.rpartition("=")
        name, _dot, variable = key.partition(".")
        name = name.replace("-", "_")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        if not name or (name in options and not (variable and isinstance(options[name], dict))):
            raise click.BadParameter(
                f"{pair}: give each once, as NAME=VALUE or NAME.VARIABLE=VALUE."
            )
        options[name] = options.get(name, {}) | {variable: value} if variable else value
    return options


method_options = click.option(
    "-O",
    "--option",
    "options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_options,
    help="An option of the method, such as k=10, or half_life.chol=365 for one variable.",
)


@main.command()
@click.argument("name")
@click.option(
    "--method",
    default=defaults.METHOD,
    show_default=True,
    help="med_impute, opt_impute, mean, subject_mean, last or linear.",
)
@method_options
@click.option("--seed", default=0, show_default=True, help="For hiding cells and for restarts.")
def train(name: str, method: str, options: dict[str, Any], seed: int) -> None:
    """Fit a model for NAME, score it beside the baselines, and publish its fills."""
    from pgmiss.cli import display

    trained = dataset(name)
    with display.stages() as on_stage:
        outcome = trained.train(method, on_stage=on_stage, **{"seed": seed, **options})
    display.show_training(trained, outcome)


@main.command()
@click.argument("name")
def refresh(name: str) -> None:
    """Fill the subjects of NAME that changed, with the published model."""
    from pgmiss.cli import display

    refreshed = dataset(name)
    with display.stages() as on_stage:
        outcome = refreshed.refresh(on_stage=on_stage)
    display.show_refresh(outcome)


@main.command()
@click.argument("name", required=False)
def status(name: str | None) -> None:
    """Show how fresh each dataset is. With NAME, also its variables and scores."""
    from pgmiss.cli import display

    if name is None:
        display.show_datasets(database())
        return
    shown = dataset(name)
    display.show_datasets(shown.database, name)
    display.show_columns(shown)
    display.show_scores(shown)
