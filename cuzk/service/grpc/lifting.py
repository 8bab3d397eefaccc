"""Takes the C1 out of a serialised request, so that protobuf parses only the small rest.

Protobuf would copy a C1 twice, each time holding both the GIL and the server's event loop.
"""

from cuzk.filecoin.request import cut
from cuzk.service.grpc.schema import Message, pb

LEAST_BYTES = 1 << 20
_NUMBER, _BYTES = 0, 2  # These are protobuf's wire types.
_SUBMIT_TAG = pb.ProveRequest.DESCRIPTOR.fields_by_name["submit"].number << 3 | _BYTES
_FIELDS = pb.SubmitProofRequest.DESCRIPTOR.fields_by_name
_C1_TAG = _FIELDS["vanilla_proof"].number << 3 | _BYTES


def lift_c1(data: bytes, request_type: Message) -> tuple[Message, bytes]:
    """Return a ProveRequest or SubmitProofRequest without its `vanilla_proof`, and that field.

    A message that is not laid out as encoders do it is parsed whole, and keeps the field.
    """
    is_wrapped = request_type is pb.ProveRequest
    try:
        start = _start_of_submit(data) if is_wrapped else 0
        before, value, after = _find_c1(data, start)
    except LookupError:
        return request_type.FromString(data), b""
    submit = pb.SubmitProofRequest.FromString(data[start:before] + data[after:])
    if submit.vanilla_proof:  # The field is there twice, and the last one counts.
        return request_type.FromString(data), b""
    return (pb.ProveRequest(submit=submit) if is_wrapped else submit), cut(data, value, after)


def _start_of_submit(data: bytes) -> int:
    tag, at = _varint(data, 0)
    length, start = _varint(data, at)
    if tag != _SUBMIT_TAG or start + length != len(data):
        raise LookupError
    return start


def _find_c1(data: bytes, at: int) -> tuple[int, int, int]:
    """Return where the field starts, where its value starts, and where both end."""
    for _ in _FIELDS:
        tag, after_tag = _varint(data, at)
        number, value = _varint(data, after_tag)
        if tag == _C1_TAG and value + number <= len(data):
            return at, value, value + number
        if tag & 7 not in (_NUMBER, _BYTES):
            break
        at = value + number if tag & 7 == _BYTES else value
    raise LookupError


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Return the number at `start`, and where it ends."""
    number = 0
    for position, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return number, start + position + 1
    raise LookupError
