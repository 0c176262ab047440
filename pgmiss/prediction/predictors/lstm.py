"""The LSTM of "Improving RNN Performance by Modelling Informative Missingness with Combined
Indicators", with each of the paper's alternatives as an option."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles
from pgmiss.core.storage import Arrays, section
from pgmiss.errors import InputError
from pgmiss.imputation.methods.base import FillPolicy, check_choice, check_whole
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.fcs import Fcs
from pgmiss.prediction.blend import chances
from pgmiss.prediction.cases import Cases
from pgmiss.prediction.history import Table
from pgmiss.prediction.predictors.base import Predictor, first_guess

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
    name: ClassVar[str] = "lstm"
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "numba", "torch")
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

    def fit(self, table: Table, training: Mask, validation: Mask) -> None:
        cases, random = table.cases, np.random.default_rng(self.seed)
        self.fit_inputs(cases, training)
        taught = self.stream(cases, training, random), training
        checked = self.stream(cases, validation, random, _VALIDATION_ROWS), validation
        for net in range(self._nets):
            self.state |= self._fit_net(net, cases, taught, checked, random)

    def summary(self) -> dict[str, Any]:
        from pgmiss.networks import gpu

        # A model of release 0.3.0 has no record of its device.
        return gpu.summary(self.state) if "on_gpu" in self.state else {}

    def _fit_net(
        self,
        net: int,
        cases: Cases,
        taught: tuple["Sequences", Mask],
        checked: tuple["Sequences", Mask],
        random: np.random.Generator,
    ) -> Arrays:
        """`taught` and `checked` are each a stream, and the rows whose labels count in it."""
        from pgmiss.networks import gpu, self_test
        from pgmiss.networks.lstm import TrainingData

        # Before the GPU is taken, so that folds prepare side by side.
        given = (self.inputs(cases, net), cases.labels, cases.weights, len(cases.coding.classes))
        (stream, training), afresh = taught, random.bit_generator.state
        # A padded step has fewer labels in it, so more steps are needed for the same learning.
        padded = round(len(stream.rows) / (stream.rows >= 0).sum())

        def fit(device: "torch.device") -> Arrays:
            random.bit_generator.state, examples = afresh, TrainingData(*given, device)
            trainer, epoch = examples.trainer(
                stream, training, first_guess(cases, training), random
            )
            if self.epochs:
                trainer.advance(self.epochs * epoch)
                weights = trainer.weights()
            else:
                between = int(np.clip(epoch, _STEPS_PER_CHECK, 3 * _STEPS_PER_CHECK * padded))
                weights = trainer.run(examples.held_out(*checked), _MOST_STEPS * padded, between)[0]
            return {f"net{net}.{name}": each for name, each in weights.items()}

        choice = "cpu" if "gpu_fault" in self.state else self.device
        # By all of the rows, so that the folds and the model that they score have one device.
        return gpu.fit_on(choice, fit, self_test.of_lstm, len(cases) >= _FEWEST_GPU_ROWS)

    def predict(self, table: Table, wanted: Mask) -> Floats:
        from pgmiss.networks.lstm import predict

        rows = np.flatnonzero(table.cases.inputs.after(wanted) >= 0)
        cases, picks = table.cases.take(rows), np.searchsorted(rows, table.rows[wanted[table.rows]])
        # A masked step leaves the state as it is, so padding changes no prediction.
        stream = replace(self, padding="minimal").stream(cases, np.ones(len(cases), bool))
        scores = np.array(
            [
                predict(section(self.state, f"net{net}."), self.inputs(cases, net), stream)[picks]
                for net in range(self._nets)
            ]
        )
        if len(scores) == 1 or not cases.coding.classes:
            return np.asarray(scores.mean(axis=0))
        pooled = np.log(np.maximum(chances(scores).mean(axis=0), 1e-15))
        return np.asarray(np.diff(pooled) if cases.outputs == 1 else pooled)

    def fit_inputs(self, cases: Cases, training: Mask) -> None:
        """Which questions to keep, their scales and FCS: all from the training rows alone."""
        rows = np.flatnonzero(training)
        seen = cases.inputs.take(rows)
        answered = 1 - seen.gaps.mean(axis=1)
        self.state = {"asked": (answered >= self.min_answered) & (answered > 0)}
        seen = seen.only(self.state["asked"])
        if seen.variables:
            self.state |= {f"channels.{k}": v for k, v in vars(Channels.of(seen)).items()}
        if seen.variables and self.missingness == "fcs":
            (fcs := self._fcs()).fit(seen)
            self.state |= {f"fcs.{name}": each for name, each in fcs.state.items()}
        lines = self._lines(cases, seen, rows)
        self.state["centre"], self.state["scale"] = np.array([self._scale(x) for x in lines]).T
        steps = cases.inputs.steps[rows]
        usual = np.median(steps[np.isfinite(steps)]) if np.isfinite(steps).any() else 1
        self.state["step"] = np.array([cases.target.step or usual])

    def inputs(self, cases: Cases, net: int = 0) -> Singles:
        """(rows, features), as the net `net` reads them."""
        questions = cases.inputs.only(self.state["asked"])
        if questions.variables and self.missingness == "fcs":
            questions = questions.with_values(self._fcs().draw(questions, net))
        lines = self._lines(cases, questions, slice(None))
        inputs = np.empty((len(lines), len(cases)), np.float32)
        for at, line in enumerate(lines):
            scaled = (line - self.state["centre"][at]) / self.state["scale"][at]
            inputs[at] = np.where(np.isnan(scaled), 0, scaled.clip(-1e6, 1e6))
        return inputs.T

    def stream(
        self,
        cases: Cases,
        needed: Mask,
        random: np.random.Generator | None = None,
        most_rows: float = np.inf,
    ) -> "Sequences":
        """Each subject's steps up to its last `needed` row, in random order if given `random`."""
        from pgmiss.networks.lstm import Sequences

        rows = np.flatnonzero(cases.inputs.after(needed) >= 0)
        panel = replace(cases.inputs, values=cases.inputs.values[:0], skipped=None).take(rows)
        places, lengths = self._places(panel)
        order = random.permutation(len(lengths)) if random else np.arange(len(lengths))
        sizes = np.diff(panel.starts)[order]
        order = order[np.cumsum(sizes) - sizes < most_rows]
        starts, offsets = np.append(0, np.cumsum(lengths[order])), np.full(len(lengths), -1)
        offsets[order] = starts[:-1]
        kept = offsets[panel.subject_of_row] >= 0
        steps = np.full(starts[-1], -1)
        steps[(offsets[panel.subject_of_row] + places)[kept]] = rows[kept]
        return Sequences(steps, starts)

    @property
    def _nets(self) -> int:
        return self.imputations if self.missingness == "fcs" else 1

    def _fcs(self) -> Fcs:
        fcs = Fcs(FillPolicy(direction="past", seed=self.seed), self.imputations)
        fcs.state = section(self.state, "fcs.")
        return fcs

    def _lines(self, cases: Cases, questions: Panel, rows: Ints | slice) -> list[Floats]:
        """Each feature before scaling, with NaN in its gaps."""
        lines: list[Floats] = []
        if questions.variables:
            channels = Channels.from_state(section(self.state, "channels."))
            for at, level in zip(channels.owner, channels.level, strict=True):
                column = questions.values[at]
                # A yes or no is 1 for its rarer answer, so that a gap reads as the usual one.
                level = (
                    channels.spare[channels.owner == at][0]
                    if (channels.owner == at).sum() == 1 and level >= 0
                    else level
                )
                lines.append(
                    column if level < 0 else np.where(np.isnan(column), np.nan, column == level)
                )
        if self.missingness == "count" or not lines:
            lines.append(cases.missingness.count[rows])
        if self.missingness == "indicators":
            lines += list(1.0 * questions.missing)
        if self.lagged and len(cases.latest):
            latest, coding = cases.latest[:, rows].copy(), cases.coding
            latest[0] = latest[0] * coding.scale + coding.centre if coding.ordered else latest[0]
            lines += list(latest)
        return lines

    def _scale(self, line: Floats) -> tuple[float, float]:
        seen = line[~np.isnan(line)]
        if self.scaling == "none" or ((seen == 0) | (seen == 1)).all():
            return 0, 1
        if self.scaling == "minmax":
            return seen.min(), float(np.ptp(seen)) or 1
        return seen.mean(), seen.std() if np.ptp(seen) else 1

    def _places(self, panel: Panel) -> tuple[Ints, Ints]:
        """Each row's step within its subject, and each subject's number of steps."""
        firsts, step = (
            panel.starts[:-1],
            float(self.state["step"][0]) if self.padding != "minimal" else np.inf,
        )
        jumps = np.maximum(np.rint(np.where(np.isinf(panel.steps), 0, panel.steps) / step), 1)
        if self.padding == "complete":
            jumps[firsts] += np.rint((panel.time[firsts] - panel.time.min()) / step)
        ends = np.cumsum(jumps)
        places = ends - (ends - jumps)[firsts][panel.subject_of_row] - 1
        lengths = places[panel.starts[1:] - 1] + 1
        if self.padding == "complete":
            lengths[:] = lengths.max()
        if lengths.sum() > _MOST_PADDED_STEPS:
            raise InputError(
                f"Padding would make {lengths.sum():,.0f} steps; the limit is "
                f"{_MOST_PADDED_STEPS:,}. Use padding=minimal, or set a longer step."
            )
        return places.astype(np.int64), lengths.astype(np.int64)
