"""Command-line options, made from the table of settings."""

import csv
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import click

from pgmiss.settings.definition import KINDS, Setting

Command = TypeVar("Command", bound=Callable[..., Any])

_TYPES = {"integer": int, "float8": float}


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def options_for(settings: Mapping[str, Setting]) -> Callable[[Command], Command]:
    """An option for each. `variables` is nested, so only a TOML file can give it."""
    return together(*(_option(each) for name, each in settings.items() if name != "variables"))


def _option(setting: Setting) -> Callable[[Command], Command]:
    kinds = "" if setting.kinds == KINDS else f" For {' and '.join(setting.kinds)}."
    default = f" Default: {setting.default}." if setting.default else ""
    option = partial(
        click.option,
        setting.flag,
        setting.name,
        help=setting.help + kinds + default,
        metavar=setting.metavar or setting.form.metavar,
    )
    match setting.form.sql:
        case "boolean":
            return option(is_flag=True, default=None)
        case "text[]":
            return option(multiple=True, callback=split_list)
        case "jsonb":
            return option(multiple=True, callback=_split_pairs)
    return option(
        type=click.Choice(setting.choices) if setting.choices else _TYPES.get(setting.form.sql)
    )


def split_list(_: click.Context, __: click.Parameter, uses: tuple[str, ...]) -> list[str] | None:
    """Takes a,b or several uses. An item with a comma goes in double quotes, as in CSV."""
    items = [item.strip() for use in uses for row in csv.reader([use]) for item in row]
    return [item for item in items if item] if uses else None


def _split_pairs(
    _: click.Context, parameter: click.Parameter, uses: tuple[str, ...]
) -> dict[str, str] | None:
    """Takes KEY=VALUE, as often as needed."""
    # A file's column may have = in its name, and a condition or a label may have one too.
    cut = str.partition if parameter.name in ("skip_if", "value_labels") else str.rpartition
    pairs = {key.strip(): value.strip() for key, _sign, value in (cut(use, "=") for use in uses)}
    if len(pairs) < len(uses) or not all([*pairs, *pairs.values()]):
        raise click.BadParameter(f"give each once, as {parameter.metavar}.")
    return pairs or None
