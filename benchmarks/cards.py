"""`python -m benchmarks.cards FIGURES.json` estimates common cards from the H100's `rates` row."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.meters import GIB
from cuzk.engine.measuring.forecast import forecast
from cuzk.engine.measuring.rates import DeviceRates, Rates
from cuzk.engine.memory.plan import Needs, Placing
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import SECTION_POINT_BYTES
from cuzk.groth16.qap import qap_of
from cuzk.keys.derived import FORMS


class Card(NamedTuple):
    """As published."""

    name: str
    gibibytes: int
    memory_gb_a_second: int
    multiplier: float
    """Multiprocessors times boost clock, against the H100's."""
    pcie: int


CARDS = (
    Card("RTX 4090", 24, 1008, 1.23, 4),
    Card("RTX 5070 Ti", 16, 896, 0.66, 5),
    Card("RTX 3090", 24, 936, 0.53, 4),
    Card("RTX A5000", 24, 768, 0.42, 4),
    Card("RTX 3080", 10, 760, 0.44, 4),
)
_COLUMNS = (
    ("porep-32g", False, 112),
    ("porep-32g", True, 112),
    ("snap-32g", True, 112),
    ("wpost-32g", False, 112),
    ("porep-32g", True, 27),
    ("wpost-32g", False, 27),
)
"""A circuit, whether its key is derived, and the GiB of host memory for keys."""
_NOT_FOR_KEYS = 1690 << 20
"""The driver's share, the CUDA context, and WinningPoSt's reserve."""
_AFFINE_GB_A_SECOND = 1500
"""The H100's affine additions move about so much."""
_WITHOUT_AFFINE_ROUNDS = 0.75
"""An MSM's speed then, which is bound by the multiplier alone."""


def scaled(h100: Rates, card: Card) -> Rates:
    affine = min(card.multiplier, card.memory_gb_a_second / _AFFINE_GB_A_SECOND)
    speed, device = max(affine, card.multiplier * _WITHOUT_AFFINE_ROUNDS), h100.device
    msm = {g: {int(b): rate * speed for b, rate in device.msm[g].items()} for g in device.msm}
    bus = device.streamed_bytes * 2 ** (card.pcie - 5)
    rates = DeviceRates(
        msm, device.butterflies * card.multiplier, bus, min(device.uploaded_bytes, bus)
    )
    return replace(h100, device=rates)


def row(h100: Rates, card: Card) -> str:
    cells, room = [card.name, str(card.gibibytes)], card.gibibytes * GIB - _NOT_FOR_KEYS
    for name, derived, host in _COLUMNS:
        spec = spec_named(name)
        qap = qap_of(build_circuit(spec), FORMS[spec.kind] if derived else None)
        needs = Needs(qap, SECTION_POINT_BYTES, on_card=True)
        plan = Placing(needs, needs.tiers(room, host * GIB), room)
        found = forecast(spec, plan, scaled(h100, card), 16)
        cells.append(f"{found.sustained_seconds if spec.partitions > 1 else found.seconds:.0f}")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())["rates"]
    rates = Rates(DeviceRates(**measured["device"]), measured["host_rows"])
    print(*(row(rates, card) for card in CARDS), sep="\n")
