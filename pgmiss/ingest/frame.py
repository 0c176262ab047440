"""A DataFrame as a Panel, and fills back into it, by the rules that a database follows."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from pgmiss.core.arranging import arrange, check_finite, encode, with_limits
from pgmiss.core.fills import Fills
from pgmiss.core.panel import Floats, Ints, Panel, Variable
from pgmiss.errors import InputError
from pgmiss.ingest.frame_cells import Column, cleaned, label, respelled
from pgmiss.ingest.parsing import censored
from pgmiss.ingest.parsing.lengths import in_days
from pgmiss.kernels.runtime import parallel_map
from pgmiss.meaning.codes import spikes
from pgmiss.meaning.identifiers import holds_codes
from pgmiss.settings import VARIABLE
from pgmiss.settings.checking import checked
from pgmiss.settings.table import Duration, VariableSettings

Bounds = Mapping[Any, tuple[float | None, float | None]]
Ordinals = Collection[Hashable] | Mapping[Any, Sequence[Any]]

PerVariable = Mapping[Any, VariableSettings]

_MOST_VARIABLES, _MOST_LEVELS = 1000, 50
# The settings of a variable that a Variable holds as they are, and all that apply to a frame.
_RULES = ("constant", "lower", "upper", "always_measured", "blank", "rising", "wraps_at", "formula")
_SETTINGS = {name: VARIABLE[name] for name in (*_RULES, "max_gap", "missing_codes", "real_values")}
_DAY = pd.Timedelta(days=1)
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


@dataclass(frozen=True)
class FrameLayout:
    """Which columns of a frame are the keys and the variables, and how their cells are read."""

    subject: Hashable
    time: Hashable
    dated: bool
    columns: dict[Hashable, Variable]
    settings: dict[Hashable, dict[str, Any]]
    spelled: dict[Hashable, tuple[str, ...]] = field(default_factory=dict)  # each category's levels

    def length(self, duration: Duration | None) -> float | None:
        """The setting max_gap in the panel's unit of time."""
        if duration is None or duration == "none":
            return None
        if not isinstance(duration, str | timedelta):
            return duration
        try:
            return in_days(duration) if self.dated else float(str(duration))
        except ValueError:
            remedy = "with its unit, such as '30 days'" if self.dated else "as a number"
            raise InputError(
                f"max_gap cannot be {duration!r}. To suit column {self.time!r}, give it {remedy}."
            ) from None

    def has_dates(self, frame: pd.DataFrame) -> bool:
        """Whether the times are points in the calendar."""
        return self.dated and not _kind(frame[self.time]).startswith("timedelta")

    def read(self, frame: pd.DataFrame) -> tuple[Panel, Ints]:
        """The frame as a panel, and each row's place in it."""
        _require(frame, [self.subject, self.time, *self.columns])

        def where(row: int) -> str:
            return f"row {frame.index[row : row + 1].tolist()[0]!r}"

        time, dated = _times(frame[self.time])
        if dated != self.dated and len(frame):
            raise InputError(f"Column {self.time!r} has another kind of time than in training.")
        check_finite(str(self.time), time, where)
        owners, ids = pd.factorize(frame[self.subject])
        for key, empty in ((self.subject, owners < 0), (self.time, np.isnan(time))):
            if empty.any():
                raise InputError(
                    f"Column {key!r}, {where(int(empty.argmax()))}: the value is empty. "
                    "Every row needs a subject and a time: fill it in, or remove the row."
                )
        values = np.empty((len(self.columns), len(frame)))

        limits = {}

        def read_column(job: tuple[Column, Variable, Floats]) -> Variable:
            (column, ends), variable, line = self._cells(job[0]), job[1], job[2]
            if ends is not None:
                limits[variable.name] = ends
            if variable.categorical or variable.levels:
                variable, line[:] = encode(variable, *_labels(column)[:2], where)
            else:
                line[:] = _as_numbers(column)
                check_finite(variable.name, line, where)
            return variable

        columns = (frame[name] for name in self.columns)
        variables = parallel_map(
            read_column, zip(columns, self.columns.values(), values, strict=True)
        )
        panel, places = arrange(variables, values, time, list(map(label, ids)), owners, where)
        for name, ends in limits.items():
            panel = with_limits(panel, name, ends, places, where)
        return panel, places

    def suspect_codes(self, panel: Panel) -> dict[str, list[float]]:
        """For each variable that has any, the values that look like codes for missing."""
        found = {}
        for at, (name, variable) in enumerate(self.columns.items()):
            if not (variable.discrete or variable.wraps_at):
                real = pd.to_numeric(
                    pd.Series(self.settings[name].get("real_values", [])), "coerce"
                )
                found[variable.name] = [
                    x
                    for x in spikes(panel.values[at], variable.name, panel.subject_of_row)
                    if x not in set(real)
                ]
        return {name: codes for name, codes in found.items() if codes}

    def write(
        self,
        frame: pd.DataFrame,
        fills: Fills,
        places: Ints,
        known: Mapping[Hashable, Mapping[str, Any]] | None = None,
    ) -> pd.DataFrame:
        """Put `fills` in the frame's gaps. `known` is `levels` of the training frame."""

        def fill_column(job: tuple[int, Column]) -> Any:
            at, column = job[0], self._cells(job[1])[0]
            variable, line = fills.variables[at], fills.values[at]
            gaps = np.flatnonzero(column.isna().to_numpy() & ~np.isnan(line)[places])
            if not len(gaps):
                return None if column is job[1] else column.array
            values = line[places[gaps]]
            if not variable.levels:
                return _with_numbers(column, gaps, values)
            if fills.filled_with_probability(at).any() and _holds_numbers(column, known):
                return _with_numbers(column, gaps, fills.as_numbers(at)[places[gaps]])
            originals = {**(known or {}).get(column.name, {}), **_labels(column)[2]}
            levels = pd.Series([originals.get(each, each) for each in variable.levels])
            return _with_levels(column, gaps, levels.iloc[values.astype(np.int64)])

        filled, jobs = frame.copy(), enumerate(frame[name] for name in self.columns)
        for name, column in zip(self.columns, parallel_map(fill_column, jobs), strict=True):
            if column is not None:
                filled[name] = column
        return filled

    def levels(self, frame: pd.DataFrame) -> dict[Hashable, dict[str, Any]]:
        """For each column with levels, the frame's own object for each of them."""
        return {
            name: _labels(self._cells(frame[name])[0])[2]
            for name, variable in self.columns.items()
            if variable.categorical or variable.levels
        }

    def _cells(self, column: Column) -> tuple[Column, Floats | None]:
        """A variable's column as it is read, and the limits of any censored cells."""
        variable, column = self.columns[column.name], cleaned(column, self.settings[column.name])
        if variable.categorical or variable.levels:
            return respelled(column, variable.levels or self.spelled.get(column.name, ())), None
        if parts := censored.split(column):
            return pd.Series(parts[0], column.index, name=column.name), parts[1]
        return column, None


