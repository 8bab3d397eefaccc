"""Chain data as people hold it: flags, JSON with our names, or Lotus's VerifyInfo JSON."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.chain.data import NEEDED, ChainData, Sector
from cuzk.filecoin.formats.files import read_file
from cuzk.filecoin.formats.spelling import (
    as_text,
    parse_bytes32,
    parse_commitment,
    parse_kind,
    parse_miner,
    parse_number,
)
from cuzk.filecoin.formats.wrapping import decode_base64, plain
from cuzk.filecoin.registry import Kind, proof_type

Location = str | os.PathLike[str]

_LARGEST_FILE = 32 << 20
_NO_SEED = b"\1" * 32
"""What the chain passes for a non-interactive PoRep, where it affects nothing."""
_PARSERS: dict[str, Callable[[str], Any]] = {
    "kind": parse_kind,
    "miner_id": parse_miner,
    "sector_number": partial(parse_number, what="the sector number"),
    **{
        name: partial(parse_bytes32, what=f"the {name}")
        for name in ("ticket", "seed", "randomness")
    },
    **{
        name: partial(parse_commitment, what=name, sealed=name.startswith("comm_r"))
        for name in ("comm_r", "comm_d", "comm_r_old", "comm_r_new", "comm_d_new")
    },
}
_FIELDS = (*_PARSERS, "registered_proof", "sectors")
_FLAGS = {"sector_number": "--sector-num"}

# Lotus's structures, each under a key that only it has. Go ignores the case of keys.
_LOTUS = {
    "interactiverandomness": {
        "sealproof": "registered_proof",
        "miner": "miner_id",
        "number": "sector_number",
        "randomness": "ticket",
        "interactiverandomness": "seed",
        "sealedcid": "comm_r",
        "unsealedcid": "comm_d",
    },
    "updateprooftype": {
        "updateprooftype": "registered_proof",
        "oldsealedsectorcid": "comm_r_old",
        "newsealedsectorcid": "comm_r_new",
        "newunsealedsectorcid": "comm_d_new",
    },
    "challengedsectors": {
        "randomness": "randomness",
        "challengedsectors": "sectors",
        "prover": "miner_id",
    },
}
_REQUEST_KEYS = {"cuzk_request", "vanilla_proofs", "phase1out"}


def read_chain_data(path: Location | None = None, **flags: Any) -> ChainData:
    """Read a JSON file, and flags named after `ChainData`'s fields, which override it."""
    if path is None:
        return parse_chain_data({}, **flags)
    source, document = read_json(path)
    return parse_chain_data(document, source, **flags)


def parse_chain_data(document: Any, source: str = "", /, **flags: Any) -> ChainData:
    """Of a decoded JSON object, whose other keys are ignored. The flag `sectors` names a file."""
    stated = _stated(document, source)
    if isinstance(listing := flags.get("sectors"), str | os.PathLike):
        name, listed = read_json(listing)
        stated |= _stated(listed if isinstance(listed, dict) else {"sectors": listed}, name)
        flags = flags | {"sectors": None}
    values = stated | _parsed(flags)
    if "kind" in stated and values["kind"] is not stated["kind"]:
        raise InputError(f"{source} is of a {stated['kind']} proof, not a {values['kind']} one")
    kind = values["kind"] = values.get("kind") or _kind_of(values)
    number = values.get("registered_proof")
    with naming(source):
        if number is not None and not proof_type(kind, number).needs_seed:
            values.setdefault("seed", _NO_SEED)
    if missing := [name for name in ("registered_proof", *NEEDED[kind]) if name not in values]:
        spelled = ", ".join(_FLAGS.get(name, "--" + name.replace("_", "-")) for name in missing)
        where = f"{source} lacks" if source else f"the chain data of a {kind} proof also needs"
        raise InputError(f"{where} {', '.join(missing)} ({spelled})")
    values["registered_proof"] = proof_type(kind, values["registered_proof"]).number
    with naming(source):
        return ChainData(**values)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Says where a fault lies, since a list may have hundreds of sectors."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from None


