"""Takes flow runs from Prefect's work pool, and runs each in a thread of this process.

Prefect's own workers start a process for each run, which would have to load the key again.
"""

import contextvars
import logging
import math
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import Flow, State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, SetStateStatus
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.states import Crashed, Pending

from cuzk.errors import CuzkError
from cuzk.flows.inbox import IDLE, has_files
from cuzk.flows.runtime.batch_runs import BatchRuns
from cuzk.flows.runtime.client import connect, flush
from cuzk.flows.runtime.deployments import (
    FLOWS,
    HEAD_SLOTS,
    PoolQueue,
    register_chores,
    register_proving,
)
from cuzk.flows.runtime.dispatch import Dispatcher
from cuzk.flows.runtime.prefect_internals import run_flow
from cuzk.flows.runtime.reconciler import Reconciler
from cuzk.flows.runtime.server import PrefectServer
from cuzk.incidents import Trouble, report
from cuzk.interpreter import give_way
from cuzk.jobs.worker import Worker, current_worker
from cuzk.storage.ledger.records import explain

TICK_SECONDS = 0.1
"""The time between looks at the ledger, unless a job arrives or ends in this process."""
POLL_SECONDS = 2.0
"""The time between looks at Prefect, while nothing happens in this process."""
HEARTBEAT_SECONDS = 30
"""Prefect shows a worker as offline once it has missed three heartbeats."""
_POLLS_TO_A_THOROUGH_ONE = 5
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

log = logging.getLogger("cuzk.worker")


class Poller:
    """Does the part of a Prefect worker, with a separate number of slots for each work queue.

    The server leaves out the runs of a paused pool or queue, and applies their concurrency limits.
    The reconciler acts on cancellations. With `head`, the poller also takes the scheduled flows.
    """

    def __init__(self, worker: Worker, server: PrefectServer, head: bool) -> None:
        self._worker, self._server, self._head = worker, server, head
        self._pool, jobs = worker.settings.work_pool, worker.settings.concurrent_jobs
        self._slots = {PoolQueue.URGENT: jobs, PoolQueue.SEALING: jobs}
        if head:
            self._slots |= HEAD_SLOTS
        self._running: dict[UUID, PoolQueue] = {}
        self._slot_freed = threading.Event()
        self._heartbeat_at = -math.inf
        self.heard_at = time.monotonic()
        """When the last poll went through."""
        self._thread = threading.Thread(target=self._work, name="poller", daemon=True)

    def start(self) -> None:
        with connect(self._server) as client:
            self._deployment = self._register(client)
        self._thread.start()

    def wait(self, seconds: float) -> bool:
        """Return whether the poller has ended, waiting up to `seconds` for that.

        It ends once the worker is draining or has failed, and the runs in hand have ended.
        """
        self._thread.join(seconds)
        return not self._thread.is_alive()

    @property
    def _takes_work(self) -> bool:
        return not (self._worker.draining or self._worker.fatal)

    def _register(self, client: SyncPrefectClient) -> UUID:
        deployment = register_proving(client, self._worker.settings)
        if self._head:
            register_chores(client, self._worker.settings)
        return deployment

    def _work(self) -> None:
        try:
            with connect(self._server) as client:
                self._poll(Dispatcher(client, self._worker, self._deployment))
                flush(client, self._server)
        except BaseException as error:
            self._worker.fatal = CuzkError(f"the worker stopped: {explain(error)}")

    def _poll(self, dispatcher: Dispatcher) -> None:
        reconciler = Reconciler(self._worker, dispatcher)
        batches = BatchRuns(dispatcher.client, self._worker.jobs)
        polls, polled_at, failing = 0, -math.inf, False
        while self._running or self._takes_work:
            give_way()
            try:
                if poll_is_due := time.monotonic() - polled_at > POLL_SECONDS:
                    polls, polled_at = polls + 1, time.monotonic()
                    self._worker.jobs.recover()
                    reconciler.reconcile(polls % _POLLS_TO_A_THOROUGH_ONE == 0)
                if dispatcher.dispatch_new() or poll_is_due or self._slot_freed.is_set():
                    self._slot_freed.clear()
                    self._fill_slots(dispatcher)
                if poll_is_due:
                    self._send_heartbeat(dispatcher.client)
                    if self._head:
                        batches.update()
                    failing, self.heard_at = False, time.monotonic()
            except Exception as error:
                if not failing:
                    log.warning("cannot take work just now: %s", explain(error))
                failing = True
                time.sleep(POLL_SECONDS)
            self._worker.jobs.pause(TICK_SECONDS)

    def _send_heartbeat(self, client: SyncPrefectClient) -> None:
        if time.monotonic() - self._heartbeat_at > HEARTBEAT_SECONDS:
            name = f"{socket.gethostname()} {self._worker.lease.worker_id[:8]}"
            client.send_worker_heartbeat(self._pool, name, HEARTBEAT_SECONDS)
            self._heartbeat_at = time.monotonic()

    def _fill_slots(self, dispatcher: Dispatcher) -> None:
        running = self._running.copy()
        free = Counter(self._slots) - Counter(running.values())
        if not (free and self._takes_work):
            return
        for flow_run in self._due_runs(dispatcher, list(free)):
            queue = PoolQueue(flow_run.work_queue_name or "")
            if free[queue] and flow_run.id not in running:
                free[queue] -= self._take(dispatcher.client, flow_run, queue)

    def _due_runs(self, dispatcher: Dispatcher, queues: list[str]) -> list[FlowRun]:
        client, now = dispatcher.client, datetime.now(UTC)
        try:
            entries = client.get_scheduled_flow_runs_for_work_pool(self._pool, queues, now)
        except ObjectNotFound:  # Someone has deleted the work pool or one of its queues.
            self._register(client)
            return []
        runs = [entry.flow_run for entry in entries]
        if len(runs) > 1:
            # Prefect sorts by age alone. We follow the ledger, after any run started by hand.
            places = dispatcher.places()
            runs.sort(key=lambda run: places.get(str(run.parameters.get("job_id")), -1))
        return runs

    def _take(self, client: SyncPrefectClient, flow_run: FlowRun, queue: PoolQueue) -> bool:
        """Start the flow run in a thread, unless another worker is first. Return whether it did."""
        try:
            name = client.read_flow(flow_run.flow_id).name
            if not reserve(client, flow_run):
                return False
        except ObjectNotFound:  # Someone has just deleted it.
            return False
        # A flow is found by its name, so that no deployment can make this process load code.
        if name not in FLOWS:
            refusal = f"cuzk's workers run only cuzk's own flows, and {name!r} is none of them."
            client.set_flow_run_state(flow_run.id, Crashed(message=refusal))
            return False
        self._running[flow_run.id] = queue
        # The context holds Prefect's settings, with the server's address.
        arguments = (self._run, FLOWS[name], flow_run)
        threading.Thread(None, contextvars.copy_context().run, name, arguments, daemon=True).start()
        return True

    def _run(self, flow: Flow[..., Any], flow_run: FlowRun) -> None:
        try:
            if flow_run.work_queue_name == PoolQueue.INBOX and flow_run.auto_scheduled:
                self._sweep_on_schedule(flow, flow_run)
            else:
                run_here(self._worker, flow, flow_run)
        except Exception as error:  # The reconciler gives an unfinished job another run.
            log.warning("lost touch with %s: %s", flow_run.name, explain(error))
        finally:
            del self._running[flow_run.id]
            self._slot_freed.set()
            self._worker.jobs.notify()

    def _sweep_on_schedule(self, flow: Flow[..., Any], flow_run: FlowRun) -> None:
        """Leave no run for a sweep with nothing to do. Thousands a day would bury the proofs."""
        if has_files(self._worker):
            state = run_here(self._worker, flow, flow_run)
            if state is None or state.name != IDLE:
                return
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            client.delete_flow_run(flow_run.id)


