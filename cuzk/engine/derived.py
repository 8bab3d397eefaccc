"""Choosing between a plain key and the key derived from it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuzk.circuit.system import Assignment
from cuzk.engine.memory.plan import Key
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.circuits import synthesize
from cuzk.filecoin.registry import CircuitSpec
from cuzk.groth16.derived.file import DerivedFile, DerivedKeyError, read_reference
from cuzk.groth16.parts import Source
from cuzk.groth16.qap import qap_of
from cuzk.keys.derived import FORMS, DerivedKeys

_REFERENCE_SEED = -1
"""No command takes it, so that no sample that is timed is the reference itself."""


class Derivation(NamedTuple):
    path: Path
    seconds: dict[str, float]
    """Of each step that was still to do."""


def reference_for(spec: CircuitSpec, threads: int | None, cache: Path) -> Assignment | None:
    """The witness for a new derived key's shifts, if its form has one: an empty sector's.

    All nodes of a level of an empty sector's data tree are equal, so every such sector shares the
    rows that hash its paths. Other rows agree by chance, about as often as with any witness.
    """
    if not FORMS[spec.kind].referenced:
        return None
    request = make_sample(spec, _REFERENCE_SEED, threads, empty=True)
    return synthesize(load_statement(request, threads, spec), 0, threads, cache)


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
            try:
                key = self._matched[plain] = _with_lists_of(file, plain)
            except DerivedKeyError as error:
                self._store.set_aside(plain.spec, file, error)
                return plain
        return key

    def is_set_aside(self, key: Key) -> bool:
        return key.derived is not None and self._store.is_set_aside(key.derived)

    def set_aside(self, key: Key, why: object) -> None:
        if key.derived:
            self._store.set_aside(key.spec, key.derived, why)


def _with_lists_of(file: DerivedFile, plain: Key) -> Key:
    lists = dict(plain.lists)
    for name in file.origin.points:
        lists[name] = Source(file.path, file.origin.sections[name], file.head, DerivedKeyError)
    qap, reference = qap_of(plain.qap.circuit, file.origin.form), read_reference(file)
    return replace(plain, qap=qap, lists=lists, derived=file, reference=reference, plain=plain)
