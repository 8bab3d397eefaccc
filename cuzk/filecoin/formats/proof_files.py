"""A finished proof as people save it: raw, in hex, in base64, or inside a line of JSON."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cuzk.curve import PROOF_BYTES
from cuzk.errors import InputError
from cuzk.filecoin.formats.files import read_file
from cuzk.filecoin.formats.wrapping import decode_base64, plain

_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_PROOF_KEYS = ("proof", "proofbytes")


def read_proof(path: str | os.PathLike[str], size: int | None = None) -> bytes:
    if Path(path).is_file() and not Path(path).stat().st_size:
        return b""  # A raw proof that is cut short, like any other.
    source, data = read_file(path)
    return parse_proof(data, source, size)


def parse_proof(data: bytes, source: str, size: int | None = None) -> bytes:
    """Binary data is the proof itself, right or wrong. Text must spell whole partitions, or the
    `size` expected: a slip in copying says nothing about the proof."""
    # A compressed point starts with the bits 10, and no text in UTF-8 does.
    if len(data) % PROOF_BYTES == 0 and b"\x80" <= data[:1] < b"\xc0":
        return data
    if len(data) == size and _CONTROL.search(data):
        return data
    text = plain(np.frombuffer(data, np.uint8), source).tobytes()
    if _CONTROL.search(text):
        return text
    if len(quoted := _proofs_in_json(text.decode(errors="replace"))) > 1:
        raise InputError(f"{source} holds {len(quoted)} different proofs: keep one")
    proof = _decode(b"".join((quoted.pop() if quoted else text).split()).strip(b"\"'"))
    if not proof:
        start = text[:40].decode(errors="replace")
        raise InputError(f"{source} is text, but not a proof in hex or base64: {start!r}")
    if len(proof) % PROOF_BYTES and len(proof) != size:
        raise InputError(
            f"{source} spells {len(proof)} bytes, and a proof has "
            f"{size or f'{PROOF_BYTES} for each partition'}: was all of it copied?"
        )
    return proof


def _proofs_in_json(text: str) -> set[bytes]:
    """Return the proofs in the text's JSON objects, which in a log follow other words."""
    found = set()

    def note(pairs: list[tuple[str, Any]]) -> None:
        for key, value in pairs:
            if key.lower() in _PROOF_KEYS and isinstance(value, str) and value:
                found.add(value.encode(errors="replace"))

    decoder = json.JSONDecoder(object_pairs_hook=note, strict=False)
    for piece in (text, *text.splitlines()):
        end = 0
        with suppress(ValueError, RecursionError):
            while (start := piece.find("{", end)) >= 0:
                _, end = decoder.raw_decode(piece, start)
    return found


def _decode(text: bytes) -> bytes | None:
    with suppress(ValueError, InputError):
        if digits := re.fullmatch(rb"(?:0[xX])?([0-9a-fA-F]*)", text):
            return bytes.fromhex(digits[1].decode())
        return decode_base64(text.replace(rb"\/", b"/").decode(), "").tobytes()
    return None
