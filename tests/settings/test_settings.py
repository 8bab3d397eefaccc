import json
import os
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuzk import cli
from cuzk.errors import InputError
from cuzk.secrecy import hide_in_address, hide_secrets
from cuzk.settings import EngineSettings, load_settings, values
from cuzk.settings.schema import ENGINE_RULES, GIB, RULES, value_of
from cuzk.settings.show import public_values

UPSTREAM_NEW = """
[daemon]
listen = "0.0.0.0:9820"
status_listen = ""
[srs]
param_cache = "/data/zk/params"
[memory]
total_budget = "200GiB"
safety_margin = "5GiB"
eviction_min_idle = "5m"
[gpus]
devices = [0, 2]
gpu_threads = 32
gpu_workers_per_device = 2
[scheduler]
max_batch_size = 2
max_batch_wait_ms = 10000
sort_by_type = true
[synthesis]
threads = 0
[pipeline]
enabled = true
synthesis_lookahead = 1
[logging]
level = "warn"
"""
UPSTREAM_OLD = """
[srs]
preload = ["porep-32g", "winning-32g"]
[memory]
pinned_budget = "50GiB"
working_memory_budget = "80GiB"
[synthesis]
partition_workers = 7
"""


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("CUZK_", "IPFS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CUZK_HOME", str(tmp_path))


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **flags):
        (tmp_path / "cuzk.toml").write_bytes(text.encode(encoding))
        return load_settings(flags, tmp_path / "cuzk.toml")

    return from_text


def test_every_engine_setting_can_be_set():
    assert set(ENGINE_RULES) == {field.name for field in fields(EngineSettings)}
    assert load_settings().engine == EngineSettings()


def test_every_default_is_a_value_of_its_type_and_not_a_spelling_of_one():
    defaults = {name: value_of(load_settings(), name) for name in RULES}
    given = {name: value for name, value in defaults.items() if value is not None}
    assert {name: RULES[name].parse(value) for name, value in given.items()} == given


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch, tmp_path):
    monkeypatch.setenv("CUZK_THREADS", "2")
    monkeypatch.setenv("CUZK_VRAM", "2GiB")
    loaded = load('version = 1\nthreads = 1\nvram = "1GiB"\nbackend = "cpu"', threads=3, vram=None)
    engine = loaded.engine
    assert (engine.threads, engine.vram, engine.backend) == (3, 2 * GIB, "cpu")
    assert [loaded.sources[name] for name in ("threads", "vram", "backend")] == [
        "--threads",
        "CUZK_VRAM",
        f"{tmp_path / 'cuzk.toml'}: backend",
    ]


