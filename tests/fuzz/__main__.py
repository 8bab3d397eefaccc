"""Runs atheris on each target. Corpora and findings are kept in build/fuzz/<target>."""

import argparse
import gc
import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import FunctionType

import atheris

from cuzk.errors import InputError
from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
parser.add_argument("names", nargs="*")
parser.add_argument("--seconds", type=int, default=60)
given = parser.parse_args()

if unknown := set(given.names) - TARGETS.keys():
    parser.error(f"no target is called {min(unknown)}; there are {', '.join(TARGETS)}")
if len(given.names) != 1:
    # libFuzzer ends the process when it is done.
    command = [sys.executable, "-m", "tests.fuzz", f"--seconds={given.seconds}"]
    failed = [name for name in given.names or TARGETS if subprocess.call([*command, name])]
    sys.exit(f"findings in: {', '.join(failed)}" if failed else 0)

# atheris's import hook doesn't see the modules of an editable install.
for function in gc.get_objects():
    if isinstance(function, FunctionType) and str(function.__module__).startswith("cuzk"):
        atheris.instrument_func(function)
logging.disable()

target, seeds = TARGETS[given.names[0]]
folder = Path("build/fuzz", given.names[0])
(folder / "corpus").mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds()):
    (folder / f"corpus/seed-{number}").write_bytes(seed)


def one_input(data):
    with suppress(InputError):
        target(data)


options = [f"-max_total_time={given.seconds}", "-timeout=20", f"-artifact_prefix={folder}/"]
atheris.Setup([sys.argv[0], *options, str(folder / "corpus")], one_input)
atheris.Fuzz()
