"""The layout of bellperson's .params and .vk files.

A .vk file is a verifying key. A .params file is the same key followed by five lists of points.
Each list starts with a big-endian u32 count.
"""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cuzk.circuit.system import Circuit, Words
from cuzk.curve import G1_BYTES, G2_BYTES
from cuzk.errors import KeyFileError

SECTION_POINT_BYTES = {
    "h": G1_BYTES,
    "l": G1_BYTES,
    "a": G1_BYTES,
    "b_g1": G1_BYTES,
    "b_g2": G2_BYTES,
}
"""The lists of a .params file, in order."""

COUNT_BYTES = 4
MAX_INPUTS = 1 << 20
"""Forty times what WindowPoSt has. A damaged count must not make us read gigabytes."""

_HEAD_POINT_BYTES = {
    "alpha_g1": G1_BYTES,
    "beta_g1": G1_BYTES,
    "beta_g2": G2_BYTES,
    "gamma_g2": G2_BYTES,
    "delta_g1": G1_BYTES,
    "delta_g2": G2_BYTES,
}


@dataclass(frozen=True, repr=False)
class VerifyingKey:
    """Points are spelled as in the file."""

    alpha_g1: bytes
    beta_g1: bytes
    beta_g2: bytes
    gamma_g2: bytes
    delta_g1: bytes
    delta_g2: bytes
    ic: bytes
    """One G1 point for each input, concatenated."""

    @property
    def inputs(self) -> int:
        """The constant one is counted."""
        return len(self.ic) // G1_BYTES

    def to_bytes(self) -> bytes:
        head = b"".join(getattr(self, name) for name in _HEAD_POINT_BYTES)
        return head + self.inputs.to_bytes(COUNT_BYTES, "big") + self.ic


@dataclass(frozen=True)
class Section:
    name: str
    offset: int
    """Of the first point, from the start of the file."""
    count: int
    point_bytes: int

    @property
    def end(self) -> int:
        return self.offset + self.count * self.point_bytes


@dataclass(frozen=True)
class KeyFile:
    path: Path
    vk: VerifyingKey
    sections: dict[str, Section] = field(hash=False)

    def require_counts(self, circuit: str, **expected: int) -> None:
        """Refuse another circuit's key. Keywords are section names, or `ic` for the inputs."""
        for name, count in expected.items():
            found = self.vk.inputs if name == "ic" else self.sections[name].count
            if count and not found:
                raise KeyFileError(f"{self.path} is damaged: its list {name} is empty")
            if found != count:
                raise KeyFileError(
                    f"{self.path} is a key for another circuit: its list {name} has "
                    f"{found:,} points, and {circuit} needs {count:,}"
                )


def domain_size(circuit: Circuit) -> int:
    """The least power of two that holds the circuit's rows and the one added for each input."""
    return 1 << (circuit.constraints + circuit.inputs - 1).bit_length()


def list_lengths(circuit: Circuit) -> dict[str, int]:
    """How many points each list of a circuit's key has. Lists a and b leave out unused wires."""

    def ones(mask: Words) -> int:
        return int(np.bitwise_count(mask).sum(dtype=np.int64))

    # Groth16 adds a row for each input, which puts every input in A.
    first_word, first_bit = divmod(circuit.inputs, 32)
    aux_words = circuit.a_mask[first_word:].copy()
    aux_words[:1] >>= first_bit
    return {
        "ic": circuit.inputs,
        "h": domain_size(circuit) - 1,
        "l": circuit.aux,
        "a": circuit.inputs + ones(aux_words),
        "b_g1": ones(circuit.b_mask),
        "b_g2": ones(circuit.b_mask),
    }


def read_verifying_key(path: Path) -> VerifyingKey:
    """Read a .vk file, or the head of a .params file."""
    with _reading(path) as reader:
        return reader.verifying_key()


def open_key(path: Path) -> KeyFile:
    """Locate the lists of a .params file without reading them.

    Bytes after the last list are allowed: a ceremony appends its transcript there.
    """
    with _reading(path) as reader:
        vk = reader.verifying_key()
        sections = {name: reader.skip(name, size) for name, size in SECTION_POINT_BYTES.items()}
    return KeyFile(Path(path), vk, sections)


def looks_like_text(data: bytes) -> bool:
    """Whether this is the start of an error page or the like, not a stretch of a key."""
    start = data.removeprefix(codecs.BOM_UTF8)[:32]
    return len(start) > 4 and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start)


class _Reader:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._size = os.fstat(file.fileno()).st_size

    def verifying_key(self) -> VerifyingKey:
        start = self._file.read(32)
        self._file.seek(0)
        if looks_like_text(start):
            raise KeyFileError(
                f"{self._path} is not a key: it holds text, perhaps a download's error page "
                f"({start!r})"
            )
        head = {name: self._read(size, name) for name, size in _HEAD_POINT_BYTES.items()}
        inputs = self._count("ic")
        if not 0 < inputs <= MAX_INPUTS:
            raise KeyFileError(f"{self._path} is damaged or not a key: it claims {inputs:,} inputs")
        return VerifyingKey(**head, ic=self._read(inputs * G1_BYTES, "its list ic"))

    def skip(self, name: str, point_bytes: int) -> Section:
        count = self._count(name)
        section = Section(name, self._file.tell(), count, point_bytes)
        self._require(section.end, f"its list {name}")
        self._file.seek(section.end)
        return section

    def _count(self, name: str) -> int:
        return int.from_bytes(self._read(COUNT_BYTES, f"the length of its list {name}"), "big")

    def _read(self, size: int, what: str) -> bytes:
        self._require(self._file.tell() + size, what)
        return self._file.read(size)

    def _require(self, end: int, what: str) -> None:
        if end > self._size:
            raise KeyFileError(
                f"{self._path} is truncated: it has {self._size:,} bytes, "
                f"but {what} ends at byte {end:,}"
            )


@contextmanager
def _reading(path: Path) -> Iterator[_Reader]:
    try:
        if Path(path).is_fifo():  # Opening it would wait for ever.
            raise KeyFileError(f"cannot read the key {path}: it is a pipe")
        with Path(path).open("rb") as file:
            yield _Reader(path, file)
    except OSError as error:
        raise KeyFileError(f"cannot read the key {path}: {error.strerror}") from None
