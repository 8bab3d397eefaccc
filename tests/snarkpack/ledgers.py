"""Putting golden sectors in a ledger as finished jobs."""

import json
import time
from dataclasses import replace

from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.sectors_json import sectors_json
from cuzk.jobs.intake import job_facts
from cuzk.keys.store import KeyStore
from cuzk.storage.ledger.records import DirectRun, JobFacts
from tests.golden_aggregates import KEYS


def record_sector(jobs, sector, label=None, chain_data=True, request=None, age=0):
    """Returns the job's id."""
    key = KeyStore(jobs.settings.engine.home, KEYS, True).find_verifying_key(sector.spec)
    [seal] = json.loads(sectors_json([sector]))
    facts = JobFacts(
        content_digest=str(seal),
        circuit=sector.spec.name,
        key_digest=key.digest,
        **{name: seal.pop(name) for name in ("kind", "miner_id", "sector_number")},
        seal=seal,
    )
    if request:
        facts = job_facts(load_statement(request, 1), key)
    if not chain_data:
        facts = replace(facts, miner_id=None, sector_number=None, seal=None)
    at = time.time() - age
    run = DirectRun(received_at=at, finished_at=at, proof=sector.proof, label=label)
    jobs.ledger.record_direct(facts, run)
    return facts.job_id
