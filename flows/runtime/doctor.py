"""Whether this host is fit to prove, and how to mend it if not."""

import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cuzk.engine import Engine
from cuzk.engine.devices import count_cards
from cuzk.engine.status import EngineStatus
from cuzk.errors import CuzkError, DeviceError
from cuzk.filecoin.registry import spec_named
from cuzk.filecoin.statement import load_statement, make_sample
from cuzk.host import available_memory, total_memory, usable_threads
from cuzk.keys.store import KeyStore
from cuzk.settings import Settings
from cuzk.settings.values import show_size
from cuzk.storage.arrays import ArrayStore
from cuzk.storage.home import make_home
from cuzk.storage.ledger.database import Database
from cuzk.trace import Trace

_SMALL_CIRCUIT = "wpost-2k"
_SMALLEST_CARD = 9 << 30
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


def examine(settings: Settings) -> list[Finding]:
    """Writes nothing among the keys: the small proof has its own, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="cuzk-doctor-") as folder:
        own_key = replace(settings.engine, params=Path(folder), test_params=True)
        with Engine(replace(own_key, reserved_devices={})) as engine:
            return list(_Examination(settings, engine).findings())


class _Examination:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._settings, self._engine = settings, engine
        asked = settings.engine
        self._store = KeyStore(asked.home, asked.params, asked.test_params)
        self._keys = self._store.list()
        self._cards, self._why_none = (0, "") if asked.backend == "cpu" else count_cards()
        self._status: EngineStatus | None = None

    def findings(self) -> Iterator[Finding]:
        checks: list[tuple[str, Callable[[], Iterator[Finding]], str]] = [
            ("driver", self._driver, _CARD_REMEDY),
            ("card", self._devices, "Update the driver and the cuda extra, or change --devices."),
            ("memory", self._memory, "Raise this process's memory limit."),
            ("pinning", self._pinning, "Set pinning to none."),
            ("disk", self._disk, "Make the folder writable, or name another with CUZK_HOME."),
            ("keys", self._key_files, "Name their folder with --params."),
            ("database", self._database, "Mend that, or name another with database_url."),
            ("store", self._array_store, "Mend that, or name another with store_url."),
            ("proof", self._proof, "Mend the above. If all else is well, suspect the hardware."),
        ]
        for name, check, remedy in checks:
            try:
                yield from check()
            except Exception as error:  # A broken library must not hide the other findings.
                known = isinstance(error, CuzkError | OSError)
                yield Finding(name, "failed", str(error) if known else repr(error), remedy)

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
            detail = f"{device.name}, {driver}, {free}; {passed}"
            if device.free_bytes >= _SMALLEST_CARD:
                yield Finding("card", "ok", detail)
            else:
                remedy = "Stop what else uses it (see `nvidia-smi`): 32 GiB sectors need about 10."
                yield Finding("card", "warning", detail, remedy)

    def _memory(self) -> Iterator[Finding]:
        detail = f"{show_size(available_memory())} of {show_size(total_memory())} available"
        room = self._status.pinned_limit_bytes + self._vram() if self._status else None
        if large := [key for key in self._keys if room is not None and key.size > room]:
            names = ", ".join(f"{key.circuit} ({show_size(key.size)})" for key in large)
            detail += f"; there is no room for the key of {names}"
            remedy = "Raise pinned_budget, total_budget or the control group's limit, or add RAM."
            yield Finding("memory", "warning", detail, remedy)
        else:
            yield Finding("memory", "ok", detail)

    def _pinning(self) -> Iterator[Finding]:
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        streamed = max((key.size - self._vram() for key in self._keys), default=0)
        if not self._cards or self._settings.engine.pinning == "none" or streamed <= 0:
            yield Finding("pinning", "ok", "no key in place needs pinned memory")
        elif limit == resource.RLIM_INFINITY or limit >= streamed:
            yield Finding("pinning", "ok", f"{show_size(streamed)} of a key can be pinned")
        else:
            detail = (
                f"a key needs {show_size(streamed)} or more pinned, and locked memory is limited "
                f"to {show_size(limit)}; some drivers and containers enforce that"
            )
            remedy = "Use `ulimit -l unlimited`, LimitMEMLOCK=infinity or `--ulimit memlock=-1`."
            yield Finding("pinning", "warning", detail, remedy)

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
        """Headers only: `cuzk params check` reads the files through."""
        for key in self._keys:
            if key.problem:
                remedy = f"`cuzk params fetch {key.circuit}` replaces an official key."
                yield Finding("keys", "failed", key.problem, remedy)
        sound = [key for key in self._keys if key.path.suffix == ".params" and not key.problem]
        allowed = self._settings.engine.test_params
        if usable := [key for key in sound if key.official or allowed]:
            names = (key.circuit + " (test key)" * (not key.official) for key in usable)
            yield Finding("keys", "ok", ", ".join(names))
        elif not any(key.problem for key in self._keys):
            folders = " or ".join(map(str, self._store.folders()))
            remedy = "Run `cuzk params fetch NAME`, or name their folder with --params."
            remedy += " Test keys need --test-params." * bool(sound)
            yield Finding("keys", "warning", f"no usable proving key is in {folders}", remedy)

    def _database(self) -> Iterator[Finding]:
        database = Database(self._settings.engine.home, self._settings.database_url)
        try:
            database.check()
        finally:
            database.close()
        yield Finding("database", "ok", f"{database.name} answers, and its schema is current")

    def _array_store(self) -> Iterator[Finding]:
        store = ArrayStore(self._settings.engine.home, self._settings.store_url)
        name = f"doctor-{time.time_ns()}"
        try:
            store.request(store.put_request(name, b"probe")[0])
        finally:
            store.delete(name, set(store.names(name)))
        yield Finding("store", "ok", f"{store.name} keeps what is written")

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

    def _vram(self) -> int:
        """What the smallest card has free."""
        if not self._cards or self._status is None:
            return 0
        cap = self._settings.engine.vram
        return min(min(each.free_bytes, cap or each.free_bytes) for each in self._status.devices)
