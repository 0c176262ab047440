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

# So many of a variable's levels have a chance of their own.
MOST_LEVELS = 30


@dataclass(frozen=True)
class FillPolicy:
    """The choices that every method honours. Lengths are in the panel's unit of time."""

    direction: Literal["both", "past"] = "both"
    estimate: Literal["mean", "median"] = "mean"
    max_gap: float | None = None
    seed: int = 0
    forecast_step: float | None = None  # the length of a period, where forecasts are wanted

    def __post_init__(self) -> None:
        if self.direction not in ("both", "past"):
            raise InputError(f"direction is {self.direction!r}. Use 'both' or 'past'.")
        if self.estimate not in ("mean", "median"):
            raise InputError(f"estimate is {self.estimate!r}. Use 'mean' or 'median'.")
        if self.max_gap is not None and not self.max_gap >= 0:
            raise InputError(f"max_gap is {self.max_gap!r}. Use a length of time from 0 up.")
        check_whole("seed", self.seed, 0, 2**31 - 1)

    @property
    def past(self) -> bool:
        return self.direction == "past"


class Shares(NamedTuple):
    """How a variable's gaps divide among some of its levels. What is left is the other levels'."""

    levels: Floats
    values: Floats  # (levels, gaps). A regression's may stray below 0 and above 1.


@dataclass(frozen=True)
class Estimates:
    """A value for every cell. Each array is (variables, rows), and only gaps are read."""

    values: Floats  # for a category, its likeliest level
    confidence: Floats  # higher where a category's level is more surely right
    fell_back: Mask  # the method had nothing to go on, and gave the value of `mean`
    shares: Mapping[int, Shares] = field(default_factory=dict)  # by the variable's position


@dataclass(frozen=True)
class Outlook:
    """Forecasts from some rows on."""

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
    # Its fills follow a rule that users can work out, so its shares are taken as they are.
    exact: ClassVar[bool] = False
    # From so many rows on, it learns as well without the cells that are hidden to score it.
    single_fit_rows: ClassVar[float] = np.inf
    policy: FillPolicy
    state: Arrays = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def fit(self, panel: Panel) -> None: ...

    @abstractmethod
    def transform(self, panel: Panel) -> Estimates: ...

    def levels(self, panel: Panel) -> Estimates:
        """As `transform`, but only the categories' shares and the ordinals' values are read."""
        return self.transform(panel)

    def check(self, variables: Sequence[Variable]) -> None:  # noqa: B027
        """Raise if a state that was read back could lead a kernel astray."""

    def makers(self) -> list[str] | None:
        """For a method that picks among others, the name of what fills each variable."""
        return None

    def parameters(self) -> dict[str, Floats]:
        """What was learned for each variable, to show to users: no patient's values."""
        return {}

    def summary(self) -> dict[str, Any]:
        """How the fit went, to show to users."""
        return {}

    def named_variables(self) -> dict[str, list[str]]:
        """For each option that names variables other than as keys, those names."""
        return {}

    def forecast(self, panel: Panel, rows: Ints) -> Outlook:
        """For the empty `rows` and beyond, from earlier rows. Only if `forecasts` is true."""
        raise NotImplementedError

    def forecast_scores(self, names: Sequence[str]) -> list[Score]:
        """Its forecasts' errors on held-out time. `names` are those of its variables."""
        return []

    def inherit(self, earlier: "Method") -> None:  # noqa: B027
        """Before `fit`: keep what can be kept of the same method, fitted with fewer variables."""

    def trained_cells(self, panel: Panel) -> Mask:
        """The cells that an heir knows through this one, and so cannot be scored on."""
        return np.zeros(panel.gaps.shape, bool)


def common_levels(seen: Floats, most: int = MOST_LEVELS) -> Floats:
    """Of a variable's observed values, the commonest first."""
    levels, counts = np.unique(seen, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[:most]]


def check_options(name: str, kind: Any, options: Collection[str], kinds: Mapping[str, Any]) -> None:
    """A dataclass's options are its fields after the first. `kinds` has all, by name."""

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


def check_whole(name: str, value: object, least: int, most: int) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (whole and least <= value <= most):  # type: ignore[operator]
        raise InputError(f"{name} is {value!r}. Use a whole number from {least} to {most:,}.")
