"""The file that an option such as -o names."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cuzk.errors import CuzkError, InputError
from cuzk.files import write_atomically

_CANNOT_BE_REPLACED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
"""A file may be writable and yet not replaceable: in a read-only folder, or as a mount point."""


class OutputFile:
    """A file to write. Its path is checked at once, so a bad one is refused before the work."""

    def __init__(self, path: Path, others: Iterable[Path] = ()) -> None:
        """`others` are the command's other files, which this one must not replace."""
        self.path, self.is_stdout = path, _is_stdout(path)
        try:
            problem = None if self.is_stdout else _problem(path, others)
        except OSError as error:
            problem = error.strerror
        if problem:
            raise InputError(f"cannot write {path}: {problem}")

    def __str__(self) -> str:
        return "standard output" if self.is_stdout else str(self.path)

    def write(self, data: bytes) -> None:
        if self.is_stdout:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            return
        try:
            try:
                write_atomically(self.path, data)
            except OSError as error:
                if error.errno not in _CANNOT_BE_REPLACED:
                    raise
                self.path.write_bytes(data)
        except OSError as error:
            raise CuzkError(f"cannot write {self.path}: {error.strerror}") from None


def _is_stdout(path: Path) -> bool:
    with suppress(OSError):
        return path == Path("-") or (
            os.path.samestat(path.stat(), os.fstat(1)) and not path.samefile(os.devnull)
        )
    return False


def _problem(path: Path, others: Iterable[Path]) -> str | None:
    real = os.path.realpath(path)
    if real in map(os.path.realpath, others) and not path.is_char_device():
        return "the command uses that file for something else"
    try:
        path.stat()
    except FileNotFoundError:
        if not Path(real).parent.is_dir():
            return "its folder is missing"
        tempfile.TemporaryFile(dir=Path(real).parent).close()
        return None
    if path.is_dir():
        return "it is a folder"
    return None if os.access(path, os.W_OK) else "it is read-only"
