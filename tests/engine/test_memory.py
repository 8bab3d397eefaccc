"""Budgets: what stays loaded, what is refused, and how far synthesis runs ahead."""

import gc
from contextlib import ExitStack
from dataclasses import replace

import pytest

from cuzk.engine import Priority, shares
from cuzk.engine.memory.assignments import AssignmentMemory
from cuzk.engine.queue import Step
from cuzk.errors import CancelledError, InputError, ResourceError
from tests.engine import rig
from tests.engine.rig import OTHER, TINY, WINNING, MiB, Proving, held, needs, proves

NO_RESERVE = {"devices": (0,), "reserved_devices": {0: ("wpost",)}}


def loaded(engine):
    return {key.circuit for key in engine.status().keys if key.device_bytes}


@pytest.fixture
def room_for_one(backend):
    """The settings of a device that holds either key whole, but not both."""
    need = needs(OTHER, on_card=backend == "cuda")
    return NO_RESERVE | {"vram": need.tables + need.good_arena + sum(need.parts.values())}


@pytest.fixture
def streaming():
    need = needs(TINY)
    return NO_RESERVE | {"vram": need.tables + need.least_arena}


def test_a_preloaded_key_is_not_read_again_until_it_is_evicted(tiny_engine):
    engine = tiny_engine()
    assert not engine.preload(TINY) and engine.preload(TINY)
    warm = Proving(engine)
    assert warm.succeeds() and not warm.phases("key_load")
    [key] = engine.status().keys
    assert engine.evict(TINY) == key.device_bytes > 0
    assert engine.evict(TINY) == 0 and not engine.status().keys
    cold = Proving(engine)
    assert cold.succeeds() and len(cold.phases("key_load")) == 1


def test_a_mixed_queue_does_not_thrash(tiny_engine, room_for_one):
    engine = tiny_engine(**room_for_one)
    with held(engine):
        jobs = [Proving(engine, spec, 1, Priority.NORMAL).queued() for spec in [TINY, OTHER] * 3]
    assert all(each.succeeds() for each in jobs)
    assert [len(each.phases("key_load")) for each in jobs] == [1, 1, 0, 0, 0, 0]
    assert loaded(engine) == {OTHER.name}


def test_a_job_is_not_overtaken_for_ever(tiny_engine, room_for_one, monkeypatch):
    engine, batches = tiny_engine(**room_for_one), rig.watch_batches(monkeypatch)
    monkeypatch.setattr("cuzk.engine.queue._MOST_WAIT_FOR_A_KEY", -1)
    engine.preload(TINY)
    with held(engine):
        jobs = [Proving(engine, spec, label=spec.name).queued() for spec in (OTHER, TINY)]
    assert all(each.succeeds() for each in jobs)
    assert rig.labels(batches, Step.QUOTIENT) == [[OTHER.name], [TINY.name]]


def test_winning_post_s_key_stays_while_others_come_and_go(tiny_engine, room_for_one, monkeypatch):
    monkeypatch.setattr(shares.Share, "reserve", 32 * MiB)
    engine = tiny_engine(devices=(0,), vram=room_for_one["vram"] + 32 * MiB)
    for spec in (WINNING, TINY, OTHER):
        engine.preload(spec)
    assert loaded(engine) == {WINNING.name, OTHER.name}


def test_winning_post_is_proved_even_if_the_reserve_is_too_small(tiny_engine):
    assert proves(tiny_engine(vram=24 * MiB), WINNING)


