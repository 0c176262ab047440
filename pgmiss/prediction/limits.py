"""Censored cells as predictors see them. Left as gaps, every "<20" would be lost as an outcome."""

from dataclasses import replace

import numpy as np

from pgmiss.core.panel import Panel
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.meaning import censored
from pgmiss.meaning.rules import with_tails


def fit(panel: Panel) -> Arrays:
    """Each variable's extremes, which are the limits of a sensor's Low and High."""
    ends = {"least": np.fmin, "most": np.fmax}
    return prefixed(
        "limits.", {k: v.reduce(panel.values, 1, initial=np.nan) for k, v in ends.items()}
    )


def resolved(panel: Panel, learned: Arrays) -> Panel:
    """With a value in each censored cell that rests on its limit alone, and so leaks nothing."""
    tails = censored.tails(section(learned, "limits."), panel, past=True)
    return replace(with_tails(panel, tails), limits={})
