"""Finding the quickest way to run MSMs on a device, and keeping that for its model."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from cuzk.backends import limits
from cuzk.backends.compiler import source_hash
from cuzk.backends.device import Device
from cuzk.backends.points import G1, G2, Group
from cuzk.backends.workspace import Tuning, Workspace
from cuzk.engine.rates import BYTES_A_POINT, random_msm, timed
from cuzk.errors import DeviceError, OutOfMemoryError, ResourceError
from cuzk.files import write_atomically

log = logging.getLogger(__name__)

CHOICES: dict[str, range] = {
    each.name: getattr(limits, each.name.upper()) for each in fields(Tuning)
}
_FEW_CHOICES = 8
_LEAST_GAIN = 0.02
"""Less may be noise, and the defaults suit more sizes than were measured."""
_SMALL_BITS, _LARGEST_BITS_ON_A_CARD, _LARGEST_BITS_ON_A_CPU = 20, 27, 15


@dataclass(frozen=True)
class Winner:
    """For MSMs of about 2^bits points."""

    group: str
    bits: int
    tuning: Tuning
    default_seconds: float
    seconds: float


@dataclass(frozen=True)
class Tuned:
    """As it is stored."""

    version: Literal[1]
    device: str
    kernels: str
    winners: tuple[Winner, ...] = ()

    def choose(self, group: Group, points: int, chunked: bool) -> Tuning:
        """`chunked` says that an MSM larger than any measured is cut to about the largest."""
        own = [each for each in self.winners if each.group == group.name]
        if not own:
            return Tuning()
        bits = math.log2(max(points, 1))
        bits = min(bits, max(each.bits for each in own)) if chunked else bits
        nearest = min(own, key=lambda each: abs(each.bits - bits))
        # A width suits only the size that it was measured on.
        far = abs(nearest.bits - bits) > 1
        return replace(nearest.tuning, window_bits=None) if far else nearest.tuning


def tuning_bytes(on_card: bool) -> tuple[int, int]:
    """The least and the most working memory for tuning a device."""
    return 64 << 20, BYTES_A_POINT << _LARGEST_BITS_ON_A_CARD if on_card else 64 << 20


def tune(space: Workspace, found: Callable[[Winner], None]) -> Tuned:
    """On MSMs as large as the device takes whole, and on a card also on the size of WinningPoSt's
    and of a sector's lesser ones."""
    on_card = space.device.lanes > 1
    fitting = (space.free // BYTES_A_POINT).bit_length() - 1
    bits = min(fitting, _LARGEST_BITS_ON_A_CARD if on_card else _LARGEST_BITS_ON_A_CPU)
    winners = []
    for group, largest in (G1, bits), (G2, bits - 2):
        with space.scope():
            msm = random_msm(space, group, largest)
            for size in sorted({min(_SMALL_BITS, largest), largest}):
                winners.append(_search(space, group, size, msm))
                found(winners[-1])
    return replace(_untuned(space.device), winners=tuple(winners))


def recall(home: Path, device: Device) -> Tuned:
    """What was kept for this model and these kernels, which may be nothing."""
    untuned = _untuned(device)
    path = path_of(home, untuned)
    try:
        tuned = TypeAdapter(Tuned).validate_json(path.read_bytes())
        if all(_is_allowed(each.tuning) for each in tuned.winners):
            return tuned
    except (FileNotFoundError, NotADirectoryError):
        return untuned
    except (OSError, ValueError):
        pass
    log.warning("%s cannot be read, so the defaults apply. `cuzk tune` writes it anew.", path)
    return untuned


def keep(home: Path, tuned: Tuned) -> None:
    path = path_of(home, tuned)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, TypeAdapter(Tuned).dump_json(tuned, indent=1))
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None


def path_of(home: Path, tuned: Tuned) -> Path:
    name = hashlib.sha256(f"{tuned.device} {tuned.kernels}".encode()).hexdigest()[:16]
    return home / "tuning" / f"v{tuned.version}" / f"{name}.json"


def _untuned(device: Device) -> Tuned:
    return Tuned(1, device.describe()["device"], source_hash()[:16])


def _is_allowed(tuning: Tuning) -> bool:
    return all(value is None or value in CHOICES[name] for name, value in asdict(tuning).items())


def _search(space: Workspace, group: Group, bits: int, msm: Callable[[int], object]) -> Winner:
    """One field after another, those with few choices first. Every choice must give one sum."""
    space.tuning = best = Tuning()
    expected, runs = msm(1 << bits), 1 if bits > _SMALL_BITS + 2 else 3

    def run() -> None:
        if msm(1 << bits) != expected:
            raise DeviceError(f"{space.device.name} gives another sum with {space.tuning}")

    def seconds(tuning: Tuning) -> float:
        space.tuning = tuning
        try:
            return timed(space, run, runs)
        except OutOfMemoryError:
            return math.inf

    default = quickest = seconds(best)
    for name, values in sorted(CHOICES.items(), key=lambda item: len(item[1])):
        tunings = [replace(best, **{name: value}) for value in values]
        time, tuning = min(_trials(tunings, seconds), key=lambda trial: trial[0])
        if (time := max(time, seconds(tuning))) < quickest * (1 - _LEAST_GAIN):
            best, quickest = tuning, time
    return Winner(group.name, bits, best, default, quickest)


def _trials(
    tunings: Sequence[Tuning], seconds: Callable[[Tuning], float]
) -> Iterator[tuple[float, Tuning]]:
    """All of a few. Of many, those from the middle to each side for as long as they keep up."""
    middle, quickest = len(tunings) // 2, math.inf
    for side in tunings[middle:], tunings[:middle][::-1]:
        for tuning in side:
            yield (time := seconds(tuning)), tuning
            if len(tunings) > _FEW_CHOICES and time > quickest * (1 + 2 * _LEAST_GAIN):
                break
            quickest = min(quickest, time)
