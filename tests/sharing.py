"""What is slow to make or to start, shared by all of pytest-xdist's processes."""

import fcntl
import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from filelock import FileLock


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def made_once(common_folder, tmp_path_factory):
    """Gives a copy of the folder that `fill` filled, in whichever process asked first."""

    def copy(name, fill):
        original = common_folder / f"once-{name}"
        with FileLock(f"{original}.lock"):
            if not original.exists():
                fill(draft := tmp_path_factory.mktemp("draft"))
                draft.rename(original)
        return shutil.copytree(original, tmp_path_factory.mktemp(name), dirs_exist_ok=True)

    return copy


@contextmanager
def started_once(folder, start):
    """The address that the context `start()` gives. Whoever starts it waits for its last user."""
    address = folder / "address"
    with (folder / "users").open("a") as users, ExitStack() as server:
        with FileLock(folder / "starting"):
            fcntl.flock(users, fcntl.LOCK_SH)
            if mine := not address.exists():
                address.write_text(server.enter_context(start()))
        try:
            yield address.read_text()
        finally:
            if mine:
                fcntl.flock(users, fcntl.LOCK_EX)
                address.unlink()
