"""The work pool, its queues and the deployments."""

import inspect
from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import Any, Final
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter, WorkQueueFilter
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, PrefectHTTPStatusError
from prefect.states import Crashed

from cuzk.flows.aggregate import aggregate
from cuzk.flows.inbox import sweep_inbox
from cuzk.flows.prove import prove
from cuzk.flows.prune import prune
from cuzk.flows.regressions import check_regressions
from cuzk.flows.runtime.prefect_internals import parameter_schema
from cuzk.flows.submit import submit_files
from cuzk.flows.summary import summary
from cuzk.settings import Settings, values

WORKER_TYPE = "cuzk"
_QUEUES: Final = "/work_pools/{work_pool_name}/queues"
FLOWS: dict[str, Flow[..., Any]] = {
    flow.name: flow
    for flow in (prove, sweep_inbox, submit_files, aggregate, prune, check_regressions, summary)
}


class PoolQueue(StrEnum):
    """A work queue with slots of its own, so that nothing waits behind a backlog of sealing."""

    URGENT = "urgent"
    CHORES = "chores"
    SEALING = "sealing"
    INBOX = "inbox"
    SUBMISSIONS = "submissions"
    """These runs have many slots, because each may be waiting for its job."""


HEAD_SLOTS = {PoolQueue.CHORES: 1, PoolQueue.INBOX: 1, PoolQueue.SUBMISSIONS: 64}
"""Only `cuzk serve` takes these queues' runs, since they read its folders."""


def register_proving(client: SyncPrefectClient, settings: Settings) -> UUID:
    pool = settings.work_pool
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=pool, type=WORKER_TYPE))
    for priority, queue in enumerate(PoolQueue, start=1):
        try:
            body = {"name": queue.value, "priority": priority}
            client.request("POST", _QUEUES, path_params={"work_pool_name": pool}, json=body)
        except PrefectHTTPStatusError as error:
            if error.response.status_code != 409:
                raise
    return _deploy(client, pool, prove, PoolQueue.SEALING)


def register_chores(client: SyncPrefectClient, settings: Settings) -> None:
    pool = settings.work_pool
    clear_chores(client, pool, ["SCHEDULED", "PENDING", "RUNNING"])
    _deploy(client, pool, prune, PoolQueue.CHORES, settings.prune_schedule)
    _deploy(client, pool, check_regressions, PoolQueue.CHORES, settings.regression_schedule)
    _deploy(client, pool, aggregate, PoolQueue.CHORES, settings.aggregate_schedule)
    _deploy(client, pool, summary, PoolQueue.CHORES, settings.summary_schedule)
    _deploy(client, pool, submit_files, PoolQueue.SUBMISSIONS)
    if settings.inbox:
        _deploy(client, pool, sweep_inbox, PoolQueue.INBOX, settings.inbox_schedule)
    else:
        with suppress(ObjectNotFound):
            stale = client.read_deployment_by_name(f"{sweep_inbox.name}/{pool}")
            client.delete_deployment(stale.id)


def clear_chores(client: SyncPrefectClient, pool: str, states: list[str]) -> None:
    """Clear away the scheduled flows' runs that are in one of `states`.

    Those that the last service left unfinished become Crashed. Those that Prefect scheduled are
    deleted, and it schedules them anew. That drops any that fell due while no service ran, and
    corrects their times after the clock has stepped back.
    """
    unfinished = {"state": {"type": {"any_": states}}}
    kept = 0
    while runs := client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(unfinished),
        work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
        work_queue_filter=WorkQueueFilter.model_validate({"name": {"any_": [*HEAD_SLOTS]}}),
        offset=kept,
    ):
        for run in runs:
            with suppress(ObjectNotFound):
                if run.state_type != StateType.SCHEDULED:
                    client.set_flow_run_state(run.id, Crashed(message="Its worker died."), True)
                elif run.auto_scheduled:
                    client.delete_flow_run(run.id)
                else:
                    kept += 1


def _deploy(
    client: SyncPrefectClient,
    pool: str,
    flow: Flow[..., Any],
    queue: PoolQueue,
    schedule: str | None = None,
) -> UUID:
    return client.create_deployment(
        client.create_flow(flow),
        name=pool,
        description=(inspect.getdoc(flow.fn) or "").partition("\nArgs:")[0].strip(),
        # Without an entry point, the UI calls a deployment deprecated and hides its description.
        entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
        schedules=[_schedule(schedule)] if schedule else [],
        work_pool_name=pool,
        work_queue_name=queue.value,
        parameter_openapi_schema=_form(flow),
        enforce_parameter_schema=True,
    )


def _form(flow: Flow[..., Any]) -> dict[str, Any]:
    """Return the flow's parameter schema, without null as a type of the optional fields.

    The UI would show a tab "None" for each such field. The server accepts null without it.
    """
    schema = parameter_schema(flow)
    for field in schema["properties"].values():
        if {"type": "null"} in field.get("anyOf", ()):
            [kind] = (each for each in field.pop("anyOf") if each != {"type": "null"})
            field.update(kind)
            field.pop("default", None)
    return schema


def _schedule(text: str) -> DeploymentScheduleCreate:
    if len(text.split()) > 2:
        return DeploymentScheduleCreate(schedule=CronSchedule(cron=text))
    interval = timedelta(seconds=values.duration(text))
    return DeploymentScheduleCreate(schedule=IntervalSchedule(interval=interval))
