"""The ledger's tables. Moments are seconds since the epoch."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Status(StrEnum):
    """The status of a run, or of an attempt. An attempt is never queued."""

    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    CRASHED = "crashed"


class Level(StrEnum):
    """What a total sums over."""

    PHASE = "phase"
    STAGE = "stage"
    PARTITION = "partition"


class Verdict(StrEnum):
    """What came of one prover's go at a relayed request."""

    VALID = "valid"
    INVALID = "invalid"
    UNVERIFIED = "unverified"
    """The prover gave a proof that could not be checked."""
    FAILED = "failed"
    NONE = "none"
    """The prover was not asked, or its answer was not waited for."""


UNFINISHED = (Status.QUEUED, Status.RUNNING)


class AnyText(TypeDecorator[str]):
    """Text that is escaped where a database would refuse it. Labels and errors quote any input."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="backslashreplace").decode().replace("\0", "\\0")


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: AnyText,
        float: Double,
        # SQLite numbers rows by itself only for an INTEGER key, which has 64 bits there.
        int: BigInteger().with_variant(Integer, "sqlite"),
        dict[str, Any]: JSON,
    }


class JobRow(Base):
    """One statement to prove under one key. A request that could not be read has neither."""

    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    circuit: Mapped[str | None]
    miner_id: Mapped[int | None]
    sector_number: Mapped[int | None] = mapped_column(index=True)
    partitions: Mapped[int]
    key_digest: Mapped[str | None]
    test_key: Mapped[bool]
    created_at: Mapped[float]
    run_id: Mapped[int | None] = mapped_column(index=True)
    """The job's current run, whose status is the job's status."""
    request: Mapped[str | None]
    """The reference to the job's input in the store, or None once that has been pruned."""
    stored_bytes: Mapped[int] = mapped_column(default=0, index=True)
    checkpoint_bytes: Mapped[int] = mapped_column(server_default="0")
    """The part of `stored_bytes` that is assignments, and not the input."""


class Run(Base):
    """One go at a job. A job has at most one unfinished run, and that run owns all its tasks."""

    __tablename__ = "runs"
    __table_args__ = (Index(None, "label", "received_at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    direct: Mapped[bool] = mapped_column(default=False)
    status: Mapped[str] = mapped_column(index=True)
    label: Mapped[str | None]
    priority: Mapped[int | None]
    deadline: Mapped[float | None]
    resumed: Mapped[bool] = mapped_column(default=False)
    """The run began with some tasks finished, so its own timings cover only part of a proof."""
    crashes: Mapped[int] = mapped_column(default=0)
    """How many runs in a row crashed before it without finishing a task."""
    redone: Mapped[int] = mapped_column(default=0)
    """How many partitions were proved again because they did not verify."""
    cancelling: Mapped[bool] = mapped_column(default=False)

    flow_run_id: Mapped[str | None]
    dispatched_at: Mapped[float | None] = mapped_column(index=True)
    """When the run was scheduled in Prefect. This is None again once Prefect knows how it ended."""
    worker_id: Mapped[str | None]
    host: Mapped[str | None]
    provenance: Mapped[dict[str, Any] | None]

    received_at: Mapped[float] = mapped_column(index=True)
    queued_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None] = mapped_column(index=True)
    total_ms: Mapped[float | None]
    queue_ms: Mapped[float | None]
    srs_ms: Mapped[float | None]
    synth_ms: Mapped[float | None]
    gpu_ms: Mapped[float | None]
    job_timings: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """For a resumed run, the same five times over all the runs whose work it took over."""

    # These four are a `Usage`, and None for a run that was on no card with sensors.
    joules: Mapped[float | None]
    throttled_share: Mapped[float | None]
    clock_mhz: Mapped[float | None]
    neighbours: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))

    cause: Mapped[str | None]
    """The class of the error."""
    error: Mapped[str | None]


class Attempt(Base):
    """One try at one task. Load, assemble and aggregate belong to no partition."""

    __tablename__ = "attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    stage: Mapped[str]
    partition: Mapped[int | None]
    attempt: Mapped[int]
    """The number of this try at the task. It counts from 1, across all the job's runs."""
    status: Mapped[str]
    started_at: Mapped[float]
    seconds: Mapped[float | None]
    cause: Mapped[str | None]
    error: Mapped[str | None]


class PhaseRow(Base):
    """A cuzk.trace.Phase."""

    __tablename__ = "phases"

    id: Mapped[int] = mapped_column(primary_key=True)
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"), index=True)
    name: Mapped[str]
    started: Mapped[float]
    seconds: Mapped[float]
    partition: Mapped[int | None]
    device: Mapped[str | None]
    device_seconds: Mapped[float | None]
    bytes_moved: Mapped[int]
    peak_bytes: Mapped[int]
    behind: Mapped[str | None]


class TotalRow(Base):
    """A totals.Total of a completed run."""

    __tablename__ = "totals"
    __table_args__ = ({"sqlite_with_rowid": False},)

    level: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    seconds: Mapped[float]
    critical_seconds: Mapped[float]
    device_seconds: Mapped[float]
    bytes_moved: Mapped[int]
    peak_bytes: Mapped[int]


