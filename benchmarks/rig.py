"""Runs cuzk's commands as an operator would, in a home that holds test keys."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import all_specs, spec_named
from cuzk.groth16.derived.file import Origin
from cuzk.groth16.keyfile import SECTION_POINT_BYTES, list_lengths
from cuzk.groth16.qap import qap_of
from cuzk.jobs.jobs import Jobs
from cuzk.keys.derived import FORMS, DerivedKeys
from cuzk.keys.digests import DigestMemory
from cuzk.settings import load_settings
from cuzk.storage.pruning import prune

Figures = dict[str, Any]
_LARGE_KEY_BYTES = 2**30
_DERIVED_KINDS = ("porep", "snap", "wpost")
_MEMORY = "/dev/shm"


def _is_short(folder: Path, needed: int) -> bool:
    return shutil.disk_usage(folder).free < needed + 4 * _LARGE_KEY_BYTES


@dataclass(frozen=True)
class Rig:
    home: Path
    output: Path
    size: str
    """Of the sectors, as in a circuit's name."""
    count: int
    """Timed runs of a row."""
    plain: bool = False
    """Make no derived keys."""
    geforce: bool = False
    """Run the commands on the imitation of benchmarks/geforce.py."""

    def command(self, *words: object) -> list[str]:
        program = "benchmarks.geforce" if self.geforce else "cuzk"
        return [sys.executable, "-m", program, *map(str, words), "--home", str(self.home), "--json"]

    def run(self, *words: object) -> Any:
        return json.loads(subprocess.check_output(self.command(*words)))

    def key_path(self, circuit: str) -> Path:
        return self.home / "test-params" / f"{spec_named(circuit).cache_name}.params"

    def derived_path(self, circuit: str) -> Path:
        return DerivedKeys(self.home / "derived", DigestMemory(self.home)).path(
            spec_named(circuit), official=False
        )

    def origin(self, circuit: str) -> Origin:
        """Gives the sizes of the circuit's derived key."""
        spec = spec_named(circuit)
        qap = qap_of(build_circuit(spec, self.home / "cache"), FORMS[spec.kind])
        return Origin.of("", circuit, qap)

    def with_key(self, kind: str, size: str | None = None, plain: bool = False) -> str:
        """The circuit's name, once it has a key. Unless a `plain` one will do, a large circuit's
        comes with its derived key, made from the trapdoor."""
        circuit = f"{kind}-{size or self.size}"
        path, derived = self.key_path(circuit), kind in _DERIVED_KINDS and not (plain or self.plain)
        if not path.exists() or (derived and not self.derived_path(circuit).exists()):
            counts = list_lengths(build_circuit(spec_named(circuit), self.home / "cache"))
            needed = sum(counts[name] * size for name, size in SECTION_POINT_BYTES.items())
            path.parent.mkdir(parents=True, exist_ok=True)
            for outdated in path, self.derived_path(circuit):
                outdated.unlink(missing_ok=True)
            self.make_room(needed)
            if derived:
                self.place_derived_keys(self.origin(circuit).size, needed)
            started = time.perf_counter()
            self.run("params", "generate", circuit, *["--derived"] * derived)
            print(f"Made the {circuit} key in {time.perf_counter() - started:.0f} s.")
        return circuit

    def make_room(self, needed: int) -> None:
        """Where the disk is short, earlier rows' checkpoints give way, then their large keys."""
        folder = self.home / "test-params"
        if _is_short(folder, needed):
            with self.jobs() as jobs:
                prune(jobs.database, jobs.store, max_age=0, budget=0)
        circuits = {spec.cache_name: spec.name for spec in all_specs()}
        for key in folder.glob("*.params"):
            if _is_short(folder, needed) and key.stat().st_size > _LARGE_KEY_BYTES:
                key.unlink()
                if key.stem in circuits:
                    self.derived_path(circuits[key.stem]).unlink(missing_ok=True)

    def place_derived_keys(self, needed: int, coming: int = 0) -> None:
        """In memory, if the disk cannot hold them beside the plain key that is `coming`."""
        folder, plain = self.home / "derived", self.home / "test-params"
        shared = plain.stat().st_dev == self.home.stat().st_dev
        if not folder.is_symlink() and _is_short(self.home, needed + coming * shared):
            spare = Path(tempfile.mkdtemp(dir=_MEMORY)) / folder.name
            folder.mkdir(exist_ok=True)
            shutil.move(folder, spare)
            folder.symlink_to(spare)
            print(f"Derived keys go to {spare}.")

    def jobs(self) -> "closing[Jobs]":
        return closing(Jobs(load_settings({"home": str(self.home)})))

    @contextmanager
    def samples(self, circuit: str, count: int, empty: bool = False) -> Iterator[list[Path]]:
        """Files that no ledger has seen."""
        seeds = [time.time_ns() + index for index in range(count)]
        paths = [self.home / f"sample-{seed}.json" for seed in seeds]
        try:
            commands = (
                ("sample", circuit, "--seed", s, "-o", p, *["--empty"] * empty)
                for s, p in zip(seeds, paths, strict=True)
            )
            self.run_together(list(commands))
            yield paths
        finally:
            for path in paths:
                path.unlink(missing_ok=True)

    def run_together(self, commands: list[tuple[object, ...]]) -> list[Any]:
        with ThreadPoolExecutor(len(commands)) as pool:
            return list(pool.map(lambda words: self.run(*words), commands))
