"""A snapshot of an engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class DeviceStatus:
    ordinal: int
    """CUDA's, which two logical devices may share. The CPU has 0."""
    name: str
    total_bytes: int
    free_bytes: int
    job: str | None
    """The label of the job that has the device."""
    kind: str | None


@dataclass(frozen=True)
class KeyStatus:
    circuit: str
    device_bytes: int
    """Over all devices."""
    host_bytes: int
    """What is streamed, or kept for the key's return to a device."""
    jobs: int
    """With work in the queue."""
    file_bytes: int = 0
    """What each proof reads from the file, on the device that reads most."""


@dataclass(frozen=True)
class EngineStatus:
    devices: tuple[DeviceStatus, ...]
    keys: tuple[KeyStatus, ...]
    pinned_bytes: int
    pinned_limit_bytes: int
    cpu_fallbacks: Mapping[str, int] = field(default_factory=dict)
    """Jobs since the start, by kind of proof."""
