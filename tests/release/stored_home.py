"""What a user of this release may have stored, in small: something of every format and table.

The first three jobs are a completed, a failed and a queued wpost-2k, of the samples 0, 1 and 2.
"""

import hashlib
import shutil
import time
from dataclasses import asdict, replace
from pathlib import Path
from unittest.mock import patch

import cuzk
from cuzk.card_health.usage import Usage
from cuzk.engine import Engine, EngineSettings, Job
from cuzk.errors import CancelledError, DeviceError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.registry import Kind, spec_named
from cuzk.flows.runtime.launcher import Launcher
from cuzk.jobs.delivery import Delivery
from cuzk.jobs.inbox import Inbox
from cuzk.jobs.intake import job_facts
from cuzk.jobs.ledger_path import LedgerPath
from cuzk.service.lotus.calls import new_call
from cuzk.settings import load_settings
from cuzk.settings.show import public_values
from cuzk.storage.ledger import batches, interests, pauses, relays
from cuzk.storage.ledger.models import Relay, Verdict
from cuzk.storage.ledger.records import DirectRun
from cuzk.storage.pruning import prune
from tests.engine.conftest import golden_setup
from tests.engine.rig import TINY
from tests.golden_aggregates import KEYS, golden_aggregate, golden_sectors
from tests.golden_cases import golden_request
from tests.release.outputs import run_json, tiny_tuning
from tests.release.stages import run_stages
from tests.snarkpack.ledgers import record_sector

KEPT = ("config.toml", "ledger.db*", "store", "tuning", "files")
CONFIG = """\
version = 1
backend = "cpu"
test_params = true
threads = 2
pinned_budget = "2GiB"
preload = ["wpost-2k"]
reserved_devices = { 0 = ["winning", "wpost"] }
listen = "127.0.0.1:9821"
allowed_networks = ["10.0.0.0/24"]
keep_for = "30d"
prune_schedule = "0 3 * * *"
page_cache = false
gateways = ["https://a.example/ipfs/", "https://b.example/ipfs/"]
other_prover = "127.0.0.1:9820"
role = "shadow"
window_post_patience = "2m"
lotus_kinds = ["porep"]
aggregate_schedule = "6h"
summary_schedule = "off"
log_format = "json"
"""


def make_key(home):
    """The reference's, which is too large to keep but comes out the same each time."""
    with Engine(EngineSettings(home=home, backend="cpu")) as engine:
        engine.generate_key(spec_named("wpost-2k"), trapdoor=golden_setup("wpost-2k")[0])
    add_aggregation_keys(home)


def add_aggregation_keys(home):
    shutil.copytree(KEYS, home / "test-params", dirs_exist_ok=True)


def fill(home):
    """Returns what this release shows of it."""
    (home / "files").mkdir(parents=True)
    (home / "config.toml").write_text(CONFIG)
    make_key(home)
    with Launcher(load_settings({"home": home}), use_service=False) as prover:
        _first_jobs(prover)
        _batch(prover, home / "files/request.json")
        _shadowed(prover)
        _sectors(prover)
        calls, values = unreturned_calls(prover.jobs), public_values(prover.settings)
        waiting = inbox_files(prover.jobs)
    files = "-o", home / "files/aggregate.proof", "--sectors-output", home / "files/sectors.json"
    run_json(home, "aggregate", "--label", "sealed", *files)
    with tiny_tuning():
        run_json(home, "tune")
    _back_up(home)
    named = [line.split()[0] for line in CONFIG.splitlines()[1:]]
    commands = "incidents", "shadow", "status --label night"
    jobs = [job["job_id"] for job in run_json(home, "history")][::-1]
    return {
        "jobs": {job: _lasting(run_json(home, "history", job)) for job in jobs},
        "settings": {name: values[name] for name in named},
        "commands": {each: _lasting(run_json(home, *each.split())) for each in commands},
        "lotus_calls": calls,
        "inbox_files": waiting,
    }


def unreturned_calls(jobs):
    found = interests.read(jobs.database, interests.Party.LOTUS)
    names = "kind", "miner_id", "sector_number"
    return [[call.id, *map(call.details.get, names), job_id] for call, job_id in found]


def inbox_files(jobs):
    found = interests.read(jobs.database, interests.Party.INBOX)
    return [asdict(interest) | {"job_id": job_id} for interest, job_id in found]


DERIVED_HEADER_BYTES = 4096


def tiny_engine(folder):
    """With a plain key that comes out the same each time."""
    settings = {"params": folder / "params", "derived_params": folder / "derived", "home": folder}
    engine = Engine(EngineSettings(**settings, test_params=True, backend="cpu", threads=1))
    engine.generate_key(TINY, trapdoor=golden_setup("wpost-2k")[0])
    return engine


