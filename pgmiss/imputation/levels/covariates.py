"""The groups of rows in which shares are to hold: by the other variables, and by time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.panel import Ints, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.base import MOST_LEVELS
from pgmiss.imputation.methods.baselines import last_values
from pgmiss.imputation.methods.channels import Channels

# In standard deviations.
_WILDEST = 4
# A time that has this share of the rows is a planned visit.
_VISIT_SHARE = 0.04
_ONE, _TIME = -1, -2


@dataclass(frozen=True, eq=False)
class Covariates:
    """A covariate is a product of two columns, and is named by their pair of positions.

    The columns are the channels, a mark for each planned visit, the time since the subject's first
    row, and 1. A gap counts as its subject's last value, or else as the mean.
    """

    state: Arrays
    panel: Panel

    @staticmethod
    def fit(panel: Panel) -> Arrays:
        times, counts = np.unique(panel.time, return_counts=True)
        return vars(Channels.of(panel, MOST_LEVELS)) | {
            "visits": times[counts >= _VISIT_SHARE * len(panel)],
            "elapsed": np.array([panel.elapsed.mean(), panel.elapsed.std() or 1]),
        }

    def candidates(self, at: int) -> Ints:
        """(covariates, 2), for variable `at`. Arms part over time, so each constant has a trend."""
        owner, visits = self.state["owner"], len(self.state["visits"])
        others = np.flatnonzero(owner != at).tolist()
        plain = [*others, *range(len(owner), len(owner) + visits), _TIME]
        trends = [each for each in others if self.panel.variables[owner[each]].constant]
        return np.array(
            [(each, _ONE) for each in plain] + [(each, _TIME) for each in [*trends, _TIME]]
        )

    def table(self, covariates: Ints, rows: Ints) -> Singles:
        """(covariates, rows)"""
        used, places = np.unique(covariates, return_inverse=True)
        columns = np.array([self._columns[each].take(rows) for each in used])
        return np.asarray(columns[places[:, 0]] * columns[places[:, 1]])

    @cached_property
    def _columns(self) -> Singles:
        panel, channels = self.panel, Channels.from_state(self.state)
        visits, (centre, spread) = self.state["visits"], self.state["elapsed"]
        columns = np.ones((len(channels) + len(visits) + 2, len(panel)), np.float32)
        latest = [last_values(panel, column, past=True) for column in panel.values]
        for line, at in enumerate(channels.owner):
            columns[line] = np.nan_to_num(channels.score(line, latest[at]))
        # As large a step as a level's channel takes.
        columns[len(channels) : _TIME] = 2 * (panel.time == visits[:, None])
        columns[_TIME] = ((panel.elapsed - centre) / spread).clip(-_WILDEST, _WILDEST)
        return columns.clip(-_WILDEST, _WILDEST, out=columns)
