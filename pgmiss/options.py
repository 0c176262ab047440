"""The client's keyword arguments, and their form in SQL."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import takewhile
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from pgmiss.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Duration = float | str | timedelta


class Options(TypedDict, total=False):
    """How to read a source. A new dataset needs the first three; a known one keeps its own."""

    kind: str | None
    subject: str | None
    time: str | None
    categorical: Sequence[str]
    ordinal: Sequence[str]
    continuous: Sequence[str]
    constant: Sequence[str]
    carry: Sequence[str]
    direction: Literal["both", "past"] | None
    estimate: Literal["mean", "median"] | None
    max_gap: Duration | None
    missing_codes: Sequence[str | float]
    step: Duration | None
    timezone: str | None
    refused_codes: Sequence[str | float]
    dont_know_codes: Sequence[str | float]
    skip_if: Mapping[str, str] | None
    outcome: str | None
    threshold: float | str | None
    horizon: Duration | None  # or "next"
    until: Duration | None
    outcome_table: str | None
    confirm: Sequence[str]
    # Readings and long surveys.
    variable: str | None
    value: str | None
    # Readings only.
    level: Sequence[str]
    amount: Sequence[str]
    total: Sequence[str]
    rule: str | None
    not_worn: Sequence[str]
    units: Mapping[str, str] | None
    device: str | None
    end_time: str | None
    unit_column: str | None
    timezone_column: str | None
    version_column: str | None


class FileOptions(Options, total=False):
    """What only `load` takes. The last three are for readings."""

    encoding: str | None
    time_format: str | None
    outcome_file: "str | PathLike[str] | pd.DataFrame | None"
    map: Mapping[str, str] | None  # a wide file's columns, each as VARIABLE[@DEVICE][:UNIT]
    device_name: str | None
    duration: Duration | None


class Changes(TypedDict, total=False):
    """What `Dataset.set` takes: a dataset's settings, then from `type` on a variable's."""

    direction: Literal["both", "past"]
    estimate: Literal["mean", "median"]
    max_gap: Duration | None
    keep_fresh: bool
    keep_models: int
    step: Duration | None
    timezone: str
    outcome: str | None
    threshold: float | str | None
    horizon: Duration | None
    until: Duration | None
    outcome_table: str
    outcome_file: "str | PathLike[str] | pd.DataFrame"
    confirm: Sequence[str] | None
    type: Literal["continuous", "integer", "ordinal", "categorical", "carried"]
    levels: Sequence[str] | None
    constant: bool | None
    lower: float | None
    upper: float | None
    unit: str | None
    missing_codes: Sequence[str | float] | None
    measure: Literal["level", "amount", "total"]
    rule: str | None
    not_worn: bool | None
    min_coverage: float | None
    refused_codes: Sequence[str | float] | None
    dont_know_codes: Sequence[str | float] | None
    skip_if: str | None


DATASET_CHANGES = tuple(takewhile(lambda name: name != "type", Changes.__annotations__))
_LISTS: tuple[str, ...] = (
    "categorical",
    "ordinal",
    "continuous",
    "constant",
    "carry",
    "levels",
    "missing_codes",
)
_LISTS += ("level", "amount", "total", "not_worn", "refused_codes", "dont_know_codes", "confirm")
_NUMBERS: tuple[str, ...] = ("max_gap", "lower", "upper", "step", "duration", "min_coverage")
_NUMBERS += ("threshold", "horizon", "until")
_IN_SQL = {
    "time": "time_column",
    "variable": "variable_column",
    "value": "value_column",
    "device": "device_column",
    "end_time": "end_column",
}


def sql_arguments(given: Any, allowed: type) -> dict[str, Any]:
    """Python's keyword arguments, as the SQL functions take them."""
    arguments: dict[str, Any] = {}
    for name, value in given.items():
        if name not in allowed.__annotations__:
            raise InputError(
                f"There is no setting {name!r}. Use: {', '.join(allowed.__annotations__)}."
            )
        if value is None:
            continue
        if name in _LISTS and not isinstance(value, bool):
            if isinstance(value, str):
                raise InputError(f"Give {name} as a list: [{value!r}], not {value!r}.")
            value = [str(each) for each in value]
        elif isinstance(value, timedelta):
            value = f"{value.total_seconds():f} seconds"
        elif name in _NUMBERS:
            value = str(value)
        arguments[_IN_SQL.get(name, name)] = dict(value) if isinstance(value, Mapping) else value
    return arguments
