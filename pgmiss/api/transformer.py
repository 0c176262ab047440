"""`impute` as a scikit-learn transformer."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pgmiss.api.frames import without_codes
from pgmiss.core.panel import Panel
from pgmiss.errors import InputError
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model, infer_meaning
from pgmiss.ingest.frame import Bounds, Ordinals, PerVariable, Roles
from pgmiss.settings import defaults
from pgmiss.settings.table import Duration


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns from one DataFrame and fills others, whose subjects and levels may be new.

    It is `pgmiss.impute` as a scikit-learn transformer. Since later steps need every cell, it also
    fills where a variable is not measured, and a column of one value and blanks.

    Parameters
    ----------
    subject, time, categorical, ordinal, continuous, constant, carry, bounds, variables
        What the columns hold, as for `pgmiss.impute`.
    method, estimate, direction, max_gap, seed
        How to fill, as for `pgmiss.impute`.
    options
        Options of the method, such as ``{"k": 10}``.

    Attributes
    ----------
    variables_ : pandas.DataFrame
        After `fit`, each variable's type and what was learned for it.

    Examples
    --------
    >>> visits = pgmiss.make_cohort(60, 6)
    >>> imputer = pgmiss.Imputer("patient", "seen_on", method="linear").fit(visits[:200])
    >>> int(imputer.transform(visits[200:])["bmi"].isna().sum())
    0
    """

    def __init__(
        self,
        subject: Hashable,
        time: Hashable,
        *,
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
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.subject, self.time, self.carry = subject, time, carry
        self.categorical, self.ordinal, self.continuous = categorical, ordinal, continuous
        self.constant, self.bounds, self.variables = constant, bounds, variables
        self.method, self.options, self.seed = method, options, seed
        self.estimate, self.direction, self.max_gap = estimate, direction, max_gap

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:  # noqa: N803
        """Learn from the rows of `X`, and return this imputer. `y` is ignored.

        Examples
        --------
        >>> imputer = pgmiss.Imputer("patient", "seen_on", method="last")
        >>> imputer.fit(pgmiss.make_cohort(20, 4)).variables_.loc["bmi", "type"]
        'continuous'
        """
        roles = Roles(
            self.subject,
            self.time,
            self.categorical,
            self.ordinal,
            self.continuous,
            self.constant,
            self.carry,
            self.bounds or {},
            self.variables or {},
        )
        layout = roles.settle(_as_frame(X))
        policy = FillPolicy(self.direction, self.estimate, layout.length(self.max_gap), self.seed)
        panel, _ = layout.read(X)
        self.codes_, self.levels_ = layout.suspect_codes(panel), layout.levels(X)
        self.layout_ = replace(layout, spelled={k: tuple(v) for k, v in self.levels_.items()})
        panel = without_codes(panel, self.codes_)
        meaning = infer_meaning(panel, policy).filling_every_cell()
        self.model_ = Model.fit(panel, self.method, policy, self.options or {}, meaning=meaning)
        self.variables_ = pd.DataFrame.from_dict(self.model_.parameters(), orient="index")
        self.variables_.insert(0, "type", [each.type for each in self.model_.variables])
        self.feature_names_in_ = np.asarray(X.columns, dtype=object)
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:  # noqa: N803
        """`X` with its gaps filled. Columns are matched by name, and put in the order of `fit`.

        Examples
        --------
        >>> visits = pgmiss.make_cohort(20, 4)
        >>> imputer = pgmiss.Imputer("patient", "seen_on", method="last").fit(visits)
        >>> imputer.transform(visits).shape == visits.shape
        True
        """
        check_is_fitted(self, "model_")
        panel, places = self.layout_.read(_as_frame(X))
        ordered = self._in_fitted_order(X)
        fills = self.model_.fill(without_codes(panel, self._codes(panel)))
        return self.layout_.write(ordered, fills, places, self.levels_)

    def _codes(self, panel: Panel) -> dict[str, list[float]]:
        """The suspect codes that `fit` saw, and any new ones beyond the range that it learned."""
        codes, learned = dict(self.codes_), self.model_.learned
        for name, found in self.layout_.suspect_codes(panel).items():
            least, most = (learned[end][panel.names.index(name)] for end in ("least", "most"))
            new = (code for code in found if not least <= code <= most)
            codes[name] = sorted({*codes.get(name, ()), *new})
        return codes

    def _in_fitted_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`set_output` and later steps of a pipeline take columns by their position."""
        fitted = {name: at for at, name in enumerate(self.feature_names_in_)}
        absent = [name for name in fitted if name not in frame.columns]
        new = [name for name in frame.columns if name not in fitted]
        own = getattr(self, "_sklearn_output_config", {})
        is_renamed = own.get("transform", get_config()["transform_output"]) != "default"
        # With as many columns as before, nothing further on would notice that they are others.
        if (absent or new) and (is_renamed or len(absent) == len(new)):
            raise InputError(
                f"The columns are not those that fit saw. Absent: {absent}. New: {new}. "
                "Give the same columns, in any order, or fit again."
            )
        ranks = [fitted.get(name, len(fitted)) for name in frame.columns]
        return frame.iloc[:, np.argsort(ranks, kind="stable")]


def _as_frame(data: object) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        raise InputError("Imputer takes a pandas DataFrame, with the subject and time as columns.")
    return data
