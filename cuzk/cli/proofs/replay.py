"""The command that runs a saved request again."""

from typing import TYPE_CHECKING

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.outcome import show_outcome

if TYPE_CHECKING:
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.storage.ledger.records import JobState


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
        job_id = launcher.jobs.ledger.state(job).job_id
        show_outcome(cli, replay_job(cli, launcher, job_id, direct, label), file)


def replay_job(
    cli: Invocation,
    launcher: "Launcher",
    job_id: str,
    direct: bool = False,
    label: str | None = None,
) -> "JobState":
    from cuzk.service.switching.answers import note_replay

    request, direct = launcher.jobs.request(job_id), direct or not launcher.service()
    with cli.progress("Proving") as advance:
        state = launcher.prove(request, direct=direct, label=label, fresh=True, progress=advance)
    note_replay(launcher.jobs, job_id, request, state)
    return state
