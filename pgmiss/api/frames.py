"""Imputation of a DataFrame, with no database."""

import warnings
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from pgmiss.core.panel import Panel
from pgmiss.errors import DataWarning
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from pgmiss.ingest.frame import Bounds, Ordinals, PerVariable, Roles
from pgmiss.meaning import notes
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
    variables: PerVariable | None = None,
    method: str = defaults.METHOD,
    estimate: Literal["mean", "median"] = "mean",
    direction: Literal["both", "past"] = "both",
    max_gap: Duration | None = None,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Fill the gaps of a DataFrame, with no database.

    Every column but `subject`, `time` and `carry` is a variable. NaN, None and empty text are gaps.
    A `DataWarning` tells of cells that are not filled because nothing shows what they would hold,
    and of values that look like codes for missing.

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
    variables
        Each column's own settings, such as ``{"died": {"blank": "no"}}``. They are `blank`,
        `always_measured`, `max_gap`, `rising`, `wraps_at`, `formula`, `missing_codes`,
        `real_values`, `constant`, `lower` and `upper`.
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
    named = (categorical, ordinal, continuous, constant, carry, bounds or {}, variables or {})
    layout = Roles(subject, time, *named).settle(frame)
    panel, places = layout.read(frame)
    panel = without_codes(panel, layout.suspect_codes(panel))
    policy = FillPolicy(direction, estimate, layout.length(max_gap), seed)
    model = Model.fit(panel, method, policy, options)
    learned = model.parameters(layout.has_dates(frame))
    for name in (*model.meaning.marks, *model.meaning.absences):
        note = f"Column {name!r}: {learned[name]['inferred']}"
        blank = {"blank": notes.opposite(panel.column(name)[0])}
        example = blank if name in model.meaning.marks else {"always_measured": True}
        advice = f"In Python, give such a setting as variables={{{name!r}: {example}}}."
        warnings.warn(f"{note} {advice}", DataWarning, stacklevel=2)
    return layout.write(frame, model.fill(panel), places)


def without_codes(panel: Panel, codes: Mapping[str, list[float]]) -> Panel:
    """With gaps in place of each variable's suspect `codes`, and a warning about those it has."""
    hidden = np.zeros(panel.values.shape, bool)
    for name, own in codes.items():
        at = panel.names.index(name)
        hidden[at] = np.isin(panel.values[at], own)
        if hidden[at].any():
            listed = f"[{', '.join(f'{code:g}' for code in own)}]"
            warnings.warn(
                f"Column {name!r} has {listed} far from its other values, like a code for missing. "
                "Those cells are left as they are, and no fill reads them. Give variables="
                f"{{{name!r}: {{'missing_codes': {listed}}}}} to fill them, or 'real_values' if "
                "they are real.",
                DataWarning,
                stacklevel=3,
            )
    return panel.without(hidden) if hidden.any() else panel
