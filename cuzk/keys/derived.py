"""Where derived keys are kept, and which of them may be used."""

import json
import logging
import os
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from cuzk.circuit.system import Circuit
from cuzk.filecoin.registry import CircuitSpec, Kind
from cuzk.groth16.derived.file import (
    VERSION,
    DerivedFile,
    DerivedKeyError,
    Origin,
    Progress,
    UnreadableError,
    compute_checksums,
    open_derived,
    stamp_of,
)
from cuzk.groth16.derived.work import discard_work
from cuzk.groth16.qap import Form, qap_of
from cuzk.incidents import Trouble, report
from cuzk.keys.digests import DigestMemory

log = logging.getLogger(__name__)

FORMS = {
    Kind.POREP: Form(referenced=True),
    Kind.SNAP: Form(referenced=True),
    # Poseidon's rows are dense, so no two witnesses share any.
    Kind.WPOST: Form(folded=True),
    Kind.WINNING: Form(folded=True),
}
"""Of a new derived key. Any form gives the same proof, and a file names its own."""
SHIFTED_SHARES = {Kind.POREP: 0.305, Kind.SNAP: 0.307, Kind.WPOST: 0, Kind.WINNING: 0}
"""How many of the rows have no term in H for a sector with data, as counted at 32 GiB."""

_Seen = tuple[Path, object, str]
"""A file, its stamp, and the digest of the plain key that it was wanted for."""


class DerivedKeys:
    """A file is read in full when it is first seen, and again whenever it has changed."""

    def __init__(self, folder: Path, digests: DigestMemory) -> None:
        self.folder, self._digests = folder, digests
        self._set_aside: set[_Seen] = set()
        self._locks: dict[Path, threading.Lock] = {}

    def path(self, spec: CircuitSpec, official: bool) -> Path:
        """A test key's has another name, so that trying one out displaces nothing."""
        return self.folder / f"{spec.name}{'' if official else '-test'}.derived"

    def find(self, spec: CircuitSpec, path: Path, key: str, circuit: Circuit) -> DerivedFile | None:
        """The sound file for the plain key with this digest. Any other is named and set aside."""
        # One lock a file: WinningPoSt must not wait while a large one is read.
        with self._locks.setdefault(path, threading.Lock()):
            seen = path, stamp_of(path), key
            if not os.path.lexists(path) or seen in self._set_aside:
                return None
            try:
                file = open_derived(path)
                require_origin(file, spec, key, circuit)
                self.check(file)
            except DerivedKeyError as error:
                self._name(spec, seen, error)
                return None
        return file

    def is_up_to_date(self, spec: CircuitSpec, path: Path, key: str, circuit: Circuit) -> bool:
        """Reads the file in full. A faulty one is removed, since its successor needs the room. A
        sound one of an earlier version wants a successor too, and serves until that is there."""
        if not os.path.lexists(path):
            return False
        try:
            file = open_derived(path)
            require_origin(file, spec, key, circuit)
            self.check(file, rehash=True)
        except UnreadableError as error:
            raise UnreadableError(f"{error}. Remove it to derive it again") from None
        except DerivedKeyError as error:
            log.warning("%s. Deriving it again.", error)
            with suppress(OSError):  # Writing its successor says what is in the way.
                path.unlink()
            return False
        if file.origin.version < VERSION:
            log.warning(
                "%s is of version %d. It stays in use until a quicker one has passed its check.",
                *(path, file.origin.version),
            )
            return False
        discard_work(path)  # The file may be a copy, from a host that was quicker.
        return True

    def check(
        self, file: DerivedFile, rehash: bool = False, progress: Progress | None = None
    ) -> bool:
        """Requires the lists to have their checksums. True if they were not read again for it."""
        if not rehash and self.recall(file):
            return True
        try:
            found = compute_checksums(file.path, file.origin, progress)
            if stamp_of(file.path) == file.stamp:
                self._digests.remember(file.path, json.dumps(found))
        except OSError as error:
            raise DerivedKeyError(
                f"cannot read the derived key {file.path}: {error.strerror}"
            ) from None
        _require_checksums(file, found)
        return False

    def recall(self, file: DerivedFile) -> bool:
        """Whether the file is known to be sound. One that is known to be damaged is refused."""
        with suppress(ValueError, KeyError, TypeError):
            _require_checksums(file, json.loads(self._digests.recall(file.path) or ""))
            return True
        return False

    def trust(self, path: Path) -> None:
        """Of a file whose checksums this process has just computed."""
        self._digests.remember(path, json.dumps(open_derived(path).checksums))

    def set_aside(self, spec: CircuitSpec, file: DerivedFile, why: object) -> None:
        """Until the file changes. The next process reads it in full before it trusts it."""
        with self._locks.setdefault(file.path, threading.Lock()):
            if not self.is_set_aside(file):
                self._digests.forget(file.path)
                self._name(spec, (file.path, file.stamp, file.origin.key), why)

    def is_set_aside(self, file: DerivedFile) -> bool:
        return (file.path, file.stamp, file.origin.key) in self._set_aside

    def _name(self, spec: CircuitSpec, seen: _Seen, why: object) -> None:
        self._set_aside.add(seen)
        report(Trouble.KEY_DAMAGED, seen[0].name, f"{spec.name} goes on with its plain key: {why}")
        log.warning(
            "The derived key %s is set aside, and %s is proved with its plain key: %s. "
            "`cuzk params derive %s` checks it, and replaces it if need be.",
            *(seen[0].name, spec.name, why, spec.name),
        )


def require_origin(
    file: DerivedFile, spec: CircuitSpec, key: str | None, circuit: Circuit | None = None
) -> None:
    """`key` is the digest of the plain key that is in use, if there is one."""
    origin = file.origin
    if origin.circuit != spec.name:
        raise DerivedKeyError(f"{file.path} is derived for {origin.circuit}, not for {spec.name}")
    if key not in (None, origin.key):
        raise DerivedKeyError(
            f"{file.path} is stale: it is derived from the key {origin.key}, and {spec.name}'s "
            f"key is {key}"
        )
    if circuit is None:
        return
    expected = Origin.of(origin.key, spec.name, qap_of(circuit, origin.form), origin.version)
    if (origin.constraints, origin.wires) != (circuit.constraints, circuit.wires):
        raise DerivedKeyError(
            f"{file.path} is stale: it is derived for a circuit of {origin.constraints:,} rows and "
            f"{origin.wires:,} wires, and {spec.name} has {circuit.constraints:,} and "
            f"{circuit.wires:,}"
        )
    if differing := [
        name for name, own in asdict(origin).items() if own != getattr(expected, name)
    ]:
        raise DerivedKeyError(
            f"{file.path} is stale: its head's {differing[0]} is {getattr(origin, differing[0])}, "
            f"and {spec.name} has {getattr(expected, differing[0])}"
        )


def _require_checksums(file: DerivedFile, found: dict[str, str]) -> None:
    for name, expected in file.checksums.items():
        if found[name] != expected:
            section = "reference witness" if name == "reference" else f"list {name}"
            raise DerivedKeyError(
                f"{file.path} is damaged: its {section} has the checksum {found[name]}, and its "
                f"head says {expected}"
            )
