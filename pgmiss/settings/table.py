"""Every setting of a dataset and of its variables, defined once.

Each entry is a typed keyword in Python. From it also follow the command line's option, the key in
a TOML file, the argument in SQL, the check of its value and the line in the reference. A setting
that has a column of its name in the catalog is stored there, saved and reset with no more code.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pgmiss.settings.definition import Form, Setting

if TYPE_CHECKING:
    import pandas as pd

Duration = float | str | timedelta
_Scalar = str | int | float | bool
_LIST = Form(list[_Scalar], "a list, such as ['a', 'b']", "text[]", "A,B")

# In Python each may be None, which `load` and `attach` pass over, and `set` takes as a reset.
Text = Annotated[str | None, Form(str, "text")]
Column = Annotated[str | None, Form(str, "a column's name", metavar="COLUMN")]
Table = Annotated[str | None, Form(str, "a table's name", "regclass", "TABLE")]
File = Annotated[str | PathLike[str] | None, Form(str, "a file's path", metavar="FILE")]
Value = Annotated[str | float | None, Form(str | int | float, "text or a number", metavar="VALUE")]
Cell = Annotated[_Scalar | None, Form(_Scalar, "text, a number or a boolean", metavar="VALUE")]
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

_of_fills = partial(Setting, invalidates=("fills",))
_of_outcome = partial(Setting, invalidates=("views", "predictions"))
_of_views = partial(Setting, invalidates=("views",))
_harmless = partial(Setting, invalidates=())
_of_readings = partial(Setting, kinds=("readings",))
_of_wide_rows = partial(Setting, kinds=("visits", "surveys"))
_of_long_rows = partial(Setting, kinds=("surveys", "readings"))
_of_one_file = partial(Setting, invalidates=(), remembered=False)

Format = Literal["csv", "xlsx", "parquet", "json", "statistical", "redcap", "apple-health", "fhir"]

# The formatter would spread most entries over six lines.
# fmt: off


class VariableSettings(TypedDict, total=False):
    """A variable's settings: for `set NAME VARIABLE`, and under `variables`."""

    type: Annotated[
        Literal["continuous", "integer", "ordinal", "categorical", "carried"] | None,
        Setting("The variable's type. A carried one is shown, and never used.", "inferred")]
    levels: Annotated[Names, Setting("The levels of an ordinal that is text, lowest first.")]
    constant: Annotated[Flag, Setting(
        "Whether it has one value for each subject.",
        "yes if 20 repeated values agree and none disagrees", flag="--constant/--varying")]
    lower: Annotated[Number, Setting("No fill goes below this.")]
    upper: Annotated[Number, Setting("No fill goes above this.")]
    unit: Annotated[Text, _of_views("Its unit, for the column's comment.")]
    max_gap: Annotated[Length, Setting(
        "Leave a cell empty if it is farther than this from its subject's values of this variable. "
        "'none' lifts the limit.", "the dataset's")]
    always_measured: Annotated[Flag, Setting(
        "Fill it even in a group or an era that has no value of it.", "no",
        flag="--always-measured/--not-always-measured")]
    blank: Annotated[Cell, Setting(
        "What an empty cell is: a value, such as 0 or no, or 'missing' for a gap.",
        "a gap, unless the column has only one value")]
    rising: Annotated[Flag, Setting(
        "Whether it never falls within a subject, as a cumulative dose or an age does.",
        "inferred", flag="--rising/--not-rising")]
    wraps_at: Annotated[Number, Setting(
        "The value that is the same as 0, such as 24 for clock hours. With 0 it does not wrap.",
        "inferred")]
    formula: Annotated[Text, Setting(
        "How it follows from other variables, such as 'weight / (height / 100) ^ 2'. With 'none' "
        "it is filled on its own.", "inferred for a rescaled copy", metavar="FORMULA")]
    censored_column: Annotated[Column, _of_wide_rows(
        "A column that has text such as <0.6 where this variable lies beyond a limit.",
        invalidates=("views",))]
    missing_codes: Annotated[Values, Setting("Values that mean missing, such as -1,Expired.")]
    real_values: Annotated[Values, Setting("Values that look like missing codes, and are real.")]
    measure: Annotated[Literal["level", "amount", "total"] | None, _of_readings(
        "Whether readings are averaged (level), added up (amount), or a running total.")]
    rule: Annotated[Text, _of_readings(
        "How the values of several devices become one, such as median.", "mean")]
    not_worn: Annotated[Flag, _of_readings(
        "Whether a period in which a device gave only zeros is missing.", flag="--not-worn/--worn")]
    min_coverage: Annotated[Number, _of_readings(
        "A period is missing if readings cover less than this share of it, from 0 to 1.")]
    day_starts: Annotated[Text, _of_readings(
        "When its day begins, such as 12:00 for sleep. A day has the date on which it ends.",
        "00:00", metavar="TIME")]
    total_devices: Annotated[Names, _of_readings(
        "The devices that send this amount as a running total.")]
    refused_codes: Annotated[Values, Setting("Values that mean a refusal to answer.")]
    dont_know_codes: Annotated[Values, Setting("Values that mean don't know.")]
    skip_if: Annotated[Text, Setting(
        "When the question does not apply, such as 'smoker = 0'.", metavar="CONDITION")]
    label: Annotated[Text, _of_views("A description, for the column's comment.")]
    value_labels: Annotated[Pairs, _of_views("What each code stands for.", metavar="CODE=LABEL")]


