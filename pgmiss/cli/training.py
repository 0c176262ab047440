"""Commands that fill datasets and report on them."""

import json
from inspect import signature
from typing import Any

import click

from pgmiss.cli.common import database, dataset, main
from pgmiss.cli.options import split_list, together
from pgmiss.settings import defaults


def _parse_method_options(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """The client takes these as keywords beside its own, so none may have such a name."""
    from pgmiss.api.dataset import Dataset

    options = _parse_options(context, parameter, pairs)
    taken = {
        name for call in (Dataset.train, Dataset.schedule) for name in signature(call).parameters
    }
    flags = {flag for each in context.command.params for flag in each.opts}
    for name in sorted(taken & options.keys()):
        flag = f"--{name.replace('_', '-')}"
        remedy = f"Give it as {flag}." if flag in flags else "Leave it out."
        raise click.BadParameter(f"{name} is no option of a method. {remedy}")
    return options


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


def _parse_shifts(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, float]:
    try:
        return {name: float(size) for name, size in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise click.BadParameter("give each as VARIABLE=NUMBER.") from None


method_options = together(
    click.option(
        "--method",
        help=f"{', '.join(defaults.METHODS)}. Default: the last model's, else {defaults.METHOD}.",
    ),
    click.option(
        "-O",
        "--option",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_method_options,
        help="An option of the method, such as k=10, or half_life.chol=365 for one variable.",
    ),
    click.option(
        "--predictor",
        help=f"For an outcome: {', '.join(defaults.PREDICTORS)}. "
        f"Default: the last one, else {defaults.PREDICTOR}.",
    ),
    click.option(
        "-P",
        "--predictor-option",
        "predictor_options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_options,
        help="An option of the LSTM, such as missingness=indicators.",
    ),
)
_queue_option = click.option(
    "--queue", is_flag=True, help="Leave it to a worker; print the job's id."
)
cluster_option = click.option(
    "--cluster", metavar="ADDRESS", help="A Dask scheduler, to run batches and tuning folds."
)


def _queued(queue: bool, cluster: str | None) -> bool:
    if queue and cluster:
        raise click.UsageError("A queued job runs on its worker's cluster: give that --cluster.")
    return queue


@main.command()
@click.argument("name")
@method_options
@click.option("--draws", type=int, help="Multiple imputations, such as 20. Default: as last time.")
@click.option(
    "--shift",
    metavar="VARIABLE=NUMBER",
    multiple=True,
    callback=_parse_shifts,
    help="Add this to the variable's drawn values, as a sensitivity analysis.",
)
@click.option("--seed", type=int, help="For hiding cells and for the method. Default: 0.")
@click.option(
    "--force",
    is_flag=True,
    help="Publish even if it is worse than the published model or a baseline.",
)
@_queue_option
@cluster_option
def train(
    name: str,
    method: str | None,
    options: dict[str, Any],
    queue: bool,
    cluster: str | None,
    **flags: Any,
) -> None:
    """Fit a model for NAME, score it beside the baselines, and publish its fills."""
    from pgmiss.cli import display

    trained = dataset(name)
    if _queued(queue, cluster):
        click.echo(trained.queue_train(method, **flags | options))
        return
    with display.stages() as on_stage:
        outcome = trained.train(method, on_stage=on_stage, cluster=cluster, **flags | options)
    display.show_training(trained, outcome)


@main.command()
@click.argument("name")
@_queue_option
@cluster_option
def refresh(name: str, queue: bool, cluster: str | None) -> None:
    """Fill the subjects of NAME that changed, with the published model."""
    from pgmiss.cli import display

    refreshed = dataset(name)
    if _queued(queue, cluster):
        click.echo(refreshed.queue_refresh())
        return
    with display.stages() as on_stage:
        outcome = refreshed.refresh(on_stage=on_stage, cluster=cluster)
    click.echo(outcome.message)


@main.command()
@click.argument("name")
@click.argument("model", type=int, required=False)
@cluster_option
def rollback(name: str, model: int | None, cluster: str | None) -> None:
    """Publish a stored MODEL of NAME: by default, the one before."""
    from pgmiss.cli import display

    with display.stages() as on_stage:
        outcome = dataset(name).rollback(model, on_stage=on_stage, cluster=cluster)
    click.echo(outcome.message)


@main.command()
@click.argument("name")
@click.option(
    "--methods",
    "--method",
    metavar="A,B",
    multiple=True,
    callback=split_list,
    help=f"Default: {', '.join(defaults.COMPARED)}.",
)
@click.option("--seed", type=int, default=0, help="For hiding cells and for the methods.")
@click.option("--by-variable", is_flag=True, help="Also show each variable's error.")
def evaluate(name: str, methods: list[str] | None, seed: int, by_variable: bool) -> None:
    """Compare methods on hidden cells of NAME, and test whether missingness predicts its outcome.

    Nothing is stored or published.
    """
    from pgmiss.cli import display

    with display.stages() as on_stage:
        on_stage("Scoring on hidden cells")
        evaluation = dataset(name).evaluate(methods, seed=seed)
    display.show_evaluation(evaluation, by_variable)


@main.command()
@click.argument("name")
@click.option("-o", "--output", metavar="FILE", help="Default: NAME.html.")
@click.option("--subject", metavar="ID", help="Show and name this subject's timeline.")
def report(name: str, output: str | None, subject: str | None) -> None:
    """Write one HTML page about NAME: its gaps, its fills, and how far to trust them."""
    click.echo(f"Wrote {dataset(name).report(output, subject=subject)}.")


@main.command()
@click.argument("name", required=False)
def status(name: str | None) -> None:
    """Show freshness, scores, drift and the next run. With NAME, also its variables and models.

    Exits with 1 if anything is stale, failed or overdue.
    """
    from pgmiss.cli import display

    shown = dataset(name) if name else None
    source = (shown or database()).server
    display.show_datasets(source, name)
    if shown:
        display.show_columns(shown, drift=True)
        display.show_scores(shown)
        display.show_outcome_scores(shown)
        display.show_models(shown)
    if display.show_problems(source, name):
        raise SystemExit(1)
