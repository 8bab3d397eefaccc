"""A job, as seen by the gRPC callers who share it."""

import asyncio
import logging
from dataclasses import dataclass, field

from cuzk.filecoin.registry import Kind
from cuzk.jobs.submission import Submission
from cuzk.storage.ledger.interests import Interest
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState

_NAMES_KEPT = 16
_LONGEST_NAME = 256

log = logging.getLogger("cuzk.rpc")


@dataclass(eq=False)
class Subscription:
    job_id: str
    kind: Kind
    position: int = 0
    outcome: asyncio.Future[JobState] = field(default_factory=asyncio.Future)
    accepted: asyncio.Event = field(default_factory=asyncio.Event)
    """This is set once the job is under way, in the ledger's queue, or over."""
    request_ids: set[str] = field(default_factory=set)
    submission: Submission | None = None
    """The request, for as long as the job is being proved on the direct path."""
    interest: Interest | None = None
    """The callers' interest, if the job is in the ledger's queue."""
    cancelled: bool = False
    waiters: int = 0
    detached: bool = False
    """Someone will come back for the result, so the job is wanted although nobody waits."""
    patience: asyncio.TimerHandle | None = None
    """This runs while nobody waits. When it runs out, the callers are taken to have left."""
    left: bool = False
    """The callers have left, so `outcome` is cancelled. The job may go on for other parties."""

    @property
    def serves_repeats(self) -> bool:
        if self.outcome.done() and not self.left:
            return self.outcome.result().status == Status.COMPLETED
        return not (self.cancelled or self.left)

    def answer_to(self, request_id: str) -> None:
        log.info("Request %.100r is job %s", request_id, self.job_id)
        if 0 < len(request_id) <= _LONGEST_NAME and len(self.request_ids) < _NAMES_KEPT:
            self.request_ids.add(request_id)
