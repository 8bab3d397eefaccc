"""Deriving from the .params file, against the same key made from the trapdoor."""

import fcntl
import json
import os
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from py_arkworks_bls12381 import G1Point, G2Point

from cuzk.backends.point_columns import PointColumns
from cuzk.circuit.system import Assignment
from cuzk.errors import CancelledError, InputError, KeyFileError, ResourceError
from cuzk.field import to_scalars
from cuzk.filecoin.circuits import build_circuit, synthesize
from cuzk.groth16.derived import derive as deriving
from cuzk.groth16.derived.file import DerivedKeyError, Origin, reference_checksum, work_folder
from cuzk.groth16.derived.lists import PointList
from cuzk.groth16.derived.work import Work
from cuzk.groth16.keyfile import open_key
from cuzk.groth16.qap import Form, Qap
from cuzk.groth16.setup import Trapdoor, write_derived_key, write_key
from tests.backends.test_quotient import other_steps, steps_circuit
from tests.engine.rig import TINY, sample
from tests.groth16.test_fold import hashes_of_roots

TRAPDOOR = Trapdoor(3**101, 5**102, 7**83, 11**64, 13**65, G1Point(), G2Point())
_made = {}


class Case:
    def __init__(self, space, ntt, folder, circuit, reference=None, folded=False):
        self.qap = Qap(circuit, Form(reference is not None, folded))
        self.path, self.reference = folder / "derived" / "key", reference
        self.origin = Origin.of("digest", "circuit", self.qap)
        plain, expected = folder / "plain.params", folder / "expected"
        made = space.device.name, self.origin, reference and reference_checksum(reference)
        if made not in _made:
            write_key(space, ntt, Qap(circuit), TRAPDOOR, plain)
            write_derived_key(space, ntt, self.qap, TRAPDOOR, self.origin, reference, expected)
            _made[made] = plain.read_bytes(), expected.read_bytes()
        plain.write_bytes(_made[made][0])
        self.key, self.expected = open_key(plain), _made[made][1]
        self.derive = partial(deriving.derive, space, ntt, self.qap, self.key)

    def run(self, **hooks):
        return self.derive(self.origin, self.reference, self.path, **hooks)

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
    return Case(space, ntt, tmp_path, steps_circuit(13), other_steps(13))


@pytest.fixture
def every_part(space, ntt, tmp_path):
    """A key with a reference witness, folded wires and two sizes of classes of copies."""
    circuit = hashes_of_roots(3, 1, 2, 3)
    values = to_scalars((-2) ** (k % 3 * k) for k in range(1, circuit.wires))
    reference = Assignment(np.eye(1, len(circuit.field_mask), dtype=np.uint32)[0], values)
    return Case(space, ntt, tmp_path, circuit, reference, folded=True)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(("steps", "referenced"), [(1, False), (1, True), (13, True), (5, True)])
def test_both_ways_give_the_same_bytes(space, ntt, tmp_path, steps, referenced):
    case = Case(
        space, ntt, tmp_path, steps_circuit(steps), other_steps(steps) if referenced else None
    )
    assert ("a_rows" in case.run()) == referenced
    assert case.is_right()


@pytest.mark.parametrize("sizes", [(1,), (4, 2)])
def test_both_ways_fold_alike(space, ntt, tmp_path, sizes):
    case = Case(space, ntt, tmp_path, hashes_of_roots(*sizes), folded=True)
    case.run()
    assert case.is_right() and ("b_g2" in case.origin.points) == (max(sizes) > 1)


@pytest.mark.slow
def test_both_ways_agree_on_a_circuit_of_filecoin_s(space, ntt, tmp_path):
    spec = replace(TINY, challenges=2)
    reference = synthesize(sample(spec), 0)
    case, reports = Case(space, ntt, tmp_path, build_circuit(spec), reference, True), []
    case.run(progress=lambda done, total: reports.append(done / total))
    assert case.is_right()
    assert reports == sorted(reports) and reports[-1] > 0.999


def test_instances_may_have_to_go_one_at_a_time(case, monkeypatch):
    monkeypatch.setattr(PointColumns, "instance_bytes", 2**40)
    case.run()
    assert case.is_right()


