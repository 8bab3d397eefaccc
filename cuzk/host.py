"""What this process may use of its host, with its control groups' limits counted."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        math.ceil(int(quota) / int(period))
        for quota, period in map(str.split, _limits("", "cpu.max"))
        if quota != "max"
    ]
    return max(1, min([cores or 1, *quotas]))


def total_memory() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text != "max")])


def available_memory() -> int:
    """What this process can still take. Page cache counts as free."""
    within_limit = total_memory() - psutil.Process().memory_info().rss
    return max(0, min(int(psutil.virtual_memory().available), int(within_limit)))


def _limits(controller: str, file: str) -> Iterator[str]:
    """The file's text in this process's group and each above it. Version 2 has no controller."""
    for line in (_read(_MEMBERSHIP) or "").splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                if text := _read(_CGROUPS / controller / folder / file):
                    yield text


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None
