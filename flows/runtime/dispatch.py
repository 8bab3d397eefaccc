"""Gives the ledger's queued jobs their flow runs.

Submitters write only to the ledger, so a job is never lost to a Prefect server that is away.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.states import Crashed, Pending, Scheduled

from cuzk.engine import Priority
from cuzk.filecoin.registry import Kind
from cuzk.flows.runtime.deployments import PoolQueue, register_proving
from cuzk.flows.ui.naming import run_name
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger.dispatches import (
    Dispatch,
    bind_flow_run,
    move_dispatch,
    offered_jobs,
    open_dispatches,
    queue_head,
    queue_mark,
)
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState

SPARE_RUNS = 4
"""In each queue, Prefect hears of this many more jobs than a worker has slots."""
REVIEW_SECONDS = 3.0
_PAGE = 200


class Dispatcher:
    """Schedules flow runs for queued jobs. Every worker runs one, so they may race."""

    def __init__(self, client: SyncPrefectClient, worker: Worker, deployment: UUID) -> None:
        self.client, self._worker, self._deployment = client, worker, deployment
        self._database = worker.jobs.database
        self.known: set[str | None] = set()
        """The unfinished jobs' flow runs that we have seen. One that goes missing was deleted."""
        self._mark: tuple[int, ...] | None = None
        self._reviewed_at = time.monotonic()
        self._held: set[int] = set()
        """The ids of the queued runs that someone has paused or postponed in Prefect."""

    def dispatch_new(self) -> bool:
        """Schedule flow runs for the head of each queue. Returns whether there were any.

        The rest wait in the ledger, so a backlog costs Prefect nothing and can be overtaken.
        """
        if time.monotonic() - self._reviewed_at > REVIEW_SECONDS:
            self._review()
        if (mark := queue_mark(self._database)) == self._mark:
            return False
        slots, new = self._worker.settings.concurrent_jobs, []
        for urgent in (True, False):
            head = queue_head(self._database, urgent, slots + SPARE_RUNS, self._held)
            # Only as many are scheduled as can start, because none starts until this returns.
            new += [dispatch for dispatch in head if dispatch.dispatched_at is None][:slots]
        for dispatch in new:
            self.schedule(dispatch)
        self._mark = None if new else mark
        return bool(new)

    def places(self) -> dict[str, int]:
        """Return each job's place among the jobs that wait in Prefect."""
        return {job_id: place for place, job_id in enumerate(offered_jobs(self._database))}

    def _review(self) -> None:
        """Find the flow runs that are not about to start, so that they hold up no others."""
        waiting = [d for d in open_dispatches(self._database) if d.job.status == Status.QUEUED]
        states = self.states([dispatch.job.flow_run_id for dispatch in waiting])
        held = set()
        for dispatch in waiting:
            if (state := states.get(dispatch.job.flow_run_id)) is None:
                continue
            due = state.state_details.scheduled_time if state.is_scheduled() else None
            put_off = due is not None and due > datetime.now(UTC)
            if put_off and (dispatch.dispatched_at or 0) > time.time():
                self.schedule(dispatch)  # The clock has stepped back.
            elif put_off or state.is_paused():
                held.add(dispatch.job.run_id or 0)
        self._held, self._mark, self._reviewed_at = held, None, time.monotonic()

    def adopt(self, job: JobState) -> FlowRun:
        """Give the job a flow run for this process to run. No worker picks it up."""
        return self._offer(job, Pending())

    def schedule(self, dispatch: Dispatch) -> None:
        if move_dispatch(self._database, dispatch, time.time()):
            self.known.add(str(self._offer(dispatch.job, Scheduled()).id))

    def _offer(self, job: JobState, state: State[Any]) -> FlowRun:
        earlier = self.states([job.flow_run_id]).get(job.flow_run_id)
        if earlier is not None:
            flow_run_id = UUID(job.flow_run_id)
            if earlier.is_running() or earlier.is_cancelling():
                self.end(flow_run_id, Crashed(message="Its worker died."))
            flow_run = self.client.read_flow_run(flow_run_id)
            # The run keeps its first start time, and so its place in the queue.
            if state.is_scheduled():
                now = datetime.now(UTC)
                state = Scheduled(scheduled_time=min(flow_run.expected_start_time or now, now))
            flow_run.state = self.client.set_flow_run_state(flow_run_id, state, force=True).state
            return flow_run
        try:
            flow_run = self._create(job, state)
        except (ObjectNotFound, PrefectHTTPStatusError):
            if self.is_deployed():
                raise
            flow_run = self._create(job, state)
        bind_flow_run(self._database, job, flow_run.id)
        return flow_run

    def _create(self, job: JobState, state: State[Any]) -> FlowRun:
        return self.client.create_flow_run_from_deployment(
            self._deployment,
            parameters={"job_id": job.job_id},
            name=run_name(self._database, job),
            tags=[job.kind, job.circuit or job.kind, *(["test-key"] if job.test_key else [])],
            state=state,
            work_queue_name=_queue_for(job).value,
        )

    def end(self, flow_run_id: UUID, state: State[Any]) -> None:
        running = self.client.read_task_runs(
            flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}}),
            task_run_filter=TaskRunFilter.model_validate(
                {"state": {"type": {"any_": ["RUNNING", "PENDING", "SCHEDULED"]}}}
            ),
        )
        with suppress(ObjectNotFound):
            for task_run in running:
                self.client.set_task_run_state(task_run.id, Crashed(), force=True)
            self.client.set_flow_run_state(flow_run_id, state, force=True)

    def flow_runs(self, ids: Iterable[str | None]) -> Iterator[FlowRun]:
        """Read those of the flow runs that still exist."""
        wanted = list(filter(None, ids))
        for at in range(0, len(wanted), _PAGE):
            page = FlowRunFilter.model_validate({"id": {"any_": wanted[at : at + _PAGE]}})
            yield from self.client.read_flow_runs(flow_run_filter=page)

    def states(self, ids: Iterable[str | None]) -> dict[str | None, State[Any] | None]:
        return {str(flow_run.id): flow_run.state for flow_run in self.flow_runs(ids)}

    def is_deployed(self) -> bool:
        """Return whether the deployment still existed. If it was deleted, register it again."""
        try:
            self.client.read_deployment(self._deployment)
        except ObjectNotFound:
            self._deployment = register_proving(self.client, self._worker.settings)
            self.known.clear()
            return False
        return True


def _queue_for(job: JobState) -> PoolQueue:
    if job.priority:
        return PoolQueue.URGENT if job.priority >= Priority.HIGH else PoolQueue.SEALING
    return PoolQueue.URGENT if job.kind in (Kind.WPOST, Kind.WINNING) else PoolQueue.SEALING
