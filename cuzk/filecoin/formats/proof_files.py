"""A finished proof as people save it: raw, spelled out, or inside a message or a node's output."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cuzk.curve import PROOF_BYTES
from cuzk.errors import InputError
from cuzk.filecoin.formats.files import read_file
from cuzk.filecoin.formats.go_values import from_cbor
from cuzk.filecoin.formats.node_output import (
    Fields,
    lowered,
    objects_in,
    printed_objects,
    spelled_bytes,
)
from cuzk.filecoin.formats.wrapping import plain
from cuzk.filecoin.registry import Kind

_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")
_BYTE_LIST = re.compile(rf"\[(?:[0-9]{{1,3}}+[\s,]*+){{{PROOF_BYTES},}}+\]")
_PROOF_NAMES = {
    "proof": None,
    "proofbytes": None,
    "aggregateproof": None,
    "porep_proof": Kind.POREP,
    "porepproof": Kind.POREP,
    "replicaupdateproof": Kind.SNAP,
    "replicaproof": Kind.SNAP,
}
"""The fields that hold a proof, each with its kind if the name tells that."""
_MANIFESTS = {"sectoractivations": Kind.POREP, "sectorupdates": Kind.SNAP}
_SECTOR_NAMES = ("sectornumber", "sector_number", "sector", "number")


class Wanted(NamedTuple):
    """Which proof is meant, where a file may hold several."""

    kind: Kind | None = None
    sector_number: int | None = None


class _Found(NamedTuple):
    spelled: list[Any]
    """The proof, in one piece or more."""
    kind: Kind | None = None
    sector_number: Any = None


_ANY = Wanted()


def read_proof(
    path: str | os.PathLike[str], size: int | None = None, wanted: Wanted = _ANY
) -> bytes:
    if Path(path).is_file() and not Path(path).stat().st_size:
        return b""  # A raw proof that is cut short, like any other.
    source, data = read_file(path)
    return parse_proof(data, source, size, wanted)


def parse_proof(data: bytes, source: str, size: int | None = None, wanted: Wanted = _ANY) -> bytes:
    """Binary data is a message, or else the proof itself, right or wrong. Text must spell whole
    partitions, or the `size` expected: a slip in copying says nothing about the proof."""
    if _is_points(data) or (len(data) == size and _CONTROL.search(data)):
        return data
    if (document := from_cbor(data)) is not None:
        proof = find_proof(document, source, wanted)
    # A compressed point starts with the bits 10, and no text in UTF-8 does.
    elif len(data) % PROOF_BYTES == 0 and b"\x80" <= data[:1] < b"\xc0":
        return data
    elif _CONTROL.search(text := plain(np.frombuffer(data, np.uint8), source).tobytes()):
        return text
    else:
        proof = _proof_in_text(text.decode(errors="replace"), source, size, wanted)
    if not proof:
        raise InputError(f"{source} is a message that holds no proof")
    return require_whole(proof, source, size)


def require_whole(proof: bytes, source: str, size: int | None) -> bytes:
    if len(proof) % PROOF_BYTES and len(proof) != size:
        raise InputError(
            f"{source} spells {len(proof)} bytes, and a proof has "
            f"{size or f'{PROOF_BYTES} for each partition'}: was all of it copied?"
        )
    return proof


def find_proof(document: Any, source: str, wanted: Wanted) -> bytes | None:
    """Return the one proof that is wanted among those in a node's output, if it has any."""
    found = list(_proofs_in(document))
    if not found:
        return None
    if wanted.kind is not None:
        of_the_kind = [each for each in found if each.kind is wanted.kind]
        other, found = found[0].kind, of_the_kind or [each for each in found if not each.kind]
        if not found:
            hint = ". A sector's status has its Snap proof only with --log"
            raise InputError(
                f"{source} holds a {other} proof, and no {wanted.kind} proof"
                + (hint if wanted.kind is Kind.SNAP else "")
            )
    its_own = [each for each in found if str(each.sector_number) == str(wanted.sector_number)]
    proofs = {_joined(each, source) for each in its_own or found}
    if len(proofs) > 1:
        numbered = all(each.sector_number is not None for each in found) and not its_own
        remedy = "name one of its sectors with --sector-num" if numbered else "keep one"
        raise InputError(f"{source} holds {len(proofs)} different proofs: {remedy}")
    return proofs.pop()


def _is_points(data: bytes) -> bool:
    """Whether each partition's A, B and C start as compressed points do."""
    starts = b"".join(data[offset::PROOF_BYTES] for offset in (0, 48, 144))
    return len(data) % PROOF_BYTES == 0 and {byte >> 6 for byte in starts} == {0b10}


def _proof_in_text(text: str, source: str, size: int | None, wanted: Wanted) -> bytes:
    bare = spelled_bytes(text)
    if bare and (_is_points(bare) or len(bare) == size):
        return bare
    objects = printed_objects(text)
    unnamed = [{"proof": each} for each in _BYTE_LIST.findall(text)]
    proof = find_proof(objects, source, wanted) or find_proof(unnamed, source, wanted)
    if not proof and objects:
        raise InputError(f"{source} holds no proof. A sector's status has one only with --proof")
    if not (proof := proof or bare):
        raise InputError(f"{source} is text, but not a proof in hex or base64")
    return proof


def _proofs_in(document: Any) -> Iterator[_Found]:
    pieces: list[Any] = []
    for fields in objects_in(document):
        # A PoSt is a list of objects, each with a piece of its proof.
        for name, listed in fields.items():
            entries = listed if isinstance(listed, list) else ()
            spelled = [lowered(each).get("proofbytes") for each in entries if type(each) is dict]
            if spelled := list(filter(None, spelled)):
                pieces += spelled
                yield _Found(spelled, Kind.WINNING if name == "winpostproof" else None)
        for name, kind in _PROOF_NAMES.items():
            value = fields.get(name)
            if value and isinstance(value, str | bytes | list) and value not in pieces:
                yield _Found([value], kind, _sector_of(fields))
        for name, kind in _MANIFESTS.items():
            sectors, proofs = fields.get(name), fields.get("sectorproofs")
            if isinstance(sectors, list) and isinstance(proofs, list):
                for sector, proof in zip(sectors, proofs, strict=False):
                    number = _sector_of(lowered(sector)) if isinstance(sector, dict) else None
                    yield _Found([proof], kind, number)


def _sector_of(fields: Fields) -> Any:
    return next((fields[name] for name in _SECTOR_NAMES if name in fields), None)


def _joined(found: _Found, source: str) -> bytes:
    pieces = [spelled_bytes(each) for each in found.spelled]
    if None in pieces:
        raise InputError(f"{source} has a proof that is not whole hex or base64: is it cut short?")
    return b"".join(filter(None, pieces))
