"""The gaps that stay empty, whatever a method estimates for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.fills import Origin
from pgmiss.core.panel import Floats, Mask, Panel
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.meaning.rules import Meaning

TOO_FAR, NOT_MEASURED = Origin("beyond max gap"), Origin("not measured")
BLANK = Origin("blank unexplained")


@dataclass(frozen=True)
class Emptiness:
    """`given` has the observed values, and `known` also those that took no method."""

    given: Panel
    known: Panel
    policy: FillPolicy
    meaning: Meaning

    def cells(self, filled: Floats) -> Iterator[tuple[int, Mask, Origin]]:
        """A variable's position, some of its gaps, and why they stay empty. A cell's first
        reason counts. Groups are judged by the `filled` values."""
        unmeasured = list(self.meaning.unmeasured(self.known, filled, self.policy.past))
        for at, variable in enumerate(self.given.variables):
            if not (gaps := self.known.gaps[at]).any():
                continue
            if variable.name in self.meaning.marks:
                yield at, gaps, BLANK
            if not variable.constant:
                yield from ((at, gaps & rows, why) for rows, why in self._too_far(at))
            elif variable.name in self.meaning.sparse:
                yield at, gaps, NOT_MEASURED
        yield from ((at, rows, NOT_MEASURED) for at, rows in unmeasured)

    def beyond(self, at: int, measured: Mask) -> Mask:
        """The rows that are farther than the variable's max gap from the `measured` ones."""
        panel, own = self.given, self.given.variables[at].max_gap
        max_gap = self.policy.max_gap if own is None else own
        return panel.far_from(measured, np.inf if max_gap is None else max_gap, self.policy.past)

    def _too_far(self, at: int) -> Iterator[tuple[Mask, Origin]]:
        variable, measured = self.given.variables[at], ~self.known.gaps[at]
        if variable.max_gap is not None:
            yield self.beyond(at, measured), TOO_FAR
        elif self.policy.max_gap is not None:
            yield self._far_from_all, TOO_FAR
            if self.meaning.counts_own_readings(variable):
                yield self.beyond(at, measured), NOT_MEASURED

    @cached_property
    def _far_from_all(self) -> Mask:
        """The rows that are more than the max gap from any row with a time-varying value."""
        assert self.policy.max_gap is not None
        attended = np.asarray(~self.known.gaps[~self.known.constants].all(axis=0))
        return self.given.far_from(attended, self.policy.max_gap, self.policy.past)