@dataclass(frozen=True)
class Roles:
    """What the user said about the columns."""

    subject: Hashable
    time: Hashable
    categorical: Collection[Hashable] = ()
    ordinal: Ordinals = ()
    continuous: Collection[Hashable] = ()
    constant: Collection[Hashable] = ()
    carry: Collection[Hashable] = ()
    bounds: Bounds = field(default_factory=dict)
    variables: PerVariable = field(default_factory=dict)

    def settle(self, frame: pd.DataFrame) -> FrameLayout:
        """Infer the rest from `frame`."""
        lists = (self.categorical, self.ordinal, self.continuous, self.carry, self.constant)
        for names in lists:
            if isinstance(names, str):
                raise InputError(f"Give columns as a list: [{names!r}], not {names!r}.")
        named = [self.subject, self.time, *(name for names in lists[:-1] for name in names)]
        _require(frame, [*named, *self.constant, *self.bounds, *self.variables])
        for name in named:
            if named.count(name) > 1:
                raise InputError(f"Column {name!r} is given two roles. Give it one.")
        others = [name for name in frame if name not in (self.subject, self.time, *self.carry)]
        settings = {
            name: checked(self.variables.get(name, {}), _SETTINGS, f"variable {name!r}: ")
            for name in others
        }
        found = ((name, self._variable(cleaned(frame[name], settings[name]))) for name in others)
        variables = ((name, each) for name, each in found if each)
        if len(columns := dict(islice(variables, _MOST_VARIABLES + 1))) > _MOST_VARIABLES:
            raise InputError(
                f"There are over {_MOST_VARIABLES:,} variables, which is the limit. Keep those you "
                "need, or name the others in carry."
            )
        if not columns:
            raise InputError("There is no column to fill. Add one of numbers or categories.")
        for name in self.variables.keys() - columns.keys():
            raise InputError(
                f"Column {name!r} is no variable, so it has no settings. Give its type."
            )
        layout = FrameLayout(
            self.subject, self.time, _times(frame[self.time])[1], columns, settings
        )
        ruled = {name: _with_rules(each, settings[name], layout) for name, each in columns.items()}
        return replace(layout, columns=ruled)

    def _variable(self, column: Column) -> Variable | None:
        name = column.name
        variable = Variable(str(name), constant=True if name in self.constant else None)
        if isinstance(self.ordinal, Mapping) and name in self.ordinal:
            levels = tuple(map(label, self.ordinal[name]))
            variable = replace(variable, type="ordinal", levels=levels)
        elif name in self.categorical:
            variable = replace(variable, type="categorical")
        elif isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            levels = tuple(map(label, column.dtype.categories))
            variable = replace(variable, type="ordinal", levels=levels)
        elif name in self.ordinal:
            variable = replace(variable, type="ordinal")
        elif name not in self.continuous:
            if (inferred := _infer_type(column)) is None:
                return None
            variable = replace(variable, type=inferred)
        lower, upper = self.bounds.get(name, (None, None))
        return replace(variable, lower=lower, upper=upper)


