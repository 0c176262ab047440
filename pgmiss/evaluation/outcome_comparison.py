"""Whether a new predictor is worse than the baseline or the published one, by squared error."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask
from pgmiss.evaluation.comparison import Verdict

_FEWEST_OUTCOMES = 20
_STANDARD_ERRORS = 1.645
# Held-out guesses are by models that lacked a fifth of the subjects, so only a large loss counts.
_LARGEST_TIE = 0.1
# A weak predictor can lose all its skill within that tie. So it may lose only this share of it,
# unless that is under the least loss that matters.
_SHARE_OF_SKILL, _LEAST_LOSS = 1 / 3, 0.02


class Skill(NamedTuple):
    """The share of an outcome's variance that guesses explain: R², or the Brier skill score. It is
    the same in any unit, and under any names for the levels."""

    value: float
    standard_error: float

    def fell_from(self, earlier: "Skill") -> bool:
        tie = min(_LARGEST_TIE * (1 - earlier.value), _SHARE_OF_SKILL * earlier.value)
        chance = _STANDARD_ERRORS * np.hypot(self.standard_error, earlier.standard_error)
        return bool(earlier.value - self.value > max(tie, _LEAST_LOSS) + chance)


@dataclass(frozen=True)
class Guesses:
    """A predictor's guesses of outcomes that it did not learn from, a row for each."""

    truth: Floats  # (rows, columns): a number, or an indicator for each level
    values: Floats  # as `truth`: the number, or each level's chance
    weights: Floats  # how many rows each stands for
    owners: Ints  # its subject
    keys: NDArray[np.uint64]  # equal for rows that share one outcome

    def __getitem__(self, rows: Mask) -> Self:
        return type(self)(*(each[rows] for each in vars(self).values()))

    @property
    def count(self) -> int:
        return len(np.unique(self.keys))

    @property
    def error(self) -> float:
        """The Brier score, or for a number the mean squared error."""
        return self._mean(self._errors(self.values))

    @property
    def skill(self) -> Skill | None:
        """None if the outcomes are too few, or all alike."""
        if self.count < _FEWEST_OUTCOMES or not np.ptp(self.truth, axis=0).any():
            return None
        spreads = self._errors(np.average(self.truth, axis=0, weights=self.weights))
        left = self.error / self._mean(spreads)
        noise = self._standard_error(self._errors(self.values) - left * spreads)
        return Skill(1 - left, noise / self._mean(spreads))

    def loses_to(self, other: Self) -> bool:
        """By more than a tie, and than chance explains. `other` has the same rows."""
        if self.count < _FEWEST_OUTCOMES:
            return False
        excess = self._errors(self.values) - (1 + _LARGEST_TIE) * self._errors(other.values)
        return self._mean(excess) > _STANDARD_ERRORS * self._standard_error(excess)

    def _errors(self, values: Floats) -> Floats:
        errors: Floats = np.square(values - self.truth).sum(axis=1) / min(self.truth.shape[1], 2)
        return errors

    def _mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))

    def _standard_error(self, values: Floats) -> float:
        """Of the mean. By subject, since one subject's errors go together; but never less than by
        row, which is all that there is to go by with very few subjects."""
        parts = (values - self._mean(values)) * self.weights / self.weights.sum()
        return float(max(np.linalg.norm(np.bincount(self.owners, parts)), np.linalg.norm(parts)))


def loss_to_baseline(new: dict[str, Guesses], last: dict[str, Guesses]) -> str | None:
    """The figures, if `new` loses in a validation. Each has guesses by the validation's name."""
    for validation, ours in new.items():
        if ours.loses_to(theirs := last[validation]):
            return f"squared error {ours.error:.3g} against {theirs.error:.3g}, {validation}"
    return None


def against_incumbent(
    new: Guesses, since: Mask, incumbent: Guesses, skill_then: Skill | None
) -> Verdict | None:
    """`since` marks the rows of `new` that came after the published predictor, and `incumbent` has
    its guesses of them. None if there is too little to go by.

    It learned from the other rows, which flatters it; and if they have been spoiled since, they
    favour the model that learned the spoiled values. So there, the new one has to match the skill
    that the published one showed on them when they were held out from its own training.
    """
    ours, earlier = new[since], new[~since]
    said, worse = [], ours.loses_to(incumbent)
    if ours.count >= _FEWEST_OUTCOMES:
        said.append(
            f"squared error {ours.error:.3g} against {incumbent.error:.3g}, "
            f"on {ours.count:,} outcomes that neither saw"
        )
    if skill_then and (skill := earlier.skill):
        said.append(
            f"it explains {max(skill.value, 0):.0%} of the variance of {earlier.count:,} earlier "
            f"outcomes, against {max(skill_then.value, 0):.0%} when that one was trained"
        )
        # The world has changed, if the new outcomes follow other rules as closely as the old did.
        changed = incumbent.loses_to(ours) and ours.skill and not ours.skill.fell_from(skill_then)
        worse |= skill.fell_from(skill_then) and not changed
    if not said:
        return None
    lead = "It is worse" if worse else "As far as chance lets one tell, it is no worse"
    return Verdict(not worse, f"{lead} than the published predictor: {'; '.join(said)}.")
