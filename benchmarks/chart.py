"""`python -m benchmarks.chart FIGURES.json OUT.svg` draws where the card's time goes."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

_ROWS = {
    "porep": "PoRep",
    "porep-empty": "PoRep, empty",
    "porep-geforce": "PoRep, imitation, 23 GiB",
    "porep-geforce-10g": "PoRep, imitation, 10 GiB",
    "snap": "SnapDeals",
    "wpost": "WindowPoSt",
}
_PHASES = ("msm_h", "ntt", "b_g2_msm", "tail_msm", "batch_add", "rows", "upload")


def draw(source: Path, target: Path) -> None:
    figures = json.loads(source.read_text())
    rows = {title: figures[row]["phases"] for row, title in _ROWS.items() if row in figures}
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes, left = figure.subplots(), [0.0] * len(rows)
    for name in _PHASES:
        seconds = [phases[name] for phases in rows.values()]
        bars = axes.barh(list(rows), seconds, left=left, label=name)
        left = [start + length for start, length in zip(left, seconds, strict=True)]
    axes.bar_label(bars, [f"{total:.1f} s" for total in left], padding=4)
    axes.set(xlabel="seconds on the card for one 32 GiB proof", xlim=(0, 1.1 * max(left)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(target)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:3]))
