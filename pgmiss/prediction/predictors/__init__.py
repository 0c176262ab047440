"""The predictors of an outcome, by name."""

from collections.abc import Mapping
from typing import Any

from pgmiss.imputation.methods.base import check_choice, check_options
from pgmiss.prediction.predictors.base import Last, Predictor
from pgmiss.prediction.predictors.lstm import Lstm
from pgmiss.prediction.predictors.tabular import Boosted, Logistic
from pgmiss.settings import defaults

PREDICTORS: dict[str, type[Predictor]] = {
    each.name: each for each in (Lstm, Boosted, Logistic, Last)
}


def members(name: str) -> tuple[str, ...]:
    """What the predictor `name` may blend."""
    check_choice("predictor", name, defaults.PREDICTORS)
    return tuple(PREDICTORS) if name == "auto" else (name,)


def create(name: str, seed: int, options: Mapping[str, Any]) -> Predictor:
    """Only the LSTM has options."""
    return PREDICTORS[name](seed, **options if name == Lstm.name else {})


def check(name: str, options: Mapping[str, Any]) -> None:
    kind = PREDICTORS[members(name)[0]]
    check_options(name, kind, options, PREDICTORS)
    kind(0, **options)
