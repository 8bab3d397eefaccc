"""The card's sensors, a run's energy, and what `cuzk compare` says of a real neighbour."""

import json
import subprocess
import time

import psutil

from benchmarks.rig import Figures, Rig
from cuzk.card_health.sensors import NoSensorsError, Sensors

_PROOFS = 20
_NEIGHBOURS_START_SECONDS = 3.0


def card_health(rig: Rig) -> Figures:
    """WinningPoSts alone, and then while another cuzk runs MSMs on the same card."""
    circuit, is_large = rig.with_key("winning"), rig.size.endswith("g")
    alone, crowded = (f"{name}-{time.time_ns()}" for name in ("alone", "crowded"))
    bench = "bench", circuit, "--direct", "--count", _PROOFS if is_large else 3, "--label"
    last = rig.run(*bench, alone)["jobs"][-1]
    msms = rig.command("bench", "msm", "--size", 22 if is_large else 12, "--count", 100_000)
    with subprocess.Popen(msms, stdout=subprocess.DEVNULL) as neighbour:
        try:
            time.sleep(_NEIGHBOURS_START_SECONDS)
            name = psutil.Process(neighbour.pid).name()
            rig.run(*bench, crowded)
            readings = _readings()
        finally:
            neighbour.kill()
    # The exit code is 1 if the second side is slower, as it should be.
    compare = rig.command("compare", alone, crowded)
    as_json, as_text = (
        subprocess.run(words, stdout=subprocess.PIPE, text=True).stdout
        for words in (compare, [word for word in compare if word != "--json"])
    )
    [found] = json.loads(as_json)["circuits"]
    said = [line for line in as_text.splitlines() if "the card" in line.lower() or "B is" in line]
    [run] = rig.run("history", last["job_id"])["runs"]
    return {
        "readings_under_load": readings,
        "one_run": {
            key: run[key] for key in ("joules", "throttled_share", "clock_mhz", "timings_ms")
        },
        "sides": found["card"],
        "compare_says": said,
        "neighbour": name,
        "names_the_neighbour": any("Another process" in line and name in line for line in said),
    }


def _readings() -> Figures:
    try:
        sensors = Sensors(_first_bus())
    except NoSensorsError as error:
        return {"error": str(error)}
    started = time.perf_counter()
    reading = sensors.read()
    between = time.perf_counter()
    condition = sensors.condition()
    costs = {
        "reading_seconds": between - started,
        "condition_seconds": time.perf_counter() - between,
    }
    return reading._asdict() | condition._asdict() | costs


def _first_bus() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).strip()
    except OSError as error:
        raise NoSensorsError(f"nvidia-smi cannot run: {error.strerror}") from None
