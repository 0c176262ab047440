"""What every imputation method provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Variable
from pgmiss.core.storage import Arrays
from pgmiss.errors import InputError
from pgmiss.evaluation.metrics import Score

# This many of a variable's levels each have a probability. Rarer ones are pooled.
COMMON_LEVELS = 30


@dataclass(frozen=True)
class FillPolicy:
    """The choices that every method honours. Lengths are in the panel's unit of time."""

    direction: Literal["both", "past"] = "both"
    estimate: Literal["mean", "median"] = "mean"
    max_gap: float | None = None
    seed: int = 0
    forecast_step: float | None = None  # the length of a period, where forecasts are wanted

    def __post_init__(self) -> None:
        check_choice("direction", self.direction, ("both", "past"))
        check_choice("estimate", self.estimate, ("mean", "median"))
        if self.max_gap is not None and not self.max_gap >= 0:
            raise InputError(f"max_gap is {self.max_gap!r}. Use a length of time from 0 up.")
        check_whole("seed", self.seed, 0, 2**31 - 1)

    @property
    def past(self) -> bool:
        return self.direction == "past"

    @property
    def of_readings(self) -> bool:
        """Only readings are forecast."""
        return self.forecast_step is not None


class LevelProbabilities(NamedTuple):
    """The probabilities of some levels in a variable's gaps. The other levels have the rest."""

    levels: Floats
    values: Floats  # (levels, gaps). A regression's may stray below 0 and above 1.


@dataclass(frozen=True)
class Estimates:
    """A method's raw results. Each array is (variables, rows), and only its gaps are read."""

    values: Floats  # for a category, its most probable level
    confidence: Floats  # for a category; any score that rises with the probability of being right
    fell_back: Mask  # where the method had no information, and gave the value of `mean`
    probabilities: Mapping[int, LevelProbabilities] = field(default_factory=dict)  # by position


@dataclass(frozen=True)
class RawForecast:
    """A method's forecasts from some rows on, before any constraint is applied."""

    values: Floats  # (3, steps ahead, variables, rows): the value, then its interval or NaN
    strides: Ints  # how many periods each variable's step has


@dataclass
class Method(ABC):
    """An imputer. A subclass adds its options as fields, and keeps what it learns in `state`.

    It sees only variables that had a value in training. `transform` must give a subject the same
    result whichever other subjects come with it, and accept levels that `fit` never saw.
    """

    name: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "numba")
    forecasts: ClassVar[bool] = False
    # Users can work out its fills by hand, so its levels' probabilities are not calibrated.
    rule_based: ClassVar[bool] = False
    # From this many rows on, it loses nothing by leaving out the cells that it is scored on.
    single_fit_rows: ClassVar[float] = np.inf
    policy: FillPolicy
    state: Arrays = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def fit(self, panel: Panel) -> None: ...

    @abstractmethod
    def transform(self, panel: Panel) -> Estimates: ...

    def transform_discrete(self, panel: Panel) -> Estimates:
        """As `transform`, but only categories' probabilities and ordinals' values are read."""
        return self.transform(panel)

    def check(self, variables: Sequence[Variable]) -> None:  # noqa: B027
        """Raise ValueError if a stored state could make a kernel read out of bounds or not end."""

    def chosen_parts(self) -> list[str]:
        """For an ensemble, the name of the part that fills each variable."""
        return []

    def parameters(self) -> dict[str, Floats]:
        """What was learned for each variable. Users see it, so it must have no patient's values."""
        return {}

    def summary(self) -> dict[str, Any]:
        """Diagnostics of the fit, to show to users."""
        return {}

    def named_variables(self) -> dict[str, list[str]]:
        """For each option that names variables other than as keys, those names."""
        return {}

    def forecast(self, panel: Panel, rows: Ints) -> RawForecast:
        """For the empty `rows` and beyond, from earlier rows. Only if `forecasts` is true."""
        raise NotImplementedError

    def forecast_scores(self, names: Sequence[str]) -> list[Score]:
        """Its forecasts' errors on held-out time. `names` are those of its variables."""
        return []

    def warm_start(self, earlier: "Method") -> None:  # noqa: B027
        """Before `fit`: take over parts of the same method, as fitted with fewer variables."""

    def trained_cells(self, panel: Panel) -> Mask:
        """The cells that it was trained on, which a model that reuses it must not be scored on."""
        return np.zeros(panel.gaps.shape, bool)


def common_levels(seen: Floats, limit: int = COMMON_LEVELS) -> Floats:
    """The commonest levels among a variable's observed values, in falling order."""
    levels, counts = np.unique(seen, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[:limit]]


def check_options(name: str, kind: Any, options: Collection[str], kinds: Mapping[str, Any]) -> None:
    """Refuse any option that the dataclass `kind` lacks. Its options are its fields after the
    first. `kinds` has all such classes by name, so that the error can point to the right one."""

    def options_of(kind: Any) -> list[str]:
        return [each.name for each in fields(kind)[1:] if each.init]

    known = options_of(kind)
    for option in options:
        if option not in known:
            owners = " or ".join(each for each in kinds if option in options_of(kinds[each]))
            raise InputError(
                f"{name} has no option {option!r}. Its options: {', '.join(known) or 'none'}."
                + (owners and f" To use it, name {owners}.")
            )


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Use one of: {', '.join(map(str, choices))}.")


def check_whole(name: str, value: object, low: int, high: int) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (whole and low <= value <= high):  # type: ignore[operator]
        raise InputError(f"{name} is {value!r}. Use a whole number from {low} to {high:,}.")
