"""Deriving from the .params file, against the same key made from the trapdoor."""

import fcntl
import os
import shutil
from dataclasses import replace
from functools import partial

import pytest
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.errors import CancelledError, InputError, KeyFileError, ResourceError
from cuzk.filecoin.circuits import build_circuit
from cuzk.groth16.derived import derive as deriving
from cuzk.groth16.derived.file import DerivedKeyError, Origin, work_folder
from cuzk.groth16.derived.lists import PointList
from cuzk.groth16.keyfile import open_key
from cuzk.groth16.qap import Qap, Shift
from cuzk.groth16.setup import Trapdoor, write_derived_key, write_key
from tests.backends.test_quotient import steps_circuit
from tests.engine.rig import TINY

TRAPDOOR = Trapdoor(3**101, 5**102, 7**83, 11**64, 13**65, G1Point(), G2Point())
_made = {}


class Case:
    def __init__(self, space, ntt, folder, circuit, shift):
        self.qap, self.path = Qap(circuit), folder / "derived" / "key"
        self.origin = Origin.of("digest", "circuit", circuit, shift)
        plain, made = folder / "plain.params", (space.device.name, self.origin)
        if made not in _made:
            write_key(space, ntt, self.qap, TRAPDOOR, plain)
            write_derived_key(space, ntt, self.qap, TRAPDOOR, self.origin, folder / "expected")
            _made[made] = plain.read_bytes(), (folder / "expected").read_bytes()
        plain.write_bytes(_made[made][0])
        self.key, self.expected = open_key(plain), _made[made][1]
        self.derive = partial(deriving.derive, space, ntt, self.qap, self.key)

    def run(self, **hooks):
        return self.derive(self.origin, self.path, **hooks)

    def stop_after(self, reports):
        left = iter(range(reports))

        def progress(done, total):
            if next(left, None) is None:
                raise CancelledError("stopped")

        with pytest.raises(CancelledError):
            self.run(progress=progress)

    def is_right(self):
        alone = list(self.path.parent.iterdir()) == [self.path]
        return alone and self.path.read_bytes() == self.expected


@pytest.fixture
def case(space, ntt, tmp_path):
    return Case(space, ntt, tmp_path, steps_circuit(13), Shift(0, 1))


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(("steps", "shift"), [(1, (0, 0)), (13, (0, 1)), (5, (-1, 2))])
def test_both_ways_give_the_same_bytes(space, ntt, tmp_path, steps, shift):
    case = Case(space, ntt, tmp_path, steps_circuit(steps), Shift(*shift))
    case.run()
    assert case.is_right()


@pytest.mark.slow
def test_both_ways_agree_on_a_circuit_of_filecoin_s(space, ntt, tmp_path):
    case, reports = Case(space, ntt, tmp_path, build_circuit(TINY), Shift(0, 1)), []
    case.run(progress=lambda done, total: reports.append(done / total))
    assert case.is_right()
    assert reports == sorted(reports) and reports[-1] > 0.999


def test_instances_may_have_to_go_one_at_a_time(case, monkeypatch):
    monkeypatch.setattr(deriving.PointColumns, "instance_bytes", 2**40)
    case.run()
    assert case.is_right()


def test_it_goes_on_from_wherever_it_stopped(case, monkeypatch):
    shares = []
    while not shares or shares[-1] < 0.85:
        # Tiles of another size each time, as on another card.
        monkeypatch.setattr(deriving, "_FEWEST_TILES", 8 >> len(shares) % 2)
        case.stop_after(1)
        with pytest.raises(ZeroDivisionError):
            case.run(announce=lambda forecast: shares.append(forecast.share_done) or 1 / 0)
        assert not case.path.exists()
    assert shares == sorted(set(shares)) and len(shares) > 8
    assert "k_rows" not in case.run()
    assert case.is_right()


def test_work_for_another_key_is_not_used(case):
    origin, case.origin = case.origin, replace(case.origin, shift=Shift(1, 1))
    case.stop_after(14)
    case.origin = origin
    assert "k_columns" in case.run()
    assert case.is_right()


@pytest.mark.parametrize("name", ["h", "l"])
@pytest.mark.parametrize("on_the_curve", [True, False])
def test_a_wrong_point_fails_the_check_and_the_work_is_discarded(
    case, monkeypatch, name, on_the_curve
):
    def spoil_and_seal(draft, origin):
        at = origin.sections[name].offset
        other = draft.read_bytes()[at + 96 : at + 192]
        overwrite(draft, at, other if on_the_curve else other[:-1] + bytes([other[-1] ^ 1]))
        seal(draft, origin)

    seal = deriving.seal
    with monkeypatch.context() as patch:
        patch.setattr(deriving, "seal", spoil_and_seal)
        with pytest.raises(DerivedKeyError, match="not agree" if on_the_curve else "the curve"):
            case.run()
    assert not list(case.path.parent.iterdir())


def test_a_damaged_plain_key_is_named_and_spoils_nothing(case):
    sound = case.key.path.read_bytes()
    overwrite(case.key.path, case.key.sections["h"].offset + 96 * 2 + 50, b"damage")
    with pytest.raises(KeyFileError, match=r"plain\.params is damaged: a point of its list h"):
        case.run()
    case.key.path.write_bytes(sound)
    case.run()
    assert case.is_right()


def test_a_failed_write_leaves_no_gap(case, monkeypatch):
    write, calls = PointList.write, iter(range(100))

    def fail_once(*arguments):
        if next(calls) == 1:
            raise OSError(5, os.strerror(5))
        write(*arguments)

    monkeypatch.setattr(PointList, "write", fail_once)
    with pytest.raises(ResourceError, match="Input/output error"):
        case.run()
    case.run()
    assert case.is_right()


def test_too_little_disk_is_refused_before_any_work(case, monkeypatch):
    usage = shutil.disk_usage(case.key.path)._replace(free=case.origin.size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ResourceError, match="--derived-params"):
        case.run()
    assert not list(case.path.parent.iterdir())


def test_two_processes_do_not_derive_one_key(case):
    case.stop_after(3)
    with (work_folder(case.path) / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another process"):
            case.run()
    case.run()
    assert case.is_right()
