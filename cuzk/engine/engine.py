"""The resident prover."""

import atexit
import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from cuzk.backends.cuda.compiler import AGGREGATING_MODULES, source_hash
from cuzk.backends.ntt import MOST_BITS
from cuzk.backends.points import G1
from cuzk.backends.workspace import Workspace
from cuzk.card_health.monitor import Monitor
from cuzk.circuit.system import Assignment
from cuzk.engine.aggregation import Aggregation
from cuzk.engine.derived import Derivation, DerivedChoice, reference_for
from cuzk.engine.devices import open_devices
from cuzk.engine.fallback import Fallback
from cuzk.engine.job import Job
from cuzk.engine.measuring import microbench, tuning
from cuzk.engine.measuring.forecast import Forecast, forecast
from cuzk.engine.measuring.rates import (
    Rates,
    measure_device,
    measure_host,
    measure_least_job,
    measuring_bytes,
)
from cuzk.engine.memory.assignments import AssignmentMemory
from cuzk.engine.memory.host_keys import HostKeys
from cuzk.engine.memory.plan import Key, Outline, gibibytes
from cuzk.engine.priority import Priority
from cuzk.engine.queue import Step, Ticket, WorkQueue
from cuzk.engine.runner import Runner
from cuzk.engine.shares import LEAST_FOR_ANY_CIRCUIT, assignment_budget, check_reservations, divide
from cuzk.engine.status import DeviceStatus, EngineStatus, KeyStatus
from cuzk.errors import CancelledError, InputError, KeyFileError, ResourceError
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim
from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import CircuitSpec, Kind, make_spec
from cuzk.filecoin.statement import Statement
from cuzk.groth16.derived.derive import Outlook, derive, least_bytes
from cuzk.groth16.derived.file import DerivedKeyError, Origin
from cuzk.groth16.keyfile import list_lengths, open_key
from cuzk.groth16.parts import sources
from cuzk.groth16.qap import Qap, qap_of
from cuzk.groth16.setup import Progress, Trapdoor, setup_bytes, write_derived_key, write_key
from cuzk.interpreter import switch_often
from cuzk.keys.derived import FORMS
from cuzk.keys.manifest import vk_digest
from cuzk.keys.srs import TEST_POINTS
from cuzk.keys.store import FoundKey, KeyStore
from cuzk.settings.schema import FIXED_SETTINGS, PLACEMENT_SETTINGS, EngineSettings
from cuzk.snarkpack.prove import working_bytes
from cuzk.snarkpack.srs import write_srs

log = logging.getLogger(__name__)
T = TypeVar("T")

_MULTIPLES_ON_A_CARD, _MULTIPLES_ON_A_CPU = 6 << 30, 256 << 20
"""Working memory for making a key's points, beyond which more gains nothing."""
_TILES_ON_A_CARD, _TILES_ON_A_CPU = 3 << 30, 128 << 20
"""The same for deriving a key."""
_AGGREGATING_ON_A_CPU = 64 << 20
_SECTORS_IN_SYNTHESIS = 2


