"""One statement on its way through an engine, stage by stage or all at once."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from cuzk.circuit.system import Assignment
from cuzk.engine.assignments import AssignmentMemory
from cuzk.engine.fallback import Fallback
from cuzk.engine.queue import Step, Ticket, Work, WorkQueue
from cuzk.engine.runner import is_urgent
from cuzk.errors import DeviceLostError, InputError, InvalidProofError, OutOfMemoryError
from cuzk.filecoin.checked import Statement
from cuzk.filecoin.circuits import synthesize
from cuzk.groth16 import prove as groth16
from cuzk.groth16.verify import verify_proof
from cuzk.keys.store import FoundKey
from cuzk.trace import Trace

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

_LARGEST_CHECKPOINT = 512 << 20
_MOST_PARTITIONS_IN_FLIGHT = 32
_SEALING_SHARE = 0.5
"""Of the memory for assignments. The rest is there for a WindowPoSt when it comes."""


def _letting_go(method: Callable[P, T]) -> Callable[P, T]:
    """Empties the frames of its errors. An error that someone keeps would otherwise keep an
    assignment's share of the budget, and later jobs would wait for it for ever."""

    @wraps(method)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return method(*arguments, **named)
        except BaseException as error:
            del arguments, named
            cause: BaseException | None = error
            while cause:
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            raise

    return call


class Job:
    """Calls block and may come from any thread. Those that wait together share batches."""

    def __init__(
        self,
        statement: Statement,
        ticket: Ticket,
        queue: WorkQueue,
        memory: AssignmentMemory,
        sealing_turn: threading.Semaphore,
        distrust_key: Callable[[], object],
        fallback: Fallback,
    ) -> None:
        self.statement, self._ticket, self._queue = statement, ticket, queue
        self._memory, self._distrust_key, self._fallback = memory, distrust_key, fallback
        sealing = not ticket.priority.has_deadline
        self._memory_share = _SEALING_SHARE if sealing else 1
        self._turn: AbstractContextManager[object] = sealing_turn if sealing else nullcontext()
        self._rejected: set[int] = set()
        self._redone: list[int] = []

    @property
    def redone(self) -> int:
        """How many partitions `prove` did again because their proofs did not verify."""
        return len(self._redone)

    @property
    def key(self) -> FoundKey:
        return self._ticket.key.found

    @property
    def checkpoints(self) -> bool:
        """Whether an assignment is worth storing. A large one is quicker to compute again."""
        return self._ticket.key.qap.assignment_bytes <= _LARGEST_CHECKPOINT

    def cancel(self) -> None:
        self._queue.cancel(self._ticket)

    @_letting_go
    def synthesize(self, k: int, trace: Trace) -> Assignment:
        if not 0 <= k < self.statement.partitions:
            raise InputError(f"{self._ticket.label} has no partition {k}")
        ticket, settings, room = self._ticket, self._queue.settings, None
        still_wanted = partial(self._queue.require_open, ticket)
        if not is_urgent(ticket.key):
            count, place = len(ticket.key.qap.field), (*ticket.place, k)
            room = self._memory.borrow(count, place, still_wanted, self._memory_share)
        with self._turn:
            still_wanted()
            with trace.phase("synthesis", k):
                return synthesize(self.statement, k, settings.threads, settings.cache, into=room)

    @_letting_go
    def sum_g1(self, k: int, assignment: Assignment, trace: Trace) -> bytes:
        """The quotient and every sum in G1."""
        sums = self._sum(k, assignment, trace, Step.QUOTIENT, Step.G1_WIRES)
        with self._noting_rejection(k):
            return groth16.encode_g1_sums(sums)

    @_letting_go
    def sum_b_g2(self, k: int, assignment: Assignment, trace: Trace) -> bytes:
        sums = self._sum(k, assignment, trace, Step.G2_WIRES)
        with self._noting_rejection(k):
            return groth16.encode_g2_sum(sums)

    def assemble(self, k: int, g1_sums: bytes, g2_sum: bytes, trace: Trace) -> bytes:
        """Blinds the sums, and verifies the proof against the statement's public data."""
        vk = self._ticket.key.file.vk
        with self._noting_rejection(k):
            with trace.phase("assembly", k):
                proof = groth16.assemble(vk, g1_sums, g2_sum)
            with trace.phase("verify", k):
                if not verify_proof(vk, proof, self.statement.public_inputs(k)):
                    raise InvalidProofError(
                        f"the proof of partition {k} did not verify. The input is good, so the "
                        "prover, its key or the hardware is at fault"
                    )
        return proof

    def prove(self, trace: Trace, partitions: Sequence[int] | None = None) -> bytes:
        """The partitions' verified proofs, by default all, concatenated."""
        chosen = range(self.statement.partitions) if partitions is None else partitions
        self._ticket.partitions = len(chosen)
        in_flight = _MOST_PARTITIONS_IN_FLIGHT if self._queue.settings.overlap else 1
        with ThreadPoolExecutor(in_flight, "partition") as pool:
            proofs = [pool.submit(self._prove_partition, k, trace) for k in chosen]
            try:
                for finished in wait(proofs, return_when=FIRST_EXCEPTION).done:
                    finished.result()
            except BaseException:
                self.cancel()
                raise
        return b"".join(proof.result() for proof in proofs)

    @_letting_go
    def _prove_partition(self, k: int, trace: Trace) -> bytes:
        def attempt() -> bytes:
            sums = self._sum(k, self.synthesize(k, trace), trace, *Step)
            with self._noting_rejection(k):
                encoded = groth16.encode_g1_sums(sums), groth16.encode_g2_sum(sums)
            return self.assemble(k, *encoded, trace)

        try:
            return attempt()
        except InvalidProofError as error:
            log.warning("%s: %s. Proving it again.", self._ticket.label, str(error))
            self._redone.append(k)
        return attempt()

    @contextmanager
    def _noting_rejection(self, k: int) -> Iterator[None]:
        try:
            yield
        except InvalidProofError:
            if k in self._rejected:  # Twice is no passing fault: the loaded key may be damaged.
                self._distrust_key()
            self._rejected.add(k)
            raise

    def _sum(self, k: int, assignment: Assignment, trace: Trace, *steps: Step) -> groth16.Sums:
        self._ticket.key.qap.check(assignment)
        if not self._ticket.fell_back:
            try:
                return self._queue_sum(k, assignment, trace, steps)
            except OutOfMemoryError as error:
                if not self._fallback.take_over(self._ticket, error):
                    raise
        return self._queue_sum(k, assignment, trace, steps)

    def _queue_sum(
        self, k: int, assignment: Assignment, trace: Trace, steps: Sequence[Step]
    ) -> groth16.Sums:
        works = [Work(self._ticket, step, k, assignment, trace) for step in steps]
        self._queue.submit(*works)
        sums: groth16.Sums = {}
        try:
            for work in works:
                queued = work.outcome.result()
                for span in queued.spans:
                    trace.add(span.share(queued.position, queued.batch, k))
                sums |= queued.sums
        except DeviceLostError as error:
            self._queue.close(error)
            raise
        finally:
            self._queue.withdraw(works)
        self._queue.require_open(self._ticket)
        return sums
