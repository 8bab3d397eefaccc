"""Choosing between a plain key and the key derived from it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuzk.engine.plan import Key
from cuzk.groth16.derived.file import DerivedFile, DerivedKeyError
from cuzk.groth16.parts import Source
from cuzk.groth16.qap import qap_of
from cuzk.keys.derived import DerivedKeys


class Derivation(NamedTuple):
    path: Path
    seconds: dict[str, float]
    """Of each step that was still to do."""


class DerivedChoice:
    def __init__(self, store: DerivedKeys) -> None:
        self._store = store
        self._matched: dict[Key, Key] = {}

    def prefer(self, plain: Key) -> Key:
        """The derived key if there is a sound one, or else the plain one."""
        path = self._store.path(plain.spec, plain.found.official)
        file = self._store.find(plain.spec, path, plain.digest, plain.qap.circuit)
        if file is None:
            return plain
        key = self._matched.get(plain)
        if key is None or key.derived != file:
            key = self._matched[plain] = _with_lists_of(file, plain)
        return key

    def is_set_aside(self, key: Key) -> bool:
        return key.derived is not None and self._store.is_set_aside(key.derived)

    def set_aside(self, key: Key, why: object) -> None:
        if key.derived:
            self._store.set_aside(key.spec, key.derived, why)


def _with_lists_of(file: DerivedFile, plain: Key) -> Key:
    lists = dict(plain.lists)
    for name, section in file.origin.sections.items():
        lists[name] = Source(file.path, section, file.head, DerivedKeyError)
    qap = qap_of(plain.qap.circuit, file.origin.shift)
    return replace(plain, qap=qap, lists=lists, derived=file, plain=plain)