def test_the_file_in_the_home_folder_is_the_default(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text("threads = 5")
    assert load_settings().engine.threads == 5
    assert load_settings({"home": tmp_path / "other"}).engine.threads is None
    monkeypatch.setenv("CUZK_CONFIG", str(tmp_path / "absent.toml"))
    with pytest.raises(InputError, match=r"absent\.toml"):
        load_settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_upstreams_present_file_loads(load, caplog, encoding):
    loaded = load(UPSTREAM_NEW.replace("\n", "\r\n"), encoding)
    engine = loaded.engine
    assert (loaded.listen, loaded.metrics_listen) == ("0.0.0.0:9820", None)
    assert (engine.params, engine.devices) == (Path("/data/zk/params"), (0, 2))
    assert (engine.threads, engine.max_batch_size, loaded.log_level) == (None, 2, "warning")
    assert engine.pinned_budget + engine.working_memory_budget == 200 * GIB
    [warning] = caplog.messages
    assert len(loaded.ignored) == 6
    assert all(key in warning for key in loaded.ignored)


def test_upstreams_older_file_loads(load):
    loaded = load(UPSTREAM_OLD)
    assert loaded.preload == ("porep-32g", "winning-32g")
    assert (loaded.engine.pinned_budget, loaded.engine.working_memory_budget) == (
        50 * GIB,
        80 * GIB,
    )
    assert loaded.listen == "unix:///run/curio/cuzk.sock"
    assert loaded.ignored == ("synthesis.partition_workers",)


def test_a_line_appended_to_an_upstream_file_counts(load):
    loaded = load(UPSTREAM_NEW + 'allowed_networks = ["10.1.0.0/16"]')
    assert list(map(str, loaded.allowed_networks)) == ["10.1.0.0/16"]


@pytest.mark.parametrize("total", [0, 2, 16, 64, 512])
@pytest.mark.parametrize("pinned", [None, 1, 50])
@pytest.mark.parametrize("working", [None, 1, 80])
def test_budgets_are_upper_limits(total, pinned, working):
    flags = {"total_budget": total, "pinned_budget": pinned, "working_memory_budget": working}
    engine = load_settings({k: f"{v}GiB" for k, v in flags.items() if v is not None}).engine
    assert engine.pinned_budget + engine.working_memory_budget <= total * GIB
    assert engine.pinned_budget <= (pinned or total) * GIB
    assert engine.working_memory_budget <= (working or total) * GIB


def test_sizes_durations_and_lists():
    sizes = {"1TiB": 2**40, "1.5 GiB": 3 << 29, "32g": 32 * GIB, "2GB": 2 * 10**9, 77: 77}
    assert {text: values.size(text) for text in sizes} == sizes
    durations = {"5m": 300, "300s": 300, "60": 60, "250ms": 0.25, "7d": 604800}
    durations |= {"24h0m0s": 86400, "1h30m": 5400, "1h 30m": 5400, "1m0.5s": 60.5, "500µs": 0.0005}
    assert {text: values.duration(text) for text in durations} == durations
    reserved = {0: ("winning", "wpost"), 1: ("porep",)}
    parse = RULES["reserved_devices"].parse
    assert parse("0=winning+wpost, 1=porep") == reserved
    assert parse({"0": ["winning", "wpost"], "1": "porep"}) == reserved
    assert RULES["log_level"].parse("h2=warn,debug") == "debug"


@pytest.mark.parametrize(
    ("name", "spelled", "value"),
    [
        ("overlap", " OFF ", False),
        ("backend", " CPU", "cpu"),
        ("threads", "0", None),
        ("window_bits", "Auto", None),
        ("devices", "0, 02,", (0, 2)),
        ("metrics_listen", "off", None),
        ("socket_mode", 660, "660"),
        ("preload", "PoRep-32GiB", ("porep-32g",)),
        ("store_url", "/not-utf8-\udcff", "/not-utf8-\udcff"),
    ],
    ids=ascii,
)
def test_loose_spellings_are_taken(name, spelled, value):
    assert RULES[name].parse(spelled) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[memory]\ntotal_budget = "lots"', "memory.total_budget: 'lots' is not valid"),
        ('[memory]\nsafety_margin = "900TiB"', "leaves nothing"),
        ("[gpus]\ndevices = [-1]", "gpus.devices"),
        ('[srs]\npreload = ["porep-1g"]', "unknown circuit"),
        ('[daemon]\nlisten = "9820"', "HOST:PORT"),
        ("threads = true", "whole number"),
        ("threads = 1\n[synthesis]\nthreads = 2", "keep one"),
        ("daemon = 3", "must be a table"),
        ("version = 2", "newer release"),
        ("<html>", "not valid TOML"),
        pytest.param("a = " + "[" * 10_000, "nested too deeply|not valid TOML", id="deep"),
        pytest.param("a" + ".a" * 10_000 + " = 1", "not a config file", id="dotted"),
        pytest.param("#" * (2 << 20), "larger than", id="large"),
    ],
)
def test_a_bad_file_is_an_error(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(RULES)),
    st.recursive(
        st.text(max_size=8) | st.integers() | st.floats() | st.booleans() | st.dates(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
        max_leaves=4,
    ),
)
def test_any_value_is_taken_or_refused_cleanly(name, value):
    with suppress(InputError):
        assert name in json.loads(json.dumps(public_values(load_settings({name: value}))))


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("postgresql://me:p@ss/w@db/x", "postgresql://me:***@db/x"),
        ("postgresql://db/x?password=pw&a=1", "postgresql://db/x?password=***&a=1"),
        ("https://token@mirror.invalid/ipfs/", "https://***@mirror.invalid/ipfs/"),
        ("https://token:@mirror.invalid/?key=a&b", "https://***@mirror.invalid/?***"),
        ("https://mirror.invalid/?key=to@ken", "https://***"),
        ("token@mirror.invalid/ipfs", "***@mirror.invalid/ipfs"),
        ("host=db password=pw", "***"),
        ("unix:///run/cuzk.sock", "unix:///run/cuzk.sock"),
    ],
)
def test_secrets_in_addresses_are_hidden(address, expected):
    assert hide_in_address(address) == expected
    if "://" in address:
        assert hide_secrets(f"{address} failed, a/b", ["a%2Fb"]) == f"{expected} failed, ***"
    assert public_values(load_settings({"gateways": [address]}))["gateways"] == [expected]
    with pytest.raises(InputError) as refused:
        load_settings({"gateways": [address, 5]})
    assert "token" not in str(refused.value) and "pw" not in str(refused.value)


def test_the_public_gateways_are_for_those_who_name_none():
    def tried(**flags):
        settings = load_settings(flags)
        return list(dict.fromkeys([settings.gateway, *settings.gateways]))

    assert len(tried()) == 2 and "proofs.filecoin.io" in tried()[0]
    assert tried(gateway="a") == ["a"] and tried(gateways="b,c") == ["b", "c"]
    assert tried(gateway="a", gateways="b,c") == ["a", "b", "c"]


def test_the_command_shows_values_and_sources(capsys, monkeypatch):
    monkeypatch.setenv("IPFS_GATEWAY", "https://me:pw@mirror.invalid/ipfs/")
    assert cli.run(["config", "--vram", "16g", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)["settings"]
    assert (shown["vram"]["value"], shown["vram"]["source"]) == (16 * GIB, "--vram")
    assert shown["gateway"]["value"] == "https://***@mirror.invalid/ipfs/"
    assert cli.run(["config", "--vram", "16g"]) == 0
    assert "16GiB" in capsys.readouterr().out
    assert cli.run(["config", "--vram", "much"]) == 2


def test_defect_10_nothing_is_silently_replaced_or_dropped(load, tmp_path, capsys):
    assert load('[memory]\ntotal_budget = "1TiB"').total_budget == 1 << 40
    assert load(UPSTREAM_OLD).ignored == ("synthesis.partition_workers",)
    assert cli.run(["--config", str(tmp_path / "absent.toml")]) == 2
    assert "absent.toml" in capsys.readouterr().err


def test_the_manual_lists_every_setting_and_its_example_loads(load):
    page = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()
    assert [name for name in RULES if f"\n| `{name}` |" not in page] == []
    example = load(page.split("```toml")[1].split("```")[0])
    assert (example.ignored, example.engine.reserved_devices) == ((), {0: ("winning", "wpost")})
