"""Go's structures in CBOR and as Go prints them, turned into what their JSON would be."""

import base64
import io
import re
from typing import Any

_STRUCTURES = {
    "Version To From Nonce Value GasLimit GasFeeCap GasPremium Method Params": "ibbibibbib",
    "Message Signature": "lb",
    "Deadline Partitions Proofs ChainCommitEpoch ChainCommitRand": "illib",
    "SectorActivations SectorProofs AggregateProof AggregateProofType": "llb.ff",
    "SectorUpdates SectorProofs AggregateProof UpdateProofsType": "llbi.ff",
    "Activations AggregateProof SealProofType": "lbiiif",
    "SectorNumbers AggregateProof": "bb",
    "SectorNumber Proof": "ib",
    "Randomness Proofs ChallengedSectors Prover": "blli",
    "SealProof SectorID DealIDs Randomness InteractiveRandomness Proof SealedCID UnsealedCID": (
        "il.bbbcc"
    ),
    "Miner SealProof AggregateProof Proof Infos": "iiibl",
    "UpdateProofType OldSealedSectorCID NewSealedSectorCID NewUnsealedSectorCID Proof": "icccb",
}
"""CBOR and Go's %v list fields without names. Each row has a structure's first names, and the
types of all its fields, by which it is recognised."""
_TYPES: dict[str, Any] = {
    "i": int,
    "f": bool,
    "c": str,  # A CID
    "b": bytes,
    "l": list | None,
    ".": object,
}
_INNER = {"SectorID": "Miner Number"}
_ELEMENTS = {
    "Proofs": "PoStProof ProofBytes",
    "ChallengedSectors": "SealProof SectorNumber SealedCID",
    "SectorActivations": "SectorNumber",
    "SectorUpdates": "Sector",
    "Infos": "Number Randomness InteractiveRandomness SealedCID UnsealedCID",
}
_TOKEN = re.compile(r"[\s,]*+(?:([{\[])|([}\]])|([A-Za-z]\w*+):|([^\s,{}\[\]]++))")
_WORDS = {"<nil>": None, "true": True, "false": False}
_CID_TAG = 42
_DEEPEST = 16


def from_cbor(data: bytes) -> dict[str, Any] | None:
    """Return the structure that the bytes encode, if they are one that can hold a proof."""
    if not b"\x82" <= data[:1] <= b"\x8a":  # Each is an array of 2 to 10 fields.
        return None
    import cbor2

    def untagged(value: Any) -> Any:
        if isinstance(value, cbor2.CBORTag) and value.tag == _CID_TAG:
            return "b" + base64.b32encode(value.value[1:]).decode().rstrip("=").lower()
        return [untagged(each) for each in value] if isinstance(value, list) else value

    stream = io.BytesIO(data)
    try:
        value = untagged(cbor2.load(stream, max_depth=_DEEPEST))
    except (cbor2.CBORDecodeError, TypeError):
        return None
    return _named(value) if stream.tell() == len(data) else None


def from_print(text: str, start: int) -> tuple[dict[str, Any] | None, int]:
    """Read the structure that Go's %v or %+v printed at `start`, and say where it ends.

    Raise a ValueError if it never does.
    """
    value, end = _read(text, start, 0)
    return value if isinstance(value, dict) else _named(value), end


def _read(text: str, position: int, depth: int) -> tuple[Any, int]:
    token = _TOKEN.match(text, position)
    if token is None or depth > _DEEPEST:
        raise ValueError("the structure is cut short")
    if word := token[3] or token[4]:
        is_number = word.isdecimal() and len(word) <= 20
        return int(word) if is_number else _WORDS.get(word, word), token.end()
    if not token[1]:
        return None, position  # A field's value may be empty.
    is_slice, position, fields, items = token[1] == "[", token.end(), {}, []
    while not ((token := _TOKEN.match(text, position)) and token[2]):
        if token and token[3]:
            fields[token[3]], position = _read(text, token.end(), depth + 1)
        else:
            item, position = _read(text, position, depth + 1)
            items.append(item)
    if is_slice and items and all(type(each) is int and each < 256 for each in items):
        return bytes(items), token.end()
    return fields or items, token.end()


def _named(value: Any) -> dict[str, Any] | None:
    for names, types in _STRUCTURES.items():
        if _fits(value, types):
            return {name: _inner(name, each) for name, each in _with_names(names, value).items()}
    return None


def _fits(value: Any, types: str) -> bool:
    if not isinstance(value, list) or len(value) != len(types):
        return False
    return all(isinstance(each, _TYPES[t]) for each, t in zip(value, types, strict=True))


def _inner(name: str, value: Any) -> Any:
    if name == "Message":
        return _named(value)
    if name in _ELEMENTS and isinstance(value, list):
        return [_with_names(_ELEMENTS[name], each) for each in value]
    return _with_names(_INNER[name], value) if name in _INNER else value


def _with_names(names: str, value: Any) -> Any:
    return dict(zip(names.split(), value, strict=False)) if isinstance(value, list) else value
