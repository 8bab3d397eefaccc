"""Finding the quickest way to run MSMs on a device, and keeping that for its model."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from cuzk.backends import limits
from cuzk.backends.cuda.compiler import PLAIN_MODULES, source_hash
from cuzk.backends.device import Device
from cuzk.backends.ntt import SCALAR_BYTES
from cuzk.backends.points import G1, G2, Group
from cuzk.backends.workspace import ALIGNMENT, Tuning, Workspace
from cuzk.engine.measuring.rates import random_msm, timed
from cuzk.engine.memory.plan import Placing
from cuzk.errors import DeviceError, OutOfMemoryError, ResourceError
from cuzk.files import write_atomically
from cuzk.groth16.parts import Part, size_of

log = logging.getLogger(__name__)

CHOICES: dict[str, range] = {
    each.name: getattr(limits, each.name.upper()) for each in fields(Tuning)
}
_FEW_CHOICES = 8
_LEAST_GAIN = 0.02
"""Less may be noise, and the defaults suit more sizes than were measured."""
_SMALL_BITS = 20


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


class Room(NamedTuple):
    """What a device's largest MSM gets in a proof."""

    bits: int
    """The logarithm of its size."""
    point_bytes: int
    """How much of its points is on the device. The rest streams from host memory."""
    working_bytes: int

    @classmethod
    def of(cls, plan: Placing) -> "Room":
        qap, h = plan.needs.qap, (piece for piece in plan.tiers.device if piece.part == Part("h"))
        working_bytes = plan.arena - qap.vector_bytes - qap.assignment_bytes
        whole = not any(piece.part == Part("h") for piece in (*plan.tiers.host, *plan.tiers.file))
        point_bytes = G1.point_bytes * qap.domain if whole else size_of(h)
        return cls(qap.domain.bit_length() - 1, point_bytes, working_bytes)

    @property
    def size(self) -> int:
        return self.point_bytes + (SCALAR_BYTES << self.bits) + self.working_bytes


SMALL_ROOM = Room(15, G1.point_bytes << 15, 48 << 20)
"""For a CPU, and for a card that is too small for a 32 GiB sector."""


def tune(space: Workspace, room: Room, found: Callable[[Winner], None]) -> Tuned:
    """On the largest MSM in each group, and on the size of WinningPoSt's and of a sector's lesser
    ones. None has more working memory than a proof's largest."""
    space.device.compile(PLAIN_MODULES if space.device.tensor_cores else ())
    winners = []
    for group, largest in (G1, room.bits), (G2, room.bits - 2):
        with space.scope():
            msm = random_msm(space, group, largest, room.point_bytes // group.point_bytes)
            space.take(max(0, space.free - room.working_bytes) // ALIGNMENT * ALIGNMENT)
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
        if name == "plain_reduction" and not space.device.tensor_cores:
            continue
        tunings = [replace(best, **{name: value}) for value in values]
        time, tuning = min(_trials(tunings, seconds), key=lambda trial: trial[0])
        if (time := max(time, seconds(tuning))) < quickest * (1 - _LEAST_GAIN):
            best, quickest = tuning, time
    if best != Tuning():  # The first timing may have met a card that was not yet warm.
        default = min(default, seconds(Tuning()))
    if quickest > default * (1 - _LEAST_GAIN):
        best, quickest = Tuning(), default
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
