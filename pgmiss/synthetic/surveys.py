"""Made-up daily surveys of athletes, for the demo, tests and benchmarks. No one in them is real."""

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
    """`athlete`, `date`, the outcome `condition` (1 to 10) and the questions.

    Athletes make `entries` on average, most of them far fewer, and none over 673. They skip days,
    and the share `missing` of the questions. They skip more on a bad day: not at random.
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
    frame = {
        "athlete": owner + 1,
        "date": np.datetime64("2011-01-01")
        + (random.integers(0, room)[owner] + days).astype("m8[D]"),
        "condition": condition.clip(1, 10),
    }
    willing = 0.6 * today + 0.6 * trait() + 0.4 * random.standard_normal(rows)
    eagerness = (
        willing + random.normal(0, 1, (questions, 1)) + random.logistic(0, 1, (questions, rows))
    )
    answered = eagerness >= np.quantile(eagerness, missing)
    for at in range(questions):
        # The first few questions say most, and each athlete has a scale of their own.
        score = (
            (-1) ** at * today / (1.3 + at / 2) + 0.6 * trait() + 0.7 * random.standard_normal(rows)
        )
        answer = np.rint(3 + score).clip(1, 5)
        if at % 4 == 3:
            answer = 1.0 * (random.random(rows) < special.expit(2 * score))
        frame[_NAMED[at] if at < len(_NAMED) else f"q{at + 1}"] = np.where(
            answered[at], answer, np.nan
        )
    return pd.DataFrame(frame)
