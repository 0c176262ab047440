"""Synthetic readings from wearable devices."""

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats

ZONE = "Europe/Oslo"
# Variable, device, the share of people who own it, its bias as a factor, its relative noise, and
# the hours of the day at which it reads or between which it counts.
_FEEDS = (
    ("steps", "watch", 1.0, 1.0, 0.04, (6, 12, 18, 22)),
    ("steps", "phone", 0.9, 0.9, 0.1, (6, 12, 18, 22)),
    ("steps", "band", 0.6, 1.06, 0.06, (6, 22)),
    ("heart_rate", "watch", 1.0, 1.0, 0.03, (7, 13, 19)),
    ("heart_rate", "band", 0.6, 1.03, 0.05, (8, 20)),
    ("sleep_minutes", "watch", 1.0, 1.0, 0.04, (7,)),
    ("sleep_minutes", "band", 0.6, 1.05, 0.06, (7,)),
    ("sleep_minutes", "mat", 0.7, 0.97, 0.02, (7,)),
    ("weight", "scale", 0.8, 1.0, 0.004, (8,)),
)


def make_readings(subjects: int = 30, days: int = 120, *, seed: int = 0) -> pd.DataFrame:
    """Make synthetic readings from a watch, a phone, a band, a sleep mat and a scale.

    The devices disagree, go unused for days at a time, and send 1% of their readings twice.

    Parameters
    ----------
    subjects : int, default 30
        The number of people.
    days : int, default 120
        The number of days, from 4 March 2024 on.
    seed : int, default 0
        The same seed gives the same data.

    Returns
    -------
    pandas.DataFrame
        A row for each reading, with `person`, `at`, `end_time`, `variable`, `device` and `value`.
        Times are in the zone Europe/Oslo. `steps` is an amount, counted from `at` to `end_time`.
        `heart_rate`, `sleep_minutes` and the weekly `weight` are levels, and have no `end_time`.

    Examples
    --------
    >>> import pgmiss
    >>> readings = pgmiss.make_readings(subjects=5, days=28)
    >>> sorted(set(readings["variable"]))
    ['heart_rate', 'sleep_minutes', 'steps', 'weight']
    """
    random = np.random.default_rng(seed)
    shape = (subjects, days)

    def drift(rho: float) -> Floats:
        result = random.standard_normal(shape)
        for day in range(1, days):
            result[:, day] = rho * result[:, day - 1] + np.sqrt(1 - rho**2) * result[:, day]
        return result

    def trait() -> Floats:
        return random.standard_normal((subjects, 1))

    fitness, strain, weekend = trait(), drift(0.85), np.arange(days) % 7 >= 5
    activity = 0.3 * fitness - 0.15 * strain + 0.2 * drift(0.3) + 0.2 * trait() * weekend
    truth = {
        "steps": 8000 * np.exp(activity),
        "heart_rate": 68 - 4 * fitness + 4 * trait() + 3 * strain + 5 * activity + drift(0.5),
        "sleep_minutes": 425 + 30 * trait() - 18 * strain + 30 * weekend + 22 * drift(0.1),
        "weight": 76 * np.exp(0.13 * trait() - 0.05 * fitness + 0.015 * drift(0.98)),
    }
    away, parts = drift(0.8) > 1.4, []
    worn = {
        device: (random.random((subjects, 1)) < share) & (drift(0.7) < 0.7) & ~away
        for device, share in {feed[1]: feed[2] for feed in _FEEDS}.items()
    }
    worn["scale"] &= np.arange(days) % 7 == 0
    for variable, device, _, bias, noise, hours in _FEEDS:
        person, day = np.nonzero(worn[device])
        midnight = np.datetime64("2024-03-04T00:00:00") + day.astype("m8[D]")
        ends = hours[1:] if variable == "steps" else (None,) * len(hours)
        for hour, end in zip(hours, ends, strict=False):
            share = (end - hour) / (hours[-1] - hours[0]) if end else 1
            values = truth[variable][person, day] * share * random.normal(bias, noise, len(day))
            columns = {
                "person": person + 1,
                "at": midnight + np.timedelta64(hour, "h"),
                "end_time": midnight + np.timedelta64(end or "NaT", "h"),
                "variable": variable,
                "device": device,
                "value": np.round(values, 1 if variable == "weight" else 0),
            }
            parts.append(pd.DataFrame(columns))
    frame = pd.concat(parts, ignore_index=True)
    for name in ("at", "end_time"):
        frame[name] = frame[name].dt.tz_localize(ZONE)
    frame = frame.iloc[np.repeat(frame.index, 1 + (random.random(len(frame)) < 0.01))]
    return frame.sort_values(["person", "at"], kind="stable", ignore_index=True)