class Trial(Base):
    """One timing by `cuzk ab`. It may cover only part of a proof, so it is not a run."""

    __tablename__ = "trials"

    id: Mapped[int] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(index=True)
    circuit: Mapped[str]
    conditions: Mapped[dict[str, Any]]
    """The baseline's provenance, and the unit. Trials add up only where these are equal."""
    sitting: Mapped[str]
    """An id that the trials of one command share."""
    changes: Mapped[dict[str, Any]]
    started_at: Mapped[float]
    seconds: Mapped[float]
    phases: Mapped[dict[str, Any]]
    """The seconds and the critical seconds of each phase, by its name."""


class PartialResult(Base):
    """What an attempt left. A task is finished for as long as it has one of these."""

    __tablename__ = "partial_results"

    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id"), primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    data: Mapped[bytes]


class ProofRow(Base):
    """A run's proof. Only verified proofs are stored."""

    __tablename__ = "proofs"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    data: Mapped[bytes]
    crc32: Mapped[int]
    """The checksum of both byte columns. It matters because no stored proof is verified again."""
    test_key: Mapped[bool]
    partition_proofs: Mapped[bytes | None]
    """For a non-interactive PoRep, the partitions' proofs that `data` aggregates."""


LEFT_TO_ITS_NODE = {"aggregate_id": "node", "settled": True}
"""These columns keep the aggregate flow from a sector that Curio or Lotus will commit itself."""


class SectorRow(Base):
    """The chain data of a PoRep job that names its miner and sector. Byte strings are in hex."""

    __tablename__ = "sectors"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    registered_proof: Mapped[int]
    comm_r: Mapped[str]
    comm_d: Mapped[str]
    ticket: Mapped[str]
    seed: Mapped[str]
    aggregate_id: Mapped[str | None]
    """The job of the aggregate in which the aggregate flow put this sector, or `node`."""
    settled: Mapped[bool] = mapped_column(default=False, index=True)
    """The aggregate flow has delivered the sector, or has passed it over as bad or sealed again."""


class WorkerRow(Base):
    """A process that holds runs, for as long as it renews its lease."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    lease_expires: Mapped[float]
    offer: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """What submitters need to know of a service. It is None for a command that proves by itself."""


class Relay(Base):
    """A request that went to the other prover: in the shadow role, or handed over by the first."""

    __tablename__ = "relays"

    id: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    kind: Mapped[str]
    request_id: Mapped[str]
    job_id: Mapped[str] = mapped_column(index=True)
    received_at: Mapped[float] = mapped_column(index=True)
    ours: Mapped[str]
    ours_ms: Mapped[float | None]
    ours_error: Mapped[str | None]
    """Our error or, for a hand-over, the reason for handing the request over."""
    theirs: Mapped[str]
    theirs_ms: Mapped[float | None]
    theirs_error: Mapped[str | None]
    their_proof: Mapped[bytes | None]
    """The other prover's proof is kept only if it did not verify."""
    worker_id: Mapped[str | None]
    """The shadow that has seen the call and has yet to compare it. Until then `job_id` is empty."""


class InterestRow(Base):
    """An `interests.Interest`, from when it is recorded until it has acknowledged the result."""

    __tablename__ = "interests"
    __table_args__ = (Index(None, "party", "owner", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    party: Mapped[str]
    owner: Mapped[str]
    name: Mapped[str]
    details: Mapped[dict[str, Any]]
    job_id: Mapped[str | None] = mapped_column(index=True)
    """None for a Lotus call whose input is still being checked, or was refused."""
    wants: Mapped[bool]
    """Whether it keeps the job going. Cancelling a job clears this for all its interests."""
    told_run_id: Mapped[int | None]
    """The run whose end it has acknowledged, if it stays in case the job is retried."""
    added_at: Mapped[float]


class IncidentRow(Base):
    """A cuzk.incidents.Incident."""

    __tablename__ = "incidents"
    __table_args__ = (Index(None, "kind", "subject", "at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    subject: Mapped[str]
    message: Mapped[str]
    job_id: Mapped[str | None]
    host: Mapped[str]
    """The host that recorded the incident."""
    at: Mapped[float] = mapped_column(index=True)
    notified: Mapped[bool] = mapped_column(default=False, index=True)
    emitted: Mapped[bool] = mapped_column(default=False, index=True)
    """The incident has been sent to Prefect as an event."""


class MemberRow(Base):
    """What was submitted under a label, whether or not that made a run."""

    __tablename__ = "members"

    label: Mapped[str] = mapped_column(primary_key=True)
    source: Mapped[str] = mapped_column(primary_key=True)
    """The path of the member's file, or its job's id if it had no file."""
    job_id: Mapped[str | None]
    error: Mapped[str | None]
    """The reason why the file made no job."""


class Alias(Base):
    """A label or a file's name under which a job was submitted."""

    __tablename__ = "aliases"

    job_id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    added_at: Mapped[float]
    shown: Mapped[bool] = mapped_column(index=True)
    """The name is part of the name of the job's flow run, or will be once there is one."""
