"""The layout of a derived key's file.

A head of 4,096 bytes has a line that names the format and its version, a line of JSON, and at its
end a checksum of the rest of it. Then come the lists h (G) and l (L′), and any others that are
folded, spelled as in a .params file, and last any reference witness. A section's checksum is the
XXH3-128 of those of its blocks of 32 MiB.

The JSON is padded with spaces to byte 4,080, and the head's checksum is XXH3-128. A point takes 96
bytes, or 192 in G2, and h has one for each constraint and each input. The reference witness has a
bit for each wire, in little-endian words of 32, and then 32 little-endian bytes for each field
wire.

In version 1 the reference witness is zero, h has a point for each of the domain's, and l has one
for each wire.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import xxhash

from cuzk.circuit.system import Assignment
from cuzk.errors import KeyFileError
from cuzk.groth16.keyfile import SECTION_POINT_BYTES, Section
from cuzk.groth16.qap import Form, Qap

VERSION = 2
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
    """What a key is derived from, and in what form."""

    key: str
    """The digest of the plain key's verifying key."""
    circuit: str
    constraints: int
    inputs: int
    wires: int
    domain: int
    points: Mapping[str, int] = field(hash=False)
    """In each list, in the file's order."""
    reference_bytes: int = 0
    fold: str | None = None
    """The digest of the wires that the lists leave out."""
    pair: tuple[int, int] = (0, 0)
    version: int = VERSION

    @classmethod
    def of(cls, key: str, name: str, qap: Qap, version: int = VERSION) -> "Origin":
        circuit, pair = qap.circuit, qap.form.pair if qap.form else (0, 0)
        sizes = circuit.constraints, circuit.inputs, circuit.wires, qap.domain
        points = {"h": qap.domain if version == 1 else qap.quotient_points}
        points |= {each: len(qap.queries[each]) for each in qap.own_queries}
        reference_bytes = qap.assignment_bytes if qap.referenced else 0
        fold = qap.fold.digest if qap.fold else None
        return cls(key, name, *sizes, points, reference_bytes, fold, pair, version)

    @property
    def form(self) -> Form:
        return Form(self.reference_bytes > 0, self.fold is not None, self.pair)

    @property
    def sections(self) -> dict[str, Section]:
        shapes = [(name, count, SECTION_POINT_BYTES[name]) for name, count in self.points.items()]
        if self.reference_bytes:
            shapes.append(("reference", self.reference_bytes, 1))
        sections, end = {}, HEAD_BYTES
        for name, count, size in shapes:
            sections[name] = Section(name, end, count, size)
            end = sections[name].end
        return sections

    @property
    def size(self) -> int:
        return max(section.end for section in self.sections.values())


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
    if not 1 <= (version := int(title[1])) <= VERSION:
        raise UnreadableError(
            f"{path} is a derived key of version {version}, and this cuzk reads 1 to {VERSION}"
        )
    if len(head) < HEAD_BYTES:
        raise DerivedKeyError(f"{path} is truncated: it has {size:,} bytes")
    if head != _checksummed(head[:-_CHECKSUM_BYTES]):
        raise DerivedKeyError(f"{path} is damaged: its head has the wrong checksum")
    facts = json.loads(head[title.end() : -_CHECKSUM_BYTES])
    checksums = facts.pop("checksums")
    if version == 1:
        facts["pair"] = tuple(facts.pop("shift"))
        facts["points"] = {"h": facts["domain"], "l": facts["wires"]}
    origin = Origin(**facts, version=version)
    if size != origin.size:
        fault = "truncated" if size < origin.size else "damaged"
        raise DerivedKeyError(f"{path} is {fault}: it has {size:,} bytes, not {origin.size:,}")
    return DerivedFile(path, origin, checksums, head, stamp)


def read_reference(file: DerivedFile) -> Assignment | None:
    """It is checked on every reading: a wrong one would cost a job two attempts."""
    if not (section := file.origin.sections.get("reference")):
        return None
    try:
        data = np.fromfile(file.path, np.uint8, section.count, offset=section.offset)
    except OSError as error:
        raise DerivedKeyError(
            f"cannot read the derived key {file.path}: {error.strerror}"
        ) from None
    if _checksum_of(data.data) != file.checksums["reference"]:
        raise DerivedKeyError(f"{file.path} is damaged: its reference witness has changed")
    # The copies are aligned, wherever the bits end.
    bits, elements = map(np.copy, np.split(data, [4 * -(-file.origin.wires // 32)]))
    return Assignment(bits.view(np.uint32), elements.view(np.uint64).reshape(-1, 4))


def reference_checksum(reference: Assignment) -> str:
    return _checksum_of(memoryview(_spelled(reference)))


def seal(path: Path, origin: Origin, reference: Assignment | None = None) -> None:
    """Writes the reference witness and the head of a file whose lists are complete."""
    with path.open("r+b") as file:
        if reference:
            file.seek(origin.sections["reference"].offset)
            file.write(_spelled(reference))
            file.flush()
        facts = asdict(origin) | {"checksums": compute_checksums(path, origin)}
        del facts["pair"], facts["version"]
        lines = b"%s%d\n%s\n" % (_TITLE, VERSION, json.dumps(facts).encode())
        file.seek(0)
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


def _spelled(reference: Assignment) -> bytes:
    return reference.bits.tobytes() + reference.elements.tobytes()


def _checksum_of(section: memoryview) -> str:
    blocks = (section[at : at + _BLOCK_BYTES] for at in range(0, len(section), _BLOCK_BYTES))
    return xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, blocks)))


def _checksummed(data: bytes) -> bytes:
    return data + xxhash.xxh3_128_digest(data)
