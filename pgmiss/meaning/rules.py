"""All that is inferred about a dataset's variables before a method is fitted."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import msgspec
import numpy as np

from pgmiss.core.panel import Floats, Mask, Panel, Variable, spread_constants, with_constants
from pgmiss.meaning import clocks, evidence, formulas, marks, names, trends
from pgmiss.meaning.clocks import Clock
from pgmiss.meaning.evidence import Absence, Evidence, Implication
from pgmiss.meaning.formulas import Formula
from pgmiss.meaning.tails import Tail
from pgmiss.meaning.trends import Trend

Rule = TypeVar("Rule")


@dataclass(frozen=True)
class Meaning:
    """The rules, by the variables' names. A model from before they existed has none.

    Attributes:
        marks: Variables with one value and blanks, such as a `died` of yes or nothing.
        once: Variables that are recorded on each subject's first row only.
        baseline: Those of them that are categories, and are taken to be constant.
        readings: Whether the max gap counts from each variable's own values.
        sparse: The readings of which that left some cells empty in training. One that is
            inferred to be constant is empty only for a subject with no value of it.
    """

    marks: tuple[str, ...] = ()
    once: tuple[str, ...] = ()
    baseline: tuple[str, ...] = ()
    clocks: dict[str, Clock] = field(default_factory=dict)
    trends: dict[str, Trend] = field(default_factory=dict)
    formulas: tuple[Formula, ...] = ()
    absences: dict[str, tuple[Absence, ...]] = field(default_factory=dict)
    implications: tuple[Implication, ...] = ()
    readings: bool = False
    sparse: tuple[str, ...] = ()

    @classmethod
    def infer(cls, panel: Panel, readings: bool = False, max_gap: float | None = None) -> Self:
        """From the variables' settings, and where those are None, from their values."""
        places = {
            name: at for at, name in enumerate(panel.names) if not panel.variables[at].hindsight
        }
        marked = tuple(name for name, at in places.items() if marks.is_mark(panel, at))
        places = {name: at for name, at in places.items() if name not in marked}
        once = tuple(name for name, at in places.items() if _is_once(panel, at))
        baseline = tuple(name for name in once if panel.column(name)[0].categorical)
        found = {
            n: clocks.find(panel.variables[at], panel.observed(at)) for n, at in places.items()
        }
        meaning = cls(marked, once, baseline, _present(found), readings=readings)
        unstated = [each.name for each in panel.variables if each.constant is None]
        panel = with_constants(meaning.with_constants(panel))
        moving = _present({n: trends.find(panel, at) for n, at in places.items() if not found[n]})
        computed = [*formulas.stated(panel), *formulas.copies(panel, [*marked, *meaning.clocks])]
        meaning = replace(meaning, trends=moving, formulas=formulas.in_order(computed))
        sparse = () if max_gap is None else meaning._find_sparse(panel, max_gap, unstated)
        return replace(meaning, sparse=sparse)._with_evidence(panel, places)

    @classmethod
    def restore(cls, described: Mapping[str, Any]) -> Self:
        """From `dataclasses.asdict`, after a trip through JSON."""
        return msgspec.convert(described, cls)

    def filling_every_cell(self) -> Self:
        return replace(self, marks=(), absences={})

    def counts_own_readings(self, variable: Variable) -> bool:
        """Whether the dataset's max gap counts from this variable's values, and not from any."""
        return self.readings and _may_be_absent(variable)

    def with_constants(self, panel: Panel) -> Panel:
        """With `constant` settled where these rules say more than repeated values can."""
        known = dict.fromkeys(self.marks, False) | dict.fromkeys(self.baseline, True)
        variables = (
            replace(each, constant=known.get(each.name)) if each.constant is None else each
            for each in panel.variables
        )
        return replace(panel, variables=tuple(variables))

    def unwrapped(self, panel: Panel) -> Panel:
        """With each clock on a line, where the user's bounds for the circle do not apply."""
        if not self.clocks:
            return panel
        values, variables = panel.values.copy(), list(panel.variables)
        for at, variable in enumerate(variables):
            if clock := self.clocks.get(variable.name):
                values[at] = clock.unwrapped(values[at])
                variables[at] = replace(variable, lower=None, upper=None)
        return replace(panel, variables=tuple(variables), values=values)

    def solved(self, panel: Panel) -> Panel:
        """With every gap filled that a formula or an implication gives exactly."""
        if not (self.formulas or self.implications):
            return panel
        values = panel.values.copy()
        for witness, by, value in self.implications:
            at = panel.names.index(by)
            values[at, panel.gaps[at] & ~np.isnan(panel.column(witness)[1])] = value
        # Twice, since an input that is worked out from one formula may complete an earlier one.
        for formula in self.formulas * 2:
            formula.fill_exactly(panel, values)
        return panel.with_values(values)

    def follow_formulas(self, known: Panel, filled: Floats) -> None:
        """Change `filled`, in the gaps of `known`, so that its rows obey the formulas."""
        for formula in reversed(self.formulas):
            formula.adjust_inputs(known, filled)
        for formula in self.formulas:
            at, inputs = formula.places(known)
            computed = formula.compute(known, filled[inputs])
            filled[at] = np.where(known.gaps[at] & ~np.isnan(computed), computed, filled[at])

    def undecided(self, known: Panel) -> Mask:
        """The cells for which it takes a filled value to say whether they are measured."""
        cells = np.zeros_like(known.gaps)
        for name, absences in self.absences.items():
            deciding = [known.names.index(each.by) for each in absences if each.by]
            cells[known.names.index(name)] = known.gaps[deciding].any(axis=0)
        return cells

    def unmeasured(self, known: Panel, filled: Floats, past: bool) -> Iterator[tuple[int, Mask]]:
        """A variable's position, and gaps of it that an absence applies to, by `filled` values."""
        whole = known.with_values(filled.copy()) if self.absences else known
        for name, absences in self.absences.items():
            gaps = known.gaps[at := known.names.index(name)]
            yield from ((at, gaps & each.cells(known, whole, ~gaps, past)) for each in absences)

    def fair_to_hide(self, truth: Panel, hidden: Mask) -> Mask:
        """`hidden` without the cells whose fill would be no test of a method."""
        hidden = hidden & ~np.isin(truth.names, self.marks)[:, None]
        for formula in self.formulas:
            at, inputs = formula.places(truth)
            hidden[at] = hidden[inputs].any(axis=0) & ~truth.gaps[at]
        return hidden

    def _find_sparse(
        self, panel: Panel, max_gap: float, unstated: Collection[str]
    ) -> tuple[str, ...]:
        if not self.readings:
            return ()
        active = ~panel.far_from(np.asarray(~panel.gaps.all(axis=0)), max_gap, past=False)
        return tuple(
            each.name
            for each, gaps in zip(panel.variables, panel.gaps, strict=True)
            if self.counts_own_readings(each)
            and each.max_gap is None
            and (not each.constant or each.name in unstated)
            and (active & panel.far_from(~gaps, 1e300 if each.constant else max_gap, False)).any()
        )

    def _with_evidence(self, panel: Panel, places: Mapping[str, int]) -> Self:
        wanted = {
            n: at
            for n, at in places.items()
            if panel.gaps[at].any() and _may_be_absent(panel.variables[at])
        }
        if not wanted:
            return self
        known = self.solved(spread_constants(panel, past=False))
        ages = {
            each.name: known.column(each.name)[1]
            for each in known.variables
            if names.is_age(each) and each.name in places
        }
        for name, trend in self.trends.items():
            if trend.rate:
                ages[name] = trend.apply(known, places[name], known.column(name)[1], past=False)[0]
        values = known.values.copy() if panel.limits else known.values
        for name, (lower, _) in panel.limits.items():
            # A censored cell was measured. Which value stands for it does not matter here.
            values[panel.names.index(name), ~np.isnan(lower)] = np.pi
        found = Evidence(known.with_values(values), ages)
        absences = _present({name: found.absences(at) for name, at in wanted.items()})
        is_skipped = panel.gaps & ~panel.missing
        witnesses = [
            at for name, at in sorted(wanted.items()) if name in absences or is_skipped[at].any()
        ]
        implications = tuple(each for at in witnesses for each in found.implications(at))
        return replace(self, absences=absences, implications=implications)


def with_tails(panel: Panel, tails: Sequence[Tail]) -> Panel:
    """With each censored cell at the mean of its tail."""
    if not tails:
        return panel
    values = panel.values.copy()
    for tail in tails:
        values[tail.at, tail.rows] = tail.mean
    return panel.with_values(values)


def _may_be_absent(variable: Variable) -> bool:
    return not variable.always_measured and variable.formula in (None, "none")


def _is_once(panel: Panel, at: int) -> bool:
    return panel.variables[at].constant is None and evidence.baseline_only(panel, at)


def _present(found: Mapping[str, Rule | None]) -> dict[str, Rule]:
    return {name: rule for name, rule in found.items() if rule}
