"""What runs when, where, and in whose company."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from cuzk.backends.workspace import Workspace
from cuzk.circuit.system import Assignment
from cuzk.engine import Priority
from cuzk.engine.queue import Step
from cuzk.errors import CancelledError, DeviceError, InputError, ResourceError
from cuzk.groth16 import verify
from cuzk.interpreter import right_of_way
from cuzk.trace import Trace
from tests.engine import rig
from tests.engine.rig import OTHER, TINY, WINNING, Proving, held, labels, proves

SEALING = Priority.NORMAL


@pytest.fixture
def batches(monkeypatch):
    return rig.watch_batches(monkeypatch)


@pytest.fixture
def at_next_slice(monkeypatch):
    """A list of actions. The device's thread runs one as it ends each slice."""
    actions, real = [], Workspace.end_slice

    def end_slice(space, *products):
        if actions:
            actions.pop(0)()
        real(space, *products)

    monkeypatch.setattr(Workspace, "end_slice", end_slice)
    return actions


def test_partitions_share_passes_up_to_batch_partitions(tiny_engine, batches):
    engine = tiny_engine(batch_partitions=2)
    with held(engine):
        proving = Proving(engine, partitions=3, label="a").queued()
    assert proving.succeeds()
    assert labels(batches, Step.G1_WIRES) == labels(batches, Step.G2_WIRES) == [["a", "a"], ["a"]]
    assert labels(batches, Step.QUOTIENT) == [["a"]] * 3
    assert {phase.partition for phase in proving.phases("tail_msm")} == {0, 1, 2}


def test_sectors_of_one_key_share_a_batch_up_to_max_batch_size(tiny_engine, batches):
    engine = tiny_engine(max_batch_size=2)
    with held(engine):
        specs = {"a": TINY, "other": OTHER, "b": TINY, "c": TINY}
        jobs = [Proving(engine, spec, 1, SEALING, name).queued() for name, spec in specs.items()]
    assert all(each.succeeds() for each in jobs)
    assert labels(batches, Step.G1_WIRES) == [["a", "b"], ["c"], ["other"]]


def test_a_sector_waits_for_company_but_post_does_not(tiny_engine, batches):
    engine = tiny_engine(max_batch_size=2, max_batch_wait_ms=3_600_000)
    first = Proving(engine, priority=SEALING, label="first").queued()
    assert Proving(engine, label="post").succeeds()
    assert labels(batches, Step.G1_WIRES) == [["post"]]
    assert Proving(engine, priority=SEALING, label="second").succeeds() and first.succeeds()
    assert labels(batches, Step.G1_WIRES) == [["post"], ["first", "second"]]


@pytest.mark.parametrize(("size", "wait_ms"), [(2, 50), (1, 3_600_000)])
def test_a_lone_sector_goes_when_waiting_is_over_or_useless(tiny_engine, size, wait_ms):
    engine = tiny_engine(max_batch_size=size, max_batch_wait_ms=wait_ms)
    assert Proving(engine, priority=SEALING).succeeds()


def test_one_bad_member_of_a_batch_fails_alone(tiny_engine, batches):
    engine = tiny_engine(max_batch_size=3)
    bad = engine.job(rig.sample(), SEALING, "bad")
    z = bad.synthesize(0, Trace())
    with pytest.raises(InputError, match="the circuit needs"):
        bad.sum_b_g2(0, Assignment(z.bits, z.elements[1:]), Trace())
    with held(engine):
        good = Proving(engine, priority=SEALING, label="good").queued()
        failing = rig.in_background(bad.sum_b_g2, 0, Assignment(z.bits, z.elements[::-1]), Trace())
        rig.wait_for(lambda: bad._ticket.submitted)
    assert isinstance(failing.exception(), DeviceError) and good.succeeds()
    assert labels(batches, Step.G2_WIRES) == [["bad", "good"], ["bad"], ["good"]]


def test_higher_priorities_go_first_and_waits_name_their_cause(tiny_engine, batches):
    engine = tiny_engine()
    with held(engine):
        jobs = [Proving(engine, priority=each, label=each.name).queued() for each in Priority]
    assert all(each.succeeds() for each in jobs)
    assert [names[0] for _, names in batches] == [p.name for p in reversed(Priority) for _ in Step]
    assert [phase.behind for phase in jobs[0].phases("queue")] == ["NORMAL"]


