"""Every setting. One called `name` is also the variable CUZK_NAME and the TOML key `name`.

A field's type says which spellings it takes. Sizes are in bytes and durations in seconds, and None
leaves the choice to cuzk.
"""

import os
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from cuzk.backends.limits import ADDER_WAVES, AFFINE_ROUNDS, WINDOW_BITS
from cuzk.errors import InputError
from cuzk.settings import values as v

GIB = 2**30
FIXED_SETTINGS = ("home", "params", "test_params", "derived_params", "backend", "devices")
"""A running engine cannot change these."""
PLACEMENT_SETTINGS = (
    "plain_key",
    "pinning",
    "b_g2",
    "vram",
    "pinned_budget",
    "reserved_devices",
    "page_cache",
)
"""A change to one of these makes it load its keys again."""
_GATEWAYS = (
    "https://proofs.filecoin.io/ipfs/",  # Lotus's
    "https://pub-08ae819c828244bdbe5f615fd8c5e144.r2.dev/ipfs/",  # Curio's
)


def setting(default: Any, meaning: str, *, secret: bool = False) -> Any:
    """A field, with its default or what makes that. A secret is never shown."""
    given: dict[str, Any] = {"default_factory" if callable(default) else "default": default}
    return field(**given, repr=not secret, metadata={"meaning": meaning, "secret": secret})


def default_home() -> Path:
    return Path(os.environ.get("CUZK_HOME") or "~/.cuzk").expanduser()


def _within(allowed: range) -> Any:
    return Field(ge=allowed[0], le=allowed[-1])


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    home: v.Location = setting(default_home, "The folder of cuzk's own state.")
    params: v.Auto[v.Location] = setting(None, "The folder of keys, if not where Lotus keeps them.")
    test_params: v.Switch = setting(False, "Accept keys that are not Filecoin's official ones.")
    derived_params: v.Auto[v.Location] = setting(
        None, "The folder of derived keys, if not derived in the home."
    )
    plain_key: v.Switch = setting(
        False, "Prove with the plain key, even if there is a derived one."
    )

    backend: v.Word[Literal["auto", "cuda", "cpu"]] = setting(
        "auto", "What proves: auto, cuda or cpu."
    )
    # One that is named twice becomes two logical devices.
    devices: v.Listed[Annotated[v.Whole, Field(le=255)]] = setting(
        (), "CUDA ordinals; empty means all."
    )
    reserved_devices: v.Reservations = setting(
        dict, "Positions in devices, each with its only kinds."
    )
    threads: Annotated[v.Count | None, v.none_if("", "auto", "0")] = setting(None, "CPU threads.")

    vram: v.Budget = setting(None, "The most memory to use on each device.")
    pinned_budget: v.Budget = setting(None, "The most host memory for keys.")
    working_memory_budget: v.Budget = setting(None, "The most host memory for assignments.")
    page_cache: v.Switch = setting(True, "Read keys through the kernel's page cache.")

    batch_partitions: v.Count = setting(16, "Partitions that may share a pass over a key.")
    max_batch_size: v.Count = setting(1, "Sectors that may share a batch.")
    max_batch_wait_ms: v.Whole = setting(0, "How long a sector may wait for its batch to fill.")

    cpu_fallback: v.Switch = setting(
        False, "Finish a job on the CPU when a card runs out of memory."
    )
    stall_timeout: v.Period = setting(
        300.0, "A busy card that makes no progress for this long is lost."
    )

    pinning: v.Word[Literal["once", "none"]] = setting(
        "once", "Whether keys in host memory are pinned."
    )
    arena_reuse: v.Switch = setting(True, "Keep device memory from one proof to the next.")
    b_g2: v.Word[Literal["device", "cpu"]] = setting(
        "device", "Where the G2 sum runs: device or cpu."
    )
    window_bits: v.Auto[Annotated[v.Whole, _within(WINDOW_BITS)]] = setting(
        None, "The widest MSM window."
    )
    affine_rounds: v.Auto[Annotated[v.Whole, _within(AFFINE_ROUNDS)]] = setting(
        None, "Rounds of affine additions in an MSM."
    )
    # In multiples of the threads that the card holds.
    adder_waves: v.Auto[Annotated[v.Whole, _within(ADDER_WAVES)]] = setting(
        None, "Launch size of the batched additions."
    )
    overlap: v.Switch = setting(True, "Synthesise ahead of the device.")

    @property
    def cache(self) -> Path:
        """Compiled kernels and traced circuits."""
        return self.home / "cache"


