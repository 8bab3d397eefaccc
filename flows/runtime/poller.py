"""Takes flow runs from Prefect's work pool, and runs each in a thread.

Prefect's own workers fork for each, and would lose the key.
"""

import logging
import math
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import anyio
import anyio.abc
import anyio.to_thread
from prefect import Flow, State
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import WorkerFlowRunResponse
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.flow_engine import run_flow
from prefect.states import Pending
from prefect.utilities.engine import propose_state
from prefect.workers.base import BaseJobConfiguration, BaseWorker, BaseWorkerResult

from cuzk.flows.runtime.deployments import FLOWS, HEAD_SLOTS, WORKER_TYPE, PoolQueue
from cuzk.flows.runtime.dispatch import Dispatcher
from cuzk.flows.runtime.reconciler import Reconciler
from cuzk.incidents import Trouble, report
from cuzk.jobs.worker import Worker, current_worker
from cuzk.storage.ledger.records import explain

TICK_SECONDS = 0.1
"""Between looks at the ledger, unless a job is submitted or ends in this process."""
POLL_SECONDS = 2.0
"""Between looks at Prefect, when nothing has happened here."""
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

log = logging.getLogger("cuzk.worker")


class FlowResult(BaseWorkerResult):
    pass


def run_here(worker: Worker, flow: Flow[..., Any], flow_run: FlowRun) -> None:
    token = current_worker.set(worker)
    try:
        state = run_flow(flow, flow_run=flow_run, return_type="state")
        # A proof's and a sweep's failures are recorded where they happen.
        chore = flow_run.work_queue_name in (PoolQueue.CHORES, PoolQueue.SUBMISSIONS)
        if chore and isinstance(state, State) and state.is_failed():
            report(Trouble.FLOW_FAILED, flow.name, state.message)
    except (Abort, Pause) as signal:
        log.warning("left %s: %s", flow_run.name, str(signal) or "it was paused")
    except ObjectNotFound:
        log.warning("left %s: its flow run was deleted", flow_run.name)
    finally:
        current_worker.reset(token)


class Poller(BaseWorker[BaseJobConfiguration, Any, FlowResult]):
    type = WORKER_TYPE
    job_configuration = BaseJobConfiguration

    def __init__(self, worker: Worker, dispatcher: Dispatcher, name: str, chores: bool) -> None:
        super().__init__(worker.settings.work_pool, name=name, prefetch_seconds=0)
        self._worker, self._dispatcher = worker, dispatcher
        self._reconciler = Reconciler(worker, dispatcher)
        jobs = worker.settings.concurrent_jobs
        self._slots = {PoolQueue.URGENT: jobs, PoolQueue.SEALING: jobs} | (
            HEAD_SLOTS if chores else {}
        )
        self._queue_of: dict[UUID, str | None] = {}
        self._running: set[UUID] = set()
        self._slot_freed = False

    async def poll(self, draining: threading.Event) -> None:
        """Until `draining` is set and the runs in hand have ended."""
        polls, polled_at, failing = 0, -math.inf, False
        async with self:
            while not draining.is_set() or self._running or self._submitting_flow_run_ids:
                try:
                    if due := time.monotonic() - polled_at > POLL_SECONDS:
                        polls, polled_at = polls + 1, time.monotonic()
                        await anyio.to_thread.run_sync(self._reconcile, polls % 5 == 0)
                        if polls % 10 == 0 or not self._has_successfully_synced:
                            await self.sync_with_backend()
                    new = await anyio.to_thread.run_sync(self._dispatcher.dispatch_new)
                    if (due or new or self._slot_freed) and not draining.is_set():
                        self._slot_freed = False
                        await self.get_and_submit_flow_runs()
                    failing = failing and not due
                except Exception as error:
                    if not failing:
                        log.warning("cannot take work just now: %s", explain(error))
                    failing = True
                    await anyio.sleep(POLL_SECONDS)
                await anyio.to_thread.run_sync(self._worker.jobs.pause, TICK_SECONDS)

    async def run(
        self,
        flow_run: FlowRun,
        configuration: BaseJobConfiguration,
        task_status: anyio.abc.TaskStatus[int] | None = None,
    ) -> FlowResult:
        self._running.add(flow_run.id)
        try:
            # Only our own flows, by name: a deployment cannot make this worker load code.
            flow = FLOWS[(await self.client.read_flow(flow_run.flow_id)).name]
            if task_status is not None:
                task_status.started(1)
            own_thread = anyio.CapacityLimiter(1)
            await anyio.to_thread.run_sync(
                run_here, self._worker, flow, flow_run, limiter=own_thread
            )
        finally:
            self._running.remove(flow_run.id)
            self._slot_freed = True
            self._worker.jobs.notify()
        return FlowResult(identifier=self.name, status_code=0)

    async def _propose_pending_state(self, flow_run: FlowRun) -> bool:
        """The run is due, and stays so. Left with its scheduled time, it would sleep in its slot
        for as long as the clock then stepped back."""
        pending: State[Any] = Pending(state_details={"scheduled_time": _LONG_AGO})
        try:
            return (await propose_state(self.client, pending, flow_run_id=flow_run.id)).is_pending()
        except Abort:  # Another worker has it.
            return False
        except Exception as error:
            log.warning("cannot take %s just now: %s", flow_run.name, explain(error))
            return False

    async def _get_scheduled_flow_runs(self) -> list[WorkerFlowRunResponse]:
        """BaseWorker has one limit for all its queues, and we need one for each."""
        in_hand = self._running | self._submitting_flow_run_ids
        self._queue_of = {run: queue for run, queue in self._queue_of.items() if run in in_hand}
        free = Counter[str | None]({queue.value: slots for queue, slots in self._slots.items()})
        free -= Counter(self._queue_of.values())
        if not free or self._worker.fatal:
            return []
        taken = []
        due = await self.client.get_scheduled_flow_runs_for_work_pool(
            self._work_pool_name, [str(queue) for queue in free], datetime.now(UTC)
        )
        if len(due) > 1:  # Prefect goes by age alone. What was started by hand goes first.
            places = await anyio.to_thread.run_sync(self._dispatcher.places)
            due.sort(key=lambda each: places.get(str(each.flow_run.parameters.get("job_id")), -1))
        for entry in due:
            queue = entry.flow_run.work_queue_name
            if free[queue] > 0 and entry.flow_run.id not in in_hand:
                free[queue] -= 1
                self._queue_of[entry.flow_run.id] = queue
                taken.append(entry)
        return taken

    def _reconcile(self, thoroughly: bool) -> None:
        self._worker.jobs.recover()
        self._reconciler.reconcile(thoroughly)
