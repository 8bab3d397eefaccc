import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from cuzk.backends.device import Buffer
from cuzk.backends.workspace import QUEUED_SECONDS, Workspace
from cuzk.circuit.system import Assignment


def put(space, z):
    """What then lies on the device, and whether it was copied."""
    with space.scope():
        before = space.bytes_moved
        [buffer] = space.put_once([z], [z.bits])
        space.filled(512, 7)
        found = space.device.download(buffer)().view(np.uint32).tolist()
    return found, space.bytes_moved > before


def test_an_assignment_is_uploaded_once_for_steps_that_follow_each_other(space):
    z = Assignment(np.arange(4, dtype=np.uint32), None)
    assert [put(space, z), put(space, z)] == [([0, 1, 2, 3], True), ([0, 1, 2, 3], False)]


@pytest.mark.parametrize("change", ["other work", "another place", "new arena", "lent again"])
def test_it_is_uploaded_again_whenever_it_may_differ(space, change):
    space = Workspace(space.device, space.take(4096))
    memory = np.arange(4, dtype=np.uint32)
    z = Assignment(memory, None)
    put(space, z)
    if change == "other work":
        with space.scope():
            space.filled(16, 9)
    elif change == "another place":
        space.take(16)
    elif change == "new arena":
        space.replace_arena(4096)
    else:
        memory += 1
        z = Assignment(memory, None)
    assert put(space, z) == (memory.tolist(), True)


@pytest.mark.parametrize("seed", range(3))
def test_the_queue_holds_enough_work_and_no_more_however_long_its_slices(seed):
    """Each slice's mark knows when the device would get there."""
    chance, queued_until, now = random.Random(seed), 0.0, [0.0]

    def mark():
        return SimpleNamespace(wait=partial(now.append, queued_until))

    device = SimpleNamespace(products_a_second=1, mark=mark)
    space, longest = Workspace(device, Buffer(0, 0, None)), 0.05
    for _ in range(500):
        seconds = chance.choice([0.002, 0.01, longest])
        queued_until += seconds
        space.end_slice(seconds)
        if len(now) > 1:
            assert (
                QUEUED_SECONDS * 0.999 <= queued_until - now[-1] < QUEUED_SECONDS + longest + 0.02
            )
    assert len(now) > 100
