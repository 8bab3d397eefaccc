"""Keys on the device, in host memory and in their files."""

import os
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from cuzk.backends.ntt import Transforms
from cuzk.engine import Priority
from cuzk.engine import runner as runner_module
from cuzk.engine.memory import plan
from cuzk.engine.queue import Step
from cuzk.errors import DeviceError, KeyFileError
from cuzk.groth16 import bit_wires
from cuzk.groth16.keyfile import open_key
from cuzk.groth16.reading import OpenList
from cuzk.trace import Trace
from tests.engine import rig
from tests.engine.rig import OTHER, TINY, Proving, held, needs, proves

SEALING = Priority.NORMAL


def key_bytes(spec):
    return sum(needs(spec).parts.values())


def status(engine, spec):
    return next(key for key in engine.status().keys if key.circuit == spec.name)


def bytes_loaded(engine, spec, priority=None):
    """For each load that a proof needs, how much of the file it reads."""
    proving = Proving(engine, spec, 1, priority)
    assert proving.succeeds() and not proving.job.redone
    return [phase.bytes_moved for phase in proving.phases("key_load")]


def held_open(path):
    targets = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.append(str(link.readlink()))
    return any(target.startswith(str(path)) for target in targets)


@pytest.fixture
def folder(tiny_keys, tmp_path):
    return shutil.copytree(tiny_keys, tmp_path / "keys")


@pytest.fixture
def card(tiny_engine, folder, monkeypatch):
    """Opens an engine whose one device has so many bytes for points."""
    monkeypatch.setattr(plan.Needs, "full_arena", needs(OTHER).least_arena)
    monkeypatch.setattr(plan.Needs, "_is_small", lambda *_: False)

    def open_one(points, spec=OTHER, **settings):
        vram = needs(spec).tables + needs(spec).least_arena + points
        only = {"devices": (0,), "reserved_devices": {0: ("wpost",)}}
        return tiny_engine(params=folder, vram=vram, **only | settings)

    return open_one


