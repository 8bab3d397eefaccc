"""The command that runs a saved request again."""

from flows.cli import options
from flows.cli.app import Invocation, command
from flows.cli.outcome import show_outcome


@command(options.KEYS, options.ENGINE)
def replay(
    cli: Invocation,
    job: options.JobId,
    output: options.Output = None,
    direct: options.Direct = False,
    label: options.Label = None,
) -> None:
    """Prove a job's saved request again from the start, on the running service if there is one."""
    from flows.prover import RecordingProver

    file = cli.output(output)
    with RecordingProver(cli.settings) as prover:
        request = prover.jobs.request(prover.jobs.ledger.state(job).job_id)
        direct = direct or not prover.service()
        with cli.progress("Proving") as advance:
            state = prover.prove(request, direct=direct, label=label, fresh=True, progress=advance)
        show_outcome(cli, state, file)
