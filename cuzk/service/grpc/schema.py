"""The messages of proving.proto.

They are built from its descriptors at import, because generated code refuses to load on a
protobuf runtime older than its generator.
"""

from importlib import resources
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

MAX_MESSAGE_BYTES = 256 << 20
"""This is Curio's own limit."""

MESSAGE_LIMITS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]

AFRESH = ("cuzk-afresh", "1")
"""With this metadata, a call is proved even if its job is running or done. Benchmarks send it."""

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


def message_types(method: Any) -> tuple[Message, Message]:
    """The classes of a method's request and response."""
    return getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)
