"""What `cuzk status` and the alerts say of the links to miners, and of the results owed."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cuzk.incidents import DAY, Incident, Trouble
from cuzk.jobs.jobs import Jobs
from cuzk.storage.ledger import interests
from cuzk.storage.ledger.interests import Interest, Party
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState

PATIENCE_SECONDS = 120.0
"""A miner may be away for this long, as when it restarts, before that is a fault."""


class Health(NamedTuple):
    links: list[dict[str, Any]]
    """Each link's state, with the ids of its jobs that are `proving`, `owed` and `held`."""
    faults: dict[str, str]
    """By the subject of their incidents."""

    @property
    def lines(self) -> list[str]:
        return [
            f"Lotus miner {_name(link)}: {link['state']}, "
            f"offering {' and '.join(link['offers']) or 'nothing'}. Calls being proved: "
            f"{len(link['proving'])}, held: {len(link['held'])}. Results owed: {len(link['owed'])}."
            for link in self.links
        ]


def is_caller(call: Interest, address: str, actor: int | None) -> bool:
    """Whether the call came from this miner. Its actor decides, since its address can change."""
    return _actor_of(call) == actor if actor is not None else call.name in ("", address)


def is_our_fault(job: JobState) -> bool:
    """Whether the job has no proof although its input may be good, and nobody cancelled it."""
    if job.status == Status.FAILED:
        return not job.bad_input or job.cause == "KeyFileError"
    return job.status == Status.COMPLETED and job.proof is None


def kills_its_worker(job: JobState | None) -> bool:
    """Such a job waits for `cuzk retry`, since each try would stop the host's PoSts as well."""
    return job is not None and job.cause == "CrashError"


def health(jobs: Jobs, services: Sequence[dict[str, Any]]) -> Health:
    links = [_with_no_jobs(link) for each in services for link in each.get("lotus_links", ())]
    has_head = any("lotus_links" in each for each in services)
    # A miner that has not said who it is may turn out to be the one that a result is owed to.
    all_known = has_head and all(link["identified"] for link in links)
    late = set()
    for call, job in interests.wanting(jobs.database, Party.LOTUS):
        link = next((e for e in links if is_caller(call, e["address"], e["miner_id"])), None)
        if link is None:
            state = "not configured" if all_known else "not joined"
            gone = {"address": call.name, "miner_id": _actor_of(call), "state": state}
            links.append(link := _with_no_jobs(gone | {"offers": [], "fault": None}))
        group = "proving" if not job.finished else "held" if is_our_fault(job) else "owed"
        link[group].append(job.job_id)
        if group == "owed" and time.time() - (job.finished_at or 0) >= PATIENCE_SECONDS:
            late.add(_name(link))
    faults = {f"Lotus miner {_name(link)}": _fault(link, _name(link) in late) for link in links}
    return Health(links, {name: fault for name, fault in faults.items() if fault})


def broken_links(jobs: Jobs) -> Iterator[Incident]:
    services = [each for each in jobs.services() if each["ready"]]
    if any(each["local"] for each in services):
        for subject, fault in health(jobs, services).faults.items():
            yield Incident(Trouble.UNDELIVERED, subject, fault, lasts=DAY / 4)


def _fault(link: dict[str, Any], is_late: bool) -> str | None:
    if link["state"] == "not configured":
        return (
            f"it waits for {_listed(link['owed'] + link['held'] + link['proving'])}, but is not in "
            "lotus_miner. Add it again, or give those up with `cuzk cancel`"
        )
    if link["fault"]:
        return str(link["fault"])
    if link["held"]:
        return (
            f"it waits for {_listed(link['held'])}, which failed through no fault of the input. "
            "`cuzk status JOB` says why, and `cuzk cancel JOB` hands it back"
        )
    if is_late and link["state"] == "joined":
        return f"it has not taken the result of {_listed(link['owed'])}; the service's log says why"
    return None


def _actor_of(call: Interest) -> int | None:
    actor: int | None = call.details.get("actor") or call.details["miner_id"]
    return actor


def _with_no_jobs(link: dict[str, Any]) -> dict[str, Any]:
    return link | {"proving": [], "owed": [], "held": []}


def _name(link: dict[str, Any]) -> str:
    actor = link["miner_id"] and f"f0{link['miner_id']}"
    return " at ".join(filter(None, (actor, link["address"])))


def _listed(job_ids: Sequence[str]) -> str:
    more = f" and {len(job_ids) - 5} more" if len(job_ids) > 5 else ""
    return f"job {', '.join(each[:8] for each in job_ids[:5])}{more}"
