"""Synthetic daily surveys of athletes."""

import numpy as np
import pandas as pd
from scipy import signal, special

_LONGEST, _DAYS = 673, 2555
_NAMED = ("sleep_quality", "fatigue", "mood", "in_pain", "appetite", "stress", "focus", "ill")
_CENTRE, _SPREAD = 5.7, 1.8


def make_surveys(
    subjects: int = 200,
    questions: int = 8,
    *,
    entries: int = 40,
    missing: float = 0.3,
    seed: int = 0,
) -> pd.DataFrame:
    """Make synthetic daily surveys, in which athletes rate their condition and answer questions.

    Athletes skip days, and skip more questions on a bad day, so the answers are missing not at
    random.

    Parameters
    ----------
    subjects : int, default 200
        The number of athletes.
    questions : int, default 8
        The number of questions. Every fourth is answered 0 or 1, and the others from 1 to 5.
    entries : int, default 40
        About how many entries an athlete makes on average. Most make far fewer, and none makes
        more than 673.
    missing : float, default 0.3
        The share of answers that are missing.
    seed : int, default 0
        The same seed gives the same data.

    Returns
    -------
    pandas.DataFrame
        A row for each entry, with the keys `athlete` and `date`, the outcome `condition` (from 1
        to 10, never missing), and a column for each question.

    Examples
    --------
    >>> import pgmiss
    >>> surveys = pgmiss.make_surveys(subjects=50, questions=2, missing=0.25)
    >>> list(surveys.columns)
    ['athlete', 'date', 'condition', 'sleep_quality', 'fatigue']
    >>> print(surveys[["sleep_quality", "fatigue"]].isna().to_numpy().mean().round(2))
    0.25
    """
    random = np.random.default_rng(seed)
    lengths = np.ceil(random.lognormal(np.log(entries) - 0.6, 1.2, subjects)).astype(np.int64)
    lengths = lengths.clip(max=_LONGEST)
    owner, rows = np.repeat(np.arange(subjects), lengths), int(lengths.sum())
    firsts = np.cumsum(lengths) - lengths
    waits = random.geometric(random.uniform(0.35, 0.95, subjects)[owner]).cumsum()
    days = waits - waits[firsts][owner]
    room = np.maximum(_DAYS - days[firsts + lengths - 1], 1)

    def trait() -> np.ndarray:
        return random.standard_normal(subjects)[owner]

    form = signal.lfilter([0.6], [1, -0.8], random.standard_normal(rows))
    today = 0.5 * trait() + 0.65 * form + 0.55 * random.standard_normal(rows)
    condition = np.rint(_CENTRE + _SPREAD * (0.9 * today + 0.45 * random.standard_normal(rows)))
    dates = np.datetime64("2011-01-01") + (random.integers(0, room)[owner] + days).astype("m8[D]")
    frame = {"athlete": owner + 1, "date": dates, "condition": condition.clip(1, 10)}
    willing = 0.6 * today + 0.6 * trait() + 0.4 * random.standard_normal(rows)
    ease = random.normal(0, 1, (questions, 1))
    propensity = willing + ease + random.logistic(0, 1, (questions, rows))
    answered = propensity >= np.quantile(propensity, missing)
    for at in range(questions):
        # The first few questions are the most informative, and each athlete has their own bias.
        informative = (-1) ** at * today / (1.3 + at / 2)
        score = informative + 0.6 * trait() + 0.7 * random.standard_normal(rows)
        answer = np.rint(3 + score).clip(1, 5)
        if at % 4 == 3:
            answer = 1.0 * (random.random(rows) < special.expit(2 * score))
        name = _NAMED[at] if at < len(_NAMED) else f"q{at + 1}"
        frame[name] = np.where(answered[at], answer, np.nan)
    return pd.DataFrame(frame)
