"""The report's charts. Each function gives a figure, or None where there is nothing to show."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pgmiss.report.data import ReportData

OBSERVED, FILLED, MUTED = "#1f5f8b", "#e07b1a", "#a9b2bb"
_COLOURS = {"observed": OBSERVED, "filled": FILLED}
_WIDTH, _MOST_LISTED, _MOST_CHARTED = 10, 40, 12
_STYLE: Any = {
    # Users' names are text, never formulas; and the browser draws them, in any script.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "pgmiss",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def draw_all(data: ReportData) -> dict[str, str | None]:
    """Each chart by name, as a data URL."""
    charts = (gaps, methods, predictors, distributions, timeline, agreement, calibration)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        return {each.__name__: _as_url(each(data)) for each in charts}


def gaps(data: ReportData) -> Figure | None:
    """Each variable's missing share, overall and by time since a subject's first row."""
    variables, cells = data.variables[:_MOST_LISTED], data.cells
    if cells.empty:
        return None
    figure, (left, right) = _figure(
        2, 2, 1.1 + 0.22 * len(variables), sharey=True, width_ratios=[1, 2]
    )
    shares, places = variables["missing_share"].fillna(0), np.arange(len(variables))
    left.bar_label(left.barh(places, shares, color=FILLED), [f"{x:.0%}" for x in shares], padding=3)
    left.set_yticks(places, map(_short, variables["variable"]))
    left.set(title="Missing", xticks=[], xlim=(0, 1.2 * shares.max() or 1))
    left.spines.bottom.set_visible(False)
    end = cells["elapsed"].quantile(0.99, interpolation="higher") or 1
    cells = cells[cells["elapsed"] <= end]
    count = min(cells["elapsed"].nunique(), 30)
    bins = (cells["elapsed"] / end * count).astype(int).clip(upper=count - 1)
    grid = cells["missing"].groupby([cells["variable"], bins]).mean().unstack()
    grid = grid.reindex(index=variables["variable"], columns=range(count))
    extent = (0, end, len(variables) - 0.5, -0.5)
    image = right.imshow(
        grid, "Oranges", aspect="auto", extent=extent, vmin=0, interpolation="none"
    )
    right.set(title="Missing, over a subject's time", xlabel=_since(data))
    figure.colorbar(image, format=PercentFormatter(1, 0))
    return figure


def methods(data: ReportData) -> Figure | None:
    """The published method's errors on hidden cells, beside the baselines'."""
    overall = data.scores[data.scores["variable"].isna()]
    titles = {"mae": "Mean absolute error", "rmse": "Root mean squared error"}
    return _bars(overall, overall["metric"].replace(titles))


def predictors(data: ReportData) -> Figure | None:
    """The published predictor's scores, beside the others'."""
    scores = data.scores.query("validation != 'hidden cells' and metric in ('auroc', 'mae')")
    return _bars(scores, scores["metric"].str.upper() + ", " + scores["validation"])


def distributions(data: ReportData) -> Figure | None:
    """Observed against filled values, for the variables with the most fills."""
    cells = data.cells
    names = cells["variable"][cells["filled"]].value_counts().index[:_MOST_CHARTED]
    if not len(names):
        return None
    figure, panels = _figure(len(names), 4, 1.9)
    for name, axes in zip(names, panels, strict=True):
        own = cells[(cells["variable"] == name) & (cells["observed"] | cells["filled"])]
        sides = {label: own[own[label]] for label in _COLOURS}
        (_level_bars if own["value_text"].notna().any() else _histograms)(axes, own, sides)
        axes.set(title=_short(name), yticks=[])
        axes.spines.left.set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _level_bars(axes: Axes, cells: pd.DataFrame, sides: dict[str, pd.DataFrame]) -> None:
    levels = cells["value_text"].value_counts().index[:6].sort_values()
    for shift, (label, side) in zip((-0.2, 0.2), sides.items(), strict=True):
        shares = _level_shares(side).reindex(levels, fill_value=0)
        axes.bar(np.arange(len(levels)) + shift, shares, 0.4, color=_COLOURS[label], label=label)
    axes.set_xticks(range(len(levels)), [_short(x, 32 // len(levels)) for x in levels])


def _histograms(axes: Axes, cells: pd.DataFrame, sides: dict[str, pd.DataFrame]) -> None:
    edges = _edges(cells["value"], sides["observed"]["value"])
    for label, side in sides.items():
        shares = np.histogram(side["value"].clip(edges[0], edges[-1]), edges)[0] / max(len(side), 1)
        axes.stairs(shares, edges, fill=True, alpha=0.55, color=_COLOURS[label], label=label)


def _level_shares(cells: pd.DataFrame) -> "pd.Series[float]":
    """A 0/1 cell that is filled with a probability counts that much toward 1, the rest toward 0."""
    of_one = cells["value"][cells["value_text"].isna()].astype(float)
    parts = pd.Series({"0": (1 - of_one).sum(), "1": of_one.sum()})
    return cells["value_text"].value_counts().add(parts, fill_value=0) / max(len(cells), 1)


def timeline(data: ReportData) -> Figure | None:
    """One subject's values, and fills with their intervals."""
    if data.timeline.empty:
        return None
    groups = data.timeline.sort_values("elapsed").groupby("variable")
    figure, panels = _figure(len(groups), 1, 1.6, sharex=True)
    for (name, cells), axes in zip(groups, panels, strict=True):
        seen, filled = cells[cells["observed"]], cells[cells["filled"]]
        axes.plot(cells["elapsed"], cells["value"], color=MUTED, linewidth=0.7)
        intervals = (filled[column] for column in ("elapsed", "lower", "upper"))
        axes.vlines(*intervals, FILLED, linewidth=4, alpha=0.3, label="90% interval")
        axes.plot(seen["elapsed"], seen["value"], "o", color=OBSERVED, ms=4, label="observed")
        axes.plot(filled["elapsed"], filled["value"], "D", color=FILLED, ms=4, label="filled")
        axes.set(title=_short(name))
    panels[-1].set(xlabel=_since(data))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def agreement(data: ReportData) -> Figure | None:
    """Bias and limits of agreement (Bland-Altman) for each pair of devices."""
    if data.agreement.empty:
        return None
    groups = data.agreement.groupby("variable")
    figure, panels = _figure(len(groups), 2, 0.9 + 0.25 * groups.size().max())
    for (name, pairs), axes in zip(groups, panels, strict=True):
        places = np.arange(len(pairs))
        axes.axvline(0, color=MUTED, linewidth=0.8)
        axes.hlines(
            places, pairs["lower_limit"], pairs["upper_limit"], OBSERVED, linewidth=4, alpha=0.35
        )
        axes.plot(pairs["bias"], places, "o", color=OBSERVED)
        labels = pairs["device"].map(_short) + " minus " + pairs["other_device"].map(_short)
        axes.set_yticks(places, labels)
        axes.set(title=_short(name), ylim=(len(pairs) - 0.5, -0.5))
    return figure


