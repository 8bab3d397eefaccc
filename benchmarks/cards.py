"""`python -m benchmarks.cards FIGURES.json` estimates common cards from the row `rates-geforce`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.meters import GIB
from cuzk.engine.measuring.forecast import forecast
from cuzk.engine.measuring.rates import DeviceRates, Rates
from cuzk.engine.memory.plan import Needs, Placing
from cuzk.engine.shares import Share
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import Kind, spec_named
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
    ("wpost-32g", True, 112),
    ("porep-32g", True, 27),
    ("wpost-32g", True, 27),
)
"""A circuit, whether its key is derived, and the GiB of host memory for keys."""
_NOT_FOR_CUZK = 1000 << 20
"""The CUDA context and the driver's share."""
_NTT_BYTES_A_BUTTERFLY = 3 * 64 / 13.5 / 0.75
"""Three passes read and write each value, at about three quarters of the memory's speed."""


def scaled(imitation: Rates, card: Card) -> Rates:
    """Like the imitation, these cards take no affine rounds, so their MSMs wait for the multiplier
    alone. Their NTTs may wait for memory, which the imitation's never does."""
    device = imitation.device
    msm = {
        group: {int(bits): rate * card.multiplier for bits, rate in rates.items()}
        for group, rates in device.msm.items()
    }
    fed = 1e9 * card.memory_gb_a_second / _NTT_BYTES_A_BUTTERFLY
    butterflies = min(device.butterflies * card.multiplier, fed)
    bus = device.streamed_bytes * 2 ** (card.pcie - 4)
    return replace(imitation, device=DeviceRates(msm, butterflies, bus, device.uploaded_bytes))


def row(imitation: Rates, card: Card) -> str:
    share = Share(kinds=tuple(Kind), capacity=card.gibibytes * GIB - _NOT_FOR_CUZK)
    cells, room = [card.name, str(card.gibibytes)], share.capacity - share.reserve
    for name, derived, host in _COLUMNS:
        spec = spec_named(name)
        qap = qap_of(build_circuit(spec), FORMS[spec.kind] if derived else None)
        needs = Needs(qap, SECTION_POINT_BYTES, on_card=True, affine_rounds=False)
        plan = Placing(needs, needs.tiers(room, host * GIB), room)
        found = forecast(spec, plan, scaled(imitation, card), 16)
        cells.append(f"{found.sustained_seconds if spec.partitions > 1 else found.seconds:.0f}")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())["rates-geforce"]
    rates = Rates(DeviceRates(**measured["device"]), measured["host_rows"])
    print(*(row(rates, card) for card in CARDS), sep="\n")
