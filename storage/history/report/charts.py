"""The report's charts, as SVG. Each has a second, narrow layout for a phone."""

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
from numpy.typing import NDArray

from cuzk.storage.history.labels import Labelled
from cuzk.storage.history.regressions import Regression
from cuzk.storage.history.report.timeline import Timeline
from cuzk.storage.history.series import Series
from cuzk.storage.history.statistics import typical
from cuzk.storage.history.tracks import Track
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
"""The phases' colours, in the order in which a proof goes through the phases."""
_ALARM = "#c81e1e"
_LABELS = ("#0072b2", "#009e73", "#b8860b", "#9467bd")
_UNLABELLED = "#55606e"
_MOST_BARS = 120
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def letter(n: int) -> str:
    return chr(ord("A") + n)


def trend(
    track: Track,
    regressions: Sequence[Regression],
    labels: Sequence[Labelled] = (),
    narrow: bool = False,
) -> str:
    """Draw a track's times. Proofs are evenly spaced, so that a benchmark's burst is visible."""
    series = track.series
    with _figure(4.8, narrow) as figure:
        times, phases = figure.subplots(2, sharex=True)
        _plot_proofs(times, series, labels, narrow)
        ceiling = 1.3 * max(
            [float(np.percentile(series.total, 99)), 1e-3, *(r.comparison.b for r in regressions)]
        )
        beyond = np.flatnonzero(series.total > ceiling)
        times.plot(beyond, np.full(len(beyond), ceiling), "^", color="#7f7f7f", markersize=3)
        times.set(ylim=(0, 1.04 * ceiling), ylabel="seconds a proof")
        for number, regression in enumerate(regressions, start=1):
            for axes in times, phases:
                axes.axvline(regression.first - 0.5, color=_ALARM, linewidth=1.2)
            crowded = len(regressions) > (1 if narrow else 6)
            text = str(number) if crowded else f"{number}: {regression.growth}"
            _mark(times, text, regression.first - 0.5, 1.03, _ALARM, "center")
        _stack(phases, series)
        _date_the_proofs(phases, series, 3 if narrow else 8)
        _legend(figure, series.critical, narrow)
        return _svg(figure)


def breakdown(series: Series, narrow: bool = False) -> str:
    names = _ordered(series.seconds)
    own = [typical(series.seconds[name]) for name in names]
    critical = [typical(series.critical[name]) for name in names]
    with _figure(0.9 + 0.22 * len(names), narrow) as figure:
        axes, colours = figure.subplots(), [_colour(name) for name in names]
        bars = axes.barh(list(map(printable, names)), own, color="white", edgecolor=colours)
        axes.barh(range(len(names)), critical, color=colours)
        axes.bar_label(bars, list(map(duration, own)), padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.3 if narrow else 0.08, y=0.02)
        axes.set_xlabel("seconds a proof: filled on the critical\npath, hollow where overlapped")
        return _svg(figure)


def timeline(run: Timeline, narrow: bool = False) -> str:
    lanes = run.lanes()
    with _figure(max(2.8, 1.0 + 0.26 * len(lanes)), narrow) as figure:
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
        _legend(figure, (phase.name for phase in run.phases), narrow)
        return _svg(figure)


def _plot_proofs(axes: Axes, series: Series, labels: Sequence[Labelled], narrow: bool) -> None:
    many = len(series) > (150 if narrow else 500)

    def plot(positions: NDArray[np.intp], colour: str) -> None:
        times, size = series.total[positions], 2 if many else 7
        axes.plot(positions, times, ".", color=colour, markersize=size, rasterized=many)

    unmarked = np.ones(len(series), bool)
    for n, each in enumerate(labels):
        colour, start = _LABELS[n % len(_LABELS)], each.positions[0] - 0.5
        plot(each.positions, colour)
        unmarked[each.positions] = False
        axes.axvline(start, color=colour, linewidth=0.8, linestyle=":")
        _mark(axes, f" {letter(n)}", start, 0.9 - 0.1 * (n % 2), colour, "left")
    plot(np.flatnonzero(unmarked), _UNLABELLED)


def _mark(axes: Axes, text: str, x: float, height: float, colour: str, side: str) -> None:
    units = ("data", "axes fraction")
    axes.annotate(text, (x, height), xycoords=units, ha=side, color=colour, weight="bold")


def _stack(axes: Axes, series: Series) -> None:
    edges = np.linspace(0, len(series), min(len(series), _MOST_BARS) + 1).astype(int)
    floor = np.zeros(len(edges) - 1)
    for name in _ordered(series.critical):
        top = floor + [typical(part) for part in np.split(series.critical[name], edges[1:-1])]
        axes.stairs(top, edges - 0.5, baseline=floor, fill=True, color=_colour(name), linewidth=0)
        floor = top
    axes.set(ylim=(0, None), ylabel="critical path, seconds")


def _date_the_proofs(axes: Axes, series: Series, ticks: int) -> None:
    def date(position: float, _: int) -> str:
        if not 0 <= position < len(series):
            return ""
        moment = datetime.fromtimestamp(series.received_at[int(position)], UTC)
        return moment.strftime("%b %d\n%H:%M:%S")

    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(date))
    axes.set(xlim=(-0.5, len(series) - 0.5), xlabel="proofs in order of receipt (UTC)")


def _ordered(names: Iterable[str]) -> list[str]:
    present = set(names)
    return [name for name in COLOURS if name in present] + sorted(present - set(COLOURS))


def _colour(name: str) -> str:
    return COLOURS.get(name, "#404040")


def _legend(figure: Figure, names: Iterable[str], narrow: bool) -> None:
    if keys := [Patch(color=_colour(name), label=printable(name)) for name in _ordered(names)]:
        columns = 3 if narrow else 1
        figure.set_figheight(figure.get_figheight() + narrow * 0.16 * len(keys) / columns)
        figure.legend(
            handles=keys,
            loc="outside lower center" if narrow else "outside right upper",
            ncols=columns,
            frameon=False,
            labelspacing=0.25,
            columnspacing=1,
            handlelength=1,
        )


@contextmanager
def _figure(height: float, narrow: bool) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure((3.7 if narrow else 10.5, height), layout="constrained")


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", dpi=150, metadata=nothing)
    return "<svg" + text.getvalue().partition("<svg")[2]