def chain_document(source: str, data: bytes) -> dict[str, Any] | None:
    """The file's JSON, if that is chain data and not a prover's input."""
    try:
        document = _decode(source, data) if len(data) <= _LARGEST_FILE else None
    except InputError:
        return None
    keys = set(map(str.lower, document)) if isinstance(document, dict) else set()
    telling = {*_LOTUS, "comm_r", "comm_r_new", "sectors"}
    return document if keys & telling and not keys & _REQUEST_KEYS else None


def read_json(path: Location) -> tuple[str, Any]:
    """What messages call the file, and its value."""
    source, data = read_file(path)
    return source, _decode(source, data)


def _decode(source: str, data: bytes) -> Any:
    try:
        return msgspec.json.decode(plain(np.frombuffer(data, np.uint8), source).data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{source} cannot be read as JSON: {error}") from None


def _stated(document: Any, source: str) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise InputError(f"{source} is not a JSON object of chain data")
    keys = _lowered(document)
    with naming(source):
        for telling, names in _LOTUS.items():
            if telling in keys:
                return _from_lotus(keys, names)
        return _parsed(keys)


def _from_lotus(keys: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    if isinstance(keys.get("sectorid"), dict):
        keys = keys | _lowered(keys["sectorid"])
    values = {name: keys.get(key) for key, name in names.items()}
    texts = [keys.get("proof")]
    if proofs := keys.get("proofs"):
        if not (isinstance(proofs, list) and all(isinstance(each, dict) for each in proofs)):
            raise InputError("Proofs is not a list of objects")
        values["registered_proof"] = _lowered(proofs[0]).get("postproof")
        texts = [_lowered(each).get("proofbytes") for each in proofs]
    proof = b"".join(decode_base64(str(text), "the proof").tobytes() for text in texts if text)
    return _parsed(values) | {"proof": proof or None}


def _parsed(spelled: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: spelled[name] for name in _FIELDS if spelled.get(name) is not None}
    values = {name: _PARSERS[name](_text(given[name])) for name in _PARSERS if name in given}
    if "registered_proof" in given:
        text = _text(given["registered_proof"]).strip()
        named = not text.lstrip("-+")[:1].isdigit()
        values["registered_proof"] = text if named else parse_number(text, "the registered proof")
    if "sectors" in given:
        if not (isinstance(given["sectors"], list | tuple) and given["sectors"]):
            raise InputError("the sectors must be a list, of one or more")
        values["sectors"] = tuple(_sector(*each) for each in enumerate(given["sectors"]))
    return values


def _sector(position: int, entry: Any) -> Sector:
    keys = _lowered(entry) if isinstance(entry, dict) else {}
    pair = [keys.get(ours, keys.get(theirs)) for ours, theirs in _SECTOR_KEYS]
    number, comm_r = entry if isinstance(entry, tuple) and len(entry) == 2 else pair
    if number is None or comm_r is None:
        raise InputError(f"entry {position} of the sectors needs a sector_number and a comm_r")
    number = parse_number(_text(number), f"the sector_number of entry {position}")
    return Sector(number, parse_commitment(_text(comm_r), f"sector {number}'s comm_r", sealed=True))


_SECTOR_KEYS = (("sector_number", "sectornumber"), ("comm_r", "sealedcid"))


def _kind_of(values: Mapping[str, Any]) -> Kind:
    if values.keys() & NEEDED[Kind.SNAP]:
        return Kind.SNAP
    if not values.keys() & NEEDED[Kind.WPOST]:
        return Kind.POREP
    try:  # The two PoSts share one series of numbers.
        return proof_type(Kind.WINNING, values.get("registered_proof", "")).spec.kind
    except InputError:
        return Kind.WPOST


def _text(value: Any) -> str:
    """As a flag would have it. Go writes a CID as {"/": …}, and Rust writes bytes as a list."""
    if isinstance(value, list) and all(type(byte) is int and 0 <= byte < 256 for byte in value):
        value = bytes(value)
    if isinstance(value, dict):
        value = value.get("/", value)
    return value.hex() if isinstance(value, bytes) else as_text(value)


def _lowered(document: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in document.items()}
