"""What happens to a job: its stages, their order, and what a failure leads to.

    load ─┬─ p00 synthesis ─┬─ p00 NTT+MSM ─┬─ assemble ── aggregate
          │                 └─ p00 B_G2 ────┤
          └─ p01 … likewise ────────────────┘

Only a non-interactive PoRep has the last stage, and an aggregate of sectors has no other.
The direct path and the flow both run `prove`, on a job that they have loaded. They differ only in
what they put around a task, which is what `ProvingPath` leaves open.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_EXCEPTION,
    Future,
    ThreadPoolExecutor,
    as_completed,
    wait,
)
from contextlib import AbstractContextManager
from contextvars import copy_context
from enum import Enum, StrEnum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from cuzk.errors import (
    CancelledError,
    DeviceLostError,
    InputError,
    InvalidProofError,
    ResourceError,
)
from cuzk.trace import Trace

if TYPE_CHECKING:  # Every command that reads the ledger imports this module.
    from cuzk.circuit.system import Assignment
    from cuzk.field import Scalars

T = TypeVar("T")

log = logging.getLogger(__name__)


class Stage(StrEnum):
    LOAD = "load"
    SYNTHESIS = "synthesis"
    NTT_MSM = "ntt_msm"
    B_G2 = "b_g2"
    ASSEMBLE = "assemble"
    AGGREGATE = "aggregate"


SUMS = (Stage.NTT_MSM, Stage.B_G2)


class Task(NamedTuple):
    stage: Stage
    partition: int | None = None


class Remedy(Enum):
    RETRY = auto()
    """The task alone, on a path that has the time."""
    REDO = auto()
    """The partition from its synthesis, since the fault may lie in the assignment."""
    RELOAD_KEY = auto()
    """And then redo. Twice is no passing fault: the loaded key may be damaged."""
    GIVE_UP = auto()


def remedy(error: BaseException, rejections: int = 1) -> Remedy:
    """`rejections` is how often the partition's proof has been wrong, this time included."""
    if isinstance(error, InvalidProofError):
        return {1: Remedy.REDO, 2: Remedy.RELOAD_KEY}.get(rejections, Remedy.GIVE_UP)
    lasting = InputError | ResourceError | DeviceLostError | CancelledError
    if isinstance(error, lasting) or not isinstance(error, Exception):
        return Remedy.GIVE_UP
    return Remedy.RETRY


class Aggregator(Protocol):
    label: str

    def aggregate(self, proofs: bytes, trace: Trace) -> bytes: ...


class Stages(Protocol):
    """What computes the stages of one job. `cuzk.engine.Job` does."""

    label: str
    checkpoints: bool
    partitions_in_flight: int

    def room(self, k: int) -> AbstractContextManager["Scalars | None"]: ...

    def synthesize(self, k: int, trace: Trace, into: "Scalars | None") -> "Assignment": ...

    def sum_g1(self, k: int, assignment: "Assignment", trace: Trace) -> bytes: ...

    def sum_b_g2(self, k: int, assignment: "Assignment", trace: Trace) -> bytes: ...

    def prepare_to_verify(self, k: int, trace: Trace) -> None: ...

    def assemble(self, k: int, g1_sums: bytes, g2_sum: bytes, trace: Trace) -> bytes: ...

    def aggregator(self, partitions: Sequence[int]) -> Aggregator | None:
        """If the proofs of these partitions are to be aggregated."""

    def reload_key(self) -> None: ...

    def cancel(self) -> None: ...


class ProvingPath(Protocol):
    keeps_results: bool
    """If so, the other partitions are worth finishing when one has failed."""

    def result(self, task: Task) -> bytes | None:
        """What the task left, if it is finished."""

    def perform(self, task: Task, work: Callable[[Trace], T], last: bool = False) -> T:
        """The result of the `last` task is the job's proof."""

    def checkpoint(self, k: int, assignment: "Assignment | None") -> None:
        """Follows a synthesis, while its sums run. None is an assignment not worth storing."""

    def reject(self, partitions: Sequence[int]) -> None:
        """Count their proofs as wrong, and forget their results."""

    def keep(self, partition_proofs: bytes) -> None:
        """They go with their aggregate, because aggregates cannot be combined."""


class DirectPath:
    """Puts nothing around a task. Its caller is waiting, so it retries none either."""

    keeps_results = False

    def __init__(self, trace: Trace) -> None:
        self.redone = 0
        self.partition_proofs: bytes | None = None
        self._trace = trace

    def result(self, task: Task) -> None:
        return None

    def perform(self, task: Task, work: Callable[[Trace], T], last: bool = False) -> T:
        return work(self._trace)

    def checkpoint(self, k: int, assignment: "Assignment | None") -> None:
        pass

    def reject(self, partitions: Sequence[int]) -> None:
        self.redone += len(partitions)

    def keep(self, partition_proofs: bytes) -> None:
        self.partition_proofs = partition_proofs


def prove(job: Stages, path: ProvingPath, partitions: Sequence[int]) -> bytes:
    """The partitions' verified proofs, concatenated or aggregated."""
    aggregator = job.aggregator(partitions)
    proofs = _prove_and_assemble(job, path, partitions, last=aggregator is None)
    if aggregator is None:
        return proofs
    path.keep(proofs)
    return aggregate(aggregator, path, proofs)


