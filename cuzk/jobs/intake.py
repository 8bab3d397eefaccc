"""From a request to a statement that can be proved, and to what the ledger knows of it."""

import logging
import threading
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.aggregate_claim import NON_INTERACTIVE, seal_objections
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.jobs.decoder import Decoder
from cuzk.keys.store import FoundKey
from cuzk.storage.ledger.models import LEFT_TO_ITS_NODE
from cuzk.storage.ledger.records import JobFacts
from cuzk.trace import Trace

_loading_a_sector = threading.Lock()
sector_decoder = Decoder()
"""A service that may have to win a block starts this."""

log = logging.getLogger(__name__)


def load_provable(request: Request, threads: int | None, trace: Trace) -> Statement:
    """Parse and check a request.

    Sectors take turns, because checks that shared the GIL would all finish late. A PoSt never
    waits.
    """
    sealing = request.kind in (Kind.POREP, Kind.SNAP)
    with _loading_a_sector if sealing else nullcontext(), trace.phase("load"):
        statement = (sector_decoder.load if sealing else load_statement)(request, threads)
    if request.kind is Kind.POREP:
        comm_d = bytes.fromhex(statement.public_data()["comm_d"])
        for objection in seal_objections(statement.proof_type, {statement.sector_number: comm_d}):
            log.warning("%s", objection)
    return statement


def circuit_name(statement: Statement) -> str:
    """Name the circuit for the history, which keeps non-interactive sectors apart."""
    return statement.spec.name + (NON_INTERACTIVE if statement.proof_type.is_aggregated else "")


def job_facts(statement: Statement, key: FoundKey) -> JobFacts:
    return JobFacts(
        content_digest=statement.digest,
        kind=statement.spec.kind.value,
        circuit=circuit_name(statement),
        miner_id=statement.miner_id,
        sector_number=statement.sector_number,
        partitions=statement.partitions,
        key_digest=key.digest,
        test_key=not key.official,
        seal=_seal(statement),
    )


def node_job_facts(statement: Statement, key: FoundKey) -> JobFacts:
    """Describe the job of a request from Curio or Lotus, which commit their own sectors."""
    facts = job_facts(statement, key)
    return replace(facts, seal=facts.seal and facts.seal | LEFT_TO_ITS_NODE)


def _seal(statement: Statement) -> dict[str, Any] | None:
    if not statement.names_its_sector:
        return None
    public = statement.public_data()
    return {
        name: public[name] for name in ("registered_proof", "comm_r", "comm_d", "ticket", "seed")
    }


def refused_facts(request: Request) -> JobFacts:
    """Name the job of a request that was refused before it had a statement and a key."""
    return JobFacts(
        content_digest=request.digest,
        kind=request.kind.value,
        miner_id=request.miner_id,
        sector_number=request.sector_number,
    )
