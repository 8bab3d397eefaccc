"""`cuzk params derive`, as an operator meets it."""

import json
import signal

import pytest

from tests.servers import until


@pytest.mark.slow
def test_a_key_is_derived_across_a_kill_and_then_used_listed_and_checked(make_home):
    home = make_home()
    folder, sample = home.folder / "derived", home.sample()
    record = folder / "wpost-2k-test.derived.work" / "place.json"

    def place():
        return json.loads(record.read_text())[1:] if record.exists() else []

    def derived(command, code=0):
        [entry] = [each for each in home.run("params", command, code=code) if each["derived"]]
        return entry

    for step, stop in enumerate((signal.SIGKILL, signal.SIGINT)):
        process, before = home.start("params", "derive", "wpost-2k"), max(place(), [step])
        until(lambda before=before: place() > before, "progress")
        process.send_signal(stop)
        assert process.wait() != 0
    assert "Deriving: about " in home.log() and "Resuming at " in home.log()
    assert "is unfinished" in derived("list")["problem"]
    plain = home.run("prove", sample, "--direct")

    done = home.run("params", "derive", "wpost-2k")
    assert done["derived"] and done["resumed_at"] > 0 and "c_columns" not in done["steps"]
    [path] = folder.iterdir()
    assert (str(path), path.stat().st_size) == (done["path"], done["size"])
    assert not home.run("params", "derive", "wpost-2k")["derived"]
    assert derived("list")["problem"] is None and derived("check")["ok"]

    job = home.run("prove", sample, "--direct")
    assert job["derived_key"] and not plain["derived_key"] and job["job_id"] == plain["job_id"]
    assert home.run("status", job["job_id"])["derived_key"]
    assert not home.run("prove", sample, "--direct", "--plain-key")["derived_key"]

    with path.open("r+b") as file:
        file.seek(-5, 2)
        file.write(b"wrong")
    job = home.run("prove", sample, "--direct")
    assert job["status"] == "completed" and not job["derived_key"]
    assert "its list b_g2 has the checksum" in derived("check", code=1)["problem"]
    assert derived("list")["problem"] == derived("check", code=1)["problem"]