def derive_tiny_key(folder):
    """The file's path, its header, and the digest of its points."""
    with tiny_engine(folder) as engine:
        engine.derive_key(TINY)
    [path] = folder.glob("derived/*.derived")
    data = path.read_bytes()
    return (
        path,
        data[:DERIVED_HEADER_BYTES],
        hashlib.sha256(data[DERIVED_HEADER_BYTES:]).hexdigest(),
    )


def _first_jobs(prover):
    jobs = [prover.submit(cuzk.sample("wpost-2k", seed), "stored") for seed in range(3)]
    on_a_card = Usage(joules=3000.0, throttled_share=0.5, clock_mhz=1700.0, neighbours=["python3"])
    with patch("cuzk.storage.ledger.rows.card_usage", return_value=on_a_card):
        run_stages(prover, jobs[0])
    prune(prover.jobs.database, prover.jobs.store, max_age=0, budget=0)
    with (
        patch.object(Job, "sum_g1", side_effect=DeviceError("stopped halfway")),
        patch.object(LedgerPath, "back_off", ()),
    ):
        run_stages(prover, jobs[1])


def _batch(prover, path):
    """A file with a deadline, whose job is paused and also awaited by an inbox, and a file that
    was refused."""
    cuzk.write_request(replace(cuzk.sample("wpost-2k", 3), deadline="2999-01-01T06:00Z"), path)
    job, database = prover.submit(cuzk.read_request(path), "night"), prover.jobs.database
    pauses.note_pause(database, job, paused=True)
    inbox = Inbox(Path("/srv/inbox"), Path("/srv/outbox"))
    Delivery(prover.jobs, inbox)._record("a sector.json", job.job_id, owns_name=True)
    batches.join(database, "night", job.job_id, "/srv/c1/request.json")
    batches.join(database, "night", None, "/srv/c1/empty.json", "/srv/c1/empty.json is empty")


def _shadowed(prover):
    """A request that a shadow saved, a disagreement and a hand-over."""
    request, jobs, now = cuzk.sample("wpost-2k", 4), prover.jobs, time.time()
    facts, saved = _facts(prover, request), CancelledError("left for `cuzk replay`")
    run = DirectRun(received_at=now, finished_at=now, error=saved, label="shadow")
    jobs.record_direct(request, facts, run, save=True)
    common = {"kind": "wpost", "job_id": facts.job_id, "theirs": Verdict.VALID, "theirs_ms": 70.0}
    for n, (role, ours, error) in enumerate(
        [
            ("shadow", Verdict.NONE, str(saved)),
            ("shadow", Verdict.FAILED, "the card is lost"),
            ("first", Verdict.FAILED, "the card is lost"),
        ]
    ):
        ids = {"id": f"{n:032x}", "request_id": f"wpost-{n}", "received_at": now + n / 1000}
        relays.add(jobs.database, Relay(**common, **ids, role=role, ours=ours, ours_error=error))


def _sectors(prover):
    """Two under the label `sealed`, one of which Lotus waits for, and a non-interactive one."""
    jobs, now = prover.jobs, time.time()
    for sector in golden_sectors("porep-2k-x2"):
        job_id = record_sector(jobs, sector, "sealed")
    call = new_call(Kind.POREP, sector.miner_id, sector.sector_number)
    interests.record(jobs.database, call, job_id)
    [sector] = golden_sectors("porep-2k-ni-x1")
    proofs = {"proof": golden_aggregate("porep-2k-ni-x1"), "partition_proofs": sector.proof}
    run = DirectRun(received_at=now, finished_at=now, label="non-interactive", **proofs)
    jobs.ledger.record_direct(_facts(prover, golden_request("porep-2k-ni-a")), run)


def _back_up(home):
    """Without the test keys, which are too large to keep."""
    aside = (home / "test-params").rename(home / "keys")
    run_json(home, "backup", home / "files/backup")
    aside.rename(home / "test-params")


def _facts(prover, request):
    statement = load_statement(request, 1)
    return job_facts(statement, prover.engine.keys.find_verifying_key(statement.spec))


def _lasting(shown):
    """Without forecasts, or the totals of a job whose wait goes on."""
    if isinstance(shown, list):
        return list(map(_lasting, shown))
    if not isinstance(shown, dict):
        return shown
    passing = {"eta_seconds", *["phase_totals"] * (shown.get("status") == "queued")}
    return {name: _lasting(value) for name, value in shown.items() if name not in passing}
