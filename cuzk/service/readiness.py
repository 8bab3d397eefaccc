"""Whether the service can prove what it is there for, and if not, why."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Protocol

from cuzk.errors import CuzkError, DeviceLostError, KeyFileError
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.registry import CircuitSpec, Kind, spec_named
from cuzk.incidents import Trouble, report
from cuzk.jobs.worker import Worker
from cuzk.storage.ledger.records import explain
from cuzk.trace import Trace

CHECK_SECONDS = 5.0
TRIAL_SECONDS = 600.0
RETRIAL_SECONDS = 30.0
"""A trial that has failed is repeated after this long."""
STORAGE_SECONDS = 30.0
_INCIDENT_SECONDS = 3600.0
_SEALING = (Kind.POREP, Kind.SNAP)

log = logging.getLogger("cuzk.service")


class Other(Protocol):
    def other_prover_fault(self, probe: bool) -> str | None: ...


class Readiness:
    """Threads keep the faults up to date, so that asking for them never waits."""

    def __init__(self, worker: Worker, other: Other, on_change: Callable[[], None]) -> None:
        self.phase: str | None = "it is starting"
        """This is None between the end of the start and the beginning of the drain."""
        self.by_default: list[str] = []
        """These circuits are required unless the setting names others."""
        self._worker, self._other, self._on_change = worker, other, on_change
        self._winning: list[CircuitSpec] = []
        self._at_hand: list[CircuitSpec] = []
        self._keys: dict[str, str | None] = {}
        self._trials: dict[str, str | None] = {}
        self._storage: str | None = None
        self._other_is_away: str | None = None
        self._other_is_silent: str | None = None
        self._told: list[str] = []
        self._closed = threading.Event()

    @property
    def required(self) -> list[CircuitSpec]:
        names = self._worker.settings.required or self.by_default
        return [spec_named(name) for name in dict.fromkeys(names)]

    @property
    def can_win(self) -> bool:
        return bool(self._winning)

    def faults(self, kind: Kind | None = None) -> list[str]:
        """Say what cannot be proved. With `kind`, only that kind of proof counts."""
        theirs = self._other_is_away or self._other_is_silent
        role = self._worker.settings.role
        if role == "shadow":
            return [theirs] if theirs else []
        ours = self._own_faults(kind)
        if role == "first" and ours:
            return [*ours, theirs] if theirs else []
        return ours

    def reasons(self, kind: Kind | None = None) -> list[str]:
        """Say why no call should be sent here. PoSt is proved during the start and the drain."""
        minds_the_phase = kind not in (Kind.WINNING, Kind.WPOST)
        return ([self.phase] if self.phase and minds_the_phase else []) + self.faults(kind)

    def load_winning_keys(self) -> None:
        """Load each WinningPoSt key that is in place, since a block cannot wait for its key."""
        engine = self._worker.engine
        self.list_keys()
        self._winning = [spec for spec in self._at_hand if spec.kind is Kind.WINNING]
        self.by_default += [spec.name for spec in self._winning]
        if not self._winning:
            log.warning("There is no WinningPoSt key, so this host cannot win a block.")
        for spec in self._winning:
            try:
                engine.preload(spec)
            except CuzkError as error:
                self._keys[spec.name] = self._fault_of(spec, error)

    def list_keys(self) -> None:
        engine = self._worker.engine
        names = {
            key.circuit
            for key in engine.keys.list()
            if key.path.suffix == ".params" and (key.official or engine.settings.test_params)
        }
        self._at_hand = [spec_named(name) for name in sorted(names)]

    def start(self) -> None:
        """Check everything once in this thread, and from then on in others."""
        self.prove_samples(logging.INFO)
        self.check_keys()
        self.check_storage()
        for name, duty, pause in (
            ("readiness", self.check_keys, lambda: CHECK_SECONDS),
            ("key-list", self.list_keys, lambda: STORAGE_SECONDS),
            ("storage", self.check_storage, lambda: STORAGE_SECONDS),
            ("trials", self.run_trials, self._seconds_to_next_trial),
        ):
            threading.Thread(None, self._repeat, name, (duty, pause), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def check_keys(self) -> None:
        for spec in () if self._worker.fatal else self.required:
            try:
                self._worker.engine.require_provable(spec)
                self._keys[spec.name] = None
            except CuzkError as error:
                self._keys[spec.name] = self._fault_of(spec, error)
        self._other_is_away = self._other.other_prover_fault(probe=False)
        self._tell_of_changes()

    def check_storage(self) -> None:
        """Only sealing needs the ledger and the store."""
        if not any(spec.kind in _SEALING for spec in self.required):
            return
        try:
            self._worker.lease.renew()
            self._worker.jobs.store.check()
            self._storage = None
        except CuzkError as error:
            self._storage = str(error)
            report(Trouble.LEDGER_FAILED, "sealing", error, lasts=_INCIDENT_SECONDS)
        self._tell_of_changes()

    def run_trials(self) -> None:
        self.prove_samples(logging.DEBUG)
        self._other_is_silent = fault = self._other.other_prover_fault(probe=True)
        if fault:
            report(Trouble.CRASH, "the other prover", fault, lasts=_INCIDENT_SECONDS)
        self._tell_of_changes()

    def prove_samples(self, log_level: int) -> None:
        """A sample reveals a faulty card or key before a block depends on it."""
        required = [spec for spec in self.required if spec.kind is Kind.WINNING]
        for spec in () if self._worker.fatal else dict.fromkeys(self._winning + required):
            try:
                sample, started = load_statement(make_sample(spec)), time.perf_counter()
                self._worker.engine.job(sample).prove(Trace())
                seconds = time.perf_counter() - started
                log.log(log_level, "a trial of %s took %.2f s", spec.name, seconds)
                self._trials[spec.name] = None
            except KeyFileError as error:  # `check_keys` clears this as soon as the key is back.
                self._trials[spec.name] = None
                self._keys[spec.name] = self._fault_of(spec, error)
            except Exception as error:
                self._trials[spec.name] = self._fault_of(spec, error)

    def _own_faults(self, kind: Kind | None) -> list[str]:
        if self._worker.fatal:
            return [f"nothing can be proved: {self._worker.fatal}"]
        specs = [spec for spec in self.required if kind in (None, spec.kind)]
        if kind and not any(spec.kind is kind for spec in (*specs, *self._winning, *self._at_hand)):
            return [f"there is no {kind} key"]
        faults = []
        for spec in specs:
            storage = self._storage if spec.kind in _SEALING else None
            if cause := self._keys.get(spec.name) or self._trials.get(spec.name) or storage:
                faults.append(f"{spec.name} cannot be proved: {cause}")
        return faults

    def _fault_of(self, spec: CircuitSpec, error: Exception) -> str:
        fault = explain(error)
        if isinstance(error, DeviceLostError):
            self._worker.fatal = error
        elif not self._closed.is_set() and not self._keys.get(spec.name):
            log.warning("%s cannot be proved: %s", spec.name, fault)
            trouble = Trouble.KEY_MISSING if isinstance(error, KeyFileError) else Trouble.CRASH
            report(trouble, spec.name, fault, lasts=_INCIDENT_SECONDS)
        return fault

    def _seconds_to_next_trial(self) -> float:
        has_failed = self._other_is_silent or any(self._trials.values())
        return RETRIAL_SECONDS if has_failed else TRIAL_SECONDS

    def _tell_of_changes(self) -> None:
        if (faults := self.faults()) != self._told and not self._closed.is_set():
            self._told = faults
            self._on_change()

    def _repeat(self, duty: Callable[[], None], pause: Callable[[], float]) -> None:
        while not self._closed.wait(pause()):
            try:
                duty()
            except Exception:
                if not self._closed.is_set():
                    log.exception("Unexpected failure in a check of readiness")
