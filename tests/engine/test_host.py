"""Control groups' limits, from files laid out as the kernel has them."""

import psutil
import pytest

from cuzk import host
from cuzk.errors import ResourceError
from tests.engine import rig

GiB = 1 << 30
VERSIONS = {
    "2": {
        "cgroup": "0::/sealing/worker",
        "sealing/memory.max": 3 * GiB,
        "sealing/memory.stat": f"anon {GiB}\nfile {2 * GiB}\nshmem {GiB}",
        "sealing/cpu.max": "150000 100000",
        "sealing/worker/memory.max": "max",
        "sealing/worker/cpu.max": "max 100000",
    },
    "2, throttled, in a container": {
        "cgroup": "0::/",
        "memory.high": 3 * GiB,
        "memory.stat": f"anon {2 * GiB}",
        "cpu.max": "200000 100000",
    },
    "1": {
        "cgroup": "4:memory:/sealing\n3:cpu,cpuacct:/sealing\n1:name=systemd:/other",
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/sealing/memory.limit_in_bytes": 3 * GiB,
        "memory/sealing/memory.stat": f"total_cache {GiB}\ntotal_rss {2 * GiB}",
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/sealing/cpu.cfs_quota_us": 150000,
        "cpu/sealing/cpu.cfs_period_us": 100000,
    },
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """A host with 16 cores and 64 GiB, of which this process holds next to nothing."""
    whole = psutil.virtual_memory()._replace(total=64 * GiB, available=60 * GiB)
    own = psutil.Process().memory_info()._replace(rss=1 << 20)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: whole)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: own)
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize("version", VERSIONS)
def test_limits_and_neighbours_count_but_page_cache_does_not(lay_out, version):
    lay_out(VERSIONS[version])
    assert (host.total_memory(), host.available_memory()) == (3 * GiB, GiB)
    assert host.usable_threads() == 2


def test_without_control_groups_the_host_is_the_limit(lay_out):
    assert (host.total_memory(), host.available_memory()) == (64 * GiB, 60 * GiB)
    assert host.usable_threads() == 16


def test_an_engine_plans_within_its_group(tiny_engine, lay_out):
    lay_out({"cgroup": "0::/", "memory.max": GiB})
    engine = tiny_engine(backend="cpu")
    assert rig.proves(engine) and engine.status().pinned_limit_bytes < GiB
    lay_out({"memory.stat": f"anon {GiB - (1 << 20)}"})
    with pytest.raises(ResourceError, match=r"on cpu, where it may use 0\.0 MiB"):
        tiny_engine(backend="cpu").job(rig.sample())
