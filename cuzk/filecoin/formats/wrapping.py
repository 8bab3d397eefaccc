"""The layers in which inputs reach us: gzip, text encodings, base64 and JSON."""

import gzip
import io
import json
import re
import zlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin import _text
from cuzk.filecoin.elements import Elements
from cuzk.filecoin.formats.layout import Bytes

# The largest real input, a 64 GiB non-interactive PoRep, has about 700 MB, 7 million values beside
# the bytes of its nodes, and 14 levels. The ratios are several times any real input's.
MAX_BYTES = 1 << 30
MAX_JSON_DEPTH = 32
MAX_JSON_VALUES = 1 << 23
_BYTES_A_JSON_VALUE = 12
_MAX_GZIP_RATIO = 400
_MAX_LAYERS = 4

_OTHER_ARCHIVES = {
    b"PK\3\4": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"BZh91AY&SY": "bzip2",
}


@dataclass(frozen=True, eq=False)
class Json:
    """A decoded object or list in which -n stands for `nodes[n - 1]`, an array of 32 bytes."""

    value: Any
    nodes: Elements


@dataclass(frozen=True, eq=False)
class LongString:
    """A string of JSON that is left where it lies, since copying it would hold the GIL."""

    characters: Bytes

    def __str__(self) -> str:
        return str(self.characters.data, "ascii")

    def __repr__(self) -> str:
        return repr(str(self))


String = str | LongString


def bincode_family(data: bytes | Bytes) -> str | None:
    """Whose bincode this is, by its first list's length.

    Magic numbers can't tell: a PoSt starts with its sector's number and a Snap with a hash.
    """

    def length_at(offset: int) -> int:
        return int.from_bytes(bytes(data[offset : offset + 8]).ljust(8, b"?"), "little")

    if length_at(40) == 1:
        return "PoSt"
    if length_at(32) in (8, 128):
        return "Snap"
    return "PoRep" if 0 < length_at(0) < 256 else None


def plain(data: Bytes, source: str) -> Bytes:
    """Without gzip, and in UTF-8 with no byte order mark if it is text."""
    if not bincode_family(data) and bytes(data[:3]) == b"\x1f\x8b\x08":
        data = _gunzip(data.tobytes(), source)
    head = bytes(data[:16])
    if bincode_family(data):
        return data
    for magic, archive in _OTHER_ARCHIVES.items():
        if head.startswith(magic):
            raise InputError(f"{source} is compressed with {archive}: unpack it, or use gzip")
    if bytes(data[257:262]) == b"ustar":
        raise InputError(f"{source} is a tar archive: unpack it")
    encoding = json.detect_encoding(head)
    # A zero makes binary data look like UTF-16, but all our text starts in ASCII.
    if encoding == "utf-8" or not re.fullmatch(r"[\t-~]*", head.decode(encoding, "replace")[:2]):
        return data
    try:
        return np.frombuffer(str(data.data, encoding).encode(), np.uint8)
    except UnicodeError as error:
        raise InputError(f"{source} is damaged or cut short: {error}") from None


def unwrap(content: bytes | Bytes | String, source: str) -> Json | Bytes:
    """Peel down to bincode, or to a JSON object or list. A string is base64."""
    for _ in range(_MAX_LAYERS):
        if isinstance(content, String):
            content = decode_base64(content, source)
        data = plain(np.frombuffer(content, np.uint8), source)
        if bincode_family(data):
            return data
        start = re.compile(rb"[ \t\r\n]*+").match(data.data)
        head = bytes(data[start.end() if start else 0 :][:64])
        if not head:
            raise InputError(f"{source} is empty")
        if head[:1] in b'{["':
            document = _decode_json(data, source)
            if not isinstance(document.value, String):
                return document
            content = document.value
        elif re.fullmatch(rb"[\w+/=\r\n-]+", head):
            content = decode_base64(data, source)
        elif head[:1] == b"<" and b"\0" not in head:
            raise InputError(f"{source} is an HTML or XML page, not a proof: did a download fail?")
        elif re.fullmatch(rb"[\s!-~]+", head):
            raise InputError(f"{source} is text, but not JSON or base64")
        else:
            return data
    raise InputError(f"{source} is wrapped in more than {_MAX_LAYERS} layers of base64")


def _gunzip(data: bytes, source: str) -> Bytes:
    packed = io.BytesIO(data)
    try:
        with gzip.open(packed) as stream:
            # Measure first, so that refusing takes no memory.
            while stream.read(1 << 20):
                if stream.tell() > min(MAX_BYTES, (1 << 20) + _MAX_GZIP_RATIO * packed.tell()):
                    raise InputError(
                        f"{source} unpacks to more than {MAX_BYTES >> 30} GiB "
                        f"or {_MAX_GZIP_RATIO} times its size, which no proof does"
                    )
            size = stream.tell()
            stream.seek(0)
            return np.frombuffer(stream.read(size), np.uint8)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a damaged or incomplete gzip file: {error}") from None


def decode_base64(text: String | Bytes, source: str) -> Bytes:
    if isinstance(text, LongString):
        text = text.characters
    output = np.empty(len(text) + 2, np.uint8)
    if isinstance(text, str) and not text.isascii():
        raise InputError(f"{source} is not base64: it has characters outside ASCII")
    try:
        return output[: _text.decode_base64(text, output)]
    except ValueError as error:
        raise InputError(f"{source} is not JSON or base64: as base64, it {error}") from None


def _decode_json(text: Bytes, source: str) -> Json:
    """Nine tenths of an input is bytes spelled as numbers or as base64. Those never become Python
    objects."""

    def number_or_string(spelled: str) -> float | LongString:
        if not (length and spelled.startswith("-")):
            return float(spelled)
        offset, size = map(int, spelled[1:].split("."))
        return LongString(text[offset : offset + size])

    skeleton, nodes = np.empty(len(text), np.uint8), np.empty(len(text) // 2 + 32, np.uint8)
    max_values = min(MAX_JSON_VALUES, (1 << 16) + len(text) // _BYTES_A_JSON_VALUE)
    try:
        length, count = _text.fold_nodes(text, skeleton, nodes, MAX_JSON_DEPTH, max_values)
    except ValueError as error:
        raise InputError(f"{source}: the JSON {error}") from None
    decoder = msgspec.json.Decoder(float_hook=number_or_string)
    try:
        value = decoder.decode((skeleton[:length] if length else text).data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{source}: {_json_fault(text) or error}") from None
    return Json(value, nodes[: 32 * count].view(np.uint64).reshape(-1, 4))


def _json_fault(text: Bytes) -> str | None:
    """The decoder's complaint about the text itself, whose offsets a reader can look up."""
    try:
        msgspec.json.decode(text.data, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "the JSON is cut short" if "truncated" in str(error) else str(error)
    return None
