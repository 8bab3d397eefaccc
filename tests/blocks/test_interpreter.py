"""What keeps a large sector, and slow imports, away from the interpreter that PoSt needs."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from google.protobuf.message import DecodeError

from cuzk.errors import InputError
from cuzk.filecoin.by_kind import load_statement
from cuzk.filecoin.circuits import synthesize
from cuzk.filecoin.registry import Kind
from cuzk.jobs import decoder
from cuzk.service.grpc.client import submission
from cuzk.service.grpc.lifting import lift_c1
from cuzk.service.grpc.schema import pb
from tests.rpc.rig import sample


def test_a_child_decodes_sectors_and_is_replaced_when_it_dies(monkeypatch):
    monkeypatch.setattr(decoder, "LEAST_BYTES", 0)
    monkeypatch.setattr(decoder, "load_statement", here := Mock(wraps=load_statement))
    with closing(decoder.Decoder()) as sectors:
        sectors.start()
        for request in sample(Kind.POREP), sample(Kind.SNAP):
            found, expected = sectors.load(request, 1), load_statement(request, 1)
            assert (found.digest, found.proof_type) == (expected.digest, expected.proof_type)
        assert (synthesize(found, 0).elements == synthesize(expected, 0).elements).all()
        with pytest.raises(InputError, match="not that of miner f01,"):
            sectors.load(replace(sample(Kind.POREP), miner_id=1), 1)
        assert not here.called
        sectors._child.kill()
        assert [sectors.load(request, 1).digest for _ in range(2)] == [expected.digest] * 2
        assert here.call_count == 1


def test_lifting_a_c1_gives_what_protobuf_would():
    submit = submission(sample(Kind.POREP), request_id="porep-1000-1", sector_size=2048)
    bare = submit.SerializeToString()
    wrapped = pb.ProveRequest(submit=submit).SerializeToString()
    other = pb.SubmitProofRequest(vanilla_proof=b"other", miner_id=7).SerializeToString()
    post = submission(sample(Kind.WPOST)).SerializeToString()
    for kind, data, is_lifted in (
        (pb.SubmitProofRequest, bare, True),
        (pb.ProveRequest, wrapped, True),
        (pb.ProveRequest, wrapped + wrapped, False),
        (pb.SubmitProofRequest, bare + other, False),
        (pb.SubmitProofRequest, post, False),
    ):
        message, c1 = lift_c1(data, kind)
        assert bool(c1) == is_lifted
        if c1:
            getattr(message, "submit", message).vanilla_proof = c1
        assert message == kind.FromString(data)
    for damaged in bare[: len(bare) // 2], bare[:-1], b"\xff" * 100:
        with pytest.raises(DecodeError):
            lift_c1(damaged, pb.SubmitProofRequest)


@pytest.mark.slow
def test_post_does_not_wait_for_the_imports_of_later_layers():
    script = "import sys, cuzk.service.service; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not {"alembic", "apprise", "httpx", "prefect", "zarr"} & set(modules.split())
