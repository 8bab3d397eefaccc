"""Keeps Prefect's flow runs in step with the ledger.

Submitters write only to the ledger, so a job is never lost to a Prefect server that is away.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, Pending, Scheduled

from cuzk.engine import Priority
from cuzk.filecoin.registry import Kind
from cuzk.flows.prove import final_state
from cuzk.flows.runtime.deployments import PoolQueue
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
from cuzk.tasks.worker import Worker

GRACE_SECONDS = 15.0
"""How long Prefect and the ledger may disagree before someone is taken to have died."""
SPARE_RUNS = 4
"""Of each queue, how many more jobs Prefect hears of than a worker has slots."""
REVIEW_SECONDS = 3.0
_PAGE = 200


class Dispatcher:
    """Every worker runs one, and they may race."""

    def __init__(self, client: SyncPrefectClient, worker: Worker, deployment: UUID) -> None:
        self._client, self._worker, self._deployment = client, worker, deployment
        self._database = worker.jobs.database
        self._mark: tuple[int, ...] | None = None
        self._reviewed_at = time.monotonic()
        self._held: set[int] = set()
        """Queued runs that someone has paused or put off in Prefect."""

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
            # No more at a time than can start, since none does until this returns.
            new += [dispatch for dispatch in head if dispatch.dispatched_at is None][:slots]
        for dispatch in new:
            self._schedule(dispatch)
        self._mark = None if new else mark
        return bool(new)

    def places(self) -> dict[str, int]:
        """By job, its place among those that wait in Prefect."""
        return {job_id: place for place, job_id in enumerate(offered_jobs(self._database))}

    def _review(self) -> None:
        """Find the flow runs that are not about to start, so that they hold up no others."""
        waiting = [d for d in open_dispatches(self._database) if d.job.status == Status.QUEUED]
        states = self._states([dispatch.job.flow_run_id for dispatch in waiting])
        held = set()
        for dispatch in waiting:
            if (state := states.get(dispatch.job.flow_run_id)) is None:
                continue
            due = state.state_details.scheduled_time if state.is_scheduled() else None
            put_off = due is not None and due > datetime.now(UTC)
            if put_off and (dispatch.dispatched_at or 0) > time.time():
                self._schedule(dispatch)  # The clock has stepped back.
            elif put_off or state.is_paused():
                held.add(dispatch.job.run_id or 0)
        self._held, self._mark, self._reviewed_at = held, None, time.monotonic()

    def reconcile(self, queued_too: bool) -> None:
        """Notice Cancel in the UI, and what dead workers left half done."""
        mine = self._worker.lease.worker_id
        watched = [
            dispatch
            for dispatch in open_dispatches(self._database)
            if (queued_too or dispatch.job.status != Status.QUEUED)
            and (dispatch.worker_id == mine or dispatch.job.status != Status.RUNNING)
        ]
        states = self._states([dispatch.job.flow_run_id for dispatch in watched])
        for dispatch in watched:
            state = states.get(dispatch.job.flow_run_id)
            if dispatch.job.finished:
                self._settle(dispatch, state)
            elif state is not None and _cancelled_since(state, dispatch):
                self._worker.jobs.ledger.cancel(dispatch.job.job_id)
            elif dispatch.job.status == Status.QUEUED and _is_stranded(dispatch, state):
                self._schedule(dispatch)

    def adopt(self, job: JobState) -> FlowRun:
        """A flow run for this process to run by itself, which no worker will pick up."""
        return self._offer(job, Pending())

    def _schedule(self, dispatch: Dispatch) -> None:
        if move_dispatch(self._database, dispatch, time.time()):
            self._offer(dispatch.job, Scheduled())

    def _offer(self, job: JobState, state: State[Any]) -> FlowRun:
        earlier = self._states([job.flow_run_id]).get(job.flow_run_id)
        if earlier is not None:
            flow_run_id = UUID(job.flow_run_id)
            if earlier.is_running() or earlier.is_cancelling():
                self._end_orphan(flow_run_id, Crashed(message="Its worker died."))
            flow_run = self._client.read_flow_run(flow_run_id)
            if state.is_scheduled():  # It keeps its place in the queue.
                now = datetime.now(UTC)
                state = Scheduled(scheduled_time=min(flow_run.expected_start_time or now, now))
            flow_run.state = self._client.set_flow_run_state(flow_run_id, state, force=True).state
            return flow_run
        flow_run = self._client.create_flow_run_from_deployment(
            self._deployment,
            parameters={"job_id": job.job_id},
            name=job.title,
            tags=[job.kind, job.circuit or job.kind, *(["test-key"] * job.test_key)],
            state=state,
            work_queue_name=_queue_for(job).value,
        )
        bind_flow_run(self._database, job, flow_run.id)
        return flow_run

    def _settle(self, dispatch: Dispatch, state: State[Any] | None) -> None:
        job, truth = dispatch.job, final_state(dispatch.job)
        finished_at = job.finished_at or 0
        if state is None or state.type != truth.type:
            ran = dispatch.started_at is not None
            if (ran or state is None) and abs(time.time() - finished_at) < GRACE_SECONDS:
                return  # Its worker is about to report.
            retried = ran and state and not state.is_final() and _moment(state) > finished_at
            if state is not None and (not retried or state.is_cancelling()):
                self._end_orphan(UUID(job.flow_run_id), truth)
        move_dispatch(self._database, dispatch, None)

    def _end_orphan(self, flow_run_id: UUID, state: State[Any]) -> None:
        running = self._client.read_task_runs(
            flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}}),
            task_run_filter=TaskRunFilter.model_validate(
                {"state": {"type": {"any_": ["RUNNING", "PENDING", "SCHEDULED"]}}}
            ),
        )
        with suppress(ObjectNotFound):
            for task_run in running:
                self._client.set_task_run_state(task_run.id, Crashed(), force=True)
            self._client.set_flow_run_state(flow_run_id, state, force=True)

    def _states(self, flow_run_ids: list[str | None]) -> dict[str | None, State[Any] | None]:
        known = [flow_run_id for flow_run_id in flow_run_ids if flow_run_id]
        return {
            str(flow_run.id): flow_run.state
            for at in range(0, len(known), _PAGE)
            for flow_run in self._client.read_flow_runs(
                flow_run_filter=FlowRunFilter.model_validate(
                    {"id": {"any_": known[at : at + _PAGE]}}
                )
            )
        }


def _queue_for(job: JobState) -> PoolQueue:
    if job.priority:
        return PoolQueue.URGENT if job.priority >= Priority.HIGH else PoolQueue.SEALING
    return PoolQueue.URGENT if job.kind in (Kind.WPOST, Kind.WINNING) else PoolQueue.SEALING


def _moment(state: State[Any]) -> float:
    return state.timestamp.timestamp()


def _cancelled_since(state: State[Any], dispatch: Dispatch) -> bool:
    """A job that is being retried may still show the Cancelled of its last run."""
    recent = _moment(state) > (dispatch.dispatched_at or 0)
    return state.is_cancelling() or (state.is_cancelled() and recent)


def _is_stranded(dispatch: Dispatch, state: State[Any] | None) -> bool:
    """Whether a queued job has no flow run that will get to it."""
    if state is not None and (state.is_scheduled() or state.is_paused()):
        return False
    changed = max(dispatch.dispatched_at or 0, _moment(state) if state else 0)
    return abs(time.time() - changed) > GRACE_SECONDS
