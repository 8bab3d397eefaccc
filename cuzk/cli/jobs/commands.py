"""Commands that work with jobs without waiting: submit, status, retry and cancel."""

import gc
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.jobs import batches
from cuzk.cli.jobs.backlog import backlog_json, backlog_lines, job_table
from cuzk.cli.outcome import show_outcome, write_partition_proofs
from cuzk.cli.output import OutputFile
from cuzk.errors import InputError
from cuzk.flows.runtime.server_password import how_to_see
from cuzk.storage.history.wording import printable

if TYPE_CHECKING:
    from cuzk.jobs.jobs import Jobs
    from cuzk.storage.ledger.records import JobState

Batch = Annotated[str | None, typer.Option("--label", help="Act on every job with this label.")]
SomeJob = Annotated[
    str | None, typer.Argument(metavar="JOB", help="A job's id, or the start of one.")
]
Destination = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A file for the raw proof, or a folder for a batch's."),
]


def open_jobs(cli: Invocation) -> "closing[Jobs]":
    """Open the ledger and recover dead workers' runs, so that none is shown as running."""
    from cuzk.jobs.jobs import Jobs

    jobs = Jobs(cli.settings)
    jobs.recover()
    return closing(jobs)


@command(options.REQUEST, options.PLAIN_KEYS, options.THREADS)
def submit(
    cli: Invocation,
    inputs: options.Inputs,
    fresh: options.Fresh = False,
    label: options.Label = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="When the proof is needed, such as 90m or 06:00."),
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="Make each file a job of its own, also within a folder.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the jobs to finish.")] = False,
    output: Destination = None,
) -> None:
    """Check an input, or a batch of them, and queue it for the service."""
    from cuzk.jobs.queueing import queue_request

    if output and not wait:
        raise InputError("-o needs --wait; `cuzk status -o` collects proofs later")
    by = _understood(cli, deadline)
    if each:
        label, folder = label or batches.new_label(), batches.proof_folder(output)
        with open_jobs(cli) as jobs:
            counts = batches.submit_each(cli, jobs, inputs, label, deadline=by, fresh=fresh)
            _note_if_unattended(cli, jobs, "queued" if counts["queued"] else "")
            ended = batches.show_batch(cli, jobs, label, wait, folder)
        raise typer.Exit(
            2 if counts[batches.REFUSED] else int(wait and set(ended) != {"completed"})
        )
    file, received_at, request = cli.output(output, inputs), time.time(), cli.request(inputs)
    by = by or _understood(cli, request.deadline)
    with open_jobs(cli) as jobs:
        state = queue_request(
            jobs, request, label=label, deadline=by, fresh=fresh, received_at=received_at
        )
        if wait:
            _status_of_job(cli, jobs, state, wait, file, None)
        else:
            _show(cli, jobs, state)


def _understood(cli: Invocation, deadline: str | None) -> float | None:
    """Read a deadline, and say which moment it was taken for."""
    from cuzk.deadlines import parse_deadline, show_moment, show_span

    if (by := parse_deadline(deadline, now := time.time())) is not None:
        when = "has already passed" if by < now else f"is in {show_span(by - now)}"
        cli.note(f"The deadline, {show_moment(by)}, {when}.")
    return by


@command()
def status(
    cli: Invocation,
    job: SomeJob = None,
    label: Batch = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the jobs to finish.")] = False,
    output: Destination = None,
    check: Annotated[
        bool, typer.Option("--check", help="A health check: exit 1 unless the service is ready.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep showing what the hosts are doing, until Ctrl-C.")
    ] = False,
    partition_proofs: options.PartitionProofs = None,
) -> None:
    """Show the services and the unfinished jobs with their forecast, or one job, or one batch."""
    gc.set_threshold(50_000)  # Collections would take a third of the time for a long backlog.
    from cuzk.jobs.forecast import forecast
    from cuzk.jobs.jobs import Jobs
    from cuzk.service.lotus.health import health

    if watch:
        from cuzk.cli.jobs.watching import watch_status

        if (
            job is not None
            or label is not None
            or wait
            or output
            or check
            or partition_proofs
            or cli.json
        ):
            raise InputError("--watch takes no job's id, --json or other option of status")
        return watch_status(cli.settings, cli.console())
    if label is not None:
        if job is not None or check or partition_proofs:
            raise InputError("--label takes no job's id, --check or --partition-proofs")
        return _status_of_batch(cli, label, wait, output)
    if (job is None and (output or partition_proofs)) or (job is not None and check):
        raise InputError(
            "-o needs a job's id or --label, --partition-proofs an id, and --check takes none"
        )
    file, parts = cli.output(output), cli.output(partition_proofs, filter(None, [output]))
    if job is not None:
        with open_jobs(cli) as jobs:
            _status_of_job(cli, jobs, jobs.ledger.state(job), wait, file, parts)
        return
    jobs = Jobs(cli.settings)
    if not (obstacle := None if wait else jobs.database.obstacle()):
        jobs.recover()
    with closing(jobs):
        while wait and (unfinished := jobs.ledger.unfinished()):
            _note_if_unattended(cli, jobs, unfinished[0].status)
            for each in unfinished:
                jobs.follow(each.job_id)
        services, backlog = jobs.services(), forecast(jobs)
        lotus = health(jobs, services)
    faults = [obstacle] if obstacle else []
    if any(each["local"] and "lotus_links" in each for each in services):
        faults += [f"{miner}: {fault}" for miner, fault in lotus.faults.items()]
    for service in services:
        if service["local"]:
            faults += service.get("faults", [])
        if check and service["local"] and service["ready"] and (fault := _prefect_fault(service)):
            service["ready"] = False
            faults.append(fault)
    lines = [
        f"Service on {service['host']}, process {service['pid']}: "
        f"{'ready' if service['ready'] and not service.get('faults') else 'not ready'}, "
        + (f"UI at {service['ui']}" if service["ui"] else "with no UI")
        for service in services
    ]
    lines += [how_to_see(file) for each in services if (file := each.get("ui_password_file"))]
    cli.emit(
        {"services": services, "jobs": [each.to_json() for each in backlog.jobs]}
        | backlog_json(backlog)
        | {"faults": faults, "lotus": lotus.links},
        *(lines or ["No service is running."]),
        *lotus.lines,
        *(f"Fault: {fault}" for fault in faults),
        job_table(backlog.jobs) if backlog.jobs else "No job is unfinished.",
        *backlog_lines(backlog),
    )
    if check and (faults or not any(each["local"] and each["ready"] for each in services)):
        raise typer.Exit(1)


