"""What a host still lacks, and how much disk and time that will take."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuzk.curve import G1_BYTES
from cuzk.errors import ResourceError
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.derived.file import Origin, work_folder
from cuzk.groth16.keyfile import SECTION_POINT_BYTES, list_lengths
from cuzk.groth16.qap import qap_of
from cuzk.host import usable_threads
from cuzk.keys.derived import FORMS
from cuzk.keys.store import KeyStore
from cuzk.settings.schema import EngineSettings
from cuzk.settings.values import show_size

DOWNLOAD_BYTES_A_SECOND = 100e6
_READ_BYTES_A_SECOND = 500e6
_TUNING_SECONDS = 60.0
_LARGEST_DOMAIN = 2**27
# These rough times are for a seal's key at 32 GiB, on an H100 and on one core. Others are scaled.
_DERIVING_ON_A_CARD, _DERIVING_ON_A_CORE = 550.0, 200 * 3600.0
_GENERATING_ON_A_CARD, _GENERATING_ON_A_CORE = 120.0, 3 * 3600.0
_PROVING_ON_A_CARD, _PROVING_ON_A_CORE = 2.0, 3600.0
_LONGEST_DERIVATION_ON_A_CPU = 600.0


@dataclass(frozen=True)
class KeyPlan:
    """The work for one circuit. A size of 0 means that there is nothing to write."""

    spec: CircuitSpec
    folder: Path
    key_bytes: int
    derives: bool
    """Whether the circuit is to have a derived key, which may be in place already."""
    derived_bytes: int
    scratch_bytes: int
    """Deriving takes this much more disk until it is done."""
    seconds: float


@dataclass(frozen=True)
class Plan:
    keys: Sequence[KeyPlan]
    derived_folder: Path

    @property
    def seconds(self) -> float:
        return _TUNING_SECONDS + sum(each.seconds for each in self.keys)

    @property
    def disk_bytes(self) -> dict[Path, int]:
        """The most that each folder grows by."""
        needs: Counter[Path] = Counter()
        for each in self.keys:
            needs[each.folder] += each.key_bytes
            needs[self.derived_folder] += each.derived_bytes
        needs[self.derived_folder] += max(each.scratch_bytes for each in self.keys)
        return dict(+needs)

    def require_disk(self) -> None:
        """Folders on one file system share its free space."""
        on_disk: dict[int, list[Path]] = {}
        for folder in self.disk_bytes:
            on_disk.setdefault(_nearest(folder).stat().st_dev, []).append(folder)
        for folders in on_disk.values():
            needed = sum(self.disk_bytes[folder] for folder in folders)
            if needed > (free := shutil.disk_usage(_nearest(folders[0])).free):
                raise ResourceError(
                    f"the disk of {' and '.join(map(str, folders))} has {show_size(free)} free, "
                    f"and {show_size(needed)} is needed. Name other folders with --params and "
                    "--derived-params, take fewer --kinds, or derive nothing with --plain-key"
                )


def make_plan(specs: Sequence[CircuitSpec], settings: EngineSettings, has_cards: bool) -> Plan:
    store = KeyStore.of(settings)
    return Plan([_plan(spec, store, settings, has_cards) for spec in specs], store.derived.folder)


def _plan(spec: CircuitSpec, store: KeyStore, settings: EngineSettings, has_cards: bool) -> KeyPlan:
    circuit, official = build_circuit(spec, settings.cache), not settings.test_params
    lengths = list_lengths(circuit)
    whole = sum(lengths[name] * size for name, size in SECTION_POINT_BYTES.items())
    origin = Origin.of("", spec.name, qap_of(circuit, FORMS[spec.kind]))
    cores, share = settings.threads or usable_threads(), origin.domain / _LARGEST_DOMAIN

    def scaled(on_a_card: float, on_a_core: float) -> float:
        return share * (on_a_card if has_cards else on_a_core / cores)

    listed = [key for key in store.list() if key.circuit == spec.name and key.official == official]
    found = next((key for key in listed if key.path.suffix == ".params"), None)
    if found:
        folder = found.path.parent
    else:
        folder = store.fetch_target() if official else store.generation_target(spec).parent
    key_bytes = 0
    if not found or found.problem:
        key_bytes = max(1, whole - _bytes_in(folder / f"{spec.cache_name}.params.partial"))

    seconds = 2 * whole / _READ_BYTES_A_SECOND  # The key is read to be checked, and to be loaded.
    seconds += spec.partitions * scaled(_PROVING_ON_A_CARD, _PROVING_ON_A_CORE)
    is_generated = bool(key_bytes) and not official
    if is_generated:
        seconds += scaled(_GENERATING_ON_A_CARD, _GENERATING_ON_A_CORE)
    else:
        seconds += key_bytes / DOWNLOAD_BYTES_A_SECOND

    path = store.derived.path(spec, official)
    is_derived = any(
        key.path == path and not (key.problem or key.outdated) for key in store.list_derived()
    )
    deriving = scaled(_DERIVING_ON_A_CARD, _DERIVING_ON_A_CORE)
    is_quick = has_cards or is_generated or deriving <= _LONGEST_DERIVATION_ON_A_CPU
    derives = not settings.plain_key and (is_derived or is_quick)
    if not derives or (is_derived and not is_generated):
        return KeyPlan(spec, folder, key_bytes, derives, 0, 0, seconds)
    if is_generated:  # A test key's secret gives the derived key at little cost.
        return KeyPlan(spec, folder, key_bytes, derives, origin.size, 0, seconds)
    # An unfinished derivation has reserved its room already.
    reserved = _bytes_in(work_folder(path) / "draft")
    derived_bytes = max(1, origin.size - reserved)
    scratch = 0 if reserved else G1_BYTES * origin.domain * 17 // 16
    return KeyPlan(spec, folder, key_bytes, derives, derived_bytes, scratch, seconds + deriving)


def _bytes_in(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _nearest(folder: Path) -> Path:
    """Return the folder, or its nearest parent that exists."""
    return next(each for each in (folder, *folder.absolute().parents) if each.exists())
