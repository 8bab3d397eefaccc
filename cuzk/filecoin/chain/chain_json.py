"""Chain data as people hold it: flags, JSON with our names, or a node's output."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np

from cuzk.errors import InputError
from cuzk.filecoin.chain.data import NEEDED, ChainData, Sector
from cuzk.filecoin.chain.node_names import NAMES, SEAL_TYPE, NodeFields
from cuzk.filecoin.formats.files import read_file
from cuzk.filecoin.formats.go_values import from_cbor
from cuzk.filecoin.formats.node_output import lowered, printed_objects
from cuzk.filecoin.formats.proof_files import Wanted, find_proof
from cuzk.filecoin.formats.spelling import (
    as_text,
    parse_bytes32,
    parse_commitment,
    parse_kind,
    parse_miner,
    parse_number,
)
from cuzk.filecoin.formats.wrapping import bincode_family, plain
from cuzk.filecoin.registry import Kind, proof_type, proof_types

Location = str | os.PathLike[str]

_LARGEST_FILE = 32 << 20
_MOST_BRACKETS = 250_000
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
_OUR_KEYS = {"kind", "registered_proof", "comm_r", "comm_r_new", "sectors"}
"""An object with any of these has our names. Every other document is taken for a node's output."""
_REQUEST_KEYS = re.compile(rb'"(?:cuzk_request|vanilla_proofs|phase1out)"', re.IGNORECASE)
_PRINTED_BY_GO = re.compile(rb"Randomness:\[[0-9]")
_STARTS_AS_JSON = re.compile(r'\s*+(?:\[\s*+)?\{\s*+"')


def read_chain_data(path: Location | None = None, **flags: Any) -> ChainData:
    """Read a file, and flags named after `ChainData`'s fields, which override it."""
    if path is None:
        return parse_chain_data({}, **flags)
    source, document = read_document(path)
    return parse_chain_data(document, source, **flags)


def parse_chain_data(
    document: Any, source: str = "", /, *, with_proof: bool = True, **flags: Any
) -> ChainData:
    """Of a decoded object, whose other keys are ignored. The flag `sectors` names a file.

    The proof in a node's output is read too, unless `with_proof` is false.
    """
    if not isinstance(document, dict):
        raise InputError(f"{source} is not a JSON object of chain data")
    documents = [(source, document)]
    if isinstance(listing := flags.get("sectors"), str | os.PathLike):
        name, listed = read_document(listing)
        documents.append((name, listed if isinstance(listed, dict) else {"sectors": listed}))
        flags = flags | {"sectors": None}
    given = _parsed(flags)
    values: dict[str, Any] = {}
    for name, each in documents:
        with naming(name):
            values |= _parsed(lowered(each)) if _has_our_names(each) else _from_node(each, given)
    if "kind" in values and given.get("kind", values["kind"]) is not values["kind"]:
        raise InputError(f"{source} is of a {values['kind']} proof, not a {given['kind']} one")
    values |= given
    kind = values["kind"] = values.get("kind") or _kind_of(values)
    for name, each in documents:
        if with_proof and not _has_our_names(each):
            proof = find_proof(each, name, Wanted(kind, values.get("sector_number")))
            values["proof"] = proof or values.get("proof")
    return _complete(values, source)


def _complete(values: dict[str, Any], source: str) -> ChainData:
    kind, number = values["kind"], values.get("registered_proof")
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
    """The file's content, if that is chain data and not a prover's input."""
    if len(data) > _LARGEST_FILE or bincode_family(data):
        return None
    try:
        text = _plain(source, data)
        document = None if _REQUEST_KEYS.search(text) else _decode(source, text)
    except InputError:
        if _PRINTED_BY_GO.search(data):
            raise InputError(f"{source} is cut short: copy the whole line of the log") from None
        return None
    if not isinstance(document, dict):
        return None
    is_ours = lowered(document).keys() & {"comm_r", "comm_r_new", "sectors"}
    return document if is_ours or NodeFields(document).kind else None


def read_document(path: Location) -> tuple[str, Any]:
    """What messages call the file, and its value: JSON, or what a node has printed."""
    source, data = read_file(path)
    return source, _decode(source, _plain(source, data))


def _plain(source: str, data: bytes) -> bytes:
    """Unpack the file, and refuse one that is far too large before any of it is parsed."""
    if len(data) <= _LARGEST_FILE:
        data = plain(np.frombuffer(data, np.uint8), source).tobytes()
    if len(data) > _LARGEST_FILE or data.count(b"[") + data.count(b"{") > _MOST_BRACKETS:
        raise InputError(
            f"{source} is too large for chain data or a list of sectors, which have at most "
            f"{_LARGEST_FILE >> 20} MiB and {_MOST_BRACKETS:,} lists and objects"
        )
    return data


def _decode(source: str, data: bytes) -> Any:
    try:
        value = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if (value := from_cbor(data) or _printed(data.decode(errors="replace"))) is None:
            fault = _with_line(str(error), data)
            raise InputError(f"{source} cannot be read as JSON: {fault}") from None
    return value.get("result") if isinstance(value, dict) and "jsonrpc" in value else value


def _printed(text: str) -> Any:
    """Read what is not one JSON value. Broken JSON gives None, though parts of it may be whole."""
    if _STARTS_AS_JSON.match(text):
        try:
            return {"lines": msgspec.json.Decoder().decode_lines(text)}
        except (msgspec.DecodeError, RecursionError):
            return None
    objects = printed_objects(text)
    is_listing = all({"SectorNumber", "SealedCID"} <= each.keys() for each in objects)
    are_rows = len(objects) > 1 and all("seed_value" in each for each in objects)
    if objects and (is_listing or are_rows):
        return objects
    return {"lines": objects} if objects else None


def _with_line(complaint: str, data: bytes) -> str:
    offset = re.search(r"\(byte ([0-9]+)\)", complaint)
    if not offset and "truncated" not in complaint:
        return complaint
    before = data[: int(offset[1])] if offset else data.rstrip()
    line = before.count(b"\n") + 1
    return f"{complaint}, on line {line}"


def _has_our_names(document: dict[str, Any]) -> bool:
    return bool(lowered(document).keys() & _OUR_KEYS) or not NodeFields(document).kind


def _from_node(document: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Read what the flags have not `given`. They also choose between a sector's two proofs."""
    fields = NodeFields(document)
    kind = fields.kind
    assert kind is not None
    if kind is Kind.POREP and (given.get("kind") is Kind.SNAP or given.keys() & NEEDED[Kind.SNAP]):
        kind = Kind.SNAP
    values: dict[str, Any] = {}
    for name, theirs in NAMES[kind].items():
        if name in given or name == SEAL_TYPE:
            continue
        try:
            values |= _parsed({name: fields.value(theirs)})
        except InputError:
            if name in ("registered_proof", *NEEDED[kind]):
                raise
    if kind is Kind.SNAP and "registered_proof" not in values:
        with suppress(InputError):
            seal = _parsed({"registered_proof": fields.value(NAMES[kind][SEAL_TYPE])})
            size = proof_type(Kind.POREP, seal.get("registered_proof", "")).spec.sector_size
            update = next(each for each in proof_types(kind) if each.spec.sector_size == size)
            values["registered_proof"] = update.number
    # Only the registered proof tells the two PoSts apart.
    return values if kind is Kind.WPOST else values | {"kind": kind}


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
    keys = lowered(entry) if isinstance(entry, dict) else {}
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
