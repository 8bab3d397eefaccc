"""The flow that gathers finished sectors."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

import cuzk
from cuzk.engine import Engine
from cuzk.flows.runtime.server import PrefectServer
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.worker import Worker, current_worker
from cuzk.settings import load_settings
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.sectors import waiting
from tests.golden_aggregates import KEYS, fault_of, golden_aggregate, golden_sectors
from tests.snarkpack.ledgers import record_sector

pytestmark = pytest.mark.slow


@pytest.fixture
def worker(tmp_path, prefect_url, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    given = {"home": tmp_path, "params": KEYS, "test_params": True, "backend": "cpu"}
    settings = load_settings(given | {"aggregate_sectors": 5, "aggregate_wait": "1h"})
    server = PrefectServer(settings, resident=False)
    with server.connected(), Engine(settings.engine) as engine, ExitStack() as stack:
        jobs = stack.enter_context(closing(Jobs(settings)))
        worker = stack.enter_context(closing(Worker(engine, jobs)))
        stack.callback(current_worker.reset, current_worker.set(worker))
        yield worker


def sweep(**parameters):
    from cuzk.flows.aggregate import aggregate

    return aggregate(**parameters, return_state=True)


def delivered(home):
    """Each aggregate in the outbox, by its sectors' numbers."""
    found = {}
    for path in home.glob("outbox/*.proof"):
        sectors = cuzk.read_sectors(path.with_suffix(".sectors.json"))
        assert fault_of(path.read_bytes(), sectors) is None
        found[tuple(each.sector_number for each in sectors)] = path.read_bytes()
    return found


def test_enough_sectors_are_delivered_once_even_if_the_outbox_fails(worker, tmp_path):
    first, *others = golden_sectors("porep-2k-x5")
    record_sector(worker.jobs, replace(first, seed=b"\1" * 32), age=60)  # Sealed again, below.
    for sector in others:
        record_sector(worker.jobs, sector)
    assert sweep(miner_id="f07", now=True).is_completed()
    record_sector(worker.jobs, first)
    (tmp_path / "outbox").write_text("in the way")
    assert "cannot write" in sweep().message
    (tmp_path / "outbox").unlink()
    assert sweep().is_completed()
    assert list(delivered(tmp_path).values()) == [golden_aggregate("porep-2k-x5")]
    next(tmp_path.glob("outbox/*.proof")).unlink()
    assert sweep(now=True).is_completed()
    assert not delivered(tmp_path)


def test_fewer_go_once_the_oldest_has_waited_but_never_too_few(worker, tmp_path):
    *three, fourth = golden_sectors("porep-2k-x4")
    for sector in three:
        record_sector(worker.jobs, sector, age=3500)
    assert sweep(now=True).is_completed()
    record_sector(worker.jobs, fourth)
    assert sweep().is_completed()
    assert not delivered(tmp_path)
    worker.settings = replace(worker.settings, aggregate_wait=3400)
    assert sweep().is_completed()
    assert list(delivered(tmp_path).values()) == [golden_aggregate("porep-2k-x4")]


def test_a_bad_sector_is_named_and_holds_up_no_other(worker, tmp_path):
    bad, *good = golden_sectors("porep-2k-x5")
    for sector in (replace(bad, proof=good[0].proof), *good):
        record_sector(worker.jobs, sector)
    assert "left out sector 2728: partition 0" in sweep().message
    assert list(delivered(tmp_path)) == [tuple(each.sector_number for each in good)]
    assert sweep(now=True).is_completed()


def test_the_setting_caps_an_aggregate_and_a_node_s_sectors_are_left_out(worker, tmp_path):
    *ours, from_curio, from_lotus = golden_sectors("porep-2k-x8")
    for sector in ours:
        record_sector(worker.jobs, sector)
    for sector, party in ((from_curio, Party.GRPC), (from_lotus, Party.LOTUS)):
        interests.record(worker.jobs.database, Interest(party), record_sector(worker.jobs, sector))
    assert sweep(now=True).is_completed()
    assert list(delivered(tmp_path)) == [tuple(sorted(each.sector_number for each in ours[:5]))]
    [[left]] = waiting(worker.jobs.database)
    assert left.sector == ours[5]
