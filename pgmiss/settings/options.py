"""The client's keyword arguments, and their form in SQL."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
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
    keep_fresh: bool | None
    keep_models: int | None
    variables: Mapping[str, Mapping[str, Any]] | None  # each one's settings, as in `Dataset.set`
    settings: "str | PathLike[str] | None"  # a TOML file of any of these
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


class TableOptions(Options, total=False):
    """What only `attach` takes."""

    format: Literal["omop"] | None
    concepts: Sequence[str | int]
    censored: Literal["limit", "missing"] | None


class FileOptions(Options, total=False):
    """What only `load` takes. The last three are for readings."""

    format: str | None
    encoding: str | None
    sheet: str | None
    columns: Sequence[str]
    rename: Mapping[str, str] | None
    subject_id: str | int | None
    time_format: str | None
    time_of_day: str | None
    date_order: Literal["dmy", "mdy", "ymd"] | None
    decimal: Literal[".", ","] | None
    censored: Literal["limit", "missing"] | None
    repeats: Literal["first", "last"] | None
    skip_bad_rows: bool | None
    add_columns: bool | None
    same_scale: Sequence[str]
    dictionary: "str | PathLike[str] | None"
    forms: Sequence[str]
    identifiers: Sequence[str]
    events: Mapping[str, float | str] | None
    outcome_file: "str | PathLike[str] | pd.DataFrame | None"
    map: Mapping[str, str] | None  # a wide file's columns, each as VARIABLE[@DEVICE][:UNIT]
    device_name: str | None
    duration: Duration | None


class VariableChanges(TypedDict, total=False):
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


class Description(VariableChanges, total=False):
    """A variable's entry in `variables`."""

    label: str | None
    value_labels: Mapping[str, str] | None


class Changes(VariableChanges, total=False):
    """What `Dataset.set` takes: a variable's settings, or these of the dataset."""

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


DATASET_CHANGES = tuple(Changes.__annotations__.keys() - VariableChanges.__annotations__.keys())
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
_LISTS += ("concepts", "columns", "same_scale", "forms", "identifiers")
_NUMBERS: tuple[str, ...] = ("max_gap", "lower", "upper", "step", "duration", "min_coverage")
_NUMBERS += ("threshold", "horizon", "until", "subject_id", "dictionary")
CHOICES = {
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ","),
    "censored": ("limit", "missing"),
    "repeats": ("first", "last"),
}
# Those that say how to read a file, and that SQL never sees.
ABOUT_THE_FILE = (
    *FileOptions.__annotations__.keys() - Options.__annotations__.keys(),
    "time_fields",
)
CODES = ("missing_codes", "refused_codes", "dont_know_codes")
IN_SQL = {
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
        if name in CHOICES and value not in CHOICES[name]:
            raise InputError(f"{name} cannot be {value!r}. Use one of: {' '.join(CHOICES[name])}")
        if name in _LISTS and not isinstance(value, bool):
            if isinstance(value, str):
                raise InputError(f"Give {name} as a list: [{value!r}], not {value!r}.")
            value = [str(each) for each in value]
        elif name == "variables":
            value = {key: sql_arguments(each, Description) for key, each in value.items()}
        elif isinstance(value, timedelta):
            value = f"{value.total_seconds():f} seconds"
        elif name in _NUMBERS:
            value = str(value)
        arguments[IN_SQL.get(name, name)] = dict(value) if isinstance(value, Mapping) else value
    return arguments
