"""What was inferred, in sentences that end with the setting that overrides it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from pgmiss.core.panel import Variable
from pgmiss.meaning.evidence import Absence
from pgmiss.meaning.rules import Meaning

_MOST_LISTED = 5


def describe(meaning: Meaning, variables: Sequence[Variable], dates: bool) -> dict[str, str]:
    """For each variable with something inferred. With `dates`, times are calendar days."""
    named = {each.name: each for each in variables}
    notes = {n: " ".join(_sentences(meaning, named[n], named, dates)) for n in named}
    return {name: note for name, note in notes.items() if note}


def opposite(mark: Variable) -> str:
    """What the blanks of a column of marks most likely stand for."""
    if len(mark.levels) == 2:
        return mark.levels[0]
    level = mark.levels[0] if mark.levels else "1"
    return {"1": "0", "true": "false", "Y": "N", "y": "n", "Yes": "No"}.get(level, "no")


def _sentences(
    meaning: Meaning, variable: Variable, named: dict[str, Variable], dates: bool
) -> Iterator[str]:
    name = variable.name
    if name in meaning.marks:
        values = "little but yes" if len(variable.levels) == 2 else "one value"
        yield (
            f"It has {values} and blanks, so it is not filled. Say what a blank is: a value, as "
            f"with --blank {opposite(variable)}, or a gap, with --blank missing."
        )
    if name in meaning.baseline:
        yield "It is recorded on each subject's first row only, and copied to the rest (--varying)."
    if absences := meaning.absences.get(name):
        runs = groupby(absences, lambda each: (each.kind, each.by))
        places = "; ".join(_place(list(alike), named, dates) for _, alike in runs)
        remedy = "--always-measured" + ", or --constant if it never changes" * (
            name in meaning.once
        )
        yield f"It is not measured {places}, and is not filled there ({remedy})."
    if name in meaning.sparse:
        yield "It is not measured, and not filled, far from its subject's own readings (--max-gap)."
    if (clock := meaning.clocks.get(name)) and not variable.wraps_at:
        yield f"It is a clock time, which wraps at {clock.period:g} (--wraps-at 0)."
    if trend := meaning.trends.get(name):
        if trend.rate:
            yield "It moves with time, as age does, and is filled from the time (--not-rising)."
        elif not variable.rising:
            way = (
                "changes in one direction"
                if variable.levels
                else "rises"
                if trend.sign > 0
                else "falls"
            )
            yield f"It only {way}, so a fill stays between its neighbours (--not-rising)."
    for formula in meaning.formulas:
        if formula.name == name and not variable.formula:
            yield f"It is a rescaled copy of {formula.inputs[0]}, and follows it (--formula none)."


def _place(alike: list[Absence], named: dict[str, Variable], dates: bool) -> str:
    """Absences of one kind, by one variable."""
    kind, by = alike[0].kind, alike[0].by
    if kind == "everyone":
        return "in any but a few subjects"
    if kind == "group":
        levels = named[by].levels
        parts = sorted(levels[int(each.low)] if levels else f"{each.low:g}" for each in alike)
    else:
        parts = [_between(each, dates and kind == "time") for each in alike]
    listed = " or ".join(parts[:_MOST_LISTED]) + " or others" * (len(parts) > _MOST_LISTED)
    subject = by or {"time": "the time", "elapsed": "the time since a subject's first row"}[kind]
    return f"where {subject} is {listed}"


def _between(era: Absence, dates: bool) -> str:
    def written(point: float) -> str:
        if not dates:
            return f"{point:g}"
        return str(np.datetime64(round(point * 1440), "m")).removesuffix("T00:00")

    words = ("after", "before") if era.kind == "time" else ("over", "under")
    ends = zip(words, (era.low, era.high), strict=True)
    return " and ".join(f"{word} {written(end)}" for word, end in ends if np.isfinite(end))
