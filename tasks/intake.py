"""From a request to a statement that can be proved, and to what the ledger knows of it."""

from cuzk.errors import InputError
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement, load_statement
from cuzk.keys.store import FoundKey
from cuzk.storage.ledger.records import JobFacts
from cuzk.trace import Trace


def load_provable(request: Request, threads: int | None, trace: Trace) -> Statement:
    """Refuses what no key could prove, before a key is looked for."""
    with trace.phase("load"):
        statement = load_statement(request, threads)
    if statement.refusal:
        raise InputError(statement.refusal)
    return statement


def job_facts(statement: Statement, key: FoundKey) -> JobFacts:
    return JobFacts(
        content_digest=statement.digest,
        kind=statement.spec.kind.value,
        circuit=statement.spec.name,
        miner_id=statement.miner_id,
        sector_number=statement.sector_number,
        partitions=statement.partitions,
        key_digest=key.digest,
        test_key=not key.official,
    )


def refused_facts(request: Request) -> JobFacts:
    """For a request that never got as far as a statement and a key."""
    return JobFacts(
        content_digest=request.digest,
        kind=request.kind.value,
        miner_id=request.miner_id,
        sector_number=request.sector_number,
    )
