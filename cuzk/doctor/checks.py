"""Whether this host is fit to prove, and how to mend it if not."""

import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cuzk.doctor.forecasts import Prospect, measure, prospects
from cuzk.engine import Engine
from cuzk.engine.devices import count_cards
from cuzk.engine.measuring.rates import Rates
from cuzk.engine.status import EngineStatus
from cuzk.errors import CuzkError, DeviceError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import spec_named
from cuzk.flows.runtime.server_password import PASSWORD, password_file
from cuzk.host import available_memory, total_memory, usable_threads
from cuzk.keys.store import KeyStore
from cuzk.settings import Settings
from cuzk.settings.values import show_size
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.home import make_home
from cuzk.storage.ledger.database import Database
from cuzk.trace import Trace

_SMALL_CIRCUIT = "wpost-2k"
_LARGE_KEY_BYTES = 1 << 30
_INSTEAD = {
    "BELLMAN_NO_GPU": "To keep cuzk off the cards, set CUZK_BACKEND=cpu.",
    "BELLMAN_NUM_CPUS": "Set CUZK_THREADS.",
}
_NO_BLOCK = "this host cannot win a block"
_CARD_REMEDY = (
    "Check that `nvidia-smi` shows the card, that CUDA_VISIBLE_DEVICES does not hide it, and that "
    "the extra cuda12 or cuda13, whichever suits the driver, is installed."
)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    rates: Rates | None
    prospects: list[Prospect]


