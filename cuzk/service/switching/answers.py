"""What the other prover answered, and whether its proof holds."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cuzk.errors import CuzkError, InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.chain.data import ChainData, Sector
from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.filecoin.statement import Statement
from cuzk.jobs.jobs import Jobs
from cuzk.keys.store import KeyStore
from cuzk.service.grpc.schema import Message, pb
from cuzk.storage.ledger import relays
from cuzk.storage.ledger.models import Verdict
from cuzk.storage.ledger.records import JobState
from cuzk.verdict import find_fault, find_malformation

_ERROR_CHARACTERS = 2000
_MOST_KEPT_BYTES = 64 << 10
"""No real sector's proof is larger, so a larger one is not stored."""


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    error: str | None = None
    milliseconds: float | None = None
    proof: bytes | None = field(default=None, repr=False)

    @classmethod
    def of(cls, result: Message, milliseconds: float) -> "Answer":
        """Make an answer from an AwaitProofResponse."""
        if result.status == pb.AwaitProofResponse.COMPLETED:
            return cls(Verdict.UNVERIFIED, None, milliseconds, result.proof)
        if result.status == pb.AwaitProofResponse.CANCELLED:
            return cls(Verdict.NONE, "it was cancelled")
        error = result.error_message[:_ERROR_CHARACTERS]
        return cls(Verdict.FAILED, error or "it gave no proof and no reason")

    def verified(self, keys: KeyStore, claim: Statement | ChainData | None) -> "Answer":
        if self.proof is None:
            return self
        try:
            if claim is None:
                raise InputError("the request's public data cannot be read")
            fault = find_fault(keys, claim, self.proof)
        except CuzkError as error:
            if not (fault := _malformation(claim, self.proof)):
                return replace(self, error=f"its proof cannot be verified here: {error}")
        if fault:
            return replace(self, verdict=Verdict.INVALID, error=f"its proof is not valid: {fault}")
        return replace(self, verdict=Verdict.VALID, error=None)

    def columns(self) -> dict[str, Any]:
        """Return the columns of a `Relay` that describe this answer."""
        is_kept = self.verdict is not Verdict.VALID and len(self.proof or b"") <= _MOST_KEPT_BYTES
        return {
            "theirs": self.verdict,
            "theirs_ms": self.milliseconds,
            "theirs_error": self.error and self.error[:_ERROR_CHARACTERS],
            "their_proof": self.proof if is_kept else None,
        }


def _malformation(claim: Statement | ChainData | None, proof: bytes) -> str | None:
    with suppress(CuzkError):  # Chain data may be too odd to say how many partitions it has.
        return find_malformation(claim, proof)
    return find_malformation(None, proof)


def stated_chain_data(request: Request) -> ChainData | None:
    """Return the public data that a request states, although cuzk refuses the request.

    If the other prover's proof verifies against it, then the fault is in cuzk's checks.
    """
    is_post = request.kind in (Kind.WPOST, Kind.WINNING)
    heads = (Sector(int.from_bytes(each[:8], "little"), each[8:40]) for each in request.payloads)
    with suppress(InputError):
        return ChainData(
            kind=request.kind,
            registered_proof=request.registered_proof or 0,
            comm_r_old=request.comm_r_old,
            comm_r_new=request.comm_r_new,
            comm_d_new=request.comm_d_new,
            randomness=request.randomness,
            sectors=tuple(heads) if is_post else (),
        )
    return None


def note_replay(jobs: Jobs, job_id: str, request: Request, state: JobState) -> None:
    """Record a replay as cuzk's result for a request that the shadow saved.

    The other prover's proof is checked again too, in case its verifying key was missing before.
    """
    engine = jobs.settings.engine
    keys = KeyStore(engine.home, engine.params, engine.test_params)
    for relay in relays.shadowed(jobs.database, job_id):
        columns = relays.our_columns(state) if relay.ours != Verdict.VALID else {}
        if relay.theirs == Verdict.UNVERIFIED:
            theirs = Answer(Verdict.UNVERIFIED, None, relay.theirs_ms, relay.their_proof)
            columns |= theirs.verified(keys, load_statement(request, engine.threads)).columns()
        if columns:
            relays.amend(jobs.database, relay.id, **columns)
