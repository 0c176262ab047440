"""What the definition of a setting holds. table.py has the definitions themselves."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

KINDS = ("visits", "surveys", "readings")
# What a change of a setting can invalidate.
Result = Literal["views", "fills", "predictions"]


@dataclass(frozen=True)
class Form:
    """A type of value, as each interface takes it."""

    valid: Any  # the type that msgspec checks it against
    described: str  # for the reference, and for errors
    sql: str = "text"
    metavar: str | None = None


@dataclass(frozen=True)
class Setting:
    """One setting. Its name and form come from the annotation that it stands in."""

    help: str
    default: str | None = None  # in words
    invalidates: tuple[Result, ...] = ("views", "fills", "predictions")
    kinds: tuple[str, ...] = KINDS
    # For a shorthand that names variables: their setting, and the value that it gets. With no
    # value, the shorthand maps each variable to one.
    means: tuple[str, str | bool | None] | None = None
    remembered: bool = True  # False if it is about one file, and would do harm to the next
    metavar: str | None = None
    flag: str = ""  # on the command line, if not --the-name
    sql_name: str = ""  # in SQL and inside pgmiss, if not the name
    name: str = ""
    form: Form = Form(str, "text")
    choices: tuple[str, ...] = ()


def settings_of(keywords: type) -> dict[str, Setting]:
    """The settings that a TypedDict of table.py defines, by name."""
    settings = {}
    for name, annotation in keywords.__annotations__.items():
        kind, *forms, setting = get_args(annotation)
        # With no form, the type is `Literal[...] | None`.
        choices = () if forms else get_args(get_args(kind)[0])
        settings[name] = replace(
            setting,
            name=name,
            form=forms[0] if forms else Form(kind, f"one of: {' '.join(choices)}"),
            choices=choices,
            flag=setting.flag or f"--{name.replace('_', '-')}",
            sql_name=setting.sql_name or name,
        )
    return settings
