"""Prints how a job ended."""

from typing import TYPE_CHECKING

import typer

from cuzk.cli.app import Invocation
from cuzk.cli.output import OutputFile
from cuzk.errors import CuzkError, InputError

if TYPE_CHECKING:
    from cuzk.storage.ledger.records import JobState

TEST_KEY = "The key is a test key: the network will not accept this proof."


def show_outcome(cli: Invocation, job: "JobState", output: OutputFile | None = None) -> None:
    """Print a finished job, and exit as its status demands."""
    if job.proof is None:
        cli.emit(job.to_json())
        cli.note(f"cuzk: job {job.job_id} {job.status}: {job.error}")
        raise typer.Exit(2 if job.bad_input else 1)
    proof = job.proof.hex()
    try:
        if output is not None:
            output.write(job.proof)
            proof = f"{len(job.proof)} bytes in {output}"
    except CuzkError as error:
        raise CuzkError(f"{error}. The proof is printed instead") from None
    finally:
        cli.emit(
            job.to_json(),
            f"job:     {job.job_id} ({job.title})",
            f"proof:   {proof}",
            f"status:  completed and verified{f', {job.redone} redone' if job.redone else ''}",
            *([f"note:    {TEST_KEY}"] if job.test_key else []),
            f"timings: {timings(job)}",
        )


def write_partition_proofs(job: "JobState", output: OutputFile | None) -> None:
    """Write the partitions' 192-byte proofs. They are the proof, unless that is an aggregate."""
    if output is None or job.proof is None:
        return
    if job.kind == "aggregate":
        raise InputError(f"job {job.job_id} is an aggregate of sectors, whose jobs have the proofs")
    output.write(job.partition_proofs or job.proof)


def timings(job: "JobState") -> str:
    return " ".join(f"{name}={ms:.0f}ms" for name, ms in job.timings_ms.items())
