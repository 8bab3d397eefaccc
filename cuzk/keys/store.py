"""Where keys are kept, and which of them may be used."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from cuzk.circuit.system import Circuit
from cuzk.errors import InputError, KeyFileError
from cuzk.filecoin.registry import CircuitSpec, all_specs
from cuzk.groth16.derived.file import VERSION, DerivedFile, open_derived, work_folder
from cuzk.groth16.derived.work import is_another_release_s
from cuzk.groth16.keyfile import VerifyingKey, open_key, read_verifying_key
from cuzk.groth16.verify import decode_key
from cuzk.keys.derived import DerivedKeys, require_origin
from cuzk.keys.digests import DigestMemory
from cuzk.keys.manifest import official_files, official_stem, vk_digest
from cuzk.keys.srs import SRS, FoundSrs, identify_srs, is_long
from cuzk.snarkpack.srs import SRS_NAME, open_srs

if TYPE_CHECKING:
    from cuzk.settings import EngineSettings

LOTUS_FOLDER = Path("/var/tmp/filecoin-proof-parameters")
UPSTREAM_FOLDER = Path("/data/zk/params")
"""The default of the cuzk daemon in Curio's repository."""

_VERSION = 28


@dataclass(frozen=True)
class FoundKey:
    path: Path
    digest: str
    """Of the verifying key, which identifies the whole key and is quick to read."""
    official: bool


@dataclass(frozen=True)
class ListedKey:
    circuit: str
    path: Path
    size: int
    official: bool
    """Going by the verifying key alone."""
    problem: str | None
    derived: bool = False
    outdated: bool = False
    """A derived key that works, and that deriving again would make quicker."""


