"""The folder of cuzk's own state."""

import os
from pathlib import Path

from cuzk.errors import InputError


def make_home(home: Path) -> None:
    """Make the home if it is missing, closed to other users, and check that it can be written."""
    try:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        problem = None if os.access(home, os.W_OK | os.X_OK) else "it is read-only"
    except FileExistsError:
        problem = "it is not a folder"
    except OSError as error:
        problem = error.strerror
    if problem:
        raise InputError(
            f"cannot keep cuzk's state in {home}: {problem}. Name another with --home or CUZK_HOME"
        )
