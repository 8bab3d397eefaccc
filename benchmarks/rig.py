"""Runs cuzk's commands as an operator would, in a home that holds test keys."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuzk.filecoin.circuits import build_circuit
from cuzk.filecoin.registry import spec_named
from cuzk.groth16.keyfile import SECTION_POINT_BYTES, list_lengths
from cuzk.settings import load_settings
from cuzk.storage.jobs import Jobs
from cuzk.storage.ledger.pruning import prune

Figures = dict[str, Any]
_LARGE_KEY_BYTES = 2**30


@dataclass(frozen=True)
class Rig:
    home: Path
    output: Path
    size: str
    """Of the sectors, as in a circuit's name."""
    count: int
    """Timed runs of a row."""

    def command(self, *words: object) -> list[str]:
        return [sys.executable, "-m", "cuzk", *map(str, words), "--home", str(self.home), "--json"]

    def run(self, *words: object) -> Any:
        return json.loads(subprocess.check_output(self.command(*words)))

    def key_path(self, circuit: str) -> Path:
        return self.home / "test-params" / f"{spec_named(circuit).cache_name}.params"

    def with_key(self, kind: str, size: str | None = None) -> str:
        """The circuit's name, once it has a key."""
        circuit = f"{kind}-{size or self.size}"
        if not (path := self.key_path(circuit)).exists():
            counts = list_lengths(build_circuit(spec_named(circuit), self.home / "cache"))
            path.parent.mkdir(parents=True, exist_ok=True)
            self.make_room(sum(counts[name] * size for name, size in SECTION_POINT_BYTES.items()))
            started = time.perf_counter()
            self.run("params", "generate", circuit)
            print(f"Made the {circuit} key in {time.perf_counter() - started:.0f} s.")
        return circuit

    def make_room(self, needed: int) -> None:
        """Where the disk is short, earlier rows' checkpoints give way, then their large keys."""

        def short() -> bool:
            return shutil.disk_usage(self.home).free < needed + 4 * _LARGE_KEY_BYTES

        if short():
            with self.jobs() as jobs:
                prune(jobs.database, jobs.store, max_age=0, budget=0)
        for key in self.home.glob("test-params/*.params"):
            if short() and key.stat().st_size > _LARGE_KEY_BYTES:
                key.unlink()

    def jobs(self) -> "closing[Jobs]":
        return closing(Jobs(load_settings({"home": str(self.home)})))

    @contextmanager
    def samples(self, circuit: str, count: int) -> Iterator[list[Path]]:
        """Files that no ledger has seen."""
        seeds = [time.time_ns() + index for index in range(count)]
        paths = [self.home / f"sample-{seed}.json" for seed in seeds]
        try:
            commands = (
                ("sample", circuit, "--seed", s, "-o", p) for s, p in zip(seeds, paths, strict=True)
            )
            self.run_together(list(commands))
            yield paths
        finally:
            for path in paths:
                path.unlink(missing_ok=True)

    def run_together(self, commands: list[tuple[object, ...]]) -> list[Any]:
        with ThreadPoolExecutor(len(commands)) as pool:
            return list(pool.map(lambda words: self.run(*words), commands))
