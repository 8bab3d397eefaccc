import json
import re
import resource
import zipfile
from contextlib import closing

import pytest

from cuzk.backends.cpu import CpuDevice
from cuzk.doctor import checks as doctor
from cuzk.doctor import forecasts
from cuzk.engine.devices import LogicalDevice
from cuzk.errors import DeviceError
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import read_verifying_key
from cuzk.keys.manifest import vk_digest
from cuzk.keys.store import ListedKey
from cuzk.storage.ledger.database import Database
from tests.backends.test_quotient import steps_circuit
from tests.engine.conftest import golden_setup
from tests.engine.test_forecast import RATES
from tests.groth16.version_1 import version_1_file
from tests.history.simulation import record, seeded

GiB = 1 << 30


@pytest.fixture
def examine(command, monkeypatch):
    def run(*arguments, forecast=()):
        monkeypatch.setattr(forecasts, "CIRCUITS", [*map(spec_named, forecast)])
        code, report = command("doctor", *arguments, *["--no-forecast"] * (not forecast))
        run.forecasts = {each["circuit"]: each for each in report["forecasts"]}
        assert code == (0 if report["ok"] else 1)
        assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in report["checks"])
        return {each["check"]: (each["status"], each["detail"]) for each in report["checks"]}

    monkeypatch.setenv("CUZK_STORE_BUDGET", "1MiB")
    return run


@pytest.fixture
def no_proof(monkeypatch):
    monkeypatch.setattr(doctor._Examination, "_proof", lambda _: iter(()))


def see_cards(monkeypatch, count):
    for module in ("cuzk.doctor.checks", "cuzk.engine.devices"):
        monkeypatch.setattr(f"{module}.count_cards", lambda: (count, "no NVIDIA card is visible"))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_new_host_lacks_only_keys_and_is_left_as_it_was(examine, tmp_path, backend):
    found = examine("--backend", backend, "--params", tmp_path / "keys")
    assert [name for name, (status, _) in found.items() if status != "ok"] == ["keys"]
    assert len(found) == 10 and "wpost-2k was proved and verified in" in found["proof"][1]
    assert not (tmp_path / "keys").exists()
    assert [path.name for path in (tmp_path / "home/store").iterdir()] == ["zarr.json"]


def test_every_fault_is_reported_in_one_run(examine, tmp_path, monkeypatch):
    see_cards(monkeypatch, 0)
    (tmp_path / f"{spec_named('porep-32g').cache_name}.params").write_text("<html>")
    (tmp_path / "junk").write_text("not a database" * 100)
    monkeypatch.setenv("CUZK_DATABASE_URL", f"sqlite:///{tmp_path}/junk")
    monkeypatch.setenv("CUZK_STORE_URL", str(tmp_path / "junk/store"))
    found = examine("--backend", "cuda", "--params", tmp_path)
    failed = [name for name, (status, _) in found.items() if status == "failed"]
    assert failed == ["driver", "keys", "database", "store", "proof"]
    assert "no NVIDIA card" in found["driver"][1] and "not a database" in found["database"][1]


def test_auto_without_a_card_and_a_small_disk_are_warnings(examine, no_proof, monkeypatch):
    see_cards(monkeypatch, 0)
    monkeypatch.setenv("CUZK_STORE_BUDGET", "1000TiB")
    found = examine()
    assert found["driver"][0] == found["disk"][0] == "warning"
    assert "the CPU proves" in found["driver"][1]


def test_a_variable_of_bellperson_s_is_said_not_to_steer_us(examine, no_proof, monkeypatch):
    monkeypatch.setenv("BELLMAN_NO_GPU", "1")
    found = examine("--backend", "cpu")
    assert found["driver"] == ("warning", "BELLMAN_NO_GPU is set, and does not steer cuzk")


def test_a_damaged_derived_key_is_a_warning(examine, no_proof, tmp_path):
    (tmp_path / "home/derived").mkdir(parents=True)
    (tmp_path / "home/derived/porep-32g.derived").write_text("half a key")
    status, detail = examine("--backend", "cpu")["keys"]
    assert status == "warning" and "porep-32g.derived" in detail


def test_a_derived_key_of_version_1_is_offered_a_successor(
    examine, command, no_proof, wpost_params, tmp_path
):
    """Both commands read only the head, so the lists may be a smaller circuit's."""
    [vk] = wpost_params.glob("*.vk")
    key, secret = vk_digest(read_verifying_key(vk)), golden_setup("wpost-2k")[0]
    (tmp_path / "home/derived").mkdir(parents=True)
    (tmp_path / "home/derived/wpost-2k-test.derived").write_bytes(
        version_1_file(key, "wpost-2k", steps_circuit(1), secret, (0, 0))
    )
    flags = "--params", wpost_params, "--test-params"
    status, detail = examine("--backend", "cpu", *flags)["keys"]
    assert status == "ok" and "`cuzk params derive wpost-2k` makes a quicker one" in detail
    [listed] = [each for each in command("params", "list", *flags)[1] if each["derived"]]
    assert listed["outdated"] and not listed["problem"]


