"""Nothing grows over many mixed jobs."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from cuzk.engine import shares
from cuzk.errors import CancelledError, InputError
from cuzk.storage.ledger.models import Status
from tests.engine import rig
from tests.engine.conftest import BACKENDS
from tests.engine.rig import OTHER, TINY, WINNING, MiB, request
from tests.release.stages import run_stages

ROUNDS, WARM_UP = 50, 10


def one_round(prover, pool):
    """Ten jobs, three at a time: by every path, and with a bad and a cancelled one."""

    def completes(state):
        assert state.status == Status.COMPLETED and not state.redone, state

    def direct(spec):
        completes(prover.prove(request(spec), direct=True))

    def staged(spec, partitions=1):
        completes(run_stages(prover, prover.submit(request(spec, partitions))))

    def bad():
        with pytest.raises(InputError):
            prover.prove(replace(good := request(), payloads=(good.payloads[0][:-1],)))

    def cancelled():
        proving = rig.Proving(prover.engine, partitions=2).queued(1)
        proving.job.cancel()
        assert isinstance(proving.error(), CancelledError | None)

    jobs = [
        lambda: completes(prover.prove(request())),
        *(lambda spec=spec: direct(spec) for spec in (TINY, OTHER, WINNING, TINY, WINNING)),
        lambda: staged(OTHER),
        lambda: staged(TINY, partitions=2),
        bad,
        cancelled,
    ]
    list(pool.map(lambda job: job(), jobs))


def measure(prover):
    """Taken with the same key loaded each time."""
    prover._worker().prune()
    for spec in (TINY, OTHER, WINNING):
        prover.engine.evict(spec)
    prover.engine.preload(TINY)
    gc.collect()
    process, status = psutil.Process(), prover.engine.status()
    on_card = prover.engine.provenance()["backend"] == "cuda"
    store = prover.settings.engine.home / "store"
    return {
        "rss": process.memory_info().rss,
        "vram": sum(each.total_bytes - each.free_bytes for each in status.devices) * on_card,
        "pinned": status.pinned_bytes,
        "keys": sum(key.device_bytes for key in status.keys),
        "assignments": prover.engine._memory._lent,
        "threads": threading.active_count(),
        "files": process.num_fds(),
        "store": sum(1 for _ in store.rglob("*")),
    }


@pytest.mark.long
@pytest.mark.parametrize("backend", BACKENDS)
def test_500_mixed_jobs_leave_everything_flat(tiny_prover, monkeypatch, backend):
    monkeypatch.setattr(shares, "_CONTEXT_BYTES", 0)
    monkeypatch.setattr(shares, "_CARD_MARGIN", 0)
    prover = tiny_prover(TINY, OTHER, WINNING, backend=backend, store_budget="1")
    least = max(rig.needs(spec).tables + rig.needs(spec).least_arena for spec in (OTHER, WINNING))
    streaming = least * 12 // 11 + 1  # WinningPoSt's reserve is a twelfth.
    prover.engine.reconfigure(replace(prover.engine.settings, vram=streaming))
    prover.get_ready(direct=False)
    readings = []
    with ThreadPoolExecutor(3) as pool:
        for _ in range(ROUNDS):
            one_round(prover, pool)
            readings.append(measure(prover))
            print(readings[-1])

    # Pools and caches fill at first, and then come and go: compare the least of ten rounds.
    slack = {"rss": 24 * MiB, "vram": 4 * MiB, "threads": 3, "files": 4}
    for name in readings[0]:
        early, late = (
            min(reading[name] for reading in part)
            for part in (readings[WARM_UP : 2 * WARM_UP], readings[-WARM_UP:])
        )
        assert late <= early + slack.get(name, 0), name
    assert readings[-1]["pinned"] and readings[-1]["store"] == 1
