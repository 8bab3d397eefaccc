"""What an operator can choose about an engine."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

FIXED_SETTINGS = ("home", "params", "test_params", "backend", "devices")
"""A running engine cannot change these."""
PLACEMENT_SETTINGS = ("pinning", "b_g2", "vram", "pinned_budget", "reserved_devices")
"""A change to one of these makes it load its keys again."""


def default_home() -> Path:
    return Path(os.environ.get("CUZK_HOME") or "~/.cuzk").expanduser()


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """Sizes are in bytes. None leaves the choice to the engine."""

    home: Path = field(default_factory=default_home)
    params: Path | None = None
    """The folder of keys. By default, where Lotus and Curio keep them."""
    test_params: bool = False
    """Accept a key that is not Filecoin's official one."""

    backend: Literal["auto", "cuda", "cpu"] = "auto"
    devices: tuple[int, ...] = ()
    """CUDA ordinals; empty means all. One named twice becomes two logical devices."""
    reserved_devices: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """Maps a position in the list of devices to the only proof kinds that it takes."""
    threads: int | None = None

    vram: int | None = None
    """The most that each device may use."""
    pinned_budget: int | None = None
    """Host memory for keys."""
    working_memory_budget: int | None = None
    """Host memory for assignments."""

    batch_partitions: int = 16
    """How many partitions may share one pass over a key."""
    max_batch_size: int = 1
    """How many sectors those partitions may come from."""
    max_batch_wait_ms: int = 0
    """How long a sector may wait for others to join its batch."""

    cpu_fallback: bool = False
    """Finish a job on the CPU when a card runs out of memory for it."""
    stall_timeout: float = 300.0
    """Seconds without progress after which a busy device is taken to hang."""

    pinning: Literal["once", "none"] = "once"
    arena_reuse: bool = True
    b_g2: Literal["device", "cpu"] = "device"
    window_bits: int | None = None
    """The widest MSM window."""
    affine_rounds: int | None = None
    """Rounds of batched affine additions in each MSM."""
    adder_waves: int | None = None
    """Launch shape of the batched additions: threads, in multiples of what the card holds."""
    overlap: bool = True
    """Synthesise ahead of the device."""

    @property
    def cache(self) -> Path:
        """Compiled kernels and traced circuits."""
        return self.home / "cache"
