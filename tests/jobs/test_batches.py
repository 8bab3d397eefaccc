"""Many files under one label."""

import io
import json
import os
import pty
import select
import threading
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout

from cuzk import cli
from cuzk.errors import DeviceError
from cuzk.filecoin.registry import Kind
from cuzk.storage.ledger import aliases, batches
from cuzk.storage.ledger.records import JobFacts
from tests.engine.rig import in_background
from tests.rpc.rig import stamps
from tests.servers import until

SHOW_CURSOR = "\x1b[?25h"


def test_each_file_is_a_job_and_its_proof_lands_in_a_folder(served, tmp_path):
    folder, proofs = tmp_path / "in", tmp_path / "proofs"
    requests = {name: served.file(folder / name) for name in ("a", "b é", "proved")}
    requests["twin"] = served.file(folder / "twin", requests["a"])
    other = served.file(tmp_path / "elsewhere/a")
    served.prove(served.submit(requests["proved"], label="earlier"))
    (folder / "bad\x1b").write_text("<html>")
    os.mkfifo(folder / "pipe")

    batch = served.run("submit", "--each", folder, tmp_path / "elsewhere/a", code=2)
    assert batch["counts"] == {"queued": 4, "completed": 1, "refused": 1}
    assert "HTML" in batch["refused"][0]["error"] and "pipe" in served.said
    assert len(served.ledger.queue()) == 3

    def prove_once_watched():
        until((proofs / "proved.proof").exists, "the first proof")
        served.prove()

    (worker := threading.Thread(target=prove_once_watched)).start()
    text = served.run(
        "status", "--label", batch["label"], "--wait", "-o", proofs, code=1, as_json=False
    )
    worker.join()
    assert served.said.splitlines() == ["Proving: 1 of 5", "Proving: 5 of 5"]
    assert "5 completed, 1 refused" in text and "\x1b" not in text
    found = sorted(path.read_bytes() for path in proofs.iterdir())
    assert found == sorted(map(stamps, [*requests.values(), other]))
    assert (proofs / "b é.proof").read_bytes() == stamps(requests["b é"])

    served.file(folder / "bad\x1b", other)
    again = served.run("submit", "--each", folder, "--label", batch["label"], "--wait")
    assert again["counts"] == {"completed": 6}


def test_on_a_terminal_a_bar_follows_the_batch_and_leaves_the_result_clean(site, monkeypatch):
    first, second = (site.submit(label="night") for _ in range(2))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("CUZK_HOME", str(site.home))
    screen, terminal = pty.openpty()

    def follow():
        with (
            os.fdopen(terminal, "w") as err,
            redirect_stderr(err),
            redirect_stdout(io.StringIO()) as out,
        ):
            return cli.run(["status", "--label", "night", "--wait", "--json"]), out.getvalue()

    def shows(text):
        if select.select([screen], [], [], 0)[0]:
            seen.extend(os.read(screen, 1 << 16))
        return text.encode() in seen

    seen, kept_open, command = bytearray(), os.dup(terminal), in_background(follow)
    for done, job in enumerate((first, second)):
        until(lambda done=done: shows(f"{done}/2"), "the bar")
        site.prove(job)
    until(lambda: shows("2/2") and shows(SHOW_CURSOR), "its end")
    code, result = command.result(60)
    os.close(kept_open)
    os.close(screen)
    assert (code, json.loads(result)["counts"]) == (0, {"completed": 2})
    assert "━".encode() in seen and b" of 2" not in seen


def test_a_long_backlog_is_cut_short_for_people_only(site):
    for content in range(22):
        facts = JobFacts(content_digest=str(content), kind="porep", circuit="porep-2k")
        site.ledger.enqueue(facts, ("reference", 1), label="night")
    assert len(site.run("status", "--label", "night")["jobs"]) == 22
    assert "and 2 more, in --json" in site.run("status", "--label", "night", as_json=False)


def test_without_each_several_files_stay_one_request(served, tmp_path):
    request = served.request()
    for name, payload in zip("ab", request.payloads, strict=True):
        (tmp_path / name).write_bytes(payload)
    flags = [
        "--type",
        "wpost",
        "--miner-id",
        request.miner_id,
        "--randomness",
        request.randomness.hex(),
    ]
    flags += ["--registered-proof", request.registered_proof]
    job = served.run("submit", tmp_path / "a", tmp_path / "b", *flags)
    assert [each.job_id for each in served.ledger.queue()] == [job["job_id"]]


def test_retry_and_cancel_keep_to_their_label(site):
    failed, proved, queued = (site.submit(label="night") for _ in range(3))
    failed_outside, queued_outside = site.submit(), site.submit(label="day")
    site.engine.faults[Kind.WPOST] = [DeviceError("Xid 79")] * 2
    site.prove(failed, failed_outside, proved)

    def changed(*words):
        return [job["job_id"] for job in site.run(*words)["jobs"]]

    assert changed("cancel", "--label", "night") == [queued]
    assert site.run("status", "--label", "night")["counts"] == {
        "failed": 1,
        "completed": 1,
        "cancelled": 1,
    }
    assert changed("retry", "--failed", "--label", "night") == [failed]
    assert changed("retry", "--label", "night") == [queued]
    assert changed("retry", "--failed") == [failed_outside]
    assert site.ledger.state(queued_outside).status == "queued"
    assert "no job has the label" in site.run("cancel", "--label", "nihgt", code=2)["error"]
    for words in (
        ["retry"],
        ["cancel"],
        ["retry", failed, "--failed"],
        ["status", failed, "--label", "x"],
    ):
        site.run(*words, code=2)


def test_a_proof_that_cannot_be_written_is_named_and_the_others_are(served, tmp_path):
    for name in "ab":
        served.file(tmp_path / "in" / name)
    served.run("submit", "--each", tmp_path / "in", "--label", "night")
    served.prove()
    (tmp_path / "a.proof").mkdir()
    served.run("status", "--label", "night", "-o", tmp_path, code=1)
    assert "a.proof" in served.said and (tmp_path / "b.proof").is_file()
    assert (
        "not a folder"
        in served.run("status", "--label", "night", "-o", tmp_path / "b.proof", code=2)["error"]
    )


def test_a_tally_counts_what_status_does_and_its_label_is_active_until_it_ends(site):
    database, began = site.jobs.database, time.time()
    done, shared = site.submit(label="night"), site.submit(label="day")
    site.prove(done)
    for name in "a", "twin":
        batches.join(database, "night", shared, name)
    aliases.add(database, shared, "night", ["a"])
    batches.join(database, "night", None, "bad", "it is no input")
    found = batches.tally(database, "night")
    assert found.counts == Counter(site.run("status", "--label", "night")["counts"])
    assert (found.counts.total(), found.unfinished) == (4, {shared})
    assert batches.active_labels(database, time.time()) == {"night", "day"}
    site.prove()
    assert batches.tally(database, "night").ended_at == site.ledger.state(shared).finished_at
    assert batches.active_labels(database, began) and not batches.active_labels(database, 2e10)
