"""Runs rows of the benchmark, and adds their figures to figures.json. A failure spoils one row."""

import argparse
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.aggregation import aggregate_on_the_cpu, largest_aggregate, non_interactive
from benchmarks.blocks import first_winning_post, winning_post_while_sealing
from benchmarks.card_health import card_health
from benchmarks.latency import post_during
from benchmarks.proofs import (
    beside_the_reference,
    cold,
    derivation,
    on_the_cpu,
    primitive,
    synthesis,
    warm,
)
from benchmarks.rack import RACK_ROWS, Rack
from benchmarks.rig import Figures, Rig
from benchmarks.service import service


def on_geforce(row: Callable[..., Figures], **arguments: object) -> Callable[[Rig], Figures]:
    return lambda rig: row(replace(rig, geforce=True), **arguments)


# Rows that share a key are neighbours.
ROWS: dict[str, Callable[[Rig], Figures]] = {
    "msm": partial(primitive, name="msm"),
    "ntt": partial(primitive, name="ntt"),
    "msm-geforce": on_geforce(primitive, name="msm"),
    "ntt-geforce": on_geforce(primitive, name="ntt"),
    "synthesis": synthesis,
    "aggregate": largest_aggregate,
    "aggregate-cpu": aggregate_on_the_cpu,
    "cpu": on_the_cpu,
    "cpu-reference": beside_the_reference,
    "winning": partial(warm, kind="winning"),
    "winning-16g": partial(warm, kind="winning", cap=16),
    "winning-cold": partial(cold, kind="winning"),
    "winning-start": first_winning_post,
    "card-health": card_health,
    "derive": partial(derivation, kind="porep"),
    "derive-10g": partial(derivation, kind="porep", cap=10),
    "porep-cold": partial(cold, kind="porep"),
    "porep-empty-cold": partial(cold, kind="porep", empty=True),
    "porep": partial(warm, kind="porep", in_flight=3),
    "porep-empty": partial(warm, kind="porep", in_flight=3, empty=True),
    "porep-geforce": on_geforce(warm, kind="porep", in_flight=3, cap=23),
    "porep-geforce-10g": on_geforce(warm, kind="porep", in_flight=3, cap=10),
    "porep-plain": partial(warm, kind="porep", in_flight=3, plain=True),
    "porep-ni": non_interactive,
    "porep-service": service,
    "porep-16g": partial(warm, kind="porep", in_flight=2, cap=16),
    "porep-10g": partial(warm, kind="porep", cap=10),
    "post-during-porep": partial(post_during, kind="porep"),
    "winning-while-sealing": partial(winning_post_while_sealing, cap=23),
    "derive-wpost": partial(derivation, kind="wpost"),
    "wpost-cold": partial(cold, kind="wpost"),
    "wpost": partial(warm, kind="wpost"),
    "wpost-geforce": on_geforce(warm, kind="wpost", cap=23),
    "wpost-16g": partial(warm, kind="wpost", cap=16),
    "post-during-wpost": partial(post_during, kind="wpost"),
    "derive-snap": partial(derivation, kind="snap"),
    "snap-cold": partial(cold, kind="snap"),
    "snap": partial(warm, kind="snap"),
    "snap-geforce": on_geforce(warm, kind="snap", cap=23),
    "snap-16g": partial(warm, kind="snap", cap=16),
    "porep-64g-cold": partial(cold, kind="porep", size="64g"),
}
NAMES = [*ROWS, *RACK_ROWS]
WITHOUT_RUST = [name for name in NAMES if name != "cpu-reference"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"by default all that need no Rust: {', '.join(NAMES)}",
    )
    parser.add_argument("--home", type=Path, default=Path("build/bench/home"), help="keys go here")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--size", default="32g", help="2k tries the rows out in a few minutes")
    parser.add_argument("--count", type=int, default=3, help="timed runs of a row")
    parser.add_argument("--plain", action="store_true", help="make and use no derived keys")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in NAMES]:
        parser.error(f"no row is named {unknown[0]}; the rows are {', '.join(NAMES)}")

    if arguments.plain:
        os.environ["CUZK_PLAIN_KEY"] = "true"
    folders = arguments.home.resolve(), arguments.output.resolve()
    rig = Rig(*folders, arguments.size, arguments.count, arguments.plain)
    rig.output.mkdir(parents=True, exist_ok=True)
    path, failures = rig.output / "figures.json", 0
    rack = Rack(rig)
    for row in arguments.rows or WITHOUT_RUST:
        started = time.perf_counter()
        try:
            if row in RACK_ROWS:
                figures = RACK_ROWS[row](rack)
            else:
                rack.close()  # The other rows need the card and the host's memory.
                figures = ROWS[row](rig)
        except Exception as error:
            traceback.print_exc()
            figures, failures = {"error": str(error)}, failures + 1
        figures |= {"sector_size": rig.size, "row_seconds": round(time.perf_counter() - started)}
        print(row, json.dumps(figures), flush=True)
        earlier = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(earlier | {row: figures}, indent=1))
    rack.close()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
