"""Rubin's rules, with Barnard and Rubin's degrees of freedom. pgmiss.pool in SQL is the same."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pgmiss.errors import InputError


def pool(fits: Iterable[Any], *, level: float = 0.95, df: float | None = None) -> pd.DataFrame:
    """Pool an analysis of multiply imputed data by Rubin's rules.

    Parameters
    ----------
    fits : iterable
        The same model fitted to each draw: at least two. These are statsmodels results, or any
        objects with the attributes `params` and `bse`.
    level : float, default 0.95
        The confidence level of the interval.
    df : float, optional
        The degrees of freedom that a fit would have on complete data. By default, those that the
        fits use for inference, or else their residuals'. Without either, they are infinite.

    Returns
    -------
    pandas.DataFrame
        A row for each parameter, with `estimate`, `std_error`, the interval's `lower` and `upper`
        ends, `p_value`, Barnard and Rubin's `df`, and the fraction of `missing_information`. A
        mixed model's variances have only an estimate, since they are far from normal.

    Raises
    ------
    InputError
        If there are fewer than two fits, or they do not have the same parameters.

    Examples
    --------
    >>> import pgmiss
    >>> from types import SimpleNamespace
    >>> fits = [SimpleNamespace(params={"age": b}, bse={"age": 0.5}) for b in (1.8, 2.0, 2.2)]
    >>> pgmiss.pool(fits)[["estimate", "std_error", "lower", "upper"]].round(2)
         estimate  std_error  lower  upper
    age       2.0       0.55    0.9    3.1
    """
    fits = list(fits)
    if len(fits) < 2:
        raise InputError("Pooling needs two or more fits, one for each draw. Train with --draws.")
    if not 0 < level < 1:
        raise InputError(f"level is {level!r}. Use a share between 0 and 1, such as 0.95.")
    estimates, errors = (pd.DataFrame(each) for each in zip(*map(_parameters, fits), strict=True))
    if len(lost := estimates.columns[estimates.isna().any()]):
        raise InputError(
            f"Not every fit has the parameter {lost[0]!r}. Give each draw the same model, with the "
            "same levels for its categories."
        )
    df = min(map(_complete_df, fits)) if df is None else df
    count, within = len(fits), (errors**2).mean(skipna=False)
    between = (1 + 1 / count) * estimates.var()
    share = (between / (within + between)).where((between > 0) | within.isna(), 0)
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


def _parameters(fit: Any) -> tuple["pd.Series[Any]", "pd.Series[Any]"]:
    """The estimates as the fit's summary has them, and their standard errors."""
    if not (hasattr(fit, "params") and hasattr(fit, "bse")):
        raise InputError(
            f"A {type(fit).__name__} has no params and bse to pool. Give fitted models that have "
            "both, such as those of statsmodels' ols, glm, gee or mixedlm."
        )
    estimates, errors = _flat(fit.params), _flat(fit.bse)
    if hasattr(fit, "cov_re_unscaled"):
        # After its fixed effects, MixedLM keeps each variance as a ratio to that of the residuals.
        estimates.iloc[fit.k_fe :] *= fit.scale
        errors.iloc[fit.k_fe :] = np.nan
    return estimates, errors


def _flat(values: Any) -> "pd.Series[Any]":
    """As one series. A multinomial model has a column of parameters for each class."""
    table: Any = pd.DataFrame(values).stack() if np.ndim(values) > 1 else values
    return pd.Series(table, dtype=float, copy=True)


def _complete_df(fit: Any) -> float:
    # With clustered errors, statsmodels counts the clusters in the first.
    return float(getattr(fit, "df_resid_inference", getattr(fit, "df_resid", np.inf)))