@dataclass(frozen=True, kw_only=True)
class Settings:
    engine: EngineSettings = field(default_factory=EngineSettings)
    sources: dict[str, str] = field(default_factory=dict, compare=False)
    """Where each value that is not a default came from."""
    ignored: tuple[str, ...] = ()
    """Keys of the file that mean nothing here."""

    total_budget: v.Budget = setting(
        None, "The most host memory for keys and assignments together."
    )
    safety_margin: v.Budget = setting(None, "Host memory to leave free when total_budget is auto.")
    preload: v.Listed[v.CircuitName] = setting(
        (), "Circuits whose keys the service loads before it is ready."
    )
    required: v.Listed[v.CircuitName] = setting(
        (), "Circuits without which the service is not ready, if not the preloaded and WinningPoSt."
    )
    log_format: v.Word[Literal["text", "json"]] = setting("text", "How a service logs.")
    log_level: v.LogLevel = setting("info", "debug, info, warning or error.")
    gateway: v.Text = setting(_GATEWAYS[0], "Where `params fetch` downloads from first.")
    gateways: v.Listed[v.Text] = setting(_GATEWAYS, "Those that it falls back to, in turn.")

    listen: v.GrpcAddress = setting("127.0.0.1:9820", "gRPC: HOST:PORT or unix:///PATH.")
    socket_mode: v.FileMode = setting("600", "Permissions of the gRPC socket.")
    metrics_listen: Annotated[v.HostAndPort | None, v.none_if("", "auto", "off")] = setting(
        "127.0.0.1:9821",
        "HOST:PORT for the status page, /ready, /live, /metrics and /status over HTTP, or off.",
    )
    allowed_networks: v.Listed[v.Network] = setting(
        (), "Networks whose callers are served, besides loopback."
    )
    tls_cert: v.Auto[v.Location] = setting(None, "The service's certificate, in PEM.")
    tls_key: v.Auto[v.Location] = setting(None, "That certificate's key.")
    tls_client_ca: v.Auto[v.Location] = setting(
        None, "Callers need TLS, and a certificate from an authority in this file."
    )
    max_queued_jobs: Annotated[v.Whole, Field(ge=1)] = setting(
        64, "Unfinished gRPC jobs in each lane."
    )
    max_queued_bytes: v.Size = setting(4 * GIB, "Their requests' total size in each lane.")
    abandon_after: v.Duration = setting(
        600.0, "A job is cancelled this long after its last caller hung up; 0 is never."
    )
    drain_timeout: v.Duration = setting(
        60.0, "At shutdown, how long queued sealing and the other prover are waited for."
    )
    scrub_every: v.Duration = setting(
        7 * 86400.0, "How often the service hashes official keys again; 0 is never."
    )

    other_prover: v.Auto[v.GrpcAddress] = setting(None, "Another prover's gRPC address.")
    other_prover_ca: v.Auto[v.Location] = setting(
        None, "It is reached with TLS, and has a certificate from an authority in this file."
    )
    role: v.Auto[v.Word[Literal["shadow", "first"]]] = setting(
        None, "Beside the other prover: shadow or first."
    )
    winning_post_patience: v.Duration = setting(
        8.0, "A WinningPoSt that takes longer is handed over; 0 is never."
    )
    window_post_patience: v.Duration = setting(300.0, "The same for a WindowPoSt.")

    lotus_miner: v.Auto[v.Listed[v.Text]] = setting(
        None,
        "The lotus-miners to work for: each as TOKEN:ADDRESS, or a file of those.",
        secret=True,
    )
    lotus_listen: v.HostAndPort = setting("127.0.0.1:3457", "HOST:PORT for the miner's calls.")
    lotus_address: v.Auto[v.HostAndPort] = setting(
        None, "HOST:PORT that the miner should dial, if that differs."
    )
    lotus_kinds: v.Listed[v.Word[Literal["porep", "snap"]]] = setting(
        ("porep", "snap"), "The kinds of proof to take from it."
    )

    database_url: v.Auto[v.Text] = setting(
        None, "The ledger, if not SQLite in the home: postgresql://..."
    )
    store_url: v.Auto[v.Text] = setting(
        None, "Inputs and assignments: a folder or s3://bucket/prefix."
    )
    store_budget: v.Size = setting(16 * GIB, "Finished jobs are pruned to fit the store in it.")
    keep_for: v.Duration = setting(7 * 86400.0, "Finished jobs are pruned at this age.")
    keep_details_for: v.Duration = setting(
        0.0, "The ledger's single phases and incidents are deleted at this age; 0 is never."
    )
    prune_schedule: v.Schedule = setting("1h", "An interval or a cron line.")

    regression_schedule: v.Schedule = setting("1h", "An interval or a cron line.")
    regression_window: v.Period = setting(
        3600.0, "Proofs this recent are compared with the month before them."
    )
    regression_threshold: v.Number = setting(10.0, "The least slowdown to report, in %.")

    notify: v.Addresses = setting((), "Apprise addresses for alerts and summaries.", secret=True)
    notify_wait: v.Duration = setting(20.0, "An alert waits this long for more of its kind.")
    notify_gap: v.Duration = setting(300.0, "The least time between two alerts of one kind.")
    disk_reserve: v.Size = setting(2 * GIB, "A disk with less free is an incident; 0 is never.")
    summary_schedule: Annotated[v.Schedule | None, v.none_if("", "off")] = setting(
        "0 6 * * *", "An interval, a cron line, or off."
    )
    summary_period: v.Period = setting(86400.0, "How far back a summary looks.")

    ui_host: v.Text = setting("127.0.0.1", "Where Prefect's server and UI listen.")
    ui_port: Annotated[v.Whole, Field(le=65535)] = setting(4200, "Their port; 0 takes a free one.")
    prefect_budget: v.Size = setting(2 * GIB, "Prefect's oldest runs are deleted to fit in it.")
    work_pool: v.Name = setting("cuzk", "Prefect's work pool: one for each ledger.")
    concurrent_jobs: Annotated[v.Count, Field(le=256)] = setting(
        3, "Sectors in flight on one worker."
    )
    lease: v.Period = setting(30.0, "How long a silent worker keeps its jobs.")
    hang_timeout: v.Period = setting(
        3600.0, "A busy worker ends if no task finishes for this long."
    )

    inbox: v.Auto[v.Location] = setting(None, "A folder of inputs to prove.")
    outbox: v.Auto[v.Location] = setting(
        None, "Where their proofs go, if not to outbox in the home."
    )
    aggregate_schedule: v.Auto[v.Schedule] = setting(
        None, "When to gather finished sectors into aggregates, if at all."
    )
    aggregate_sectors: v.Count = setting(
        256, "The most sectors in one aggregate, and enough for it."
    )
    aggregate_wait: v.Duration = setting(86400.0, "How long the oldest may wait for enough.")
    inbox_schedule: v.Schedule = setting("15s", "An interval or a cron line.")
    inbox_patience: v.Duration = setting(
        30.0, "How long an unreadable file must lie unchanged to be set aside."
    )


@dataclass(frozen=True)
class Rule:
    type: Any
    meaning: str
    secret: bool

    @property
    def is_size(self) -> bool:
        return self.type in (v.Size, v.Budget)

    def parse(self, value: Any) -> Any:
        """Raises ValueError with advice."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            fault = error.errors()[0]
            advice = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise ValueError(_ADVICE.get(fault["type"], advice)) from None
        except InputError as error:
            raise ValueError(str(error)) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.type)


def _rules(schema: Any) -> dict[str, Rule]:
    return {each.name: Rule(each.type, **each.metadata) for each in fields(schema) if each.metadata}


_ADVICE = {
    "bool_parsing": "expected true or false",
    "int_parsing": "expected a whole number",
    "float_parsing": "expected a number",
    "too_short": "a list is empty",
}
ENGINE_RULES = _rules(EngineSettings)
RULES = ENGINE_RULES | _rules(Settings)


def value_of(settings: Settings, name: str) -> Any:
    return getattr(settings.engine if name in ENGINE_RULES else settings, name)
