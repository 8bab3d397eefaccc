"""Commands that work with jobs without waiting: submit, status, retry and cancel."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from cuzk.errors import InputError
from cuzk.flows.cli import options
from cuzk.flows.cli.app import Invocation, command
from cuzk.flows.cli.outcome import show_outcome, write_partition_proofs
from cuzk.flows.cli.output import OutputFile
from cuzk.flows.cli.tables import table

if TYPE_CHECKING:
    from cuzk.storage.jobs import Jobs
    from cuzk.storage.ledger.records import JobState


def open_jobs(cli: Invocation) -> "closing[Jobs]":
    """With the runs of dead workers already marked, so that none is shown as running."""
    from cuzk.storage.jobs import Jobs

    jobs = Jobs(cli.settings)
    jobs.recover()
    return closing(jobs)


@command(options.REQUEST, options.KEYS, options.THREADS)
def submit(
    cli: Invocation,
    inputs: options.Inputs,
    fresh: options.Fresh = False,
    label: options.Label = None,
) -> None:
    """Check an input and queue it for the service."""
    from cuzk.flows.runtime.launcher import Launcher

    with Launcher(cli.settings) as launcher:
        _show(cli, launcher.jobs, launcher.submit(cli.request(inputs), label, fresh))


@command()
def status(
    cli: Invocation,
    job: Annotated[str | None, typer.Argument(metavar="JOB", help="One job's id.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Until the job, or all, finish.")] = False,
    output: options.Output = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 unless this home's service is ready.")
    ] = False,
    partition_proofs: options.PartitionProofs = None,
) -> None:
    """Show the services and the unfinished jobs, or one job."""
    if (job is None and (output or partition_proofs)) or (job is not None and check):
        raise InputError("-o needs a job's id, as does --partition-proofs, and --check takes none")
    file, parts = cli.output(output), cli.output(partition_proofs, filter(None, [output]))
    with open_jobs(cli) as jobs:
        if job is not None:
            _status_of_job(cli, jobs, jobs.ledger.state(job), wait, file, parts)
            return
        while (unfinished := jobs.ledger.unfinished()) and wait:
            _note_if_unattended(cli, jobs, unfinished[0])
            jobs.follow(unfinished[0].job_id)
        services = jobs.services()
    lines = [
        f"Service on {service['host']}, process {service['pid']}: "
        f"{'ready' if service['ready'] else 'not ready'}, UI at {service['ui']}"
        for service in services
    ]
    rows = [(state.job_id, state.status, state.title, state.host) for state in unfinished]
    cli.emit(
        {"services": services, "jobs": [state.to_json() for state in unfinished]},
        *(lines or ["No service is running."]),
        table(("job", "status", "what", "host"), rows) if rows else "No job is unfinished.",
    )
    if check and not any(service["local"] and service["ready"] for service in services):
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
        _note_if_unattended(cli, jobs, state)
        state = jobs.follow(state.job_id)
    if state.proof is not None or wait:
        show_outcome(cli, state, file)
        write_partition_proofs(state, parts)
        return
    _show(cli, jobs, state)
    if file or parts:
        cli.note(f"It has no proof, so nothing was written to {file or parts}.")


@command()
def retry(
    cli: Invocation,
    job: options.JobId,
    partition: Annotated[
        int | None, typer.Option(metavar="N", help="Prove this one again, finished or not.")
    ] = None,
) -> None:
    """Queue a job's unfinished tasks again."""
    with open_jobs(cli) as jobs:
        _show(cli, jobs, jobs.ledger.retry(jobs.ledger.state(job).job_id, partition))


@command()
def cancel(cli: Invocation, job: options.JobId) -> None:
    """Stop a job. Its finished tasks are kept."""
    with open_jobs(cli) as jobs:
        state = jobs.ledger.cancel(jobs.ledger.state(job).job_id)
    word = state.status if state.finished else "stopping"
    cli.emit(state.to_json(), f"Job {state.job_id} ({state.title}) is {word}.")


def _show(cli: Invocation, jobs: "Jobs", state: "JobState") -> None:
    reason = f": {state.error}" if state.error else "."
    cli.emit(state.to_json(), f"Job {state.job_id} ({state.title}) is {state.status}{reason}")
    _note_if_unattended(cli, jobs, state)


def _note_if_unattended(cli: Invocation, jobs: "Jobs", state: "JobState") -> None:
    if state.status == "queued" and not jobs.services():
        cli.note("No service is running. `cuzk serve` will take the job, as will `cuzk prove`.")
