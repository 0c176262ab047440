"""Panels whose true values are known, and the same with values beyond a limit censored."""

from dataclasses import replace

import numpy as np

from pgmiss.core.panel import Panel, Variable

ARM = Variable("arm", "categorical", ("control", "treated"))


def grid(*variables, **columns):
    """A panel from arrays of (subjects, visits). A column not in `variables` is continuous."""
    given, (subjects, visits) = {each.name: each for each in variables}, columns["y"].shape
    return Panel(
        tuple(given.get(name, Variable(name)) for name in columns),
        np.array(
            [np.broadcast_to(each, (subjects, visits)).ravel() for each in columns.values()], float
        ),
        np.tile(np.arange(visits, dtype=float), subjects),
        np.arange(subjects + 1) * visits,
        np.array([f"{each:05}" for each in range(subjects)], object),
    )


def trial(shape=np.exp, y=None, subjects=600):
    """Five visits, over which the treated arm's `y` falls. `x` is related to it."""
    random, arm = np.random.default_rng(0), np.arange(subjects)[:, None] % 2
    errors = 0.7 * random.normal(size=(subjects, 1)) + 0.5 * random.normal(size=(subjects, 5))
    x = errors + random.normal(size=errors.shape)
    return grid(y or Variable("y"), ARM, y=shape(errors - arm * np.arange(5) / 5), arm=arm, x=x)


def censor(panel, low=-np.inf, high=np.inf, words=False, name="y"):
    """With values outside the limits censored; with `words`, as "Low" and "High"."""
    at = panel.names.index(name)
    below, above = panel.values[at] < low, panel.values[at] > high
    low, high = (-np.inf, np.inf) if words else (low, high)
    limits = np.array(
        [
            np.select([below, above], [-np.inf, high], np.nan),
            np.select([below, above], [low, np.inf], np.nan),
        ]
    )
    values = panel.values.copy()
    values[at, below | above] = np.nan
    return replace(panel, values=values, limits={**panel.limits, name: limits})