class Engine:
    """Keeps keys on its devices between proofs. Safe to share among threads."""

    def __init__(self, settings: EngineSettings | None = None) -> None:
        self.settings = settings or EngineSettings()
        self.keys = KeyStore.of(self.settings)
        self._derived = DerivedChoice(self.keys.derived)
        self._queue = WorkQueue(self.settings)
        self._sealing_turn = threading.Semaphore(_SECTORS_IN_SYNTHESIS)
        self._memory = AssignmentMemory(assignment_budget(self.settings))
        self._host_keys = HostKeys(0, pinned=False)
        self._runners: list[Runner] = []
        self._fallback = Fallback(self._queue)
        self._matched: dict[tuple[CircuitSpec, Path], Key] = {}
        self._monitors: list[Monitor] = []
        self._started = False
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Compiles the kernels and tests them on each device. Other calls do this when need be."""
        with self._starting:
            if self._started:
                return
            self._queue.require_open()
            if not self._runners:
                devices = open_devices(self.settings)
                check_reservations(self.settings, devices)
                atexit.register(self.close)
                switch_often()
                self._runners = [Runner(device, self._queue) for device in devices]
                self._fallback.beside_cards = self._has_cards
            self._on_each(self._runners, Runner.prepare)
            self._divide_memory()
            buses = {each.logical.card: each.logical.bus_id for each in self._runners}
            self._monitors = [Monitor(card or 0, bus) for card, bus in buses.items() if bus]
            self._started = True

    def close(self) -> None:
        self._queue.close(CancelledError("the engine was closed"))
        for runner in self._runners:
            runner.join()
        self._fallback.join()
        for monitor in self._monitors:
            monitor.close()
        self._host_keys.evict()
        atexit.unregister(self.close)

    def reconfigure(self, settings: EngineSettings) -> None:
        """Changes an idle engine's settings. Keys are evicted only if their places change."""
        old = self.settings
        if fixed := [
            name for name in FIXED_SETTINGS if getattr(old, name) != getattr(settings, name)
        ]:
            raise InputError(f"a running engine cannot change {', '.join(fixed)}")
        self.start()
        check_reservations(settings, [runner.logical for runner in self._runners])
        self.settings = self._queue.settings = settings
        self._memory.budget = assignment_budget(settings)
        for runner in self._runners:
            runner.device.use_threads(settings.threads)
        moved = {n for n in PLACEMENT_SETTINGS if getattr(old, n) != getattr(settings, n)}
        if moved == {"vram"} and self._has_cards:
            self._on_each(self._runners, Runner.vacate)
            self._divide_memory(self._host_keys)
        elif moved:
            self._on_each(self._runners, Runner.evict)
            self._host_keys.evict()
            self._divide_memory()

    def job(
        self, statement: Statement, priority: Priority | None = None, label: str | None = None
    ) -> Job:
        """Finds the key, and refuses at once what this engine can never prove."""
        spec = statement.spec
        self._queue.require_open()
        key = self._usable_key(spec)
        label = label or f"{spec.name} {statement.digest[:12]}"
        ticket = Ticket(key, priority or Priority.of(spec.kind), label, statement.partitions)
        shared = self._queue, self._memory, self._sealing_turn
        distrust = partial(self._distrust, spec)
        aggregation = self._last_stage(statement, key.found)
        return Job(statement, ticket, *shared, distrust, self._fallback, self._derived, aggregation)

    def aggregation(self, claim: AggregateClaim) -> Aggregation:
        """Finds the SRS and the verifying key."""
        return Aggregation(claim, self.keys, partial(self._aggregating, len(claim.inputs)))

    def find_key(self, spec: CircuitSpec) -> FoundKey:
        """A key that is loaded outlives its file, which Lotus deletes if it doubts it."""
        held = (each.key for each in reversed(self._host_keys.all()))
        loaded = next((key.found for key in held if key.spec == spec), None)
        if loaded and loaded.official:  # There is no other, and a new copy would be hashed first.
            return loaded
        try:
            return self.keys.find(spec)
        except KeyFileError:
            if loaded:
                return loaded
            raise

    def require_provable(self, spec: CircuitSpec) -> None:
        """Raises what `job` would, for want of a key or of room."""
        self._usable_key(spec)

    def require_room_for(self, spec: CircuitSpec) -> None:
        """Refuses a circuit that these devices can never prove. It needs no key."""
        self._require_backend(spec)
        self._require_room(Outline(spec, qap_of(build_circuit(spec, self.settings.cache))))

    def preload(self, spec: CircuitSpec) -> bool:
        """Loads a key on each device that would use it. True if it was loaded already."""
        key = self._usable_key(spec)
        runners = [w for w in self._runners if w.refusal(key) is None and not w.has_loaded(key)]
        try:
            self._on_each(runners, lambda runner: runner.preload(key))
        except DerivedKeyError as error:
            self._derived.set_aside(key, error)
            self._distrust(spec)
            return self.preload(spec)
        return not runners

    def evict(self, spec: CircuitSpec) -> int:
        """Frees a key's memory, and says how much that was. Work that needs it loads it again."""
        freed = self._on_each(self._runners, lambda runner: runner.evict(spec))
        return sum(freed) + self._host_keys.evict(spec)

    def status(self) -> EngineStatus:
        on_devices: Counter[str] = Counter()
        on_host: Counter[str] = Counter()
        in_files: Counter[str] = Counter()
        devices, tickets = [], self._queue.tickets()
        for runner in (each for each in self._runners if each.share.steps):
            for loaded in runner.loaded_keys():
                on_devices[loaded.key.spec.name] += loaded.size
                in_files |= Counter({loaded.key.spec.name: loaded.file_bytes})
            (free, total), ticket = runner.device.memory(), runner.current
            tickets |= {ticket} if ticket else set()
            job, kind = (ticket.label, ticket.key.spec.kind.value) if ticket else (None, None)
            name = runner.device.describe()["device"]
            devices.append(DeviceStatus(runner.logical.card or 0, name, total, free, job, kind))
        for held in self._host_keys.all():
            on_host[held.key.spec.name] += held.size
        jobs = Counter(ticket.key.spec.name for ticket in tickets)
        keys = [
            KeyStatus(n, on_devices[n], on_host[n], jobs[n], in_files[n])
            for n in on_devices + on_host
        ]
        pinned = on_host.total(), self._host_keys.budget
        fallbacks = {kind.value: self._fallback.jobs[kind] for kind in Kind}
        return EngineStatus(tuple(devices), tuple(keys), *pinned, fallbacks)

    def provenance(self) -> dict[str, str]:
        self.start()
        count = sum(not runner.logical.helper for runner in self._runners)
        several = {"devices": str(count)} if count > 1 else {}
        return self._runners[0].device.describe() | {"kernels": source_hash()[:16]} | several

    def generate_key(
        self,
        spec: CircuitSpec,
        progress: Progress | None = None,
        trapdoor: Trapdoor | None = None,
        derived: bool = False,
    ) -> Path:
        """Writes a test key, whose trapdoor is forgotten unless it is given. With `derived`, the
        trapdoor also gives its derived key, in a fraction of the time that deriving takes."""
        path = self.keys.generation_target(spec)
        derived_path = self.keys.derivation_target(spec, official=False) if derived else None
        self._require_backend(spec)
        qap = qap_of(build_circuit(spec, self.settings.cache))
        secret, shaped, reference = trapdoor or Trapdoor.random(), qap, None
        if derived:
            shaped, reference = self._derived_shape(spec, qap)

        def write(runner: Runner, space: Workspace) -> None:
            write_key(space, runner.ntt, qap, secret, path, progress)
            if derived_path:
                origin = Origin.of(vk_digest(open_key(path).vk), spec.name, shaped)
                derived_path.unlink(missing_ok=True)
                write_derived_key(
                    space, runner.ntt, shaped, secret, origin, reference, derived_path, progress
                )
                self.keys.derived.trust(derived_path)

        least = setup_bytes(shaped)
        more = _MULTIPLES_ON_A_CARD if self._has_cards else _MULTIPLES_ON_A_CPU
        self._with_scratch(least, least + more, write)
        return path

    def derive_key(
        self,
        spec: CircuitSpec,
        announce: Callable[[Outlook], None] | None = None,
        progress: Progress | None = None,
    ) -> Derivation:
        """Derives a key from the plain one, or goes on with that. A sound one is left alone,
        unless it is of an earlier version."""
        key = self._plain_key(spec)
        path = self.keys.derivation_target(spec, key.found.official)
        if self.keys.derived.is_up_to_date(spec, path, key.digest, key.qap.circuit):
            return Derivation(path, {})
        qap, reference = self._derived_shape(spec, key.qap)
        origin, least = Origin.of(key.digest, spec.name, qap), least_bytes(qap)
        seconds = self._with_scratch(
            least,
            least + (_TILES_ON_A_CARD if self._has_cards else _TILES_ON_A_CPU),
            lambda r, s: derive(
                s, r.ntt, qap, key.file, origin, reference, path, announce, progress
            ),
        )
        self.keys.derived.trust(path)
        return Derivation(path, seconds)

    def generate_srs(self, points: int = TEST_POINTS) -> Path:
        """Writes a test SRS, whose secrets are forgotten."""
        path = self.keys.srs_target()
        self._with_scratch(
            16 << 20, _MULTIPLES_ON_A_CPU, lambda _, space: write_srs(space, path, points)
        )
        return path

    def bench_msm(self, bits: int, count: int) -> list[float]:
        """Seconds for each of `count` checked MSMs of 2^bits points."""
        least = (128 << self._bench_bits(bits)) + (256 << 20)
        most = least + 150 * min(16 << bits, 2**27)

        def run(runner: Runner, space: Workspace) -> list[float]:
            space.tuning = runner.tuning(G1, 1 << bits)
            return microbench.time_msm(space, bits, count)

        return self._with_scratch(least, most, run)

    def bench_ntt(self, bits: int, count: int) -> list[float]:
        size = (32 << self._bench_bits(bits)) + (8 << 20)
        return self._with_scratch(
            size, size, lambda w, s: microbench.time_ntt(s, w.ntt, bits, count)
        )

    def measure(self) -> Rates:
        """Takes a few seconds. The disk's speed is left at a common one."""
        self.start()
        settings, pinned = self.settings, self._host_keys.pinned
        device = self._with_scratch(
            *measuring_bytes(self._has_cards),
            lambda r, space: measure_device(space, r.ntt, r.tuning, pinned),
        )
        host = settings.threads, settings.cache
        return Rates(device, measure_host(*host), least_host_seconds=measure_least_job(*host))

    @property
    def is_tuned(self) -> bool:
        self.start()
        return all(runner.tuned.winners for runner in self._runners if not runner.logical.helper)

    def tune(self, found: Callable[[tuning.Winner], None] = lambda _: None) -> list[tuning.Tuned]:
        """Measures one device of each model, and keeps the winners for all of that model."""
        self.start()
        provers = [runner for runner in self._runners if not runner.logical.helper]
        models = []
        for model in dict.fromkeys(runner.tuned.device for runner in provers):
            alike = [runner for runner in provers if runner.tuned.device == model]
            tuned = self._tune(alike, self._room_of_the_largest_msm(alike), found)
            tuning.keep(self.settings.home, tuned)
            models.append(tuned)
            for runner in alike:
                runner.tuned = tuned
        return models

    def forecast(
        self,
        spec: CircuitSpec,
        rates: Rates,
        sealing: CircuitSpec | None = None,
        derived: bool = False,
    ) -> Forecast:
        """For the roomiest device, perhaps while another circuit is being sealed there. It needs no
        key, and refuses what `job` would."""

        def outline(spec: CircuitSpec, derived: bool = False) -> Outline:
            circuit = build_circuit(spec, self.settings.cache)
            return Outline(spec, qap_of(circuit, FORMS[spec.kind]) if derived else qap_of(circuit))

        self._require_backend(spec)
        self._require_room(key := outline(spec, derived))
        able = [r for r in self._runners if Step.QUOTIENT in r.share.steps and not r.refusal(key)]
        runner = max(able, key=lambda runner: runner.share.capacity)
        plan = runner.plan(key, outline(sealing) if sealing else None)
        return forecast(spec, plan, rates, self.settings.batch_partitions)

    def _tune(
        self, alike: Sequence[Runner], room: tuning.Room, found: Callable[[tuning.Winner], None]
    ) -> tuning.Tuned:
        sizes = room.size - room.working_bytes // 4, room.size
        return self._with_scratch(*sizes, lambda _, space: tuning.tune(space, room, found), alike)

    def _room_of_the_largest_msm(self, runners: Sequence[Runner]) -> tuning.Room:
        """That is H's, when the roomiest of these seals a 32 GiB sector under a derived key."""
        runner = max(runners, key=lambda runner: runner.share.capacity - runner.share.reserve)
        if runner.logical.card is None or runner.share.capacity < LEAST_FOR_ANY_CIRCUIT:
            return tuning.SMALL_ROOM
        spec = make_spec(Kind.POREP, 32 << 30)
        key = Outline(spec, qap_of(build_circuit(spec, self.settings.cache), FORMS[spec.kind]))
        return tuning.SMALL_ROOM if runner.refusal(key) else tuning.Room.of(runner.plan(key, None))

    def _derived_shape(self, spec: CircuitSpec, plain: Qap) -> tuple[Qap, Assignment | None]:
        reference = reference_for(spec, self.settings.threads, self.settings.cache)
        return qap_of(plain.circuit, FORMS[spec.kind]), reference

    def _bench_bits(self, bits: int) -> int:
        if not 0 <= bits <= MOST_BITS:
            raise InputError(f"sizes go from 2^0 to 2^{MOST_BITS}, not 2^{bits}")
        return bits

    def _last_stage(self, statement: Statement, key: FoundKey) -> Aggregation | None:
        if not statement.proof_type.is_aggregated:
            return None
        aggregation = self.aggregation(AggregateClaim.alone(statement))
        if key.official and not aggregation.srs.official:  # The job would pass for a real one.
            raise KeyFileError(
                f"{key.path} is an official key, and {aggregation.srs.srs.path} is a test SRS. "
                "Leave out --test-params, or run `cuzk params fetch srs`."
            )
        return aggregation

    def _aggregating(self, proofs: int, action: Callable[[Workspace], T]) -> T:
        self.start()
        least, most = working_bytes(proofs)
        if self._has_cards:  # Here, and not on the thread that a WinningPoSt would need.
            self._runners[0].device.compile(AGGREGATING_MODULES)
        else:
            most = min(most, least + _AGGREGATING_ON_A_CPU)
        return self._with_scratch(least, most, lambda _, space: action(space))

    def _with_scratch(
        self,
        least: int,
        most: int,
        action: Callable[[Runner, Workspace], T],
        among: Sequence[Runner] = (),
    ) -> T:
        def run(runner: Runner) -> T:
            with runner.scratch(least, most) as space:
                return action(runner, space)

        self.start()
        provers = among or [runner for runner in self._runners if not runner.logical.helper]
        roomiest = max(provers, key=lambda runner: runner.share.capacity - runner.share.reserve)
        return self._on_each([roomiest], run)[0]

    def _on_each(self, runners: list[Runner], action: Callable[[Runner], T]) -> list[T]:
        outcomes = [runner.call(action) for runner in runners]
        wait(outcomes)
        return [outcome.result() for outcome in outcomes]

    def _usable_key(self, spec: CircuitSpec) -> Key:
        plain = self._plain_key(spec)
        self._require_room(plain)
        key = plain if self.settings.plain_key else self._derived.prefer(plain)
        try:
            self._require_room(key)
        except ResourceError as error:  # Its reference witness takes a little more room.
            self._derived.set_aside(key, error)
            return plain
        return key

    def _plain_key(self, spec: CircuitSpec) -> Key:
        found = self.find_key(spec)
        self._require_backend(spec)
        key = self._matched.get((spec, found.path))
        if key is None or key.found != found:
            circuit, file = build_circuit(spec, self.settings.cache), open_key(found.path)
            file.require_counts(spec.name, **list_lengths(circuit))
            key = Key(spec, found, file, qap_of(circuit), sources(file))
            self._matched[spec, found.path] = key
            if key.qap.assignment_bytes > self._memory.budget:
                log.warning(
                    "One assignment of %s takes %s, and assignments may use %s "
                    "(working_memory_budget), so its partitions go one at a time.",
                    *(
                        spec.name,
                        gibibytes(key.qap.assignment_bytes),
                        gibibytes(self._memory.budget),
                    ),
                )
        return key

    def _require_room(self, key: Key | Outline) -> None:
        for step in Step:
            refusals = [each.refusal(key) for each in self._runners if step in each.share.steps]
            if all(refusals):
                reasons = "; ".join(map(str, refusals))
                raise ResourceError(f"{key.spec.name} cannot be proved here: {reasons}")

    def _require_backend(self, spec: CircuitSpec) -> None:
        self.start()
        large = spec.sector_size >= 32 << 30 and spec.kind is not Kind.WINNING
        if large and self.settings.backend == "auto" and not self._has_cards:
            raise ResourceError(
                f"{spec.name} needs a GPU, and none was found. On a CPU it takes hours and about "
                "70 GiB of memory; pass --backend cpu to do that anyway"
            )

    @property
    def _has_cards(self) -> bool:
        return any(runner.logical.card is not None for runner in self._runners)

    def _distrust(self, spec: CircuitSpec) -> None:
        self._host_keys.distrust(spec)
        self.evict(spec)

    def _divide_memory(self, kept: HostKeys | None = None) -> None:
        for_keys, shares = divide(self.settings, [runner.logical for runner in self._runners], kept)
        self._host_keys = kept or HostKeys(for_keys, pinned=self.settings.pinning == "once")
        for runner, share in zip(self._runners, shares, strict=True):
            runner.assign(share, self._host_keys)
