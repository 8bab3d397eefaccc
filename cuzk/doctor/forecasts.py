"""What this host can prove at the network's sizes, and how fast."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cuzk.engine import Engine
from cuzk.engine.measuring.rates import Rates, measure_disk
from cuzk.errors import KeyFileError, ResourceError
from cuzk.filecoin.registry import CircuitSpec, Kind, all_specs, make_spec
from cuzk.settings.values import show_size

CIRCUITS = tuple(spec for spec in all_specs() if spec.sector_size >= 32 << 30)
_LEAST_GAIN = 0.1


@dataclass(frozen=True)
class Prospect:
    """The forecast for one circuit on one card, once its key is loaded."""

    circuit: str
    refusal: str | None = None
    derived_key: bool = False
    seconds: float | None = None
    sustained_seconds: float | None = None
    sustained_seconds_if_derived: float | None = None
    seconds_while_sealing: float | None = None
    device_bytes: int = 0
    host_bytes: int = 0
    file_bytes: int = 0

    def describe(self) -> str:
        if self.seconds is None or self.sustained_seconds is None:
            return str(self.refusal)
        times = [f"{self.seconds:,.{2 if self.seconds < 1 else 1}f} s alone"]
        if self.seconds_while_sealing is not None:
            places = 2 if self.seconds_while_sealing < 1 else 1
            times.append(f"{self.seconds_while_sealing:,.{places}f} s while sealing")
        else:
            times.append(f"{self.sustained_seconds:,.1f} s sustained")
        derived = self.sustained_seconds_if_derived
        if derived and derived < (1 - _LEAST_GAIN) * self.sustained_seconds:
            times.append(f"{derived:,.1f} s sustained after `cuzk params derive {self.circuit}`")
        sizes = self.device_bytes, self.host_bytes, self.file_bytes
        tiers = zip(sizes, ("on the device", "in host memory", "read from its file"), strict=True)
        where = ", ".join(f"{show_size(size)} {tier}" for size, tier in tiers if size)
        return f"{', '.join(times)}; {'derived ' * self.derived_key}key: {where}"


def measure(engine: Engine, key: Path | None) -> Rates:
    """Measure the host's rates. The disk's is measured by reading `key`, if there is one."""
    rates = engine.measure()
    with suppress(KeyFileError):  # The check of the keys reports this fault.
        return replace(rates, disk_bytes=measure_disk(key)) if key else rates
    return rates


def prospects(engine: Engine, rates: Rates, derived: Collection[str]) -> list[Prospect]:
    """`derived` names the circuits that would be proved with a derived key."""
    return [_prospect(engine, rates, spec, derived) for spec in CIRCUITS]


def _prospect(
    engine: Engine, rates: Rates, spec: CircuitSpec, derived: Collection[str]
) -> Prospect:
    try:
        found = engine.forecast(spec, rates)
    except ResourceError as error:
        return Prospect(spec.name, str(error))
    faster = while_sealing = None
    with suppress(ResourceError):
        faster = engine.forecast(spec, rates, derived=True)
    if is_derived := spec.name in derived and faster is not None:
        found, faster = faster or found, None
    porep = make_spec(Kind.POREP, spec.sector_size)
    with suppress(ResourceError):  # A card that is too small has no forecast for sealing.
        if spec.kind is Kind.WINNING:
            sealing = engine.forecast(porep, rates, derived=porep.name in derived)
            while_sealing = found.seconds + sealing.winning_waits[99]
        elif spec.kind is Kind.WPOST:
            engine.forecast(porep, rates)
            while_sealing = engine.forecast(spec, rates, porep, is_derived).seconds
    return Prospect(
        spec.name,
        derived_key=is_derived,
        seconds=found.seconds,
        sustained_seconds=found.sustained_seconds,
        sustained_seconds_if_derived=faster.sustained_seconds if faster else None,
        seconds_while_sealing=while_sealing,
        device_bytes=found.device_bytes,
        host_bytes=found.host_bytes,
        file_bytes=found.file_bytes,
    )
