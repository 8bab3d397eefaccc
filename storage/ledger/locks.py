"""Who holds an SQLite ledger's write lock."""

from contextlib import suppress
from pathlib import Path

_WRITE_LOCK_BYTE = 120
"""SQLite's writer locks this byte of the -shm file: https://sqlite.org/walformat.html"""


def writer_of(ledger: Path) -> str | None:
    """Name the process that holds the write lock.

    This does not open the file, because closing it again would drop this process's own locks.
    """
    with suppress(OSError):
        inode = Path(f"{ledger}-shm").stat().st_ino
        for line in Path("/proc/locks").read_text().splitlines():
            match line.split()[1:]:
                case ["POSIX", _, "WRITE", pid, file, first, _] if (
                    file.endswith(f":{inode}") and int(first) == _WRITE_LOCK_BYTE
                ):
                    name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
                    return f"process {pid} ({name})"
    return None
