"""Imputation of a DataFrame, with no database."""

from collections.abc import Collection, Hashable
from typing import Any, Literal

import pandas as pd

from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from pgmiss.ingest.frame import Bounds, Ordinals, Roles
from pgmiss.settings import defaults
from pgmiss.settings.table import Duration


def impute(
    frame: pd.DataFrame,
    *,
    subject: Hashable,
    time: Hashable,
    categorical: Collection[Hashable] = (),
    ordinal: Ordinals = (),
    continuous: Collection[Hashable] = (),
    constant: Collection[Hashable] = (),
    carry: Collection[Hashable] = (),
    bounds: Bounds | None = None,
    method: str = defaults.METHOD,
    estimate: Literal["mean", "median"] = "mean",
    direction: Literal["both", "past"] = "both",
    max_gap: Duration | None = None,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Fill the gaps of a DataFrame, with no database.

    Every column but `subject`, `time` and `carry` is a variable. NaN, None and empty text are gaps.

    Parameters
    ----------
    frame
        One row for each subject and time, with at most 1,000 variables.
    subject, time
        The key columns. The time is a number, date, timestamp or timedelta.
    categorical, continuous
        Columns of that type. The type of a column that is not named is inferred.
    ordinal
        Numeric columns of ordered levels; or a mapping from each column to its levels, lowest
        first, such as ``{"pain": ["none", "mild", "severe"]}``.
    constant
        Columns with one value for each subject.
    carry
        Columns to return as they are, and never to fill from.
    bounds
        The lowest and the highest fill, by column. Either may be None.
    method
        The imputation method.
    estimate
        "mean" is the one to average. "median" has the smaller typical error.
    direction
        With "past", a cell is filled from earlier and same-time rows only.
    max_gap
        A cell stays empty if it is farther than this from all of its subject's observations:
        a length such as "2 weeks", or a number if the time is one.
    seed
        The same seed gives the same fills.
    **options
        Options of the method, such as ``k=10``.

    Returns
    -------
    pandas.DataFrame
        A copy of `frame` with the same rows, order and index. A variable with no value at all
        stays empty.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"id": [1, 1, 1], "week": [0, 1, 4], "kg": [80.0, None, 76.0]})
    >>> pgmiss.impute(frame, subject="id", time="week", method="linear")["kg"].tolist()
    [80.0, 79.0, 76.0]
    """
    roles = Roles(subject, time, categorical, ordinal, continuous, constant, carry, bounds or {})
    layout = roles.settle(frame)
    panel, places = layout.read(frame)
    settings = FillPolicy(direction, estimate, layout.length(max_gap), seed)
    return layout.write(frame, Model.fit(panel, method, settings, options).fill(panel), places)
