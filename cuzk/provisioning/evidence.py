"""Proving a sample of a circuit, and verifying it as the chain would."""

import time
from dataclasses import dataclass

from cuzk.engine import Engine
from cuzk.errors import CuzkError, DeviceLostError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.chain.chain_json import parse_chain_data
from cuzk.filecoin.registry import CircuitSpec
from cuzk.trace import Trace
from cuzk.verdict import find_fault


@dataclass(frozen=True)
class Trial:
    circuit: str
    official: bool
    vk_digest: str
    derived_key: bool = False
    seconds: float | None = None
    """The time of the proof alone, with its key loaded."""
    error: str | None = None


def try_circuit(engine: Engine, spec: CircuitSpec) -> Trial:
    """A failure is part of the result, so that the other circuits are still tried."""
    key, threads = engine.keys.find_verifying_key(spec), engine.settings.threads
    named = spec.name, key.official, key.digest
    try:
        statement = load_statement(make_sample(spec, 1, threads), threads)
        engine.preload(spec)
        job, started = engine.job(statement), time.perf_counter()
        proof = job.prove(Trace())
        seconds = time.perf_counter() - started
        engine.evict(spec)
    except DeviceLostError:
        raise
    except CuzkError as error:
        return Trial(*named, error=str(error))
    fault = find_fault(engine.keys, parse_chain_data(statement.public_data()), proof)
    if job.redone and not fault:
        fault = "it verified only at the second attempt, which points to faulty hardware"
    return Trial(*named, job.derived_key, seconds, fault)
