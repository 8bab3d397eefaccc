"""The messages of proving.proto.

They are built from its descriptors at import, because generated code refuses to load on a
protobuf runtime older than its generator.
"""

from importlib import resources
from types import SimpleNamespace
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from cuzk.filecoin.registry import Kind

Message = Any

MAX_MESSAGE_BYTES = 256 << 20
"""Curio's own limit."""

MESSAGE_LIMITS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]

AFRESH = ("cuzk-afresh", "1")
"""Call metadata: prove this even if the same job is running or done. For benchmarks."""

_descriptors = resources.files(__package__).joinpath("proving.binpb").read_bytes()
POOL = descriptor_pool.DescriptorPool()
POOL.Add(descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file[0])
SERVICE = POOL.FindServiceByName("cuzk.v1.ProvingEngine")

pb = SimpleNamespace(
    **{
        name: message_factory.GetMessageClass(descriptor)
        for name, descriptor in SERVICE.file.message_types_by_name.items()
    }
)


class KindNames(NamedTuple):
    number: int
    status: str
    metric: str


KINDS = {
    Kind.POREP: KindNames(1, "porep-c2", "porep_c2"),
    Kind.SNAP: KindNames(2, "snap-update", "snap_update"),
    Kind.WPOST: KindNames(3, "window-post", "window_post"),
    Kind.WINNING: KindNames(4, "winning-post", "winning_post"),
}


def message_types(method: Any) -> tuple[Message, Message]:
    """The classes of a method's request and response."""
    return getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)