def _prefect_fault(service: dict[str, Any]) -> str | None:
    from cuzk.flows.runtime.server import answers

    if not (ui := service["ui"]):
        return "Prefect's server could not be started"
    return None if answers(f"{ui}/api") else f"Prefect's server at {ui} does not answer"


def _status_of_batch(cli: Invocation, label: str, wait: bool, output: Path | None) -> None:
    folder = batches.proof_folder(output)
    with open_jobs(cli) as jobs:
        _note_if_unattended(cli, jobs, "queued" if wait and jobs.ledger.unfinished() else "")
        counts = batches.show_batch(cli, jobs, label, wait, folder)
    if wait and set(counts) != {"completed"}:
        raise typer.Exit(1)


def _status_of_job(
    cli: Invocation,
    jobs: "Jobs",
    state: "JobState",
    wait: bool,
    file: OutputFile | None,
    parts: OutputFile | None,
) -> None:
    if wait:
        _note_if_unattended(cli, jobs, state.status)
        state = jobs.follow(state.job_id)
    if state.proof is not None or wait:
        show_outcome(cli, state, file)
        write_partition_proofs(state, parts)
        return
    _show(cli, jobs, state)
    if not (file or parts):
        return
    if state.finished and (earlier := jobs.ledger.last_proved(state.job_id)) and earlier.proof:
        if file:
            file.write(earlier.proof)
        write_partition_proofs(earlier, parts)
        cli.note(f"The verified proof of an earlier run was written to {file or parts}.")
    else:
        cli.note(f"It has no proof, so nothing was written to {file or parts}.")


@command()
def retry(
    cli: Invocation,
    job: SomeJob = None,
    partition: Annotated[
        int | None,
        typer.Option(metavar="N", help="Prove this partition again, even if it has finished."),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Retry every failed job, or those with --label.")
    ] = False,
    label: Batch = None,
) -> None:
    """Queue a job again, or many jobs. Tasks that have finished are not repeated."""
    if (job is None) != (failed or label is not None) or (job is None and partition is not None):
        raise InputError("give a job's id, or else --failed, --label or both")
    with open_jobs(cli) as jobs:
        if job is not None:
            _show(cli, jobs, jobs.ledger.retry(jobs.ledger.state(job).job_id, partition))
            return
        found = jobs.ledger.failed() if label is None else batches.jobs_of(jobs, label)
        wanted = ("failed",) if failed else ("failed", "cancelled")
        chosen = [each for each in found if each.status in wanted]
        _note_if_unattended(cli, jobs, "queued" if chosen else "")
        batches.apply_to(cli, chosen, jobs.ledger.retry, "queued again")


@command()
def cancel(cli: Invocation, job: SomeJob = None, label: Batch = None) -> None:
    """Stop a job, or the unfinished jobs of a batch. Their finished tasks are kept for a retry."""
    if (job is None) == (label is None):
        raise InputError("give a job's id, or else --label")
    with open_jobs(cli) as jobs:
        if label is not None:
            chosen = [each for each in batches.jobs_of(jobs, label) if not each.finished]
            # Queued jobs are cancelled first, or they would take the slots of the running ones.
            chosen.sort(key=lambda each: each.status == "running")
            batches.apply_to(cli, chosen, jobs.ledger.cancel, "cancelled")
            return
        state = jobs.ledger.cancel(jobs.ledger.state(str(job)).job_id)
    word = state.status if state.finished else "stopping"
    cli.emit(state.to_json(), f"Job {state.job_id} ({state.title}) is {word}.")


def _show(cli: Invocation, jobs: "Jobs", state: "JobState") -> None:
    from cuzk.deadlines import show_moment, show_span
    from cuzk.jobs.forecast import Forecast, forecast

    outlook = (Forecast([]) if state.finished else forecast(jobs)).of(state)
    words = [f"Job {state.job_id} ({state.title}) is {state.status}"]
    words[0] += f": {printable(state.error)}" if state.error else "."
    if outlook.eta_seconds is not None:
        words.append(f"It should be done in {show_span(outlook.eta_seconds)}.")
    if outlook.late and state.deadline:
        words.append(f"It is late for its deadline, {show_moment(state.deadline)}.")
    cli.emit(outlook._replace(job=state).to_json(), " ".join(words))
    _note_if_unattended(cli, jobs, state.status)


def _note_if_unattended(cli: Invocation, jobs: "Jobs", status: str) -> None:
    if status == "queued" and not jobs.services():
        cli.note("No service is running. `cuzk serve` will take the job, as will `cuzk prove`.")
