"""On every path, a fault ends in a valid proof or a clear failure, and the next job succeeds."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cuzk.backends.points import PendingSum
from cuzk.engine import Engine, EngineSettings, devices
from cuzk.engine import job as job_module
from cuzk.engine import runner as runner_module
from cuzk.engine.outcomes import Outcomes
from cuzk.errors import (
    DeviceError,
    DeviceLostError,
    InvalidProofError,
    KeyFileError,
    OutOfMemoryError,
    ResourceError,
)
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import open_key
from cuzk.groth16.parts import Part
from tests.engine import rig
from tests.engine.rig import TINY, MiB, held, needs, proves


def first_device(engine):
    engine.start()
    return engine._runners[0].device


def take_memory(monkeypatch, device, leaving):
    """As if another process had taken all but so many bytes."""
    allocate = device.allocate

    def scarce(size):
        if size > leaving:
            raise OutOfMemoryError(f"out of memory while allocating {size:,} bytes")
        return allocate(size)

    monkeypatch.setattr(device, "allocate", scarce)
    monkeypatch.setattr(device, "memory", lambda: (leaving, 1 << 30))


def test_out_of_memory_is_retried_in_smaller_chunks(tiny_engine, prove, monkeypatch, caplog):
    engine, need = tiny_engine(devices=(0,), vram=256 * MiB), needs(TINY)
    monkeypatch.setattr(type(need), "full_arena", 64 * MiB)
    take_memory(monkeypatch, first_device(engine), leaving=need.tables + need.least_arena)
    assert prove(engine, partitions=2).succeeds()
    assert "trying again in smaller chunks" in caplog.text
    assert engine.status().pinned_bytes


def test_lasting_lack_of_memory_fails_one_job_and_not_the_next(tiny_engine, prove):
    engine = tiny_engine(devices=(0,))
    with pytest.MonkeyPatch.context() as patch:
        take_memory(patch, first_device(engine), leaving=MiB)
        error = prove(engine).error()
        assert isinstance(error, OutOfMemoryError) and "where it may use 1.0 MiB" in str(error)
        engine.evict(TINY)  # Waits for the failed job's last step.
    assert proves(engine) and not engine.status().pinned_bytes


@pytest.mark.parametrize("allowed", [False, True])
def test_falling_back_to_the_cpu_is_opt_in_and_counted(tiny_engine, prove, two_devices, allowed):
    engine = tiny_engine(**two_devices, cpu_fallback=allowed)
    engine.start()
    with pytest.MonkeyPatch.context() as patch:
        for card in engine._runners[:2]:
            take_memory(patch, card.device, leaving=MiB)
        starved = prove(engine, partitions=2)
        assert starved.succeeds() if allowed else isinstance(starved.error(), OutOfMemoryError)
        engine.evict(TINY)
    assert {phase.device for phase in starved.phases("ntt")} == ({"cpu"} if allowed else set())
    assert engine.status().cpu_fallbacks == {"porep": 0, "snap": 0, "wpost": allowed, "winning": 0}
    following = prove(engine)
    assert following.succeeds() and following.phases("ntt")[0].device != "cpu"
    if allowed:
        rig.wait_for(lambda: not engine._fallback._runner.loaded_keys())


def test_a_fallback_that_does_not_fit_the_host_is_refused(
    tiny_engine, prove, two_devices, monkeypatch
):
    engine = tiny_engine(**two_devices, cpu_fallback=True)
    engine.start()
    monkeypatch.setattr("cuzk.engine.shares.available_memory", lambda: 4 * MiB)
    for card in engine._runners[:2]:
        take_memory(monkeypatch, card.device, leaving=MiB)
    assert "nor can the CPU take over: it needs at least" in str(prove(engine).error())
    assert not any(engine.status().cpu_fallbacks.values())


def test_a_disk_that_never_answers_fails_the_job_and_not_the_next(tiny_engine, prove):
    engine, released = tiny_engine(devices=(0,)), threading.Event()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cuzk.groth16.reading._PATIENCE_SECONDS", 0.1)
        patch.setattr(os, "preadv", lambda *_: released.wait(rig.PATIENCE))
        error = prove(engine).error()
        released.set()
        engine.evict(TINY)
    assert isinstance(error, KeyFileError) and "no answer in 0.1 s" in str(error)
    assert proves(engine)


@pytest.mark.parametrize("call", ["launch", "mark"])
def test_a_lost_context_fails_all_work_and_a_new_engine_succeeds(
    tiny_engine, prove, monkeypatch, call
):
    def lose(*_):
        raise DeviceLostError("the CUDA context was lost")

    engine = tiny_engine(devices=(0,))
    engine.preload(TINY)
    with held(engine):
        jobs = [prove(engine).queued() for _ in range(2)]
        monkeypatch.setattr(first_device(engine), call, lose)
    assert all(isinstance(each.error(), DeviceLostError) for each in jobs)
    with pytest.raises(DeviceLostError, match="context was lost"):
        engine.job(rig.sample())
    engine.close()
    assert proves(tiny_engine())


@pytest.mark.parametrize("where", ["queueing", "running"])
def test_a_hung_device_fails_its_jobs_and_does_not_hold_up_closing(
    tiny_engine, prove, monkeypatch, where
):
    class Unreached:
        def wait(self):
            engine._queue.settings = replace(engine.settings, stall_timeout=0.01)
            released.wait(rig.PATIENCE)

    engine, released, real = tiny_engine(devices=(0,)), threading.Event(), Outcomes.deliver_after
    if where == "queueing":
        monkeypatch.setattr(runner_module, "sum_wires", lambda *_: Unreached().wait())
    else:
        monkeypatch.setattr(Outcomes, "deliver_after", lambda o, _, r: real(o, Unreached(), r))
    monkeypatch.setattr("cuzk.engine.outcomes._LOOK_SECONDS", 0.01)
    try:
        with held(engine):
            jobs = [prove(engine).queued() for _ in range(2)]
        for each in jobs:
            assert isinstance(each.error(), DeviceLostError)
            assert "no progress" in str(each.error()) and "stall_timeout" in str(each.error())
        rig.in_background(engine.close).result(rig.PATIENCE / 2)
    finally:
        released.set()
        for thread in (engine._runners[0]._thread, *engine._runners[0]._outcomes._threads):
            thread.join()


def test_an_idle_device_is_not_taken_to_hang(monkeypatch):
    monkeypatch.setattr("cuzk.engine.outcomes._LOOK_SECONDS", 0.001)
    looks, losses = [], []
    outcomes = Outcomes("idle", lambda: looks.append(1) or 0.001, losses.append)
    rig.wait_for(lambda: len(looks) > 20)
    outcomes.finish()
    assert outcomes.join() and not losses


@pytest.mark.parametrize("place", ["assignment", "sum"])
def test_a_flipped_bit_is_redone_and_counted(tiny_engine, prove, monkeypatch, place):
    flips, synthesize, include = [1], job_module.synthesize, PendingSum.include

    def in_assignment(*arguments, **named):
        z = synthesize(*arguments, **named)
        if arguments[1] == 1 and flips and flips.pop():
            z.elements[len(z.elements) // 2, 0] ^= 1
        return z

    def in_sum(total, points, *weights):
        flipped = flips and flips.pop()
        include(total, (lambda: points() ^ np.uint8(1)) if flipped else points, *weights)

    engine = tiny_engine()
    engine.start()
    if place == "assignment":
        monkeypatch.setattr(job_module, "synthesize", in_assignment)
    else:
        monkeypatch.setattr(PendingSum, "include", in_sum)
    proving = prove(engine, partitions=2)
    assert proving.succeeds() and proving.redone == 1
    assert len(proving.phases("synthesis")) == 3


@pytest.mark.parametrize("streamed", [False, True], ids=["resident", "streamed"])
def test_a_key_damaged_in_memory_is_read_again(tiny_engine, prove, streamed):
    def damage(runner):
        [loaded] = runner._main.keys.values()
        bases = loaded.on_device.parts[Part("h")]
        assert bases.resident != streamed
        runner.device.upload(
            (bases.on_host or [bases.memory])[0].part(96 * 5, 8), np.full(8, 0x55, np.uint8)
        )

    need = needs(TINY)
    small = {"vram": need.tables + need.least_arena, "reserved_devices": {0: ("wpost",)}}
    engine = tiny_engine(devices=(0,), **(small if streamed else {}))
    engine.preload(TINY)
    engine._runners[0].call(damage).result()
    proving = prove(engine, partitions=2)
    assert proving.succeeds() and proving.redone == 4
    assert len(proving.phases("key_load")) == 1 and proves(engine)


def test_a_proof_that_is_always_wrong_is_given_up(tiny_engine, prove, monkeypatch):
    monkeypatch.setattr(job_module, "verify_weighed", lambda *_: False)
    proving = prove(tiny_engine())
    assert isinstance(proving.error(), InvalidProofError) and proving.redone == 3
    assert "partition 0 did not verify" in str(proving.error())


def test_a_damaged_point_is_named_and_a_mended_key_works(tiny_engine, prove, tiny_keys, tmp_path):
    name = f"{TINY.cache_name}.params"
    content = bytearray((tiny_keys / name).read_bytes())
    content[open_key(tiny_keys / name).sections["l"].offset + 96 * 7 + 50] ^= 1
    (tmp_path / name).write_bytes(content)
    engine = tiny_engine(params=tmp_path, devices=(0,))
    with held(engine):
        jobs = [prove(engine).queued() for _ in range(2)]
    for each in jobs:
        assert isinstance(each.error(), KeyFileError)
        assert "point 7 of its list l is not on the curve" in str(each.error())
    assert not engine.evict(TINY)
    shutil.copy(tiny_keys / name, tmp_path)
    assert proves(engine)


def test_another_circuit_s_key_is_refused(tiny_engine, tiny_keys, tmp_path):
    shutil.copy(
        tiny_keys / f"{rig.OTHER.cache_name}.params", tmp_path / f"{TINY.cache_name}.params"
    )
    with pytest.raises(KeyFileError, match="another circuit"):
        tiny_engine(params=tmp_path).job(rig.sample())


def test_a_device_that_computes_wrongly_never_starts(tiny_engine, monkeypatch):
    monkeypatch.setattr("cuzk.backends.ntt.Transforms.evaluate_on_coset", lambda *_: None)
    with pytest.raises(DeviceError, match="wrong answers in its NTT kernels"):
        tiny_engine().start()


def run_hidden(code):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_with_no_visible_card_cuda_fails_and_auto_says_that_it_took_the_cpu():
    ran = run_hidden(
        "from cuzk.engine import Engine, EngineSettings\n"
        "print(Engine().provenance()['backend'])\n"
        "Engine(EngineSettings(backend='cuda')).start()"
    )
    assert ran.stdout == "cpu\n" and ran.stderr.startswith("Proving on the CPU")
    assert "ResourceError: the CUDA backend cannot run: " in ran.stderr


def test_auto_refuses_the_large_circuits_on_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "count_cards", lambda: (0, "no NVIDIA card is visible"))
    with Engine(EngineSettings(params=tmp_path)) as engine:
        for name in ("porep-32g", "snap-64g", "wpost-32g"):
            with pytest.raises(ResourceError, match=f"{name} needs a GPU.*--backend cpu"):
                engine.generate_key(spec_named(name))


def test_an_engine_that_is_never_closed_exits_quietly(backend, tiny_keys):
    code = (
        "from pathlib import Path\n"
        "from cuzk.engine import Engine, EngineSettings\n"
        "from tests.engine.rig import proves\n"
        f"settings = EngineSettings(params=Path({str(tiny_keys)!r}), test_params=True, "
        f"backend={backend!r})\n"
        "assert proves(Engine(settings))"
    )
    root = Path(__file__).parents[2]
    ran = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert ran.returncode == 0 and "leaked" not in ran.stderr, ran.stderr