def examine(settings: Settings, forecast: bool = True) -> Report:
    """Check the host. The key for its small test proof is made in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="cuzk-doctor-") as folder:
        own_key = replace(settings.engine, params=Path(folder), test_params=True, plain_key=True)
        if own_key.backend == "auto" and not count_cards()[0]:
            own_key = replace(own_key, backend="cpu")  # The report says so, and the log need not.
        with Engine(replace(own_key, reserved_devices={})) as engine:
            return _Examination(settings, engine, forecast).report()


class _Examination:
    def __init__(self, settings: Settings, engine: Engine, forecast: bool) -> None:
        self._settings, self._engine, self._forecast = settings, engine, forecast
        asked = settings.engine
        self._store = KeyStore.of(asked)
        self._keys = self._store.list()
        sound = (key for key in self._keys if key.path.suffix == ".params" and not key.problem)
        self._sound = list(sound)
        self._usable = [key for key in self._sound if key.official or asked.test_params]
        self._derived: set[str] = set()
        self._cards, self._why_none = (0, "") if asked.backend == "cpu" else count_cards()
        self._status: EngineStatus | None = None
        self._rates: Rates | None = None
        self._prospects: list[Prospect] = []

    def report(self) -> Report:
        checks: list[tuple[str, Callable[[], Iterator[Finding]], str]] = [
            ("driver", self._driver, _CARD_REMEDY),
            ("driver", self._foreign_variables, ""),
            ("card", self._devices, "Update the driver and the cuda extra, or change --devices."),
            ("disk", self._disk, "Make the folder writable, or name another with CUZK_HOME."),
            ("keys", self._key_files, "Name their folder with --params."),
            ("keys", self._derived_files, "Name their folder with --derived-params."),
            ("database", self._database, "Mend that, or name another with database_url."),
            ("store", self._array_store, "Mend that, or name another with store_url."),
            ("access", self._access, ""),
            ("proof", self._proof, "Mend the above. If all else is well, suspect the hardware."),
            ("memory", self._memory, "Mend that, or raise this process's memory limit."),
            ("pinning", self._pinning, "Set pinning to none."),
        ]
        findings: list[Finding] = []
        for name, check, remedy in checks:
            try:
                findings += check()
            except Exception as error:  # A broken library must not hide the other findings.
                known = isinstance(error, CuzkError | OSError)
                findings.append(
                    Finding(name, "failed", str(error) if known else repr(error), remedy)
                )
        return Report(findings, self._rates, self._prospects)

    def _driver(self) -> Iterator[Finding]:
        backend = self._settings.engine.backend
        if backend == "cpu":
            yield Finding("driver", "ok", "none is needed, since the backend is cpu")
        elif self._cards:
            yield Finding("driver", "ok", f"NVIDIA cards in sight: {self._cards}")
        elif backend == "cuda":
            raise DeviceError(self._why_none)
        else:
            only_small = f"{self._why_none}, so the CPU proves, and only small circuits"
            yield Finding("driver", "warning", only_small, _CARD_REMEDY)

    def _foreign_variables(self) -> Iterator[Finding]:
        for name in sorted(name for name in os.environ if name.startswith("BELLMAN_")):
            remedy = _INSTEAD.get(name, "Leave it to the programs that use bellperson.")
            yield Finding("driver", "warning", f"{name} is set, and does not steer cuzk", remedy)

    def _devices(self) -> Iterator[Finding]:
        if self._settings.engine.backend == "cuda" and not self._cards:
            return
        driver = self._engine.provenance().get("driver")
        self._status = self._engine.status()
        for device in self._status.devices:
            passed = "its kernels give the right answers"
            if not self._cards:
                threads = self._settings.engine.threads or usable_threads()
                yield Finding("card", "ok", f"{device.name}, {threads} threads; {passed}")
                continue
            free = f"{show_size(device.free_bytes)} of {show_size(device.total_bytes)} free"
            detail = f"{device.ordinal}: {device.name}, {driver}, {free}; {passed}"
            yield Finding("card", "ok", detail)

    def _memory(self) -> Iterator[Finding]:
        """Check the memory budgets with the engine's own planner."""
        if self._status and self._forecast:
            engine, keys = self._engine, (k for k in self._usable if k.size > _LARGE_KEY_BYTES)
            self._rates = measure(engine, next((key.path for key in keys), None))
            reserved = self._settings.engine.reserved_devices
            engine.reconfigure(replace(engine.settings, reserved_devices=reserved))
            self._prospects = prospects(engine, self._rates, self._derived)

        detail = f"{show_size(available_memory())} of {show_size(total_memory())} available"
        if self._status:
            detail += f", and keys may use {show_size(self._status.pinned_limit_bytes)}"
        # Without cards, or with reserved ones, only circuits whose keys are in place count.
        expected = self._cards and not self._settings.engine.reserved_devices
        refused = [p for p in (self._prospects if expected else self._in_place()) if p.refusal]
        if refused:
            detail += f"; there is no room for {', '.join(each.circuit for each in refused)}"
            remedy = "Large sectors need a card with 10 GiB: raise vram, or stop what else uses it."
            yield Finding("memory", "warning", detail, remedy)
        elif slow := [each for each in self._in_place() if each.file_bytes]:
            sizes = (f"{show_size(each.file_bytes)} of {each.circuit}'s key" for each in slow)
            detail += f"; each proof reads {', and '.join(sizes)} from the disk"
            remedy = "Raise pinned_budget, total_budget or the control group's limit, or add RAM."
            yield Finding("memory", "warning", detail, remedy)
        else:
            yield Finding("memory", "ok", detail)

    def _pinning(self) -> Iterator[Finding]:
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        streamed = max((each.host_bytes for each in self._in_place()), default=0)
        if not self._cards or self._settings.engine.pinning == "none":
            yield Finding("pinning", "ok", "nothing is pinned")
        elif limit == resource.RLIM_INFINITY:
            yield Finding("pinning", "ok", "locked memory has no limit")
        elif limit >= streamed:
            yield Finding("pinning", "ok", f"{show_size(limit)} can be locked")
        else:
            detail = (
                f"a key needs {show_size(streamed)} or more pinned, and locked memory is limited "
                f"to {show_size(limit)}; some drivers and containers enforce that"
            )
            remedy = "Use `ulimit -l unlimited`, LimitMEMLOCK=infinity or `--ulimit memlock=-1`."
            yield Finding("pinning", "warning", detail, remedy)

    def _in_place(self) -> list[Prospect]:
        names = {key.circuit for key in self._usable}
        return [each for each in self._prospects if each.circuit in names]

    def _disk(self) -> Iterator[Finding]:
        home = self._settings.engine.home
        make_home(home)
        with tempfile.TemporaryFile(dir=home, buffering=0) as file:
            file.write(bytes(4096))
        free, budget = shutil.disk_usage(home).free, self._settings.store_budget
        detail = f"{home} is writable, with {show_size(free)} free"
        if self._settings.store_url or free >= budget:
            yield Finding("disk", "ok", detail)
        else:
            remedy = f"Free some, or lower store_budget, which is {show_size(budget)}."
            yield Finding("disk", "warning", detail, remedy)

    def _key_files(self) -> Iterator[Finding]:
        """Check the key files' headers. It is `cuzk params check` that reads them whole."""
        for key in self._keys:
            if key.problem:
                remedy = f"`cuzk params fetch {key.circuit}` replaces an official key."
                yield Finding("keys", "failed", key.problem, remedy)
        if self._usable:
            names = (key.circuit + ("" if key.official else " (test key)") for key in self._usable)
            yield Finding("keys", "ok", ", ".join(names))
            if not any(key.circuit.startswith("winning-") for key in self._usable):
                detail = f"there is no WinningPoSt key, so {_NO_BLOCK}"
                remedy = "If it is to prove PoSt, run `cuzk params fetch winning-32g`, or -64g."
                yield Finding("keys", "warning", detail, remedy)
        elif not any(key.problem for key in self._keys):
            folders = " or ".join(map(str, self._store.folders()))
            remedy = "Run `cuzk params fetch NAME`, or name their folder with --params."
            if self._sound:
                remedy += " Test keys need --test-params."
            detail = f"no usable proving key is in {folders}, so {_NO_BLOCK}"
            yield Finding("keys", "warning", detail, remedy)

    def _derived_files(self) -> Iterator[Finding]:
        usable = {(key.circuit, key.official) for key in self._usable}
        for key in self._store.list_derived():
            if key.problem:
                remedy = f"The plain key is used. Run `cuzk params derive {key.circuit}`."
                yield Finding("keys", "warning", key.problem, remedy)
            elif (key.circuit, key.official) in usable and not self._settings.engine.plain_key:
                self._derived.add(key.circuit)
                detail = f"{key.circuit} has a derived key"
                if key.outdated:
                    command = f"cuzk params derive {key.circuit}"
                    detail += f" of an earlier version; `{command}` makes a quicker one"
                yield Finding("keys", "ok", detail)

    def _database(self) -> Iterator[Finding]:
        database = Database(self._settings.engine.home, self._settings.database_url)
        try:
            database.check()
        finally:
            database.close()
        yield Finding("database", "ok", f"{database.name} answers, and its schema is current")

    def _array_store(self) -> Iterator[Finding]:
        store = ArrayStore(self._settings.engine.home, self._settings.store_url)
        store.check()
        yield Finding("store", "ok", f"{store.name} keeps what is written")

    def _access(self) -> Iterator[Finding]:
        if os.environ.get("PREFECT_API_URL"):
            yield Finding("access", "ok", "the server at PREFECT_API_URL has its own rules")
        else:
            place = password_file(self._settings.engine.home) or PASSWORD
            yield Finding("access", "ok", f"Prefect's server takes its password from {place}")

    def _proof(self) -> Iterator[Finding]:
        if self._status is None:
            raise DeviceError("no device could be started")
        spec = spec_named(_SMALL_CIRCUIT)
        self._engine.generate_key(spec)
        self._engine.preload(spec)
        job, started = self._engine.job(load_statement(make_sample(spec))), time.perf_counter()
        job.prove(Trace())
        detail = f"{spec.name} was proved and verified in {time.perf_counter() - started:.2f} s"
        if job.redone:
            remedy = "Test the card's and the host's memory, and undo any overclocking."
            yield Finding("proof", "failed", f"{detail}, but only at the second attempt", remedy)
        else:
            yield Finding("proof", "ok", detail)