class KeyStore:
    """Reads keys in place. With `params`, that folder is the only one."""

    def __init__(
        self,
        home: Path,
        params: Path | None = None,
        test_params: bool = False,
        derived: Path | None = None,
    ) -> None:
        self.digests = DigestMemory(home)
        self.derived = DerivedKeys(derived or home / "derived", self.digests)
        self._params = params
        self._test_params = test_params
        self.test_folder = home / "test-params"

    @classmethod
    def of(cls, settings: "EngineSettings") -> "KeyStore":
        return cls(settings.home, settings.params, settings.test_params, settings.derived_params)

    def folders(self) -> Sequence[Path]:
        """In the order of the search."""
        if self._params:
            return [self._params]
        network = [_lotus_folder(), UPSTREAM_FOLDER]
        # Test keys are looked for even when they are not allowed, to say how to allow them.
        return [self.test_folder, *network] if self._test_params else [*network, self.test_folder]

    def find(self, spec: CircuitSpec) -> FoundKey:
        """The proving key. An official one is hashed in full the first time that it is seen."""
        path = self.locate(spec, ".params")
        found = self._admit(spec, path, open_key(path).vk)
        if found.official:
            require_official_digest(path, self.digests.digest(path))
        return found

    def find_verifying_key(self, spec: CircuitSpec) -> FoundKey:
        """The .vk file, or failing that the .params file, which starts with the same bytes."""
        path = self.locate(spec, ".vk", ".params")
        return self._admit(spec, path, read_verifying_key(path))

    def verifying_key(self, spec: CircuitSpec) -> VerifyingKey:
        path = self.find_verifying_key(spec).path
        vk = read_verifying_key(path)
        require_sound_points(path, vk)
        return vk

    def find_srs(self) -> FoundSrs:
        """It is hashed in full the first time that it is seen."""
        return self._admit_srs(identify_srs(self.locate_srs(), self.digests))

    def locate_srs(self) -> Path:
        return self._locate(SRS, [SRS_NAME])

    def srs_target(self) -> Path:
        """Where a test SRS goes. The folder exists on return."""
        folder = self._params or self.test_folder
        _require_no_official_keys(folder, "a test SRS", "--params")
        return _created(folder) / SRS_NAME

    def generation_target(self, spec: CircuitSpec) -> Path:
        """Where a test key's .params file goes. The folder exists on return."""
        folder = self._params or self.test_folder
        _require_no_official_keys(folder, "a test key", "--params")
        return _created(folder) / f"{spec.cache_name}.params"

    def derivation_target(self, spec: CircuitSpec, official: bool) -> Path:
        """Where a derived key goes. The folder exists on return."""
        _require_no_official_keys(self.derived.folder, "a derived key", "--derived-params")
        _created(self.derived.folder)
        return self.derived.path(spec, official)

    def fetch_target(self) -> Path:
        """The folder for official keys. It exists on return."""
        folder = self._params or _lotus_folder()
        if folder.resolve() == self.test_folder.resolve() or any(
            map(_is_test_key, _key_files(folder))
        ):
            raise InputError(
                f"{folder} is a folder of test keys, so official keys cannot go there. "
                "Name another with --params, or move the test keys away."
            )
        return _created(folder)

    def list(self) -> Sequence[ListedKey]:
        """Every key file of a known circuit, going by its header, and then every SRS."""
        srs_files = filter(_present, (folder / SRS_NAME for folder in self.folders()))
        return [
            _describe(spec, path)
            for folder in self.folders()
            for spec in all_specs()
            for suffix in (".params", ".vk")
            if _present(path := folder / f"{spec.cache_name}{suffix}")
        ] + [self._describe_srs(path) for path in srs_files]

    def list_derived(self) -> Sequence[ListedKey]:
        """Derived keys, and derivations that are unfinished. Only their heads are read."""
        listed = []
        for spec, official in product(all_specs(), (True, False)):
            if _present(path := self.derived.path(spec, official)):
                problem, outdated = None, False
                try:
                    self.derived.recall(file := self.open_derived(spec, official))
                    outdated = file.origin.version < VERSION
                except KeyFileError as error:
                    problem = str(error)
                size = _size(path)
                listed.append(ListedKey(spec.name, path, size, official, problem, True, outdated))
            if _present(work := work_folder(path)):
                size = sum(map(_size, work.glob("*")))
                problem = f"{work} is unfinished: `cuzk params derive {spec.name}` goes on with it"
                if is_another_release_s(path):
                    problem = (
                        f"{work} is another release's unfinished work: "
                        f"`cuzk params derive {spec.name}` deletes it and starts again"
                    )
                listed.append(ListedKey(spec.name, work, size, official, problem, True))
        return listed

    def open_derived(
        self, spec: CircuitSpec, official: bool, circuit: Circuit | None = None
    ) -> DerivedFile:
        """Refuses one that is not derived from the official key, or from the test key in place."""
        digest = official_files()[f"{spec.cache_name}.vk"].digest if official else None
        for folder in () if official else self.folders():
            with suppress(KeyFileError):
                found = vk_digest(read_verifying_key(folder / f"{spec.cache_name}.params"))
                digest = digest or (None if official_stem(found) else found)
        file = open_derived(self.derived.path(spec, official))
        require_origin(file, spec, digest, circuit)
        return file

    def locate(self, spec: CircuitSpec, *suffixes: str) -> Path:
        return self._locate(spec.name, [spec.cache_name + suffix for suffix in suffixes])

    def _locate(self, name: str, files: Sequence[str]) -> Path:
        for folder in self.folders():
            for file in files:
                if _present(path := folder / file):
                    return path
        raise KeyFileError(
            f"no key for {name}: {files[0]} is not in "
            f"{' or '.join(map(str, self.folders()))}{self.older_keys()}. "
            f"Name its folder with --params, download it with `cuzk params fetch {name}`, "
            f"or make a test key with `cuzk params generate {name}` and pass --test-params."
        )

    def older_keys(self) -> str:
        """To follow the news that a key is missing, if keys of an older version lie there."""
        for folder in self.folders():
            names = (
                [path.name for path in folder.glob("v*-*")] if os.access(folder, os.R_OK) else []
            )
            found = (re.fullmatch(r"v([0-9]+)-.*\.(?:params|vk)", name) for name in names)
            if older := [int(each[1]) for each in found if each and int(each[1]) < _VERSION]:
                versions = " and ".join(f"v{version}" for version in sorted(set(older)))
                return (
                    f". The {versions} files in {folder} are keys of an older version: "
                    f"the network takes only v{_VERSION}"
                )
        return ""

    def _describe_srs(self, path: Path) -> ListedKey:
        size = path.stat().st_size if os.access(path, os.F_OK) else 0
        try:
            found = identify_srs(path, self.digests)
            if is_long(path):
                self._admit_srs(found)
            return ListedKey(SRS, path, size, found.official, None)
        except KeyFileError as error:
            return ListedKey(SRS, path, size, False, str(error))

    def _admit_srs(self, found: FoundSrs) -> FoundSrs:
        if not found.official and not self._test_params:
            raise KeyFileError(
                f"{found.srs.path} is not Filecoin's official SRS, or is damaged: its digest is "
                f"{found.digest}, and the network would reject its aggregates. Pass --test-params "
                "to use a test SRS, or run `cuzk params fetch srs`."
            )
        return found

    def _admit(self, spec: CircuitSpec, path: Path, vk: VerifyingKey) -> FoundKey:
        found = identify(spec, path, vk)
        if not found.official and not self._test_params:
            # A damaged official key has an unknown digest too, and the flag is no cure for that.
            require_sound_points(path, vk)
            raise KeyFileError(
                f"{path} is not Filecoin's official key for {spec.name}: its verifying key has "
                f"the digest {found.digest}, and the network would reject its proofs. Pass "
                f"--test-params to use a test key, or run `cuzk params fetch {spec.name}`."
            )
        return found