def aggregate(job: Aggregator, path: ProvingPath, proofs: bytes) -> bytes:
    """The verified aggregate of true proofs. Each try reads the SRS anew."""
    rejections = 0
    while True:
        try:
            return path.perform(Task(Stage.AGGREGATE), partial(job.aggregate, proofs), last=True)
        except InvalidProofError as error:
            rejections += 1
            if remedy(error, rejections) is Remedy.GIVE_UP:
                raise
            log.warning("%s: %s. Making it again.", job.label, str(error))


def _prove_and_assemble(
    job: Stages, path: ProvingPath, partitions: Sequence[int], last: bool
) -> bytes:
    proofs: dict[int, bytes | None] = dict.fromkeys(partitions)
    rejections = 0
    while True:
        checks = Trace()
        proofs |= _prove_partitions(job, path, _unproved(proofs), checks)
        try:
            return path.perform(Task(Stage.ASSEMBLE), partial(_assemble, proofs, checks), last)
        except InvalidProofError as error:
            rejections += 1
            path.reject(_unproved(proofs))
            step = remedy(error, rejections)
            if step is Remedy.GIVE_UP:
                raise
            log.warning("%s: %s. Proving it again.", job.label, str(error))
            if step is Remedy.RELOAD_KEY:
                job.reload_key()


def _prove_partitions(
    job: Stages, path: ProvingPath, partitions: Sequence[int], checks: Trace
) -> dict[int, bytes | None]:
    """They are in flight together, so that the engine can batch them."""
    until = ALL_COMPLETED if path.keeps_results else FIRST_EXCEPTION
    with ThreadPoolExecutor(job.partitions_in_flight, "partition") as pool:
        try:
            proofs = {k: _start(pool, _prove_partition, job, path, k, checks) for k in partitions}
            _raise_worst(wait(proofs.values(), return_when=until).done)
        except BaseException:
            job.cancel()
            raise
    return {k: proof.result() for k, proof in proofs.items()}


def _prove_partition(job: Stages, path: ProvingPath, k: int, checks: Trace) -> bytes | None:
    """None if the proof is wrong.

    It is blinded and verified here, and not in the job's last task, so that this hides behind the
    device's work on other partitions. `checks` takes the time that it costs to that task.
    """
    sums = {stage: kept for stage in SUMS if (kept := path.result(Task(stage, k))) is not None}
    try:
        if missing := [stage for stage in SUMS if stage not in sums]:
            sums |= _compute_sums(job, path, k, missing, checks)
        return job.assemble(k, sums[Stage.NTT_MSM], sums[Stage.B_G2], checks)
    except InvalidProofError as error:
        log.debug("%s, partition %d: %s", job.label, k, str(error))
        return None


def _compute_sums(
    job: Stages, path: ProvingPath, k: int, stages: Sequence[Stage], checks: Trace
) -> dict[Stage, bytes]:
    """The assignment's memory is lent for this call, and all that reads it ends within."""
    compute = {Stage.NTT_MSM: job.sum_g1, Stage.B_G2: job.sum_b_g2}
    with job.room(k) as room, ThreadPoolExecutor(len(stages), "sum") as pool:
        assignment = path.perform(Task(Stage.SYNTHESIS, k), partial(job.synthesize, k, into=room))
        sums = {}
        for stage in stages:
            work = partial(compute[stage], k, assignment)
            sums[stage] = _start(pool, path.perform, Task(stage, k), work)
        path.checkpoint(k, assignment if job.checkpoints else None)
        # Behind the other sum, and no sooner: loading the key decodes the verifier's points.
        if next(as_completed(sums.values())).exception() is None:
            job.prepare_to_verify(k, checks)
    _raise_worst(sums.values())
    return {stage: each.result() for stage, each in sums.items()}


def _assemble(proofs: dict[int, bytes | None], checks: Trace, trace: Trace) -> bytes:
    trace.phases.extend(checks.phases)
    if wrong := _unproved(proofs):
        raise InvalidProofError(
            f"the proof of partition {', '.join(map(str, wrong))} did not verify. The input is "
            "good, so the prover, its key or the hardware is at fault"
        )
    return b"".join(filter(None, proofs.values()))


def _unproved(proofs: dict[int, bytes | None]) -> list[int]:
    return [k for k, proof in proofs.items() if proof is None]


def _start(pool: ThreadPoolExecutor, function: Callable[..., T], *arguments: Any) -> Future[T]:
    """In the caller's context, where Prefect keeps the flow run that a task belongs to."""
    return pool.submit(copy_context().run, function, *arguments)


def _raise_worst(finished: Iterable[Future[Any]]) -> None:
    """Of several errors, the one that settles what becomes of the job."""

    def gravity(error: BaseException) -> tuple[bool, ...]:
        return (
            isinstance(error, DeviceLostError),
            isinstance(error, CancelledError),
            not isinstance(error, Exception),  # A signal from Prefect.
            not isinstance(error, InvalidProofError),
        )

    if errors := [error for each in finished if (error := each.exception())]:
        raise max(errors, key=gravity)
