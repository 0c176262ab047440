"""The gaps that are settled without a method, so that the method can read and learn from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgmiss.core.panel import Mask, Panel, spread_constants
from pgmiss.core.storage import Arrays
from pgmiss.meaning import censored
from pgmiss.meaning.censored import Tail
from pgmiss.meaning.rules import Meaning, with_tails


@dataclass(frozen=True)
class Known:
    """`panel` is what a method sees. Its clocks are unwrapped, and it has a value in each censored
    cell, in each gap of a constant that the subject has, and wherever a formula gives one."""

    panel: Panel
    tails: list[Tail]
    computed: Mask  # the cells that a formula or an implication gave

    @classmethod
    def of(cls, panel: Panel, meaning: Meaning, tail_models: Arrays, past: bool) -> Self:
        panel = meaning.unwrapped(panel)
        tails = censored.tails(tail_models, panel, past) if panel.limits else []
        solved = meaning.solved(panel := spread_constants(panel, past))
        if solved is panel and not tails:
            return cls(panel, tails, np.zeros_like(panel.gaps))
        computed = panel.gaps & ~spread_constants(solved, past).gaps
        for tail in tails:
            computed[tail.at, tail.rows] = False
        return cls(spread_constants(with_tails(solved, tails), past), tails, computed)
