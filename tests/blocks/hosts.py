"""Services as processes, the shipped HAProxy configuration, and a caller that acts as Curio."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import grpc
import httpx

from cuzk.filecoin.registry import Kind
from cuzk.service.grpc.client import Client, submission
from cuzk.service.grpc.schema import pb
from tests.rpc.rig import sample
from tests.servers import free_ports, program, until

ROOT = Path(__file__).parents[2]
_seeds = count()


class Host:
    """One home, whose service keeps its ports through restarts."""

    def __init__(self, folder, command="serve", **settings):
        self.folder, self.command, self.process = folder, command, None
        folder.mkdir()
        grpc_port, self.http_port = free_ports(2)
        self.address = f"127.0.0.1:{grpc_port}"
        self.settings = {
            "listen": self.address,
            "metrics_listen": f"127.0.0.1:{self.http_port}",
            "params": str(folder / "keys"),
            "disk_reserve": 0,
        }
        self.configure(**settings)
        self.environment = {"CUZK_HOME": str(folder)}

    def configure(self, **settings):
        self.settings |= settings
        lines = [f"{name} = {json.dumps(value)}" for name, value in self.settings.items()]
        (self.folder / "config.toml").write_text("\n".join(lines))

    def start(self, release=None):
        """`release` is a folder with the source of 0.2.0, to run in place of today's."""
        script = ROOT / "tests/blocks" / ("stand_in_0_2_0.py" if release else "stand_in.py")
        environment = os.environ | self.environment
        environment |= {"PYTHONPATH": str(release or ROOT)}
        if not (release or "required" in self.settings):
            self.configure(required="winning-2k")
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", script, self.command],
                env=environment,
                stdout=log,
                stderr=log,
            )

    def stop(self, signal):
        self.process.send_signal(signal)
        return self.process.wait(240)

    def is_ready(self):
        assert self.process.poll() is None, self.log()
        with suppress(httpx.TransportError):
            return self.page("/ready").is_success

    def page(self, path):
        return httpx.get(f"http://127.0.0.1:{self.http_port}{path}", trust_env=False, timeout=60)

    def await_start(self, number):
        """Until the home's service has come all the way up for the `number`th time."""

        def has_started():
            assert self.process.poll() is None, self.log()
            return self.log().count("cuzk is ready") >= number

        until(has_started, "the service")

    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            print(self.log()[-5000:])


class Proxy:
    """`hosts` are pairs of a gRPC address and an HTTP port."""

    def __init__(self, *hosts, **environment):
        [port] = free_ports(1)
        environment["BIND"] = self.address = f"127.0.0.1:{port}"
        for name, (grpc_address, http_port) in zip("AB", hosts, strict=False):
            environment |= {f"HOST_{name}": grpc_address, f"HTTP_PORT_{name}": http_port}
        self._process = subprocess.Popen(
            [program("haproxy", "/usr/sbin"), "-db", "-f", ROOT / "docker/haproxy.cfg"],
            env={name: str(value) for name, value in environment.items()},
        )

        def listens():
            assert self._process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(listens, "HAProxy")
        self.client = Client(self.address)

    def close(self):
        self.client.channel.close()
        self._process.kill()
        self._process.wait()

    def send(self, request):
        """Start a call under the request id that Curio would give it."""
        prefix = {Kind.WINNING: "winpost", Kind.WPOST: "wdpost"}.get(request.kind, request.kind)
        submit = submission(request, request_id=f"{prefix}-1000-0123456789abcdef")
        return self.client.stub("Prove").future(pb.ProveRequest(submit=submit), timeout=200)

    def win(self):
        """Prove a new WinningPoSt, and return the seconds that it took."""
        request, started = new_winning_post(), time.monotonic()
        result = self.send(request).result().result
        assert len(result.proof) == 192, result
        return time.monotonic() - started


@contextmanager
def winning(proxy, pause):
    """Send one WinningPoSt after another, and give their times. Any that fails fails the test."""
    times, done = [], threading.Event()

    def keep_winning():
        while not done.wait(pause):
            times.append(proxy.win())

    with ThreadPoolExecutor(1) as thread:
        caller = thread.submit(keep_winning)
        try:
            yield times
        finally:
            done.set()
        caller.result()


def seal(proxy, request):
    """Send a sector until it is proved, as Curio does."""

    def proof():
        call = proxy.send(request)
        return not isinstance(call.exception(), grpc.RpcError) and call.result().result.proof

    return until(proof, "a sector", 1200)


def new_winning_post():
    return sample(Kind.WINNING, next(_seeds))


def make_certificates(folder, name):
    """Make an authority, and a certificate from it for 127.0.0.1. Return the settings for both."""
    authority, authority_key, cert, key = (
        folder / f"{name}.{suffix}" for suffix in ("ca", "ca-key", "crt", "key")
    )
    new = [program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
    new += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    signed = ["-CA", authority, "-CAkey", authority_key, "-addext", "subjectAltName=IP:127.0.0.1"]
    signed += ["-addext", "basicConstraints=CA:FALSE"]
    for words in (
        ["-subj", f"/CN={name} authority", "-out", authority, "-keyout", authority_key],
        ["-subj", f"/CN={name}", "-out", cert, "-keyout", key, *signed],
    ):
        subprocess.run([*new, *words], check=True, capture_output=True)
    return {"tls_cert": cert, "tls_key": key, "tls_client_ca": authority}
