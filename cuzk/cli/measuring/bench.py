"""The command that proves samples to time them."""

from contextlib import closing
from dataclasses import asdict, replace
from enum import StrEnum, auto
from statistics import median
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuzk.cli import options
from cuzk.cli.app import Invocation, command
from cuzk.cli.outcome import show_outcome, timings
from cuzk.errors import InputError, KeyFileError
from cuzk.storage.history.wording import duration

if TYPE_CHECKING:
    from cuzk.filecoin.registry import CircuitSpec
    from cuzk.settings import Settings
    from cuzk.storage.ledger.records import JobState

_LARGEST_UNASKED_KEY = 8 << 20
"""A missing test key is generated up to this sector size. Larger keys would fill a disk."""


class Part(StrEnum):
    SYNTHESIS = auto()


@command(options.KEYS, options.ENGINE)
def bench(
    cli: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A circuit, or msm or ntt.")],
    count: Annotated[int, typer.Option(min=1, max=100_000, help="How many samples to time.")] = 3,
    label: Annotated[
        str, typer.Option(help="The label under which to record the timings.")
    ] = "bench",
    direct: options.Direct = False,
    in_flight: Annotated[
        int, typer.Option(min=1, max=256, help="How many proofs run at once.")
    ] = 1,
    empty: options.Empty = False,
    only: Annotated[Part | None, typer.Option(help="Time only this stage.")] = None,
    size: Annotated[
        int | None, typer.Option(metavar="BITS", help="For msm and ntt: 2^BITS terms. Default: 16.")
    ] = None,
) -> None:
    """Time the proofs of new samples, from input file to verified proof, and record them.

    The key is loaded before the timing starts.
    """
    from cuzk.filecoin.by_kind import sampler_of
    from cuzk.filecoin.registry import spec_named

    primitive = name in ("msm", "ntt")
    if size is not None and not primitive:
        raise InputError("--size is for `bench msm` and `bench ntt`")
    if (primitive and only) or (in_flight > 1 and (primitive or only)):
        raise InputError("--in-flight is for whole proofs, and --only for circuits")
    if empty and primitive:
        raise InputError("--empty is for circuits")
    if empty:
        sampler_of(spec_named(name), empty)  # A PoSt is refused before its key is loaded.
    if primitive:
        _bench_primitive(cli, name, 16 if size is None else size, count)
    elif only:
        _bench_synthesis(cli, spec_named(name), count, empty)
    else:
        _bench_proofs(cli, spec_named(name), count, in_flight, direct, label, empty)


def _bench_proofs(
    cli: Invocation,
    spec: "CircuitSpec",
    count: int,
    in_flight: int,
    direct: bool,
    label: str,
    empty: bool,
) -> None:
    from cuzk.cli.measuring.benchmark import time_proofs, warm_up
    from cuzk.flows.runtime.launcher import Launcher
    from cuzk.jobs.jobs import Jobs

    def done(job: "JobState") -> None:
        cli.note(f"{job.job_id[:12]} {job.status}: {timings(job)}")

    with closing(Jobs(cli.settings)) as ledger:
        served = not direct and bool(ledger.services())
    if served and (own := [flag.name for flag in options.ENGINE if flag.name in cli.flags]):
        raise InputError(
            f"a service is running, and would prove with its own {', '.join(own)}: "
            "pass --direct or another --home"
        )
    with Launcher(cli.settings if served else with_key(cli, spec, cli.settings)) as launcher:
        cli.note("Warming up the service." if served else "Warming up.")
        warm_up(launcher, spec, direct)
        jobs, elapsed = time_proofs(
            launcher,
            spec,
            count=count,
            in_flight=in_flight,
            direct=direct,
            label=label,
            empty=empty,
            done=done,
        )
    if failed := next((job for job in jobs if job.proof is None), None):
        show_outcome(cli, failed)
    seconds = [job.timings_ms["total"] / 1000 for job in jobs]
    cli.emit(
        {"circuit": spec.name, "label": label, "direct": direct, "in_flight": in_flight}
        | _spread(seconds)
        | {"sustained_seconds": elapsed / count, "proofs_an_hour": 3600 * count / elapsed}
        | {"jobs": [job.to_json() for job in jobs]},
        f"{spec.name}, verified and recorded as {label!r}: {_listed(seconds)}",
        f"median:    {duration(median(seconds))} from file to proof, any queueing included",
        f"sustained: {duration(elapsed / count)} a proof, {3600 * count / elapsed:.0f} an hour, "
        f"with {in_flight} in flight",
    )


def _bench_synthesis(cli: Invocation, spec: "CircuitSpec", count: int, empty: bool) -> None:
    from cuzk.cli.measuring.benchmark import time_synthesis

    times = list(time_synthesis(spec, count, cli.settings.engine, empty))
    cpu_seconds, seconds = [t.cpu_seconds for t in times], [t.seconds for t in times]
    cli.emit(
        {"circuit": spec.name, "median_cpu_seconds": median(cpu_seconds)}
        | _spread(seconds)
        | {"partitions": [asdict(each) for each in times]},
        f"{spec.name}, CPU time of each checked assignment: {_listed(cpu_seconds)}",
        f"median: {duration(median(cpu_seconds))} of CPU time a partition, "
        f"in {duration(median(seconds))}",
    )


def _bench_primitive(cli: Invocation, name: str, bits: int, count: int) -> None:
    from cuzk.engine import Engine

    with Engine(cli.settings.engine) as engine:
        seconds = (engine.bench_msm if name == "msm" else engine.bench_ntt)(bits, count)
        provenance = engine.provenance()
    cli.emit(
        {"name": name, "size": bits, "provenance": provenance} | _spread(seconds),
        f"{name.upper()} of 2^{bits} on {provenance['device']}, checked: {_listed(seconds)}",
        f"median: {duration(median(seconds))}",
    )


def with_key(cli: Invocation, spec: "CircuitSpec", settings: "Settings") -> "Settings":
    """Return settings that have a key. A test key will do, unless a folder of keys is named."""
    from cuzk.engine import Engine
    from cuzk.keys.store import KeyStore

    engine = settings.engine
    if engine.params is not None:
        return settings
    engine = replace(engine, test_params=True)
    try:
        KeyStore(engine.home, None, True).locate(spec, ".params")
    except KeyFileError:
        if spec.sector_size > _LARGEST_UNASKED_KEY:
            raise
        cli.note(f"Making a test key for {spec.name}. This happens once.")
        with Engine(engine) as maker, cli.progress("Making the key") as advance:
            maker.generate_key(spec, advance)
    return replace(settings, engine=engine)


def _spread(seconds: list[float]) -> dict[str, Any]:
    return {"seconds": seconds, "median_seconds": median(seconds)}


def _listed(seconds: list[float]) -> str:
    return ", ".join(map(duration, seconds))
