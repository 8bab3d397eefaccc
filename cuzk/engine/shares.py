"""How work and memory are divided among an engine's devices."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cuzk.engine.devices import LogicalDevice
from cuzk.engine.memory.host_keys import HostKeys
from cuzk.engine.queue import Step
from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.host import available_memory, total_memory
from cuzk.settings import EngineSettings

_CONTEXT_BYTES = 1 << 30
"""The most of a card's used memory that is taken to be this process's CUDA context."""
_DRIVER_BYTES = 96 << 20
"""For what the driver adds to allocations, and for kernels that are loaded later."""
_PINNED_A_TABLE_BYTE = 512
"""A card keeps 8 bytes of page table for each 4 KiB of pinned host memory."""
_CARD_MARGIN = 640 << 20
"""The most that is left for both. Its tables map the keys of every circuit."""
_HOST_MARGIN = 1 << 30
_MOST_FOR_ASSIGNMENTS = 9 << 30
_LEAST_FOR_WINNING, _MOST_FOR_WINNING = 64 << 20, 768 << 20
LEAST_FOR_ANY_CIRCUIT = 8600 << 20
"""Tables and working memory, with all the key's points streamed."""


@dataclass(frozen=True)
class Share:
    """What one device does, and the bytes that it may use for that."""

    steps: tuple[Step, ...] = ()
    kinds: tuple[str, ...] = ()
    capacity: int = 0
    streams: bool = False
    """Whether it may leave in host memory what does not fit. The rest stays in the key's file."""
    stands_by: bool = False
    """Whether its jobs are those that fell back to the CPU."""
    stretch: int = 0
    """On the host, what it may take beyond the budgets for work that could not run in less."""

    @property
    def reserve(self) -> int:
        """The part of the capacity that is kept for WinningPoSt. It shrinks, and WinningPoSt slows,
        before a large circuit is refused."""
        if Kind.WINNING not in self.kinds:
            return 0
        if set(self.kinds) == {Kind.WINNING}:
            return self.capacity
        usual = min(_MOST_FOR_WINNING, self.capacity // 12)
        spare = self.capacity - LEAST_FOR_ANY_CIRCUIT
        return spare if _LEAST_FOR_WINNING <= spare < usual else usual


def assignment_budget(settings: EngineSettings) -> int:
    return min(settings.working_memory_budget or _MOST_FOR_ASSIGNMENTS, total_memory() // 8)


def standby_share(settings: EngineSettings) -> Share:
    """For the CPU, when it takes over a card's job."""
    budget, spare = _host_memory_for_keys(settings), _spare_host_memory(settings)
    return Share(tuple(Step), tuple(Kind), budget, stands_by=True, stretch=spare)


def _host_memory_for_keys(settings: EngineSettings) -> int:
    """Going by what is free now."""
    spare = _spare_host_memory(settings)
    return spare if settings.pinned_budget is None else min(settings.pinned_budget, spare)


def _spare_host_memory(settings: EngineSettings) -> int:
    margin = min(_HOST_MARGIN, total_memory() // 16)
    return max(0, available_memory() - assignment_budget(settings) - margin)


def check_reservations(settings: EngineSettings, devices: Sequence[LogicalDevice]) -> None:
    count = sum(not each.helper for each in devices)
    if unknown := [place for place in settings.reserved_devices if not 0 <= place < count]:
        raise InputError(f"reserved_devices names device {unknown[0]}, which is not in use")


def divide(
    settings: EngineSettings, devices: Sequence[LogicalDevice], kept: HostKeys | None = None
) -> tuple[int, list[Share]]:
    """The host memory for streamed keys, and each device's share, going by what is free now.
    The devices are empty. `kept` are keys that stay on the host, with their budget."""
    spare, for_keys = _spare_host_memory(settings), _host_memory_for_keys(settings)
    helped = (Step.G2_WIRES,) if settings.b_g2 == "cpu" else ()
    on_each_card = Counter(each.card for each in devices)
    pins = settings.pinning == "once"
    most_pinned = pins * (kept.budget if kept else for_keys)
    pinned_now = pins * sum(each.size for each in kept.all()) if kept else 0

    def share(position: int, logical: LogicalDevice) -> Share:
        kinds = tuple(settings.reserved_devices.get(position, Kind))
        if logical.helper:
            return Share(helped, kinds, for_keys, stretch=spare)
        if logical.card is not None:
            free, total = logical.device.memory()
            free += pinned_now // _PINNED_A_TABLE_BYTE
            allowed = (settings.vram or total) - min(total - free, _CONTEXT_BYTES)
            usable = min(free // on_each_card[logical.card], allowed)
            # A small card beside a huge host has room for the tables of one sector size's keys.
            tables = min(most_pinned // _PINNED_A_TABLE_BYTE, usable // 32)
            capacity = usable - min(_DRIVER_BYTES + tables, _CARD_MARGIN)
            steps = tuple(step for step in Step if step not in helped)
            return Share(steps, kinds, max(capacity, 0), streams=True)
        if settings.vram:  # The CPU then acts as a small card would.
            return Share(tuple(Step), kinds, min(settings.vram, spare), streams=True)
        budget = min(spare, for_keys + assignment_budget(settings))
        return Share(tuple(Step), kinds, budget, stretch=spare)

    return for_keys, [share(position, each) for position, each in enumerate(devices)]
