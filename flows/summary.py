"""The scheduled flow that says what the last day came to."""

import socket
import time
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.states import Completed, Failed

from cuzk.jobs.worker import this_worker
from cuzk.notifier import Message, Notifier
from cuzk.settings.values import duration


@flow(name="summary", persist_result=False)
def summary(since: str | None = None) -> State[Any]:
    """As `cuzk summary`, into an artifact and to the addresses of `notify`. `since` is a duration
    such as 12h, and by default `summary_period`."""
    from cuzk.jobs.period import read_period

    worker, now = this_worker(), time.time()
    try:
        seconds = duration(since) if since else worker.settings.summary_period
    except ValueError as error:
        return Failed(message=f"since: {error}")
    period = read_period(worker.jobs, now - max(seconds, 1), now)
    lines = period.lines()
    get_run_logger().info("%s", "\n".join(lines))
    # The message is sent before the artifact, since it is wanted most when Prefect is in trouble.
    title = f"cuzk on {socket.gethostname()}: {period.headline}"
    failed = Notifier(worker.settings).send(Message(title, "\n".join(lines), "summary"))
    # The artifact is a table because Markdown would act on whatever an error quotes.
    create_table_artifact([{"summary": line} for line in lines], "summary", period.headline)
    if failed:
        return Failed(
            message="; ".join(f"not sent to {to.name}: {why}" for to, why in failed.items())
        )
    return Completed(message=f"{period.headline}.")
