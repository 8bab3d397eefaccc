"""Entering the circuits that were set up in the config file's `required` and `preload`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cuzk.filecoin.registry import CircuitSpec
from cuzk.keys.store import KeyStore
from cuzk.settings.edit import write_settings
from cuzk.settings.file import read_config
from cuzk.settings.schema import RULES, EngineSettings

log = logging.getLogger(__name__)


def add_circuits(path: Path, specs: Sequence[CircuitSpec], settings: EngineSettings) -> bool:
    """Return whether the file names them now.

    A service does not start if it cannot preload a key, so a trial with test keys must never get
    in the way of the official ones, whichever came first.
    """
    keys = [key for key in KeyStore.of(settings).list() if key.path.suffix == ".params"]
    official = {key.circuit for key in keys if key.official}
    if settings.test_params and official:
        log.warning("This host has official keys, so the test keys are not entered in %s.", path)
        return False
    trials = set() if settings.test_params else _circuits_with_test_keys(settings) - official
    given = read_config(path).given if path.exists() else {}
    preload, required = (
        RULES[name].parse(given[name].value) if name in given else ()
        for name in ("preload", "required")
    )
    if dropped := sorted(trials & {*preload, *required}):
        log.warning("%s has only a test key, so it is taken out of %s.", ", ".join(dropped), path)

    def merged(names: Sequence[str]) -> list[str]:
        every = dict.fromkeys([*names, *(spec.name for spec in specs)])
        return [name for name in every if name not in trials]

    # While `required` is empty, the preloaded circuits are the required ones.
    write_settings(path, {"required": merged(required or preload), "preload": merged(preload)})
    return True


def _circuits_with_test_keys(settings: EngineSettings) -> set[str]:
    store = KeyStore(settings.home, KeyStore(settings.home).test_folder)
    return {key.circuit for key in store.list() if not key.official}
