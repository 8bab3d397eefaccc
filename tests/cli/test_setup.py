"""`cuzk setup`, with a test key that poses as the official one on a gateway of our own."""

import shutil
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import cuzk
from cuzk import cli
from cuzk.provisioning import evidence
from cuzk.settings import load_settings
from cuzk.settings.edit import write_settings
from tests.keys.conftest import lotus_folder, make_official  # noqa: F401
from tests.keys.test_fetch import Gateway
from tests.release.outputs import tiny_tuning

SMALL = "setup", "--sector-size", "2KiB", "--kinds", "wpost", "--backend", "cpu"


@pytest.fixture
def gateway(tmp_path, monkeypatch, make_official):  # noqa: F811
    with cuzk.Prover(params=tmp_path / "made", test_params=True, backend="cpu") as prover:
        key = prover.generate_test_key("wpost-2k")
    files = {path.name: path.read_bytes() for path in (key, key.with_suffix(".vk"))}
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.files = {make_official(name, data).cid: data for name, data in files.items()}
        server.script, server.starts, server.asked = [], [], []
        server.at_range = lambda start, faults: None
        server.key = key
        monkeypatch.setenv("CUZK_GATEWAY", f"http://127.0.0.1:{server.server_port}/ipfs/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setenv("CUZK_GATEWAY", "http://127.0.0.1:1/")
    with tiny_tuning():
        yield


@pytest.mark.slow
def test_a_host_is_set_up_after_a_trial_and_an_interruption(run, gateway, tmp_path, capsys):
    config = tmp_path / "home/config.toml"
    config.parent.mkdir(exist_ok=True)
    config.write_text("# Ours\nconcurrent_jobs = 2\n")
    assert run(*SMALL, "--test-params", "--kinds", "winning", "--plain-key")[0] == 0
    assert load_settings().required == ("winning-2k",) and not gateway.asked

    (folder := tmp_path / "lotus").mkdir()
    (folder / f"{gateway.key.name}.partial").write_bytes(gateway.key.read_bytes()[:5000])
    code, found = run(*SMALL)
    [proof] = found["proofs"]
    assert code == 0 and proof["official"] and proof["derived_key"] and 5000 in gateway.starts
    assert all(words in run.notes for words in ("Disk: ", "Time: roughly", "Deriving"))
    settings = load_settings()
    assert settings.required == settings.preload == ("wpost-2k",)
    assert config.read_text().startswith("# Ours\nconcurrent_jobs = 2\n")

    gateway.asked.clear()
    saved = config.read_text()
    assert cli.run(SMALL) == 0
    printed, notes = capsys.readouterr()
    assert not gateway.asked and "Deriving" not in notes and "Tuning" not in notes
    assert "| wpost-2k | official |" in printed and 'Address = "127.0.0.1:9820"' in printed
    assert run(*SMALL, "--test-params", "--kinds", "winning", "--plain-key")[1]["config"] is None
    assert config.read_text() == saved

    with (folder / gateway.key.name).open("r+b") as file:
        file.seek(100_000)
        file.write(b"damage")
    assert run(*SMALL)[0] == 0
    assert (folder / gateway.key.name).read_bytes() == gateway.key.read_bytes()


@pytest.mark.slow
def test_a_missing_card_is_named_once(run, monkeypatch, caplog):
    for module in "engine.devices", "doctor.checks":
        monkeypatch.setattr(f"cuzk.{module}.count_cards", lambda: (0, "no card is visible"))
    assert run(*SMALL, "--backend", "auto", "--test-params", "--plain-key")[0] == 0
    assert (run.notes + caplog.text).count("no card is visible") == 1


@pytest.mark.slow
def test_a_sample_that_does_not_verify_fails_and_changes_no_setting(run, tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "find_fault", lambda *_: "partition 0 does not verify")
    code, found = run(*SMALL, "--test-params")
    assert code == 1 and found["proofs"][0]["error"]
    assert not (tmp_path / "home/config.toml").exists()


def test_what_cannot_work_is_refused_before_any_download(run, monkeypatch):
    assert "--sector-size takes" in run("setup", "--sector-size", "32")[1]["error"]
    assert "unknown proof type" in run("setup", "--kinds", "porep,post")[1]["error"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    code, found = run(*SMALL)
    assert code == 1 and "has 1MiB free" in found["error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# Ours\r\nui_port = 1",
        'ui_port = 1  # Ours\n[srs]\npreload = ["porep-2k"]\n\n[gpus]\ndevices = [0]\n',
        'ui_port = 1  # Ours\nsrs.preload = ["porep-2k"]\n',
        'ui_port = 1  # Ours\n[gpus]\ndevices = [0]\nrequired = "porep-2k"\n',
    ],
    ids=range(4),
)
def test_a_config_file_keeps_all_else(tmp_path, text, encoding):
    (path := tmp_path / "cuzk.toml").write_text(text, encoding)
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    write_settings(link, {"required": ["wpost-2k"], "preload": ["snap-2k"]})
    settings = load_settings(config=path)
    assert (settings.required, settings.preload, settings.ui_port) == (
        ("wpost-2k",),
        ("snap-2k",),
        1,
    )
    assert "# Ours" in path.read_text() and path.stat().st_mode & 0o777 == 0o640
