"""The report's pictures, as SVG."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cuzk.storage.history.regressions import Regression, Track
from cuzk.storage.history.series import Series
from cuzk.storage.history.statistics import typical
from cuzk.storage.history.timeline import Timeline
from cuzk.storage.history.wording import duration, printable

COLOURS = {
    "load": "#8c6d31",
    "key_load": "#7b4173",
    "pin_abc": "#ce6dbd",
    "synthesis": "#e69f00",
    "checkpoint": "#f0e442",
    "upload": "#17becf",
    "rows": "#9edae5",
    "ntt": "#56a0d9",
    "msm_h": "#1f4e8c",
    "batch_add": "#009e73",
    "tail_msm": "#98df8a",
    "b_g2_msm": "#9467bd",
    "assembly": "#ff9896",
    "verify": "#d55e00",
    "queue": "#7f7f7f",
    "other": "#d9d9d9",
}
"""In the order in which a proof meets them."""
_ALARM = "#c81e1e"
_MOST_BARS = 120
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def trend(track: Track, regressions: Sequence[Regression]) -> str:
    """Proofs stand side by side however far apart in time, so that a benchmark's burst shows."""
    series, n = track.series, len(track.series)
    with _figure(4.8) as figure:
        times, phases = figure.subplots(2, sharex=True)
        many = n > 500
        times.plot(series.total, ".", color="#1f4e8c", markersize=2 if many else 7, rasterized=many)
        ceiling = 1.25 * max(
            [float(np.percentile(series.total, 99)), 1e-3, *(r.comparison.b for r in regressions)]
        )
        beyond = np.flatnonzero(series.total > ceiling)
        times.plot(beyond, np.full(len(beyond), ceiling), "^", color="#7f7f7f", markersize=3)
        times.set(ylim=(0, 1.04 * ceiling), ylabel="seconds a proof")
        for number, regression in enumerate(regressions, start=1):
            for axes in times, phases:
                axes.axvline(regression.first - 0.5, color=_ALARM, linewidth=1.2)
            times.annotate(
                f"{number}: {regression.comparison.relative.value:+.0%}",
                (regression.first - 0.5, 1.02),
                xycoords=("data", "axes fraction"),
                horizontalalignment="center",
                color=_ALARM,
                weight="bold",
            )
        _stack(phases, series)
        _date_the_proofs(phases, series)
        _legend(figure, series.critical)
        return _svg(figure)


def breakdown(series: Series) -> str:
    names = _ordered(series.seconds)
    own = [typical(series.seconds[name]) for name in names]
    critical = [typical(series.critical[name]) for name in names]
    with _figure(0.9 + 0.22 * len(names)) as figure:
        axes, colours = figure.subplots(), [_colour(name) for name in names]
        bars = axes.barh(list(map(printable, names)), own, color="white", edgecolor=colours)
        axes.barh(range(len(names)), critical, color=colours)
        axes.bar_label(bars, list(map(duration, own)), padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.08, y=0.02)
        axes.set_xlabel("seconds a proof: filled on the critical path, hollow where overlapped")
        return _svg(figure)


def timeline(run: Timeline) -> str:
    lanes = run.lanes()
    with _figure(max(2.8, 1.0 + 0.26 * len(lanes))) as figure:
        axes = figure.subplots()
        for row, lane in enumerate(lanes.values()):
            axes.broken_barh(
                [(phase.started - run.start, phase.seconds) for phase in lane],
                (row - 0.4, 0.8),
                facecolors=[_colour(phase.name) for phase in lane],
            )
        axes.set_yticks(range(len(lanes)), list(map(printable, lanes)))
        axes.set(xlim=(0, max(run.end - run.start, 1e-3)), xlabel="seconds since it was received")
        axes.invert_yaxis()
        _legend(figure, (phase.name for phase in run.phases))
        return _svg(figure)


def _stack(axes: Axes, series: Series) -> None:
    edges = np.linspace(0, len(series), min(len(series), _MOST_BARS) + 1).astype(int)
    floor = np.zeros(len(edges) - 1)
    for name in _ordered(series.critical):
        top = floor + [typical(part) for part in np.split(series.critical[name], edges[1:-1])]
        axes.stairs(top, edges - 0.5, baseline=floor, fill=True, color=_colour(name), linewidth=0)
        floor = top
    axes.set(ylim=(0, None), ylabel="critical path, seconds")


def _date_the_proofs(axes: Axes, series: Series) -> None:
    def date(position: float, _: int) -> str:
        if not 0 <= position < len(series):
            return ""
        moment = datetime.fromtimestamp(series.received_at[int(position)], UTC)
        return moment.strftime("%b %d\n%H:%M:%S")

    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(date))
    axes.set(xlim=(-0.5, len(series) - 0.5), xlabel="proofs in order of receipt (UTC)")


def _ordered(names: Iterable[str]) -> list[str]:
    present = set(names)
    return [name for name in COLOURS if name in present] + sorted(present - set(COLOURS))


def _colour(name: str) -> str:
    return COLOURS.get(name, "#404040")


def _legend(figure: Figure, names: Iterable[str]) -> None:
    if keys := [Patch(color=_colour(name), label=printable(name)) for name in _ordered(names)]:
        figure.legend(handles=keys, loc="outside right upper", frameon=False, labelspacing=0.25)


@contextmanager
def _figure(height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure((10.5, height), layout="constrained")


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", dpi=150, metadata=nothing)
    return "<svg" + text.getvalue().partition("<svg")[2]
