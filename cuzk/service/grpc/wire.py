"""Converts between gRPC's messages and cuzk's own types."""

from cuzk.engine import Priority
from cuzk.engine.status import EngineStatus
from cuzk.errors import InputError
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.service.grpc.schema import Message, pb
from cuzk.service.kinds import KINDS
from cuzk.storage.ledger.models import Status
from cuzk.storage.ledger.records import JobState

_STATUSES = {Status.COMPLETED: "COMPLETED", Status.FAILED: "FAILED", Status.CANCELLED: "CANCELLED"}
_TIMINGS = {
    "queue_wait_ms": "queue",
    "srs_load_ms": "srs",
    "synthesis_ms": "synth",
    "gpu_compute_ms": "gpu",
    "total_ms": "total",
}


def kind_of(submit: Message) -> Kind:
    for kind, names in KINDS.items():
        if names.number == submit.proof_kind:
            return kind
    raise InputError(f"proof_kind must be from 1 to 4, not {submit.proof_kind}")


def priority_of(submit: Message) -> Priority | None:
    if submit.priority == 0:
        return None
    return Priority(submit.priority) if 1 <= submit.priority <= 4 else Priority.NORMAL


def request_of(submit: Message, c1: bytes = b"") -> Request:
    """Fields that a kind has no use for are left out: cuzk-bench fills them with defaults.

    On the wire, a field that is 0 or empty cannot be told from one that is absent. `c1` is the
    field vanilla_proof, if that has been lifted out of the message.
    """
    kind = kind_of(submit)
    c1 = c1 or submit.vanilla_proof
    single = (c1,) if c1 else ()
    miner_id = submit.miner_id or None
    if kind is Kind.POREP:
        payloads = single or tuple(submit.vanilla_proofs)
        return Request(kind, payloads, None, miner_id, submit.sector_number or None)
    # Upstream's schema began with only the single field, and it still takes that.
    payloads = tuple(submit.vanilla_proofs) or single
    registered_proof = submit.registered_proof or None
    if kind is not Kind.SNAP:
        randomness = submit.randomness or None
        return Request(kind, payloads, registered_proof, miner_id, randomness=randomness)
    return Request(
        kind,
        payloads,
        registered_proof,
        miner_id,
        submit.sector_number or None,
        comm_r_old=submit.comm_r_old or None,
        comm_r_new=submit.comm_r_new or None,
        comm_d_new=submit.comm_d_new or None,
    )


def result_of(state: JobState) -> Message:
    error = state.error or ""
    return pb.AwaitProofResponse(
        job_id=state.job_id,
        status=_STATUSES[state.status],
        proof=state.proof if state.status == Status.COMPLETED else None,
        error_message=error.encode(errors="replace").decode(),
        **{field: round(state.timings_ms.get(name) or 0) for field, name in _TIMINGS.items()},
    )


def timeout_of(job_id: str, milliseconds: int) -> Message:
    note = f"not finished after {milliseconds} ms; the job goes on"
    return pb.AwaitProofResponse(job_id=job_id, status="TIMEOUT", error_message=note)


def status_of(engine: EngineStatus, on_gpus: bool) -> Message:
    """Return a GetStatusResponse with the engine's part filled in."""
    response = pb.GetStatusResponse(
        pinned_memory_bytes=engine.pinned_bytes, pinned_memory_limit_bytes=engine.pinned_limit_bytes
    )
    for device in engine.devices if on_gpus else ():
        response.gpus.add(
            ordinal=device.ordinal,
            name=device.name,
            vram_total_bytes=device.total_bytes,
            vram_free_bytes=device.free_bytes,
            current_job_id=device.job and device.job.split()[-1],
            current_proof_kind=device.kind and KINDS[Kind(device.kind)].status,
        )
    for key in engine.keys:
        size = key.device_bytes + key.host_bytes
        response.loaded_srs.add(
            circuit_id=key.circuit, tier="HOT", size_bytes=size, ref_count=key.jobs
        )
    return response
