"""5,000 mixed jobs, with kills and faults: nothing is lost, nothing grows, all is told."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from sqlalchemy import func, select

import cuzk
from cuzk.filecoin.post.sample import sample_post
from cuzk.filecoin.registry import possible_types
from cuzk.flows.service.grpc.client import Client, submission
from cuzk.incidents import Trouble
from cuzk.storage.ledger import incidents
from cuzk.storage.ledger.models import JobRow
from tests.engine.rig import TINY, WINNING, MiB
from tests.rpc.rig import COMPLETED, FAILED, sample, stamp
from tests.servers import until
from tests.unattended.rig import TOKEN
from tests.unattended.soaked import FAILS, REDOES, SOUND, STALLS, load_tiny

ROUNDS = int(os.environ.get("SOAK_ROUNDS", 50))
"""Of 100 jobs. The service is killed in the first two fifths, and one process does the rest."""
STORE_BUDGET = 200_000


def proof_of(request):
    statement = load_tiny(request)
    return b"".join(stamp(statement, k) for k in range(statement.partitions))


class Night:
    def __init__(self, home, listener):
        self.home, self.inbox, self.outbox = home, home / "inbox", home / "outbox"
        settings = {
            **{"listen": "127.0.0.1:0", "inbox": str(self.inbox), "inbox_patience": 0},
            **{"notify": listener.address, "notify_wait": 1, "notify_gap": 5},
            **{"store_budget": STORE_BUDGET, "disk_reserve": "1000000TiB"},
        }
        lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
        (home / "config.toml").write_text("\n".join(lines))
        self.random, self.client = np.random.default_rng(17), cuzk.Client(home)
        self.jobs = self.client._jobs
        self.expected = Counter({Trouble.DISK_LOW: 1})
        self.requests = 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "tests.unattended.soaked", "serve", "--home", self.home]
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(
                command,
                cwd=Path(__file__).parents[2],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        ready = re.search(r"grpc ([\d.:]+)", self.process.stdout.readline())
        assert ready, (self.home / "log").read_text()
        self.grpc = Client(ready[1])

    def kill(self):
        self.grpc.channel.close()
        self.process.kill()
        self.process.communicate()

    def close(self):
        self.kill()
        self.client.close()

    def request(self, miner=SOUND, spec=TINY):
        self.requests += 1
        return sample_post(possible_types(spec.kind, None, spec)[0], miner, self.random, 1)

    def junk(self):
        return replace(self.request(), payloads=(self.random.bytes(20_000),))

    def drop(self, name, request):
        cuzk.write_request(request, self.inbox / ".draft")
        (self.inbox / ".draft").rename(self.inbox / name)
        return request

    def round(self, n, kill):
        (self.home / "key").unlink(missing_ok=True)
        handles, dropped = self.through_a_client(n), self.through_the_inbox(n)
        if kill:
            time.sleep(self.random.uniform(0, 0.5))
            self.kill()
            self.start()
            self.expected[Trouble.CRASH] += 1
        self.over_grpc()
        self.await_incidents()
        (self.home / "key").touch()
        (self.outbox / f"{n}-blocked.proof").rmdir()
        for job, request in handles:
            if request.miner_id == FAILS:
                with pytest.raises(cuzk.DeviceError):
                    job.result(600)
            else:
                assert job.result(600).data == proof_of(request)
        if n % 5 == 0:
            dropped[f"{n}-retried"] = self.cancel_and_retry(f"{n}-retried")
        return dropped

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
        good = {f"{n}-blocked": self.request(), f"{n}-keyless": self.request(spec=WINNING)}
        good |= {f"{n}-\x1b\n{k}": self.request() for k in range(17)}
        for name, request in good.items():
            self.drop(name, request)
        for k in range(5):
            self.drop(f"{n}-junk-{k}", self.junk())
        self.drop(f"{n}-fails", self.request(FAILS))
        (os.mkfifo if n % 2 else os.mkdir)(self.inbox / f"{n}-no-file")
        self.expected.update([Trouble.UNDELIVERED, Trouble.KEY_MISSING, Trouble.POST_FAILED])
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
        self.jobs.ledger.retry(path.parent.name)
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
            until(lambda: not missing())
        except AssertionError:
            pytest.fail(f"these were not recorded: {missing()}")

    def lock_the_ledger(self, seconds):
        with closing(sqlite3.connect(self.home / "ledger.db", timeout=60)) as ledger:
            ledger.execute("BEGIN IMMEDIATE")
            self.over_grpc()
            time.sleep(seconds)

    def measure(self):
        process = psutil.Process(self.process.pid)
        return {
            "rss": process.memory_info().rss,
            "threads": process.num_threads(),
            "files": process.num_fds(),
        }


@pytest.mark.long
def test_5000_jobs_with_kills_and_faults(tmp_path_factory, listener):
    with closing(Night(tmp_path_factory.mktemp("soak"), listener)) as night:
        files, readings, calm = {}, [], 2 * ROUNDS // 5
        for n in range(ROUNDS):
            listener.code = 500 if n == calm else 200
            files |= night.round(n, kill=n < calm and n % 2 == 0)
            until(
                lambda n=n: (
                    not (night.inbox / f"{n}-keyless").exists() and not night.jobs.ledger.queue()
                )
            )
            if n == 0:
                night.lock_the_ledger(8)
            if n == 1:
                night.process.send_signal(signal.SIGUSR1)
            readings.append(night.measure())
            print(n, readings[-1], flush=True)
        until(lambda: len(list(night.inbox.glob("done/*"))) == len(files), "the last proofs")
        junk = select(func.coalesce(func.sum(JobRow.stored_bytes), 0)).filter_by(circuit=None)
        until(lambda: night.jobs.database.read(lambda s: s.scalar(junk)) <= STORE_BUDGET, "pruning")
        night.process.terminate()
        assert night.process.wait(240) == 0

        assert night.requests >= 100 * ROUNDS
        for name, request in files.items():
            assert (night.outbox / f"{name}.proof").read_bytes() == proof_of(request)
        assert len(list(night.inbox.glob("rejected/*.reason.txt"))) >= 6 * ROUNDS
        assert all(path.name.endswith("-no-file") for path in night.jobs.inbox.entries())

        recorded, told = Counter(incidents.count(night.jobs.database)), Counter()
        for words, count in re.findall(r"(\w[\w ]*) \((\d+)\)", ", ".join(listener.titles)):
            told[words.lower().replace(" ", "_")] += int(count)
        print(night.requests, "requests,", len(listener.messages), "messages, of", dict(recorded))
        assert not night.expected - recorded and not recorded - told
        log = (night.home / "log").read_text()
        assert not {TOKEN, "\x1b", "Traceback"} & set(re.findall(f"{TOKEN}|\x1b|Traceback", log))

        third = (ROUNDS - calm) // 3
        for name, slack in {"rss": 16 * MiB, "threads": 4, "files": 6}.items():
            early, late = (
                min(reading[name] for reading in part)
                for part in (readings[-2 * third : -third], readings[-third // 2 :])
            )
            assert late <= early + slack, name
