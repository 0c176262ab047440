"""The covariates of the calibration: the other variables, the visits, and time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.panel import Ints, Panel, Singles, last_values
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.base import COMMON_LEVELS
from pgmiss.imputation.methods.channels import Channels

# In standard deviations.
_MAX_Z = 4
# A time that has this share of the rows is a planned visit.
_VISIT_SHARE = 0.04
_ONE, _TIME = -1, -2


@dataclass(frozen=True, eq=False)
class Covariates:
    """A covariate is a product of two columns, and is named by their pair of positions.

    The columns are the channels, an indicator for each planned visit, the time since the subject's
    first row, and 1. A gap counts as its subject's last value, or else as the mean.
    """

    state: Arrays
    panel: Panel

    @staticmethod
    def fit(panel: Panel) -> Arrays:
        times, counts = np.unique(panel.time, return_counts=True)
        return vars(Channels.of(panel, COMMON_LEVELS)) | {
            "visits": times[counts >= _VISIT_SHARE * len(panel)],
            "elapsed": np.array([panel.elapsed.mean(), panel.elapsed.std() or 1]),
        }

    def candidates(self, at: int) -> Ints:
        """(covariates, 2), for variable `at`. Each constant has a trend, since arms diverge."""
        owner, visits = self.state["owner"], len(self.state["visits"])
        others = np.flatnonzero(owner != at)
        plain = [*others, *range(len(owner), len(owner) + visits), _TIME]
        trends = [*np.flatnonzero((owner != at) & self.panel.constants[owner]), _TIME]
        return np.array([(each, _ONE) for each in plain] + [(each, _TIME) for each in trends])

    def table(self, covariates: Ints, rows: Ints) -> Singles:
        """The values of `covariates`, as (covariates, rows)."""
        used, places = np.unique(covariates, return_inverse=True)
        columns = np.array([self._columns[each].take(rows) for each in used])
        return np.asarray(columns[places[:, 0]] * columns[places[:, 1]])

    @cached_property
    def _columns(self) -> Singles:
        panel, channels = self.panel, Channels.from_state(self.state)
        visits, (centre, spread) = self.state["visits"], self.state["elapsed"]
        columns = np.ones((len(channels) + len(visits) + 2, len(panel)), np.float32)
        latest = [last_values(panel, column, past=True) for column in panel.values]
        for channel, at in enumerate(channels.owner):
            columns[channel] = np.nan_to_num(channels.score(channel, latest[at]))
        # On the scale of a level's channel, whose two values are 2 apart.
        columns[len(channels) : _TIME] = 2 * (panel.time == visits[:, None])
        columns[_TIME] = ((panel.elapsed - centre) / spread).clip(-_MAX_Z, _MAX_Z)
        return columns.clip(-_MAX_Z, _MAX_Z, out=columns)
