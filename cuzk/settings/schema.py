"""Every setting. One called `name` is also the variable CUZK_NAME and the TOML key `name`."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from cuzk.backends.limits import ADDER_WAVES, AFFINE_ROUNDS, WINDOW_BITS
from cuzk.engine.settings import EngineSettings
from cuzk.settings import values as v

T = TypeVar("T")

GIB = 2**30


@dataclass(frozen=True)
class Rule:
    parse: v.Parser[Any]
    meaning: str
    secret: bool = False
    is_size: bool = False


def setting(default: T, parse: v.Parser[T], meaning: str, *, secret: bool = False) -> T:
    """Declare a field of Settings. A secret is hidden wherever settings are shown."""
    rule = Rule(parse, meaning, secret, is_size=parse in (v.size, optional_size))
    return field(default=default, repr=not secret, metadata={"rule": rule})


optional_size = v.optional(v.size)
optional_path = v.optional(v.path)


def _budget(meaning: str) -> Rule:
    return Rule(optional_size, meaning, is_size=True)


ENGINE_RULES = {
    "home": Rule(v.path, "The folder of cuzk's own state."),
    "params": Rule(v.optional(v.path), "The folder of keys, if not where Lotus keeps them."),
    "test_params": Rule(v.boolean, "Accept keys that are not Filecoin's official ones."),
    "backend": Rule(v.choice("auto", "cuda", "cpu"), "What proves: auto, cuda or cpu."),
    "devices": Rule(v.listed(v.integer(0, 255)), "CUDA ordinals; empty means all."),
    "reserved_devices": Rule(v.reservations, "Positions in devices, each with its only kinds."),
    "threads": Rule(v.optional(v.integer(1, 4096), "0"), "CPU threads."),
    "vram": _budget("The most memory to use on each device."),
    "pinned_budget": _budget("The most host memory for keys."),
    "working_memory_budget": _budget("The most host memory for assignments."),
    "batch_partitions": Rule(v.integer(1, 4096), "Partitions that may share a pass over a key."),
    "max_batch_size": Rule(v.integer(1, 4096), "Sectors that may share a batch."),
    "max_batch_wait_ms": Rule(v.integer(), "How long a sector may wait for its batch to fill."),
    "cpu_fallback": Rule(v.boolean, "Finish a job on the CPU when a card runs out of memory."),
    "stall_timeout": Rule(v.period, "A busy card that makes no progress for this long is lost."),
    "pinning": Rule(v.choice("once", "none"), "Whether keys in host memory are pinned."),
    "arena_reuse": Rule(v.boolean, "Keep device memory from one proof to the next."),
    "b_g2": Rule(v.choice("device", "cpu"), "Where the G2 sum runs: device or cpu."),
    "window_bits": Rule(
        v.optional(v.integer(WINDOW_BITS[0], WINDOW_BITS[-1])), "The widest MSM window."
    ),
    "affine_rounds": Rule(
        v.optional(v.integer(AFFINE_ROUNDS[0], AFFINE_ROUNDS[-1])),
        "Rounds of affine additions in an MSM.",
    ),
    "adder_waves": Rule(
        v.optional(v.integer(ADDER_WAVES[0], ADDER_WAVES[-1])),
        "Launch size of the batched additions.",
    ),
    "overlap": Rule(v.boolean, "Synthesise ahead of the device."),
}
"""For the fields of EngineSettings, which holds their defaults."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Sizes are in bytes and durations in seconds."""

    engine: EngineSettings = field(default_factory=EngineSettings)
    sources: dict[str, str] = field(default_factory=dict, compare=False)
    """Where each value that is not a default came from."""
    ignored: tuple[str, ...] = ()
    """Keys of the file that mean nothing here."""

    total_budget: int | None = setting(
        None, optional_size, "The most host memory for keys and assignments together."
    )
    safety_margin: int | None = setting(
        None, optional_size, "Host memory to leave free when total_budget is auto."
    )
    preload: tuple[str, ...] = setting(
        (), v.listed(v.circuit), "Circuits whose keys the service loads before it is ready."
    )
    log_level: str = setting("info", v.log_level, "debug, info, warning or error.")
    gateway: str = setting(
        "https://proofs.filecoin.io/ipfs/", v.text, "Where `params fetch` downloads from."
    )

    listen: str = setting("127.0.0.1:9820", v.grpc_address, "gRPC: HOST:PORT or unix:///PATH.")
    socket_mode: str = setting("600", v.file_mode, "Permissions of the gRPC socket.")
    metrics_listen: str | None = setting(
        None, v.optional(v.host_and_port, "off"), "HOST:PORT for /metrics and /status over HTTP."
    )
    allowed_networks: tuple[v.Network, ...] = setting(
        (), v.listed(v.network), "Networks whose callers are served, besides loopback."
    )
    max_queued_jobs: int = setting(64, v.integer(1), "Unfinished gRPC jobs in each lane.")
    max_queued_bytes: int = setting(4 * GIB, v.size, "Their requests' total size in each lane.")
    abandon_after: float = setting(
        600.0, v.duration, "A job is cancelled this long after its last caller hung up; 0 is never."
    )
    drain_timeout: float = setting(
        60.0, v.duration, "At shutdown, how long queued sealing requests are still started."
    )
    scrub_every: float = setting(
        7 * 86400.0, v.duration, "How often the service hashes official keys again; 0 is never."
    )

    database_url: str | None = setting(
        None, v.optional(v.text), "The ledger, if not SQLite in the home: postgresql://..."
    )
    store_url: str | None = setting(
        None, v.optional(v.text), "Inputs and assignments: a folder or s3://bucket/prefix."
    )
    store_budget: int = setting(
        16 * GIB, v.size, "Finished jobs are pruned to fit the store in it."
    )
    keep_for: float = setting(7 * 86400.0, v.duration, "Finished jobs are pruned at this age.")
    prune_schedule: str = setting("1h", v.schedule, "An interval or a cron line.")

    regression_schedule: str = setting("1h", v.schedule, "An interval or a cron line.")
    regression_window: float = setting(
        3600.0, v.period, "Proofs this recent are compared with the month before them."
    )
    regression_threshold: float = setting(10.0, v.number, "The least slowdown to report, in %.")

    ui_host: str = setting("127.0.0.1", v.text, "Where Prefect's server and UI listen.")
    ui_port: int = setting(4200, v.integer(0, 65535), "Their port; 0 takes a free one.")
    work_pool: str = setting("cuzk", v.name, "Prefect's work pool: one for each ledger.")
    concurrent_jobs: int = setting(3, v.integer(1, 256), "Sectors in flight on one worker.")
    lease: float = setting(30.0, v.period, "How long a silent worker keeps its jobs.")
    hang_timeout: float = setting(
        3600.0, v.period, "A busy worker ends if no task finishes for this long."
    )

    inbox: Path | None = setting(None, optional_path, "A folder of inputs to prove.")
    outbox: Path | None = setting(
        None, optional_path, "Where their proofs go, if not to outbox in the home."
    )
    inbox_schedule: str = setting("15s", v.schedule, "An interval or a cron line.")
    inbox_patience: float = setting(
        30.0, v.duration, "How long an unreadable file must lie unchanged to be set aside."
    )


RULES: dict[str, Rule] = ENGINE_RULES | {
    declared.name: declared.metadata["rule"] for declared in fields(Settings) if declared.metadata
}


def value_of(settings: Settings, name: str) -> Any:
    return getattr(settings.engine if name in ENGINE_RULES else settings, name)
