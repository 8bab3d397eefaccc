"""A job in an engine: what computes each stage of cuzk.pipeline."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from py_arkworks_bls12381 import G1Point

from cuzk import pipeline
from cuzk.circuit.system import Assignment
from cuzk.engine import head_start
from cuzk.engine.aggregation import Aggregation
from cuzk.engine.derived import DerivedChoice
from cuzk.engine.fallback import Fallback
from cuzk.engine.memory.assignments import AssignmentMemory
from cuzk.engine.queue import Step, Ticket, Work, WorkQueue
from cuzk.engine.runner import is_urgent
from cuzk.errors import DeviceLostError, InputError, InvalidProofError, OutOfMemoryError
from cuzk.field import Scalars
from cuzk.filecoin.circuits import synthesize
from cuzk.filecoin.statement import Statement
from cuzk.groth16 import prove as groth16
from cuzk.groth16.derived.file import DerivedKeyError
from cuzk.groth16.verify import verify_weighed, weigh_inputs
from cuzk.keys.store import FoundKey
from cuzk.trace import Trace

_LARGEST_CHECKPOINT = 512 << 20
_MOST_PARTITIONS_IN_FLIGHT = 32
_SEALING_SHARE = 0.5
"""Of the memory for assignments. The rest is there for a WindowPoSt when it comes."""

log = logging.getLogger(__name__)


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
        derived: DerivedChoice,
        aggregation: Aggregation | None,
    ) -> None:
        self.statement, self._ticket, self._queue = statement, ticket, queue
        self._memory, self._distrust_key, self._fallback = memory, distrust_key, fallback
        self._derived, self._first_ticket, self._changing = derived, ticket, threading.Lock()
        sealing = not ticket.priority.has_deadline
        self._memory_share = _SEALING_SHARE if sealing else 1
        self._turn: AbstractContextManager[object] = sealing_turn if sealing else nullcontext()
        self._aggregation = aggregation
        self._head_start = head_start.HeadStart()
        self._weighed_inputs: dict[int, G1Point] = {}
        self.partition_proofs: bytes | None = None
        """What `prove` made its result of, if that is an aggregate."""
        self.label = ticket.label
        self.redone = 0
        """How many of the proofs that `prove` made of partitions did not verify."""
        self.checkpoints = ticket.key.qap.assignment_bytes <= _LARGEST_CHECKPOINT
        """Whether an assignment is worth storing. A large one is quicker to compute again."""
        self.partitions_in_flight = _MOST_PARTITIONS_IN_FLIGHT if queue.settings.overlap else 1

    @property
    def key(self) -> FoundKey:
        return self._ticket.key.found

    @property
    def derived_key(self) -> bool:
        """False too once it has had to go on with the plain key."""
        return self._ticket.key.derived is not None

    def cancel(self) -> None:
        with self._changing:
            for ticket in self._first_ticket, self._ticket:
                self._queue.cancel(ticket)

    def start_early(self) -> bool:
        """Gives idle cards a sector's first quotients, for the job that will `take_over`.

        A CPU has no time to spare, and a PoSt's assignment is too large to make twice.
        """
        if self._ticket.priority.has_deadline or not self._fallback.beside_cards:
            return False
        if self._queue.tickets():
            return False
        for k in range(min(head_start.PARTITIONS, self.statement.partitions)):
            # No daemon: one that returned from native code while Python ends would abort it.
            threading.Thread(None, self._early_quotient, "head start", [k], daemon=False).start()
        return True

    def take_over(self, early: "Job") -> None:
        """Before any work of its own, from a job of the same statement that was started early."""
        ours, theirs = self._ticket, early._ticket
        if ours.key is theirs.key and ours.priority == theirs.priority:
            theirs.go_to_the_back()  # Other jobs may have been started meanwhile.
            self._ticket = self._first_ticket = theirs
            self._head_start = early._head_start

    def reload_key(self) -> None:
        """Its next use reads it from its file. The plain key takes a derived one's place, since
        this is the job's last chance."""
        self._derived.set_aside(self._ticket.key, "a partition's proof was wrong twice")
        self._distrust_key()

    def prove(self, trace: Trace, partitions: Sequence[int] | None = None) -> bytes:
        """The direct path: the partitions' verified proofs, by default all, as one proof."""
        chosen = range(self.statement.partitions) if partitions is None else partitions
        self._ticket.partitions = len(chosen)
        path = pipeline.DirectPath(trace)
        try:
            return pipeline.prove(self, path, chosen)
        finally:
            self.redone += path.redone
            self.partition_proofs = path.partition_proofs

    def room(self, k: int) -> AbstractContextManager[Scalars | None]:
        """Memory for an assignment, once it is the partition's turn. Urgent work needs no turn."""
        ticket = self._ticket
        still_wanted = partial(self._queue.require_open, ticket)
        still_wanted()
        if is_urgent(ticket.key):
            return nullcontext()
        count, place = len(ticket.key.qap.field), (*ticket.place, k)
        return self._memory.lend(count, place, still_wanted, self._memory_share)

    def synthesize(self, k: int, trace: Trace, into: Scalars | None = None) -> Assignment:
        if not 0 <= k < self.statement.partitions:
            raise InputError(f"{self.label} has no partition {k}")
        settings = self._queue.settings
        with self._turn:
            self._queue.require_open(self._ticket)
            with trace.phase("synthesis", k):
                return synthesize(self.statement, k, settings.threads, settings.cache, into=into)

    def sum_g1(self, k: int, assignment: Assignment, trace: Trace) -> bytes:
        """The quotient and every sum in G1."""
        return groth16.encode_g1_sums(self._sum(k, assignment, trace, Step.QUOTIENT, Step.G1_WIRES))

    def sum_b_g2(self, k: int, assignment: Assignment, trace: Trace) -> bytes:
        return groth16.encode_g2_sum(self._sum(k, assignment, trace, Step.G2_WIRES))

    def prepare_to_verify(self, k: int, trace: Trace) -> None:
        with trace.phase("verify", k):
            self._weighed_inputs[k] = self._weigh_inputs(k)

    def assemble(self, k: int, g1_sums: bytes, g2_sum: bytes, trace: Trace) -> bytes:
        """Blinds the sums, and verifies the proof against the statement's public data."""
        vk = self._ticket.key.file.vk
        with trace.phase("assembly", k):
            proof = groth16.assemble(vk, g1_sums, g2_sum)
        with trace.phase("verify", k):
            inputs = self._weighed_inputs.pop(k, None)
            if not verify_weighed(vk, proof, self._weigh_inputs(k) if inputs is None else inputs):
                raise InvalidProofError(f"the proof of partition {k} did not verify")
        return proof

    def aggregator(self, partitions: Sequence[int]) -> Aggregation | None:
        return self._aggregation if len(partitions) == self.statement.partitions else None

    def _weigh_inputs(self, k: int) -> G1Point:
        return weigh_inputs(self._ticket.key.file.vk, self.statement.public_inputs(k))

    def _early_quotient(self, k: int) -> None:
        """Its memory goes back at once, so a job that never comes holds none of the budget."""
        try:
            with self.room(k) as room:
                assignment = self.synthesize(k, Trace(), room)
                self._ticket.key.qap.check(assignment)
                work = Work(self._ticket, Step.QUOTIENT, k, assignment, Trace())
                if self._head_start.offer(work, self._queue.submit):
                    work.outcome.result()
        except Exception as error:  # If it lasts, the partition's own task meets it.
            log.debug("%s, partition %d, has no head start: %r", self.label, k, error)

    def _sum(self, k: int, assignment: Assignment, trace: Trace, *steps: Step) -> groth16.Sums:
        self._ticket.key.qap.check(assignment)
        while True:
            ticket = self._current_ticket()
            on_a_card = not ticket.fell_back
            try:
                return self._queue_sum(ticket, k, assignment, trace, steps)
            except DerivedKeyError as error:
                self._derived.set_aside(ticket.key, error)
            except OutOfMemoryError as error:
                if not (on_a_card and self._fallback.take_over(ticket, error)):
                    raise

    def _current_ticket(self) -> Ticket:
        """A ticket keeps its key, since H and L must be summed under the same one."""
        with self._changing:
            key = self._ticket.key
            if key.plain and self._derived.is_set_aside(key):
                self._ticket = replace(self._ticket, key=key.plain, submitted=Counter())
            return self._ticket

    def _queue_sum(
        self, ticket: Ticket, k: int, assignment: Assignment, trace: Trace, steps: Sequence[Step]
    ) -> groth16.Sums:
        early = self._head_start.take(k, ticket) if Step.QUOTIENT in steps else None
        rest = [step for step in steps if not (early and step is early.step)]
        works = [Work(ticket, step, k, assignment, trace) for step in rest]
        self._queue.submit(*works)
        if early:
            works.insert(0, early)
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
            wait(work.outcome for work in works)  # No device may read the assignment after this.
            trace.phases.extend(early.trace.phases if early else ())
        self._queue.require_open(self._ticket)
        return sums
