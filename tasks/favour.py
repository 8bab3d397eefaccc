"""Python's settings for a process that proves."""

import gc


def favour_the_device() -> None:
    """The thread that feeds the device needs the GIL after each launch, and soon."""
    gc.freeze()  # A full collection would otherwise walk all of Prefect, for 0.2 s.