def test_it_goes_on_from_wherever_it_stopped(every_part, monkeypatch):
    case, places = every_part, []
    record = work_folder(case.path) / "place.json"
    while places[-2:] != places[-1:] * 2 or not places:
        # Tiles of another size each time, as on another card.
        monkeypatch.setattr(deriving, "_FEWEST_TILES", 4 >> len(places) % 2)
        case.stop_after(0)
        places.append(json.loads(record.read_text())[1:])
        assert not case.path.exists()
    assert places == sorted(places) and {step for step, _ in places} == set(range(19))
    shares = []
    assert list(case.run(announce=lambda outlook: shares.append(outlook.share_done))) == ["check"]
    assert case.is_right() and 0.9 < shares[0] < 1


@pytest.mark.parametrize("written", [0, 0.5, 1])
def test_a_crash_while_a_step_overwrites_its_own_source_loses_nothing(case, monkeypatch, written):
    """The first write of each such tile is torn, and the record is not brought up to date."""
    write, save, journal = PointList.write, Work._save, work_folder(case.path) / "journal"
    seen = set()

    def tear(target, runs, points):
        if not journal.exists() or journal.read_bytes() in seen:
            return write(target, runs, points)
        seen.add(journal.read_bytes())
        torn = points.copy()
        torn[int(written * len(torn)) :] = 0xFF
        write(target, runs, torn)
        monkeypatch.setattr(Work, "_save", lambda _: None)
        raise OSError(5, os.strerror(5))

    monkeypatch.setattr(PointList, "write", tear)
    monkeypatch.setattr(deriving, "_FEWEST_TILES", 2)
    for _ in range(5 * 2 + 2 * 4):  # Five passes of two tiles, and two sums of four.
        with pytest.raises(ResourceError, match="Input/output error"):
            case.run()
        monkeypatch.setattr(Work, "_save", save)
    case.run()
    assert case.is_right()


@pytest.mark.parametrize("other", ["key", "reference"])
def test_work_for_another_key_is_not_used(case, caplog, other):
    origin, reference = case.origin, case.reference
    if other == "key":
        case.origin = replace(origin, key="another")
    else:
        case.reference = replace(reference, bits=reference.bits ^ 4)
    case.stop_after(14)
    case.origin, case.reference = origin, reference
    assert "c_columns" in case.run()
    assert case.is_right() and "for another key or reference witness" in caplog.text


@pytest.mark.parametrize("name", ["h", "l", "a", "b_g2"])
@pytest.mark.parametrize("on_the_curve", [True, False])
def test_a_wrong_point_fails_the_check_and_the_work_is_discarded(
    every_part, monkeypatch, name, on_the_curve
):
    def spoil_and_seal(draft, origin, reference):
        section = origin.sections[name]
        other = draft.read_bytes()[section.offset :][: section.point_bytes]
        wrong = other if on_the_curve else other[:-1] + bytes([other[-1] ^ 1])
        overwrite(draft, section.end - section.point_bytes, wrong)
        seal(draft, origin, reference)

    seal = deriving.seal
    monkeypatch.setattr(deriving, "_FEWEST_TILES", 1)
    monkeypatch.setattr(deriving, "seal", spoil_and_seal)
    with pytest.raises(DerivedKeyError, match="not agree" if on_the_curve else "the curve"):
        every_part.run()
    assert not list(every_part.path.parent.iterdir())


def test_a_wrong_reference_witness_fails_the_check_and_the_earlier_file_stays(case, monkeypatch):
    case.path.parent.mkdir()
    case.path.write_bytes(b"the earlier file")
    seal, other = deriving.seal, replace(case.reference, bits=case.reference.bits ^ 4)
    monkeypatch.setattr(deriving, "seal", lambda draft, origin, _: seal(draft, origin, other))
    with pytest.raises(DerivedKeyError, match="not agree"):
        case.run()
    assert case.path.read_bytes() == b"the earlier file"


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


def test_the_earlier_file_is_not_given_up_for_room(case, monkeypatch):
    case.path.parent.mkdir()
    case.path.write_bytes(b"the earlier file")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(ResourceError, match="beside key, which is kept"):
        case.run()
    assert case.path.read_bytes() == b"the earlier file"


def test_two_processes_do_not_derive_one_key(case):
    case.stop_after(3)
    with (work_folder(case.path) / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another process"):
            case.run()
    case.run()
    assert case.is_right()
