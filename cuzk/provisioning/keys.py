"""Putting a circuit's keys in place. Each step leaves alone what an earlier run has finished."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

import httpx

from cuzk.engine import Engine
from cuzk.errors import ResourceError
from cuzk.filecoin.circuits import build_circuit
from cuzk.groth16.keyfile import list_lengths
from cuzk.keys.check import KeyChecker
from cuzk.keys.digests import Progress
from cuzk.keys.fetch import fetch, locked
from cuzk.keys.manifest import official_files
from cuzk.provisioning.plan import KeyPlan

Stage = Callable[[str], AbstractContextManager[Progress]]
"""Shows the progress of a step that has this title."""

log = logging.getLogger(__name__)


def fetch_key(engine: Engine, plan: KeyPlan, gateways: deque[httpx.URL], stage: Stage) -> None:
    """A folder whose key is sound is not written to, since it may be shared or read-only."""
    digests, names = engine.keys.digests, (".vk", ".params")
    entries = [official_files()[plan.spec.cache_name + suffix] for suffix in names]
    if not plan.key_bytes:
        present = [each for each in entries if (plan.folder / each.name).exists()]
        with stage(f"Checking the key of {plan.spec.name}") as bar:
            if all(digests.digest(plan.folder / e.name, bar) == e.digest for e in present):
                return
    with locked(plan.folder), stage(f"Fetching the key of {plan.spec.name}") as bar:
        for entry in entries:
            fetch(entry, plan.folder, gateways, digests, bar if entry is entries[-1] else None)


def generate_key(engine: Engine, plan: KeyPlan, stage: Stage) -> None:
    spec, settings = plan.spec, engine.settings
    if plan.key_bytes:
        with stage(f"Making a test key for {spec.name}") as bar:
            engine.generate_key(spec, bar, derived=plan.derives)
    counts = list_lengths(build_circuit(spec, settings.cache))
    checker = KeyChecker(engine.keys.digests, lambda _: counts, threads=settings.threads)
    with stage(f"Checking the key of {spec.name}") as bar:
        checker.check(spec, plan.folder / f"{spec.cache_name}.params", bar)


def derive_key(engine: Engine, plan: KeyPlan, stage: Stage) -> None:
    """A host with no room to derive a key can still prove, so that is only a warning."""
    came_with_the_key = engine.settings.test_params and plan.key_bytes
    if plan.derived_bytes and not came_with_the_key:
        try:
            with stage(f"Deriving the key of {plan.spec.name}") as bar:
                engine.derive_key(plan.spec, progress=bar)
        except ResourceError as error:
            log.warning("%s will be proved with its plain key: %s", plan.spec.name, error)
