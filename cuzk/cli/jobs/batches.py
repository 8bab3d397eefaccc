"""Many jobs under one label: submitting them, following them, and collecting their proofs."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from cuzk.cli.app import Invocation
from cuzk.cli.jobs.backlog import backlog_json, backlog_lines, job_table
from cuzk.errors import CuzkError, InputError, ResourceError
from cuzk.storage.history.wording import printable

if TYPE_CHECKING:
    from cuzk.jobs.jobs import Jobs
    from cuzk.storage.ledger.batches import Member
    from cuzk.storage.ledger.records import JobState

REFUSED = "refused"
"""This stands in place of a status for a file that did not become a job."""
_LOOK_SECONDS = 0.5
_MOST_LINES = 20


def new_label() -> str:
    return f"batch-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def submit_each(
    cli: Invocation, jobs: "Jobs", inputs: Sequence[Path], label: str, **options: Any
) -> Counter[str]:
    """Submit each file as a job, and return how many of the files have each status.

    A file that is refused stays in the batch with its reason, and does not hold up the others.
    """
    from cuzk.jobs.queueing import queue_request
    from cuzk.storage.ledger import batches

    paths = list(dict.fromkeys(path for given in inputs for path in _files(cli, given)))
    counts: Counter[str] = Counter()
    with cli.progress("Submitting", lines=True) as advance:
        for done, path in enumerate(paths, start=1):
            job_id, reason, received_at = None, None, time.time()
            try:
                request = cli.request([path])
                job = queue_request(jobs, request, label=label, received_at=received_at, **options)
                job_id = job.job_id
                counts[job.status] += 1
            except (InputError, ResourceError) as error:
                reason = str(error)
                counts[REFUSED] += 1
            batches.join(jobs.database, label, job_id, str(path.absolute()), reason)
            advance(done, len(paths))
    return counts


def jobs_of(jobs: "Jobs", label: str) -> list["JobState"]:
    from cuzk.storage.ledger.batches import members

    return list(
        {each.job.job_id: each.job for each in members(jobs.database, label) if each.job}.values()
    )


def apply_to(
    cli: Invocation, chosen: Sequence["JobState"], change: Callable[[str], "JobState"], done: str
) -> None:
    """Apply `change` to each job. A job that refuses it is named, and the rest go on."""
    changed, refused = [], []
    for job in chosen:
        try:
            changed.append(change(job.job_id).to_json())
        except InputError as error:
            refused.append({"job_id": job.job_id, "error": str(error)})
    cli.emit(
        {"jobs": changed, REFUSED: refused},
        *(printable(each["error"]) for each in refused),
        f"Jobs {done}: {len(changed)}.",
    )
    if refused:
        raise typer.Exit(1)


def proof_folder(path: Path | None) -> Path | None:
    """Create the folder for a batch's proofs, so that a bad path is refused before the work."""
    if path is not None:
        try:
            path.mkdir(parents=True, exist_ok=True)
            problem = None if os.access(path, os.W_OK | os.X_OK) else "it is read-only"
        except OSError as error:
            problem = "it is not a folder" if path.exists() else error.strerror
        if problem:
            raise InputError(f"cannot write a batch's proofs in {path}: {problem}")
    return path


