"""What Curio's client depends on, spelled by hand so that it cannot drift with our schema."""

import base64
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import grpc
import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from cuzk.engine import Priority
from cuzk.engine.status import DeviceStatus, EngineStatus, KeyStatus
from cuzk.errors import CuzkError
from cuzk.filecoin.registry import Kind
from cuzk.service import service, without_prefect
from cuzk.service.grpc import schema
from cuzk.service.grpc.wire import status_of
from cuzk.service.web.metrics import Load, Metrics
from tests.golden_cases import golden_request
from tests.rpc.rig import COMPLETED, FAILED, sample, stamps

NUMBERS = {
    "SubmitProofRequest": "request_id=1 proof_kind=2 sector_size=3 registered_proof=4 priority=5 "
    "vanilla_proof=10 vanilla_proofs=11 sector_number=20 miner_id=21 randomness=22 "
    "partition_index=23 comm_r_old=30 comm_r_new=31 comm_d_new=32",
    "SubmitProofResponse": "job_id=1 queue_position=2 assigned_gpu=3",
    "AwaitProofRequest": "job_id=1 timeout_ms=2",
    "AwaitProofResponse": "job_id=1 status=2 proof=3 error_message=4 queue_wait_ms=10 "
    "srs_load_ms=11 synthesis_ms=12 gpu_compute_ms=13 total_ms=14",
    "ProveRequest": "submit=1",
    "ProveResponse": "result=1",
    "CancelProofRequest": "job_id=1",
    "CancelProofResponse": "was_running=1",
    "GetStatusRequest": "",
    "GetStatusResponse": "gpus=1 loaded_srs=2 queues=3 total_proofs_completed=4 "
    "total_proofs_failed=5 uptime_seconds=6 pinned_memory_bytes=7 pinned_memory_limit_bytes=8",
    "GPUStatus": "ordinal=1 name=2 vram_total_bytes=3 vram_free_bytes=4 current_job_id=5 "
    "current_proof_kind=6",
    "SRSStatus": "circuit_id=1 tier=2 size_bytes=3 ref_count=4",
    "QueueStatus": "proof_kind=1 pending=2 in_progress=3",
    "GetMetricsRequest": "",
    "GetMetricsResponse": "prometheus_text=1",
    "PreloadSrsRequest": "circuit_id=1",
    "PreloadSrsResponse": "already_loaded=1 load_time_ms=2",
    "EvictSrsRequest": "circuit_id=1",
    "EvictSrsResponse": "was_loaded=1 freed_bytes=2",
}


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def encode(*fields):
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
        if value is not None
    )


def decode(data):
    stream, fields = iter(data), {}

    def number(byte):
        return byte if byte < 128 else byte - 128 + (number(next(stream)) << 7)

    for first in stream:
        key, value = number(first), number(next(stream))
        fields[key >> 3] = bytes(next(stream) for _ in range(value)) if key & 7 else value
    return fields


def call(rig, method, data):
    return rig.client.channel.unary_unary(f"/cuzk.v1.ProvingEngine/{method}")(data)


def test_field_numbers_are_curios():
    assert {
        name: " ".join(f"{field.name}={field.number}" for field in message.fields)
        for name, message in schema.SERVICE.file.message_types_by_name.items()
    } == NUMBERS


def test_the_committed_descriptors_are_those_of_the_proto_file(tmp_path):
    pytest.importorskip("grpc_tools")
    folder, built = Path(schema.__file__).parent, tmp_path / "proving.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}", f"-o{built}"]
    subprocess.run([*protoc, "proving.proto"], check=True)
    parse = descriptor_pb2.FileDescriptorSet.FromString
    assert parse(built.read_bytes()) == parse((folder / "proving.binpb").read_bytes())


@pytest.mark.parametrize(
    ("case", "kind"), [("porep-2k-a", 1), ("snap-2k", 2), ("wpost-2k", 3), ("winning-2k", 4)]
)
def test_prove_by_field_numbers(rig, case, kind):
    request = golden_request(case)
    request = replace(request, payloads=request.payloads[:2])
    submit = encode(
        (1, b"../../an id [1 2 3]"),
        (2, kind),
        (3, 32 << 30),
        (4, request.registered_proof),
        (5, 3),
        *((10 if kind == 1 else 11, payload) for payload in request.payloads),
        (20, request.sector_number or 1),
        (21, request.miner_id),
        (22, request.randomness or bytes(32)),
        (30, request.comm_r_old),
        (31, request.comm_r_new),
        (32, request.comm_d_new),
        (99, b"a field from a later schema"),
    )
    result = decode(decode(call(rig, "Prove", encode((1, submit))))[1])
    assert (result[2], result.get(4), result[3]) == (COMPLETED, None, stamps(request))
    assert rig.engine.started == [(request.kind, Priority.HIGH)]
    assert decode(call(rig, "AwaitProof", encode((1, result[1])))) == result


