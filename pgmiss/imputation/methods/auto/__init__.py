"""`auto`: a state-space estimate, corrected by boosted trees, and blended with simple methods."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.evaluation.hiding import borrowed_gaps
from pgmiss.evaluation.metrics import convex_weights
from pgmiss.imputation.methods.auto import linear, trees
from pgmiss.imputation.methods.auto.context import CellFeatures, ChannelContext, Context
from pgmiss.imputation.methods.base import Estimates, Method
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels.runtime import parallel_map

PARTS = ("boosted", "state_space", "linear", "subject_mean")
_MAX_ROWS, _MAX_CELLS = 200_000, 7_000_000
_MAX_EXAMPLES, _TOTAL_EXAMPLES, _MIN_EXAMPLES = 50_000, 2_000_000, 150
_MAX_COPIES, _COPIED_ROWS = 6, 120_000
_HELD_OUT_SHARE = 0.15
_ROWS_AT_ONCE = 32_768
# Where one part has this much of the weight, it alone is used.
_DOMINANT = 0.9
_Examples = dict[int, list[CellFeatures]]


@dataclass
class Auto(Method):
    """`state` has that of `linear.fit`, and under "lineN." the trees and blend of channel N."""

    name = "auto"
    libraries = ("numpy", "numba", "lightgbm")
    single_fit_rows = 40_000

    def fit(self, panel: Panel) -> None:
        channels, random = Channels.of(panel), np.random.default_rng(self.policy.seed)
        panel = panel.sample(min(_MAX_ROWS, _MAX_CELLS // len(channels)), random)
        with threadpool_limits(1):
            context = linear.fit(panel, channels, self.policy)
            examples = self._examples(context, random)
            held_out = random.random(len(panel)) < _HELD_OUT_SHARE

            def learn(channel: int) -> Arrays:
                # Popped, so that each channel's examples are freed once it is fitted.
                return _Ensemble(context, channel).fit(examples.pop(channel), held_out)

            learned = parallel_map(learn, list(examples))
        self.state = context.state
        for channel, arrays in enumerate(learned):
            self.state |= prefixed(f"line{channel}.", arrays)

    def transform(self, panel: Panel) -> Estimates:
        return self._estimate(panel, panel.gaps)

    def transform_discrete(self, panel: Panel) -> Estimates:
        return self._estimate(panel, panel.gaps & [[each.discrete] for each in panel.variables])

    def _estimate(self, panel: Panel, cells: Mask) -> Estimates:
        context = Context(panel, self.state, self.policy)
        scores = np.zeros((len(context.channels), len(panel)))

        def fill(channel: int) -> None:
            gaps = np.flatnonzero(cells[context.channels.owner[channel]])
            if not len(gaps):
                return
            own, ensemble = ChannelContext(context, channel), _Ensemble(context, channel)
            learned = section(self.state, f"line{channel}.")
            for rows in np.array_split(gaps, len(gaps) // _ROWS_AT_ONCE + 1):
                parts = ensemble.parts(own.describe(rows), learned)
                scores[channel, rows] = (learned["weights"][:, None] * parts).sum(axis=0)
            scores[channel] += context.excess(channel)

        parallel_map(fill, range(len(scores)))
        return context.channels.estimates(panel, scores, self.policy.past)

    def chosen_parts(self) -> list[str]:
        return [PARTS[each.argmax()] if each.max() == 1 else "blend" for each in self._weights()]

    def parameters(self) -> dict[str, Floats]:
        return dict(zip(PARTS, self._weights().T.round(3), strict=True))

    def _weights(self) -> Floats:
        """Each part's weight in the blend, as (variables, parts)."""
        owner = self.state["owner"]
        weights = np.array([self.state[f"line{each}.weights"] for each in range(len(owner))])
        return np.array([weights[owner == at].mean(axis=0) for at in np.unique(owner)])

    def _examples(self, whole: Context, random: np.random.Generator) -> _Examples:
        """Training examples by channel: observed cells as they are, and the same cells inside other
        subjects' patterns of gaps, since real gaps have fewer observed neighbours."""
        panel, owner = whole.panel, whole.channels.owner
        examples: _Examples = {channel: [] for channel in range(len(owner))}

        def add(context: Context, cells: Mask, quotas: Ints) -> Ints:
            def describe(job: tuple[int, Ints]) -> None:
                channel, rows = job
                own = ChannelContext(context, channel, whole.residuals(channel))
                examples[channel].append(own.describe(rows))

            picks = [
                np.sort(random.permutation(np.flatnonzero(cells[at]))[:quota])
                for at, quota in zip(owner, quotas, strict=True)
            ]
            parallel_map(describe, [job for job in enumerate(picks) if len(job[1])])
            return np.array([len(rows) for rows in picks])

        limit = min(_MAX_EXAMPLES, _TOTAL_EXAMPLES // len(owner))
        wanted = add(whole, ~panel.gaps, np.full(len(owner), limit * 2 // 3))
        wanted = np.minimum(wanted * 7 // 10, limit // 3)
        for _ in range(np.clip(_COPIED_ROWS // len(panel), 1, _MAX_COPIES)):
            hidden = borrowed_gaps(panel, random)
            if panel.gaps.mean() > 0.3:
                # Otherwise the cells around a gap would be far scarcer than they really are.
                hidden &= random.random(len(panel)) < 0.5
            if hidden.any() and wanted.any():
                masked = Context(panel.without(hidden), whole.state, self.policy)
                wanted -= add(masked, hidden, wanted)
        return examples


class _Ensemble:
    """The trees of one channel, and the blend of its parts."""

    def __init__(self, context: Context, channel: int) -> None:
        self.context, self.channel, self.scale = context, channel, context.scale(channel)
        # Whether the loss is absolute error. A level's probability is a mean in any case.
        self.absolute = context.policy.estimate == "median" and context.channels.level[channel] < 0

    def fit(self, examples: list[CellFeatures], held_out: Mask) -> Arrays:
        """What `parts` needs, and the "weights". With too few examples, `state_space` has all."""
        context, scale, absolute = self.context, self.scale, self.absolute
        weights, bias = np.eye(len(PARTS))[1], np.zeros(len(PARTS))
        learned: Arrays = {"weights": weights, "bias": bias, "unit": np.ones(1)}
        if sum(len(each.rows) for each in examples) < _MIN_EXAMPLES:
            return learned
        cells = CellFeatures(*map(np.hstack, zip(*examples, strict=True)))
        rows, base = cells.rows, cells.estimates[0]
        # Subjects with no series are held out whole. Otherwise the trees would score well just by
        # recognising which subject a row belongs to.
        held_out = held_out[np.where(cells.no_series, context.panel.first_of_row[rows], rows)]
        if held_out.all() or not held_out.any():
            return learned
        truth = (context.scores(self.channel) - context.excess(self.channel))[rows]
        clipped = truth.clip(scale.low, scale.high)
        # A median survives the logarithm, but a mean must be fitted on the original scale.
        errors = scale.transform(truth) - base if absolute else clipped - scale.inverse(base)
        unit = learned["unit"] = np.array([np.abs(errors).mean() + 1e-9])
        booster = trees.grow(cells.features, errors / unit, held_out, absolute, context.policy.seed)
        learned |= prefixed("trees.", trees.as_arrays(booster))
        parts = self.parts(cells, learned)
        if not absolute:
            # The bias includes moderate outliers, so that fills have the mean of the observations.
            # But one pH of 735 must not raise every fill.
            margin = (scale.high - scale.low) / 2
            bias[:] = (truth.clip(scale.low - margin, scale.high + margin) - parts).mean(axis=1)
        weights[:] = _blend(parts[:, held_out] + bias[:, None] - clipped[held_out], absolute)
        return learned

    def parts(self, cells: CellFeatures, learned: Arrays) -> Floats:
        """Each part's estimates, as channel scores of shape (parts, rows)."""
        change = learned["unit"] * trees.predict(section(learned, "trees."), cells.features)
        simple, base = self.scale.inverse(cells.estimates), cells.estimates[0]
        boosted = self.scale.inverse(base + change) if self.absolute else simple[0] + change
        return np.vstack([boosted, simple]) + learned["bias"][:, None]


def _blend(errors: Floats, absolute: bool) -> Floats:
    """The weights, adding up to 1, under which the parts' held-out `errors` are least."""
    size, weights = np.abs(errors[0]).mean() + 1e-12, np.eye(len(errors))[0]
    for _ in range(5 if absolute else 1):
        # Reweighting turns least squares into least absolute errors.
        share = np.maximum(np.abs(weights @ errors) / size, 0.05) ** -0.5 if absolute else 1
        weights = convex_weights((errors / size * share).T / np.sqrt(errors.shape[1]))
    return np.asarray(1.0 * (weights == weights.max()) if weights.max() >= _DOMINANT else weights)