def show_batch(
    cli: Invocation, jobs: "Jobs", label: str, wait: bool = False, folder: Path | None = None
) -> Counter[str]:
    """Print a batch, and return how many of its members have each status.

    The command exits if a proof could not be written.
    """
    from cuzk.jobs.forecast import Forecast, forecast
    from cuzk.storage.ledger import batches

    collector = _Collector(folder)
    members = batches.members(jobs.database, label)
    if wait:
        _wait(cli, jobs, members, collector)
        members = batches.members(jobs.database, label)
    for member in members:
        collector.take(member)
    ours = {member.job.job_id for member in members if member.job}
    backlog = Forecast([each for each in forecast(jobs).jobs if each.job.job_id in ours])
    outlooks = {each.job.job_id: each for each in backlog.jobs}
    counts = Counter(map(_status, members))
    faults = [
        printable(f"{each.name}: {_status(each)}: {each.job.error if each.job else each.error}")
        for each in members
        if _status(each) in (REFUSED, "failed")
    ]
    entries = [
        (outlooks.get(job.job_id) or Forecast([]).of(job)).to_json()
        | {"file": each.source, "proof_file": collector.written.get(_key(each))}
        for each in members
        if (job := each.job)
    ]
    refused = [{"file": each.source, "error": each.error} for each in members if not each.job]
    cli.emit(
        {"label": label, "counts": dict(counts), "services": jobs.services()}
        | backlog_json(backlog)
        | {"jobs": entries, REFUSED: refused},
        *([job_table(backlog.jobs, _MOST_LINES)] if backlog.jobs else []),
        *faults,
        printable(f"Batch {label}: {', '.join(f'{n} {status}' for status, n in counts.items())}."),
        *backlog_lines(backlog),
        *([printable(f"Proofs in {folder}: {len(collector.written)}.")] if folder else []),
    )
    for fault in collector.faults.values():
        cli.note(f"cuzk: {fault}")
    if collector.faults:
        raise typer.Exit(1)
    return counts


class _Collector:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.written: dict[str, str] = {}
        self.faults: dict[str, str] = {}

    def take(self, member: "Member") -> None:
        from cuzk.jobs.inbox import proof_path, write_proof

        key, job = _key(member), member.job
        if self._folder and job and job.proof and key not in self.written:
            try:
                path = proof_path(self._folder, member.name)
                if path.is_file() and path.read_bytes() != job.proof:  # It keeps its name.
                    path = proof_path(self._folder, member.name, job.job_id)
                write_proof(path, job.proof)
                self.written[key] = str(path)
                self.faults.pop(key, None)
            except OSError as error:
                where = error.filename2 or error.filename or self._folder
                self.faults[key] = printable(f"cannot write {where}: {error.strerror}")


def _wait(
    cli: Invocation, jobs: "Jobs", members: Sequence["Member"], collector: _Collector
) -> None:
    """Wait for the members. Each proof is written as it comes, so Ctrl-C loses none of them."""
    from cuzk.jobs.jobs import RESTART_SECONDS
    from cuzk.storage.ledger.models import UNFINISHED, Status

    left = [(member, member.job.job_id) for member in members if member.job]
    total, attended = len(left), time.monotonic()
    with cli.progress("Proving", lines=True) as advance:
        while True:
            statuses = jobs.ledger.statuses([job_id for _, job_id in left])
            for member, job_id in left:
                if statuses[job_id] == Status.COMPLETED:
                    collector.take(member._replace(job=jobs.ledger.state(job_id)))
            left = [each for each in left if statuses[each[1]] in UNFINISHED]
            advance(total - len(left), total)
            if not left:
                return
            jobs.pause(_LOOK_SECONDS)
            jobs.recover()
            if Status.RUNNING in statuses.values() or jobs.services():
                attended = time.monotonic()
            elif time.monotonic() - attended > RESTART_SECONDS:
                raise CuzkError(
                    f"no service is running. The batch's last {len(left)} jobs stay queued for the "
                    "next `cuzk serve`"
                )


def _files(cli: Invocation, given: Path) -> Iterator[Path]:
    if not given.is_dir():
        yield given
        return
    try:
        entries = sorted(path for path in given.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {given}: {error.strerror}") from None
    # A broken link is kept in the list, so that it is refused by name.
    files = [path for path in entries if path.is_file() or not path.exists()]
    if not files:
        raise InputError(f"the folder {given} has no files")
    for path in sorted(set(entries) - set(files)):
        cli.note(printable(f"Leaving out {path}, which is no ordinary file."))
    yield from files


def _status(member: "Member") -> str:
    return member.job.status.value if member.job else REFUSED


def _key(member: "Member") -> str:
    return member.source or member.name
