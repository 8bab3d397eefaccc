"""The manual's rolling upgrades, from the release 0.2.0 as Git has it, behind HAProxy."""

import secrets
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from cuzk.filecoin import _text
from cuzk.filecoin.registry import Kind
from tests.blocks.hosts import ROOT, seal, winning
from tests.rpc.rig import sample, stamps
from tests.servers import PREFECT_LOGIN, until

RELEASE = "328ac20"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's source, with today's native modules. A stand-in engine runs no kernel."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the release's commit")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    built = Path(_text.__file__).parents[1]
    for module in built.rglob("*.so"):
        shutil.copy(module, folder / "cuzk" / module.relative_to(built))
    return folder


@pytest.fixture
def new_host(make_host, prefect_url):
    def make(name, **settings):
        host = make_host(name, **{"work_pool": f"test-{secrets.token_hex(4)}"} | settings)
        host.environment["PREFECT_API_URL"] = prefect_url
        return host

    return make


def upgrade(host):
    host.stop(signal.SIGKILL)
    host.start()
    host.await_start(2)
    time.sleep(1.5)  # HAProxy's next check finds the host again.


@pytest.mark.slow
def test_services_with_their_own_ledgers_upgrade_one_by_one(release, new_host, make_proxy):
    hosts, sector = [new_host(name) for name in "ab"], sample(Kind.SNAP)
    for host in hosts:
        host.start(release=release)
    for host in hosts:
        host.await_start(1)
        assert host.page("/ready").status_code == 404
    proxy = make_proxy(*((host.address, host.http_port) for host in hosts))
    with ThreadPoolExecutor(1) as curio, winning(proxy, 0.3) as times:
        until(lambda: times)
        proof = curio.submit(seal, proxy, sector)
        for host in hosts:
            upgrade(host)
        assert proof.result() == stamps(sector)
    assert all(host.is_ready() for host in hosts)


@pytest.mark.long
def test_a_fleet_pauses_sealing_and_keeps_post(
    release, new_host, make_proxy, postgres, prefect_url, tmp_path
):
    shared = {"database_url": postgres.new_database(), "store_url": str(tmp_path / "store")}
    head = new_host("head", work_pool="upgraded-fleet", **shared)
    worker = new_host("worker", work_pool="upgraded-fleet", command="worker", **shared)
    for host in head, worker:
        host.start(release=release)
        host.await_start(1)

    def pause(is_paused):
        url = f"{prefect_url}/work_pools/upgraded-fleet"
        httpx.patch(url, json={"is_paused": is_paused}, auth=PREFECT_LOGIN).raise_for_status()

    proxy, sector = make_proxy((head.address, head.http_port)), sample(Kind.SNAP)
    with winning(proxy, 0.3) as times:
        pause(True)
        upgrade(worker)
        proved = len(times)
        until(lambda: len(times) > proved + 2, "the release, on a ledger that is migrated")

    proxy = make_proxy(*((host.address, host.http_port) for host in (head, worker)))
    with ThreadPoolExecutor(1) as curio, winning(proxy, 0.3) as times:
        proof = curio.submit(seal, proxy, sector)
        upgrade(head)
        assert times and not proof.done()
        pause(False)
        assert proof.result() == stamps(sector)
