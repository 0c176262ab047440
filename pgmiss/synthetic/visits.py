"""A synthetic cohort of patient visits."""

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats

# Mean, spread, decimals, the share of variance that is between patients, the half-life of a
# patient's drift in years, and the loading on their general cardiometabolic risk.
_MEASURES = {
    "bmi": (27.0, 4.2, 1, 0.75, 6.0, 0.55),
    "systolic": (131.0, 17.0, 0, 0.45, 2.0, 0.6),
    "diastolic": (81.0, 10.0, 0, 0.4, 2.0, 0.55),
    "heart_rate": (73.0, 11.0, 0, 0.4, 1.0, 0.25),
    "cholesterol": (208.0, 38.0, 0, 0.55, 3.0, 0.35),
    "hdl": (54.0, 13.0, 0, 0.65, 4.0, -0.45),
    "glucose": (99.0, 17.0, 0, 0.4, 2.0, 0.6),
    "hematocrit": (42.5, 3.4, 1, 0.55, 1.5, 0.1),
}
_LABS = ["cholesterol", "hdl", "glucose", "hematocrit"]
_NOISE = 0.15


def make_cohort(
    subjects: int = 500, visits: int = 8, *, gaps: bool = True, seed: int = 0
) -> pd.DataFrame:
    """Make a synthetic cohort of patients who visit a clinic about once a year.

    Parameters
    ----------
    subjects : int, default 500
        The number of patients.
    visits : int, default 8
        The number of visits of a patient who does not drop out.
    gaps : bool, default True
        If true, patients drop out, the blood tests are skipped together (more often by the
        healthy), and 8% of the cells are missing at random. If false, the data is complete.
    seed : int, default 0
        The same seed gives the same data. The values do not depend on `gaps`, so the complete
        cohort is the truth that fills can be checked against.

    Returns
    -------
    pandas.DataFrame
        A row for each visit, with the keys `patient` and `seen_on`, and 13 variables: `age`,
        `sex`, eight measurements such as `bmi`, and `smoking`, `diabetes` and `on_statin`.

    Examples
    --------
    >>> import pgmiss
    >>> cohort = pgmiss.make_cohort(subjects=3, visits=2, gaps=False)
    >>> cohort.shape
    (6, 15)
    >>> list(cohort.columns[:5])
    ['patient', 'seen_on', 'age', 'sex', 'bmi']
    """
    random = np.random.default_rng(seed)
    shape = (subjects, visits)
    days = np.cumsum(np.ceil(random.gamma(8, 45, shape)), axis=1)
    years = days / 365.25

    def trajectory(between_share: float, half_life: float) -> Floats:
        """A level for each patient plus a drift around it, with variance 1."""
        drift = random.standard_normal(shape)
        for visit in range(1, visits):
            kept = 0.5 ** ((years[:, visit] - years[:, visit - 1]) / half_life)
            drift[:, visit] = kept * drift[:, visit - 1] + np.sqrt(1 - kept**2) * drift[:, visit]
        level = random.standard_normal((subjects, 1))
        return np.asarray(np.sqrt(between_share) * level + np.sqrt(1 - between_share) * drift)

    risk, pressure_today = trajectory(0.7, 5), random.standard_normal(shape)
    columns: dict[str, np.ndarray] = {
        "age": np.round(random.uniform(35, 70, (subjects, 1)) + years, 1),
        "sex": np.repeat(random.choice(["female", "male"], (subjects, 1)), visits, axis=1),
    }
    for name, (mean, spread, decimals, between_share, half_life, loading) in _MEASURES.items():
        noise = random.standard_normal(shape)
        if name in ("systolic", "diastolic"):
            noise = 0.8 * pressure_today + 0.6 * noise
        lasting = loading * risk + np.sqrt(1 - loading**2) * trajectory(between_share, half_life)
        score = np.sqrt(1 - _NOISE) * lasting + np.sqrt(_NOISE) * noise
        # Log-normal: positive, and skewed to the right as such measures are.
        columns[name] = np.round(mean * np.exp(score * spread / mean), decimals)
    smoking = np.digitize(trajectory(0.85, 6), [0, 0.8])
    columns["smoking"] = np.array(["never", "former", "current"])[smoking]
    columns["diabetes"] = np.maximum.accumulate(columns["glucose"] > 135, axis=1)
    columns["on_statin"] = 0.6 * risk + 0.8 * trajectory(0.6, 5) > 0.7

    enrolled = random.integers(0, 1000, (subjects, 1))
    frame = pd.DataFrame(
        {
            "patient": np.repeat(np.arange(1, subjects + 1), visits),
            "seen_on": np.datetime64("2010-01-01") + (enrolled + days).astype("m8[D]").ravel(),
            **{name: values.ravel() for name, values in columns.items()},
        }
    ).astype({"diabetes": "boolean", "on_statin": "boolean"})
    if not gaps:
        return frame
    for name in list(columns)[1:]:
        frame[name] = frame[name].mask(random.random(len(frame)) < 0.08)
    frame.loc[random.random(len(frame)) < 1 / (1 + np.exp(1 + 0.6 * risk.ravel())), _LABS] = np.nan
    still_coming = np.arange(visits) < random.geometric(0.5 / visits, (subjects, 1))
    return frame[still_coming.ravel()].reset_index(drop=True)