@pytest.mark.parametrize(
    ("thirds", "settings"),
    [
        ((0, 3), {}),
        ((0, 0), {}),
        ((1, 0), {"pinning": "none"}),
        ((1, 1), {"page_cache": False}),
    ],
    ids=["host", "file", "device and file", "all three"],
)
def test_every_tier_gives_the_same_sums(card, thirds, settings):
    def sums(engine):
        job = engine.job(statement)
        z = job.synthesize(0, Trace())
        return job.sum_g1(0, z, Trace()), job.sum_b_g2(0, z, Trace())

    statement, size = rig.sample(OTHER), key_bytes(OTHER)
    on_device, on_host = (size * each // 3 for each in thirds)
    engine = card(on_device, pinned_budget=on_host, **settings)
    assert sums(engine) == sums(card(size))
    key = status(engine, OTHER)
    assert key.device_bytes - needs(OTHER).tables == pytest.approx(on_device, abs=size / 16)
    assert on_host - size / 16 < key.host_bytes <= on_host
    assert key.file_bytes == pytest.approx(size - on_device - on_host, abs=size / 8)


def test_a_key_that_leaves_the_device_comes_back_from_the_host(card, folder):
    engine = card(key_bytes(OTHER))
    assert bytes_loaded(engine, TINY) == [key_bytes(TINY)] and not engine.status().pinned_bytes
    assert bytes_loaded(engine, OTHER) == [key_bytes(OTHER)]
    shutil.rmtree(folder)
    assert bytes_loaded(engine, TINY) == bytes_loaded(engine, OTHER) == [0]


def test_work_with_a_deadline_streams_past_the_sealing_key(card):
    engine = card(key_bytes(TINY) + needs(TINY).tables)
    assert bytes_loaded(engine, TINY, SEALING) and bytes_loaded(engine, OTHER)
    assert not bytes_loaded(engine, TINY, SEALING) and not bytes_loaded(engine, OTHER)
    assert status(engine, OTHER).host_bytes and not status(engine, TINY).host_bytes


def test_a_copy_whose_file_is_gone_is_not_dropped_for_another_key(card, folder):
    engine = card(0, pinned_budget=key_bytes(OTHER))
    engine.preload(OTHER)
    (folder / f"{OTHER.cache_name}.params").unlink()
    assert proves(engine, TINY) and status(engine, TINY).file_bytes
    assert bytes_loaded(engine, OTHER) == [0]


@pytest.mark.parametrize("tier", ["device", "host", "file"])
def test_a_loaded_key_outlives_its_file_and_only_a_reload_fails(card, folder, tier):
    engine = card(
        key_bytes(OTHER) * (tier == "device"), pinned_budget=0 if tier == "file" else None
    )
    path = folder / f"{OTHER.cache_name}.params"
    engine.preload(OTHER)
    path.unlink()
    assert proves(engine, OTHER) and held_open(path) == (tier == "file")
    engine.evict(OTHER)
    rig.wait_for(lambda: not held_open(path))
    with pytest.raises(KeyFileError, match=path.name):
        engine.job(rig.sample(OTHER))


def test_a_loaded_official_key_s_new_file_is_not_hashed_before_a_proof(card, monkeypatch):
    engine = card(key_bytes(TINY), TINY)
    found = replace(engine.keys.find(TINY), official=True)
    monkeypatch.setattr(engine.keys, "find", lambda _: found)
    engine.preload(TINY)
    monkeypatch.setattr(engine.keys, "find", lambda _: pytest.fail("it would hash the file"))
    assert proves(engine)


@pytest.mark.parametrize("fault", ["point 7 of its list l is not on the curve", "cut short"])
def test_damage_to_a_file_that_streams_is_named_and_can_be_mended(card, folder, tiny_keys, fault):
    engine, path = card(0, TINY, pinned_budget=0), folder / f"{TINY.cache_name}.params"
    engine.preload(TINY)
    with path.open("r+b") as file:
        file.seek(open_key(path).sections["l"].offset + 96 * 7 + 50)
        file.truncate() if fault == "cut short" else file.write(b"damage")
    error = Proving(engine).error()
    assert isinstance(error, KeyFileError) and str(path) in str(error) and fault in str(error)
    engine.evict(OTHER)  # Waits for the failed job's last step.
    path.unlink()
    shutil.copy(tiny_keys / path.name, path)
    assert proves(engine)


def test_a_file_system_that_gives_a_little_at_a_time_is_read_whole(card, monkeypatch):
    read = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, into, at: read(file, [into[0][:4096]], at))
    assert proves(card(0, TINY, pinned_budget=0))


def test_a_file_that_became_another_key_is_not_read(card, folder):
    engine, path = card(key_bytes(OTHER)), folder / f"{TINY.cache_name}.params"
    job = engine.job(rig.sample())
    shutil.copy(folder / f"{OTHER.cache_name}.params", path)
    with pytest.raises(KeyFileError, match="no longer the key that was found there"):
        job.prove(Trace())


@pytest.fixture
def slow_disk(card, monkeypatch):
    """An engine with H in memory, whose disk answers only once the event is set."""
    answering, read = threading.Event(), OpenList.read
    monkeypatch.setattr(plan.Needs, "_is_small", lambda _, part: part.section == "h")
    monkeypatch.setattr(plan.Needs, "full_arena", 2 * needs(OTHER).least_arena)
    monkeypatch.setattr(plan, "_split", lambda pieces, room: _only_h(pieces))
    engine = card(needs(OTHER).least_arena, pinned_budget=0)
    engine.preload(TINY)
    monkeypatch.setattr(OpenList, "read", lambda *a: answering.wait(rig.PATIENCE) and read(*a))
    yield engine, answering
    answering.set()


def _only_h(pieces):
    h = [piece for piece in pieces if piece.part.section == "h"]
    return h, pieces[len(h) :]


