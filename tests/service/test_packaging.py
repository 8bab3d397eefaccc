"""What can be checked of docker/ without a Docker engine."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from cuzk.service.access import Guard
from cuzk.settings import load_settings
from cuzk.settings.schema import RULES

ROOT = Path(__file__).parent.parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
COMPOSE = (ROOT / "docker/compose.yaml").read_text()
UNIT = (ROOT / "docker/cuzk.service").read_text()


def test_the_image_is_built_from_every_package_and_from_extras_that_exist():
    copied = {
        name for line in re.findall(r"^COPY (\w.*) \S+$", DOCKERFILE, re.M) for name in line.split()
    }
    assert all((ROOT / name).exists() for name in copied)
    assert copied >= {"cuzk", *(path.name for path in ROOT.glob("cuzk/*") if path.is_symlink())}
    extras = re.findall(r'(?:"\.\[|ARG CUDA=)(\w+)', DOCKERFILE)
    assert len(extras) == 2
    assert set(extras) <= set(PROJECT["project"]["optional-dependencies"])


def test_every_variable_is_a_real_setting():
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    text = DOCKERFILE + COMPOSE + UNIT
    assert {name.lower() for name in re.findall(r"\bCUZK_(\w+)", text)} <= set(RULES)
    unknown = set(re.findall(r"\bPREFECT_\w+", text)) - _get_valid_setting_names(Settings)
    assert unknown == {"PREFECT_PASSWORD"}


def test_compose_publishes_on_loopback_and_has_no_default_secret():
    for service in yaml.safe_load(COMPOSE)["services"].values():
        loopback = ("${FLEET_ADDRESS:-127.0.0.1}:", "127.0.0.1:")
        assert all(port.startswith(loopback) for port in service["ports"])
        if "build" in service:
            assert f"FROM runtime AS {service['build']['target']}\n" in DOCKERFILE
    assert set(re.findall(r"\$\{\w+_(?:PASSWORD|SECRET)(.*?)\}", COMPOSE)) == {":?"}


def test_compose_publishes_what_the_worker_listens_on_and_admits_only_its_own_host():
    worker = yaml.safe_load(COMPOSE)["services"]["worker"]
    given = {
        name.removeprefix("CUZK_").lower(): re.sub(r"\$\{\w+:[-?](.*?)\}", r"\1", value)
        for name, value in worker["environment"].items()
        if name.startswith("CUZK_")
    }
    settings = load_settings(given)
    ports = {each.rpartition(":")[2] for each in (settings.listen, settings.metrics_listen)}
    assert ports == {each.rpartition(":")[2] for each in worker["ports"]}
    guard = Guard(settings.allowed_networks)
    assert not guard.refusal("172.29.82.1")
    assert all(map(guard.refusal, ("10.0.0.7", "172.16.0.7", "192.168.1.7", "203.0.113.7")))


def test_composes_haproxy_reaches_the_worker_and_only_this_host_reaches_it():
    services = yaml.safe_load(COMPOSE)["services"]
    proxy, worker = services["haproxy"], services["worker"]
    source, target = (each["networks"]["default"]["ipv4_address"] for each in (proxy, worker))
    assert proxy["environment"]["HOST_A"] == f"{target}:9820"
    assert f"{source}/32" in worker["environment"]["CUZK_ALLOWED_NETWORKS"]
    assert proxy["ports"] == ["127.0.0.1:9830:9830"]
    assert (ROOT / "docker" / proxy["volumes"][0].partition(":")[0]).exists()


def test_the_unit_insists_on_a_card_and_lets_its_driver_start():
    lines = UNIT.splitlines()
    assert "Environment=CUZK_BACKEND=cuda" in lines and "NoNewPrivileges" not in UNIT
    assert any(line.startswith("After=") and "remote-fs.target" in line for line in lines)


def test_the_unit_reloads_always_restarts_and_leaves_upstreams_folder_alone():
    wanted = {"ExecReload=/bin/kill -HUP $MAINPID", "Restart=always", "RuntimeDirectory=cuzk"}
    assert wanted <= set(UNIT.splitlines()) and "RestartPrevent" not in UNIT


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "cuzk.service"
    unit.write_text(UNIT.replace("/opt/cuzk/bin/cuzk", sys.executable))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "cuzk.service" not in result.stderr
