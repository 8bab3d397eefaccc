"""Services behind the shipped HAProxy configuration, through each kind of fault."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest

from cuzk import cli
from cuzk.filecoin.registry import Kind
from tests.blocks.hosts import new_winning_post, seal, winning
from tests.rpc.rig import sample, stamps
from tests.servers import until

LATE_SECONDS = 10
FREEZE_SECONDS = 13


def large_sector(seed):
    """A C1 that is far larger than HAProxy's buffers and the kernel's, as a real one is."""
    request = sample(Kind.POREP, seed)
    return replace(request, payloads=(request.payloads[0] + b" " * (24 << 20),))


def go_through(faults, hosts, when_frozen=lambda: None):
    """Give the hosts the faults in turn, each once the last is over."""
    starts = {host: count(2) for host in hosts}
    for number, fault in enumerate(faults):
        host = hosts[number % len(hosts)]
        if fault == signal.SIGSTOP:
            host.process.send_signal(fault)
            when_frozen()
            time.sleep(FREEZE_SECONDS)
            host.process.send_signal(signal.SIGCONT)
        else:
            assert host.stop(fault) == (0 if fault == signal.SIGTERM else -fault), host.log()
            host.start()
            host.await_start(next(starts[host]))
        time.sleep(1.5)  # HAProxy's next check finds the host again.


def start_behind_proxy(hosts, make_proxy, environment, **variables):
    for host in hosts:
        host.environment |= environment
        host.start()
    for host in hosts:
        host.await_start(1)
    return make_proxy(*((host.address, host.http_port) for host in hosts), **variables)


def survive(faults, make_host, make_proxy, sectors, least_posts, pause):
    hosts = [make_host(name, drain_timeout="1s") for name in "ab"]
    proxy = start_behind_proxy(hosts, make_proxy, {"STAND_IN_SECONDS": "0.2"})
    backlog = [sample(Kind.SNAP, seed) for seed in range(sectors)]

    def seal_in_time(number):
        time.sleep(number * 3 * len(faults) / sectors)
        return seal(proxy, backlog[number])

    large = {}

    def send_large_sectors():
        """One of the two goes to the frozen host, on the connection that WinningPoSts use too."""
        for request in map(large_sector, range(len(large), len(large) + 2)):
            large[request] = curio.submit(seal, proxy, request)

    with ThreadPoolExecutor(sectors + 10) as curio, winning(proxy, pause) as times:
        proofs = curio.map(seal_in_time, range(sectors))
        go_through(faults, hosts, send_large_sectors)
        assert list(proofs) == list(map(stamps, backlog))
        assert all(proof.result() == stamps(request) for request, proof in large.items())
        until(lambda: len(times) >= least_posts, "enough WinningPoSts", 600)
    print(f"{len(times)} WinningPoSts, the slowest in {max(times):.1f} s")
    return times


@pytest.mark.slow
def test_two_hosts_lose_nothing_to_a_restart_a_kill_or_a_freeze(make_host, make_proxy):
    faults = [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP]
    # No call may have waited for the frozen host to wake.
    assert max(survive(faults, make_host, make_proxy, 3, 5, 0.3)) < FREEZE_SECONDS - 1


@pytest.mark.slow
def test_a_host_that_cannot_seal_gets_post_and_no_sector(start, make_proxy, tmp_path):
    (tmp_path / "unable").mkdir()
    (tmp_path / "unable/store").write_text("junk")
    settings = {"working": False, "required": "winning-2k,snap-2k", "metrics_listen": "127.0.0.1:0"}
    able, unable = (start(home=tmp_path / name, **settings) for name in ("able", "unable"))
    servers = (able.server, unable.server)
    proxy = make_proxy(*((each.address, each.metrics_address.split(":")[1]) for each in servers))
    time.sleep(2)  # By now HAProxy has checked both.
    calls = [proxy.send(sample(Kind.SNAP, seed)) for seed in range(4)]
    until(lambda: able.queues()[Kind.SNAP] == (len(calls), 0))
    able.close()
    proxy.win()


@pytest.mark.slow
def test_a_lone_host_reloads_and_its_calls_are_held_through_restarts(make_host, make_proxy):
    host = make_host("a")
    proxy = start_behind_proxy([host], make_proxy, {"STAND_IN_SECONDS": "1"}, WINNING_RETRIES=200)

    def reload(words, **settings):
        host.configure(**settings)
        host.process.send_signal(signal.SIGHUP)
        until(lambda: words in host.log(), words)

    reload("The settings stay as they were", required="winning-2k,wpost-2k", lease="soon")
    reload("change only with a restart: lease", lease="1m")
    assert "changed: required" in host.log() and host.is_ready()

    for number, fault in enumerate((signal.SIGKILL, signal.SIGTERM), start=2):
        in_hand = proxy.send(request := new_winning_post())
        time.sleep(0.3)
        host.stop(fault)
        held = proxy.send(later := new_winning_post())
        host.start()
        assert in_hand.result().result.proof == stamps(request)
        assert held.result().result.proof == stamps(later)
        host.await_start(number)


@pytest.mark.slow
def test_alerts_reload_and_a_webhook_that_hangs_does_not_block_the_drain(make_host, make_proxy):
    host = make_host("a")
    proxy = start_behind_proxy([host], make_proxy, {"no_proxy": "127.0.0.1"})
    with socket.create_server(("127.0.0.1", 0)) as webhook:
        webhook.settimeout(120)
        address = f"json://127.0.0.1:{webhook.getsockname()[1]}/?rto=3600"
        host.configure(notify=[address], notify_wait="1s")
        host.process.send_signal(signal.SIGHUP)
        with webhook.accept()[0]:  # The alert says that this host has no Prefect server.
            host.process.terminate()
            until(lambda: "draining" in host.log())
            proxy.win()
            assert host.process.wait(120) == 0


@pytest.mark.long
def test_soak_no_winning_post_fails_or_is_late(make_host, make_proxy):
    restarts = [signal.SIGTERM] * 4 + [signal.SIGKILL] * 4
    faults = [*restarts, signal.SIGSTOP] * 5
    assert max(survive(faults, make_host, make_proxy, 40, 1000, 0.1)) < LATE_SECONDS


@pytest.mark.long
def test_the_real_engine_through_each_fault(make_host, make_proxy, tmp_path):
    keys = {"params": str(tmp_path / "keys"), "test_params": True, "backend": "cpu"}
    generate = ["params", "generate", "winning-2k", "--params", keys["params"], "--backend", "cpu"]
    assert cli.run(generate) == 0
    hosts = [make_host(name, **keys) for name in "ab"]
    proxy = start_behind_proxy(hosts, make_proxy, {"REAL_ENGINE": "1"})
    with winning(proxy, 1) as times:
        go_through([signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP], hosts)
    print(f"{len(times)} WinningPoSts, the slowest in {max(times):.1f} s")
    assert times
