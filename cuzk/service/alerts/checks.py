"""Looks for the incidents that raise no error: a disk that fills, and a job that will be late."""

import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuzk.deadlines import show_moment, show_span
from cuzk.incidents import DAY, Incident, Trouble
from cuzk.jobs.forecast import forecast
from cuzk.jobs.inbox import outbox_of
from cuzk.jobs.jobs import Jobs
from cuzk.settings import Settings
from cuzk.settings.values import show_size


def low_disks(settings: Settings) -> Iterator[Incident]:
    """Yield one incident for each file system that cuzk writes to and that is nearly full."""
    store = settings.store_url if "://" not in (settings.store_url or "") else None
    folders = (settings.engine.home, store, settings.inbox, settings.inbox and outbox_of(settings))
    seen = set()
    for folder in (Path(each) for each in folders if each):
        with suppress(OSError):
            device, usage = folder.stat().st_dev, shutil.disk_usage(folder)
            if device not in seen and usage.free < settings.disk_reserve:
                yield Incident(
                    Trouble.DISK_LOW,
                    f"{socket.gethostname()}:{folder}",
                    f"its disk has {show_size(usage.free)} free of {show_size(usage.total)}, "
                    f"and disk_reserve is {show_size(settings.disk_reserve)}",
                    lasts=DAY / 4,
                )
            seen.add(device)


def late_jobs(jobs: Jobs) -> Iterator[Incident]:
    for each in forecast(jobs).jobs if jobs.ledger.has_deadlines() else ():
        if each.late and (deadline := each.job.deadline):
            known = each.eta_seconds is not None and deadline > time.time()
            outlook = f"needs about {show_span(each.eta_seconds or 0)} more" if known else "is late"
            message = f"job {each.job.job_id} {outlook}; its deadline is {show_moment(deadline)}"
            yield Incident(
                Trouble.DEADLINE_AT_RISK, each.job.subject, message, each.job.job_id, DAY
            )