def calibration(data: ReportData) -> Figure | None:
    """The coverage of intervals, and reliability curves of probabilities."""
    learned = data.parameters
    covered = {name: each["coverage"] for name, each in learned.items() if "coverage" in each}
    curves = {
        "Filled categories": {k: v["calibration"] for k, v in learned.items() if "calibration" in v}
    }
    if data.predictor_summary and (curve := data.predictor_summary["calibration"])[0]:
        curves["The outcome, on unseen subjects"] = {str(data.dataset.outcome): curve}
    curves = {title: each for title, each in curves.items() if each}
    if not covered and not curves:
        return None
    figure, panels = _figure(bool(covered) + len(curves), 3, 3.1)
    if covered:
        worst = (
            pd.Series(covered)
            .sort_values(key=lambda x: -abs(x - 0.9))[:_MOST_CHARTED]
            .sort_values()
        )
        panels[0].axvline(0.9, color=MUTED)
        panels[0].plot(worst, range(len(worst)), "o", color=FILLED)
        panels[0].set_yticks(range(len(worst)), map(_short, worst.index))
        panels[0].set(title="Truth within the 90% interval", xlim=(min(0.7, worst.min() - 0.02), 1))
        panels[0].xaxis.set_major_formatter(PercentFormatter(1, 0))
    for (title, lines), axes in zip(curves.items(), panels[bool(covered) :], strict=True):
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8)
        drawn = [
            axes.plot(*curve, "o-", markersize=3, linewidth=1)[0]
            for curve in list(lines.values())[:6]
        ]
        axes.legend(drawn, map(_short, list(lines)[:6]))
        axes.set(title=title, xlabel="predicted probability", ylabel="observed frequency")
    return figure


def _bars(scores: pd.DataFrame, titles: "pd.Series[str]") -> Figure | None:
    """A panel for each of the scores' titles, with the best method on top."""
    if scores.empty:
        return None
    groups = scores.groupby(titles)
    figure, panels = _figure(len(groups), 2, 0.6 + 0.25 * scores["method"].nunique())
    for (title, rows), axes in zip(groups, panels, strict=True):
        rows = rows.sort_values("value", ascending="AUROC" in title)
        bars = axes.barh(
            rows["method"], rows["value"], color=np.where(rows["baseline"], MUTED, FILLED)
        )
        axes.bar_label(bars, fmt="{:.3f}", padding=3)
        axes.set(title=title, xticks=[], xmargin=0.15)
        axes.spines.bottom.set_visible(False)
    return figure


def _figure(count: int, across: int, height: float, **options: Any) -> tuple[Figure, list[Any]]:
    down = -(-count // across)
    figure = Figure((_WIDTH, down * height + 0.2), layout="constrained")
    panels = list(figure.subplots(down, across, squeeze=False, **options).ravel())
    for spare in panels[count:]:
        spare.set_visible(False)
    return figure, panels[:count]


def _edges(values: "pd.Series[float]", observed: "pd.Series[float]") -> np.ndarray:
    """The edges of a histogram's bins. A short scale of whole numbers gets a bin for each."""
    low, high = values.quantile([0.005, 0.995])
    if high - low <= 20 and (observed % 1 == 0).all() and abs(high) < 1e12:
        return np.arange(np.floor(low) - 0.5, np.ceil(high) + 1)
    margin = 0 if high - low > abs(high) * 1e-9 else abs(high) / 2 + 0.5
    return np.linspace(low - margin, high + margin, 25)


def _since(data: ReportData) -> str:
    return f"{_short(data.dataset.time_unit)} since the first row"


def _short(name: object, length: int = 26) -> str:
    text = "".join(each if each.isprintable() else " " for each in str(name))
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _as_url(figure: Figure | None) -> str | None:
    """An SVG data URL. Shown as an image, it can run no script, whatever names it holds."""
    if figure is None:
        return None
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
