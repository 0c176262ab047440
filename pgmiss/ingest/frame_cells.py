"""What a DataFrame's cells stand for: codes, blanks, other spellings, and censored values."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from pgmiss.errors import InputError
from pgmiss.meaning.spellings import same_levels

Column: TypeAlias = "pd.Series[Any]"


def label(value: Any) -> str:
    """As PostgreSQL writes it. 1 and 1.0 are one level, since a gap turns integers to floats."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def cleaned(column: Column, settings: Mapping[str, Any]) -> Column:
    """With empty text and missing codes as gaps, and with the value that `blank` gives.

    Gives `column` itself if that changes nothing.
    """
    column = _without_empty_text(column)
    if settings.get("blank", "missing") != "missing" and column.isna().any():
        column = _with_blank(column, settings["blank"])
    if codes := settings.get("missing_codes"):
        numbers = pd.to_numeric(pd.Series(codes), errors="coerce").dropna().tolist()
        column = column.mask(column.isin([*codes, *numbers])).infer_objects()
        # A word for missing is what made such a column text.
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        if types.is_string_dtype(column.dtype) and parsed.count() == column.count():
            return parsed
    return column


def respelled(column: Column, known: Collection[str]) -> Column:
    """With one spelling of each level: that among the `known` levels, or else the commonest."""
    if types.is_numeric_dtype(column):
        return column
    counts = {k: int(n) for k, n in column.value_counts().items() if isinstance(k, str) and n}
    spellings = same_levels(counts | dict.fromkeys(known, len(column) + 1))
    if not (wanted := {k: v for k, v in spellings.items() if k in counts and k not in known}):
        return column
    merged = column.astype(object).replace(wanted)
    return merged.astype("category" if column.dtype == "category" else column.dtype)


def _without_empty_text(column: Column) -> Column:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories([""]) if "" in column.dtype.categories else column
    if types.is_string_dtype(column.dtype) and (blank := column.isin([""])).any():
        return column.mask(blank)
    return column


def _with_blank(column: Column, blank: str) -> Column:
    """`blank` is text, as every setting is, and takes the type of the column's values."""
    seen = column.dropna()
    value: object = blank
    if len(seen) and types.is_bool(seen.iloc[0]):
        value = {"false": False, "true": True, "0": False, "1": True}.get(blank.lower())
    elif types.is_number(seen.iloc[0]) if len(seen) else types.is_numeric_dtype(column):
        number = pd.to_numeric(blank, errors="coerce")
        value = None if pd.isna(number) else number
    if value is None:
        raise InputError(
            f"Column {column.name!r} cannot hold the blank {blank!r}. Give a value of the same "
            "kind as its others, or 'missing'."
        )
    if isinstance(column.dtype, pd.CategoricalDtype) and value not in column.dtype.categories:
        column = column.cat.add_categories([value])
    return column.mask(column.isna(), value)
