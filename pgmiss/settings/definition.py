"""What the definition of a setting holds. table.py has the definitions themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from os import PathLike
from typing import Annotated, Any, Literal, get_args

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


Duration = float | str | timedelta
_Scalar = str | int | float | bool
_LIST = Form(list[_Scalar], "a list", "text[]", "A,B")

# In Python each may be None, which `load` and `attach` pass over, and `set` takes as a reset.
Text = Annotated[str | None, Form(str, "text")]
Column = Annotated[str | None, Form(str, "a column's name", metavar="COLUMN")]
Table = Annotated[str | None, Form(str, "a table's name", "regclass", "TABLE")]
File = Annotated[str | PathLike[str] | None, Form(str, "a file's path", metavar="FILE")]
Value = Annotated[str | float | None, Form(str | int | float, "text or a number", metavar="VALUE")]
Length = Annotated[Duration | None, Form(str | int | float, "a length of time", metavar="LENGTH")]
Flag = Annotated[bool | None, Form(bool, "true or false", "boolean")]
Whole = Annotated[int | None, Form(int, "a whole number", "integer")]
Number = Annotated[float | None, Form(float, "a number", "float8")]
Names = Annotated[Sequence[str] | None, _LIST]
Values = Annotated[Sequence[str | float] | None, _LIST]
Pairs = Annotated[
    Mapping[str, str | float] | None, Form(dict[str, _Scalar], "a mapping of names", "jsonb")
]
Ordinals = Annotated[
    Sequence[str] | Mapping[str, Sequence[str]] | None,
    replace(_LIST, valid=list[_Scalar] | dict[str, list[_Scalar]]),
]
