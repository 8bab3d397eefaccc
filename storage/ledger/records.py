"""What goes into the ledger and comes out of it, as plain values."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cuzk import errors
from cuzk.secrecy import hide_secrets
from cuzk.storage.ledger.models import UNFINISHED, Status
from cuzk.timings import timings_ms
from cuzk.trace import Phase

DERIVED_KEY = "derived_key"
DEVICE_COUNT = "devices"
"""A provenance has this key if the run had several devices."""
_LONGEST_ERROR = 100_000


def noting_key(provenance: dict[str, Any] | None, derived: bool) -> dict[str, Any]:
    """Add to a run's provenance whether it used a derived key, which is known only at its end."""
    return (provenance or {}) | ({DERIVED_KEY: True} if derived else {})


def explain(error: BaseException) -> str:
    """Short enough to store, however much input the error quotes."""
    if isinstance(error, errors.CuzkError):
        return str(error)[:_LONGEST_ERROR]
    # An HTTP client's errors quote the whole address, password and all.
    return hide_secrets(f"{type(error).__name__}: {error}")[:_LONGEST_ERROR]


def status_after(error: BaseException | None) -> Status:
    if error is None:
        return Status.COMPLETED
    return Status.CANCELLED if isinstance(error, errors.CancelledError) else Status.FAILED


@dataclass(frozen=True, kw_only=True)
class JobFacts:
    content_digest: str
    kind: str
    circuit: str | None = None
    miner_id: int | None = None
    sector_number: int | None = None
    partitions: int = 0
    key_digest: str | None = None
    test_key: bool = False
    seal: dict[str, Any] | None = None
    """The rest of a sector's chain data, as the columns of a `SectorRow`."""

    @property
    def job_id(self) -> str:
        return hashlib.sha256(f"{self.content_digest}/{self.key_digest}".encode()).hexdigest()[:32]

    def columns(self) -> dict[str, Any]:
        others = "content_digest", "seal"
        return {name: value for name, value in vars(self).items() if name not in others}


@dataclass(frozen=True, kw_only=True)
class DirectRun:
    """A run that took place outside the ledger, with either a proof or an error."""

    received_at: float
    finished_at: float
    phases: Sequence[Phase] = ()
    proof: bytes | None = None
    partition_proofs: bytes | None = None
    error: BaseException | None = None
    redone: int = 0
    label: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    handed_over: bool = False
    """Another prover has the request, so a failure of this run is no incident yet."""

    def state(self, facts: JobFacts) -> "JobState":
        """Describe the job as this run left it, without asking the ledger."""
        return JobState(
            job_id=facts.job_id,
            status=status_after(self.error),
            **facts.columns(),
            derived_key=DERIVED_KEY in self.provenance,
            proof=self.proof,
            partition_proofs=self.partition_proofs,
            run_id=None,
            direct=True,
            label=self.label,
            priority=None,
            host=self.provenance.get("host"),
            flow_run_id=None,
            received_at=self.received_at,
            finished_at=self.finished_at,
            timings_ms=timings_ms(self.phases, self.finished_at - self.received_at),
            redone=self.redone,
            cause=None if self.error is None else type(self.error).__name__,
            error=None if self.error is None else explain(self.error),
        )


@dataclass(frozen=True, kw_only=True)
class JobState:
    """A job, as its current run left it."""

    job_id: str
    status: Status
    kind: str
    circuit: str | None
    miner_id: int | None
    sector_number: int | None
    partitions: int
    key_digest: str | None
    test_key: bool
    derived_key: bool
    proof: bytes | None
    run_id: int | None
    direct: bool
    label: str | None
    priority: int | None
    host: str | None
    flow_run_id: str | None
    received_at: float
    finished_at: float | None
    timings_ms: dict[str, float]
    redone: int
    cause: str | None
    error: str | None
    partition_proofs: bytes | None = None
    """For a non-interactive PoRep, the partitions' proofs that `proof` aggregates."""
    deadline: float | None = None

    @property
    def missed_deadline(self) -> bool:
        """Whether the job was proved after its deadline."""
        return bool(self.proof and self.deadline and (self.finished_at or 0) > self.deadline)

    @property
    def subject(self) -> str:
        """The name by which incidents refer to the job."""
        return f"{self.title} ({self.job_id[:8]})"

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def bad_input(self) -> bool:
        cause = getattr(errors, self.cause or "", None)
        return isinstance(cause, type) and issubclass(cause, errors.InputError)

    @property
    def title(self) -> str:
        miner = None if self.miner_id is None else f"f0{self.miner_id}"
        sector = None if self.sector_number is None else f"sector {self.sector_number}"
        return " ".join(filter(None, (miner, sector, self.circuit or self.kind)))

    def to_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self).items() if name != "partition_proofs"}
        return shown | {"proof": None if self.proof is None else self.proof.hex()}