def reserve(client: SyncPrefectClient, flow_run: FlowRun) -> bool:
    """Make a scheduled run Pending, which the server grants to only one worker."""
    # With its own scheduled time, the run would sleep in its slot if the clock then stepped back.
    pending: State[Any] = Pending(state_details={"scheduled_time": _LONG_AGO})
    answer = client.set_flow_run_state(flow_run.id, pending)
    if answer.status == SetStateStatus.ABORT and _has_lost_its_deployment(client, flow_run):
        # The server refuses such a run for ever. The ledger still lets only one worker prove it.
        answer = client.set_flow_run_state(flow_run.id, pending, force=True)
    if answer.status == SetStateStatus.ABORT:  # Another worker has it, or it was cancelled.
        return False
    flow_run.state = answer.state
    return answer.state is not None and answer.state.is_pending()


def _has_lost_its_deployment(client: SyncPrefectClient, flow_run: FlowRun) -> bool:
    try:
        if flow_run.deployment_id:
            client.read_deployment(flow_run.deployment_id)
    except ObjectNotFound:
        state = client.read_flow_run(flow_run.id).state
        return state is not None and state.is_scheduled()
    return False


def run_here(worker: Worker, flow: Flow[..., Any], flow_run: FlowRun) -> State[Any] | None:
    """Carry out a flow run in this thread, where the flow can find `worker`.

    Return its last state, or None if it was left unfinished.
    """
    token = current_worker.set(worker)
    try:
        state = run_flow(flow, flow_run)
        # The failures of proofs and of the inbox are reported where they happen.
        is_chore = flow_run.work_queue_name in (PoolQueue.CHORES, PoolQueue.SUBMISSIONS)
        if is_chore and state.is_failed():
            report(Trouble.FLOW_FAILED, flow.name, state.message)
        return state
    except (Abort, Pause) as signal:
        log.warning("left %s: %s", flow_run.name, str(signal) or "it was paused")
    except ObjectNotFound:
        log.warning("left %s: its flow run was deleted", flow_run.name)
    finally:
        current_worker.reset(token)
    return None
