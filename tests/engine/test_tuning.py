"""Finding a device's quickest MSM settings, keeping them, and using them."""

import json
from dataclasses import replace

import pytest

from cuzk import cli
from cuzk.backends.points import G1, G2
from cuzk.backends.workspace import Tuning
from cuzk.engine import Engine, EngineSettings, runner
from cuzk.engine.measuring import tuning
from cuzk.engine.measuring.tuning import Tuned, Winner
from cuzk.errors import DeviceError
from tests.engine.rig import proves

PLANTED = Tuning(window_bits=7, affine_rounds=2)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    room = tuning.Room(6, 96 << 5, 32 << 20)  # Half the points stream.
    monkeypatch.setattr(Engine, "_room_of_the_largest_msm", lambda *_: room)


@pytest.fixture(autouse=True)
def shared_cache(tmp_path):
    """These tests have homes of their own, in which a card would compile its kernels again."""
    (cache := EngineSettings().cache).mkdir(parents=True, exist_ok=True)
    (tmp_path / cache.name).symlink_to(cache)


@pytest.fixture
def planted(monkeypatch):
    """A clock by which one choice wins. The sums are still computed and compared."""

    def timed(space, work, runs):
        work()
        chosen = space.tuning
        width = 1.5 if chosen.window_bits is None else abs(chosen.window_bits - 7)
        return 2 + width + (chosen.affine_rounds != 2)

    monkeypatch.setattr(tuning, "timed", timed)
    monkeypatch.setitem(tuning.CHOICES, "window_bits", range(4, 14))


def test_winners_are_kept_used_and_beaten_by_settings(tiny_engine, planted, tmp_path, monkeypatch):
    [tuned] = tiny_engine(home=tmp_path, devices=(0,)).tune()
    assert [(each.group, each.tuning) for each in tuned.winners] == [
        ("g1", PLANTED),
        ("g2", PLANTED),
    ]
    used, real = set(), runner.sum_wires
    monkeypatch.setattr(runner, "sum_wires", lambda s, *a: used.add(s.tuning) or real(s, *a))
    assert proves(tiny_engine(home=tmp_path, adder_waves=3))
    assert {(each.affine_rounds, each.adder_waves) for each in used} == {(2, 3)}


def test_a_choice_that_changes_the_sum_is_an_error(tiny_engine, planted, tmp_path, monkeypatch):
    monkeypatch.setattr(
        tuning, "random_msm", lambda space, *_: lambda _: space.tuning.affine_rounds
    )
    with pytest.raises(DeviceError, match="gives another sum"):
        tiny_engine(home=tmp_path).tune()
    assert not (tmp_path / "tuning").exists()


def test_the_nearest_size_decides_but_a_width_is_only_for_its_own():
    small, large = Tuning(12, 1), Tuning(20, 4)
    tuned = Tuned(1, "card", "", (Winner("g1", 20, small, 2, 1), Winner("g1", 25, large, 2, 1)))
    assert tuned.choose(G1, 2**27, chunked=True) == large
    assert tuned.choose(G1, 2**27, chunked=False) == replace(large, window_bits=None)
    assert tuned.choose(G1, 2**19, chunked=True) == small
    assert tuned.choose(G1, 0, chunked=True) == replace(small, window_bits=None)
    assert tuned.choose(G2, 2**20, chunked=True) == Tuning()


@pytest.mark.slow
def test_the_command_keeps_a_file_for_this_model_and_build(
    backend, tiny_engine, tmp_path, monkeypatch, capsys, caplog
):
    def winners():
        (engine := tiny_engine(home=tmp_path)).start()
        return engine._runners[0].tuned.winners

    monkeypatch.setitem(tuning.CHOICES, "window_bits", range(4, 8))
    assert cli.run(["tune", "--backend", backend, "--home", str(tmp_path), "--json"]) == 0
    [kept], [path] = json.loads(capsys.readouterr().out), tmp_path.glob("tuning/v1/*")
    assert kept["path"] == str(path) and len(winners()) == len(kept["winners"]) == 2
    assert all(each["seconds"] <= each["default_seconds"] for each in kept["winners"])
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "source_hash", lambda: "another build")
        assert not winners()

    kept["winners"][0]["tuning"]["window_bits"] = 99
    monkeypatch.setattr(tuning.log, "handlers", [caplog.handler])
    for damage in (json.dumps(kept), "{"):
        caplog.clear()
        path.write_text(damage)
        assert not winners() and "the defaults apply" in caplog.text
