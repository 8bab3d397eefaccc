"""Commands that make a proof: demo and prove."""

import secrets
import time
from dataclasses import replace
from typing import Annotated

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.outcome import show_outcome, write_partition_proofs
from cuzk.errors import InvalidProofError, KeyFileError


@command(options.ENGINE)
def demo(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A circuit.")] = "porep-2k",
    direct: options.Direct = False,
) -> None:
    """Try cuzk out: make a test key and a small sample, prove it, and verify the proof."""
    from cuzk.filecoin.by_kind import load_statement, make_sample
    from cuzk.filecoin.registry import spec_named
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.verdict import find_fault

    spec = spec_named(name)
    engine = replace(cli.settings.engine, params=None, test_params=True)
    with Launcher(replace(cli.settings, engine=engine), use_service=False) as launcher:
        if not direct:
            launcher.start_server()
        try:
            launcher.engine.keys.find(spec)
        except KeyFileError:
            cli.note(f"Making a test key for {spec.name}. This happens once.")
            with cli.progress("Making the key") as advance:
                launcher.engine.generate_key(spec, advance)
        seed = secrets.randbelow(10**9)
        cli.note(f"Proving the {spec.name} sample with seed {seed}.")
        request = make_sample(spec, seed, engine.threads)
        with cli.progress("Proving") as advance:
            job = launcher.prove(request, direct=direct, label="demo", progress=advance)
        if job.proof and find_fault(launcher.engine.keys, load_statement(request), job.proof):
            raise InvalidProofError(f"the stored proof of job {job.job_id} does not verify")
        show_outcome(cli, job)


@command(options.REQUEST, options.KEYS, options.ENGINE)
def prove(
    cli: Invocation,
    inputs: options.Inputs,
    output: options.Output = None,
    direct: options.Direct = False,
    fresh: options.Fresh = False,
    label: options.Label = None,
    partition_proofs: options.PartitionProofs = None,
) -> None:
    """Prove an input and wait, on the running service if there is one."""
    from cuzk.flows.runtime.launcher import Launcher

    file = cli.output(output, inputs)
    parts = cli.output(partition_proofs, [*inputs, *filter(None, [output])])
    started, request = time.time(), cli.request(inputs)
    with Launcher(cli.settings) as launcher:
        if not direct and (service := launcher.service()):
            ignored = [flag.name for flag in options.ENGINE if flag.name in cli.flags]
            aside = f", with its own {', '.join(ignored)}" if ignored else ""
            cli.note(f"Proving on the service at {service['ui']}{aside}")
        with cli.progress("Proving") as advance:
            job = launcher.prove(request, direct=direct, label=label, fresh=fresh, progress=advance)
        if job.proof and job.finished_at and job.finished_at < started:
            cli.note("This input is already proved, so this is its stored proof; see --fresh.")
        show_outcome(cli, job, file)
        write_partition_proofs(job, parts)
