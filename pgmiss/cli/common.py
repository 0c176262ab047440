"""The command group, and what its commands share. Nothing heavy is imported until one runs."""

from typing import TYPE_CHECKING, Any

import click

from pgmiss import __version__
from pgmiss.errors import PgmissError

if TYPE_CHECKING:
    from pgmiss.api.database import Database
    from pgmiss.api.dataset import Dataset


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
