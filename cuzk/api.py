"""The public Python API. `cuzk` exports it; every other module may change between releases."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from cuzk.engine import Engine, EngineSettings
from cuzk.errors import InputError
from cuzk.filecoin import request as requests
from cuzk.filecoin.by_kind import load_statement, make_sample
from cuzk.filecoin.chain import chain_json, sectors_json
from cuzk.filecoin.chain.aggregate_claim import AggregateClaim, chain_objections
from cuzk.filecoin.chain.data import ChainData
from cuzk.filecoin.formats.proof_files import parse_proof
from cuzk.filecoin.registry import spec_named
from cuzk.filecoin.request import Request, write_request
from cuzk.filecoin.statement import Statement
from cuzk.keys.srs import SRS
from cuzk.keys.store import KeyStore
from cuzk.settings.schema import default_home
from cuzk.timings import timings_ms
from cuzk.trace import Trace
from cuzk.verdict import Claim, find_fault, is_aggregate, proof_bytes

__all__ = [
    "ChainData",
    "Proof",
    "Prover",
    "Request",
    "read_chain_data",
    "read_request",
    "read_sectors",
    "sample",
    "verify",
    "write_request",
]

Location = str | os.PathLike[str]

log = logging.getLogger(__name__)


def read_request(
    *paths: Location,
    kind: str | None = None,
    registered_proof: int | str | None = None,
    miner_id: int | str | None = None,
    sector_number: int | str | None = None,
    randomness: bytes | str | None = None,
    comm_r_old: bytes | str | None = None,
    comm_r_new: bytes | str | None = None,
    comm_d_new: bytes | str | None = None,
) -> Request:
    """Reads input files as `cuzk prove` does. Text may be spelled as on its command line."""

    def spelled(value: bytes | int | str | None) -> str | None:
        return value.hex() if isinstance(value, bytes) else None if value is None else str(value)

    return requests.read_request(
        paths,
        kind=kind,
        registered_proof=spelled(registered_proof),
        miner_id=spelled(miner_id),
        sector_number=spelled(sector_number),
        randomness=spelled(randomness),
        comm_r_old=spelled(comm_r_old),
        comm_r_new=spelled(comm_r_new),
        comm_d_new=spelled(comm_d_new),
    )


def read_chain_data(
    path: Location | None = None,
    *,
    kind: str | None = None,
    registered_proof: int | str | None = None,
    miner_id: int | str | None = None,
    sector_number: int | str | None = None,
    comm_r: bytes | str | None = None,
    comm_d: bytes | str | None = None,
    ticket: bytes | str | None = None,
    seed: bytes | str | None = None,
    comm_r_old: bytes | str | None = None,
    comm_r_new: bytes | str | None = None,
    comm_d_new: bytes | str | None = None,
    randomness: bytes | str | None = None,
    sectors: Location | Sequence[tuple[int, bytes | str] | Mapping[str, object]] | None = None,
) -> ChainData:
    """Reads a proof's chain data as `cuzk verify` does: from a JSON file, such as Lotus's
    SealVerifyInfo, and from arguments spelled as on its command line, which override the file."""
    return chain_json.read_chain_data(**locals())


def read_sectors(path: Location) -> list[ChainData]:
    """Reads a JSON list of sectors as `cuzk aggregate` does, with the proofs that it names."""
    return sectors_json.read_sectors(path)


def sample(
    circuit: str, seed: int = 0, *, non_interactive: bool = False, empty: bool = False
) -> Request:
    """A valid request for a circuit such as "porep-32g". One seed always gives the same."""
    return make_sample(spec_named(circuit), seed, None, non_interactive, empty)


@dataclass(frozen=True, kw_only=True)
class Proof:
    """A proof that has been verified."""

    data: bytes = field(repr=False)
    """As the chain takes it: 192 bytes for each partition, or else an aggregate."""
    circuit: str
    test_key: bool
    """If so, the network will not accept it."""
    redone: int
    """How many partitions did not verify at first, which points to faulty hardware."""
    timings_ms: Mapping[str, float]
    """`total`, `queue`, `srs`, `synth` and `gpu`."""
    sector: ChainData | None = field(default=None, repr=False)
    """Of a PoRep whose request names its miner and sector: what `Prover.aggregate` takes."""
    partition_proofs: bytes | None = field(default=None, repr=False)
    """Of a non-interactive PoRep: the 192-byte proofs that `data` is the aggregate of."""
    derived_key: bool = False
    """Whether a derived key made it. The proof is the same either way."""


class Prover:
    """Keeps keys on its devices between proofs. Any number of threads may share one.

    The arguments are the settings of the same names, with sizes in bytes. None is read from a
    configuration file or a variable, except that `home` defaults to CUZK_HOME.
    """

    def __init__(
        self,
        *,
        home: Location | None = None,
        params: Location | None = None,
        test_params: bool = False,
        backend: Literal["auto", "cuda", "cpu"] = "auto",
        devices: Sequence[int] = (),
        threads: int | None = None,
        vram: int | None = None,
        pinned_budget: int | None = None,
        working_memory_budget: int | None = None,
        derived_params: Location | None = None,
    ) -> None:
        if backend not in ("auto", "cuda", "cpu"):
            raise InputError(f"backend must be auto, cuda or cpu, not {backend!r}")
        settings = replace(
            _key_settings(home, params, test_params),
            derived_params=None if derived_params is None else Path(derived_params).expanduser(),
            backend=backend,
            devices=tuple(_number("a device", each, least=0) for each in devices),
            threads=_limit("threads", threads),
            vram=_limit("vram", vram),
            pinned_budget=_limit("pinned_budget", pinned_budget, least=0),
            working_memory_budget=_limit("working_memory_budget", working_memory_budget),
        )
        self._engine = Engine(settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the devices. Calls that are running raise CancelledError."""
        self._engine.close()

    def prove(self, request: Request) -> Proof:
        """Checks the request, proves it and verifies the proof."""
        trace, started = Trace(), time.perf_counter()
        with trace.phase("load"):
            statement = load_statement(request, self._engine.settings.threads)
        job = self._engine.job(statement)
        data = job.prove(trace)
        return Proof(
            data=data,
            circuit=statement.spec.name,
            test_key=not job.key.official,
            derived_key=job.derived_key,
            redone=job.redone,
            timings_ms=timings_ms(trace.phases, time.perf_counter() - started),
            sector=_sector_of(statement, job.partition_proofs or data),
            partition_proofs=job.partition_proofs,
        )

    def aggregate(self, sectors: Sequence[ChainData]) -> Proof:
        """Checks each sector's `proof`, aggregates them in this order, and verifies the result."""
        trace, started = Trace(), time.perf_counter()
        with trace.phase("load"):
            claim = _claim_of(sectors)
        for warning in chain_objections(sectors):
            log.warning("%s", warning)
        job = self._engine.aggregation(claim)
        return Proof(
            data=job.prove([each.proof for each in sectors], trace),
            circuit=claim.name,
            test_key=job.test_key,
            redone=job.redone,
            timings_ms=timings_ms(trace.phases, time.perf_counter() - started),
        )

    def preload(self, circuit: str) -> None:
        """Loads a key now, so that the first proof need not wait for it."""
        self._engine.preload(spec_named(circuit))

    def evict(self, circuit: str) -> None:
        """Frees a key's memory. A later proof loads it again."""
        self._engine.evict(spec_named(circuit))

    def generate_test_key(self, circuit: str) -> Path:
        """Writes a .params and a .vk file in `params`, or else under `home`. Returns the first.

        For "srs" it writes aggregation's SRS.
        """
        if circuit == SRS:
            return self._engine.generate_srs()
        return self._engine.generate_key(spec_named(circuit))