def test_quotients_run_while_wires_wait_for_the_disk(slow_disk, monkeypatch):
    (engine, answering), batches = slow_disk, rig.watch_batches(monkeypatch)
    with held(engine):
        proving = Proving(engine, partitions=2, priority=SEALING).queued()
    rig.wait_for(lambda: all(work.step is not Step.QUOTIENT for work in [*engine._queue._works]))
    answering.set()
    assert proving.succeeds() and not proving.job.redone
    assert [step for step, _ in batches] == [Step.G2_WIRES, Step.G1_WIRES]
    on_device = sorted((p for p in proving.trace.phases if p.device), key=lambda p: p.started)
    assert len(proving.phases("msm_h")) == 2
    ends = [phase.started + phase.seconds for phase in on_device]
    assert all(end <= phase.started + 1e-3 for end, phase in zip(ends, on_device[1:], strict=False))


@pytest.fixture
def bits_on_the_host(card, monkeypatch):
    """An engine with only the bit wires' points off its device. Gives it, and a list that gets the
    size of each stretch of them that is added."""
    monkeypatch.setattr(plan.Needs, "full_arena", 2 * needs(OTHER).least_arena)
    monkeypatch.setattr(plan, "_split", _all_but_bits)
    monkeypatch.setattr(bit_wires, "STRETCH_SHARE", 3 * 192 / needs(OTHER).least_arena / 2)
    added, real = [], bit_wires.add_bits
    monkeypatch.setattr(bit_wires, "add_bits", lambda s, b, *a: added.append(b) or real(s, b, *a))
    return card(needs(OTHER).least_arena + key_bytes(OTHER)), added


def _all_but_bits(pieces, room):
    kept = [piece for piece in pieces if piece.part.kind != "bits"]
    return (kept, [piece for piece in pieces if piece not in kept]) if kept else (pieces, [])


def test_bit_wires_points_cross_the_bus_behind_other_work(bits_on_the_host, monkeypatch):
    (engine, added), batches = bits_on_the_host, rig.watch_batches(monkeypatch)
    with held(engine):
        proving = Proving(engine, OTHER, 3, SEALING).queued()
    assert proving.succeeds() and not proving.job.redone
    assert sum(step is Step.QUOTIENT for step, _ in batches) < 3
    assert sum(bases.resident for bases in added) > 3
    bits = (size for part, size in needs(OTHER).parts.items() if part.kind == "bits")
    assert sum(bases.count * bases.group.point_bytes for bases in added) == sum(bits)
    on_device = sorted((p for p in proving.trace.phases if p.device), key=lambda p: p.started)
    assert all(a.started + a.seconds <= b.started + 1e-3 for a, b in pairwise(on_device))


def test_a_quotient_that_fails_loses_none_of_the_points_beside_it(bits_on_the_host, monkeypatch):
    (engine, _), real, failures = bits_on_the_host, Transforms.evaluate_on_coset, [DeviceError()]

    def failing_once(*arguments):
        if failures:
            raise failures.pop()
        real(*arguments)

    engine.start()
    monkeypatch.setattr(Transforms, "evaluate_on_coset", failing_once)
    with held(engine):
        proving = Proving(engine, OTHER, 2, SEALING).queued()
    assert proving.succeeds() and not proving.job.redone and not failures


def test_a_deadline_displaces_a_quotient_that_was_slipped_in(slow_disk, monkeypatch):
    (engine, answering), post, real = slow_disk, [], runner_module.sum_quotient

    def interrupted(*arguments):
        if not post:
            post.append(Proving(engine, OTHER).queued())
            answering.set()
        return real(*arguments)

    monkeypatch.setattr(runner_module, "sum_quotient", interrupted)
    with held(engine):
        sealing = Proving(engine, priority=SEALING).queued()
    assert sealing.succeeds() and post[0].succeeds() and not sealing.job.redone
    assert post[0].phases("msm_h")[0].started < sealing.phases("msm_h")[0].started