class DatasetSettings(TypedDict, total=False):
    """A dataset's settings: for `load`, `attach` and `set NAME`."""

    direction: Annotated[Literal["both", "past"] | None, _of_fills(
        "With past, a cell is filled from earlier and same-time rows only.", "both")]
    estimate: Annotated[Literal["mean", "median"] | None, _of_fills(
        "Fill with the mean to average the result. The median has the smaller typical error.",
        "mean")]
    max_gap: Annotated[Length, _of_fills(
        "Leave a cell empty if it is farther than this from all of its subject's observations, "
        "such as '90 days'. 'none' lifts the limit.", "none; with a step, 14 steps")]
    keep_fresh: Annotated[Flag, _harmless(
        "Whether workers refresh the fills whenever rows change.", "yes",
        flag="--keep-fresh/--no-keep-fresh")]
    keep_models: Annotated[Whole, _harmless("How many published models to keep.", "5")]
    step: Annotated[Length, Setting(
        "The length of a period. One that a subject skipped gets an empty row.",
        "none; '1 day' for readings")]
    timezone: Annotated[Text, Setting(
        "The time zone in which days begin, such as Europe/Oslo.", "UTC", metavar="ZONE")]
    outcome: Annotated[Column, _of_outcome("The column to predict.")]
    threshold: Annotated[Value, _of_outcome("Predict whether the outcome is this or more.")]
    horizon: Annotated[Length, _of_outcome(
        "How far ahead to predict, or 'next' for the subject's next row.", "the same row")]
    until: Annotated[Length, _of_outcome(
        "Predict one outcome for each subject, from its rows up to this long after its first.")]
    outcome_table: Annotated[Table, _of_outcome("A table with one outcome for each subject.")]
    confirm: Annotated[Names, _harmless(
        "Inputs that are known before the outcome, although they predict it suspiciously well.")]
    missing_codes: Annotated[Values, Setting(
        "Values that mean missing, such as -1,Expired: a number in every variable of numbers, "
        "and a word in any variable.")]
    refused_codes: Annotated[Values, Setting("Values that mean a refusal, in every variable.")]
    dont_know_codes: Annotated[Values, Setting("Values that mean don't know, in every variable.")]
    rule: Annotated[Text, _of_readings(
        "How several devices' values become one, unless a variable has its own rule.", "mean")]


