"""The scheduled flow that gathers finished sectors into aggregates, and delivers those.

A sector waits, is assigned to an aggregate once that is in the ledger, and is settled once that is
in the outbox. So a run can be cut short anywhere, and no sector is delivered in two aggregates.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.states import Completed

from cuzk.errors import CuzkError, DeviceLostError, InputError, KeyFileError
from cuzk.filecoin.chain.aggregate_claim import chain_objections, sector_limits
from cuzk.filecoin.chain.sectors_json import sectors_json
from cuzk.filecoin.formats.spelling import parse_miner
from cuzk.files import write_atomically
from cuzk.flows.ui.artifacts import publish
from cuzk.flows.ui.naming import failure
from cuzk.jobs.aggregates import make_aggregate
from cuzk.jobs.inbox import outbox_of
from cuzk.jobs.worker import Worker, this_worker
from cuzk.pipeline import Stage
from cuzk.storage.ledger import sectors
from cuzk.storage.ledger.sectors import Finished
from cuzk.tasks.stages import run_alone


@flow(name="aggregate", persist_result=False)
def aggregate(miner_id: str | None = None, now: bool = False) -> State[Any]:
    """Aggregate each miner's finished sectors once there are enough, or the oldest has waited long
    enough, or `now`. Write each aggregate to the outbox, with its list of sectors. Sectors that
    came from Curio or Lotus are left out, since those commit their own.

    Args:
        miner_id: Only this miner's sectors, as in f01000.
        now: Do not wait for more sectors.
    """
    worker, failures = this_worker(), []
    miner = parse_miner(miner_id) if miner_id else None
    for group in sectors.waiting(worker.jobs.database):
        if miner in (None, group[0].job.miner_id):
            try:
                for included in _due(worker, group, now):
                    failures += _aggregate(worker, included)
            except CuzkError as error:
                failures.append(f"f0{group[0].job.miner_id}: {error}")
    try:
        delivered = _deliver(worker)
    except OSError as error:
        failures.append(f"cannot write to {outbox_of(worker.settings)}: {error.strerror}")
    if failures:
        return failure("; ".join(failures))
    return Completed(message=f"Aggregates delivered: {delivered}.")


def _due(worker: Worker, group: Sequence[Finished], now: bool) -> Iterator[list[Finished]]:
    # If a sector was sealed again, the chain knows only its latest seal.
    latest = {each.job.sector_number: each for each in group}
    current = [each for each in group if latest[each.job.sector_number] is each]
    sectors.settle(worker.jobs.database, [e for e in group if latest[e.job.sector_number] is not e])

    settings, (fewest, most) = worker.settings, sector_limits(group[0].sector.proof_type)
    enough = max(fewest, min(settings.aggregate_sectors, most))
    for first in range(0, len(current), enough):
        included = current[first : first + enough]
        overdue = now or time.time() - (included[0].job.finished_at or 0) >= settings.aggregate_wait
        if len(included) >= enough or (overdue and len(included) >= fewest):
            yield included
        elif overdue:
            get_run_logger().warning(
                "%s has waited long enough, but the chain takes no aggregate of fewer than %d "
                "sectors, and there are %d",
                *(included[0].job.title, fewest, len(included)),
            )


def _aggregate(worker: Worker, included: Sequence[Finished]) -> list[str]:
    """Make one aggregate, and return what went wrong.

    A sector whose proof is bad is left out until it is proved again.
    """
    included, jobs = _in_order(included), worker.jobs
    key = worker.engine.keys.find_verifying_key(included[0].sector.spec)
    if key.digest != included[0].job.key_digest:
        raise KeyFileError(f"{len(included)} sectors were proved under another key than {key.path}")
    chosen, as_task = [each.sector for each in included], partial(run_alone, Stage.AGGREGATE)
    try:
        facts, run = make_aggregate(worker.engine, worker.settings, chosen, time.time(), as_task)
    except InputError as error:
        if not (bad := {each["sector_number"] for each in error.bad_sectors}):
            raise
        sectors.settle(jobs.database, [each for each in included if each.job.sector_number in bad])
        rest = [each for each in included if each.job.sector_number not in bad]
        enough = len(rest) >= sector_limits(included[0].sector.proof_type)[0]
        named = "; ".join(f"sector {e['sector_number']}: {e['error']}" for e in error.bad_sectors)
        return [f"left out {named}", *(_aggregate(worker, rest) if enough else ())]
    jobs.ledger.record_direct(facts, run)
    if isinstance(run.error, DeviceLostError):
        worker.fatal = run.error
    if run.error:
        return [f"job {facts.job_id}: {run.error}"]
    for objection in chain_objections(chosen):
        get_run_logger().warning("Aggregate %s: %s", facts.job_id, objection)
    sectors.assign(jobs.database, included, facts.job_id)
    publish(jobs.database, jobs.ledger.state(facts.job_id))
    return []


def _deliver(worker: Worker) -> int:
    outbox, database, delivered = outbox_of(worker.settings), worker.jobs.database, 0
    for job_id, included in sectors.undelivered(database).items():
        job = worker.jobs.ledger.state(job_id)
        # The aggregate is damaged in the ledger, so its sectors wait for another.
        if job.proof is None:
            sectors.assign(database, included, None)
            continue
        outbox.mkdir(parents=True, exist_ok=True)
        path = outbox / f"aggregate-f0{job.miner_id}-{job_id[:8]}.proof"
        listed = sectors_json([each.sector for each in _in_order(included)])
        write_atomically(path.with_suffix(".sectors.json"), listed)
        # The proof is written last, so that whoever sees it finds the list too.
        write_atomically(path, job.proof)
        sectors.settle(database, included)
        get_run_logger().info("Wrote %s, of %d sectors", path, len(included))
        delivered += 1
    return delivered


def _in_order(included: Sequence[Finished]) -> list[Finished]:
    return sorted(included, key=lambda each: each.job.sector_number or 0)
