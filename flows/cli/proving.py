"""Commands that make or check a proof: demo, prove and verify."""

import secrets
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cuzk.errors import InputError, InvalidProofError, KeyFileError
from cuzk.flows.cli import options
from cuzk.flows.cli.app import Invocation, command
from cuzk.flows.cli.outcome import TEST_KEY, show_outcome

_LONGEST_PROOF_FILE = 16 << 20


@command(options.ENGINE)
def demo(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A circuit.")] = "porep-2k",
    direct: options.Direct = False,
) -> None:
    """Make a test key and a sample, prove it through the flow, and verify the proof."""
    from cuzk.filecoin.registry import spec_named
    from cuzk.filecoin.statement import load_statement, make_sample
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
) -> None:
    """Prove an input and wait, on the running service if there is one."""
    from cuzk.flows.runtime.launcher import Launcher

    file = cli.output(output, inputs)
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


@command(options.REQUEST, options.KEYS, options.THREADS)
def verify(
    cli: Invocation,
    inputs: options.Inputs,
    proof: Annotated[Path, typer.Option(metavar="FILE", help="The proof, raw or in hex.")],
) -> None:
    """Check a proof against an input's public data. Needs only the verifying key."""
    from cuzk.filecoin.statement import load_statement
    from cuzk.keys.store import KeyStore
    from cuzk.verdict import find_fault

    engine, data = cli.settings.engine, _read_proof(proof)
    statement = load_statement(cli.request(inputs), engine.threads)
    keys = KeyStore(engine.home, engine.params, engine.test_params)
    problem = find_fault(keys, statement, data)
    test_key = not keys.find_verifying_key(statement.spec).official
    verdict = f"The proof is not valid: {problem}." if problem else "The proof is valid."
    facts = {"valid": not problem, "circuit": statement.spec.name, "test_key": test_key}
    cli.emit(facts | {"error": problem}, verdict, *[TEST_KEY] * (test_key and not problem))
    if problem:
        raise typer.Exit(1)


def _read_proof(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_LONGEST_PROOF_FILE)
    except OSError as error:
        raise InputError(f"cannot read the proof {path}: {error.strerror}") from None
    # A raw proof starts with a byte above 0x7f, and never with a byte order mark and then hex.
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return bytes.fromhex(text.strip().lower().removeprefix("0x"))
    except ValueError:
        return data
