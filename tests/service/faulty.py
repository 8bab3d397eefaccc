"""The real command line, with faults that a test plants as files in CUZK_HOME/faults.

A file named METHOD-PARTITION holds one word a line. Each call of that engine method takes the first
line: an error's class to raise, `swap` to return the sum of another partition, or `hold` to block
for as long as the file exists and the job is not cancelled.

A file named `preload` holds up preloads for as long as it exists.
A file named `short-snap` leaves Snap with one challenge, and so a quarter of its rows.
"""

import gc
import os
import signal
import time
import weakref
from pathlib import Path

from cuzk import errors
from cuzk.cli import main
from cuzk.engine import Engine, Job
from cuzk.filecoin import registry
from cuzk.jobs.ledger_path import LedgerPath

FAULTS = Path(os.environ["CUZK_HOME"], "faults")
cancelled = weakref.WeakSet()


def plant(name):
    real = getattr(Job, name)

    def faulty(job, k, *arguments, **named):
        fault = FAULTS / f"{name}-{k}"
        word, *rest = (fault.read_text().split() if fault.exists() else None) or [None]
        if word == "hold":
            while fault.exists() and job not in cancelled:
                time.sleep(0.05)
        elif word:
            fault.write_text("\n".join(rest))
            if word != "swap":
                raise getattr(errors, word)(f"planted in {fault.name}")
            other = (k + 1) % 2
            return real(job, other, job.synthesize(other, arguments[-1]), arguments[-1])
        return real(job, k, *arguments, **named)

    setattr(Job, name, faulty)


def cancel(job, real=Job.cancel):
    real(job)
    cancelled.add(job)


def preload(engine, spec, real=Engine.preload):
    while (FAULTS / "preload").exists():
        time.sleep(0.05)
    return real(engine, spec)


def short_snap(kind, size, real=registry.make_spec):
    return real(kind, size, **({"challenges": 1} if kind == "snap" else {}))


if __name__ == "__main__":
    gc.set_threshold(50_000)  # As in the tests' own process.
    if (FAULTS / "short-snap").exists():
        registry.make_spec = short_snap
        registry.all_specs.cache_clear()
        registry.proof_types.cache_clear()
    for method in ("synthesize", "sum_g1", "sum_b_g2"):
        plant(method)
    Job.cancel, Engine.preload = cancel, preload
    LedgerPath.back_off = (0.1,) * 3
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    main()
