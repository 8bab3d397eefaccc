"""How a card's memory is divided, on cards that are only figures."""

import sys
from types import SimpleNamespace

import pytest

from cuzk.engine import EngineSettings, shares
from cuzk.engine.devices import LogicalDevice
from cuzk.engine.shares import LEAST_FOR_ANY_CIRCUIT, divide
from cuzk.filecoin.registry import Kind, all_specs
from tests.engine.rig import MiB, needs

GiB = 1 << 30
H100, RTX_3080, RTX_3090 = 81080 * MiB, 9900 * MiB, 24100 * MiB


@pytest.fixture
def share_of(monkeypatch):
    def share(total, used, host, kept=None, **settings):
        monkeypatch.setattr(shares, "available_memory", lambda: host)
        monkeypatch.setattr(shares, "total_memory", lambda: host)
        card = LogicalDevice(SimpleNamespace(memory=lambda: (total - used, total)), 0)
        for_keys, [found] = divide(EngineSettings(**settings), [card], kept)
        return for_keys, found

    return share


@pytest.mark.parametrize("host", [32 * GiB, 128 * GiB, 1024 * GiB])
@pytest.mark.parametrize(
    ("total", "used", "vram"),
    [(RTX_3080, 250 * MiB, None), (RTX_3080, 850 * MiB, None), (H100, 40 * GiB, 10 * GiB)],
)
def test_ten_gibibytes_hold_any_circuit_beside_other_programs(share_of, total, used, vram, host):
    _, share = share_of(total, used, host, vram=vram)
    assert share.capacity - share.reserve >= LEAST_FOR_ANY_CIRCUIT and share.reserve >= 64 * MiB


def test_winning_post_keeps_its_share_where_that_costs_no_circuit(share_of):
    assert share_of(RTX_3090, 250 * MiB, 128 * GiB)[1].reserve == 768 * MiB
    _, small = share_of(8 * GiB, 250 * MiB, 128 * GiB)
    assert small.reserve == small.capacity // 12


@pytest.mark.parametrize("vram", [10 * GiB, 23 * GiB, None])
def test_the_cap_covers_the_page_tables_of_pinned_keys(share_of, vram):
    context = 676 * MiB
    for_keys, share = share_of(H100, context, 128 * GiB, vram=vram)
    assert context + share.capacity + for_keys // 512 + 32 * MiB <= (vram or H100)
    unpinned = share_of(H100, context, 128 * GiB, vram=vram, pinning="none")[1]
    assert unpinned.capacity == share.capacity + for_keys // 512

    kept = SimpleNamespace(budget=for_keys, all=lambda: [SimpleNamespace(size=100 * GiB)])
    assert share_of(H100, context + 200 * MiB, 28 * GiB, kept, vram=vram)[1] == share


@pytest.mark.long
def test_the_least_shares_are_enough_for_every_circuit():
    for spec in (spec for spec in all_specs() if spec.sector_size >= 32 * GiB):
        need = needs(spec, on_card=True)
        least = 64 * MiB if spec.kind is Kind.WINNING else LEAST_FOR_ANY_CIRCUIT
        assert need.tables + need.least_arena <= least, spec.name


def test_an_engine_does_not_let_a_busy_thread_keep_the_interpreter(tiny_engine):
    sys.setswitchinterval(0.005)
    tiny_engine().start()
    assert sys.getswitchinterval() < 0.001