def verify(
    request: Request | ChainData | Sequence[ChainData],
    proof: Proof | bytes,
    *,
    home: Location | None = None,
    params: Location | None = None,
    test_params: bool = False,
) -> bool:
    """Whether the proof is one of this request or chain data, or the aggregate of these sectors.

    Its bytes may spell hex or base64. Needs no device, and of the keys only the verifying key and,
    for an aggregate, the SRS.
    """
    if not isinstance(request, Request | ChainData | list | tuple):
        raise InputError(f"expected a Request, ChainData or a list, not {type(request).__name__}")
    settings = _key_settings(home, params, test_params)
    keys = KeyStore(settings.home, settings.params, settings.test_params)
    if isinstance(request, Request):
        claim: Claim = load_statement(request)
    else:
        claim = request if isinstance(request, ChainData) else _claim_of(request)
    data = _proof_bytes(proof, proof_bytes(claim) if is_aggregate(claim) else None)
    return find_fault(keys, claim, data) is None


def _claim_of(sectors: Sequence[ChainData]) -> AggregateClaim:
    if not (isinstance(sectors, Sequence) and all(isinstance(s, ChainData) for s in sectors)):
        raise InputError("the sectors must be a list of ChainData, such as read_sectors gives")
    return AggregateClaim.of(sectors)


def _sector_of(statement: Statement, proof: bytes) -> ChainData | None:
    if not statement.names_its_sector:
        return None
    return replace(chain_json.parse_chain_data(statement.public_data()), proof=proof)


def _proof_bytes(proof: Proof | bytes, size: int | None) -> bytes:
    if isinstance(proof, Proof):
        return proof.data
    if not isinstance(proof, bytes | bytearray | memoryview):
        raise InputError(f"a proof must be a Proof or bytes, not {type(proof).__name__}")
    with suppress(InputError):  # Any bytes may be offered as a proof.
        return parse_proof(bytes(proof), "the proof", size)
    return bytes(proof)


def _key_settings(
    home: Location | None, params: Location | None, test_params: bool
) -> EngineSettings:
    if not isinstance(test_params, bool):  # The text "false" would otherwise allow test keys.
        raise InputError(f"test_params must be True or False, not {test_params!r}")
    return EngineSettings(
        home=default_home() if home is None else Path(home).expanduser(),
        params=None if params is None else Path(params).expanduser(),
        test_params=test_params,
    )


def _limit(name: str, value: int | None, least: int = 1) -> int | None:
    return None if value is None else _number(name, value, least)


def _number(name: str, value: int, least: int) -> int:
    if type(value) is not int or value < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}")
    return value
