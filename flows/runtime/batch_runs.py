"""Shows each batch in Prefect as one run, whose name has its counts and its finish time.

Only the next few jobs of a backlog have runs of their own, so a search would miss the rest. A
batch's run is only a view of the ledger: no worker takes it, and changing it changes no job.
"""

import hashlib
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Completed, Failed, Running

from cuzk.deadlines import show_moment
from cuzk.jobs.forecast import Forecast, forecast
from cuzk.jobs.jobs import Jobs
from cuzk.storage.history.wording import printable
from cuzk.storage.ledger.batches import REFUSED, Tally, active_labels, tally
from cuzk.storage.ledger.models import Status

FLOW = "batch"
UPDATE_SECONDS = 5.0
_MOST_SHARE = 0.05
"""The updates come less often if they would take more than this share of the time."""
_LONGEST_LABEL = 255
_STALE = timedelta(hours=1)


class BatchRuns:
    def __init__(self, client: SyncPrefectClient, jobs: Jobs) -> None:
        self._client, self._jobs, self._pool = client, jobs, jobs.settings.work_pool
        self._open: set[str] | None = None
        """The labels whose runs Prefect shows as running."""
        self._looked_at, self._due = time.time(), 0.0

    def update(self) -> None:
        if (started := time.monotonic()) < self._due:
            return
        self._due, now = started + UPDATE_SECONDS, time.time()
        if self._open is None:
            self._open = self._left_open()
        database, backlog = self._jobs.database, None
        for label in self._open | active_labels(database, self._looked_at - UPDATE_SECONDS):
            batch = tally(database, label)
            # A label of one job is found by that job's own run.
            if batch.counts.total() > 1 or label in self._open:
                backlog = backlog or forecast(self._jobs)
                with suppress(ObjectNotFound):  # Someone has just deleted it, and it comes back.
                    self._show(label, batch, backlog)
                    (self._open.add if batch.unfinished else self._open.discard)(label)
        self._looked_at = now
        self._due = max(self._due, started + (time.monotonic() - started) / _MOST_SHARE)

    def _left_open(self) -> set[str]:
        runs = self._client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [FLOW]}}),
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": {"type": {"any_": ["RUNNING"]}}}
            ),
        )
        return {run.parameters["label"] for run in runs if run.parameters.get("pool") == self._pool}

    def _show(self, label: str, batch: Tally, backlog: Forecast) -> None:
        counts = ", ".join(f"{count} {status}" for status, count in batch.counts.items())
        name = printable(f"batch {label[:_LONGEST_LABEL]} · {counts} · {_end(batch, backlog)}")
        state, run = _state(batch), self._run_of(label, name)
        # A label may be used night after night, and the UI lists runs by when they began.
        if batch.unfinished and run.end_time and run.end_time < datetime.now(UTC) - _STALE:
            self._client.delete_flow_run(run.id)
            run = self._run_of(label, name)
        if run.name != name:
            self._client.set_flow_run_name(run.id, name)
        if run.state_type != state.type:
            self._client.set_flow_run_state(run.id, state, force=True)

    def _run_of(self, label: str, name: str) -> FlowRun:
        """Return the label's run, which is created if there is none."""
        flow_id = self._client.create_flow_from_name(FLOW)
        body = {
            "flow_id": str(flow_id),
            "name": name,
            "parameters": {"label": label, "pool": self._pool},
            "idempotency_key": f"{self._pool} {hashlib.sha256(label.encode()).hexdigest()}",
            "state": {"type": "RUNNING"},
        }
        return FlowRun.model_validate(self._client.request("POST", "/flow_runs/", json=body).json())


def _end(batch: Tally, backlog: Forecast) -> str:
    if not batch.unfinished:
        return f"ended {show_moment(batch.ended_at)}" if batch.ended_at else "ended"
    ours = Forecast([each for each in backlog.jobs if each.job.job_id in batch.unfinished])
    if ours.eta_seconds is None:
        return "no finish time yet"
    return f"done at about {show_moment(time.time() + ours.eta_seconds)}"


def _state(batch: Tally) -> State[Any]:
    if batch.unfinished:
        return Running()
    advice = "`cuzk status --label` lists the batch's jobs."
    if batch.counts[Status.FAILED] or batch.counts[REFUSED]:
        return Failed(message=f"Some have no proof. {advice}")
    if batch.counts[Status.CANCELLED]:
        return Cancelled(message=f"Some were cancelled. {advice}")
    return Completed(message="Every proof is verified.")