def _with_rules(variable: Variable, settings: Mapping[str, Any], layout: FrameLayout) -> Variable:
    """With its own `settings`. Raises InputError if they do not suit it."""
    variable = replace(variable, **{name: settings[name] for name in _RULES if name in settings})
    if (max_gap := settings.get("max_gap")) is not None:
        length = layout.length(max_gap)
        variable = replace(variable, max_gap=np.inf if length is None else length)
    lower, upper, is_computed = (
        variable.lower,
        variable.upper,
        variable.formula not in (None, "none"),
    )
    has_levels, wraps_at = variable.categorical or variable.levels, variable.wraps_at or 0
    for is_wrong, problem in (
        (has_levels and (lower, upper) != (None, None), "has levels, so it cannot have bounds."),
        (
            has_levels and (wraps_at or is_computed),
            "has levels, so it cannot have a formula or wrap. Name it in continuous.",
        ),
        (
            lower is not None and upper is not None and lower > upper,
            "has its lower bound above its upper. Swap them.",
        ),
        (
            (variable.max_gap or 0) < 0 or wraps_at < 0,
            "has a max_gap or wraps_at below 0. Give one from 0 up.",
        ),
        (
            wraps_at and (variable.discrete or variable.rising or is_computed),
            "is ordinal, rising or computed, so it cannot wrap.",
        ),
    ):
        if is_wrong:
            raise InputError(f"Column {variable.name!r} {problem}")
    return variable


