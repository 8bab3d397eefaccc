"""Writing files that survive a crash whole, and reading text however it was saved."""

import errno
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_STEM_BYTES = 200  # A name may have 255.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden draft to write, which takes the place of `path` if the block ends well."""
    path = path.resolve()
    stem = os.fsencode(path.name)[:_STEM_BYTES].decode(errors="ignore")
    draft = path.with_name(f".{stem}.{secrets.token_hex(8)}.{os.getpid()}")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    except OSError as error:
        if error.errno in _NO_ROOM and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    with suppress(OSError):  # A folder that can be written may still refuse to be read.
        sync(path.parent)


def write_atomically(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A pipe or a device, such as /dev/stdout.
        return
    with replacing(path) as draft:
        draft.write_bytes(data)


def why_unwritable(folder: Path, file_bytes: int = 0) -> str | None:
    """The system's reason why a file of that size cannot grow there, for libraries that hide it."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.seek(file_bytes)
            probe.write(bytes(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return f"{folder} cannot be written: {error.strerror}"
    return None


def sync(path: Path) -> None:
    """Wait until a file or a folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises UnicodeError."""
    return data.decode(json.detect_encoding(data))
