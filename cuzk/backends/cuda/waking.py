"""Starts NVIDIA's driver and the cards' contexts, which takes about as long as cuzk's imports.

It uses ctypes, since CuPy is slow to import and holds the GIL during these calls.
"""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import suppress

from cuzk.backends.cuda.launch_shapes import OLDEST_ARCHITECTURE

_MAJOR, _MINOR = 75, 76  # These are the CUdevice_attributes of the compute capability.


def wake_cards(ordinals: Sequence[int]) -> None:
    """Return at once. With no ordinals it wakes every card. The engine reports any failure."""
    threading.Thread(target=_wake, args=(ordinals,), name="waking", daemon=True).start()


def _wake(ordinals: Sequence[int]) -> None:
    with suppress(OSError, AttributeError):
        driver, cards = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(cards)):
            return
        for ordinal in set(ordinals) or range(cards.value):
            card, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
            if driver.cuDeviceGet(ctypes.byref(card), ordinal):
                continue
            driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, card)
            driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, card)
            if 10 * major.value + minor.value >= OLDEST_ARCHITECTURE:
                driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), card)
