"""What this process may use of its host, with its control groups' limits counted."""

import ctypes
import gc
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
_UNRECLAIMABLE = (("anon", "shmem"), ("total_rss", "total_shmem"))
"""Lines of memory.stat, in versions 2 and 1."""


def usable_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = cores or 1
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                threads = min(threads, math.ceil(int(quota) / int(period)))
    return max(1, threads)


def total_memory() -> int:
    return min([int(psutil.virtual_memory().total), *(limit for _, limit in _memory_limits())])


def available_memory() -> int:
    """What this process can still take. Page cache counts as free."""
    own = psutil.Process().memory_info().rss
    left = [limit - max(own, _held(group)) for group, limit in _memory_limits()]
    return max(0, min([int(psutil.virtual_memory().available), *left]))


def give_back_memory() -> None:
    """Each flow run leaves cycles behind, and glibc keeps what its threads' arenas have freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def freeze_garbage_collection() -> None:
    """Keep the objects that exist now out of later collections. Call it once imports are done.

    A full collection would walk all of Prefect for 0.2 s, while the thread that feeds the device
    waits for the GIL.
    """
    gc.freeze()


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _groups("memory"):
        for word in filter(str.isdigit, _words(group, *_MEMORY_LIMITS)):
            yield group, int(word)


def _held(group: Path) -> int:
    """What all of the group's processes hold and cannot give back."""
    words = _words(group, "memory.stat")
    lines = dict(zip(words[::2], words[1::2], strict=False))
    return max(sum(int(lines.get(name, 0)) for name in names) for names in _UNRECLAIMABLE)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of each above it. Version 2 names no controller."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = _CGROUPS / (controllers and controller), Path(name.lstrip("/"))
            yield from (root / folder for folder in (group, *group.parents))


def _words(group: Path, *files: str) -> list[str]:
    return [word for file in files for word in _read(group / file).split()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
