"""Input files: named, in a folder, or on standard input."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from cuzk.errors import InputError
from cuzk.filecoin.formats.wrapping import MAX_BYTES

log = logging.getLogger(__name__)


class Unreadable(bytes):
    """What could be had of a file that cannot be read or unwrapped, and why not."""

    reason: str

    @classmethod
    def of(cls, error: InputError, data: bytes = b"") -> "Unreadable":
        unreadable = cls(data)
        unreadable.reason = str(error)
        return unreadable


def read_files(paths: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[str, bytes]]:
    """Each file's name and bytes. `-` is standard input, and a folder is its visible files.

    A file that is there, but empty or out of reach, is `Unreadable`: the others may be wanted.
    """
    for given in paths:
        try:
            if os.fspath(given) == "-":
                if sys.stdin is None:
                    raise InputError("standard input is closed")
                yield "standard input", _read(sys.stdin.buffer, "standard input")
                continue
            Path(given).lstat()
            yield from map(_read_path, files_in(Path(given)))
        except OSError as error:
            raise InputError(f"cannot read {error.filename or given}: {error.strerror}") from None


def read_file(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    if Path(path).is_dir():
        raise InputError(f"cannot read {path}: it is a folder")
    [(source, data)] = read_files([path])
    if isinstance(data, Unreadable):
        raise InputError(data.reason)
    return source, data


def _read_path(path: Path) -> tuple[str, bytes]:
    name = os.fsencode(path).decode(errors="replace")
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise _too_large(name)
        with path.open("rb") as stream:
            return name, _read(stream, name, size)
    except OSError as error:
        return name, Unreadable.of(InputError(f"cannot read {name}: {error.strerror}"))
    except InputError as error:
        return name, Unreadable.of(error)


def files_in(path: Path) -> list[Path]:
    """A folder's visible files, or else the path itself, which may be a pipe."""
    if not path.is_dir():
        return [path]
    files = []
    for file in sorted(path.iterdir()):
        if file.name.startswith(".") or file.is_dir():
            continue
        if file.exists() and not file.is_file():  # Reading it might never end.
            log.warning("skipping %s: it is a pipe, a socket or a device", file)
        else:
            files.append(file)
    if not files:
        raise InputError(f"the folder {path} has no files")
    return files


def _read(stream: BinaryIO, name: str, expected: int = 0) -> bytes:
    """The `expected` bytes take one read, which copies nothing under the GIL."""
    content = io.BytesIO(stream.read(expected))
    content.seek(0, io.SEEK_END)  # It grows in place, where joining chunks would hold them twice.
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        if content.tell() > MAX_BYTES:
            raise _too_large(name)
    if not content.tell():
        raise InputError(f"{name} is empty")
    return content.getvalue()


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is larger than the limit of {MAX_BYTES >> 30} GiB for an input")
