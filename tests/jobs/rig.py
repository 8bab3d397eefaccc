"""A worker with a stand-in engine, and a local web server that takes its alerts."""

import io
import json
import logging
import threading
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from cuzk import cli
from cuzk.filecoin.request import write_request
from cuzk.jobs.delivery import Delivery
from cuzk.jobs.jobs import Jobs
from cuzk.jobs.service_socket import Receiver
from cuzk.jobs.sweeper import Sweeper
from cuzk.jobs.worker import Worker
from cuzk.settings import load_settings
from cuzk.storage.ledger import incidents
from tests.rpc.rig import Impatient, StandInEngine, sample

TOKEN = "s3cr3t-t0ken"
sample = cache(sample)


class Listener:
    """What Apprise's json:// posts to. It answers with `code`, once `open` is set."""

    def __init__(self):
        self.messages, self.code, self.open = [], 200, threading.Event()
        self.refuses = lambda body: False
        self.open.set()
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                listener.open.wait(60)
                if (code := 400 if listener.refuses(body) else listener.code) == 200:
                    listener.messages.append(body)
                self.send_response(code)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(64)
        self.address = f"json://ops:{TOKEN}@127.0.0.1:{self._server.server_port}/{TOKEN}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def titles(self):
        return [message["title"].partition(": ")[2] for message in self.messages]


class Site:
    """A home whose service does nothing until the test says so."""

    def __init__(self, home, **flags):
        self.home, self.inbox, self.outbox = home, home / "inbox", home / "outbox"
        self.inbox.mkdir(parents=True, exist_ok=True)
        defaults = {"home": home, "inbox": self.inbox, "inbox_patience": 0, "disk_reserve": 0}
        self.settings = load_settings(defaults | flags)
        self.jobs, self.engine = Jobs(self.settings), StandInEngine(self.settings.engine)
        self.ledger, self.worker = self.jobs.ledger, Worker(self.engine, self.jobs)
        self.worker.lease.offer = {"ui": "", "ready": True, "params": None, "test_params": False}
        self.worker.lease.renew()
        self._receiver = None
        self._sweeper = Sweeper(self.worker, self.jobs.inbox)
        self._seeds = count()
        self.restart_delivery()

    def close(self):
        if self._receiver:
            self._receiver.close()
        self.worker.close()
        self.jobs.close()

    def take_commands(self):
        self._receiver = Receiver(self.worker)

    def request(self, kind="wpost"):
        """A new one each time."""
        return sample(kind, next(self._seeds))

    def file(self, path, request=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_request(request := request or self.request(), path)
        return request

    def submit(self, request=None, **options):
        return self.worker.submit_request(request or self.request(), **options).job_id

    def prove(self, *job_ids):
        """By default all that are queued."""
        for job_id in job_ids or [job.job_id for job in self.ledger.queue()]:
            self.worker.prove(job_id, kind=Impatient)

    def sweep(self):
        self._sweeper.sweep(logging.getLogger("sweep"))

    def restart_delivery(self):
        self._delivery = Delivery(self.jobs, self.jobs.inbox).courier()

    def deliver(self):
        self._delivery.deliver()

    def places(self):
        """The folder of each file under the inbox, or its name if it has not moved."""
        files = (path for path in self.inbox.rglob("*") if path.is_file())
        return sorted(path.relative_to(self.inbox).parts[0] for path in files)

    def incidents(self):
        """Each one's kind and subject, oldest first."""
        found = incidents.newest(self.jobs.database, 10**6)
        return [(each["kind"], each["subject"]) for each in reversed(found)]

    def run(self, *arguments, code=0, as_json=True):
        """A command in this process. What it noted is left in `said`."""
        out, err = io.StringIO(), io.StringIO()
        words = [*map(str, arguments), *["--json"] * as_json, "--home", str(self.home)]
        with redirect_stdout(out), redirect_stderr(err):
            found = cli.run(words)
        self.said = err.getvalue()
        assert found == code, self.said
        return json.loads(out.getvalue()) if as_json else out.getvalue()
