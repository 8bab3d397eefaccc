"""The command that runs a saved request again."""

from cuzk.flows.cli import options
from cuzk.flows.cli.app import Invocation, command
from cuzk.flows.cli.outcome import show_outcome


@command(options.KEYS, options.ENGINE)
def replay(
    cli: Invocation,
    job: options.JobId,
    output: options.Output = None,
    direct: options.Direct = False,
    label: options.Label = None,
) -> None:
    """Prove a job's saved request again from the start, on the running service if there is one."""
    from cuzk.flows.runtime.launcher import Launcher

    file = cli.output(output)
    with Launcher(cli.settings) as launcher:
        request = launcher.jobs.request(launcher.jobs.ledger.state(job).job_id)
        direct = direct or not launcher.service()
        with cli.progress("Proving") as advance:
            state = launcher.prove(
                request, direct=direct, label=label, fresh=True, progress=advance
            )
        show_outcome(cli, state, file)