def test_a_streamed_key_is_pinned_once_and_outlives_its_place_on_the_device(tiny_engine, streaming):
    engine = tiny_engine(**streaming | {"vram": streaming["vram"] + MiB // 8})
    first = Proving(engine)
    assert first.succeeds() and engine.status().pinned_bytes
    engine.preload(OTHER)
    again = Proving(engine)
    assert again.succeeds()
    assert again.phases("key_load")[0].bytes_moved < first.phases("key_load")[0].bytes_moved / 2
    engine.evict(TINY), engine.evict(OTHER)
    assert engine.status().pinned_bytes == 0


def test_streamed_keys_take_turns_within_the_pinned_budget(tiny_engine, streaming):
    budget = sum(needs(OTHER).parts.values())
    engine = tiny_engine(**streaming | {"vram": streaming["vram"] + MiB // 8}, pinned_budget=budget)
    for spec in (TINY, OTHER, TINY):
        assert proves(engine, spec) and loaded(engine) == {spec.name}
        assert not any(key.file_bytes for key in engine.status().keys)
        assert 0 < engine.status().pinned_bytes <= budget


def test_a_device_that_can_never_hold_the_vectors_is_refused_with_the_figures(tiny_engine):
    engine = tiny_engine(**NO_RESERVE, vram=4 * MiB)
    message = r"wpost-2k cannot be proved here: it needs at least 8\.\d MiB on .* may use 4\.0 MiB"
    with pytest.raises(ResourceError, match=message):
        engine.job(rig.sample())
    assert not engine.status().keys


@pytest.mark.parametrize("card", [True, False], ids=["small card", "cpu"])
def test_the_host_s_budgets_refuse_nothing(tiny_engine, streaming, caplog, card):
    place = streaming if card else {"backend": "cpu"}
    engine = tiny_engine(**place, pinned_budget=1000, working_memory_budget=1000)
    assert proves(engine, partitions=2) and engine.status().pinned_bytes <= 1000
    assert "(pinned_budget), so each proof reads them from the file" in caplog.text
    assert "(working_memory_budget), so its partitions go one at a time" in caplog.text


def test_reconfiguring_moves_keys_only_when_their_places_change(tiny_engine, streaming):
    engine = tiny_engine()
    engine.preload(TINY)
    engine.reconfigure(replace(engine.settings, window_bits=6))
    assert loaded(engine)
    engine.reconfigure(replace(engine.settings, vram=streaming["vram"] * 12 // 11 + 1))
    assert not loaded(engine) and proves(engine) and engine.status().pinned_bytes
    with pytest.raises(InputError, match="cannot change test_params"):
        engine.reconfigure(replace(engine.settings, test_params=False))


def test_synthesis_runs_only_as_far_ahead_as_its_budget(tiny_engine):
    engine = tiny_engine(working_memory_budget=2 * needs(TINY).qap.assignment_bytes)
    with held(engine):
        proving = Proving(engine, partitions=4).queued(2)
        rig.wait_for(lambda: len(engine._memory._waiting) == 2)
        assert len(proving.phases("synthesis")) == 2
        winning = Proving(engine, WINNING).queued()
    assert proving.succeeds() and winning.succeeds()


def test_sealing_leaves_memory_for_a_window_post(tiny_engine):
    engine = tiny_engine(working_memory_budget=4 * needs(TINY).qap.assignment_bytes)
    with held(engine):
        sealing = Proving(engine, partitions=4, priority=Priority.NORMAL).queued(2)
        rig.wait_for(lambda: len(engine._memory._waiting) == 2)
        post = Proving(engine).queued()
    assert sealing.succeeds() and post.succeeds()


def test_an_error_that_is_kept_holds_no_memory(tiny_engine, prove, monkeypatch):
    engine = tiny_engine()
    monkeypatch.setattr("cuzk.engine.runner.Runner._tuning", lambda *_: 1 / 0)
    gc.disable()
    try:
        kept = prove(engine, partitions=2).error()
        assert engine._memory._lent == 0
    finally:
        gc.enable()
    assert kept.__traceback__ and "ZeroDivisionError" in str(kept)


def test_memory_is_lent_by_place_and_reused():
    memory, order, loans = AssignmentMemory(32 * 100), [], ExitStack()
    # One borrower may exceed the budget.
    address = loans.enter_context(memory.lend(150, (0,), lambda: None)).ctypes.data

    def borrow(place):
        with memory.lend(150, (place,), lambda: None) as loan:
            order.append((place, loan.ctypes.data))

    def unwanted():
        raise CancelledError

    waiting = [rig.in_background(borrow, place) for place in (3, 1, 2)]
    rig.wait_for(lambda: len(memory._waiting) == 3)
    with pytest.raises(CancelledError), memory.lend(1, (0,), unwanted):
        pass
    loans.close()
    for each in waiting:
        each.result(rig.PATIENCE)
    assert order == [(1, address), (2, address), (3, address)]
