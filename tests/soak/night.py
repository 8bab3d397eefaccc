"""A service, the rounds of mixed jobs that it is given, and the faults that befall it."""

import errno
import io
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import cuzk
from cuzk import cli
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import possible_types
from cuzk.incidents import Trouble
from cuzk.jobs.client import JobHandle
from cuzk.jobs.intake import job_facts
from cuzk.service.grpc.client import Client, submission
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.database import BUSY_SECONDS
from tests.engine.rig import TINY, WINNING, MiB
from tests.rpc.rig import COMPLETED, FAILED, StandInEngine, sample, stamp
from tests.servers import until
from tests.soak.soaked import FAILS, REDOES, SOUND, STALLS, load_tiny

LOCK_SECONDS = 45
KEYLESS = 5
PATIENCE = 900
"""Seconds. A round through Prefect takes minutes on a busy machine."""
STORE_BUDGET = 200_000


def proof_of(request):
    statement = load_tiny(request)
    return b"".join(stamp(statement, k) for k in range(statement.partitions))


class Night:
    def __init__(self, home, log, listener):
        self.log, self.listener = log, listener
        self.home, self.inbox, self.outbox = home, home / "inbox", home / "outbox"
        settings = {
            **{"listen": "127.0.0.1:0", "inbox": str(self.inbox), "inbox_patience": 0},
            **{"notify": listener.address, "notify_wait": 1, "notify_gap": 5},
            **{"ui_port": 0, "inbox_schedule": "10s"},
            **{"store_budget": STORE_BUDGET, "disk_reserve": "1000000TiB"},
        }
        lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
        (home / "config.toml").write_text("\n".join(lines))
        self.random, self.client = np.random.default_rng(17), cuzk.Client(home)
        self.jobs = self.client._jobs
        self.expected = Counter({Trouble.DISK_LOW: 1})
        self.requests, self.dropped = 0, {}
        with log.open("a") as file:  # Through a pipe, which a full disk does not stop.
            self._logger = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        self.process = None

    def start(self, prefect=False):
        self.has_prefect = prefect
        command = [sys.executable, "-m", "tests.soak.soaked", "serve", "--home", self.home]
        self.process = subprocess.Popen(
            command,
            cwd=Path(__file__).parents[2],
            env={name: value for name, value in os.environ.items() if "PREFECT" not in name}
            | {"SOAK_WITH_PREFECT": "1" * prefect},
            stdout=subprocess.PIPE,
            stderr=self._logger.stdin,
            text=True,
        )
        ready = re.search(r"ui (\S+), grpc ([\d.:]+)", self.process.stdout.readline())
        assert ready, self.log.read_text()[-5000:]
        self.ui, self.grpc = ready[1], Client(ready[2])

    def stop(self):
        self.process.terminate()
        assert self.process.wait(240) == 0
        self.kill()

    def kill(self):
        self.grpc.channel.close()
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def close(self):
        if self.process:
            self.kill()
        self.client.close()
        self._logger.communicate()

    def request(self, miner=SOUND, spec=TINY):
        self.requests += 1
        return sample_post(possible_types(spec.kind, None, spec)[0], miner, self.random, 1)

    def junk(self):
        return replace(self.request(), payloads=(self.random.bytes(20_000),))

    def drop(self, name, request):
        cuzk.write_request(request, self.inbox / ".draft")
        (self.inbox / ".draft").rename(self.inbox / name)
        return request

    def round(self, n, fault=None):
        """A hundred jobs. The fault comes while a third of them are under way."""
        (self.home / "key").unlink(missing_ok=True)
        handles = self.through_a_client(n)
        self.dropped |= self.through_the_inbox(n)
        if fault:
            fault()
        self.over_grpc()
        self.await_incidents()
        (self.home / "key").touch()
        (self.outbox / f"{n}-blocked.proof").rmdir()
        for job, request in handles:
            if request.miner_id == FAILS:
                with pytest.raises(cuzk.DeviceError):
                    job.result(PATIENCE)
            else:
                assert job.result(PATIENCE).data == proof_of(request)
        if n % 5 == 0:
            self.dropped[f"{n}-retried"] = self.cancel_and_retry(f"{n}-retried")
        until(lambda: not any(self.inbox.glob(f"{n}-keyless-*")), "the files that lacked a key")
        self.await_quiet()

    def queue_unattended(self):
        """With no service, a client would check the request against the full-size circuit."""
        request, key = self.request(), StandInEngine(None).find_key(None)
        job = self.jobs.submit(request, job_facts(load_tiny(request), key))
        return JobHandle(self.jobs, job.job_id), request

    def through_a_client(self, n):
        """Ten jobs."""
        requests = [self.request(), self.request(FAILS), self.request(REDOES)]
        if n % 5 == 0:  # These are at full size, and cost as much as twenty others.
            requests[0] = sample("snap" if n % 2 else "porep", n)
        requests += [
            replace(self.request(), deadline="2020-01-01"),
            *(self.request() for _ in range(6)),
        ]
        self.expected.update(
            [Trouble.POST_FAILED, Trouble.PARTITION_REDONE, Trouble.DEADLINE_MISSED]
        )
        return [(self.client.submit(each, label=f"night {n}"), each) for each in requests]

    def through_the_inbox(self, n):
        """Twenty-five. Returns those that are to have proofs, by name."""
        (self.outbox / f"{n}-blocked.proof").mkdir()
        good = {f"{n}-keyless-{k}": self.request(spec=WINNING) for k in range(KEYLESS)}
        good |= {f"{n}-blocked": self.request()}
        good |= {f"{n}-\x1b\n{k}": self.request() for k in range(18 - KEYLESS)}
        for name, request in good.items():
            self.drop(name, request)
        for k in range(5):
            self.drop(f"{n}-junk-{k}", self.junk())
        self.drop(f"{n}-fails", self.request(FAILS))
        (os.mkfifo if n % 2 else os.mkdir)(self.inbox / f"{n}-no-file")
        self.expected.update([Trouble.UNDELIVERED, Trouble.POST_FAILED])
        self.expected[Trouble.KEY_MISSING] += KEYLESS
        self.expected[Trouble.FILE_REJECTED] += 6
        return good

    def cancel_and_retry(self, name):
        """A job of the inbox, whose file is set aside in between."""
        (self.home / "stall").touch()
        request = self.drop(name, self.request(STALLS))
        [path] = until(lambda: list(self.inbox.glob(f"proving/*/{name}")), "its job")
        self.jobs.ledger.cancel(path.parent.name)
        until((self.inbox / "rejected" / name).exists, "its file to be set aside")
        (self.home / "stall").unlink()
        try:
            self.jobs.ledger.retry(path.parent.name)
        except cuzk.InputError:  # The store is over its budget, and may be pruned at any moment.
            self.client.submit(request)
        return request

    def over_grpc(self):
        """Sixty-five."""
        for request in [self.request(REDOES), *(self.request() for _ in range(58))]:
            result = self.grpc.Prove(submit=submission(request)).result
            assert (result.status, result.proof) == (COMPLETED, proof_of(request))
        for request in [self.request(FAILS), *(self.junk() for _ in range(5))]:
            assert self.grpc.Prove(submit=submission(request)).result.status == FAILED
        self.expected.update([Trouble.PARTITION_REDONE, *[Trouble.POST_FAILED] * 6])

    def await_incidents(self):
        def missing():
            return self.expected - Counter(incidents.count(self.jobs.database))

        try:
            until(lambda: not missing(), seconds=PATIENCE)
        except AssertionError:
            pytest.fail(f"these were not recorded: {missing()}")

    def await_quiet(self):
        """What a full disk made fail is retried, as its alert asks."""

        def is_quiet():
            busy = self.jobs.ledger.queue()
            spoilt = [job for job in self.jobs.ledger.failed() if job.cause == "StorageError"]
            return not ([self.jobs.ledger.retry(job.job_id) for job in spoilt] or busy)

        until(is_quiet, "an empty queue", PATIENCE)

    def kill_and_restart(self):
        time.sleep(self.random.uniform(0, 0.5))
        self.kill()
        self.start()
        self.expected[Trouble.CRASH] += 1

    def lock_the_ledger(self):
        end = time.monotonic() + LOCK_SECONDS
        with closing(sqlite3.connect(self.home / "ledger.db", timeout=60)) as ledger:
            ledger.execute("BEGIN IMMEDIATE")
            self.over_grpc()
            time.sleep(max(end - time.monotonic() - BUSY_SECONDS, 0))
            found = self.check()
            assert found["services"] and f"locked by process {os.getpid()}" in found["faults"][0]

    def fill_the_disk(self):
        """PoSt goes on, and the alert says where and why."""
        heard = len(self.listener.messages)
        with full_disk(self.home, self.processes()) as cause:
            for _ in range(3 if "SOAK_DISK" in os.environ else 1):  # SQLite has some room in hand.
                self.over_grpc()
            words = f"{self.home} cannot be written: {cause}"
            until(lambda: words in str(self.listener.messages[heard:]), "the full disk's alert")
        self.expected[Trouble.LEDGER_FAILED] = 1  # For an hour it is the same incident.
        self.await_quiet()

    def step_the_clock_back(self):
        self.process.send_signal(signal.SIGUSR1)
        self.expected[Trouble.CRASH] += self.has_prefect  # Its server is restarted.

    def freeze_prefect(self):
        _, server = self.processes()
        server.suspend()
        try:
            assert "does not answer" in self.check()["faults"][0]
            self.over_grpc()
            until(lambda: not server.is_running(), "the frozen server's end")
        finally:
            if server.is_running():
                server.kill()
        self.expected[Trouble.CRASH] += 1
        until(lambda: not self.check()["faults"], "a new server")

    def check(self):
        """What `cuzk status --check` says. It must fail if and only if it finds a fault."""
        with redirect_stdout(io.StringIO()) as out:
            code = cli.run(["status", "--check", "--json", "--home", str(self.home)])
        found = json.loads(out.getvalue())
        assert code == bool(found["faults"])
        return found

    def processes(self):
        service = psutil.Process(self.process.pid)
        return [service, *service.children()]

    def measure(self, seconds=0):
        """The least over that time, in which a sweep's flow run may come and go."""
        service, seen = self.processes()[0], []
        if self.has_prefect:  # Garbage and freed memory pile up there, and would hide a leak.
            service.send_signal(signal.SIGUSR2)
        for _ in range(1 + 10 * seconds):
            seen.append((service.memory_info().rss, service.num_threads(), service.num_fds()))
            time.sleep(0.1)
        reading = dict(zip(("rss", "threads", "files"), np.min(seen, 0).tolist(), strict=True))
        print(time.strftime("%T"), self.requests, reading, flush=True)
        return reading


@contextmanager
def full_disk(folder, processes):
    """Yields the system's words for it. Only the file system at SOAK_DISK is really filled;
    elsewhere the kernel refuses each of the processes' writes to a file."""
    if "SOAK_DISK" in os.environ:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as filler:
            assert shutil.disk_usage(folder).total <= 4 << 30, "SOAK_DISK must be small"
            with suppress(OSError):
                while True:
                    filler.write(bytes(MiB))
            yield os.strerror(errno.ENOSPC)
        return
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for process in processes:
        process.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    yield os.strerror(errno.EFBIG)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_FSIZE, limits)