def identify(spec: CircuitSpec, path: Path, vk: VerifyingKey) -> FoundKey:
    digest = vk_digest(vk)
    stem = official_stem(digest)
    if stem not in (None, spec.cache_name):
        other = next((known.name for known in all_specs() if known.cache_name == stem), stem)
        raise KeyFileError(
            f"{path} is a key for another circuit: it is the official key of {other}, "
            f"not of {spec.name}"
        )
    return FoundKey(path, digest, official=stem is not None)


def require_official_digest(path: Path, digest: str) -> None:
    expected = official_files()[path.name].digest
    if digest != expected:
        raise KeyFileError(
            f"{path} is damaged: its digest is {digest}, and Filecoin's manifest says {expected}. "
            "`cuzk params check` looks for the damage, and `cuzk params fetch` replaces the file."
        )


def require_sound_points(path: Path, vk: VerifyingKey) -> None:
    try:
        decode_key(vk)
    except KeyFileError as error:
        raise KeyFileError(f"{path}: {error}") from None


def _require_no_official_keys(folder: Path, what: str, flag: str) -> None:
    refusal = f"so {what} cannot go there. Name another with {flag}, or leave that out."
    if folder.resolve() in {
        known.resolve() for known in (_lotus_folder(), LOTUS_FOLDER, UPSTREAM_FOLDER)
    }:
        raise InputError(f"{folder} is where Lotus and Curio keep the official keys, {refusal}")
    if official := next(filter(_is_official, _key_files(folder)), None):
        raise InputError(f"{folder} holds official keys ({official.name}), {refusal}")


def _lotus_folder() -> Path:
    return Path(os.environ.get("FIL_PROOFS_PARAMETER_CACHE") or LOTUS_FOLDER)


def _present(path: Path) -> bool:
    """Unlike Path.exists, this counts a dangling link and survives an unreadable folder."""
    return os.path.lexists(path)


def _created(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder


def _key_files(folder: Path) -> list[Path]:
    return [folder / name for name in official_files() if _present(folder / name)]


def _is_official(path: Path) -> bool:
    if path.name == SRS_NAME:
        return is_long(path)
    try:
        return bool(official_stem(vk_digest(read_verifying_key(path))))
    except KeyFileError:
        return False


def _is_test_key(path: Path) -> bool:
    """A damaged official key has no known digest either, but it fails to decode."""
    if _is_official(path):
        return False
    try:
        if path.name == SRS_NAME:
            open_srs(path)
        else:
            decode_key(read_verifying_key(path))
    except KeyFileError:
        return False
    return True


def _size(path: Path) -> int:
    return path.stat().st_size if os.access(path, os.F_OK) else 0


def _describe(spec: CircuitSpec, path: Path) -> ListedKey:
    size = _size(path)
    try:
        vk = open_key(path).vk if path.suffix == ".params" else read_verifying_key(path)
        return ListedKey(spec.name, path, size, identify(spec, path, vk).official, None)
    except KeyFileError as error:
        return ListedKey(spec.name, path, size, _is_official(path), str(error))