class Keys(TypedDict, total=False):
    """What a new dataset needs. They come first among the arguments in SQL."""

    kind: Annotated[Literal["visits", "surveys", "readings"] | None, Setting("What the rows are.")]
    subject: Annotated[Column, Setting("The column that identifies the subject.")]
    time: Annotated[Column, Setting(
        "The column of dates, timestamps, intervals or numbers.", sql_name="time_column")]


class SourceSettings(Keys, DatasetSettings, total=False):
    """What the columns of a file or table hold: for `load` and `attach`."""

    categorical: Annotated[Names, Setting(
        "Variables whose values are categories, such as numeric codes.",
        means=("type", "categorical"))]
    ordinal: Annotated[Ordinals, Setting(
        "Variables whose values are ordered levels. In Python and TOML it may also map each to its "
        "levels, lowest first.", means=("type", "ordinal"))]
    continuous: Annotated[Names, Setting(
        "Variables that are measurements, whatever their values suggest.",
        means=("type", "continuous"))]
    constant: Annotated[Names, Setting(
        "Variables with one value for each subject.", means=("constant", True))]
    carry: Annotated[Names, Setting(
        "Columns to show, but never to fill or to fill from.", means=("type", "carried"))]
    skip_if: Annotated[Pairs, Setting(
        "When a question does not apply, such as 'cigarettes=smoker = 0'.",
        means=("skip_if", None), metavar="COLUMN=CONDITION")]
    blank: Annotated[Pairs, Setting(
        "What a variable's empty cells are, such as died=no.",
        means=("blank", None), metavar="COLUMN=VALUE")]
    codes: Annotated[Pairs, Setting(
        "One variable's values that mean missing, such as weight=0,999.",
        means=("missing_codes", None), metavar="COLUMN=A,B")]
    real_values: Annotated[Pairs, Setting(
        "One variable's values that look like codes for missing and are real, such as dose=999.",
        means=("real_values", None), metavar="COLUMN=A,B")]
    level: Annotated[Names, _of_readings(
        "Variables that are averaged, such as heart rate. '*' stands for all the rest.",
        means=("measure", "level"))]
    amount: Annotated[Names, _of_readings(
        "Variables that are added up, such as steps in an interval.", means=("measure", "amount"))]
    total: Annotated[Names, _of_readings(
        "Variables that are running totals, of which the last counts.", means=("measure", "total"))]
    not_worn: Annotated[Names, _of_readings(
        "Variables that are missing in a period in which a device gave only zeros.",
        means=("not_worn", True))]
    units: Annotated[Pairs, _of_readings(
        "A variable's unit. load converts to it.",
        means=("unit", None), metavar="VARIABLE=UNIT", flag="--unit")]
    variable: Annotated[Column, _of_long_rows(
        "With one row for each value: the column that names its variable or question.",
        sql_name="variable_column")]
    value: Annotated[Column, _of_long_rows(
        "With one row for each value: the column of values or answers.", sql_name="value_column")]
    device: Annotated[Column, _of_readings(
        "The column of devices.", "device, if there is one", sql_name="device_column")]
    end_time: Annotated[Column, _of_readings(
        "The column of intervals' ends.", "end_time, if there is one", sql_name="end_column")]
    unit_column: Annotated[Column, _of_readings("The column of units.", "unit, if there is one")]
    comparator_column: Annotated[Column, _of_readings(
        "The column that has < or > where a reading lies beyond a limit, which is then its value.",
        "comparator, if there is one")]
    timezone_column: Annotated[Column, _of_readings("The column of each subject's own time zone.")]
    version_column: Annotated[Column, _of_readings(
        "The column of numbers or times that say which correction came last.")]
    variables: Annotated[
        Mapping[str, VariableSettings] | None,
        Form(dict[str, dict[str, Any]], "a mapping from variables to their settings", "jsonb"),
        Setting("Each variable's own settings, in Python, TOML and SQL.")]