@pytest.fixture
def card(no_proof, monkeypatch, tmp_path):
    """One of 24 GiB with known rates, and WindowPoSt's key in place."""
    device = CpuDevice(1)
    key = ListedKey("wpost-32g", tmp_path / "key.params", 57 * GiB, True, None)
    see_cards(monkeypatch, 1)
    monkeypatch.setattr(device, "memory", lambda: (23 * GiB + GiB // 2, 24 * GiB))
    monkeypatch.setattr("cuzk.engine.engine.open_devices", lambda _: [LogicalDevice(device, 1)])
    monkeypatch.setattr(doctor.Engine, "measure", lambda _: RATES)
    monkeypatch.setattr(doctor.KeyStore, "list", lambda _: [key])
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 20, 1 << 20))


def test_a_card_too_small_for_the_planner_is_a_warning(examine, card):
    found = examine("--vram", "9GiB", forecast=["wpost-32g"])
    assert found["card"][1].startswith("1: ")
    assert found["memory"][0] == "warning" and "no room for wpost-32g" in found["memory"][1]
    assert "it needs at least 8." in examine.forecasts["wpost-32g"]["refusal"]


@pytest.mark.slow
def test_a_small_host_is_slower_and_deriving_is_quicker(examine, card, monkeypatch):
    monkeypatch.setenv("CUZK_PINNED_BUDGET", "1GiB")
    found = examine("--vram", "10GiB", forecast=["porep-32g", "wpost-32g", "winning-32g"])
    warned = [name for name, (status, _) in found.items() if status == "warning"]
    assert warned == ["keys", "memory", "pinning"] and "cannot win a block" in found["keys"][1]
    assert "of wpost-32g's key from the disk" in found["memory"][1]
    porep, wpost, winning = examine.forecasts.values()
    assert wpost["file_bytes"] > 47 * GiB and wpost["seconds"] > wpost["file_bytes"] / 2e9
    assert winning["seconds"] < winning["seconds_while_sealing"] < 1
    monkeypatch.setattr("cuzk.engine.shares.available_memory", lambda: 200 * GiB)
    monkeypatch.delenv("CUZK_PINNED_BUDGET")
    examine(forecast=["porep-32g"])
    [roomy] = examine.forecasts.values()
    assert roomy["sustained_seconds_if_derived"] < roomy["sustained_seconds"] < porep["seconds"] / 2


@pytest.mark.gpu
def test_a_real_card_gets_a_forecast(examine):
    examine("--vram", "10GiB", forecast=["wpost-32g", "winning-32g"])
    assert all(each["seconds"] > 0 for each in examine.forecasts.values()) and examine.forecasts


def test_a_bundle_has_the_facts_and_no_secret_even_with_a_damaged_ledger(
    command, no_proof, tmp_path, monkeypatch
):
    secrets = "tok3n-of-slack", 'pa55"word', "eyJhbGci.eyJBbGxv.c2ln", "s3cret-of-the-ui"
    monkeypatch.setenv("CUZK_NOTIFY", f"json://ops:{secrets[0]}@127.0.0.1:1/")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secrets[1])
    (home := tmp_path / "home").joinpath("prefect").mkdir(parents=True)
    (home / "ui-password").write_text(f"cuzk:{secrets[3]}\n")
    (home / "prefect/server.log").write_text(f"it logged {' '.join(secrets)}")
    with closing(Database(home)) as ledger:
        record(ledger, seeded(0), partitions=1)
        record(ledger, seeded(0), error=DeviceError(f"Xid 79 {' '.join(secrets)}"), partitions=1)

    def gathered():
        command("doctor", "--no-forecast", "--bundle", tmp_path / "bundle.zip")
        with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
            parts = {name: bundle.read(name).decode() for name in bundle.namelist()}
        assert not re.search("tok3n|pa55|eyJ|s3cret|0{100}", "".join(parts.values()))
        return parts

    parts = gathered()
    [failed] = json.loads(parts["ledger.json"])["failed_jobs"]
    assert failed["error"].startswith("Xid 79 ***") and failed["runs"] and failed["tasks"]
    assert "prefect==" in parts["host.json"] and "it logged" in parts["prefect-server.log"]
    assert json.loads(parts["settings.json"])["sources"]["notify"] == "CUZK_NOTIFY"
    (home / "ledger.db").write_bytes(b"junk" * 999)
    parts = gathered()
    assert "is damaged" in parts["ledger.json"] and not json.loads(parts["doctor.json"])["ok"]
