"""Queueing a request from a process that has no engine. This needs only the verifying key."""

from pathlib import Path
from typing import Any

from cuzk.deadlines import parse_deadline
from cuzk.filecoin.request import Request
from cuzk.jobs.intake import job_facts, load_provable
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.service_socket import send_to_service
from cuzk.keys.store import KeyStore
from cuzk.storage.ledger import aliases
from cuzk.storage.ledger.records import JobState
from cuzk.trace import Trace


def queue_request(
    jobs: Jobs, request: Request, use_service: bool = True, **options: Any
) -> JobState:
    """Check the request and queue it. `options` are those of `Jobs.submit`."""
    if (deadline := options.pop("deadline", None) or parse_deadline(request.deadline)) is not None:
        options["deadline"] = deadline
    engine = jobs.settings.engine
    params, test_params = engine.params, engine.test_params
    service = next(iter(jobs.services()), None) if use_service else None
    if service and service["local"]:
        if job_id := send_to_service(engine, request, options):
            aliases.add(jobs.database, job_id, None, request.file_names)
            return jobs.ledger.state(job_id)
        # The service's key settings apply, so that a command need not repeat them.
        params = params or (service["params"] and Path(service["params"]))
        test_params = test_params or service["test_params"]
    statement = load_provable(request, engine.threads, Trace())
    key = KeyStore(engine.home, params, test_params).find_verifying_key(statement.spec)
    return jobs.submit(request, job_facts(statement, key), **options)
