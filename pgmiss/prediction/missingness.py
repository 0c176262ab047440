"""The features of NAME_missingness, as predictors see them. A test holds the two equal."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel


@dataclass(frozen=True)
class Missingness:
    """Each array has an entry for each row."""

    count: Floats
    share: Floats
    since_entry: Floats
    skipped_periods: Floats

    @classmethod
    def of(cls, questions: Panel, entries: Mask) -> Self:
        count = questions.missing.sum(axis=0, dtype=np.float64)
        asked = count + (~questions.gaps).sum(axis=0)
        last = questions.earlier(entries)
        return cls(
            count,
            count / np.where(asked > 0, asked, np.nan),
            np.where(last < 0, np.nan, questions.time - questions.time[last]),
            np.where(last < 0, np.nan, np.arange(len(questions)) - last - 1),
        )

    def take(self, rows: Ints) -> Self:
        return type(self)(*(each[rows] for each in vars(self).values()))
