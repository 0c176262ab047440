"""The predictors of an outcome, by name."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from threadpoolctl import threadpool_limits

from pgmiss.imputation.methods.base import check_choice, check_options
from pgmiss.kernels.runtime import Item, Result, parallel_map
from pgmiss.prediction.predictors.base import Last, Predictor
from pgmiss.prediction.predictors.lstm import Lstm
from pgmiss.prediction.predictors.tabular import Boosted, Logistic
from pgmiss.settings import defaults

PREDICTORS = {each.name: each for each in (Lstm, Boosted, Logistic, Last)}


def members(name: str) -> list[str]:
    """The predictors that `name` may blend: all for `auto`, and else only itself."""
    check_choice("predictor", name, defaults.PREDICTORS)
    return list(PREDICTORS) if name == "auto" else [name]


def create(name: str, seed: int, options: Mapping[str, Any]) -> Predictor:
    """A predictor that is not yet fitted. Only the LSTM has options."""
    return PREDICTORS[name](seed, **options if name == Lstm.name else {})


def check(name: str, options: Mapping[str, Any]) -> None:
    """Raise InputError if the name or an option is wrong."""
    kind = PREDICTORS[members(name)[0]]
    check_options(name, kind, options, PREDICTORS)
    kind(0, **options)


def in_parallel(
    names: Iterable[str], function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Map a `function` that runs the predictors `names`.

    Each item gets exactly one thread, so that the number of cores changes no result.
    """
    run = parallel_map
    if any("torch" in PREDICTORS[name].libraries for name in names):
        from pgmiss.networks.training import on_threads as run
    with threadpool_limits(1):
        return run(function, items)