def test_the_snark_markets_two_shapes(start, monkeypatch):
    """Go writes its C1, with the keys in alphabetical order. Its Snap has no sector_size."""
    monkeypatch.setattr(without_prefect, "TICK_SECONDS", 0.1)
    monkeypatch.setattr(service.Service, "_start_prefect", Mock(side_effect=CuzkError("no")))
    rig, porep, snap = start(working=False), sample(Kind.POREP), sample(Kind.SNAP)
    envelope = json.loads(porep.payloads[0])
    c1 = json.dumps(json.loads(base64.b64decode(envelope["Phase1Out"])), sort_keys=True)
    number, inner = envelope["SectorNum"], base64.b64encode(c1.encode()).decode()
    text = json.dumps({"SectorNum": number, "Phase1Out": inner, "SectorSize": 2048}).encode()
    porep_fields = (1, b"ps-porep-1000-1-7"), (2, 1), (3, 2048), (4, 5), (10, text), (20, number)
    snap_fields = (1, b"ps-snap-1000-1-8"), (2, 2), *((11, each) for each in snap.payloads), (20, 1)
    snap_fields += (30, snap.comm_r_old), (31, snap.comm_r_new), (32, snap.comm_d_new)
    for request, fields in (porep, porep_fields), (snap, snap_fields):
        submit = encode(*fields, (5, 2), (21, 1000))
        result = decode(decode(call(rig, "Prove", encode((1, submit))))[1])
        assert (result.get(4), result.get(3)) == (None, stamps(request))


def test_the_older_schema_and_odd_priorities(rig):
    request = sample(Kind.WINNING)
    submit = encode((2, 4), (5, 77), (10, request.payloads[0]), (22, request.randomness))
    assert decode(decode(call(rig, "Prove", encode((1, submit))))[1])[3] == stamps(request)
    assert rig.engine.started == [(Kind.WINNING, Priority.NORMAL)]


@pytest.mark.parametrize(
    ("method", "data", "code"),
    [
        ("Prove", b"", "INVALID_ARGUMENT"),
        ("Prove", b"\xff\xff", "INVALID_ARGUMENT"),
        ("Prove", encode((1, encode((2, 9)))), "INVALID_ARGUMENT"),
        ("SubmitProof", b"", "INVALID_ARGUMENT"),
        ("AwaitProof", encode((1, b"nobody's")), "NOT_FOUND"),
        ("PreloadSRS", encode((1, b"porep-3g")), "INVALID_ARGUMENT"),
        ("Dance", b"", "UNIMPLEMENTED"),
    ],
)
def test_bad_calls_get_grpc_codes(rig, method, data, code):
    with pytest.raises(grpc.RpcError) as caught:
        call(rig, method, data)
    assert caught.value.code().name == code


@pytest.mark.slow
def test_a_message_of_200_mib_is_read(rig):
    result = rig.client.Prove(submit={"proof_kind": 3, "randomness": bytes(200 << 20)}).result
    assert result.status == FAILED
    assert f"randomness must be 32 bytes, not {200 << 20}" in result.error_message


def test_defect_12_reflection_and_health_are_offered(rig):
    questions = [
        {"list_services": ""},
        {"file_containing_symbol": "cuzk.v1.ProvingEngine"},
        {"file_containing_symbol": "grpc.health.v1.Health"},
    ]
    listed, *files = reflection_pb2_grpc.ServerReflectionStub(
        rig.client.channel
    ).ServerReflectionInfo(
        reflection_pb2.ServerReflectionRequest(**question) for question in questions
    )
    assert "cuzk.v1.ProvingEngine" in [one.name for one in listed.list_services_response.service]
    ours, health = (
        descriptor_pb2.FileDescriptorProto.FromString(
            file.file_descriptor_response.file_descriptor_proto[0]
        )
        for file in files
    )
    assert (len(ours.service[0].method), health.package) == (8, "grpc.health.v1")
    stub = health_pb2_grpc.HealthStub(rig.client.channel)
    for name in ("", "cuzk.v1.ProvingEngine"):
        question = health_pb2.HealthCheckRequest(service=name)
        assert stub.Check(question).status == next(stub.Watch(question)).status == 1


def test_status_has_a_row_for_each_gpu_and_key():
    busy = DeviceStatus(0, "a card", 80, 30, "porep-32g 0123abcd", "porep")
    idle = DeviceStatus(1, "another", 24, 23, None, None)
    engine = EngineStatus((busy, idle), (KeyStatus("porep-32g", 40, 4, 2),), 4, 50)
    status = status_of(engine, on_gpus=True)
    assert [decode(row.SerializeToString()) for row in (*status.gpus, *status.loaded_srs)] == [
        {2: b"a card", 3: 80, 4: 30, 5: b"0123abcd", 6: b"porep-c2"},
        {1: 1, 2: b"another", 3: 24, 4: 23},
        {1: b"porep-32g", 3: 44, 4: 2},
    ]
    assert 'cuzk_vram_free_bytes{gpu="1"} 23' in Metrics().text(Load(status, {}, 0))