class SettingsFile(TypedDict, total=False):
    settings: Annotated[File, _of_one_file(
        "A TOML file of settings. Those that are given beside it win.")]


class OutcomeFile(TypedDict, total=False):
    outcome_file: Annotated[
        "str | PathLike[str] | pd.DataFrame | None",
        Form(Any, "a file's path or a DataFrame", metavar="FILE"),
        _of_outcome("A file with one outcome for each subject.", remembered=False)]


class Censoring(TypedDict, total=False):
    censored: Annotated[Literal["bounds", "limit", "missing"] | None, _harmless(
        "What a value such as <19 becomes: a cell that is filled within its bounds, the limit "
        "itself, or a plain gap.", "bounds")]


class Changes(DatasetSettings, OutcomeFile, total=False):
    """What `set NAME` takes."""


class TableSettings(SourceSettings, SettingsFile, Censoring, total=False):
    """What `attach` takes."""

    format: Annotated[Literal["omop"] | None, _harmless("For an OMOP measurement table.")]
    concepts: Annotated[Values, _harmless("OMOP: the concepts to read.", "all that have numbers")]


class FileSettings(SourceSettings, SettingsFile, OutcomeFile, Censoring, total=False):
    """What `load` takes."""

    format: Annotated[Format | None, _harmless("The file's format.", "by its ending")]
    encoding: Annotated[Text, _harmless("The encoding of a text file.", "utf-8")]
    sheet: Annotated[Text, _harmless(
        "The sheet of a workbook.", "the one that has the key columns", metavar="NAME")]
    columns: Annotated[Names, _harmless("The columns to read, beside the keys.", "all")]
    rename: Annotated[Pairs, _harmless("A new name for a column or variable.", metavar="OLD=NEW")]
    subject_id: Annotated[Value, _of_one_file(
        "The subject of a file that names none.", metavar="ID")]
    time_format: Annotated[Text, _harmless(
        "How an unusual time is written, such as '%d.%m.%Y %Hh'. For a time such as 45322, give "
        "spreadsheet or number.", metavar="FORMAT")]
    time_of_day: Annotated[Column, _harmless("A column of clock times, to add to the dates.")]
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, _harmless(
        "How to read a date such as 01/02/2024, if no row tells.")]
    decimal: Annotated[Literal[".", ","] | None, _harmless(
        "The decimal mark, if no row tells. The other one marks thousands.")]
    repeats: Annotated[Literal["first", "last"] | None, _of_wide_rows(
        "Which value stands where rows of one subject and time disagree.", "an error", ())]
    skip_bad_rows: Annotated[Flag, _harmless(
        "Set rows that cannot be read aside, in pgmiss.skipped_rows, and load the rest.")]
    add_columns: Annotated[Flag, _of_one_file(
        "Let an appended file bring new columns.", kinds=("visits", "surveys"))]
    same_scale: Annotated[Names, _of_one_file(
        "Appended variables that look as if they were in another unit, and are not.")]
    dictionary: Annotated[File, _of_one_file("REDCap's data dictionary, or a SAS format catalog.")]
    forms: Annotated[Names, _harmless("REDCap: the instruments to read.", "all")]
    identifiers: Annotated[Names, _harmless("REDCap: the identifiers to store, or '*'.", "none")]
    events: Annotated[Pairs, _harmless(
        "REDCap: an event's time, such as its day.", metavar="EVENT=TIME", flag="--event")]
    map: Annotated[Pairs, _of_readings(
        "What a column of a wide file holds.", None, (), metavar="COLUMN=VARIABLE[@DEVICE][:UNIT]")]
    device_name: Annotated[Text, _of_readings(
        "The device of readings that name none.", None, (), metavar="NAME")]
    duration: Annotated[Length, _of_readings("The length of readings that have no end.", None, ())]
