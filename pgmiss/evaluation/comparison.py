"""Whether a new model is worse than the published one, from their errors on the same cells."""

from dataclasses import dataclass

import numpy as np

from pgmiss.evaluation.metrics import cell_errors, spreads
from pgmiss.panel import Floats, Ints, Mask, Panel

# Two equally good models never score the same, so a small loss that chance explains is a tie.
_STANDARD_ERRORS = 1.645
_LARGEST_TIE = 0.05


@dataclass(frozen=True)
class Verdict:
    publish: bool
    reason: str


def beyond_chance(excess: Floats, owners: Ints) -> bool:
    """Whether the mean is above 0. By subject, because one subject's errors go together."""
    noise = np.linalg.norm(np.bincount(owners, excess - excess.mean())) / len(excess)
    return bool(excess.mean() > _STANDARD_ERRORS * noise)


def compare(truth: Panel, hidden: Mask, new: Floats, old: Floats, squared: bool) -> Verdict:
    """`new` and `old` are the two models' guesses. `squared` compares RMSE, and else MAE."""
    power, scales = 2 if squared else 1, spreads(truth)
    losses = np.array(
        [
            np.concatenate(
                [e / s for e, s in zip(cell_errors(truth, guesses, hidden), scales, strict=True)]
            )
            ** power
            for guesses in (new, old)
        ]
    )
    # The old model has no answer for a variable that had no value in its time.
    answered = ~np.isnan(losses).any(axis=0)
    if not answered.all():
        return Verdict(True, "It fills a variable that the published model cannot.")
    owners = truth.subject_of_row[np.nonzero(hidden)[1]]
    ours, theirs = losses.mean(axis=1) ** (1 / power)
    worse = ours > theirs + 1e-9 and (
        beyond_chance(losses[0] - losses[1], owners) or ours > theirs * (1 + _LARGEST_TIE)
    )
    return Verdict(
        not worse,
        f"It is {'worse' if worse else 'no worse'} than the published model: "
        f"{'RMSE' if squared else 'MAE'} {ours:.3f} against {theirs:.3f}, "
        f"on {len(owners):,} cells that neither saw.",
    )
