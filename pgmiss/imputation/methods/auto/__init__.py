"""`auto`: a state-space estimate, corrected by boosted trees, and blended with simple methods."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, section
from pgmiss.evaluation.hiding import borrowed_gaps
from pgmiss.evaluation.metrics import convex_weights
from pgmiss.imputation.methods.auto import linear, trees
from pgmiss.imputation.methods.auto.context import Context, Described
from pgmiss.imputation.methods.auto.scales import Scale
from pgmiss.imputation.methods.base import Estimates, Method
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels.runtime import parallel_map

PARTS = ("boosted", "state_space", "linear", "subject_mean")
_MOST_ROWS, _MOST_CELLS = 200_000, 7_000_000
_MOST_EXAMPLES, _ALL_EXAMPLES, _FEWEST_EXAMPLES = 50_000, 2_000_000, 150
_MOST_COPIES, _COPIED_ROWS = 6, 120_000
_HELD_SHARE = 0.15
_ROWS_AT_ONCE = 32_768
# Where one part has this much of the weight, it alone is used.
_PICKED = 0.9


class _Examples(NamedTuple):
    described: Described
    rows: Ints


@dataclass
class Auto(Method):
    name: ClassVar[str] = "auto"
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "numba", "lightgbm")
    single_fit_rows: ClassVar[float] = 40_000

    def fit(self, panel: Panel) -> None:
        channels, random = Channels.of(panel), np.random.default_rng(self.policy.seed)
        panel = panel.sample(min(_MOST_ROWS, _MOST_CELLS // len(channels)), random)
        with threadpool_limits(1):
            context = linear.fit(panel, channels, self.policy)
            examples, held = (
                self._examples(context, random),
                random.random(len(panel)) < _HELD_SHARE,
            )
            learned = parallel_map(
                lambda line: self._learn(context, line, examples.pop(line), held), list(examples)
            )
        self.state = context.state
        for line, arrays in enumerate(learned):
            self.state |= {f"line{line}.{name}": each for name, each in arrays.items()}

    def transform(self, panel: Panel) -> Estimates:
        return self._estimate(panel, panel.gaps)

    def levels(self, panel: Panel) -> Estimates:
        coded = [[each.type in ("categorical", "ordinal")] for each in panel.variables]
        return self._estimate(panel, panel.gaps & coded)

    def _estimate(self, panel: Panel, cells: Mask) -> Estimates:
        context = self._context(panel, self.state)
        scores = np.zeros((len(context.channels), len(panel)))

        def fill(line: int) -> None:
            gaps = np.flatnonzero(cells[context.channels.owner[line]])
            if not len(gaps):
                return
            series, learned = context.series(line), section(self.state, f"line{line}.")
            for rows in np.array_split(gaps, len(gaps) // _ROWS_AT_ONCE + 1):
                parts = self._parts(context, line, context.describe(line, series, rows), learned)
                scores[line, rows] = (learned["weights"][:, None] * parts).sum(axis=0)
            scores[line] += context.beyond(line)

        parallel_map(fill, range(len(scores)))
        values, confidence = context.channels.decode(panel, scores, self.policy.past)
        shares = context.channels.shares(panel, scores)
        return Estimates(values, confidence, np.zeros(values.shape, bool), shares)

    def makers(self) -> list[str]:
        return [PARTS[each.argmax()] if each.max() == 1 else "blend" for each in self._weights()]

    def parameters(self) -> dict[str, Floats]:
        return dict(zip(PARTS, self._weights().T.round(3), strict=True))

    def _weights(self) -> Floats:
        """(variables, parts)"""
        owner = self.state["owner"]
        lines = np.array([self.state[f"line{at}.weights"] for at in range(len(owner))])
        return np.array([lines[owner == at].mean(axis=0) for at in np.unique(owner)])

    def _context(self, panel: Panel, state: Arrays) -> Context:
        return Context(panel, state, self.policy.past, self.policy.estimate == "median")

    def _examples(self, whole: Context, random: np.random.Generator) -> dict[int, list[_Examples]]:
        """Observed cells as they stand; and as they would if they lay in others' real gaps."""
        panel, owner = whole.panel, whole.channels.owner
        examples: dict[int, list[_Examples]] = {line: [] for line in range(len(owner))}

        def add(context: Context, cells: Mask, quotas: Ints) -> Ints:
            def describe(job: tuple[int, Ints]) -> None:
                line, rows = job
                found = context.describe(
                    line, context.series(line), rows, whole.surprises(line)[rows]
                )
                examples[line].append(_Examples(found, rows))

            picks = [
                np.sort(random.permutation(np.flatnonzero(cells[at]))[:quota])
                for at, quota in zip(owner, quotas, strict=True)
            ]
            parallel_map(describe, [job for job in enumerate(picks) if len(job[1])])
            return np.array([len(rows) for rows in picks])

        most = min(_MOST_EXAMPLES, _ALL_EXAMPLES // len(owner))
        wanted = add(whole, ~panel.gaps, np.full(len(owner), most * 2 // 3))
        wanted = np.minimum(wanted * 7 // 10, most // 3)
        for _ in range(np.clip(_COPIED_ROWS // len(panel), 1, _MOST_COPIES)):
            hidden = borrowed_gaps(panel, random)
            if panel.gaps.mean() > 0.3:
                # Or the cells around a gap would be far scarcer than they really are.
                hidden &= random.random(len(panel)) < 0.5
            if hidden.any() and wanted.any():
                wanted -= add(self._context(panel.without(hidden), whole.state), hidden, wanted)
        return examples

    def _absolute(self, context: Context, line: int) -> bool:
        return bool(context.median and context.channels.level[line] < 0)

    def _learn(self, context: Context, line: int, examples: list[_Examples], held: Mask) -> Arrays:
        learned: Arrays = {
            "weights": np.eye(len(PARTS))[1],
            "unit": np.ones(1),
            "bias": np.zeros(len(PARTS)),
        }
        rows = np.concatenate([np.empty(0, np.int64), *(each.rows for each in examples)])
        lone = np.concatenate([np.empty(0, bool), *(each.described.lone for each in examples)])
        # With no series to go by, whole subjects are held. Or trees would gain by telling who a
        # held row belongs to.
        held = held[np.where(lone, context.panel.first_of_row[rows], rows)]
        scale, absolute = context.scale(line), self._absolute(context, line)
        if len(rows) < _FEWEST_EXAMPLES or held.all() or not held.any():
            return learned
        described = Described(
            *map(np.hstack, zip(*(each.described for each in examples), strict=True))
        )
        truth = (context.scores(line) - context.beyond(line))[rows]
        tame, base = truth.clip(scale.least, scale.most), described.guesses[0]
        # A median is the same on any scale, and a mean is not.
        errors = scale.onto(truth) - base if absolute else tame - scale.back(base)
        unit = learned["unit"] = np.array([np.abs(errors).mean() + 1e-9])
        booster = trees.grow(described.features, errors / unit, held, absolute, self.policy.seed)
        learned |= {f"trees.{name}": each for name, each in trees.as_arrays(booster).items()}
        parts = self._parts(context, line, described, learned)
        if not absolute:
            # With the far values too, so that fills average to what observations do. But one pH
            # of 735 must not raise every fill.
            room = (scale.most - scale.least) / 2
            learned["bias"] = (truth.clip(scale.least - room, scale.most + room) - parts).mean(
                axis=1
            )
        learned["weights"] = _blend(
            parts[:, held] + learned["bias"][:, None] - tame[held], absolute
        )
        return learned

    def _parts(self, context: Context, line: int, described: Described, learned: Arrays) -> Floats:
        """(parts, rows), as channel scores."""
        scale: Scale = context.scale(line)
        change = learned["unit"] * trees.predict(section(learned, "trees."), described.features)
        simple, base = scale.back(described.guesses), described.guesses[0]
        boosted = scale.back(base + change) if self._absolute(context, line) else simple[0] + change
        parts: Floats = np.vstack([boosted, simple]) + learned["bias"][:, None]
        return parts


def _blend(errors: Floats, absolute: bool) -> Floats:
    """The weights, adding up to 1, under which the parts' held-out `errors` are least."""
    size, weights = np.abs(errors[0]).mean() + 1e-12, np.eye(len(errors))[0]
    for _ in range(5 if absolute else 1):
        # Reweighting turns least squares into least absolute errors.
        share = np.maximum(np.abs(weights @ errors) / size, 0.05) ** -0.5 if absolute else 1
        weights = convex_weights((errors / size * share).T / np.sqrt(errors.shape[1]))
    return np.asarray(1.0 * (weights == weights.max()) if weights.max() >= _PICKED else weights)
