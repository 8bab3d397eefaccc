"""A real Curio proves through real services, and a real Lotus daemon judges the proofs.

docs/contribute/testing.md says what the programs in CHAIN_PROGRAMS must be like.
"""

import os
from base64 import b64decode
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from signal import SIGKILL, SIGTERM

import pytest

from cuzk.engine import Engine, EngineSettings
from cuzk.filecoin.registry import spec_named
from tests.blocks.hosts import Proxy
from tests.curio import chain as miner_actor
from tests.curio.chain import DEADLINE_EPOCHS, HEAD, MINER, Chain
from tests.curio.programs import Programs
from tests.servers import free_ports
from tests.service.homes import Home

BINARIES = os.environ.get("CHAIN_PROGRAMS")
CIRCUITS = "porep-2k", "snap-2k", "wpost-2k", "winning-2k"

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not BINARIES, reason="needs Lotus and Curio, in the folder CHAIN_PROGRAMS"),
]


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    """Programs as released look for peers, drand and keys, so give them nowhere to go."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "run this in a network namespace that has only loopback"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Test keys for all four kinds. They take a minute to make, so CHAIN_KEYS may name a folder."""
    if folder := os.environ.get("CHAIN_KEYS"):
        return Path(folder).resolve()
    folder = tmp_path_factory.mktemp("keys")
    with Engine(EngineSettings(params=folder, backend="cpu")) as engine:
        for name in CIRCUITS:
            engine.generate_key(spec_named(name))
    return folder


class Service:
    """A `cuzk serve` with a ledger of its own, which keeps its ports through restarts."""

    def __init__(self, folder, keys, prefect_url):
        grpc_port, self.http_port = free_ports(2)
        self.address = f"127.0.0.1:{grpc_port}"
        ports = {"listen": self.address, "metrics_listen": f"127.0.0.1:{self.http_port}"}
        self.home = Home(folder, keys, prefect_url, preload="winning-2k,wpost-2k", **ports)
        self._process = self.home.serve()

    @contextmanager
    def stopped(self, signal):
        self._process.send_signal(signal)
        assert self._process.wait() == (0 if signal == SIGTERM else -signal)
        yield
        self._process = self.home.serve()

    def jobs(self, kind):
        return self.home.run("history", "--kind", kind)

    def close(self):
        self.home.close()


class Scenario:
    """The steps of a sector's life. Where there are two services, each step restarts one."""

    def __init__(self, programs, chain, curio, services):
        self.until, self.chain, self.curio, self.services = programs.until, chain, curio, services

    def proofs(self, kind):
        jobs = [job for service in self.services for job in service.jobs(kind)]
        return {bytes.fromhex(job["proof"]) for job in jobs if job["proof"]}

    def restarting(self, kind, signal):
        """Stop a service as soon as it has a job of this kind, and start it again on leaving."""
        if len(self.services) == 1:
            return nullcontext()
        having = self.until(lambda: [one for one in self.services if one.jobs(kind)], kind)
        return having[0].stopped(signal)

    def our_proof_in(self, kind, message):
        parameters = b64decode(message["Params"])
        [proof] = [proof for proof in self.proofs(kind) if proof in parameters]
        return proof

    def check_that_it_took_our_proof(self, kind, method):
        """The message holds our proof, and the chain would have refused another in its place."""
        message, tipset = self.chain.newest_message(method)
        parameters, proof = b64decode(message["Params"]), self.our_proof_in(kind, message)
        assert not self.chain.rehearse(message, parameters, tipset)
        another = self.proofs("winning").pop()
        assert self.chain.rehearse(message, parameters.replace(proof, another), tipset)

    def win_a_block(self):
        with self.restarting("winning", SIGKILL):
            self.chain.await_height(self.chain.height() + 1)

    def seal(self):
        sector = self.curio.seal()
        with self.restarting("porep", SIGTERM):
            self.until(lambda: self.chain.sector(sector), "the sector on the chain")
        self.check_that_it_took_our_proof("porep", miner_actor.PROVE_COMMIT_SECTORS)
        return sector

    def prove_its_storage(self, sector, opening):
        self.chain.await_height(opening - 15)
        with self.restarting("winning", SIGTERM):
            self.until(lambda: self.chain.is_active(sector), "the WindowPoSt")
        message, _ = self.chain.newest_message(miner_actor.SUBMIT_WINDOWED_POST)
        self.our_proof_in("wpost", message)

    def snap(self, sector, place):
        self.curio.snap(sector, place["Deadline"], place["Partition"])
        with self.restarting("snap", SIGKILL):
            self.until(lambda: self.chain.sector(sector)["SectorKeyCID"], "the Snap on the chain")
        self.check_that_it_took_our_proof("snap", miner_actor.PROVE_REPLICA_UPDATES)


@pytest.fixture(params=["direct", "haproxy"])
def scenario(request, tmp_path, keys, postgres, prefect_url):
    from tests.curio.cluster import Cluster  # It needs psycopg, which `postgres` has checked for.

    with ExitStack() as stack:

        def keep(thing):
            return stack.enter_context(closing(thing))

        services = [keep(Service(tmp_path / "cuzk-a", keys, prefect_url))]
        address = services[0].address
        if request.param == "haproxy":
            services.append(keep(Service(tmp_path / "cuzk-b", keys, prefect_url)))
            hosts = [(service.address, service.http_port) for service in services]
            # The shipped time-out is for a card, and these services share a busy CPU.
            address = keep(Proxy(*hosts, WINNING_TIMEOUT="60s")).address
        programs = keep(Programs(Path(BINARIES).resolve(), tmp_path, keys))
        chain = Chain(programs)
        yield Scenario(programs, chain, keep(Cluster(programs, chain, postgres, address)), services)


def test_the_chain_accepts_all_four_kinds_of_proof(scenario):
    chain = scenario.chain
    scenario.win_a_block()
    sector = scenario.seal()
    place = chain.call("StateSectorPartition", MINER, sector, HEAD)
    opening = chain.opening_of(place["Deadline"])
    scenario.prove_its_storage(sector, opening)
    scenario.snap(sector, place)

    # The chain takes a WindowPoSt on trust, and verifies it only when someone disputes it.
    chain.await_height(opening + DEADLINE_EPOCHS + 1)
    assert "failed to dispute valid post" in chain.dispute(place["Deadline"])

    # Only Curio mines, so every block was won with one of our proofs.
    assert set(chain.winning_posts()) <= scenario.proofs("winning")

    # No call may fail, except that killing the service that has the Snap costs it one try.
    failed = scenario.curio.failed_calls()
    excused = ["UpdateProve"] if len(scenario.services) > 1 else []
    assert [task for task, _ in failed] in ([], excused), failed
