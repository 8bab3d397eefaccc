"""The part of Lotus's worker API that a miner uses on a worker with no storage."""

import socket
import uuid
from typing import Annotated, Any

import msgspec
import psutil

from cuzk.filecoin.formats.spelling import parse_commitment
from cuzk.filecoin.registry import GIB, MIB, Challenges, Kind, ProofType, proof_type, proof_types
from cuzk.filecoin.request import Request
from cuzk.host import available_memory, total_memory, usable_threads
from cuzk.jobs.worker import Worker
from cuzk.service.lotus.calls import Calls

VERSION = 1 << 16 | 7 << 8
"""Worker API 1.7.0. A miner takes only a worker with its own major and minor version."""
TASKS = {Kind.POREP: "seal/v0/commit/2", Kind.SNAP: "seal/v0/provereplicaupdate/2"}

_CLOSED_SESSION = uuid.UUID(int=0)
_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class SectorId(msgspec.Struct, rename="pascal"):
    miner: _Number
    number: _Number


class SectorRef(msgspec.Struct, rename={"id": "ID", "proof_type": "ProofType"}):
    id: SectorId
    proof_type: int


class Cid(msgspec.Struct, rename={"text": "/"}):
    text: str


class WorkerApi:
    """Each capitalised method implements the method of that name in Lotus's API."""

    def __init__(self, worker: Worker, calls: Calls) -> None:
        self.draining = False
        self.offered: list[Kind] = []
        """The kinds of proof that can be made just now."""
        self._worker, self._calls, self._session = worker, calls, uuid.uuid4()

    @property
    def takes_tasks(self) -> bool:
        return not (self.draining or self._worker.fatal)

    def renew_session(self) -> None:
        self._session = uuid.uuid4()

    def Version(self) -> int:
        return VERSION

    def Session(self) -> uuid.UUID:
        """The miner asks every few seconds, and drops a worker whose session has changed."""
        return self._session if self.takes_tasks else _CLOSED_SESSION

    def ProcessSession(self) -> uuid.UUID:
        return self._session

    def Enabled(self) -> bool:
        return self.takes_tasks

    def Paths(self) -> list[Any]:
        return []

    def TaskTypes(self) -> dict[str, dict[str, Any]]:
        kinds = self.offered if self.takes_tasks else ()
        return {TASKS[kind]: {} for kind in kinds}

    def Info(self) -> dict[str, Any]:
        engine, memory = self._worker.engine, total_memory()
        on_cards = engine.provenance()["backend"] == "cuda"
        held_by_others = memory - available_memory() - psutil.Process().memory_info().rss
        # The miner may send one more than can run, so the next sector is at hand when one ends.
        at_once = self._worker.settings.concurrent_jobs + 1
        needs = {str(seal.number): _needs(seal, at_once) for seal in proof_types(Kind.POREP)}
        return {
            "Hostname": f"{socket.gethostname()} (cuzk)",
            "IgnoreResources": False,
            "Resources": {
                "MemPhysical": memory,
                "MemUsed": max(0, held_by_others),
                "MemSwap": 0,
                "MemSwapUsed": 0,
                "CPUs": engine.settings.threads or usable_threads(),
                "GPUs": [device.name for device in engine.status().devices if on_cards],
                "Resources": dict.fromkeys(TASKS.values(), needs),
            },
        }

    def SealCommit2(self, sector: SectorRef, c1: bytes | None) -> dict[str, Any]:
        known = proof_type(Kind.POREP, sector.proof_type)
        owner = sector.id.miner, sector.id.number
        return self._calls.accept(Request(Kind.POREP, (c1 or b"",), known.number, *owner))

    def ProveReplicaUpdate2(
        self,
        sector: SectorRef,
        sector_key: Cid,
        new_sealed: Cid,
        new_unsealed: Cid,
        vanilla_proofs: list[bytes] | None,
    ) -> dict[str, Any]:
        size = proof_type(Kind.POREP, sector.proof_type).spec.sector_size
        update = next(each for each in proof_types(Kind.SNAP) if each.spec.sector_size == size)
        request = Request(
            Kind.SNAP,
            tuple(vanilla_proofs or ()),
            update.number,
            sector.id.miner,
            sector.id.number,
            comm_r_old=parse_commitment(sector_key.text, "sectorKey", sealed=True),
            comm_r_new=parse_commitment(new_sealed.text, "newSealed", sealed=True),
            comm_d_new=parse_commitment(new_unsealed.text, "newUnsealed", sealed=False),
        )
        return self._calls.accept(request)


def _needs(seal: ProofType, at_once: int) -> dict[str, Any]:
    """Tell the miner what one more task costs, which is only the memory to read its input.

    The engine already holds its keys, and shares out the cards and the cores by itself.
    """
    memory = GIB if seal.spec.sector_size >= 32 * GIB else 64 * MIB
    memory *= 4 if seal.challenges is Challenges.NON_INTERACTIVE else 1
    return {
        "MinMemory": memory,
        "MaxMemory": memory,
        "BaseMinMemory": 0,
        "GPUUtilization": 0,
        "MaxParallelism": 0,
        "MaxParallelismGPU": 0,
        "MaxConcurrent": at_once,
    }
