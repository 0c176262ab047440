"""The command group, and what its commands share. Nothing heavy is imported until one runs."""

import csv
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pgmiss import __version__
from pgmiss.errors import PgmissError

if TYPE_CHECKING:
    from pgmiss.api.database import Database, Dataset

Command = TypeVar("Command", bound=Callable[..., Any])


def _remember_url(context: click.Context, _: click.Parameter, url: str | None) -> None:
    if url is not None:
        context.meta["pgmiss.url"] = url


_database_option = click.option(
    "--db",
    metavar="URL",
    expose_value=False,
    callback=_remember_url,
    help="The database. Default: PGMISS_DATABASE_URL, else the embedded server.",
)


class Group(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        """--db works after the command's name as well as before it."""
        super().add_command(_database_option(cmd), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PgmissError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(f"{error}. Check the path and its permissions.") from None


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="pgmiss")
@_database_option
def main() -> None:
    """The missing-data layer for longitudinal health data in PostgreSQL.

    Start with: pgmiss demo
    """


def chosen_url() -> str | None:
    url: str | None = click.get_current_context().meta.get("pgmiss.url")
    return url


def database() -> "Database":
    from pgmiss.api.database import connect

    return connect(chosen_url())


def dataset(name: str) -> "Dataset":
    return database().dataset(name)


def list_option(flag: str, metavar: str, help: str, *aliases: str) -> Callable[[Command], Command]:
    """Takes a,b or several uses. An item with a comma goes in double quotes, as in CSV."""

    def split(_: click.Context, __: click.Parameter, uses: tuple[str, ...]) -> list[str] | None:
        items = [item.strip() for use in uses for row in csv.reader([use]) for item in row]
        return [item for item in items if item] if uses else None

    return click.option(flag, *aliases, metavar=metavar, multiple=True, callback=split, help=help)


def pairs_option(
    flag: str,
    name: str,
    metavar: str,
    help: str,
    cut: Callable[[str, str], tuple[str, str, str]] = str.rpartition,
) -> Callable[[Command], Command]:
    """Takes KEY=VALUE, as often as needed."""

    def split(
        _: click.Context, __: click.Parameter, uses: tuple[str, ...]
    ) -> dict[str, str] | None:
        pairs = {
            key.strip(): value.strip() for key, _sign, value in (cut(use, "=") for use in uses)
        }
        if len(pairs) < len(uses) or not all([*pairs, *pairs.values()]):
            raise click.BadParameter(f"give each once, as {metavar}.")
        return pairs or None

    return click.option(flag, name, metavar=metavar, multiple=True, callback=split, help=help)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply
