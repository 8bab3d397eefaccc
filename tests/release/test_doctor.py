import resource

import pytest

from cuzk.engine.status import DeviceStatus, EngineStatus
from cuzk.filecoin.registry import spec_named
from cuzk.flows.runtime import doctor
from cuzk.keys.store import ListedKey

GiB = 1 << 30


@pytest.fixture
def examine(command, monkeypatch):
    def run(*arguments):
        code, report = command("doctor", *arguments)
        assert code == (0 if report["ok"] else 1)
        assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in report["checks"])
        return {each["check"]: (each["status"], each["detail"]) for each in report["checks"]}

    monkeypatch.setenv("CUZK_STORE_BUDGET", "1MiB")
    return run


@pytest.fixture
def no_proof(monkeypatch):
    monkeypatch.setattr(doctor._Examination, "_proof", lambda _: iter(()))


def see_cards(monkeypatch, count):
    for module in ("cuzk.flows.runtime.doctor", "cuzk.engine.devices"):
        monkeypatch.setattr(f"{module}.count_cards", lambda: (count, "no NVIDIA card is visible"))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_new_host_lacks_only_keys_and_is_left_as_it_was(examine, tmp_path, backend):
    found = examine("--backend", backend, "--params", tmp_path / "keys")
    assert [name for name, (status, _) in found.items() if status != "ok"] == ["keys"]
    assert len(found) == 9 and "wpost-2k was proved and verified in" in found["proof"][1]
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


def test_a_crowded_card_little_memory_and_a_locking_limit_are_warnings(
    examine, no_proof, monkeypatch, tmp_path
):
    see_cards(monkeypatch, 1)
    status = EngineStatus((DeviceStatus(0, "card", 16 * GiB, 6 * GiB, None, None),), (), 0, 8 * GiB)
    key = ListedKey("porep-32g", tmp_path / "key.params", 44 * GiB, True, None)
    monkeypatch.setattr(doctor.Engine, "provenance", lambda _: {"driver": "CUDA 13.0"})
    monkeypatch.setattr(doctor.Engine, "status", lambda _: status)
    monkeypatch.setattr(doctor.KeyStore, "list", lambda _: [key])
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 20, 1 << 20))
    found = examine()
    warned = [name for name, (status, _) in found.items() if status == "warning"]
    assert warned == ["card", "memory", "pinning"]
    assert "porep-32g (44" in found["memory"][1] and "38" in found["pinning"][1]
