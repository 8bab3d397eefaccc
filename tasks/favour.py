"""Python's settings for a process that proves."""

import gc
import sys


def favour_the_device() -> None:
    """The thread that feeds the device needs the GIL after each launch, and soon."""
    sys.setswitchinterval(0.0005)
    gc.freeze()  # A full collection would otherwise walk all of Prefect, for 0.2 s.
