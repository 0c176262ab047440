"""multimodal_gru: a GRU for each variable, and a net that joins them. docs/methods.md has more.

torch is imported only when a model is fitted or used.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, as_array, prefixed, section
from pgmiss.errors import InputError
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation.methods.base import Estimates, Method, RawForecast, check_choice, check_whole
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.multimodal_gru import series
from pgmiss.imputation.methods.multimodal_gru.series import Series

if TYPE_CHECKING:
    import torch

    from pgmiss.imputation.methods.multimodal_gru.fitting import Fitter

_CHOICES = {
    "variant": ("full", "S", "D", "SD"),
    "split": ("nested", "paper"),
    "device": ("auto", "cpu", "cuda"),
}
_TRAINING_CELLS = 2_000_000
# With fewer cells, a CPU finishes in the seconds that it takes to start a GPU.
_MIN_GPU_CELLS = 1_000_000
# Of the times between values: a variable's step (low, so that gaps do not stretch it), and the
# shortest time that training sees.
_STEP_QUANTILE, _FINEST_QUANTILE = 0.25, 0.01
_FORECASTERS = ("multimodal_gru", "last", "subject_mean")


@dataclass
class MultimodalGru(Method):
    """`groups` are lists of variables that share a GRU. Any other variable has its own."""

    name = "multimodal_gru"
    libraries = ("numpy", "numba", "torch")
    forecasts = True
    variant: str = "full"
    groups: Sequence[Sequence[str]] = ()
    split: str = "nested"
    hidden: int = 8
    max_steps: int = 2000
    device: str = "auto"
    _earlier: Arrays = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        check_whole("hidden", self.hidden, 1, 256)
        check_whole("max_steps", self.max_steps, 1, 1_000_000)
        for option, choices in _CHOICES.items():
            check_choice(option, getattr(self, option), choices)
        if not isinstance(self.groups, list | tuple) or not all(
            isinstance(group, list | tuple) and all(isinstance(name, str) for name in group)
            for group in self.groups
        ):
            raise InputError('Give groups as lists of variables: [["systolic", "diastolic"]].')

    def named_variables(self) -> dict[str, list[str]]:
        return {"groups": [name for group in self.groups for name in group]}

    def warm_start(self, earlier: Method) -> None:
        self._earlier = earlier.state

    def trained_cells(self, panel: Panel) -> Mask:
        cells = np.zeros(panel.gaps.shape, bool)
        for gru in _grus(self.state):
            until = panel.look_up(gru["subjects"], gru["until"])
            names = [name for name, _ in json.loads(gru["labels"].tobytes())]
            cells[np.isin(panel.names, names)] |= panel.time <= until
        return cells

    def fit(self, panel: Panel) -> None:
        from pgmiss.imputation.methods.multimodal_gru.fitting import Fitter
        from pgmiss.networks import gpu, self_test

        random = np.random.default_rng(self.policy.seed)
        channels = Channels.of(panel)
        groups = self._groups(panel, channels)
        known = {gru["labels"].tobytes().decode(): gru for gru in _grus(self._earlier)}
        grus = [known.get(_labels(panel, channels, group)) for group in groups]
        steps = np.empty(len(channels))
        for group, gru in zip(groups, grus, strict=True):
            if gru:
                channels.centre[group], channels.scale[group], steps[group] = gru["scaling"]
            else:
                observed = np.asarray(~panel.gaps[channels.owner[group]].all(axis=0))
                steps[group] = series.spacing(panel, observed, _STEP_QUANTILE)
        finest = np.array([series.spacing(panel, ~gaps, _FINEST_QUANTILE) for gaps in panel.gaps])

        panel = panel.sample(_TRAINING_CELLS // len(channels), random)
        whole = Series(panel, channels.encode(panel), steps)
        nested = self.split == "nested"
        fitter = Fitter(whole, channels, self.policy, self.max_steps, nested, random)
        state = prefixed("channels.", vars(channels))
        state |= {"steps": steps, "finest": finest[channels.owner]}
        state["inherited"] = np.array([sum(gru is not None for gru in grus)])
        state |= gpu.fit_on(
            self.device,
            partial(self._fit_nets, fitter, groups, grus),
            self_test.of_grus,
            whole.scores.size >= _MIN_GPU_CELLS,
        )
        if self.policy.forecast_step is not None:
            state |= fitter.test_forecasts(_grus(state), section(state, "ahead."))
        self.state = state

    def _fit_nets(
        self,
        fitter: "Fitter",
        groups: list[list[int]],
        kept: list[Arrays | None],
        device: "torch.device",
    ) -> Arrays:
        """Train a GRU for each group that has none in `kept`, and then the joining nets."""
        fitter.device = device
        panel, channels, state = fitter.whole.panel, fitter.channels, Arrays()
        new = [group for group, gru in zip(groups, kept, strict=True) if gru is None]
        trained = iter(fitter.grus(new, self.hidden))

        def described(group: list[int]) -> Arrays:
            times = np.where((fitter.part[group] == series.GRUS).any(0), panel.time, -np.inf)
            scaling = (channels.centre, channels.scale, fitter.whole.steps)
            return {
                "labels": as_array(_labels(panel, channels, group)),
                "scaling": np.array([each[group] for each in scaling]),
                "subjects": panel.subject_keys,
                "until": np.maximum.reduceat(times, panel.starts[:-1]),
            }

        for at, (group, gru) in enumerate(zip(groups, kept, strict=True)):
            parts = (gru or next(trained) | described(group)) | {"channels": np.array(group)}
            state |= prefixed(f"gru.{at}.", parts)
        return state | fitter.joining(_grus(state), self.variant)

    def transform(self, panel: Panel) -> Estimates:
        rows, given, past = np.flatnonzero(panel.incomplete), self._series(panel), self.policy.past
        fills, scores = self._run("fill", given, rows)[0], np.zeros_like(given.scores)
        scores[:, rows] = given.interpolated(fills, rows, self.state["finest"], past)
        return self._channels.estimates(panel, scores, past)

    def forecast(self, panel: Panel, rows: Ints) -> RawForecast:
        channels, given = self._channels, self._series(panel)
        scores, history = self._run("ahead", given, rows), given.history(rows)
        margins = np.take_along_axis(self.state["margins"], history[None, None], axis=-1)
        scores = np.concatenate([scores[None], scores + margins])
        values = scores * channels.scale[:, None] + channels.centre[:, None]
        steps = self.state["steps"][channels.firsts]
        strides = np.maximum(np.rint(steps / self.policy.forecast_step), 1)
        return RawForecast(values[:, :, channels.firsts], strides.astype(np.int64))

    def forecast_scores(self, names: Sequence[str]) -> list[Score]:
        if self.policy.forecast_step is None:
            return []
        channels, cells = self._channels, self.state["tested"]
        scores = []
        for method, errors in zip(_FORECASTERS, self.state["errors"] * channels.scale, strict=True):
            for ahead, at in np.argwhere((cells > 0) & (channels.level < 0)).tolist():
                name, metric = names[channels.owner[at]], f"forecast_rmse_{ahead + 1}"
                rmse, count = float(errors[ahead, at]), int(cells[ahead, at])
                scores.append(Score(method, name, metric, rmse, count))
        return scores

    def parameters(self) -> dict[str, Floats]:
        return {"step": self.state["steps"][self._channels.firsts]}

    def summary(self) -> dict[str, Any]:
        from pgmiss.networks import gpu

        grus = _grus(self.state)
        return gpu.summary(self.state) | {
            "grus": len(grus),
            "inherited_grus": int(self.state["inherited"][0]),
            "untrained_grus": sum(not gru["best_step"].any() for gru in grus),
            "joining_steps": int(self.state["fill.best_step"][0]),
            "weights": sum(each.size for name, each in self.state.items() if ".weights." in name),
        }

    @property
    def _channels(self) -> Channels:
        return Channels.from_state(section(self.state, "channels."))

    def _series(self, panel: Panel) -> Series:
        return Series(panel, self._channels.encode(panel), self.state["steps"])

    def _run(self, net: str, given: Series, rows: Ints) -> Floats:
        from pgmiss.imputation.methods.multimodal_gru.predicting import run

        directions = 1 if net == "ahead" or self.policy.past else 2
        weights = section(self.state, f"{net}.weights.")
        return run(_grus(self.state), weights, given, rows, directions)

    def _groups(self, panel: Panel, channels: Channels) -> list[list[int]]:
        if pd.Index(named := self.named_variables()["groups"]).has_duplicates:
            raise InputError("A variable is in groups twice. Give it once.")
        names = [panel.variables[owner].name for owner in channels.owner]
        shared = [[at for at, name in enumerate(names) if name in group] for group in self.groups]
        single = [[at] for at, name in enumerate(names) if name not in named]
        return [*filter(None, shared), *single]


def _labels(panel: Panel, channels: Channels, group: list[int]) -> str:
    """What a GRU's channels stand for, in a form that new variables and levels do not change."""
    variables = [panel.variables[at] for at in channels.owner[group]]
    pairs = zip(variables, channels.level[group], strict=True)
    return json.dumps([(each.name, each.levels[at] if at >= 0 else None) for each, at in pairs])


def _grus(state: Arrays) -> list[Arrays]:
    """Each GRU's part of `state`, in order."""
    parts: dict[int, Arrays] = {}
    for key, array in section(state, "gru.").items():
        number, name = key.split(".", 1)
        parts.setdefault(int(number), {})[name] = array
    return [parts[number] for number in sorted(parts)]
