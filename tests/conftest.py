import gc
import os
import subprocess
import sys
from functools import cache

import pytest

pytest_plugins = ["tests.sharing", "tests.servers"]

# The tests start scores of Pythons, each of which would compile all of cuzk again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # Imports and traced circuits make millions of objects that stay.

# Typer adds this variable and deletes it again as it builds a command, unless it is there already.
# Tests run commands beside a service's threads, which fail if one vanishes while they list them.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "")

SLOW_FOLDERS = "service", "flows", "cli", "release"
LONGEST = "test_soak.py", "test_porep.py", "test_menus.py", "test_crashes.py", "test_witnesses.py"


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="Without a card, fail the GPU tests, not skip."
    )


def pytest_collection_modifyitems(items):
    """The slow files go first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in SLOW_FOLDERS)
    items.sort(key=lambda item: not (is_slow(item) and item.path.name in LONGEST))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log a file's name that is not UTF-8, and xdist cannot pass such text on."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


def is_slow(item):
    return item.get_closest_marker("slow") or item.get_closest_marker("long")


@cache
def has_gpu():
    """Asked of another process, so that this one starts no CUDA context."""
    count = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
    return subprocess.run([sys.executable, "-c", count], capture_output=True).returncode == 0


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        stop = pytest.fail if item.config.getoption("--require-gpu") else pytest.skip
        stop("needs an NVIDIA card and CuPy")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_state(tmp_path_factory):
    """No test reads or writes ~/.cuzk or the host's keys. A CUZK_HOME that is set is respected."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("CUZK_HOME"):
            patch.setenv("CUZK_HOME", str(tmp_path_factory.mktemp("cuzk-home")))
        patch.setenv("FIL_PROOFS_PARAMETER_CACHE", str(tmp_path_factory.mktemp("lotus-keys")))
        yield
