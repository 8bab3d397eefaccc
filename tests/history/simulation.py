"""Seeded timelines of a sector: host threads ahead of one device, on a host that is not quiet."""

import secrets

import numpy as np

from cuzk.storage.history.trials import as_series
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import Level, Trial
from cuzk.storage.ledger.records import DirectRun, JobFacts
from cuzk.storage.ledger.totals import totals
from cuzk.trace import Phase

ON_DEVICE = {
    "upload": 0.01,
    "rows": 0.05,
    "ntt": 0.2,
    "msm_h": 0.33,
    "batch_add": 0.06,
    "tail_msm": 0.03,
    "b_g2_msm": 0.05,
}
ON_HOST = {
    "load": 0.4,
    "key_load": 0.3,
    "pin_abc": 0.2,
    "synthesis": 0.25,
    "checkpoint": 0.05,
    "assembly": 0.004,
    "verify": 0.01,
}
SECONDS = ON_DEVICE | ON_HOST | {"queue": 0.5}
START = 1_770_000_000.0
PROVENANCE = {"host": "alpha", "version": "1", "kernels": "aaaa", "settings": {"threads": 2}}


def sector(rng, start=START, slow=None, partitions=10, noise=0.02):
    """Phases and their end. `slow` gives factors by phase. One run in twenty has a hiccup."""
    shared = rng.lognormal(0, noise)
    factors = {
        name: shared * rng.lognormal(0, noise) * (slow or {}).get(name, 1) for name in SECONDS
    }
    if rng.random() < 0.05:
        factors[rng.choice(list(SECONDS))] *= 3
    phases = []

    def add(name, at, k=None):
        seconds = float(SECONDS[name] * factors[name] * rng.lognormal(0, noise))
        device = ("cuda:0", seconds, 1 << 20, 1 << 30) if name in ON_DEVICE else ()
        behind = {"behind": "another job"} if name == "queue" else {}
        phases.append(Phase(name, at, seconds, k, *device, **behind))
        return at + seconds

    at = start
    for name in ("load", "queue", "key_load", "pin_abc"):
        at = add(name, at)
    threads, device = [at, at], at
    for k in range(partitions):
        ready = threads[k % 2] = add("synthesis", threads[k % 2], k)
        add("checkpoint", ready, k)
        device = max(device, ready)
        for name in ON_DEVICE:
            device = add(name, device, k)
        end = add("verify", add("assembly", device, k), k)
    return phases, end


def series(rng, count, **options):
    """Without a ledger, for tests that need thousands."""
    trials = []
    for n in range(count):
        phases, end = sector(rng, 0.0, **options)
        named = totals(phases, 0.0, end)[Level.PHASE]
        times = {name: (total.seconds, total.critical_seconds) for name, total in named.items()}
        trials.append(Trial(id=n, started_at=n, seconds=end, phases=times))
    return as_series(trials)


def record(
    database, rng, count=1, start=START, label=None, error=None, provenance=(), facts=(), **options
):
    """Proofs a minute apart, through the ledger's own writer. Returns their job ids."""
    ids = []
    for n in range(count):
        phases, end = sector(rng, start + 60 * n, **options)
        usual = {"kind": "porep", "circuit": "porep-32g", "miner_id": 1000, "sector_number": n}
        job = JobFacts(
            **{"content_digest": secrets.token_hex(), "partitions": 10} | usual | dict(facts)
        )
        run = DirectRun(
            received_at=start + 60 * n,
            finished_at=end,
            phases=phases,
            proof=None if error else bytes(1920),
            error=error,
            label=label,
            provenance=PROVENANCE | dict(provenance),
        )
        Ledger(database).record_direct(job, run)
        ids.append(job.job_id)
    return ids


def seeded(*seed):
    return np.random.default_rng(seed)
