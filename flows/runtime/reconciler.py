"""Carries what is done in Prefect's menus to the ledger, and the ledger's truth back.

Cancel, Delete and Pause are requests, which the ledger follows. Whether a job is proved is a fact,
so a flow run that says otherwise is put right.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from prefect import State
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.states import Cancelled

from cuzk.errors import InputError
from cuzk.flows.prove import final_state
from cuzk.flows.runtime.dispatch import Dispatcher
from cuzk.flows.ui.naming import run_name
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger import aliases
from cuzk.storage.ledger.dispatches import Dispatch, move_dispatch, open_dispatches
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.pauses import is_paused, note_pause
from cuzk.storage.ledger.records import JobState, explain

GRACE_SECONDS = 15.0
"""How long Prefect and the ledger may disagree before someone is taken to have died."""
_LOOK_BACK = timedelta(minutes=2)
"""Prefect records events late, so each look at them overlaps the last by this much."""
_EVENTS = [
    f"prefect.flow-run.{name}"
    for name in ("Completed", "Failed", "Crashed", "Cancelled", "Cancelling", "AwaitingRetry")
]

log = logging.getLogger("cuzk.worker")


class Reconciler:
    """Keeps the ledger and Prefect in step. Every worker runs one, so they may race."""

    def __init__(self, worker: Worker, dispatcher: Dispatcher) -> None:
        self._worker, self._dispatcher, self._client = worker, dispatcher, dispatcher.client
        self._database, self._ledger = worker.jobs.database, worker.jobs.ledger
        self._heard: set[str] = set()
        """The ids of the events that have been dealt with."""
        self._looked_at = datetime.now(UTC)

    def reconcile(self, thoroughly: bool) -> None:
        self._follow_open_jobs()
        try:
            self._rename()
            if thoroughly:
                self._follow_events()
        # A failure here must not keep the worker from taking jobs.
        except PrefectHTTPStatusError as error:
            log.warning("cannot update finished runs in Prefect: %s", explain(error))

    def _follow_open_jobs(self) -> None:
        mine, known = self._worker.lease.worker_id, self._dispatcher.known
        watched = [
            dispatch
            for dispatch in open_dispatches(self._database)
            if dispatch.worker_id == mine or dispatch.job.status != Status.RUNNING
        ]
        states = self._dispatcher.states([dispatch.job.flow_run_id for dispatch in watched])
        for dispatch in watched:
            job = dispatch.job
            if job.finished:
                self._settle(dispatch, states.get(job.flow_run_id))
            elif (state := states.get(job.flow_run_id)) is not None:
                self._follow(dispatch, state)
            # A deleted flow run cancels its job, unless the whole deployment was deleted with it.
            elif job.flow_run_id in known and self._dispatcher.is_deployed():
                self._ledger.cancel(job.job_id)
            else:
                self._revive(dispatch, None)
        known.update(states)
        known.intersection_update(d.job.flow_run_id for d in watched if not d.job.finished)

    def _follow(self, dispatch: Dispatch, state: State[Any]) -> None:
        job = dispatch.job
        dispatched_at = dispatch.dispatched_at or 0
        clock_stepped_back = dispatched_at > time.time()
        # The flow run of a job that is being retried may still show how its last run ended.
        is_left_over = _moment(state) <= dispatched_at and not clock_stepped_back
        if state.is_cancelling() or (state.is_cancelled() and not is_left_over):
            self._ledger.cancel(job.job_id)
            if job.status == Status.QUEUED and state.is_cancelled():
                # Both now agree. Until that is noted, a Retry would pass for the cancelled run.
                cancelled = dispatch._replace(job=replace(job, status=Status.CANCELLED))
                move_dispatch(self._database, cancelled, None)
        elif job.status == Status.RUNNING:
            if state.is_paused():
                self._worker.pause(job.job_id)
        elif is_paused(job) and _pause_has_run_out(state):
            note_pause(self._database, job, False)
            self._dispatcher.schedule(dispatch)
        elif is_paused(job) != state.is_paused():
            note_pause(self._database, job, state.is_paused())
        elif not (state.is_scheduled() or state.is_paused()):
            self._revive(dispatch, state)

    def _revive(self, dispatch: Dispatch, state: State[Any] | None) -> None:
        """Schedule a queued job again if, for some time, it has had no flow run that will start."""
        changed = max(dispatch.dispatched_at or 0, _moment(state) if state else 0)
        if dispatch.job.status == Status.QUEUED and abs(time.time() - changed) > GRACE_SECONDS:
            self._dispatcher.schedule(dispatch)

    def _settle(self, dispatch: Dispatch, state: State[Any] | None) -> None:
        job, truth = dispatch.job, final_state(dispatch.job)
        finished_at = job.finished_at or 0
        if state is None or state.type != truth.type:
            ran = dispatch.started_at is not None
            if (ran or state is None) and abs(time.time() - finished_at) < GRACE_SECONDS:
                return  # The job's worker is about to report its end to Prefect.
            # Until a run has started, only the menu's Retry can be told from our own scheduling.
            may_be_retried = ran or (state is not None and state.name == "AwaitingRetry")
            if state is not None and not (may_be_retried and _is_retry(state, finished_at)):
                self._dispatcher.end(UUID(job.flow_run_id), truth)
        move_dispatch(self._database, dispatch, None)

    def _follow_events(self) -> None:
        """Act on Retry and Change state. Finished runs are not watched, so only events tell."""
        now = datetime.now(UTC)
        found = self._events(since=min(self._looked_at, now) - _LOOK_BACK)
        events = {event["id"]: event["resource"]["prefect.resource.id"] for event in found}
        ids = {events[event].rpartition(".")[2] for event in events.keys() - self._heard}
        for flow_run in self._dispatcher.flow_runs(ids):
            if flow_run.work_pool_name == self._worker.settings.work_pool and flow_run.state:
                self._follow_event(flow_run, flow_run.state)
        self._heard, self._looked_at = set(events), now

    def _events(self, since: datetime) -> Iterator[dict[str, Any]]:
        """Read every page. Prefect gives only 50 events at a time."""
        chosen = {"event": {"name": _EVENTS}, "occurred": {"since": since.isoformat()}}
        page = self._client.request("POST", "/events/filter", json={"filter": chosen}).json()
        yield from page["events"]
        while link := page["next_page"]:
            # The link has the address that the server knows itself by, which a proxy may hide.
            token = {"page-token": unquote(link.partition("page-token=")[2])}
            page = self._client.request("GET", "/events/filter/next", params=token).json()
            yield from page["events"]

    def _follow_event(self, flow_run: FlowRun, state: State[Any]) -> None:
        job = self._ledger.find(str(flow_run.parameters.get("job_id")))
        if job is None or job.flow_run_id != str(flow_run.id):
            # Prefect would wait for a process to be killed, and there is none.
            if state.is_cancelling():
                self._dispatcher.end(flow_run.id, Cancelled())
        elif job.finished and _moment(state) > (job.finished_at or 0):
            self._follow_finished(job, flow_run.id, state)

    def _follow_finished(self, job: JobState, flow_run_id: UUID, state: State[Any]) -> None:
        if state.is_scheduled():  # Someone has chosen Retry, and the run waits for a slot.
            # If the job cannot be retried, the flow run will fail with the same error.
            with suppress(InputError):
                if (job := self._ledger.retry(job.job_id)).status == Status.QUEUED:
                    move_dispatch(self._database, Dispatch(job, None, None, None), time.time())
        elif state.is_final() or state.is_cancelling():
            if job.status == Status.FAILED and (state.is_cancelled() or state.is_cancelling()):
                job = self._ledger.cancel(job.job_id)
            if job.finished and state.type != (truth := final_state(job)).type:
                self._dispatcher.end(flow_run_id, truth)

    def _rename(self) -> None:
        if not (found := aliases.unshown(self._database)):
            return
        jobs = {job.flow_run_id: job for job, _ in found}
        for flow_run in self._dispatcher.flow_runs(jobs):
            name = run_name(self._database, jobs[str(flow_run.id)])
            if name != flow_run.name:
                with suppress(ObjectNotFound):
                    self._client.set_flow_run_name(flow_run.id, name)
        aliases.mark_shown(self._database, found)


def _pause_has_run_out(state: State[Any]) -> bool:
    """Prefect's dialog says that the run resumes at the time-out, but its server fails the run."""
    timeout = state.state_details.pause_timeout if state.is_paused() else None
    return state.is_failed() or (timeout is not None and timeout < datetime.now(UTC))


def _moment(state: State[Any]) -> float:
    return state.timestamp.timestamp()


def _is_retry(state: State[Any], finished_at: float) -> bool:
    under_way = state.is_scheduled() or state.is_pending() or state.is_running()
    return under_way and _moment(state) > finished_at
