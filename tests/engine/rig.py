"""Tiny circuits, and the means to watch and to hold up an engine's devices."""

import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import numpy as np

from cuzk.curve import PROOF_BYTES
from cuzk.engine import runner as runner_module
from cuzk.engine.memory.plan import Needs
from cuzk.engine.queue import Step
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import Kind, make_spec, possible_types
from cuzk.groth16.qap import qap_of
from cuzk.groth16.verify import verify_proof
from cuzk.trace import Trace

MiB = 1 << 20
TINY = make_spec(Kind.WPOST, 2 << 10, challenges=1, sectors=1)
OTHER = make_spec(Kind.WPOST, 16 << 10, challenges=1, sectors=1)
WINNING = make_spec(Kind.WINNING, 2 << 10, sectors=2)
PATIENCE = 300
_seeds = count()


def request(spec=TINY, partitions=1):
    """A new one each time."""
    wide = replace(spec, sectors=spec.sectors * partitions)
    random = np.random.default_rng(next(_seeds))
    return sample_post(possible_types(spec.kind, None, wide)[0], 1000, random, 1)


def sample(spec=TINY, partitions=1):
    return load_statement(request(spec, partitions), 1, spec)


def needs(spec, on_card=False):
    return Needs(qap_of(build_circuit(spec)), [s for step in Step for s in step.value], on_card)


def verifies(job, proof):
    vk, statement = job._ticket.key.file.vk, job.statement  # The file may be gone.
    return len(proof) == PROOF_BYTES * statement.partitions and all(
        verify_proof(vk, proof[PROOF_BYTES * k :][:PROOF_BYTES], statement.public_inputs(k))
        for k in range(statement.partitions)
    )


def proves(engine, spec=TINY, partitions=1):
    job = engine.job(sample(spec, partitions))
    return verifies(job, job.prove(Trace())) and not job.redone


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_background(function, *arguments):
    outcome = Future()

    def run():
        try:
            outcome.set_result(function(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class Proving:
    """A job that is being proved in the background."""

    def __init__(self, engine, spec=TINY, partitions=1, priority=None, label=None):
        self.job, self.trace = engine.job(sample(spec, partitions), priority, label), Trace()
        self._proof = in_background(self.job.prove, self.trace)

    def queued(self, partitions=None):
        """Waits until so many partitions, by default all, have reached the queue."""
        wanted = partitions or self.job.statement.partitions
        wait_for(lambda: any(min(t.submitted[s] for s in Step) >= wanted for t in self._tickets()))
        return self

    @property
    def redone(self):
        return self.job.redone

    def succeeds(self):
        return verifies(self.job, self._proof.result(PATIENCE))

    def error(self):
        return self._proof.exception(PATIENCE)

    def phases(self, name):
        return [phase for phase in self.trace.phases if phase.name == name]

    def _tickets(self):
        return [self.job._ticket]


@contextmanager
def held(engine):
    """The devices take no work within."""
    engine.start()
    released = threading.Event()
    for runner in engine._runners:
        runner.call(lambda _: released.wait(PATIENCE))
    try:
        yield
    finally:
        released.set()


def watch_batches(monkeypatch):
    """A list that gets each batch that a device begins, as (step, [labels])."""
    batches, real = [], runner_module.Runner._queue_kernels

    def watched(runner, batch):
        batches.append((batch[0].step, [work.ticket.label for work in batch]))
        return real(runner, batch)

    monkeypatch.setattr(runner_module.Runner, "_queue_kernels", watched)
    return batches


def labels(batches, step):
    return [names for each, names in batches if each is step]
