"""Finished PoRep jobs as sectors for an aggregate, and which of them have gone into one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, update

from cuzk.errors import InputError
from cuzk.filecoin.chain.aggregate_claim import AGGREGATE
from cuzk.filecoin.chain.data import ChainData
from cuzk.filecoin.registry import Kind
from cuzk.storage.ledger import batches, rows
from cuzk.storage.ledger.database import Database
from cuzk.storage.ledger.ledger import Ledger
from cuzk.storage.ledger.models import JobRow, Run, SectorRow, Status
from cuzk.storage.ledger.records import JobState


class Finished(NamedTuple):
    job: JobState
    sector: ChainData
    """The sector's chain data, with its partition proofs."""
    aggregate_id: str | None


def named_sectors(ledger: Ledger, job_ids: Sequence[str], labels: Sequence[str]) -> list[ChainData]:
    """Return the sectors of these jobs, and then those of each label, oldest first.

    If any job cannot be aggregated, the error names every such job.
    """
    jobs = [ledger.state(each) for each in job_ids]
    for label in labels:
        jobs += _labelled(ledger.database, label)
    chosen = _read(ledger.database, JobRow.id.in_({job.job_id for job in jobs}))
    found = {each.job.job_id: each.sector for each in chosen}
    if unfit := [job for job in jobs if job.job_id not in found]:
        raise InputError(
            "; ".join(f"job {job.job_id} ({job.title}) {_unfitness(job)}" for job in unfit)
        )
    return [found[job.job_id] for job in jobs]


def waiting(database: Database) -> list[list[Finished]]:
    """Return the sectors that are in no scheduled aggregate, grouped by which could share one."""
    groups: dict[tuple[object, ...], list[Finished]] = defaultdict(list)
    for each in _read(database, ~SectorRow.settled, SectorRow.aggregate_id.is_(None)):
        groups[each.job.miner_id, each.sector.registered_proof, each.job.key_digest].append(each)
    return list(groups.values())


def undelivered(database: Database) -> dict[str, list[Finished]]:
    """Return the sectors of each aggregate that is not in the outbox yet, by its job's id."""
    groups: dict[str, list[Finished]] = defaultdict(list)
    found = _read(database, ~SectorRow.settled, SectorRow.aggregate_id.is_not(None), proved=False)
    for each in found:
        groups[str(each.aggregate_id)].append(each)
    return groups


def assign(database: Database, sectors: Sequence[Finished], aggregate_id: str | None) -> None:
    _set(database, sectors, aggregate_id=aggregate_id)


def settle(database: Database, sectors: Sequence[Finished]) -> None:
    """Record that the aggregate flow has nothing more to do for these sectors."""
    _set(database, sectors, settled=True)


def _set(database: Database, sectors: Sequence[Finished], **values: Any) -> None:
    if ids := [each.job.job_id for each in sectors]:
        change = update(SectorRow).where(SectorRow.job_id.in_(ids)).values(**values)
        database.write(lambda session: session.execute(change))


def _labelled(database: Database, label: str) -> list[JobState]:
    query = rows.select_states().where(batches.labelled(label), JobRow.kind != AGGREGATE)
    query = query.order_by(JobRow.created_at, JobRow.run_id)
    if not (found := database.read(lambda session: session.execute(query).all())):
        raise InputError(f"no job has the label {label!r}; `cuzk history` lists them")
    return [rows.job_state(*row) for row in found]


def _unfitness(job: JobState) -> str:
    if job.kind != Kind.POREP:
        return "is no PoRep, and the chain takes aggregates of nothing else"
    if job.status != Status.COMPLETED:
        return f"has no proof: it is {job.status}"
    return "has no chain data: submit its input again, with --miner-id and --sector-num"


def _read(database: Database, *where: ColumnElement[bool], proved: bool = True) -> list[Finished]:
    query = rows.select_states().add_columns(SectorRow).join(SectorRow).where(*where)
    query = query.order_by(Run.finished_at, Run.id)
    found = []
    for *state, row in database.read(lambda session: session.execute(query).all()):
        job = rows.job_state(*state)
        if job.proof is not None or not proved:
            found.append(Finished(job, _chain_data(job, row), row.aggregate_id))
    return found


def _chain_data(job: JobState, row: SectorRow) -> ChainData:
    return ChainData(
        kind=Kind.POREP,
        registered_proof=row.registered_proof,
        miner_id=job.miner_id,
        sector_number=job.sector_number,
        comm_r=bytes.fromhex(row.comm_r),
        comm_d=bytes.fromhex(row.comm_d),
        ticket=bytes.fromhex(row.ticket),
        seed=bytes.fromhex(row.seed),
        proof=job.partition_proofs or job.proof,
    )
