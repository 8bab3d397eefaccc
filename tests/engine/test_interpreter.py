import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from cuzk import interpreter
from cuzk.interpreter import Turn, right_of_way, switch_often
from cuzk.storage.arrays import ArrayStore


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def take_and_end():
    turn = Turn()
    turn.take()
    turn.end()


def test_a_turn_waits_for_the_one_before_it(pool, monkeypatch):
    monkeypatch.setattr(interpreter, "_LONGEST_TURN_SECONDS", 60)
    first = Turn()
    first.take()
    second = pool.submit(take_and_end)
    assert not wait([second], 0.1).done
    first.end()
    first.end()  # A task that failed has ended its turn already.
    second.result(30)


def test_a_turn_waits_until_the_last_urgent_job_is_over(pool, monkeypatch):
    monkeypatch.setattr(interpreter, "_LONGEST_RIGHT_SECONDS", 60)
    switch_often()
    usual = sys.getswitchinterval()
    with right_of_way():
        with right_of_way():
            waiting = pool.submit(take_and_end)
        assert not wait([waiting], 0.1).done
        assert sys.getswitchinterval() < usual
    waiting.result(30)
    assert sys.getswitchinterval() == pytest.approx(usual, rel=0.01)


def test_neither_a_stuck_turn_nor_endless_urgent_jobs_stop_sealing(pool, monkeypatch):
    monkeypatch.setattr(interpreter, "_LONGEST_TURN_SECONDS", 0.05)
    monkeypatch.setattr(Turn, "_lock", threading.Lock())
    Turn().take()
    with right_of_way():
        pool.submit(take_and_end).result(30)
    assert Turn._lock.locked()


def test_a_job_that_hangs_does_not_lengthen_the_wait_for_later_ones(pool, monkeypatch):
    monkeypatch.setattr(interpreter, "_LONGEST_RIGHT_SECONDS", 0)
    with right_of_way():
        monkeypatch.setattr(interpreter, "_LONGEST_RIGHT_SECONDS", 60)
        with right_of_way():
            waiting = pool.submit(take_and_end)
            assert not wait([waiting], 0.1).done
        waiting.result(30)


def test_the_store_writes_nothing_while_something_has_the_right_of_way(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(interpreter, "_LONGEST_RIGHT_SECONDS", 60)
    store = ArrayStore(tmp_path)
    with right_of_way():
        writing = pool.submit(store.put_request, "job", b"request")
        assert not wait([writing], 0.2).done
    assert store.request(writing.result(30)[0]) == b"request"
