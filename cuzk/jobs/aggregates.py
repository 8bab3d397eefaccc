"""Aggregating sectors, as a job that the ledger can record."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from cuzk.engine import Engine
from cuzk.errors import InputError
from cuzk.filecoin.chain.aggregate_claim import AGGREGATE, AggregateClaim
from cuzk.filecoin.chain.data import ChainData
from cuzk.jobs.direct import direct_run, proof_or_error
from cuzk.provenance import provenance
from cuzk.settings import Settings
from cuzk.storage.ledger.records import DirectRun, JobFacts
from cuzk.trace import Phase, Trace


def make_aggregate(
    engine: Engine,
    settings: Settings,
    sectors: Sequence[ChainData],
    received_at: float,
    perform: Callable[[Callable[[], bytes]], bytes] = lambda work: work(),
) -> tuple[JobFacts, DirectRun]:
    """Aggregate the sectors, and describe the run for the ledger.

    Bad input raises an InputError, and any other failure is recorded in the run. `perform` calls
    the work, for instance as a Prefect task. Aggregating takes seconds, so it keeps no checkpoint.
    """
    claim, trace = AggregateClaim.of(sectors), Trace()
    trace.add(Phase.between("load", received_at, time.time()))
    job, proofs = engine.aggregation(claim), [each.proof for each in sectors]
    outcome = proof_or_error(lambda: perform(partial(job.prove, proofs, trace)))
    if isinstance(outcome, InputError):
        raise outcome
    facts = JobFacts(
        content_digest=claim.digest(proofs),
        kind=AGGREGATE,
        circuit=claim.name,
        miner_id=sectors[0].miner_id,
        partitions=len(claim.inputs),
        key_digest=f"{job.key.digest}+{job.srs.digest}",
        test_key=job.test_key,
    )
    made_by = provenance(engine, settings)
    return facts, direct_run(outcome, received_at, work=job, trace=trace, provenance=made_by)
