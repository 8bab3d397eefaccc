"""Keeps blueprints on disk. A file that can't be read or written only costs the time to build.

A file is a line of JSON, the raw arrays that it lists, and a checksum of those and of its key.

Files take up to about 100 MB. The key is a hash of the circuit's parameters and of the source that
builds it. Writing a circuit's file removes its other files of the same format that are more than a
day old.
"""

import contextlib
import hashlib
import json
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from cuzk.circuit.blueprint import Blueprint
from cuzk.circuit.program import Program
from cuzk.circuit.system import Circuit, Matrix, Placement, Template
from cuzk.files import write_atomically

_SUFFIX = ".circuit-v1"
_SUPERSEDED_SECONDS = 24 * 3600
_CHECKSUM_BYTES = 16
_ALIGNMENT = 8
_RECORDS: dict[str, Any] = {
    record.__name__: record for record in (Blueprint, Circuit, Matrix, Placement, Program, Template)
}

_log = logging.getLogger(__name__)


def source_digest(package: Path, *patterns: str) -> str:
    matches = {pattern: sorted(package.glob(pattern)) for pattern in patterns}
    if moved := [pattern for pattern, paths in matches.items() if not paths]:
        raise FileNotFoundError(f"the circuit cache's key needs {moved[0]} in {package}")
    sources = (path for paths in matches.values() for path in paths)
    digests = b"".join(hashlib.sha256(source.read_bytes()).digest() for source in sources)
    return hashlib.sha256(digests).hexdigest()


def cached_blueprint(
    folder: Path, name: str, recipe: str, build: Callable[[], Blueprint]
) -> Blueprint:
    """What `build` gives. `recipe` must change whenever that would."""
    key = hashlib.sha256(recipe.encode()).digest()
    path = folder / f"{name}-{key.hex()[:16]}{_SUFFIX}"
    try:
        return _decode(path.read_bytes(), key)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        _log.warning("Building %s again, since %s can't be used: %s", name, path, error)
    blueprint = build()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _encode(blueprint, key))
    except OSError as error:
        _log.warning("%s can't be cached in %s: %s", name, folder, error)
    _remove_superseded(folder, name)
    return blueprint


def _remove_superseded(folder: Path, name: str) -> None:
    """Drop what earlier releases and killed writers have left of this circuit."""
    with contextlib.suppress(OSError):
        for path in folder.glob(f"*{name}-*{_SUFFIX}*"):
            if path.stat().st_mtime < time.time() - _SUPERSEDED_SECONDS:
                path.unlink()


def _checksum(key: bytes, body: bytes | memoryview) -> bytes:
    digest = xxhash.xxh3_128(key)
    digest.update(body)
    return digest.digest()


def _encode(blueprint: Blueprint, key: bytes) -> bytes:
    arrays = bytearray()

    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            at = len(arrays)
            arrays.extend(value.tobytes() + bytes(-value.nbytes % _ALIGNMENT))
            return {"$": "array", "dtype": value.dtype.str, "shape": value.shape, "at": at}
        return {"$": type(value).__name__, **vars(value)}

    header = json.dumps(blueprint, default=describe)
    body = (header + " " * (-(len(header) + 1) % _ALIGNMENT) + "\n").encode() + arrays
    return body + _checksum(key, body)


def _decode(data: bytes, key: bytes) -> Blueprint:
    if data[-_CHECKSUM_BYTES:] != _checksum(key, memoryview(data)[:-_CHECKSUM_BYTES]):
        raise ValueError("its checksum is wrong")
    start = data.index(b"\n") + 1

    def revive(fields: dict[str, Any]) -> Any:
        kind = fields.pop("$", None)
        if kind == "array":
            shape, at = fields["shape"], start + fields["at"]
            array: NDArray[Any] = np.frombuffer(data, fields["dtype"], math.prod(shape), at)
            return array.reshape(shape)
        if kind is None:
            return fields
        return _RECORDS[kind](**{k: tuple(v) if type(v) is list else v for k, v in fields.items()})

    blueprint: Blueprint = json.loads(data[:start], object_hook=revive)
    return blueprint
