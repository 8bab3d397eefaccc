"""The flows around proving: the inbox, submission from the UI, and pruning."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from prefect import State, flow, get_client, get_run_logger
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, WorkPoolFilter
from prefect.states import Completed, Failed

from cuzk.errors import CuzkError
from cuzk.filecoin.request import read_request
from cuzk.trace import Trace
from flows.host import Host, current_host
from flows.inbox import Inbox, outbox_of
from flows.intake import load_provable
from storage.records import JobState

SWEEP_SECONDS = 60.0
"""A sweep of a full inbox stops accepting files after this long, and delivers."""


@flow(name="sweep-inbox", persist_result=False)
def sweep_inbox() -> None:
    """Submit the files in the inbox, and write finished proofs to the outbox."""
    host, started = current_host.get(), time.monotonic()
    if inbox := _inbox(host):
        inbox.accept(
            lambda path: _submit(host, [path], None),
            stop=lambda: time.monotonic() - started > SWEEP_SECONDS,
        )
        inbox.deliver(host.jobs.ledger)


@flow(name="submit-files", persist_result=False)
def submit_files(
    inputs: list[str],
    label: str | None = None,
    type: str | None = None,
    registered_proof: str | None = None,
    miner_id: str | None = None,
    sector_num: str | None = None,
    randomness: str | None = None,
    comm_r_old: str | None = None,
    comm_r_new: str | None = None,
    comm_d_new: str | None = None,
) -> State[Any]:
    """As `cuzk submit`: queue a proof of files on the host of `cuzk serve`."""
    try:
        job = _submit(
            current_host.get(),
            [Path(name).absolute() for name in inputs],
            label,
            kind=type,
            registered_proof=registered_proof,
            miner_id=miner_id,
            sector_number=sector_num,
            randomness=randomness,
            comm_r_old=comm_r_old,
            comm_r_new=comm_r_new,
            comm_d_new=comm_d_new,
        )
    except CuzkError as error:
        return Failed(message=str(error))
    message = f"Job {job.job_id} ({job.title}) is {job.status}."
    get_run_logger().info(message)
    return Completed(message=message)


@flow(name="prune", persist_result=False)
def prune() -> None:
    """Delete finished jobs' inputs and assignments, by age and by the store's budget."""
    host, logger = current_host.get(), get_run_logger()
    pruned = host.prune()
    logger.info("Pruned %d jobs: %d bytes freed, %d kept", *vars(pruned).values())
    if inbox := _inbox(host):
        count = inbox.prune(host.settings.keep_for, host.settings.store_budget)
        logger.info("Deleted %d proved inputs from the inbox", count)
    _forget_old_sweeps(host.settings.work_pool)


def _inbox(host: Host) -> Inbox | None:
    settings = host.settings
    if settings.inbox is None:
        return None
    return Inbox(settings.inbox, outbox_of(settings), settings.inbox_patience, get_run_logger())


def _submit(host: Host, paths: list[Path], label: str | None, **flags: str | None) -> JobState:
    received_at, trace = time.time(), Trace()
    with trace.phase("load"):
        request = read_request(paths, **{name: value or None for name, value in flags.items()})
    statement = load_provable(request, host.engine.settings.threads, trace)
    return host.submit(request, statement, trace.phases, label=label, received_at=received_at)


def _forget_old_sweeps(pool: str) -> None:
    """Thousands a day would bury the proofs in the UI."""
    before = datetime.now(UTC) - timedelta(hours=1)
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [sweep_inbox.name]}}),
            work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": {"type": {"any_": ["COMPLETED"]}}, "start_time": {"before_": before}}
            ),
        ):
            for run in runs:
                client.delete_flow_run(run.id)
