"""The LSTM of "Improving RNN Performance by Modelling Informative Missingness with Combined
Indicators", with each of the paper's alternatives as an option."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.errors import InputError
from pgmiss.imputation.methods.base import FillPolicy, check_choice, check_whole
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.fcs import Fcs
from pgmiss.prediction.entries import Entries
from pgmiss.prediction.features import FeatureTable
from pgmiss.prediction.predictors.base import Predictor

if TYPE_CHECKING:
    import torch

    from pgmiss.networks.lstm import Sequences

_MOST_PADDED_STEPS = 50_000_000
_MOST_STEPS, _STEPS_PER_CHECK = 3000, 40
_VALIDATION_ROWS = 20_000
# With fewer, a CPU takes only seconds, and so does starting a GPU.
_FEWEST_GPU_ROWS = 100_000


@dataclass
class Lstm(Predictor):
    """docs/outcomes.md describes the options. Under `fcs` it has a net for each imputation."""

    name = "lstm"
    libraries = ("numpy", "numba", "torch")
    missingness: str = "count"
    lagged: bool = True
    scaling: str = "zscore"
    padding: str = "minimal"
    min_answered: float = 0.05
    imputations: int = 5
    epochs: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        check_choice("missingness", self.missingness, ("count", "indicators", "fcs"))
        check_choice("lagged", self.lagged, (True, False))
        check_choice("scaling", self.scaling, ("zscore", "minmax", "none"))
        check_choice("padding", self.padding, ("minimal", "partial", "complete"))
        check_choice("device", self.device, ("auto", "cpu", "cuda"))
        check_whole("imputations", self.imputations, 1, 100)
        check_whole("epochs", 1 if self.epochs is None else self.epochs, 1, 100_000)
        if not isinstance(self.min_answered, int | float) or not 0 <= self.min_answered <= 1:
            raise InputError(f"min_answered is {self.min_answered!r}. Use a share from 0 to 1.")

    def fit(self, table: FeatureTable, training: Mask, validation: Mask) -> None:
        entries, random = table.entries, np.random.default_rng(self.seed)
        self.fit_inputs(entries, training)
        train = self.sequences(entries, training, random)
        valid = self.sequences(entries, validation, random, _VALIDATION_ROWS)
        for net in range(self._nets):
            self.state |= self._fit_net(net, entries, train, valid, random)

    def summary(self) -> dict[str, Any]:
        from pgmiss.networks import gpu

        # A model of release 0.3.0 has no record of its device.
        return gpu.summary(self.state) if "on_gpu" in self.state else {}

    def _fit_net(
        self, net: int, entries: Entries, train: "Sequences", valid: "Sequences", random: Generator
    ) -> Arrays:
        from pgmiss.networks import gpu, self_test
        from pgmiss.networks.lstm import TrainingData

        family, labels, rng_state = entries.family, entries.labels, random.bit_generator.state
        # Computed before the GPU is locked, so that folds prepare in parallel.
        given = self.inputs(entries, net), labels, entries.weights, family.objective
        # A padded batch has fewer labels in it, so it takes more batches to learn as much.
        padded = round(len(train.rows) / (train.rows >= 0).sum())

        def fit(device: "torch.device") -> Arrays:
            # If a GPU fails, this runs again on the CPU, from the same random state.
            random.bit_generator.state, data = rng_state, TrainingData(*given, device)
            trainer, epoch = data.trainer(train, family.null_scores(labels[train.counted]), random)
            if self.epochs:
                trainer.advance(self.epochs * epoch)
                weights = trainer.weights()
            else:
                between = int(np.clip(epoch, _STEPS_PER_CHECK, 3 * _STEPS_PER_CHECK * padded))
                weights = trainer.run(data.held_out(valid), _MOST_STEPS * padded, between)[0]
            return prefixed(f"net{net}.", weights)

        choice = "cpu" if "gpu_fault" in self.state else self.device
        # The size is that of all entries, so that the folds and the final model use one device.
        return gpu.fit_on(choice, fit, self_test.of_lstm, len(entries) >= _FEWEST_GPU_ROWS)

    def predict(self, table: FeatureTable, wanted: Mask) -> Floats:
        from pgmiss.networks.lstm import predict

        rows = np.flatnonzero(table.entries.inputs.after(wanted) >= 0)
        entries, at = table.entries.take(rows), rows.searchsorted(table.rows[wanted[table.rows]])
        # A masked step leaves the state as it is, so padding changes no prediction.
        sequences = replace(self, padding="minimal").sequences(entries, np.ones(len(rows), bool))
        scores = [
            predict(section(self.state, f"net{net}."), self.inputs(entries, net), sequences)[at]
            for net in range(self._nets)
        ]
        return scores[0] if len(scores) == 1 else entries.family.pool(np.array(scores))

    def fit_inputs(self, entries: Entries, training: Mask) -> None:
        """Choose the variables, and fit their scaling and FCS, on the training entries alone."""
        rows = np.flatnonzero(training)
        seen = entries.inputs.take(rows)
        answered = 1 - seen.gaps.mean(axis=1)
        self.state = {"asked": (answered >= self.min_answered) & (answered > 0)}
        seen = seen.only(self.state["asked"])
        if seen.variables:
            self.state |= prefixed("channels.", vars(Channels.of(seen)))
            if self.missingness == "fcs":
                (fcs := self._fcs()).fit(seen)
                self.state |= prefixed("fcs.", fcs.state)
        scaling = [self._scaling(each) for each in self._features(entries, seen, rows)]
        self.state["centre"], self.state["scale"] = np.array(scaling).T
        steps = entries.inputs.steps[training & np.isfinite(entries.inputs.steps)]
        usual = np.median(steps) if len(steps) else 1
        self.state["step"] = np.array([entries.target.step or usual])

    def inputs(self, entries: Entries, net: int = 0) -> Singles:
        """(entries, features) for the net number `net`: scaled, and with 0 in the gaps."""
        panel = entries.inputs.only(self.state["asked"])
        if panel.variables and self.missingness == "fcs":
            panel = panel.with_values(self._fcs().draw(panel, net))
        features = self._features(entries, panel, slice(None))
        inputs = np.empty((len(features), len(entries)), np.float32)
        for at, feature in enumerate(features):
            scaled = (feature - self.state["centre"][at]) / self.state["scale"][at]
            inputs[at] = np.where(np.isnan(scaled), 0, scaled.clip(-1e6, 1e6))
        return inputs.T

    def sequences(
        self, entries: Entries, needed: Mask, random: Generator | None = None, limit: float = np.inf
    ) -> "Sequences":
        """Each subject's steps up to its last `needed` entry. Only `needed` labels count.

        `random` shuffles the subjects. Those after the first `limit` entries are left out.
        """
        from pgmiss.networks.lstm import Sequences

        rows = np.flatnonzero(entries.inputs.after(needed) >= 0)
        panel = replace(entries.inputs, values=entries.inputs.values[:0], skipped=None).take(rows)
        positions, lengths = self._pad(panel)
        order = random.permutation(len(lengths)) if random else np.arange(len(lengths))
        sizes = np.diff(panel.starts)[order]
        order = order[np.cumsum(sizes) - sizes < limit]
        starts, offsets = np.append(0, np.cumsum(lengths[order])), np.full(len(lengths), -1)
        offsets[order] = starts[:-1]
        kept = offsets[panel.subject_of_row] >= 0
        steps = np.full(starts[-1], -1)
        steps[(offsets[panel.subject_of_row] + positions)[kept]] = rows[kept]
        return Sequences(steps, starts, needed)

    @property
    def _nets(self) -> int:
        return self.imputations if self.missingness == "fcs" else 1

    def _fcs(self) -> Fcs:
        fcs = Fcs(FillPolicy(direction="past", seed=self.seed), self.imputations)
        fcs.state = section(self.state, "fcs.")
        return fcs

    def _features(self, entries: Entries, panel: Panel, rows: Ints | slice) -> list[Floats]:
        """Each feature before scaling, with NaN in its gaps. `panel` has those `rows`' inputs."""
        features: list[Floats] = []
        if panel.variables:
            channels = Channels.from_state(section(self.state, "channels."))
            # A binary variable is 1 for its rarer level, so that a gap reads as the common one.
            binary = (np.bincount(channels.owner)[channels.owner] == 1) & (channels.level >= 0)
            levels = np.where(binary, channels.spare, channels.level)
            for at, level in zip(channels.owner, levels, strict=True):
                x = panel.values[at]
                features.append(x if level < 0 else np.where(np.isnan(x), np.nan, x == level))
        if self.missingness == "count" or not features:
            features.append(entries.missingness["missing_count"][rows])
        if self.missingness == "indicators":
            features += list(1.0 * panel.missing)
        if self.lagged:
            last, family = entries.lagged(1)[0][:, rows], entries.family
            if family.ordered:
                # Back in its own unit, so that `scaling` applies to it as to the others.
                last[:1] = last[:1] * family.scale + family.centre
            features += list(last)
        return features

    def _scaling(self, feature: Floats) -> tuple[float, float]:
        """The centre and the scale. An indicator is left as it is."""
        seen = feature[~np.isnan(feature)]
        if self.scaling == "none" or ((seen == 0) | (seen == 1)).all():
            return 0, 1
        if self.scaling == "minmax":
            return seen.min(), float(np.ptp(seen)) or 1
        return seen.mean(), seen.std() if np.ptp(seen) else 1

    def _pad(self, panel: Panel) -> tuple[Ints, Ints]:
        """Under `padding`, each row's step within its subject, and each subject's length."""
        firsts = panel.starts[:-1]
        step = np.inf if self.padding == "minimal" else float(self.state["step"][0])
        jumps = np.maximum(np.rint(np.nan_to_num(panel.steps, posinf=0) / step), 1)
        if self.padding == "complete":
            jumps[firsts] += np.rint((panel.time[firsts] - panel.time.min()) / step)
        ends = np.cumsum(jumps)
        positions = ends - (ends - jumps)[firsts][panel.subject_of_row] - 1
        lengths = positions[panel.starts[1:] - 1] + 1
        if self.padding == "complete":
            lengths[:] = lengths.max()
        if lengths.sum() > _MOST_PADDED_STEPS:
            raise InputError(
                f"Padding would make {lengths.sum():,.0f} steps; the limit is "
                f"{_MOST_PADDED_STEPS:,}. Use padding=minimal, or set a longer step."
            )
        return positions.astype(np.int64), lengths.astype(np.int64)
