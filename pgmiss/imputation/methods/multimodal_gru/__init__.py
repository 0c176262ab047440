"""multimodal_gru: a GRU for each variable, and a net that joins them. docs/methods.md has more.

torch is imported only when a model is fitted or used.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, as_array, section
from pgmiss.errors import InputError
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation.methods.base import Estimates, Method, Outlook, check_choice, check_whole
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.multimodal_gru import series
from pgmiss.imputation.methods.multimodal_gru.series import Series

if TYPE_CHECKING:
    from pgmiss.imputation.methods.multimodal_gru.fitting import Lesson

_CHOICES = {
    "variant": ("full", "S", "D", "SD"),
    "split": ("nested", "paper"),
    "device": ("auto", "cpu", "cuda"),
}
_TRAINING_CELLS = 2_000_000
# With fewer, a CPU takes only seconds, and so does starting a GPU.
_FEWEST_GPU_CELLS = 1_000_000
# Low, so that gaps do not stretch a variable's step; and lower, for the least that training sees.
_STEP_QUANTILE, _FINEST_QUANTILE = 0.25, 0.01
_FORECASTERS = ("multimodal_gru", "last", "subject_mean")


@dataclass
class MultimodalGru(Method):
    """`groups` are lists of variables that share a GRU. Any other variable has its own."""

    name: ClassVar[str] = "multimodal_gru"
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "numba", "torch")
    forecasts: ClassVar[bool] = True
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

    def inherit(self, earlier: Method) -> None:
        self._earlier = earlier.state

    def trained_cells(self, panel: Panel) -> Mask:
        cells = np.zeros(panel.gaps.shape, bool)
        names = np.array([each.name for each in panel.variables])
        for labels, gru in _grus(self.state).items():
            until = panel.look_up(gru["subjects"], gru["until"])
            cells[np.isin(names, [name for name, _ in json.loads(labels)])] |= panel.time <= until
        return cells

    def fit(self, panel: Panel) -> None:
        from pgmiss.imputation.methods.multimodal_gru.fitting import Lesson
        from pgmiss.networks import gpu, self_test

        random = np.random.default_rng(self.policy.seed)
        channels = Channels.of(panel)
        groups = self._groups(panel, channels)
        known = _grus(self._earlier)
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
        lesson = Lesson.of(whole, channels, self.policy, self.max_steps, nested, random)
        state = {f"channels.{name}": each for name, each in vars(channels).items()}
        state |= {"steps": steps, "finest": finest[channels.owner]}
        state["inherited"] = np.array([sum(gru is not None for gru in grus)])
        state |= gpu.fit_on(
            self.device,
            lambda device: self._fit_nets(replace(lesson, device=device), groups, grus),
            self_test.of_grus,
            whole.scores.size >= _FEWEST_GPU_CELLS,
        )
        if self.policy.forecast_step is not None:
            state |= lesson.test_forecasts(list(_grus(state).values()), section(state, "ahead."))
        self.state = state

    def _fit_nets(
        self, lesson: "Lesson", groups: list[list[int]], kept: list[Arrays | None]
    ) -> Arrays:
        """A GRU for each group that has none `kept`, and then the joining nets."""
        panel, channels, state = lesson.whole.panel, lesson.channels, Arrays()
        new = [group for group, gru in zip(groups, kept, strict=True) if gru is None]
        trained = iter(lesson.grus(new, self.hidden))

        def described(group: list[int]) -> Arrays:
            taught = np.where((lesson.stretch[group] == series.GRUS).any(0), panel.time, -np.inf)
            scaling = (channels.centre, channels.scale, lesson.whole.steps)
            return {
                "labels": as_array(_labels(panel, channels, group)),
                "scaling": np.array([each[group] for each in scaling]),
                "subjects": panel.subject_keys,
                "until": np.maximum.reduceat(taught, panel.starts[:-1]),
            }

        for at, (group, gru) in enumerate(zip(groups, kept, strict=True)):
            parts = (gru or next(trained) | described(group)) | {"channels": np.array(group)}
            state |= {f"gru.{at}.{name}": each for name, each in parts.items()}
        return state | lesson.joining(list(_grus(state).values()), self.variant)

    def transform(self, panel: Panel) -> Estimates:
        rows, shape = np.flatnonzero(panel.incomplete), panel.values.shape
        result = Estimates(np.zeros(shape), np.zeros(shape), np.zeros(shape, bool))
        given, past = self._series(panel), self.policy.past
        scores = given.bridged(self._run("fill", given, rows)[0], rows, self.state["finest"], past)
        result.values[:, rows], result.confidence[:, rows] = self._channels.decode(
            panel, scores, past, rows
        )
        return replace(result, shares=self._channels.shares(panel, scores, rows))

    def forecast(self, panel: Panel, rows: Ints) -> Outlook:
        channels, given = self._channels, self._series(panel)
        scores, history = self._run("ahead", given, rows), given.history(rows)
        margins = np.take_along_axis(self.state["margins"], history[None, None], axis=-1)
        scores = np.concatenate([scores[None], scores + margins])
        values = scores * channels.scale[:, None] + channels.centre[:, None]
        steps = self.state["steps"][channels.firsts]
        strides = np.maximum(np.rint(steps / self.policy.forecast_step), 1)
        return Outlook(values[:, :, channels.firsts], strides.astype(np.int64))

    def forecast_scores(self, names: Sequence[str]) -> list[Score]:
        if self.policy.forecast_step is None:
            return []
        channels, cells = self._channels, self.state["tested"]
        errors = self.state["errors"] * channels.scale
        return [
            Score(
                method,
                names[channels.owner[at]],
                f"forecast_rmse_{ahead + 1}",
                float(error[ahead, at]),
                int(cells[ahead, at]),
            )
            for method, error in zip(_FORECASTERS, errors, strict=True)
            for ahead, at in np.argwhere((cells > 0) & (channels.level < 0)).tolist()
        ]

    def parameters(self) -> dict[str, Floats]:
        return {"step": self.state["steps"][self._channels.firsts]}

    def summary(self) -> dict[str, Any]:
        from pgmiss.networks import gpu

        grus = _grus(self.state).values()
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
        from pgmiss.imputation.methods.multimodal_gru.running import run

        directions = 1 if net == "ahead" or self.policy.past else 2
        weights = section(self.state, f"{net}.weights.")
        return run(list(_grus(self.state).values()), weights, given, rows, directions)

    def _groups(self, panel: Panel, channels: Channels) -> list[list[int]]:
        if pd.Index(named := self.named_variables()["groups"]).has_duplicates:
            raise InputError("A variable is in groups twice. Give it once.")
        names = [panel.variables[owner].name for owner in channels.owner]
        shared = [[at for at, name in enumerate(names) if name in group] for group in self.groups]
        return [
            *filter(None, shared),
            *([at] for at, name in enumerate(names) if name not in named),
        ]


def _labels(panel: Panel, channels: Channels, group: list[int]) -> str:
    """What a GRU's channels stand for, in a form that outlasts new variables and levels."""
    return json.dumps(
        [
            (variable.name, variable.levels[level] if level >= 0 else None)
            for owner, level in zip(channels.owner[group], channels.level[group], strict=True)
            for variable in [panel.variables[owner]]
        ]
    )


def _grus(state: Arrays) -> dict[str, Arrays]:
    """Each GRU's part of `state`, by its labels."""
    parts: dict[int, Arrays] = {}
    for key, array in section(state, "gru.").items():
        number, name = key.split(".", 1)
        parts.setdefault(int(number), {})[name] = array
    return {gru["labels"].tobytes().decode(): gru for _, gru in sorted(parts.items())}
