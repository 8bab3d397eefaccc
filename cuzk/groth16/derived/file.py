"""The layout of a derived key's file.

A head of 4,096 bytes has a line that names the format and its version, a line of JSON, and at its
end a checksum of the rest of it. Then come the lists h (G) and l (L′), spelled as in a .params
file. A list's checksum is the XXH3-128 of those of its blocks of 32 MiB.
"""

import json
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import xxhash

from cuzk.circuit.system import Circuit
from cuzk.curve import G1_BYTES
from cuzk.errors import KeyFileError
from cuzk.groth16.keyfile import Section, domain_size
from cuzk.groth16.qap import Shift

VERSION = 1
HEAD_BYTES = 4096
_TITLE = b"cuzk derived key, version "
_CHECKSUM_BYTES = 16
_BLOCK_BYTES = 32 << 20
_READERS = 8

Progress = Callable[[int, int], None]


class DerivedKeyError(KeyFileError):
    """A derived key is stale or damaged. The plain key can do without it."""


class UnreadableError(DerivedKeyError):
    """By this process or this release. The file may be sound, and is left alone."""


@dataclass(frozen=True)
class Origin:
    """What a key is derived from, which decides every byte of it."""

    key: str
    """The digest of the plain key's verifying key."""
    circuit: str
    constraints: int
    inputs: int
    wires: int
    domain: int
    shift: Shift

    @classmethod
    def of(cls, key: str, name: str, circuit: Circuit, shift: Shift) -> "Origin":
        sizes = circuit.constraints, circuit.inputs, circuit.wires, domain_size(circuit)
        return cls(key, name, *sizes, shift)

    @property
    def sections(self) -> dict[str, Section]:
        h = Section("h", HEAD_BYTES, self.domain, G1_BYTES)
        return {"h": h, "l": Section("l", h.end, self.wires, G1_BYTES)}

    @property
    def size(self) -> int:
        return self.sections["l"].end


@dataclass(frozen=True)
class DerivedFile:
    path: Path
    origin: Origin
    checksums: dict[str, str] = field(hash=False)
    head: bytes = field(repr=False)
    stamp: object


def stamp_of(path: Path) -> object:
    """Changes whenever the file does."""
    with suppress(OSError):
        stat = path.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return None


def work_folder(target: Path) -> Path:
    """Where the file is made."""
    return target.with_name(f"{target.name}.work")


def open_derived(path: Path) -> DerivedFile:
    """Reads the head alone."""
    stamp = stamp_of(path)
    if stamp and not path.is_file():  # Opening a pipe would wait for ever.
        raise UnreadableError(f"{path} is not a derived key: it is not a plain file")
    try:
        with path.open("rb") as file:
            head, size = file.read(HEAD_BYTES), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise UnreadableError(f"cannot read the derived key {path}: {error.strerror}") from None
    if not (title := re.match(_TITLE + rb"(\d+)\n", head)):
        raise DerivedKeyError(f"{path} is damaged or not a derived key: it starts {head[:16]!r}")
    if int(title[1]) != VERSION:
        raise UnreadableError(
            f"{path} is a derived key of version {int(title[1])}, and this cuzk reads {VERSION}"
        )
    if len(head) < HEAD_BYTES:
        raise DerivedKeyError(f"{path} is truncated: it has {size:,} bytes")
    if head != _checksummed(head[:-_CHECKSUM_BYTES]):
        raise DerivedKeyError(f"{path} is damaged: its head has the wrong checksum")
    facts = json.loads(head[title.end() : -_CHECKSUM_BYTES])
    checksums, shift = facts.pop("checksums"), Shift(*facts.pop("shift"))
    origin = Origin(**facts, shift=shift)
    if size != origin.size:
        fault = "truncated" if size < origin.size else "damaged"
        raise DerivedKeyError(f"{path} is {fault}: it has {size:,} bytes, not {origin.size:,}")
    return DerivedFile(path, origin, checksums, head, stamp)


def seal(path: Path, origin: Origin, progress: Progress | None = None) -> None:
    """Writes the head of a file whose lists are complete."""
    facts = asdict(origin) | {"checksums": compute_checksums(path, origin, progress)}
    lines = b"%s%d\n%s\n" % (_TITLE, VERSION, json.dumps(facts).encode())
    with path.open("r+b") as file:
        file.write(_checksummed(lines.ljust(HEAD_BYTES - _CHECKSUM_BYTES)))


def compute_checksums(
    path: Path, origin: Origin, progress: Progress | None = None
) -> dict[str, str]:
    def block(start: int, end: int) -> bytes:
        return xxhash.xxh3_128_digest(os.pread(file.fileno(), end - start, start))

    checksums, pool = {}, ThreadPoolExecutor(_READERS, "checksum")
    with path.open("rb") as file:
        try:
            for name, section in origin.sections.items():
                starts, total = range(section.offset, section.end, _BLOCK_BYTES), xxhash.xxh3_128()
                ends = [*starts[1:], section.end]
                for end, digest in zip(ends, pool.map(block, starts, ends), strict=True):
                    total.update(digest)
                    if progress:
                        progress(end, origin.size)
                checksums[name] = total.hexdigest()
        finally:
            pool.shutdown(cancel_futures=True)
    return checksums


def _checksummed(data: bytes) -> bytes:
    return data + xxhash.xxh3_128_digest(data)