@pytest.mark.parametrize("loaded", [True, False], ids=["in a sum", "in a key load"])
def test_window_post_displaces_a_full_sealing_queue_within_a_slice(
    tiny_engine, at_next_slice, batches, loaded
):
    engine, post, seen = tiny_engine(devices=(0,)), [], []
    engine.start()
    if loaded:
        engine.preload(TINY)
    at_next_slice.append(lambda: post.append(Proving(engine, OTHER, label="post").queued()))
    at_next_slice.append(lambda: seen.append(engine.status().devices[0].job))
    with held(engine):
        sealing = Proving(engine, partitions=2, priority=SEALING, label="sealing").queued()
    assert sealing.succeeds() and post[0].succeeds() and not sealing.job.redone
    assert seen == ["post"]
    assert [names[0] for _, names in batches[:5]] == ["sealing", "post", "post", "post", "sealing"]
    assert post[0].phases("queue")[0].behind == "sealing"
    assert "post" in {phase.behind for phase in sealing.phases("queue")}


def test_work_that_is_displaced_at_any_slice_gives_the_same_sums(tiny_engine, at_next_slice):
    need = rig.needs(OTHER)
    streaming = {"vram": need.tables + need.least_arena, "reserved_devices": {0: ("wpost",)}}
    engine = tiny_engine(devices=(0,), **streaming)
    sealing, post = engine.job(rig.sample(), SEALING), engine.job(rig.sample(OTHER))
    z, urgent = sealing.synthesize(0, Trace()), post.synthesize(0, Trace())
    expected, slices = sealing.sum_g1(0, z, Trace()), []
    at_next_slice += [partial(slices.append, 1)] * 1000
    sealing.sum_g1(0, z, Trace())

    def arrive():
        before = post._ticket.submitted.total()
        arrivals.append(rig.in_background(post.sum_b_g2, 0, urgent, Trace()))
        rig.wait_for(lambda: post._ticket.submitted.total() > before)

    arrivals = []
    for position in (0, len(slices) // 2, len(slices) - 1):
        at_next_slice[:] = [*[lambda: None] * position, arrive]
        assert sealing.sum_g1(0, z, Trace()) == expected
    assert len(arrivals) == 3 and len({each.result() for each in arrivals}) == 1


def test_window_post_displaces_the_preloading_of_a_sealing_key(
    tiny_engine, at_next_slice, monkeypatch
):
    engine, post, seen = tiny_engine(devices=(0,)), [], []
    engine.start()
    monkeypatch.setattr(Priority, "of", lambda kind: SEALING)
    at_next_slice.append(lambda: post.append(Proving(engine, OTHER, 1, Priority.HIGH).queued()))
    at_next_slice.append(lambda: seen.append(engine.status().devices[0].job))
    assert not engine.preload(TINY) and engine.preload(TINY)
    assert post[0].succeeds() and seen == [post[0].job._ticket.label]


def test_no_more_is_queued_while_a_winning_post_is_on_its_way(
    tiny_engine, at_next_slice, monkeypatch
):
    monkeypatch.setattr("cuzk.interpreter._LONGEST_RIGHT_SECONDS", rig.PATIENCE)
    engine, slices = tiny_engine(devices=(0,)), []
    engine.preload(WINNING)
    engine.preload(TINY)
    at_next_slice.append(lambda: slices.append(1))
    with right_of_way():
        sealing = Proving(engine, priority=SEALING)
        rig.wait_for(lambda: slices)
        assert proves(engine, WINNING)
        at_next_slice.append(lambda: slices.append(2))
        time.sleep(0.1)
        assert slices == [1]
    assert sealing.succeeds() and slices == [1, 2]


def test_a_right_of_way_that_lapses_holds_up_no_proof(tiny_engine):
    with right_of_way():
        assert proves(tiny_engine(devices=(0,)))


def test_winning_post_does_not_wait_for_a_disk_that_holds_up_another_key(tiny_engine, monkeypatch):
    engine, read = tiny_engine(devices=(0,)), os.preadv
    stuck, released = threading.Event(), threading.Event()
    engine.preload(WINNING)

    def slow_read(*arguments):
        stuck.set()
        released.wait(rig.PATIENCE)
        return read(*arguments)

    monkeypatch.setattr(os, "preadv", slow_read)
    loading = Proving(engine)
    try:
        assert stuck.wait(rig.PATIENCE) and proves(engine, WINNING)
        assert not loading.phases("key_load")
    finally:
        released.set()
    assert loading.succeeds()


def test_winning_post_interrupts_the_check_of_a_verifying_key(tiny_engine, batches, monkeypatch):
    engine, decode, winning, seen = tiny_engine(devices=(0,)), verify._decode_ic, [], []
    engine.preload(WINNING)
    engine.job(rig.sample())
    actions = [
        lambda: winning.append(Proving(engine, WINNING, label="win").queued()),
        lambda: seen.extend(names[0] for _, names in batches),
    ]

    def decode_piece(*piece):
        if actions:
            actions.pop(0)()
        return decode(*piece)

    monkeypatch.setattr(verify, "_IC_PIECE", 1)
    monkeypatch.setattr(verify, "_decode_ic", decode_piece)
    engine.preload(TINY)
    assert winning[0].succeeds() and "win" in seen


@pytest.mark.parametrize("loaded", [True, False], ids=["in a sum", "in a key load"])
def test_winning_post_interrupts_between_two_slices(tiny_engine, at_next_slice, batches, loaded):
    engine, winning, seen = tiny_engine(), [], []
    engine.preload(WINNING)
    if loaded:
        engine.preload(TINY)
    at_next_slice.append(lambda: winning.append(Proving(engine, WINNING, label="win").queued()))
    at_next_slice.append(lambda: seen.append(engine.status().devices[0].job))
    long = Proving(engine, label="long")
    assert long.succeeds() and winning[0].succeeds()
    assert seen == ["win"]
    assert [names[0] for _, names in batches[:4]] == ["long", "win", "win", "win"]
    assert winning[0].phases("queue")[0].behind == "long"


def test_cancelling_stops_running_work_at_the_next_slice(tiny_engine, at_next_slice):
    engine, later_slices = tiny_engine(), []
    engine.preload(TINY)
    with held(engine):
        proving = Proving(engine, partitions=2).queued()
        at_next_slice += [proving.job.cancel, lambda: later_slices.append(1)]
    assert isinstance(proving.error(), CancelledError)
    with held(engine):
        assert not later_slices
    with pytest.raises(CancelledError):
        proving.job.synthesize(0, Trace())
    assert proves(engine)


def test_cancelling_one_member_spares_its_batch(tiny_engine, at_next_slice):
    engine = tiny_engine(max_batch_size=2)
    with held(engine):
        first, second = (Proving(engine, priority=SEALING).queued() for _ in range(2))
        at_next_slice.append(first.job.cancel)
    assert isinstance(first.error(), CancelledError) and second.succeeds()


def test_closing_fails_what_waits_and_ends_the_threads(tiny_engine):
    before, engine = set(threading.enumerate()), tiny_engine()
    with held(engine):
        proving = Proving(engine).queued()
        closing = rig.in_background(engine.close)
        assert "closed" in str(proving.error())
    closing.result()
    with pytest.raises(CancelledError, match="closed"):
        engine.job(rig.sample())
    rig.wait_for(lambda: set(threading.enumerate()) <= before)


def test_two_logical_devices_share_a_job(tiny_engine, two_devices, monkeypatch):
    engine, real = tiny_engine(**two_devices), Workspace.end_slice
    assert not engine.preload(TINY) and engine.preload(TINY)
    busy = set()

    def wait_for_the_other(space, *products):
        busy.add(space.device.name)
        rig.wait_for(lambda: len(busy) == 2)
        real(space, *products)

    monkeypatch.setattr(Workspace, "end_slice", wait_for_the_other)
    proving = Proving(engine, partitions=2)
    assert proving.succeeds()
    assert len({phase.device for phase in proving.trace.phases} - {None}) == 2
    assert len(engine.status().devices) == 2


def test_a_reserved_device_takes_only_its_kinds(tiny_engine, two_devices):
    engine = tiny_engine(**two_devices, reserved_devices={0: ("winning",), 1: ("wpost",)})
    jobs = Proving(engine, WINNING), Proving(engine, partitions=2)
    assert all(each.succeeds() for each in jobs)
    used = [{phase.device for phase in each.trace.phases} - {None} for each in jobs]
    assert used == [{runner.device.name} for runner in engine._runners[:2]]


def test_reservations_that_leave_no_device_are_named(tiny_engine):
    with pytest.raises(ResourceError, match="is reserved for winning"):
        tiny_engine(devices=(0,), reserved_devices={0: ("winning",)}).job(rig.sample())
    with pytest.raises(InputError, match="names device 1"):
        tiny_engine(devices=(0,), reserved_devices={1: ("winning",)}).start()


def test_the_cpu_helper_takes_b_g2_and_nothing_else(tiny_engine, two_devices, tmp_path):
    engine, threads = tiny_engine(**two_devices, b_g2="cpu", params=tmp_path), set()
    engine.generate_key(TINY, lambda *_: threads.add(threading.current_thread().name))
    assert threads == {engine._runners[0].device.name}
    proving = Proving(engine)
    assert proving.succeeds()
    on_cpu = {phase.name for phase in proving.trace.phases if phase.device == "cpu"}
    assert on_cpu == {"upload", "b_g2_msm"}


def test_many_callers_who_cancel_and_evict_never_hang(tiny_engine, two_devices):
    engine = tiny_engine(**two_devices, max_batch_size=2, working_memory_budget=200_000)

    def call(seed):
        chance = random.Random(seed)
        proving = Proving(engine, chance.choice([TINY, OTHER, WINNING]), 1, Priority(1 + seed % 4))
        if seed % 3 == 0:
            proving.queued().job.cancel()
            return isinstance(proving.error(), CancelledError | None)
        engine.evict(chance.choice([TINY, WINNING]))
        return proving.succeeds()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(call, range(12)))
    assert not any(key.jobs for key in engine.status().keys)
