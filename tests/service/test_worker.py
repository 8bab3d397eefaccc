"""What `cuzk worker` has in common with `cuzk serve`."""

import httpx
import pytest

from cuzk import cli
from cuzk.service.service import Service
from cuzk.settings import load_settings


def test_a_worker_needs_the_fleets_store(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")
    monkeypatch.setattr(Service, "start", lambda _: pytest.fail("it started"))
    monkeypatch.setenv("CUZK_DATABASE_URL", f"sqlite:///{tmp_path}/ledger.db")
    assert cli.run(["worker"]) == 2
    assert "CUZK_STORE_URL" in capsys.readouterr().err


def test_a_worker_scrubs_its_keys_and_serves_grpc_and_metrics(tmp_path, monkeypatch):
    intervals = []
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")
    monkeypatch.setattr("cuzk.keys.scrub.Scrubber.start", lambda _, every: intervals.append(every))
    monkeypatch.setattr(Service, "_start_polling", lambda _: None)
    flags = {"backend": "cpu", "scrub_every": "1h", "listen": "127.0.0.1:0"}
    service = Service(load_settings({"home": tmp_path, **flags}), head=False)
    try:
        addresses = service.start()
        assert intervals == [3600] and "grpc" in addresses
        page = httpx.get(addresses["metrics"], trust_env=False).text
        assert "cuzk_proofs_completed_total 0" in page
    finally:
        service.close()
