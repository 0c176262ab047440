"""Rubin's rules, with Barnard and Rubin's degrees of freedom. pgmiss.pool in SQL is the same."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pgmiss.errors import InputError


def pool(fits: Iterable[Any], *, level: float = 0.95, df: float | None = None) -> pd.DataFrame:
    """One row for each parameter of statsmodels `fits`, which has a fit for each draw.

    Anything with `params` and `bse` will do. `df` is the degrees of freedom that a fit would have
    with no gaps: by default those of its own inference, or else its residuals'.
    """
    fits = list(fits)
    if len(fits) < 2:
        raise InputError("Pooling takes a fit for each draw, and two or more. Train with draws.")
    if not 0 < level < 1:
        raise InputError(f"level is {level!r}. Use a share between 0 and 1, such as 0.95.")
    estimates, errors = (
        pd.DataFrame([_flat(getattr(fit, part)) for fit in fits]) for part in ("params", "bse")
    )
    if len(lost := estimates.columns[estimates.isna().any()]):
        raise InputError(
            f"Not every fit has the parameter {lost[0]!r}. Give each draw the same model, with the "
            "same levels for its categories."
        )
    df = min(map(_degrees, fits)) if df is None else df
    count, within = len(fits), (errors**2).mean(skipna=False)
    between = (1 + 1 / count) * estimates.var()
    share = (between / (within + between)).where(between > 0, 0)
    observed = (df + 1) / (df + 3) * df * (1 - share) if np.isfinite(df) else np.inf
    degrees = 1 / (share**2 / (count - 1) + 1 / observed)
    estimate, error = estimates.mean(), np.sqrt(within + between)
    margin = stats.t.ppf((1 + level) / 2, degrees) * error
    return pd.DataFrame(
        {
            "estimate": estimate,
            "std_error": error,
            "lower": estimate - margin,
            "upper": estimate + margin,
            "p_value": 2 * stats.t.sf(abs(estimate / error), degrees),
            "df": degrees,
            "missing_information": share + (1 - share) * 2 / (degrees + 3),
        }
    )


def _flat(values: Any) -> "pd.Series[Any]":
    """A model of several classes has a column of parameters for each."""
    table: Any = pd.DataFrame(values).stack() if np.ndim(values) > 1 else values
    return pd.Series(table, dtype=float)


def _degrees(fit: Any) -> float:
    # With clustered errors, statsmodels counts the clusters in the first.
    return float(getattr(fit, "df_resid_inference", getattr(fit, "df_resid", np.inf)))
