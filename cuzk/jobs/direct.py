"""Describing a run that took place outside the ledger, so that it can be recorded afterwards."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from cuzk.errors import CuzkError
from cuzk.storage.ledger.records import DirectRun, noting_key
from cuzk.trace import Trace


class Work(Protocol):
    """What an engine's job or aggregation knows of itself once it has ended."""

    @property
    def redone(self) -> int: ...
    @property
    def derived_key(self) -> bool: ...
    @property
    def partition_proofs(self) -> bytes | None: ...


def proof_or_error(prove: Callable[[], bytes]) -> bytes | CuzkError:
    try:
        return prove()
    except CuzkError as error:
        return error


def direct_run(
    outcome: bytes | Exception,
    received_at: float,
    *,
    work: Work | None = None,
    trace: Trace | None = None,
    provenance: dict[str, Any] | None = None,
    label: str | None = None,
) -> DirectRun:
    """Describe a run that ends now, with a proof or an error. A refused request had no `work`."""
    proof, error = (None, outcome) if isinstance(outcome, Exception) else (outcome, None)
    return DirectRun(
        received_at=received_at,
        finished_at=time.time(),
        phases=trace.phases if trace else (),
        proof=proof,
        partition_proofs=work.partition_proofs if work else None,
        error=error,
        redone=work.redone if work else 0,
        label=label,
        provenance=noting_key(provenance, bool(proof and work and work.derived_key)),
    )