def _infer_type(column: Column) -> Literal["continuous", "integer", "categorical"] | None:
    """The rules of the SQL function `infer_type`, for a frame. None is a column to carry."""
    kind = _kind(column)
    if kind in _NUMBERS:
        seen = _as_numbers(column.dropna())
        if holds_codes(str(column.name), seen):
            return None if len(np.unique(seen)) > _MOST_LEVELS else "categorical"
        if len(seen) and np.isin(seen, (0, 1)).all() and np.ptp(seen):
            return "categorical"
        return "integer" if len(seen) and (seen == np.rint(seen)).all() else "continuous"
    if censored.split(column):
        return "continuous"
    if kind in ("boolean", "categorical"):
        return "categorical"
    if kind not in ("string", "mixed", "mixed-integer") or not column.map(types.is_scalar).all():
        return None
    text = column.dropna()
    numeric = pd.to_numeric(text, errors="coerce").notna()
    if numeric.mean() > 0.5 and not numeric.all():
        raise InputError(
            f"Column {column.name!r}, row {text.index[~numeric].tolist()[0]!r}: text in a column "
            f"of numbers. Correct it; or if it means missing, give variables={{{column.name!r}: "
            "{'missing_codes': [...]}}; or name the column in categorical or carry."
        )
    distinct = text.nunique()
    free_text = distinct > _MOST_LEVELS or (distinct >= 10 and distinct > 0.9 * len(text))
    return None if free_text else "categorical"


def _kind(column: Column) -> str:
    return types.infer_dtype(column if types.is_numeric_dtype(column) else column.dropna())


def _require(frame: pd.DataFrame, names: Collection[Hashable]) -> None:
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"Two columns are named {repeated!r}. Rename one.")
    for name in names:
        if name not in frame.columns:
            columns = ", ".join(map(str, frame.columns))
            raise InputError(f"There is no column {name!r}. The columns are: {columns}.")


def _as_numbers(column: Column) -> Floats:
    if _kind(column) not in (*_NUMBERS, "boolean") and column.notna().any():
        raise InputError(
            f"Column {column.name!r} does not hold numbers. Convert it with pandas.to_numeric, "
            "or give its levels, as in ordinal={'pain': ['none', 'mild', 'severe']}."
        )
    return column.to_numpy(np.float64, na_value=np.nan)


def _times(column: Column) -> tuple[Floats, bool]:
    """The times as numbers, and whether those are days."""
    kind = _kind(column)
    if kind in _NUMBERS:
        return _as_numbers(column), False
    if kind in ("timedelta", "timedelta64"):
        return _as_numbers(pd.to_timedelta(column) / _DAY), True
    try:
        stamps = pd.to_datetime(column, utc=True, format="ISO8601")
    except (ValueError, TypeError):
        raise InputError(
            f"Column {column.name!r} holds neither numbers nor ISO dates. Convert it with "
            "pandas.to_datetime, giving the format."
        ) from None
    return _as_numbers((stamps - pd.Timestamp("1970-01-01", tz="UTC")) / _DAY), True


def _labels(column: Column) -> tuple[list[str], np.ndarray, dict[str, Any]]:
    """The distinct values as text, each row's position among them, and the values by text."""
    picks, distinct = pd.factorize(column)
    labels = [label(each) for each in distinct]
    possible = (
        column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else distinct
    )
    return labels, picks, {label(each): each for each in possible}


def _holds_numbers(column: Column, known: Mapping[Hashable, Mapping[str, Any]] | None) -> bool:
    """Whether a fraction fits in it. An empty column goes by what it held in training."""
    if column.isna().all() and not isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(list((known or {})[column.name].values()))
    return _kind(column) in _NUMBERS


def _with_levels(column: Column, gaps: np.ndarray, levels: Column) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        new = [each for each in levels.unique() if each not in column.dtype.categories]
        filled = column.cat.add_categories(new).array
    elif column.isna().all():
        # An empty column's dtype says nothing of what belongs in it.
        filled = column.astype(object).array.copy()
    else:
        filled = column.array.copy()
    filled[gaps] = levels.tolist()
    return filled


def _with_numbers(column: Column, gaps: np.ndarray, values: Floats) -> Any:
    if types.is_integer_dtype(column):
        # Floats would change integers this large, and their fractions mean nothing.
        if (values == np.rint(values)).all() or (column.abs() > 2**53).any():
            values = np.rint(values)
        else:
            column = column.astype("Float64")
    elif types.is_float_dtype(column):
        values = values.astype(column.dtype.type)
    else:
        column = pd.Series(_as_numbers(column))
    filled = column.array.copy()
    filled[gaps] = values
    return filled
