"""A client for the gRPC service, whether cuzk or upstream serves it."""

from functools import partial
from typing import Any, Self

import grpc

from cuzk.filecoin.registry import Kind
from cuzk.filecoin.request import Request
from cuzk.service.grpc.schema import (
    AFRESH,
    MESSAGE_LIMITS,
    SERVICE,
    Message,
    message_types,
    pb,
)
from cuzk.service.kinds import KINDS


class Client:
    """Each RPC is a method that takes its request's fields, as in `client.Prove(submit=...)`."""

    def __init__(self, address: str) -> None:
        options = [*MESSAGE_LIMITS, ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(address, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def __getattr__(self, method: str) -> Any:
        if method not in SERVICE.methods_by_name:
            raise AttributeError(method)
        return partial(self._call, method)

    def stub(self, method: str) -> Any:
        """Return gRPC's own callable for a method, which takes a deadline or gives a future."""
        request_type, response_type = message_types(SERVICE.methods_by_name[method])
        return self.channel.unary_unary(
            f"/{SERVICE.full_name}/{method}",
            request_type.SerializeToString,
            response_type.FromString,
        )

    def prove_afresh(self, submit: Message) -> Message:
        return self.stub("Prove")(pb.ProveRequest(submit=submit), metadata=[AFRESH])

    def _call(self, method: str, **fields: Any) -> Message:
        request_type, _ = message_types(SERVICE.methods_by_name[method])
        return self.stub(method)(request_type(**fields))


def submission(request: Request, **fields: Any) -> Message:
    """Build the SubmitProofRequest that asks for this request's proof."""
    is_c1 = request.kind is Kind.POREP and len(request.payloads) == 1
    return pb.SubmitProofRequest(
        proof_kind=KINDS[request.kind].number,
        vanilla_proof=request.payloads[0] if is_c1 else None,
        vanilla_proofs=None if is_c1 else request.payloads,
        registered_proof=request.registered_proof,
        miner_id=request.miner_id,
        sector_number=request.sector_number,
        randomness=request.randomness,
        comm_r_old=request.comm_r_old,
        comm_r_new=request.comm_r_new,
        comm_d_new=request.comm_d_new,
        **fields,
    )
